"""Linear relations that every training row obeys, such as copies and totals.

A model's density across such a relation is so sharp that a row which breaks it, if only
by rounding, lies far in the tails of every class. Tails cannot tell classes apart.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import qr

from .problem import Problem

_ROWS, _MAX_COLUMNS = 4000, 1000
# A column with a larger share of gaps would leave too few complete rows.
_MOST_GAPS = 0.2
# The rest are in standard deviations. Anything below the first is no part of a
# column, and the model does not resolve the second.
_NEGLIGIBLE, _UNRESOLVED = 1e-4, 3e-5
# A larger break than this is no rounding, and any of its cells may be the wrong one.
_GROSS = 0.25
# A relation is broken beyond this multiple of its largest error in training.
_SLACK = 3.0


class Relations(NamedTuple):
    """Weighted sums of standardised columns that are zero.

    Attributes
    ----------
    columns : ndarray of int
        Their positions in the table.
    mean, deviation : ndarray of the same shape
    weights : ndarray of shape (columns, relations)
    leads : ndarray of shape (relations,)
        The entry of `columns` that the others fix best. Its weight is 1.
    limits : ndarray of shape (relations,)
        The largest sums that break nothing.
    """

    columns: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray
    weights: np.ndarray
    leads: np.ndarray
    limits: np.ndarray

    @classmethod
    def of(cls, problem: Problem) -> Self | None:
        """Find the relations among the numeric columns of a table, if it has any."""
        if not problem.by_columns or problem.shape.n_columns > _MAX_COLUMNS:
            return None
        columns, values = _complete_sample(problem)
        # Fewer rows would obey some relation by chance.
        if not 0 < 2 * len(columns) <= len(values) - 10:
            return None
        mean, extent = values.mean(0), np.ptp(values, axis=0)
        deviation = extent * ((values - mean) / extent).std(0)
        points = (values - mean) / deviation
        left = np.abs(qr(points, mode="r")[0].diagonal()) / np.sqrt(len(points))
        if not (follows := left < _NEGLIGIBLE).any():
            return None
        weights = np.eye(len(columns))[:, follows]
        weights[~follows] = -np.linalg.lstsq(points[:, ~follows], points[:, follows])[0]
        # Among about equal weights the later column leads, so no two copies share one.
        leads = (np.abs(weights) * (1 + follows[:, None] / 2)).argmax(0)
        weights /= weights[leads, np.arange(len(leads))]
        found = cls(columns, mean, deviation, weights, leads, np.zeros(len(leads)))
        return found.admitting(problem)

    def admitting(self, problem: Problem) -> Self:
        """Widen the limits for all rows, since a rare class may be what breaks one."""
        limits = self.limits
        for values in problem.source.all_values():
            limits = np.maximum(limits, _SLACK * self._errors(values).max(0))
        return self._replace(limits=limits)

    def screened(self, values: np.ndarray, wild: np.ndarray) -> np.ndarray:
        """Hide the lead of each broken relation; after a gross break, all its cells.

        A ``wild`` cell is about to be moved, which would break its relations.
        """
        errors, values = self._errors(values), values.copy()
        broken = errors > self.limits + _UNRESOLVED
        rows, cells = np.nonzero((broken & (errors > _GROSS)) @ self._members().T)
        values[rows, self.columns[cells]] = np.nan
        broken |= self._holding(wild) & ~self._holding(np.isnan(values))
        rows, relations = np.nonzero(broken)
        values[rows, self.columns[self.leads[relations]]] = np.nan
        return values

    def _members(self) -> np.ndarray:
        return (np.abs(self.weights) > _NEGLIGIBLE).astype(float)

    def _holding(self, cells: np.ndarray) -> np.ndarray:
        """Mark the relations that hold one of some cells, as (rows, relations)."""
        return cells[:, self.columns] @ self._members() > 0

    def _errors(self, values: np.ndarray) -> np.ndarray:
        """Return the sums' sizes, as (rows, relations); zero where a gap hides one."""
        points = (values[:, self.columns] - self.mean) / self.deviation
        complete = ~self._holding(np.isnan(values))
        return np.abs(np.nan_to_num(points) @ self.weights) * complete


def _complete_sample(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Return the numeric columns that vary, and distinct complete rows of them."""
    values = problem.source.some_values(_ROWS)
    numeric = problem.source.schema.n_categories == 0
    columns = np.flatnonzero(numeric & (np.isnan(values).mean(0) <= _MOST_GAPS))
    values = values[:, columns]
    values = np.unique(values[~np.isnan(values).any(1)], axis=0)
    varies = (values != values[:1]).any(0)
    return columns[varies], values[:, varies]
