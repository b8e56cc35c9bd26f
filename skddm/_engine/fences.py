"""Cells far outside the training range, such as a wrong unit or a -999 for a gap.

Out there the class with the widest tail wins, whatever the other cells say.
"""

from typing import NamedTuple, Self

import numpy as np
import torch
from scipy.special import logsumexp

from .._core.data import spans
from .model import TableModel
from .problem import Problem

_ROWS, _CHUNK_CELLS = 4000, 2**20
# A fence lies beyond an end of the range by the first share of that end's distance
# from the median. The median may be the end itself, which float32 then must not cross.
_MARGIN, _ROUNDING = 0.5, 2.5e-7
# Cells contradict the rest of their row if it makes them this many nats less likely.
_CONTRADICTION = 10.0


class Fences(NamedTuple):
    """Where each column ends.

    Attributes
    ----------
    medians : ndarray of shape (columns,)
        NaN for a category, which has no fences.
    ends, fences : ndarray of shape (2, columns)
        The training range, and the wider one outside which a cell is wild.
    """

    medians: np.ndarray
    ends: np.ndarray
    fences: np.ndarray

    @classmethod
    def of(cls, problem: Problem) -> Self | None:
        """Measure a table, if its model can do without a cell."""
        if problem.settings["bijection"] != "autoregressive":
            return None
        values = problem.some_values(_ROWS)
        numeric = (problem.source.schema.n_categories == 0) & ~np.isnan(values).all(0)
        medians = np.full(len(numeric), np.nan)
        medians[numeric] = np.nanquantile(values[:, numeric], 0.5, 0, method="lower")
        ends = np.array([medians, medians])
        return cls(medians, ends, ends).admitting(problem)

    def admitting(self, problem: Problem) -> Self:
        """Widen the ranges for all rows."""
        (low, high), (n_rows, n_columns) = self.ends, problem.shape
        for part in spans(n_rows, _CHUNK_CELLS // n_columns):
            values = problem.source.values(np.r_[part])
            low = np.fmin(low, np.fmin.reduce(values))
            high = np.fmax(high, np.fmax.reduce(values))
        ends = np.array([low, high])
        with np.errstate(over="ignore"):
            margins = _MARGIN * np.abs(ends - self.medians) + _ROUNDING * np.abs(ends)
            return self._replace(ends=ends, fences=ends + [[-1], [1]] * margins)

    def screened(self, model: TableModel, values: np.ndarray) -> np.ndarray:
        """Move wild cells to the end of their range, or hide them if the row objects.

        A sum larger than any before may be just what marks a fraud, so it is kept.
        """
        wild = (values < self.fences[0]) | (values > self.fences[1])
        if not wild.any():
            return values
        rows = np.flatnonzero(wild.any(axis=1))
        # A row outside the declared bounds belongs to no class, and must stay so.
        rows = rows[~np.isneginf(model.encoding.encode(values[rows]).offset).any(1)]
        if not len(rows):
            return values
        values, wild = values.copy(), wild[rows]
        moved = np.where(wild, values[rows].clip(*self.ends), values[rows])
        rest, alone = np.where(wild, np.nan, moved), np.where(wild, moved, np.nan)
        scores = model.class_scores(np.vstack([moved, rest, alone]), torch.float64)
        both, *apart = logsumexp(scores, 1, b=1 / scores.shape[1]).reshape(3, -1)
        agrees = both > sum(apart) - _CONTRADICTION
        values[rows] = np.where(agrees[:, None], moved, rest)
        return values
