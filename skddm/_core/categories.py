"""Softmax heads, with the categories of all columns side by side."""

import math

import numpy as np
import torch
from torch import Tensor

from .data import as_tensor

_LOGIT_LIMIT = 20.0


class Categories:
    """The categorical columns of a table.

    A column of ``n`` categories has codes below ``n``; the code ``n`` is any
    unseen category, which has the probability ``reserved``.
    """

    def __init__(self, n_categories: np.ndarray, reserved: float, device: torch.device):
        sizes = n_categories[n_categories > 0]
        self.reserved, self.total = reserved, int(sizes.sum())
        self._most = int(n_categories.max())
        self.columns = as_tensor(np.flatnonzero(n_categories), device)
        self.sizes = as_tensor(sizes[:, None], device)
        # For each category: its column among the categorical ones, and its code.
        self.owner = as_tensor(np.repeat(np.arange(len(sizes)), sizes), device)
        starts = (self.sizes.cumsum(0) - self.sizes)[self.owner]
        self._code = torch.arange(self.total, device=device)[:, None] - starts

    def one_hot(self, codes: Tensor, dtype: torch.dtype) -> Tensor:
        return (codes[self.owner] == self._code).to(dtype)

    def by_code(self, values: Tensor) -> Tensor:
        """Lay out (categories, 1) as (columns, codes), with zero for an unseen one."""
        table = values.new_zeros((len(self.columns), self._most + 1))
        table[self.owner[:, None], self._code] = values
        return table

    def log_probability(self, logits: Tensor, one_hot: Tensor) -> Tensor:
        """Map logits of (members, categories, rows) to (members, columns, rows)."""
        logits = limit(logits)
        seen = self._by_column(one_hot)
        chosen = self._by_column(logits * one_hot) - self._by_column(logits.exp()).log()
        kept = chosen + math.log1p(-self.reserved)
        return seen * kept + (1 - seen) * math.log(self.reserved)

    def log_tails(self, logits: Tensor, codes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the log mass below and above the middle of each cell, over members."""
        mass = limit(logits).exp()
        mass = (mass / self._by_column(mass)[:, self.owner]).mean(0) * (
            1 - self.reserved
        )
        above = (1 + (self._code - codes[self.owner]).sign()).to(mass) / 2
        unseen = (codes == self.sizes).to(mass) * self.reserved / 2
        return (
            (self._by_column(mass * (1 - above)) + unseen).log(),
            (self._by_column(mass * above) + self.reserved - unseen).log(),
        )

    def _by_column(self, x: Tensor) -> Tensor:
        total = x.new_zeros((*x.shape[:-2], len(self.columns), x.shape[-1]))
        return total.index_add(-2, self.owner, x)


def limit(logits: Tensor) -> Tensor:
    """Bound logits smoothly, so that their exponentials need no shift."""
    return (logits * (2 / _LOGIT_LIMIT)).sigmoid() * (2 * _LOGIT_LIMIT) - _LOGIT_LIMIT
