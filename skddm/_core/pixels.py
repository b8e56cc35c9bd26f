"""The autoregressive bijection for images."""

from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from . import mixture
from .bijection import to_arrays
from .data import ABSENT, SCORED, Axes, Rows, Snap, put, take
from .extrapolation import Extrapolation
from .features import Residuals, Warped, cell_targets, open_ends, warp_cells
from .gaussian import Conditional
from .leaving_out import Own
from .local_network import LocalNetwork
from .mixture import Targets
from .network import Dropout, Parameters
from .rules import Rule
from .sequential import Sequential
from .warp import LINEAR, N_WARPS, QUANTILE, Warps, fit_warps

_FREQUENCIES = (6, 17)
_N_FEATURES = 5 + 2 * len(_FREQUENCIES)
_VALUE, _PRESENT, _ERROR, _BRIGHTEST = 0, -3, -2, -1
_WARP_CELLS = 2**19


class Batch(NamedTuple):
    """The network's inputs, then the mixtures' targets, then the scored cells.

    Each row has the same number of ``labels``, one after another. Other tensors
    end in (positions, rows), and lie in memory one image after another.
    """

    features: Tensor
    labels: Tensor | None
    lower: Tensor
    upper: Tensor | None
    width: Tensor | None
    log_slope: Tensor
    scored: Tensor | None

    @property
    def targets(self) -> Targets:
        """Return the targets of all pixels as one column."""
        return Targets._make(None if t is None else t.mT.flatten(-2) for t in self[2:6])


class Pixels(Sequential):
    """Logistic mixtures that a local network predicts, with one warp for all pixels.

    Components under the linear warp are placed relative to an `Extrapolation`.
    A pixel is conditioned on the observed pixels before it, given or not. The
    class only shifts the weights of the components, so one pass of the network
    serves many classes.
    """

    n_rivals = 15

    def __init__(
        self,
        settings: dict[str, Any],
        arrays: dict[str, dict[str, np.ndarray]],
        device: torch.device,
    ) -> None:
        super().__init__(settings, arrays, device)
        self._shared = Warps(**self.tensors("warps"))
        every = torch.zeros(self.n_columns, dtype=torch.int64, device=device)
        self.warps = Warps(
            **{name: t[..., every, :] for name, t in self.tensors("warps").items()}
        )
        self._means = self.tensors("classes")["means"]
        if "extrapolation" in arrays:
            self._linear = Extrapolation(**self.tensors("extrapolation"))
        self._head_shape = (3, N_WARPS, settings["n_logistics"])
        width = settings["width"]
        self.network = LocalNetwork(
            settings["image_shape"], _N_FEATURES, width, settings["depth"]
        )
        self.row_size = (_N_FEATURES + 4 * N_WARPS) * self.n_columns
        self.chunk_size = max(1, self._appetite * 2**20 // (width * self.n_columns))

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
        some = slice(None, None, 1 + rows.lower.numel() // _WARP_CELLS)
        sample, weights = take(rows, some), memberships.sum(0)[some]
        means = memberships @ rows.lower.T / memberships.sum(1, True).clamp(min=1e-12)
        by_cell = (
            t.repeat_interleave(len(rows.lower)) for t in (weights, copies[some])
        )
        arrays = {
            "axes": axes._asdict(),
            "warps": fit_warps(_pooled(sample), *by_cell),
            "classes": to_arrays({"means": means}),
        }
        blank = cls(settings, arrays, rows.lower.device)
        linear = blank._extrapolate(sample, weights)
        logits = torch.zeros(1, N_WARPS, dtype=torch.float32)
        logits[0, LINEAR] = -linear.deviation.log().mean().cpu()
        heads = mixture.normal_heads(logits, settings["n_logistics"])
        generator = torch.Generator().manual_seed(seeds[0])
        parameters = blank.network.initial(generator, heads.numel())
        parameters["output_bias"].copy_(heads.flatten())
        if blank.n_classes > 1:
            n_shifts = blank.n_classes * heads[0, 0].numel()
            shape = (1, n_shifts, settings["width"])
            parameters["label_weight"] = torch.zeros(shape, dtype=torch.float32)
        arrays["extrapolation"] = to_arrays(linear._asdict())
        return cls(
            settings, arrays | {"parameters": to_arrays(parameters)}, blank.device
        )

    def _extrapolate(self, rows: Rows, weights: Tensor) -> Extrapolation:
        features = self._features(rows, torch.float64)[1]
        images = features.unflatten(1, self.network.grid)
        inside = self.network.taps(torch.ones_like(images[:1]))[0]
        places = torch.arange(self.n_columns, device=self.device)[:, None]
        traits = torch.cat([inside, places % self.settings["image_shape"][2]], 1)
        return Extrapolation.fit(
            self.network.taps(images),
            features[..., _VALUE],
            features[..., _PRESENT] * weights[:, None],
            traits.unique(dim=0, return_inverse=True)[1],
        )

    def sweep_size(self, patterned: bool) -> int:
        return 16 * self.chunk_size

    def copies_at_once(self, n_rows: int) -> int:
        return 1 + self.n_rivals

    def class_chunk_size(self) -> int:
        return max(1, self.chunk_size // 2)

    def _features(self, rows: Rows, dtype: torch.dtype) -> tuple[Warped, Tensor]:
        """Warp all pixels as one column; also return (images, positions, features).

        Callers put in the error of the extrapolation, and turn the last feature
        into its running maximum. The brightest value so far tells where this image
        saturates, which no neighbourhood shows.
        """
        pooled = _pooled(rows)
        warped = warp_cells(self._shared, pooled.lower, pooled.upper)
        value, rank = warped.centre[[LINEAR, QUANTILE], 0].to(dtype).clamp_(-6, 6)
        waves = [
            wave(f * rank) for f in _FREQUENCIES for wave in (torch.sin, torch.cos)
        ]
        columns = [value, rank, *waves, torch.ones_like(rank), 0 * rank, rank.relu()]
        features = torch.stack(columns, 1)
        if pooled.roles is not None:
            features *= (pooled.roles != ABSENT).T
        return warped, features.view(rows.size, -1, _N_FEATURES)

    def prepare(self, rows: Rows, dtype: torch.dtype, own: Own | None = None) -> Batch:
        warped, features = self._features(rows, dtype)
        features[..., _BRIGHTEST] = features[..., _BRIGHTEST].cummax(1).values
        taps = self.network.taps(features.unflatten(1, self.network.grid))
        mean, deviation = self._linear.predict(taps)
        _put_errors(features, mean, deviation)
        warped.centre[LINEAR, 0] -= mean.flatten()
        for part in (part for part in warped if part is not None):
            part[LINEAR, 0] /= deviation.repeat(rows.size)
        ends = open_ends(self.axes, rows)
        ends = None if ends is None else ends.mT.reshape(2, 1, -1)
        cells = Residuals(warped.centre, warped.slope.log(), warped.half)
        lower, upper, width, log_slope = (
            None if t is None else t.unflatten(-1, (rows.size, -1)).mT
            for t in cell_targets(cells, ends, dtype)
        )
        assert lower is not None and log_slope is not None
        scored = None if rows.roles is None else (rows.roles == SCORED).to(dtype)
        features = features.permute(2, 1, 0)
        return Batch(features, rows.labels, lower, upper, width, log_slope, scored)

    def prepare_copies(
        self,
        rows: Rows,
        labels: Tensor,
        dtype: torch.dtype,
        memberships: Tensor | None = None,
    ) -> Batch:
        if self.n_classes > 1:
            rows = rows._replace(labels=labels.flatten())
        return self.prepare(rows, dtype)

    def _precision(self, dtype: torch.dtype) -> torch.dtype:
        """Return that of the units. Whole cells hide what float64 would add."""
        return torch.float32 if self.axes.tied.all() else dtype

    def _heads(self, outputs: Tensor, brightest: Tensor) -> Tensor:
        """Return the heads of all pixels as one column.

        One component sits on the brightest earlier value, which many pixels repeat.
        """
        heads = outputs.flatten(0, 1).T.clone(memory_format=torch.contiguous_format)
        heads = heads.view(*self._head_shape, -1)
        heads[1, QUANTILE, 0] = brightest.flatten()
        return heads[None, None]

    def _shifts(self, parameters: Parameters, units: Tensor, labels: Tensor) -> Tensor:
        """Return shifts of the logits, as (images, labels, components, positions)."""
        n_images, n_positions, width = units.shape
        weight = parameters["label_weight"].view(self.n_classes, -1, width)[labels]
        shifts = weight.view(n_images, -1, width).to(units) @ units.mT
        shifts = shifts.to(weight).clamp(-mixture.MAX_SHIFT, mixture.MAX_SHIFT)
        return shifts.view(n_images, -1, weight.shape[1], n_positions)

    def _in_class(
        self,
        heads: Tensor,
        parameters: Parameters,
        units: Tensor,
        labels: Tensor | None,
    ) -> Tensor:
        """Shift the heads in place, by one label for each image."""
        if labels is not None:
            shifts = self._shifts(parameters, units, labels)[:, 0].transpose(0, 1)
            heads[0, 0, 0] += shifts.reshape(heads.shape[3:])
        return heads

    def _pass(
        self,
        parameters: Parameters,
        batch: Batch,
        precision: torch.dtype,
        dropout: Dropout | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Return the heads and the last units."""
        features = batch.features.permute(2, 1, 0)
        images = features.unflatten(1, self.network.grid)
        outputs, units = self.network(parameters, images, precision, dropout)
        return self._heads(outputs, pad(features[:, :-1, _BRIGHTEST], (1, 0))), units

    def _terms(
        self,
        parameters: Parameters,
        batch: Batch,
        precision: torch.dtype,
        dropout: Dropout | None,
    ) -> Tensor:
        heads, units = self._pass(parameters, batch, precision, dropout)
        if batch.labels is None:
            terms = mixture.log_likelihood(heads, batch.targets).view(len(units), 1, -1)
        else:
            shifts = self._shifts(parameters, units, batch.labels)
            terms = mixture.shifted_log_likelihood(heads, batch.targets, shifts)
        if batch.scored is not None:
            terms = terms * batch.scored.T[:, None]
        return terms.flatten(0, 1).T[None]

    def member_terms(
        self, parameters: Parameters, batch: Batch, dropout: Dropout | None = None
    ) -> Tensor:
        precision = self._precision(batch.features.dtype)
        return self._terms(parameters, batch, precision, dropout)

    def training_terms(
        self, parameters: Parameters, batch: Batch, dropout: Dropout | None, copies: int
    ) -> tuple[Tensor, None]:
        return self._terms(parameters, batch, _fast_dtype(self.device), dropout), None

    def rough_scores(self, rows: Rows) -> Tensor:
        return -torch.cdist(self._means, rows.lower.T)

    def to_logits(self, rows: Rows, dtype: torch.dtype) -> Tensor:
        batch = self.prepare(rows, dtype)
        parameters = self.parameters(dtype)
        heads, units = self._pass(parameters, batch, self._precision(dtype))
        heads = self._in_class(heads, parameters, units, rows.labels)
        logits = torch.sub(*mixture.log_tails(heads, batch.targets))
        return logits.view(rows.size, -1).T

    def sweep(self, rows: Rows, snap: Snap, rule: Rule) -> Tensor:
        network, parameters = self.network, self.parameters(rule.dtype)
        precision, result = self._precision(rule.dtype), rows.lower.clone()
        features = self._features(rows, rule.dtype)[1]
        memory = network.memory(features.unflatten(1, network.grid), precision)
        zeros = result.new_zeros((N_WARPS, rows.size))
        base, brightest = Conditional(zeros, zeros + 1), features.new_zeros(rows.size)
        for k in range(self.n_columns):
            memory.at = divmod(k, network.grid[1])
            outputs, units = network(parameters, memory, precision)
            known = network.features_at(memory)
            mean, deviation = self._linear.predict(
                network.taps(memory), slice(k, k + 1)
            )
            base.mean[LINEAR], base.deviation[LINEAR] = mean[:, 0], deviation
            scored = None if rows.roles is None else rows.roles[k] == SCORED
            if scored is None or scored.any():
                heads = self._heads(outputs, brightest)
                heads = self._in_class(heads, parameters, units, rows.labels)
                position = rule.number(k, heads[0], base)
                put(result[k], position, scored)
                cell = (
                    snap(k, position) if self.axes.tied[k] else (position[None], None)
                )
                put(known.T, self._features(Rows(*cell), rule.dtype)[1][:, 0].T, scored)
            _put_errors(known, mean[:, 0], deviation)
            brightest = known[:, _BRIGHTEST].clamp_(min=brightest)
        return result


def _put_errors(features: Tensor, mean: Tensor, deviation: Tensor) -> None:
    errors = (features[..., _VALUE] - mean) / deviation * features[..., _PRESENT]
    features[..., _ERROR] = errors / (1 + errors.abs() / 2)


def _fast_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if this processor multiplies it, which makes a step faster."""
    native = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16")
    return torch.bfloat16 if native else torch.float32


def _pooled(rows: Rows) -> Rows:
    """Return all pixels as one column, one image after another."""
    upper, roles = (None if a is None else a.T.reshape(1, -1) for a in rows[1:3])
    return Rows(rows.lower.T.reshape(1, -1), upper, roles)
