"""How odd a row or a cell is, on a scale that units and gaps do not move."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch

from .._core.data import isolated, spans
from .calibration import by_pattern
from .held_out import HeldOut
from .model import TableModel
from .neighbours import Neighbours
from .ownership import reference_cells
from .rarity import Rarity

# A pattern of gaps is calibrated on fewer rows if it has very many like it.
_FEW_PATTERNS, _RESCORED_POINTS = 100, 1000
_CACHED_PATTERNS = 1024
_TYPICAL_ROWS, _TYPICAL_CELLS = 200, 10_000
# The nats that a value costs if its column rules it out. Its reserved mass alone
# would drown in the spread of a row's total.
_MISFIT = 500.0


@dataclass
class Oddness:
    """Judges rows by their likelihood and their distances to training rows.

    Attributes
    ----------
    shifts : ndarray of shape (columns,)
        Added to the score of a cell that is no atom, so that on average it is the
        log probability of being none. A density then compares with an atom's mass.
    rows : HeldOut
        Complete held-out rows.
    scales : dict
        The `Rarity` of some patterns, keyed by the bytes of their masks.
    """

    model: TableModel
    shifts: np.ndarray
    neighbours: Neighbours
    rows: HeldOut
    scales: dict[bytes, Rarity] = field(default_factory=dict)
    _typical: np.ndarray | None = None

    @classmethod
    def of(cls, model: TableModel, sample: np.ndarray, rows: HeldOut) -> Self:
        """Fit to complete training rows in random order, and complete held-out ones."""
        model = _without_units(model)
        neighbours = Neighbours.of(sample, model.schema.n_categories == 0)
        oddness = cls(model, _atom_shifts(model, sample), neighbours, rows)
        oddness._rarity(np.zeros(sample.shape[1], dtype=bool))
        return oddness

    def log_tails(self, values: np.ndarray) -> np.ndarray:
        return self._judge(values, Rarity.log_tails)

    def ranks(self, values: np.ndarray) -> np.ndarray:
        return self._judge(values, Rarity.ranks)

    def surprise(self, values: np.ndarray, dtype: torch.dtype) -> np.ndarray:
        """Return how far each cell, given the rest, scores below a typical one.

        A model learns even wrong cells of its training rows, so a cell far from
        those of the row's neighbours is surprising too.
        """
        if self._typical is None:
            # They share the first chunk's passes, each of which has a fixed cost.
            count = int(np.clip(_TYPICAL_CELLS // values.shape[1], 40, _TYPICAL_ROWS))
            scores = self._given_the_rest(
                np.r_[self.rows.values[:count], values], dtype
            )
            usual, scores = np.split(scores, [-len(values)])
            self._typical = np.median(usual, axis=0)
        else:
            scores = self._given_the_rest(values, dtype)

        def misfits(missing: np.ndarray, rows: np.ndarray) -> np.ndarray:
            return self.neighbours.within(~missing, None).misfits(values[rows])

        surprise = np.maximum(self._typical - scores, by_pattern(values, misfits))
        return np.where(np.isnan(values), np.nan, surprise)

    def _given_the_rest(self, values: np.ndarray, dtype: torch.dtype) -> np.ndarray:
        scores, columns = self._shifts(values), np.arange(values.shape[1])
        for k in columns:
            others = np.delete(columns, k).tolist()
            scores[:, k] += self.model.cell_scores(values, dtype, given=others)[:, k]
        return scores

    def _judge(
        self, values: np.ndarray, verdict: Callable[..., np.ndarray]
    ) -> np.ndarray:
        # Double precision, whatever the input's, keeps tied rows tied.
        cells = self.model.member_scores(values, torch.float64)

        def judge(missing: np.ndarray, rows: np.ndarray) -> np.ndarray:
            views = self._views(values[rows], cells[rows].sum(2))
            losses = self._losses(values[rows], cells[rows])
            return verdict(self._rarity(missing), views, losses)

        return by_pattern(values, judge)

    def _shifts(self, values: np.ndarray) -> np.ndarray:
        return self.shifts * ~(self.model.encoding.on_atom(values) | np.isnan(values))

    def _views(self, values: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Extend one pattern's (rows, members) scores to (rows, members, views)."""
        missing = np.isnan(values[0])
        n_points = _RESCORED_POINTS if _has_many_like_it(missing) else None
        distances = self.neighbours.within(~missing, n_points).log_distances(values)
        loss = -scores - self._shifts(values).sum(1, keepdims=True)
        loss += _MISFIT * self.model.encoding.ruled_out(values).sum(1, keepdims=True)
        return np.dstack([loss, distances[:, None].repeat(scores.shape[1], axis=1)])

    def _losses(self, values: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """Take one pattern's observed cells from (rows, members, columns) scores."""
        return -(cells + self._shifts(values)[:, None])[..., ~np.isnan(values[0])]

    def _rarity(self, missing: np.ndarray) -> Rarity:
        if (key := missing.tobytes()) in self.scales:
            return self.scales[key]
        rows = self.rows.hiding(missing, few=_has_many_like_it(missing))
        cells = reference_cells(self.model, rows)[:, :, None]
        views = self._views(rows.values, cells.sum(3).min(0))
        losses = self._losses(rows.values, cells.min(0))
        rarity = Rarity.of(views[:, 0], losses[:, 0], rows.members)
        if len(self.scales) < _CACHED_PATTERNS:
            self.scales[key] = rarity
        return rarity

    def to_state(self) -> dict[str, Any]:
        """Return everything but the model, as plain values and arrays."""
        return {
            "shifts": self.shifts,
            "neighbours": self.neighbours._asdict(),
            "rows": self.rows._asdict(),
            "scales": {key: scale._asdict() for key, scale in self.scales.items()},
        }

    @classmethod
    def from_state(cls, model: TableModel, state: dict[str, Any]) -> Self:
        return cls(
            _without_units(model),
            state["shifts"],
            Neighbours(**state["neighbours"]),
            HeldOut(**state["rows"]),
            {key: Rarity(**scale) for key, scale in state["scales"].items()},
        )


def _without_units(model: TableModel) -> TableModel:
    return replace(model, encoding=model.encoding.without_units())


def _has_many_like_it(missing: np.ndarray) -> bool:
    return math.comb(len(missing), int(missing.sum())) > _FEW_PATTERNS


def _atom_shifts(model: TableModel, sample: np.ndarray) -> np.ndarray:
    plain, shifts = ~model.encoding.on_atom(sample), np.zeros(sample.shape[1])
    mixed = np.flatnonzero(plain.any(0) & ~plain.all(0))
    if len(mixed):
        parts = spans(len(sample), model.bijection.chunk_size)
        with isolated(model.bijection.device):
            scores = np.vstack(
                [model.cell_scores(sample[p], torch.float64) for p in parts]
            )
        for k in mixed:
            shifts[k] = np.log(plain[:, k].mean()) - scores[plain[:, k], k].mean()
    return shifts
