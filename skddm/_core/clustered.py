"""A mixture over clusters, which is itself one autoregressive bijection.

A column's conditional mixes those of the clusters, each weighted by its posterior
given the earlier columns.
"""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from . import mixture
from .autoregressive import Autoregressive, Batch
from .bijection import Bijection, log_total, to_arrays
from .data import ABSENT, GIVEN, SCORED, Axes, Rows, Snap, spans
from .features import cell_targets, open_ends, warp_cells
from .gaussian import Conditional
from .leaving_out import Own
from .network import Dropout, Parameters
from .rules import Choose, Invert, Rule
from .sequential import Sequential
from .shrinkage import with_rows
from .warp import LINEAR

_CLUSTERS = "clusters."


class Clustered(Sequential):
    """Numeric columns as a mixture of the classes of an untrained `Autoregressive`.

    It answers in place of a trained network that it beat on held-out rows. The
    network is kept, so that its training can resume: the parameters, `prepare` and
    `member_terms` are the network's.
    """

    def __init__(
        self,
        settings: dict[str, Any],
        arrays: dict[str, dict[str, np.ndarray]],
        device: torch.device,
    ) -> None:
        super().__init__(settings, arrays, device)
        own = {
            name.removeprefix(_CLUSTERS): group
            for name, group in arrays.items()
            if name.startswith(_CLUSTERS)
        }
        self.inner = Autoregressive(settings["clusters"], own, device)
        self._network = Autoregressive(
            {k: v for k, v in settings.items() if k != "clusters"}
            | {"bijection": "autoregressive"},
            {k: v for k, v in arrays.items() if not k.startswith(_CLUSTERS)},
            device,
        )
        self.row_size = self._network.row_size
        self.warps, totals = self.inner.warps, self.inner.gaussians.total
        self._log_priors = (totals / totals.sum()).log()[:, None]
        self.n_clusters = self.inner.n_classes
        self.chunk_size = max(1, 4 * self.inner.chunk_size // self.n_clusters)

    @classmethod
    def of(cls, network: Bijection, clusters: Bijection) -> Self:
        settings = network.settings | {
            "bijection": "clustered",
            "clusters": clusters.settings,
        }
        own = {_CLUSTERS + name: group for name, group in clusters.arrays.items()}
        return cls(settings, network.arrays | own, network.device)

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
        raise NotImplementedError("Clusters join a trained network: use Clustered.of.")

    def resumed(self) -> Autoregressive:
        return self._network.with_parameters(self.arrays["parameters"])

    def having_seen(self, rows: Rows, weight: float) -> Self:
        """Take a step of online EM on complete rows, each of ``weight``."""
        inner, old = self.inner, self.inner.gaussians
        x, _, half = inner.warp(rows)
        fits = old.log_density(x, LINEAR)
        shares = (fits + self._log_priors).softmax(0)
        # A wild row counts only as much as one at the edge of a cluster.
        squares = 2 * (old.log_peaks(LINEAR)[:, None] - fits)
        shares *= weight / (squares / (4 * self.n_columns + 30)).clamp_(min=1)
        new = to_arrays(with_rows(old, x, half, shares)._asdict())
        arrays = self.arrays | {_CLUSTERS + "gaussians": new}
        return type(self)(self.settings, arrays, self.device)

    def prepare(self, rows: Rows, dtype: torch.dtype, own: Own | None = None) -> Batch:
        return self._network.prepare(rows, dtype, own)

    def member_terms(
        self, parameters: Parameters, batch: Batch, dropout: Dropout | None = None
    ) -> Tensor:
        return self._network.member_terms(parameters, batch, dropout)

    def rough_scores(self, rows: Rows) -> Tensor:
        return self._network.rough_scores(rows)

    def _in_every_cluster(self, rows: Rows) -> Rows:
        return rows.in_each(slice(0, self.n_clusters))

    def _by_cluster(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.n_clusters, -1))

    def first_weights(self, rows: Rows, dtype: torch.dtype) -> Tensor:
        """Return each cluster's log joint with the given cells, (clusters, rows)."""
        weights = self._log_priors.expand(-1, rows.size)
        if rows.roles is None or not (rows.roles == GIVEN).any():
            return weights
        roles = torch.where(rows.roles == GIVEN, SCORED, ABSENT).to(rows.roles)
        given = self.inner.class_terms(rows._replace(roles=roles), dtype)
        return weights + given[0].sum(0).T

    def _complete_terms(self, rows: Rows, dtype: torch.dtype) -> Tensor:
        """Return (columns, clusters, rows). Untrained heads are the same for all."""
        inner, ends = self.inner, open_ends(self.axes, rows)
        bias = inner.parameters(dtype)["mixture_bias"]
        heads, warped = bias.view(1, -1, *inner.head_shape, 1), inner.warp(rows)
        parts = []
        for part in spans(self.n_clusters, max(1, 2 * inner.chunk_size // rows.size)):
            cells = warped.standardised(
                *inner.gaussians.in_classes(warped.centre, part)
            )
            parts.append(
                mixture.log_likelihood(heads, cell_targets(cells, ends, dtype))
            )
        return torch.cat(parts).transpose(0, 1)

    def _joints(self, rows: Rows, dtype: torch.dtype) -> Tensor:
        """Return the log joint with the first 0, 1, ... columns, for each cluster."""
        if rows.roles is None:
            terms = self._complete_terms(rows, dtype)
        else:
            terms = self.inner.class_terms(rows, dtype)[0].mT
        return torch.cat([self.first_weights(rows, dtype)[None], terms]).cumsum(0)

    def terms(self, rows: Rows, dtype: torch.dtype) -> Tensor:
        return log_total(self._joints(rows, dtype), 1).diff(dim=0)

    def to_logits(self, rows: Rows, dtype: torch.dtype) -> Tensor:
        weights = self._joints(rows, dtype)[:-1].log_softmax(1)
        logits = self._by_cluster(
            self.inner.to_logits(self._in_every_cluster(rows), dtype)
        )
        tails = torch.nn.functional.logsigmoid(torch.stack([logits, -logits]))
        return torch.sub(*(tails + weights).logsumexp(2)).to(dtype)

    def sweep_size(self, patterned: bool) -> int:
        return max(
            1, self.inner.sweep_size(patterned) // (self.n_clusters if patterned else 1)
        )

    def sweep(self, rows: Rows, snap: Snap, rule: Rule) -> Tensor:
        assert isinstance(rule, Choose)
        labels = rule.cluster(self.first_weights(rows, rule.dtype))
        return self.inner.sweep(rows._replace(labels=labels), snap, rule)

    def from_logits(self, logits: Tensor, rows: Rows, snap: Snap) -> Tensor:
        rule = _InvertClusters(
            self, logits, self.first_weights(rows, torch.float64), rows, snap
        )
        return self.inner.sweep(self._in_every_cluster(rows), snap, rule)[
            :, : rows.size
        ]


class _InvertClusters(Invert):
    """Solve for one cell shared by a row's copies, and update their weights."""

    def __init__(
        self, model: Clustered, logits: Tensor, weights: Tensor, rows: Rows, snap: Snap
    ) -> None:
        super().__init__(model.warps, logits, model.settings["reserved"])
        self._axes, self._roles, self._snap, self.weights = (
            model.axes,
            rows.roles,
            snap,
            weights,
        )

    def number(self, column: int, heads: Tensor, base: Conditional) -> Tensor:
        position = super().number(column, heads, base).repeat(len(self.weights))
        only = slice(column, column + 1)
        cell = (
            Rows(*self._snap(column, position))
            if self._axes.tied[column]
            else Rows(position[None])
        )
        warped = warp_cells(self._warps, cell.lower, cell.upper, only)
        mean, deviation = (part[:, None] for part in base)
        cells = warped.standardised((warped.centre - mean) / deviation, 1 / deviation)
        ends = open_ends(Axes(*(array[only] for array in self._axes)), cell)
        terms = mixture.log_likelihood(
            heads[:, None], cell_targets(cells, ends, self.dtype)
        )
        terms = terms.view_as(self.weights)
        if self._roles is not None:
            terms = terms * (self._roles[column] == SCORED)
        self.weights = self.weights + terms
        return position
