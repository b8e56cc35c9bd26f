"""Labelled held-out rows, and the p-values of belonging to a class that they give."""

from typing import Any, NamedTuple, Self

import numpy as np
import torch
from scipy.special import logsumexp

from .._core.batches import TRACE, TRAIN, VALIDATE, TrainingSet
from .._core.data import isolated, spans
from .calibration import by_pattern, p_values
from .model import TableModel
from .source import Source

# The most rows of a class that are kept, and that are scored again for a gap.
_KEPT_ROWS, _RESCORED_ROWS = 2000, 250
_POOLED_CELLS = 2**18


class HeldOut(NamedTuple):
    """Rows in random order, each with a member that did not train on it."""

    values: np.ndarray
    labels: np.ndarray
    members: np.ndarray
    own: np.ndarray

    def take(self, index: np.ndarray | slice) -> Self:
        return type(self)(*(array[index] for array in self))

    def first(self, count: int) -> Self:
        """Keep at most ``count`` rows of each class."""
        order = np.argsort(self.labels, kind="stable")
        labels = self.labels[order]
        place = np.arange(len(order)) - np.searchsorted(labels, labels)
        return self.take(np.sort(order[place < count]))

    def hiding(self, missing: np.ndarray, few: bool) -> Self:
        """Hide the columns that a mask marks, in all rows or in a few of each class."""
        rows = self.first(_RESCORED_ROWS) if few else self
        return rows._replace(values=np.where(missing, np.nan, rows.values))

    def followed_by(self, older: Self) -> Self:
        """Append older rows, as far as a bounded number of cells allows."""
        joined = type(self)(*map(np.concatenate, zip(self, older, strict=True)))
        width = joined.values.shape[1] * (joined.labels.max(initial=0) + 1)
        return joined.first(int(np.clip(_POOLED_CELLS // width, 100, _KEPT_ROWS)))

    def scores(self, model: TableModel, labels: Any) -> np.ndarray:
        """Return each row's log density in ``labels``, as if new, of shape (2, rows).

        The first is by the row's member, and the second by all members.
        """
        labels = np.broadcast_to(labels, len(self.labels))
        own = self.own * np.where(labels == self.labels, 1, TRACE)
        scores = np.empty((2, len(labels)))
        with isolated(model.bijection.device):
            for part in spans(len(labels), model.bijection.chunk_size):
                terms = model.member_scores(
                    self.values[part], torch.float64, labels[part], own[part]
                )
                alone = terms[np.arange(len(terms)), self.members[part]]
                together = logsumexp(terms, axis=1, b=1 / terms.shape[1])
                scores[:, part] = alone.sum(1), together.sum(1)
        return scores


def draw_held_out(
    source: Source, data: TrainingSet, n_members: int, random: np.random.Generator
) -> HeldOut:
    """Draw from each class's held-out rows, as often as they weigh."""
    assert data.labels is not None
    held = np.flatnonzero(data.folds != TRAIN)
    draws = [
        resample(held[data.labels[held] == label], data.weights, random, _KEPT_ROWS)
        for label in np.unique(data.labels[held])
    ]
    index = random.permutation(np.concatenate([held[:0], *draws]))
    folds = data.folds[index]
    members = np.where(folds == VALIDATE, index % n_members, folds)
    return HeldOut(source.values(index), data.labels[index], members, data.own[index])


def resample(
    rows: np.ndarray, weights: np.ndarray, random: np.random.Generator, most: int
) -> np.ndarray:
    """Draw the effective number of rows; under equal weights, each row once."""
    rows = random.permutation(rows)
    shares = weights[rows] / weights[rows].sum()
    size = min(round(1 / (shares @ shares)), most)
    return rows[np.searchsorted(shares.cumsum(), (np.arange(size) + 0.5) / size)]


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
        return cls(rows, reference_scores(model, rows))

    def to_state(self) -> dict[str, np.ndarray]:
        return {**self.rows._asdict(), "scores": self.scores}

    @classmethod
    def from_state(cls, state: dict[str, np.ndarray]) -> Self:
        return cls(HeldOut(*(state[name] for name in HeldOut._fields)), state["scores"])

    def p_values(self, model: TableModel, values: np.ndarray, _: Any) -> np.ndarray:
        """Rank one chunk of rows in every class, to shape (rows, classes)."""
        # Double precision, whatever the input's, keeps tied rows tied.
        scores = np.stack(
            [
                model.member_scores(values, torch.float64, label).sum(2)
                for label in range(model.bijection.n_classes)
            ]
        )
        return by_pattern(
            values,
            lambda missing, rows: self._without(model, missing)._rank(scores[:, rows]),
        )

    def _without(self, model: TableModel, missing: np.ndarray) -> Self:
        if not missing.any():
            return self
        rows = self.rows.hiding(missing, few=True)
        return type(self)(rows, reference_scores(model, rows))

    def _rank(self, scores: np.ndarray) -> np.ndarray:
        """Turn scores of shape (classes, rows, members) into p-values."""
        columns = []
        for label, by_member in enumerate(scores):
            in_class = self.rows.labels == label
            members = self.rows.members[in_class]
            columns.append(p_values(self.scores[in_class], members, by_member))
        return np.column_stack(columns)


def reference_scores(model: TableModel, rows: HeldOut) -> np.ndarray:
    """Score held-out rows so that a new row that equals one ranks at or above it."""
    scores = rows.scores(model, rows.labels)[0]
    if (model.encoding.tied | (model.schema.n_categories > 0)).all():
        # A new row can equal a held-out one here, and must not rank below it.
        as_new = rows._replace(own=0 * rows.own).scores(model, rows.labels)[0]
        scores = np.minimum(scores, as_new)
    return scores
