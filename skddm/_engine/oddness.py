"""How odd a row or a cell is, on a scale that units and gaps do not move."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch

from .._core.data import isolated, spans
from .model import TableModel
from .neighbours import Neighbours
from .ownership import HeldOut
from .rarity import Rarity

# Masked copies of held-out rows, and the most patterns of gaps among them.
_MASKED_ROWS, _MAX_PATTERNS = 4096, 512
_TYPICAL_ROWS = 200


@dataclass(frozen=True)
class Views:
    """The likelihood, and the distances to training rows.

    Attributes
    ----------
    model : TableModel
        It scores without units.
    shifts : ndarray of shape (columns,)
        Added to the score of a cell that is no atom, so that on average it is the
        log probability of being none. A density then compares with an atom's mass.
    typical : ndarray of shape (rows, columns)
        A few complete training rows.
    """

    model: TableModel
    shifts: np.ndarray
    typical: np.ndarray
    neighbours: Neighbours

    @classmethod
    def of(cls, model: TableModel, sample: np.ndarray) -> Self:
        """Fit to complete training rows in random order."""
        model = _without_units(model)
        with isolated(model.bijection.device):
            scores = np.concatenate(
                [
                    model.cell_scores(sample[part], torch.float32)
                    for part in spans(len(sample), model.bijection.chunk_size)
                ]
            )
        plain = ~model.encoding.on_atom(sample) & np.isfinite(scores)
        count = np.maximum(plain.sum(0), 1)
        shifts = np.log(count / len(sample)) - scores.sum(0, where=plain) / count
        shifts[~plain.any(0) | plain.all(0)] = 0
        neighbours = Neighbours.of(sample, model.schema.n_categories == 0)
        return cls(model, shifts, sample[:_TYPICAL_ROWS].copy(), neighbours)

    def _shifts(self, values: np.ndarray) -> np.ndarray:
        return self.shifts * ~(self.model.encoding.on_atom(values) | np.isnan(values))

    def measure(self, values: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Extend the model's scores, of (rows, members), to (rows, members, views)."""
        loss = -scores - self._shifts(values).sum(1, keepdims=True)
        distances = self.neighbours.log_distances(values)[:, None]
        return np.dstack([loss, distances.repeat(scores.shape[1], axis=1)])

    def held_out(self, rows: HeldOut) -> np.ndarray:
        """Measure each row by its own member, to shape (rows, 1, views)."""
        return self.measure(rows.values, rows.scores(self.model, 0)[:, None])

    def surprise(self, values: np.ndarray, dtype: torch.dtype) -> np.ndarray:
        """Return how far each cell, given the rest, scores below a typical one."""
        rows = np.r_[self.typical, values]
        scores, columns = self._shifts(rows), np.arange(values.shape[1])
        for k in columns:
            others = np.delete(columns, k).tolist()
            scores[:, k] += self.model.cell_scores(rows, dtype, given=others)[:, k]
        usual, scores = np.split(scores, [len(self.typical)])
        return np.where(np.isnan(values), np.nan, np.median(usual, axis=0) - scores)


@dataclass(frozen=True)
class Oddness:
    """The views, and the scale that joins them."""

    views: Views
    rarity: Rarity

    @classmethod
    def of(
        cls,
        model: TableModel,
        sample: np.ndarray,
        held_out: HeldOut,
        random: np.random.Generator,
    ) -> Self:
        """Learn the scale from held-out rows, as they are and with more gaps."""
        views, rows = Views.of(model, sample), _with_masked_copies(held_out, random)
        measured = views.held_out(rows)[:, 0]
        return cls(views, Rarity.of(measured, np.isnan(rows.values), sample))

    def member_scores(self, values: np.ndarray) -> np.ndarray:
        """Return log tail probabilities by each member, of shape (rows, members)."""
        # Double precision, whatever the input's, keeps tied rows tied.
        scores = self.views.model.member_scores(values, torch.float64).sum(2)
        views = self.views.measure(values, scores)
        return self.rarity.log_tails(views, np.isnan(values))

    def held_out_scores(self, rows: HeldOut) -> np.ndarray:
        """Return each row's entry of `member_scores` for its own member, as if new."""
        views = self.views.held_out(rows)
        return self.rarity.log_tails(views, np.isnan(rows.values))[:, 0]

    def to_state(self) -> dict[str, Any]:
        """Return everything but the model, as arrays."""
        return {
            "shifts": self.views.shifts,
            "typical": self.views.typical,
            "neighbours": self.views.neighbours._asdict(),
            "rarity": self.rarity._asdict(),
        }

    @classmethod
    def from_state(cls, model: TableModel, state: dict[str, Any]) -> Self:
        neighbours = Neighbours(**state["neighbours"])
        views = Views(
            _without_units(model), state["shifts"], state["typical"], neighbours
        )
        return cls(views, Rarity(**state["rarity"]))


def _without_units(model: TableModel) -> TableModel:
    return replace(model, encoding=model.encoding.without_units())


def _with_masked_copies(rows: HeldOut, random: np.random.Generator) -> HeldOut:
    """Return the rows, repeated to carry weight, then copies with cells hidden."""
    n_rows, n_columns = rows.values.shape
    n_masked = min(_MASKED_ROWS, 16 * n_rows)
    # Each pattern costs a Cholesky factor.
    n_patterns = int(np.clip(2**31 // n_columns**3, 16, _MAX_PATTERNS))
    rates = 0.05 + 0.9 * random.random((n_patterns, 1)) ** 1.5
    patterns = random.random((n_patterns, n_columns)) < rates
    masked = rows.take(np.arange(n_masked) % n_rows)
    values = np.where(random.choice(patterns, n_masked), np.nan, masked.values)
    masked = masked._replace(values=values)
    masked = masked.take(np.flatnonzero(~np.isnan(values).all(1)))
    whole = rows.take(np.tile(np.arange(n_rows), -(-n_masked // (3 * n_rows))))
    return HeldOut(*map(np.concatenate, zip(whole, masked, strict=True)))
