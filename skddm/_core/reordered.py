"""The autoregressive bijection, with the columns taken in another order."""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from .autoregressive import Autoregressive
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
        copies: Tensor,
        seeds: list[int],
    ) -> Self:
        order = settings["order"]
        axes = Axes(*(array[order] for array in axes))
        rows = _reorder(rows, order)
        return super().start(settings, axes, rows, memberships, copies, seeds)

    def head_columns(self) -> dict[str, np.ndarray]:
        order = np.array(self.settings["order"])
        return {name: order[places] for name, places in super().head_columns().items()}

    def _in_model_order(self, rows: Rows) -> Rows:
        return _reorder(rows, self._order)

    def _in_table_order(self, terms: Tensor) -> Tensor:
        return terms.index_select(-2, self._places)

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
