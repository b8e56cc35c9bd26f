"""Cells far outside the training range, such as a wrong unit or a -999 for a gap.

Out there the class with the widest tail wins, whatever the other cells say.
"""

from typing import NamedTuple, Self

import numpy as np

from .misfits import CONTRADICTION, partial_density
from .model import TableModel
from .problem import Problem

_ROWS = 4000
# A fence lies beyond an end of the range by the first share of that end's distance
# from the median. The median may be the end itself, which float32 then must not cross.
_MARGIN, _ROUNDING = 0.5, 2.5e-7
# Nor is it further out than this many rows reach in, so an abrupt end has a close one.
_TAIL_ROWS = 10
# A cell on or past a bound of its column scores alike in every class, so a fence leaves
# at most this share of the room up to the bound.
_ROOM = 0.999
# A cell is absurd beyond the first number of ranges, unless its side of the range is
# the second number of times as long as the other.
_ABSURD, _LONG = 10.0, 4.0


class Fences(NamedTuple):
    """Where each column ends.

    Attributes
    ----------
    medians : ndarray of shape (columns,)
        NaN for a category, which has no fences.
    shoulders : ndarray of shape (2, columns)
        Where the last few rows begin on either side.
    ends, fences, walls : ndarray of shape (2, columns)
        The training range, and those outside which a cell is wild, and absurd.
    """

    medians: np.ndarray
    shoulders: np.ndarray
    ends: np.ndarray
    fences: np.ndarray
    walls: np.ndarray

    @classmethod
    def of(cls, problem: Problem) -> Self | None:
        """Measure a table, if its model can do without a cell."""
        if not problem.by_columns:
            return None
        values = problem.source.some_values(_ROWS)
        numeric = (problem.source.schema.n_categories == 0) & ~np.isnan(values).all(0)
        marks, tail = (
            np.full((3, len(numeric)), np.nan),
            min(_TAIL_ROWS / len(values), 0.5),
        )
        levels = [0.5, tail, 1 - tail]
        marks[:, numeric] = np.nanquantile(
            values[:, numeric], levels, 0, method="lower"
        )
        medians, ends = marks[0], marks[1:]
        return cls(medians, ends, ends, ends, ends).admitting(problem)

    def admitting(self, problem: Problem) -> Self:
        """Widen the ranges for all rows."""
        low, high = self.ends
        for values in problem.source.all_values():
            low = np.fmin(low, np.fmin.reduce(values))
            high = np.fmax(high, np.fmax.reduce(values))
        ends, signs = np.array([low, high]), np.array([[-1], [1]])
        with np.errstate(over="ignore"):
            sides = np.abs(ends - self.medians)
            room = (signs * (problem.source.encoding.support.T - ends)).clip(min=0)
            margins = np.min(
                [_MARGIN * sides, np.abs(ends - self.shoulders), _ROOM * room], 0
            )
            fences = ends + signs * (margins + _ROUNDING * np.abs(ends))
            reach = np.where(sides >= _LONG * sides[::-1], np.inf, sides.sum(0))
            walls = ends + signs * _ABSURD * reach
        return self._replace(ends=ends, fences=fences, walls=walls)

    def wild(self, values: np.ndarray) -> np.ndarray:
        """Mark the cells outside the fences."""
        return _outside(values, self.fences)

    def screened(self, model: TableModel, values: np.ndarray) -> np.ndarray:
        """Move wild cells to the end of their range, or hide them.

        A record amount may be just what marks a fraud, so a cell is hidden only if it
        is absurd, or if the rest of its row objects.
        """
        if not (wild := self.wild(values)).any():
            return values
        rows = np.flatnonzero(wild.any(axis=1))
        # A row outside the declared bounds belongs to no class, and must stay so.
        rows = rows[~np.isneginf(model.encoding.encode(values[rows]).offset).any(1)]
        if not len(rows):
            return values
        values, wild = values.copy(), wild[rows]
        moved = np.where(wild, values[rows].clip(*self.ends), values[rows])
        moved[wild & _outside(values[rows], self.walls)] = np.nan
        parts = np.array([np.ones_like(wild), wild, ~wild])
        both, *apart = partial_density(model, moved, parts)
        objects = sum(apart) - both > CONTRADICTION
        values[rows] = np.where(wild & objects[:, None], np.nan, moved)
        return values


def _outside(values: np.ndarray, limits: np.ndarray) -> np.ndarray:
    return (values < limits[0]) | (values > limits[1])
