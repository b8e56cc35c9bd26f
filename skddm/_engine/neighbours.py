"""Distances to the nearest training rows: a density seen at coarser scales."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from .._core.data import spans
from .folds import repeats_are_chance

_COUNTS = (3, 100)
_BLOCK_CELLS = 2**17
_FARTHEST = 1e100
# In standard deviations: no finer detail counts.
_RESOLUTION = 1e-3
# And what is added to the spread of the neighbours in a column.
_LEAST_SPREAD = 0.15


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
        distinct = np.sort(np.unique(sample, axis=0, return_index=True)[1])
        return cls(columns, centre, scale, (sample[distinct] - centre) / scale)

    def within(self, observed: np.ndarray, n_points: int | None) -> Self:
        """Keep the columns that a mask marks, and the first points."""
        kept = observed[self.columns]
        parts = self.columns, self.centre, self.scale, self.points[:n_points]
        return type(self)(*(part[..., kept] for part in parts))

    def log_distances(self, values: np.ndarray) -> np.ndarray:
        """Return each row's log mean distance to a few neighbours and to many.

        An exact match is skipped, so a training row is judged like a new one.
        """
        if not len(self.columns):
            return np.empty((len(values), 0))
        distances = np.concatenate(
            [self._mean_nearest(*block) for block in self._blocks(values)]
        )
        return np.log(distances / np.sqrt(len(self.columns)) + _RESOLUTION)

    def misfits(self, values: np.ndarray) -> np.ndarray:
        """Return how far each cell lies from those of many neighbours, in nats.

        It is the loss under a Student-t, less a typical one; -inf in other columns.
        """
        result, parts = np.full(values.shape, -np.inf), []
        for x, squares in self._blocks(values):
            nearest = squares.argpartition(self._many - 1)[:, : self._many]
            low, middle, high = np.quantile(self.points[nearest], [0.16, 0.5, 0.84], 1)
            parts.append((x - middle) / ((high - low) / 2 + _LEAST_SPREAD))
        result[:, self.columns] = 2 * np.log1p(np.concatenate(parts) ** 2 / 3) - 1
        return result

    @property
    def _many(self) -> int:
        return min(max(_COUNTS), max(1, len(self.points) // 4))

    def _blocks(self, values: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield standardised rows, and their squared distances less their squares."""
        with np.errstate(over="ignore"):
            x = (values[:, self.columns] - self.centre) / self.scale
        x = np.c_[x.clip(-_FARTHEST, _FARTHEST), np.ones(len(x))]
        targets = np.c_[-2 * self.points, np.square(self.points).sum(1)].T
        for part in spans(len(x), max(16, _BLOCK_CELLS // len(self.points))):
            yield x[part, :-1], x[part] @ targets

    def _mean_nearest(self, x: np.ndarray, squares: np.ndarray) -> np.ndarray:
        own = np.square(x).sum(1, keepdims=True)
        # The tolerance admits a float32 copy of a training row.
        np.putmask(squares, squares <= 1e-11 * (1 + own) - own, np.inf)
        squares.partition(self._many - 1)
        nearest = np.sqrt(np.sort(squares[:, : self._many]) + own)
        nearest[np.isinf(nearest)] = 0
        return np.column_stack([nearest[:, :count].mean(1) for count in _COUNTS])
