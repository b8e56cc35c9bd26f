"""Interpolate gaps from the nearest training rows, as a second opinion on a mean.

A density of a small table smooths over detail that neighbouring rows still show.
"""

from typing import NamedTuple, Self

import numpy as np

from .._core.data import spans

_NEIGHBOURS = 40
# The kernel is exp(-distance / reach), with a reach of this many typical distances.
_REACH = 2.2
_NUGGET = 0.1
_PASSES = 2
_BLOCK_CELLS = 2**18
_FARTHEST = 1e6


class Kriging(NamedTuple):
    """Distinct training rows, as standardised and completed columns."""

    columns: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    points: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray) -> Self | None:
        """Keep distinct rows, filling their gaps from each other, if enough vary."""
        span = np.fmax.reduce(rows) - np.fmin.reduce(rows)
        columns = np.flatnonzero((span > 0) & np.isfinite(span))
        if len(rows) <= _NEIGHBOURS or len(columns) < 2:
            return None
        rows, span = rows[:, columns], span[columns]
        centre = np.nanmean(rows / span, axis=0) * span
        scale = np.nanstd(rows / span, axis=0) * span
        x = (rows - centre) / scale
        gappy, points = np.flatnonzero(np.isnan(x).any(1)), np.nan_to_num(x)
        for _ in range(_PASSES if len(gappy) else 0):
            points[gappy] = _interpolate(points, x[gappy], gappy)
        return cls(columns, centre, scale, points)

    def shifts(
        self, known: np.ndarray, means: np.ndarray, own: np.ndarray | None = None
    ) -> np.ndarray:
        """Return what moves ``means`` to the interpolated gaps of ``known``.

        ``own`` holds, for each row, a point that it may not use.
        """
        with np.errstate(over="ignore"):
            x = (known[:, self.columns] - self.centre) / self.scale
        filled = _interpolate(self.points, x.clip(-_FARTHEST, _FARTHEST), own)
        moves = filled * self.scale + self.centre - means[:, self.columns]
        # A row with no number has no neighbours.
        usable = np.isnan(x) & ~np.isnan(x).all(1, keepdims=True)
        shifts = np.zeros_like(means)
        shifts[:, self.columns] = np.where(usable, moves, 0)
        return shifts


def _interpolate(
    points: np.ndarray, x: np.ndarray, own: np.ndarray | None
) -> np.ndarray:
    """Fill the NaNs of ``x`` by ordinary kriging on its observed columns."""
    cost = max(len(points), _NEIGHBOURS * max(_NEIGHBOURS, points.shape[1]))
    filled = np.empty_like(x)
    for part in spans(len(x), max(1, _BLOCK_CELLS // cost)):
        seen, rows = ~np.isnan(x[part]), np.nan_to_num(x[part])
        squares = seen @ np.square(points).T - 2 * rows @ points.T
        # Ties go to the first points, whatever the rounding of the products.
        squares += 1e-9 * np.arange(len(points))
        if own is not None:
            squares[np.arange(len(rows)), own[part]] = np.inf
        near = points[squares.argpartition(_NEIGHBOURS - 1)[:, :_NEIGHBOURS]]
        weights = _weights((near - rows[:, None]) * seen[:, None])
        filled[part] = np.where(seen, rows, (weights[:, None] @ near)[:, 0])
    return filled


def _weights(offsets: np.ndarray) -> np.ndarray:
    """Weigh neighbours at (rows, neighbours, columns) offsets, to sum to one."""
    squares = np.square(offsets).sum(2)
    unit = _REACH**2 * squares.mean(1, keepdims=True) + 1e-12
    between = (
        squares[:, None] + squares[..., None] - 2 * offsets @ offsets.swapaxes(1, 2)
    )
    kernel = np.exp(-np.sqrt(between.clip(0) / unit[..., None]))
    kernel += _NUGGET * np.eye(_NEIGHBOURS)
    targets = np.dstack([np.exp(-np.sqrt(squares / unit)), np.ones_like(squares)])
    simple, level = np.moveaxis(np.linalg.solve(kernel, targets), 2, 0)
    return simple + level * ((1 - simple.sum(1)) / level.sum(1))[:, None]
