"""The p-values of belonging to a class, from its held-out rows."""

from typing import NamedTuple, Self

import numpy as np
import torch

from .._core.batches import TRAIN
from .calibration import by_pattern, ranks
from .held_out import HeldOut
from .jury import Jury, jurors
from .model import TableModel, is_discrete
from .problem import Problem

_CACHED_PATTERNS = 256
# The entries of its matrices, and the share of ``max_time``, that suit a jury.
_JURY_ENTRIES, _JURY_TIME = 2**21, 0.1


class Ownership(NamedTuple):
    """Complete held-out rows and their scores, to rank new rows against."""

    rows: HeldOut
    scores: np.ndarray

    @classmethod
    def of(cls, model: TableModel, rows: HeldOut, random: np.random.Generator) -> Self:
        """Score held-out rows, once the model has drawn their missing cells."""
        values, gappy = rows.values.copy(), np.isnan(rows.values).any(1)
        if gappy.any():
            labels, known = rows.labels[gappy], values[gappy]
            values[gappy] = model.sample(len(known), random, labels, known)
        rows = rows._replace(values=values)
        return cls(rows, _reference_scores(model, rows))

    def to_state(self) -> dict[str, np.ndarray]:
        return {**self.rows._asdict(), "scores": self.scores}

    @classmethod
    def from_state(cls, state: dict[str, np.ndarray]) -> Self:
        return cls(HeldOut(*(state[name] for name in HeldOut._fields)), state["scores"])

    def ranks(
        self, model: TableModel, seen: dict[bytes, Self], values: np.ndarray
    ) -> np.ndarray:
        """Rank one chunk of rows in every class, to shape (rows, classes, 2).

        ``seen`` carries the references of patterns of gaps from chunk to chunk.
        """
        # Double precision, whatever the input's, keeps tied rows tied.
        scores = model.pooled_scores(
            model.encoding.encode(values),
            lambda rows, _: model.bijection.class_terms(rows, torch.float64),
        ).T

        def judge(missing: np.ndarray, rows: np.ndarray) -> np.ndarray:
            reference = seen.get(missing.tobytes()) or self._without(model, missing)
            if len(seen) < _CACHED_PATTERNS:
                seen[missing.tobytes()] = reference
            return reference._rank(scores[:, rows])

        return by_pattern(values, judge)

    def _without(self, model: TableModel, missing: np.ndarray) -> Self:
        if not missing.any():
            return self
        rows = self.rows.hiding(missing, few=True)
        scores = _reference_scores(model, rows)
        return type(self)(rows._replace(values=rows.values[:, :0].copy()), scores)

    def _rank(self, scores: np.ndarray) -> np.ndarray:
        """Turn scores of shape (classes, rows, members) into `ranks`."""
        columns = []
        for label, by_member in enumerate(scores):
            in_class = self.rows.labels == label
            members = self.rows.members[in_class]
            columns.append(ranks(self.scores[in_class], members, by_member))
        return np.stack(columns, axis=1)


def ownership_jury(problem: Problem, n_classes: int) -> Jury:
    """Return the jurors that a table needs, each with the state of its `Ownership`.

    Large ones are added only until they hold out as many rows as the members do.
    """
    data, size = problem.data, n_classes * problem.shape.n_columns**2
    assert data.labels is not None
    lacking = np.bincount(data.labels[data.folds != TRAIN], minlength=n_classes)
    jury: Jury = []
    for model, _, held, random in jurors(problem, n_classes, _JURY_TIME):
        jury.append((model, Ownership.of(model, held, random).to_state()))
        lacking -= np.bincount(held.labels, minlength=n_classes)
        if (len(jury) + 1) * size > _JURY_ENTRIES and lacking.max() <= 0:
            break
    return jury


def reference_cells(model: TableModel, rows: HeldOut) -> np.ndarray:
    """Score held-out cells in one or two ways, to shape (ways, rows, columns).

    By the lower of the ways, a new row that equals a held-out one ranks at or above it.
    """
    ways, discrete = [rows], is_discrete(model.schema, model.encoding)
    if discrete and "image_shape" not in model.bijection.settings:
        ways.append(rows._replace(own=0 * rows.own))
    return np.array([way.cell_scores(model) for way in ways])


def _reference_scores(model: TableModel, rows: HeldOut) -> np.ndarray:
    return reference_cells(model, rows).sum(2).min(0)
