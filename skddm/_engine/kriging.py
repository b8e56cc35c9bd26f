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
# Interpolation is flat beyond the data, so trust in it fades between two numbers: as a
# row's squared distance from its neighbours grows, in units of their own variance, and
# as fewer of them hold the column, as a share of its rate in the whole table.
_REMOTE, _SPARSE = (4.0, 8.0), (0.4, 0.7)
# Trust also grows between these rates, since a column's filled cells hold no detail.
_SELDOM = (0.1, 0.5)


class Kriging(NamedTuple):
    """Distinct training rows, as standardised and completed columns.

    ``observed`` marks the cells of ``points`` that were no gaps.
    """

    columns: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    points: np.ndarray
    observed: np.ndarray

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
        kriging = cls(columns, centre, scale, np.nan_to_num(x), ~np.isnan(x))
        gappy = np.flatnonzero(np.isnan(x).any(1))
        for _ in range(_PASSES if len(gappy) else 0):
            kriging.points[gappy] = kriging._interpolate(x[gappy], gappy)[0]
        return kriging

    def shifts(
        self, known: np.ndarray, means: np.ndarray, own: np.ndarray | None = None
    ) -> np.ndarray:
        """Return what moves ``means`` to the interpolated gaps of ``known``.

        ``own`` holds, for each row, a point that it may not use.
        """
        with np.errstate(over="ignore"):
            x = (known[:, self.columns] - self.centre) / self.scale
        filled, trust = self._interpolate(x.clip(-_FARTHEST, _FARTHEST), own)
        moves = trust * (filled * self.scale + self.centre - means[:, self.columns])
        # A row with no number has no neighbours.
        usable = np.isnan(x) & ~np.isnan(x).all(1, keepdims=True)
        shifts = np.zeros_like(means)
        shifts[:, self.columns] = np.where(usable, moves, 0)
        return shifts

    def _interpolate(
        self, x: np.ndarray, own: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Fill the NaNs of ``x`` by ordinary kriging, and trust each from 0 to 1."""
        points, rates = self.points, self.observed.mean(0)
        cost = max(len(points), _NEIGHBOURS * max(_NEIGHBOURS, points.shape[1]))
        filled, trust = np.empty_like(x), np.empty_like(x)
        for part in spans(len(x), max(1, _BLOCK_CELLS // cost)):
            seen, rows = ~np.isnan(x[part]), np.nan_to_num(x[part])
            squares = seen @ np.square(points).T - 2 * rows @ points.T
            # Ties go to the first points, whatever the rounding of the products.
            squares += 1e-9 * np.arange(len(points))
            if own is not None:
                squares[np.arange(len(rows)), own[part]] = np.inf
            nearest = squares.argpartition(_NEIGHBOURS - 1)[:, :_NEIGHBOURS]
            near = points[nearest]
            offsets = (near - rows[:, None]) * seen[:, None]
            weights = _weights(offsets)
            filled[part] = np.where(seen, rows, (weights[:, None] @ near)[:, 0])
            remoteness = np.square(offsets).mean(1).sum(1)
            remoteness /= offsets.var(1).sum(1) + 1e-12
            held = self.observed[nearest].mean(1) / rates
            trust[part] = np.interp(remoteness[:, None], _REMOTE, (1, 0))
            trust[part] *= np.interp(held, _SPARSE, (0, 1))
        return filled, trust * np.interp(rates, _SELDOM, (0, 1))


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
