"""The autoregressive bijection, with the columns taken in another order."""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from .autoregressive import Autoregressive, Batch
from .data import Axes, Rows, Snap, as_tensor
from .rules import Rule


class Reordered(Autoregressive):
    """Models the columns in ``settings["order"]``; callers see the table's order."""

    def __init__(
        self,
        settings: dict[str, Any],
        arrays: dict[str, dict[str, np.ndarray]],
        device: torch.device,
    ) -> None:
        super().__init__(settings, arrays, device)
        self._order = as_tensor(settings["order"], device)
        self._places = self._order.argsort()

    @classmethod
    def start(
        cls,
        settings: dict[str, Any],
        axes: Axes,
        rows: Rows,
        memberships: Tensor,
        seeds: list[int],
    ) -> Self:
        order = settings["order"]
        axes = Axes(*(array[order] for array in axes))
        return super().start(settings, axes, _reorder(rows, order), memberships, seeds)

    def prepare(
        self, rows: Rows, dtype: torch.dtype, own: Tensor | None = None
    ) -> Batch:
        return self._restored(super().prepare(_reorder(rows, self._order), dtype, own))

    def prepare_copies(
        self, rows: Rows, labels: Tensor, dtype: torch.dtype, own: Tensor | None = None
    ) -> Batch:
        rows = _reorder(rows, self._order)
        return self._restored(super().prepare_copies(rows, labels, dtype, own))

    def _prepare_tiles(self, rows: Rows, classes: slice, dtype: torch.dtype) -> Batch:
        return super()._prepare_tiles(_reorder(rows, self._order), classes, dtype)

    def _restored(self, batch: Batch) -> Batch:
        if batch.scored is None:
            return batch
        # It masks the terms after `_merge`.
        return batch._replace(scored=batch.scored[self._places])

    def _merge(self, parts: list[Tensor]) -> Tensor:
        return super()._merge(parts).index_select(-2, self._places)

    def rough_scores(self, rows: Rows) -> Tensor:
        return super().rough_scores(_reorder(rows, self._order))

    def from_logits(self, logits: Tensor, rows: Rows, snap: Snap) -> Tensor:
        return super().from_logits(logits[self._order], rows, snap)

    def sweep(self, rows: Rows, snap: Snap, rule: Rule) -> Tensor:
        order = self.settings["order"]
        positions = super().sweep(
            _reorder(rows, order), lambda k, position: snap(order[k], position), rule
        )
        return positions[self._places]


def _reorder(rows: Rows, order: Tensor | list[int]) -> Rows:
    upper, roles = (None if t is None else t[order] for t in (rows.upper, rows.roles))
    return Rows(rows.lower[order], upper, roles, rows.labels)
