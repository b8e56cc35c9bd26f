"""Distances to the nearest training rows: a density seen at coarser scales."""

from typing import NamedTuple, Self

import numpy as np

from .._core.data import spans
from .folds import repeats_are_chance

_COUNTS = (3, 100)
_BLOCK_CELLS = 2**18
_FARTHEST = 1e100
# In standard deviations: no finer detail counts.
_RESOLUTION = 1e-3


class Neighbours(NamedTuple):
    """Distinct training rows, as standardised values of their numeric columns."""

    columns: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    points: np.ndarray

    @classmethod
    def of(cls, sample: np.ndarray, numeric: np.ndarray) -> Self:
        """Keep complete rows. A table too coarse for distances keeps no column."""
        columns = np.flatnonzero(numeric & (np.ptp(sample, axis=0) > 0))
        if repeats_are_chance(np.ascontiguousarray(sample[:, columns]), True):
            columns = columns[:0]
        sample = sample[:, columns]
        span = np.ptp(sample, axis=0)
        centre, scale = np.median(sample, axis=0), (sample / span).std(0) * span
        return cls(columns, centre, scale, np.unique((sample - centre) / scale, axis=0))

    def log_distances(self, values: np.ndarray) -> np.ndarray:
        """Return the log mean distance to a few neighbours and to many, by row.

        Only observed cells count, and the result is NaN for a row with none. An
        exact match is skipped, so a training row is judged like a new one.
        """
        result = np.full((len(values), len(_COUNTS)), np.nan)
        with np.errstate(over="ignore"):
            x = (values[:, self.columns] - self.centre) / self.scale
        rows = np.flatnonzero(~np.isnan(x).all(1))
        powers = np.c_[self.points, self.points**2].T
        for part in spans(len(rows), max(16, _BLOCK_CELLS // len(self.points))):
            squares = _squared_distances(x[rows[part]], powers)
            result[rows[part]] = np.log(_mean_nearest(squares) + _RESOLUTION)
        return result


def _squared_distances(x: np.ndarray, powers: np.ndarray) -> np.ndarray:
    """Return mean squares over the observed cells; infinity for an exact match."""
    seen = ~np.isnan(x)
    x = np.where(seen, x.clip(-_FARTHEST, _FARTHEST), 0)
    count = seen.sum(1, keepdims=True)
    own = np.square(x).sum(1, keepdims=True) / count
    squares = (np.c_[-2 * x, seen] / count) @ powers
    squares += own
    # The tolerance admits a float32 copy of a training row.
    np.putmask(squares, squares <= 1e-11 * (1 + own), np.inf)
    return squares


def _mean_nearest(squares: np.ndarray) -> np.ndarray:
    most = min(max(_COUNTS), max(1, squares.shape[1] // 4))
    squares.partition(most - 1)
    nearest = np.sqrt(np.sort(squares[:, :most]))
    nearest[np.isinf(nearest)] = 0
    return np.column_stack([nearest[:, :count].mean(1) for count in _COUNTS])
