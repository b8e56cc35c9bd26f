"""The autoregressive bijection for images."""

from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from . import mixture
from .bijection import to_arrays
from .data import ABSENT, SCORED, Axes, Rows, Snap, put, take
from .features import Warped, cell_targets, open_ends, warp_cells
from .gaussian import Conditional
from .local_network import LocalNetwork
from .mixture import Targets
from .network import Dropout, Parameters
from .rules import Rule
from .sequential import Sequential
from .warp import LINEAR, N_WARPS, QUANTILE, Warps, fit_warps

_N_FEATURES = 6
_WARP_CELLS = 2**19


class Batch(NamedTuple):
    """The network's inputs, then the mixtures' targets, then the scored cells."""

    features: Tensor
    labels: Tensor | None
    lower: Tensor
    upper: Tensor | None
    width: Tensor | None
    log_slope: Tensor
    scored: Tensor | None


class Pixels(Sequential):
    """Logistic mixtures that a local network predicts, with one warp for all pixels.

    A pixel is conditioned on the observed pixels before it, given or not.
    """

    def __init__(
        self,
        settings: dict[str, Any],
        arrays: dict[str, dict[str, np.ndarray]],
        device: torch.device,
    ) -> None:
        super().__init__(settings, arrays, device)
        self._shared = Warps(**self.tensors("warps"))
        every = torch.zeros(self.n_columns, dtype=torch.int64, device=device)
        self.warps = Warps(*(array.index_select(-2, every) for array in self._shared))
        self._means = self.tensors("classes")["means"]
        self._head_shape = (3, N_WARPS, settings["n_logistics"])
        n_outputs, width = int(np.prod(self._head_shape)), settings["width"]
        sizes = (_N_FEATURES, width, n_outputs, self.n_classes)
        self.network = LocalNetwork(
            settings["image_shape"], sizes, settings["depth"], device
        )
        self.row_size = (_N_FEATURES + 4 * N_WARPS) * self.n_columns
        self.chunk_size = max(1, 2**20 // (width * self.n_columns))

    @classmethod
    def start(
        cls,
        settings: dict[str, Any],
        axes: Axes,
        rows: Rows,
        memberships: Tensor,
        seeds: list[int],
    ) -> Self:
        some = slice(max(1, _WARP_CELLS // len(rows.lower)))
        weights = memberships.sum(0)[some].repeat(len(rows.lower))
        pooled = _pooled(take(rows, some))
        means = memberships @ rows.lower.T / memberships.sum(1, True).clamp(min=1e-12)
        arrays = {
            "axes": axes._asdict(),
            "warps": fit_warps(pooled, weights),
            "classes": to_arrays({"means": means}),
        }
        blank = cls(settings, arrays, rows.lower.device)
        parameters = blank.network.initial(torch.Generator().manual_seed(seeds[0]))
        heads = mixture.normal_heads(torch.zeros(1, N_WARPS), settings["n_logistics"])
        parameters["output_bias"].copy_(heads.flatten())
        return blank.with_parameters(to_arrays(parameters))

    def sweep_size(self, patterned: bool) -> int:
        return 32 * self.chunk_size

    def _warp(self, rows: Rows) -> Warped:
        pooled = _pooled(rows)
        centre, slope, half = warp_cells(self._shared, pooled.lower, pooled.upper)
        shape = (N_WARPS, *rows.lower.shape)
        half = None if half is None else half.view(shape)
        return Warped(centre.view(shape), slope.view(shape), half)

    def prepare(
        self, rows: Rows, dtype: torch.dtype, own: Tensor | None = None
    ) -> Batch:
        warped = self._warp(rows)
        targets = cell_targets(warped, open_ends(self.axes, rows), dtype)
        present = None if rows.roles is None else rows.roles != ABSENT
        features = _features(warped.centre, present, dtype)
        features[:, -1] = features[:, -1].cummax(0).values
        scored = None if rows.roles is None else (rows.roles == SCORED).to(dtype)
        return Batch(features, rows.labels, *targets, scored)

    def _heads(
        self, parameters: Parameters, batch: Batch, dropout: Dropout | None
    ) -> Tensor:
        outputs = self.network(
            parameters, _padded(batch.features), batch.labels, dropout
        )
        return outputs.unflatten(1, self._head_shape)[None]

    def member_terms(
        self, parameters: Parameters, batch: Batch, dropout: Dropout | None = None
    ) -> Tensor:
        heads = self._heads(parameters, batch, dropout)
        terms = mixture.log_likelihood(heads, Targets(*batch[2:6]))
        return terms if batch.scored is None else terms * batch.scored

    def rough_scores(self, rows: Rows) -> Tensor:
        return -torch.cdist(self._means, rows.lower.T)

    def to_logits(self, rows: Rows, dtype: torch.dtype) -> Tensor:
        batch = self.prepare(rows, dtype)
        heads = self._heads(self.parameters(dtype), batch, None)
        return torch.sub(*mixture.log_tails(heads, Targets(*batch[2:6])))

    def sweep(self, rows: Rows, snap: Snap, rule: Rule) -> Tensor:
        network, parameters = self.network, self.parameters(rule.dtype)
        present = None if rows.roles is None else rows.roles != ABSENT
        x = self._warp(rows).centre
        features = _padded(_features(x, present, rule.dtype))
        memory = features.new_zeros((network.depth, *features.shape[:2], network.width))
        base = Conditional(torch.zeros_like(x[:, 0]), torch.ones_like(x[:, 0]))
        result = rows.lower.clone()
        for k in range(self.n_columns):
            heads = network(
                parameters, features, rows.labels, None, slice(k, k + 1), memory
            )
            position = rule.number(k, heads.unflatten(1, self._head_shape), base)
            scored = None if rows.roles is None else rows.roles[k] == SCORED
            put(result[k], position, scored)
            cell = snap(k, position) if self.axes.tied[k] else (position[None], None)
            put(
                features[k].T,
                _features(self._warp(Rows(*cell)).centre, None, rule.dtype)[0],
                scored,
            )
            if k:
                features[k, :, -1].clamp_(min=features[k - 1, :, -1])
        return result


def _pooled(rows: Rows) -> Rows:
    """Return all pixels as one column."""
    upper, roles = (None if a is None else a.reshape(1, -1) for a in rows[1:3])
    return Rows(rows.lower.reshape(1, -1), upper, roles)


def _features(x: Tensor, present: Tensor | None, dtype: torch.dtype) -> Tensor:
    """Map warped pixels to (positions, features, rows), zero where absent.

    Callers turn the last feature into its running maximum. The brightest value so
    far tells where this image saturates, which no neighbourhood shows.
    """
    value, rank = x[[LINEAR, QUANTILE]].to(dtype).clamp_(-6, 6)
    waves = (6 * rank).sin(), (6 * rank).cos()
    features = torch.stack([value, rank, *waves, torch.ones_like(rank), rank.relu()], 1)
    return features if present is None else features * present[:, None]


def _padded(features: Tensor) -> Tensor:
    """Lay features out as the network reads them."""
    return torch.nn.functional.pad(features.mT, (0, 0, 0, 0, 0, 1)).contiguous()
