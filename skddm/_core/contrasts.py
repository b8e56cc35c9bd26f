"""Contrasts of categories, which give the Gaussians a mean for each level.

By its code alone, a categorical column would shift the numbers only in code order.
A network learns the rest, but on a small table it overfits other columns first.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg import helmert, orth
from torch import Tensor

from .data import ABSENT, Rows
from .gaussian import WIDE

# The Gaussians gain at most this many dimensions, since patterns cost their cube.
_MOST_ADDED = 48
# Columns are chosen on at most this many rows.
_ROWS = 4000
# A column must gain this many nats over all rows, since many are tried, and the
# second number more for each row and contrast, to pay for the time.
_CLEAR_GAIN, _PRICE = 5.0, 0.005
# No variance below this counts in a gain.
_RIDGE = 1e-4


class Contrasts(NamedTuple):
    """The dimensions of the Gaussians: one for a column, or one for each contrast.

    Attributes
    ----------
    column : Tensor of shape (dimensions,)
        The column that each belongs to, in ascending order.
    first : Tensor of shape (columns,)
        Each column's first dimension.
    places : Tensor of shape (contrasts,)
        The dimensions that are contrasts.
    table : Tensor of shape (contrasts, codes)
        Their values. They are zero on average, and for an unseen category.
    """

    column: Tensor
    first: Tensor
    places: Tensor
    table: Tensor

    def widened(self, x: Tensor, rows: Rows) -> Tensor:
        """Turn the rows' warped cells into (warps, dimensions, rows)."""
        if not len(self.places):
            return x
        codes = rows.lower[self.column[self.places]].long()
        x = x[:, self.column]
        x[:, self.places] = self.table.gather(1, codes)
        return x

    def roles(self, rows: Rows) -> Tensor | None:
        return None if rows.roles is None else rows.roles[self.column]

    def narrowed(self, x: Tensor) -> Tensor:
        """Keep each column's first dimension, of (anything, dimensions, ...)."""
        return x[:, self.first] if len(self.places) else x

    def of_column(self, column: int, x: Tensor, codes: Tensor) -> Tensor:
        """Widen one column's cells, of shape (warps, 1, rows)."""
        table = self.table[self.column[self.places] == column]
        return table[:, codes.long()].expand(len(x), -1, -1) if len(table) else x


def fit_contrasts(
    x: Tensor, rows: Rows, memberships: Tensor, n_categories: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the arrays of `Contrasts`, for cells ``x`` under one warp."""
    tables: dict[int, np.ndarray] = {}
    if (n_categories > 2).any() and not n_categories.all():
        seen = torch.ones_like(x, dtype=torch.bool)
        seen = seen if rows.roles is None else rows.roles != ABSENT
        codes = rows.lower.where(seen, -1).cpu().numpy()
        cells, shares = (x * seen).cpu().numpy(), memberships.cpu().numpy()
        tables = _useful_tables(cells, codes, shares, n_categories)
    sizes = [len(tables[k]) if k in tables else 1 for k in range(len(x))]
    column = np.arange(len(x)).repeat(sizes)
    blank = np.zeros((0, n_categories.max() + 1))
    return {
        "column": column,
        "first": column.searchsorted(np.arange(len(x))),
        "places": np.flatnonzero(np.isin(column, list(tables))),
        "table": np.vstack([blank, *(tables[k] for k in sorted(tables))]),
    }


def _useful_tables(
    cells: np.ndarray,
    codes: np.ndarray,
    memberships: np.ndarray,
    n_categories: np.ndarray,
) -> dict[int, np.ndarray]:
    """Take columns, the best first, while they explain the numbers beyond chance.

    A gap has the code -1, which finds a table's last entry: that of an unseen category.
    """
    weights, width = memberships.sum(0), n_categories.max() + 1
    some = slice(None, None, math.ceil(len(weights) / _ROWS))
    root = np.sqrt(weights[some] / weights[some].sum())
    known = np.r_[memberships[:, some] / weights[some], cells[n_categories > 0, some]]
    numbers, n_rows = cells[n_categories == 0, some], 1 / np.sum(root**4)
    regression = _Regression((known * root).T, (numbers * root).T, n_rows)
    # A narrow table must keep its exact conditionals for rows with gaps.
    room = _MOST_ADDED if len(cells) > WIDE else min(_MOST_ADDED, WIDE - len(cells))

    def trial(k: int) -> tuple[np.ndarray, np.ndarray, float]:
        at = codes[k].astype(int)
        table = _table(np.bincount(at[at >= 0], weights[at >= 0], width), room)
        part = regression.new_part((table[:, at[some]] * root).T)
        gain = regression.gain(part) - _CLEAR_GAIN - _PRICE * n_rows * len(table)
        return table, part, gain / len(table)

    gains = {k: trial(k)[2] for k in np.flatnonzero(n_categories > 2).tolist()}
    tables = {}
    for k in sorted(gains, key=lambda k: -gains[k]):
        if gains[k] <= 0 or not room:
            break
        table, part, gain = trial(k)
        if gain > 0:
            regression.add(part)
            tables[k], room = table, room - (len(table) - 1)
    return tables


def _table(counts: np.ndarray, room: int) -> np.ndarray:
    """Return contrasts that treat all levels alike; the rarest share one if need be."""
    levels = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    size = max(min(len(levels), room + 2), 2)
    table = np.zeros((size - 1, len(counts)))
    table[:, levels] = helmert(size)[:, np.arange(len(levels)).clip(max=size - 1)]
    table[:, levels] -= (table @ counts)[:, None] / (counts.sum() or 1)
    return table * math.sqrt(size)


class _Regression:
    """Least squares of some columns on a growing basis, as (rows, columns).

    Under their weights, the rows tell as much as ``n_rows`` equal ones.
    """

    def __init__(self, known: np.ndarray, targets: np.ndarray, n_rows: float) -> None:
        self._basis, self._errors, self._n_rows = known[:, :0], targets, n_rows
        self.add(orth(known))

    def new_part(self, columns: np.ndarray) -> np.ndarray:
        """Return an orthonormal basis of what the columns would add."""
        rest = columns - self._basis @ (self._basis.T @ columns)
        left, sizes, _ = np.linalg.svd(rest, full_matrices=False)
        return left[:, sizes**2 > _RIDGE]

    def add(self, part: np.ndarray) -> None:
        self._basis = np.c_[self._basis, part]
        self._errors = self._errors - part @ (part.T @ self._errors)
        scatter = self._errors.T @ self._errors
        self._precision = np.linalg.inv(scatter + _RIDGE * np.eye(len(scatter)))

    def gain(self, part: np.ndarray) -> float:
        """Return the nats that a part adds, by the corrected Akaike criterion."""
        n_rows, n_targets, added = self._n_rows, self._errors.shape[1], part.shape[1]
        spare = n_rows - self._basis.shape[1] - n_targets - 1
        if spare <= added:
            return -math.inf
        found = part.T @ self._errors
        left = np.eye(added) - found @ self._precision @ found.T
        cost = n_targets * added * n_rows**2 / (spare * (spare - added))
        return -n_rows / 2 * np.linalg.slogdet(left)[1] - cost
