"""Linear relations that every training row obeys, such as copies and totals.

A model's density across such a relation is so sharp that a row which breaks it, if only
by rounding, lies far in the tails of every class. Tails cannot tell classes apart.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import qr

from .._core.data import spans
from .problem import Problem

_ROWS, _MAX_COLUMNS, _CHUNK_CELLS = 4000, 1000, 2**20
# A column with a larger share of gaps would leave too few complete rows.
_MOST_GAPS = 0.2
# A column follows from others if they leave less than this share of its deviation.
_TIGHT = 0.01
# A relation is broken beyond this multiple of its largest error in training, plus
# the second number of the column's deviations, which the model does not resolve.
_SLACK, _UNRESOLVED = 3.0, 3e-5
# A missing cell is taken to lie within this many deviations of its mean.
_REACH = 6.0


class Relations(NamedTuple):
    """Some standardised columns as functions of the others.

    Attributes
    ----------
    columns : ndarray of int
        Positions in the table, of the free columns and then of those that follow.
    mean, deviation : ndarray of the same shape
    slopes : ndarray of shape (free, following)
    limits : ndarray of shape (following,)
        The largest errors that do not break the relations.
    """

    columns: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray
    slopes: np.ndarray
    limits: np.ndarray

    @classmethod
    def of(cls, problem: Problem) -> Self | None:
        """Find the relations among the numeric columns of a table, if it has any."""
        n_rows, n_columns = problem.shape
        if n_columns > _MAX_COLUMNS or problem.parameters.image_shape is not None:
            return None
        rows = np.random.default_rng(0).choice(
            n_rows, min(n_rows, _ROWS), replace=False
        )
        values = problem.source.values(rows)
        numeric = problem.source.schema.n_categories == 0
        columns = np.flatnonzero(numeric & (np.isnan(values).mean(0) <= _MOST_GAPS))
        values = values[:, columns]
        values = np.unique(values[~np.isnan(values).any(1)], axis=0)
        # Fewer rows would obey some relation by chance.
        if not 0 < 2 * len(columns) <= len(values) - 10:
            return None
        varies = np.ptp(values, axis=0) > 0
        columns, values = columns[varies], values[:, varies]
        mean, extent = values.mean(0), np.ptp(values, axis=0)
        deviation = extent * ((values - mean) / extent).std(0)
        points = (values - mean) / deviation
        left = np.abs(qr(points, mode="r")[0].diagonal()) / np.sqrt(len(points))
        if not (follows := left < _TIGHT).any():
            return None
        slopes = np.linalg.lstsq(points[:, ~follows], points[:, follows])[0]
        order = np.argsort(follows, kind="stable")
        limits = np.zeros(follows.sum())
        found = cls(columns[order], mean[order], deviation[order], slopes, limits)
        return found.admitting(problem)

    def admitting(self, problem: Problem) -> Self:
        """Widen the limits for all rows, since a rare class may be what breaks one."""
        limits, (n_rows, n_columns) = self.limits, problem.shape
        for part in spans(n_rows, _CHUNK_CELLS // n_columns):
            values = problem.source.values(np.arange(part.start, part.stop))
            errors = self._compare(values)[1]
            limits = np.fmax(limits, _SLACK * np.fmax.reduce(errors))
        return self._replace(limits=limits)

    def mended(self, values: np.ndarray) -> np.ndarray:
        """Give each cell that breaks its relation the value that the others imply."""
        implied, errors = self._compare(values)
        rows, broken = np.nonzero(errors > self.limits + _UNRESOLVED)
        places, values = len(self.slopes) + broken, values.copy()
        values[rows, self.columns[places]] = (
            self.mean[places] + self.deviation[places] * implied[rows, broken]
        )
        return values

    def _compare(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the implied cells, and their errors beyond what gaps could explain."""
        points = (values[:, self.columns] - self.mean) / self.deviation
        free, following = np.hsplit(points, [len(self.slopes)])
        implied = np.nan_to_num(free) @ self.slopes
        unknown = _REACH * np.isnan(free) @ np.abs(self.slopes)
        return implied, np.abs(following - implied) - unknown
