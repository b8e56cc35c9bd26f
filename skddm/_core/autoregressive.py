"""The autoregressive bijection: each latent is a column's conditional CDF."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from . import mixture
from .bijection import to_arrays
from .categories import Categories
from .contrasts import Contrasts, fit_contrasts
from .data import (
    ABSENT,
    GIVEN,
    RECYCLED_BYTES,
    SCORED,
    Axes,
    Rows,
    Snap,
    as_tensor,
    repeated,
    tiled,
)
from .features import (
    N_CONTEXT,
    N_DIRECT,
    N_FEATURES,
    Residuals,
    Warped,
    cell_targets,
    column_features,
    context_features,
    direct_features,
    open_ends,
    warp_cells,
)
from .first_heads import first_heads
from .frequencies import Frequencies, fit_frequencies
from .gaussian import Gaussians
from .leaving_out import Own
from .mixture import Targets
from .network import Dropout, MaskedNetwork, Parameters
from .rules import Rule
from .sequential import Sequential
from .shrinkage import fit_gaussians
from .sweep import sweep
from .warp import N_WARPS, QUANTILE, Warps, fit_warps
from .weights import evenness


class Batch(NamedTuple):
    """The network's inputs, then the mixtures' targets, then the scored cells."""

    features: Tensor
    one_hot: Tensor | None
    label: Tensor | None
    context: Tensor | None
    direct: Tensor | None
    base_logits: Tensor | None
    lower: Tensor
    upper: Tensor | None
    width: Tensor | None
    log_slope: Tensor
    scored: Tensor | None

    @property
    def targets(self) -> Targets:
        return Targets(self.lower, self.upper, self.width, self.log_slope)


class Autoregressive(Sequential):
    """Logistic mixtures and softmaxes that a masked network predicts.

    A numeric column's mixture has ``n_logistics`` components under each warp,
    placed relative to the conditional of that warp's Gaussian. A softmax
    likewise corrects the counted `Frequencies`.
    """

    def __init__(
        self,
        settings: dict[str, Any],
        arrays: dict[str, dict[str, np.ndarray]],
        device: torch.device,
    ) -> None:
        super().__init__(settings, arrays, device)
        self.warps = Warps(**self.tensors("warps"))
        self.gaussians = Gaussians(**self.tensors("gaussians"))
        self.contrasts = Contrasts(**self.tensors("contrasts"))
        self.frequencies = None
        if "frequencies" in arrays:
            self.frequencies = Frequencies(**self.tensors("frequencies"))
        sizes, order = self.axes.n_categories, np.arange(self.n_columns)
        self.categories = Categories(sizes, settings["reserved"], device)
        #: Marks the codes of each categorical column that the Gaussians have seen.
        self.counted = self.categories.by_code(
            torch.ones((sizes.sum(), 1), dtype=torch.bool, device=device)
            if self.frequencies is None
            else self.frequencies.totals() > 0
        )
        self.head_shape = (3, N_WARPS, settings["n_logistics"])
        self.numeric: Tensor | slice = slice(None)
        if sizes.any():
            self.numeric = as_tensor(order[sizes == 0], device)
            self._restore = torch.cat([self.numeric, self.categories.columns]).argsort()
        inputs = {
            "features": np.repeat(order + 1, N_FEATURES),
            "one_hot": np.repeat(order + 1, sizes),
            "label": np.zeros(self.n_classes * (self.n_classes > 1), int),
            # Only later columns learn that one is absent. Were earlier ones told,
            # the joint would be that of the complete training rows alone.
            "context": np.r_[
                np.zeros(N_CONTEXT * self.n_columns + sizes.sum(), int), order + 1
            ],
        }
        outputs = {
            "mixture": np.repeat(order[sizes == 0], math.prod(self.head_shape)),
            "softmax": np.repeat(order, sizes),
        }
        self.network = MaskedNetwork(
            self.n_columns, inputs, outputs, settings["width"], settings["depth"]
        )
        # With fewer units than columns, a column's heads also read its own prediction.
        self.is_direct = (sizes == 0).sum() > settings["width"] > 2
        self.row_size = sum(map(len, inputs.values())) + 4 * N_WARPS * self.n_columns
        widest = self.n_members * (sum(map(len, outputs.values())) + settings["width"])
        self.chunk_size = self._appetite * int(np.clip(2**20 // widest, 128, 2048))

    @classmethod
    def start(
        cls,
        settings: dict[str, Any],
        axes: Axes,
        rows: Rows,
        memberships: Tensor,
        copies: Tensor,
        seeds: list[int],
    ) -> Self:
        device, weights = rows.lower.device, memberships.sum(0)
        warp_arrays = fit_warps(rows, weights, copies)
        warps = Warps(**{k: as_tensor(a, device) for k, a in warp_arrays.items()})
        warped = warp_cells(warps, rows.lower, rows.upper)
        layout = fit_contrasts(
            warped.centre[QUANTILE], rows, memberships, axes.n_categories
        )
        contrasts = Contrasts(**{k: as_tensor(a, device) for k, a in layout.items()})
        gaussians = fit_gaussians(
            contrasts.widened(warped.centre, rows),
            None if warped.half is None else warped.half[:, contrasts.column],
            contrasts.roles(rows),
            memberships,
            copies,
            as_tensor(axes.n_categories > 0, device)[contrasts.column],
        )
        arrays = {
            "axes": axes._asdict(),
            "warps": warp_arrays,
            "contrasts": layout,
            "gaussians": to_arrays(gaussians._asdict()),
        }
        blank, even = cls(settings, arrays, device), float(evenness(weights, copies))
        generators = (torch.Generator().manual_seed(seed) for seed in seeds)
        members = [blank.network.initial(generator) for generator in generators]
        parameters = {
            name: torch.cat([m[name] for m in members]) for name in members[0]
        }
        if "mixture_bias" in parameters:
            bias = parameters["mixture_bias"].view(len(seeds), -1, *blank.head_shape)
            bias.copy_(first_heads(blank, warped, rows, memberships, even))
            if blank.is_direct:
                shape = (len(seeds), bias[0].numel(), N_DIRECT)
                parameters["direct_weight"] = bias.new_zeros(shape)
        if "softmax_bias" in parameters:
            one_hot = blank._one_hot(rows, torch.float64)
            counts = one_hot @ weights + 0.5
            parameters["softmax_bias"].copy_((counts / counts.mean()).log()[:, None])
            frequencies = fit_frequencies(blank.categories, one_hot, memberships, even)
            arrays["frequencies"] = to_arrays(frequencies._asdict())
        return cls(settings, arrays | {"parameters": to_arrays(parameters)}, device)

    def sweep_size(self, patterned: bool) -> int:
        # A sweep touches one column at a time, so it can take more rows than a pass.
        row = self.row_size + patterned * N_WARPS * len(self.contrasts.column) ** 2
        # Two threads take twice the rows, whose float32 units should still be recycled.
        units = (self.network.depth + 1) * self.n_members * self.network.width
        most = np.clip(RECYCLED_BYTES // (9 * units), 2048, 8192)
        return self._appetite * int(np.clip(2**24 // row, 1, most))

    def masks(self) -> Parameters:
        return self.network.masks()

    def head_columns(self) -> dict[str, np.ndarray]:
        columns = {
            f"{name}_{kind}": degrees
            for name, degrees in self.network.output_degrees().items()
            for kind in ("weight", "bias")
        }
        if self.is_direct:
            columns["direct_weight"] = columns["mixture_weight"]
        return columns

    def _in_model_order(self, rows: Rows) -> Rows:
        return rows

    def _in_table_order(self, terms: Tensor) -> Tensor:
        return terms

    def _one_hot(self, rows: Rows, dtype: torch.dtype) -> Tensor:
        categories = self.categories
        one_hot = categories.one_hot(rows.lower[categories.columns], dtype)
        if rows.roles is not None:
            one_hot *= (rows.roles[categories.columns] != ABSENT)[categories.owner]
        return one_hot

    def warp(self, rows: Rows) -> Warped:
        """Warp all cells. A category that was not counted sits at the mean."""
        warped = warp_cells(self.warps, rows.lower, rows.upper)
        if self.categories.total:
            columns = self.categories.columns
            warped.centre[:, columns] *= self.counted.gather(
                1, rows.lower[columns].long()
            )
        return warped

    def inputs(self, rows: Rows, features: Tensor) -> dict[str, Any]:
        """Complete `column_features` to the network's inputs; None stands for zero."""
        dtype, categories = features.dtype, self.categories
        one_hot = self._one_hot(rows, dtype) if categories.total else None
        label = context = None
        if rows.labels is not None:
            classes = torch.arange(self.n_classes, device=self.device)
            label = (rows.labels == classes[:, None]).to(dtype)
        if rows.roles is not None:
            given, absent = ((rows.roles == role).to(dtype) for role in (GIVEN, ABSENT))
            features *= 1 - absent[:, None]
            features[:, -N_WARPS:] *= 1 - given[:, None]
            context = context_features(features, given)
            if one_hot is not None:
                known = one_hot * given[categories.columns][categories.owner]
                context = torch.cat([context, known])
            context = torch.cat([context, absent])
        flat = features.flatten(0, 1)
        return {
            "features": flat,
            "one_hot": one_hot,
            "label": label,
            "context": context,
        }

    def prepare(self, rows: Rows, dtype: torch.dtype, own: Own | None = None) -> Batch:
        rows = self._in_model_order(rows)
        return self.prepare_warped(rows, self.warp(rows), dtype, own)

    def prepare_copies(
        self,
        rows: Rows,
        labels: Tensor,
        dtype: torch.dtype,
        memberships: Tensor | None = None,
    ) -> Batch:
        rows = self._in_model_order(rows)
        warped = repeated(self.warp(rows), labels.shape[1])
        own = None if memberships is None else Own.of_copies(memberships, labels)
        return self.prepare_warped(self.copies(rows, labels), warped, dtype, own)

    def _terms_in(
        self, rows: Rows, classes: slice, dtype: torch.dtype, memberships: Tensor | None
    ) -> Tensor:
        if rows.roles is not None or memberships is not None:
            return super()._terms_in(rows, classes, dtype, memberships)
        terms = self.member_terms(
            self.parameters(dtype), self._prepare_tiles(rows, classes, dtype)
        )
        return terms.unflatten(2, (-1, rows.size)).mT

    def _prepare_tiles(self, rows: Rows, classes: slice, dtype: torch.dtype) -> Batch:
        """Prepare complete rows in each class in turn, so that none needs sorting."""
        rows = self._in_model_order(rows)
        warped, count = self.warp(rows), classes.stop - classes.start
        x = self.contrasts.widened(warped.centre, rows)
        residual, scale = (
            t.movedim(0, 2).flatten(2)
            for t in torch.broadcast_tensors(*self.gaussians.in_classes(x, classes))
        )
        copies = rows.in_each(classes) if self.n_classes > 1 else rows
        return self._batch(copies, tiled(warped, count), (residual, scale), dtype, None)

    def prepare_warped(
        self, rows: Rows, warped: Warped, dtype: torch.dtype, own: Own | None
    ) -> Batch:
        """`prepare` rows that are warped, and in the model's order of columns."""
        x, roles = (
            self.contrasts.widened(warped.centre, rows),
            self.contrasts.roles(rows),
        )
        whitened = self._residuals(x, roles, rows.labels, own)
        return self._batch(rows, warped, whitened, dtype, own)

    def _residuals(
        self, x: Tensor, roles: Tensor | None, labels: Tensor | None, own: Own | None
    ) -> tuple[Tensor, Tensor]:
        return self.gaussians.residuals(x, roles, labels, own)

    def _batch(
        self,
        rows: Rows,
        warped: Warped,
        whitened: tuple[Tensor, Tensor],
        dtype: torch.dtype,
        own: Own | None,
    ) -> Batch:
        x, (residual, scale) = warped.centre, map(self.contrasts.narrowed, whitened)
        inputs = self.inputs(rows, column_features(x, residual, dtype))
        direct = None
        if self.is_direct:
            direct = direct_features((x - residual / scale)[:, self.numeric], dtype)
        scored = None if rows.roles is None else (rows.roles == SCORED).to(dtype)
        if own is not None:
            warped.slope.mul_((-self.warps.optimism * own.counted).exp())
        cells, ends = warped.standardised(residual, scale), open_ends(self.axes, rows)
        if self.categories.total:
            numeric = (t if t is None else t[:, self.numeric] for t in cells)
            cells = Residuals._make(numeric)
            ends = None if ends is None else ends[:, self.numeric]
        targets = cell_targets(cells, ends, dtype)
        logits = None
        if self.frequencies is not None:
            left_out = None if own is None else own.weight * inputs["one_hot"]
            logits = self.frequencies.logits(rows, left_out).to(dtype)
        return Batch(
            **inputs,
            direct=direct,
            base_logits=logits,
            **targets._asdict(),
            scored=scored,
        )

    def _network(
        self, parameters: Parameters, inputs: dict[str, Any], dropout: Dropout | None
    ) -> dict[str, Tensor]:
        return self.network(parameters, inputs, dropout)

    def _outputs(
        self, parameters: Parameters, batch: Batch, dropout: Dropout | None = None
    ) -> dict[str, Tensor]:
        outputs = self._network(parameters, batch._asdict(), dropout)
        if batch.direct is not None:
            outputs["mixture"] += self.direct_outputs(parameters, batch.direct)
        if batch.base_logits is not None:
            outputs["softmax"] += batch.base_logits
        return outputs

    def direct_outputs(
        self, parameters: Parameters, features: Tensor, part: slice = slice(None)
    ) -> Tensor:
        """Return what `direct_features` add to some of the mixtures' outputs."""
        weight = parameters["direct_weight"][:, part]
        return (weight.unflatten(1, (len(features), -1)) @ features).flatten(1, 2)

    def _heads(self, outputs: Tensor) -> Tensor:
        return outputs.unflatten(1, (-1, *self.head_shape))

    def _merge(self, parts: list[Tensor]) -> Tensor:
        """Put the numeric and the categorical columns back in one order."""
        if len(parts) == 1:
            return parts[0]
        return torch.cat(parts, -2).index_select(-2, self._restore)

    def member_terms(
        self, parameters: Parameters, batch: Batch, dropout: Dropout | None = None
    ) -> Tensor:
        outputs, parts = self._outputs(parameters, batch, dropout), []
        if "mixture" in outputs:
            heads = self._heads(outputs["mixture"])
            parts.append(mixture.log_likelihood(heads, batch.targets))
        if batch.one_hot is not None:
            parts.append(
                self.categories.log_probability(outputs["softmax"], batch.one_hot)
            )
        terms = self._merge(parts)
        return self._in_table_order(
            terms if batch.scored is None else terms * batch.scored
        )

    def rough_scores(self, rows: Rows) -> Tensor:
        rows = self._in_model_order(rows)
        x = self.contrasts.widened(self.warps.forward(rows.lower)[0], rows)
        if (roles := self.contrasts.roles(rows)) is not None:
            x *= roles != ABSENT
        return self.gaussians.log_density(x, QUANTILE)

    def to_logits(self, rows: Rows, dtype: torch.dtype) -> Tensor:
        batch = self.prepare(rows, dtype)
        outputs, tails = self._outputs(self.parameters(dtype), batch), []
        if "mixture" in outputs:
            tails.append(
                mixture.log_tails(self._heads(outputs["mixture"]), batch.targets)
            )
        if "softmax" in outputs:
            codes = rows.lower[self.categories.columns]
            tails.append(self.categories.log_tails(outputs["softmax"], codes))
        return self._in_table_order(self._merge([low - high for low, high in tails]))

    def sweep(self, rows: Rows, snap: Snap, rule: Rule) -> Tensor:
        return sweep(self, rows, snap, rule)
