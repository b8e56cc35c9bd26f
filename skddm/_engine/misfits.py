"""Cells that do not fit the rest of their row, such as a typo or a rounded ratio.

Where columns are tightly tied, such a row lies in the tails of every class, and the
class with the widest tails wins. The cells that agree with each other know better.
"""

from typing import NamedTuple, Self

import numpy as np
import torch
from scipy.special import expit, gammaincc

from .._columns import Cells
from .._core.data import isolated
from .model import TableModel
from .orders import log_mean
from .problem import Problem

# Beyond this width one cell counts for little, and hiding it costs much.
_MAX_COLUMNS = 128
# A row is examined if it scores below this share of the training rows, by this many
# nats: the model flatters those.
_EXAMINED, _FLATTERY = 0.05, 2.0
# They are a sample of at most this many rows, or rows x classes, but no tiny one.
_ROWS, _SCORES, _LEAST_ROWS = 256, 2000, 20
# A wrong cell among them counts as no lower a log density than this.
_FLOOR = -8.0
# The p-values under which a row's worst cell is strange, and all its cells together.
_STRANGE_CELL, _STRANGE_ROW = 3e-3, 1e-3
#: Cells contradict the rest of their row if it makes them this many nats less likely.
CONTRADICTION = 10.0
# Cells are left out in at most this many groups.
_GROUPS = 16
# The usual log density of a value in its column, on the column's axis.
_ANY_VALUE = -1.5
# A row that stays strange loses cells under this p-value, in some rounds.
_OUTER, _ROUNDS = 0.05, 4
# Other columns narrow a column down if its usual log density is above the first
# number, and all but fix it above the second.
_TIED, _FIXED = 0.0, 3.0


class Misfits(NamedTuple):
    """What tells, with no further pass, that a row is ordinary.

    Attributes
    ----------
    usual : ndarray of shape (columns,)
        The mean log density of a cell on its axis, in the row's likeliest class.
    counts : ndarray of shape (columns,)
        The cells behind each mean.
    limit : float
        How far an ordinary row's total may lie from that of `usual`.
    """

    usual: np.ndarray
    counts: np.ndarray
    limit: float

    @classmethod
    def of(cls, problem: Problem, model: TableModel) -> Self | None:
        """Measure a trained model, if it can do without a cell."""
        if not problem.by_columns or model.bijection.n_classes == 1:
            return None
        if not 1 < problem.shape.n_columns <= _MAX_COLUMNS:
            return None
        size = np.clip(_SCORES // model.bijection.n_classes, _LEAST_ROWS, _ROWS)
        values = problem.source.some_values(size)
        with isolated(model.bijection.device):
            labels = model.class_scores(values, torch.float64).argmax(1)
            cells = model.cell_scores(values, torch.float64, labels)
        flat, seen = _flat(model.encoding.encode(values)), ~np.isnan(values)
        cells = (cells - flat).clip(_FLOOR)
        usual = cells.sum(0) / seen.sum(0).clip(min=1)
        limit = np.quantile(cells.sum(1) - seen @ usual, _EXAMINED) - _FLATTERY
        return cls(usual, seen.sum(0), float(limit))

    def after(self, older: Self) -> Self:
        """Pool with an earlier fit's figures, since a chunk may be small or gappy."""
        counts = self.counts + older.counts
        shares = self.counts / counts.clip(min=1)
        return self._replace(
            usual=older.usual + shares * (self.usual - older.usual),
            counts=counts.clip(max=_ROWS),
            limit=float(older.limit + shares.mean() * (self.limit - older.limit)),
        )

    def find(
        self, model: TableModel, values: np.ndarray, cells: Cells, scores: np.ndarray
    ) -> np.ndarray:
        """Mark the cells to hide, given the model's (rows, classes) log densities."""
        seen, best = ~np.isnan(values), scores.max(1)
        expected = _flat(cells).sum(1) + seen @ self.usual + self.limit
        # A row outside the declared bounds belongs to no class, and must stay so.
        odd = (best < expected) & (best > -np.inf) & (seen.sum(1) > 1)
        marks = np.zeros_like(seen)
        if odd.any():
            marks[odd] = self._examine(model, values[odd], scores[odd])
        return marks

    def _examine(
        self, model: TableModel, values: np.ndarray, scores: np.ndarray
    ) -> np.ndarray:
        """Mark one group of contradicted cells; if that is not enough, broken ties."""
        tails, marks = _tails(model, values, scores), np.zeros(values.shape, bool)
        strange = _together(tails) < _STRANGE_ROW
        worst = np.fmin.reduce(tails, 1) * values.shape[1] < _STRANGE_CELL
        if len(rows := np.flatnonzero(strange | worst)):
            marks[rows] = _contradicted(model, values[rows], scores[rows])
        tied, rows = self.usual > _TIED, np.flatnonzero(strange)
        for number in range(_ROUNDS):
            if not len(rows):
                break
            rest = np.where(marks[rows], np.nan, values[rows])
            tails = _tails(model, rest, model.class_scores(rest, torch.float64))
            outer = tails < _OUTER
            # Without a broken tie, a strange row is only an unusual one.
            broken = (outer & tied).any(1)
            if not number:
                broken &= _together(tails) < _OUTER
                marks[rows[broken]] = False
                # Under a wrong class sound cells look odd too, so tied ones go first.
                outer = (outer & tied) | (self.usual > _FIXED)
            rows = rows[broken]
            marks[rows] |= outer[broken]
        return marks


def _contradicted(
    model: TableModel, values: np.ndarray, scores: np.ndarray
) -> np.ndarray:
    """Mark the group of cells that a row is best without, if the others object to it.

    A rare value is not enough: it may be just what marks a class.
    """
    size, count = values.shape[1], min(values.shape[1], _GROUPS)
    groups = np.arange(size) % count == np.arange(count)[:, None]
    rests, seen = partial_density(model, values[:, None], ~groups), ~np.isnan(values)
    usual = _flat(model.encoding.encode(values)) + _ANY_VALUE * seen
    picks = (rests + usual @ groups.T).argmax(1)
    alone = partial_density(model, values, groups[picks])
    apart = alone + rests[np.arange(len(picks)), picks]
    return groups[picks] & seen & (apart - log_mean(scores) > CONTRADICTION)[:, None]


def partial_density(
    model: TableModel, values: np.ndarray, kept: np.ndarray
) -> np.ndarray:
    """Return the log density of some cells, with all classes equally likely."""
    cells = np.where(kept, values, np.nan)
    scores = model.class_scores(cells.reshape(-1, cells.shape[-1]), torch.float64)
    return log_mean(scores).reshape(cells.shape[:-1])


def _tails(model: TableModel, values: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return each number's two-sided p-value in its row's likeliest class, or NaN."""
    logits = model.to_logits(values, torch.float64, scores.argmax(1))
    logits[:, model.schema.n_categories > 0] = np.nan
    return 2 * expit(-np.abs(logits).clip(max=700))


def _together(tails: np.ndarray) -> np.ndarray:
    """Combine each row's p-values by Fisher's method: latents are independent."""
    counts = (~np.isnan(tails)).sum(1).clip(min=1)
    return gammaincc(counts, -np.nansum(np.log(tails), 1))


def _flat(cells: Cells) -> np.ndarray:
    """Return the cells' scores under a density of 1 on their axes; zero for a gap."""
    widths = cells.upper - cells.lower
    return cells.offset + np.log(np.where((widths > 0) & ~cells.stray, widths, 1))
