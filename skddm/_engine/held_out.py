"""Rows that a member did not train on, and their scores as if they were new."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch

from .._core.batches import TRAIN, VALIDATE, TrainingSet
from .._core.bijection import averaged
from .._core.data import Rows, as_tensor, isolated, spans
from .._core.weights import effective_rows
from .labels import places_in_class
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

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, index: np.ndarray | slice) -> Self:
        return type(self)(*(array[index] for array in self))

    def first(self, count: int) -> Self:
        """Keep at most ``count`` rows of each class."""
        return self.take(places_in_class(self.labels) < count)

    def hiding(self, missing: np.ndarray, few: bool) -> Self:
        """Hide the columns that a mask marks, in all rows or in a few of each class."""
        rows = self.first(_RESCORED_ROWS) if few else self
        return rows._replace(values=np.where(missing, np.nan, rows.values))

    def followed_by(self, older: Self) -> Self:
        """Append older rows, as far as a bounded number of cells allows."""
        joined = self.joined([self, older])
        width = joined.values.shape[1] * (joined.labels.max(initial=0) + 1)
        return joined.first(int(np.clip(_POOLED_CELLS // width, 100, _KEPT_ROWS)))

    def cell_scores(self, model: TableModel) -> np.ndarray:
        """Return each cell's log density in its row's class and member, as if new."""
        scores = np.empty(self.values.shape)
        with isolated(model.bijection.device):
            for part in spans(len(scores), model.bijection.chunk_size):
                values, labels, members, own = self.take(part)
                terms = model.member_scores(values, torch.float64, labels, own)
                scores[part] = terms[np.arange(len(terms)), members]
        return scores

    def class_scores(self, model: TableModel) -> np.ndarray:
        """Return log densities as if new, of shape (2, rows, classes).

        The first are by the row's member, and the second by all members.
        """
        bijection = model.bijection
        if not len(self.labels):
            return np.empty((2, 0, bijection.n_classes))
        inside = self.labels[:, None] == np.arange(bijection.n_classes)
        own = self.own[:, None] * inside

        def terms(rows: Rows, part: slice) -> torch.Tensor:
            weights = as_tensor(own[part], bijection.device)
            each = bijection.class_terms(rows, torch.float64, weights)
            return torch.cat([each, averaged(each)[None]])

        with isolated(bijection.device):
            each = model.pooled_scores(model.encoding.encode(self.values), terms)
        return np.stack([each[self.members, np.arange(len(own))], each[-1]])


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
    size = min(effective_rows(shares), most)
    return rows[np.searchsorted(shares.cumsum(), (np.arange(size) + 0.5) / size)]
