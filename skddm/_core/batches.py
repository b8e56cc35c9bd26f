"""Draw training rows, with random splits of their columns and rival classes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .bijection import Bijection
from .data import Rows, as_tensor, take
from .masking import split_columns

#: The fold of a row that every member trains on, and of one that none does.
TRAIN, VALIDATE = -1, -2


class TrainingSet(NamedTuple):
    """The rows of one fit. Arrays have one entry for each row.

    Attributes
    ----------
    read : callable
        Encodes the rows at an array of indices.
    weights : ndarray
    folds : ndarray
        The member that validates on the row instead of training, or `TRAIN`
        or `VALIDATE`.
    own : ndarray
        The weight that the row and its copies had in `Bijection.start`. After a
        start from responsibilities it has shape (rows, classes).
    labels : ndarray or None
        Classes, or responsibilities of shape (rows, classes) to draw them from.
    foreign : ndarray or None
        The weight of the foreign-class term.
    """

    read: Callable[[np.ndarray], Rows]
    weights: np.ndarray
    folds: np.ndarray
    own: np.ndarray
    labels: np.ndarray | None = None
    foreign: np.ndarray | None = None

    def held_out(self, member: int) -> np.ndarray:
        return np.flatnonzero((self.folds == member) | (self.folds == VALIDATE))


class Block(NamedTuple):
    """Prepared rows. In ``batch`` each is followed by its copies in rival classes."""

    batch: Any
    folds: Tensor
    log_priors: Tensor | None
    foreign: Tensor | None

    def part(self, rows: slice) -> "Block":
        if self.log_priors is None or self.foreign is None:
            return Block(take(self.batch, rows), self.folds[rows], None, None)
        copies = self.log_priors.shape[1]
        batch = take(self.batch, slice(rows.start * copies, rows.stop * copies))
        return Block(batch, self.folds[rows], self.log_priors[rows], self.foreign[rows])


class Batches:
    """An endless stream of blocks, in which rows appear as often as they weigh."""

    def __init__(
        self, model: Bijection, data: TrainingSet, n_rivals: int, seed: int
    ) -> None:
        self._model, self._data = model, data
        self._random = np.random.default_rng(seed)
        self._queue = np.zeros(0, int)
        self._edges = np.cumsum(data.weights * (data.folds != VALIDATE), dtype=float)
        self.copies = 1
        if data.foreign is not None and data.labels is not None:
            self.copies += min(n_rivals, model.n_classes - 1)
            if data.labels.ndim == 1:
                counts = np.bincount(data.labels, data.weights, model.n_classes)
            else:
                counts = data.weights @ data.labels
            self._log_priors = as_tensor(np.log(counts + 1e-9), model.device)

    def draw(self, size: int, mask_fraction: float) -> Block:
        while len(self._queue) < size:
            n = len(self._edges)
            marks = (np.arange(n) + self._random.random()) * (self._edges[-1] / n)
            epoch = np.searchsorted(self._edges, marks, side="right").clip(max=n - 1)
            self._queue = np.r_[self._queue, self._random.permutation(epoch)]
        index, self._queue = self._queue[:size], self._queue[size:]
        return self.block(index, mask_fraction)

    def block(self, index: np.ndarray, mask_fraction: float = 0.0) -> Block:
        data, device = self._data, self._model.device
        rows = data.read(index)._replace(labels=self._labels(index))
        if rows.upper is not None and not self._model.conditions:
            rows = rows.spread(self._random)
        if mask_fraction:
            rows = split_columns(
                rows, mask_fraction, self._model.n_classes, self._random
            )
        own, folds = (
            as_tensor(data.own[index], device),
            as_tensor(data.folds[index], device),
        )
        if self.copies == 1 or data.foreign is None:
            if own.ndim == 2 and rows.labels is not None:
                own = own.gather(1, rows.labels[:, None]).flatten()
            return Block(
                self._model.prepare(rows, torch.float32, own), folds, None, None
            )
        labels = self._with_rivals(rows)
        copies = torch.arange(len(index), device=device).repeat_interleave(self.copies)
        rows = take(rows, copies)._replace(labels=labels.flatten())
        if own.ndim == 2:
            own = own.gather(1, labels).flatten()
        else:
            # A row left no trace in its rivals' statistics.
            own = torch.nn.functional.pad(own[:, None], (0, self.copies - 1)).flatten()
        return Block(
            self._model.prepare(rows, torch.float32, own),
            folds,
            self._log_priors[labels].float(),
            as_tensor(data.foreign[index], device, torch.float32),
        )

    def _labels(self, index: np.ndarray) -> Tensor | None:
        if self._data.labels is None or self._model.n_classes == 1:
            return None
        labels = self._data.labels[index]
        if labels.ndim == 2:
            below = labels.cumsum(1)
            marks = self._random.random((len(index), 1)) * below[:, -1:]
            labels = (below[:, :-1] <= marks).sum(1)
        return as_tensor(labels, self._model.device, torch.int64)

    def _with_rivals(self, rows: Rows) -> Tensor:
        """Return each row's class, then rivals drawn mostly from the likeliest."""
        assert rows.labels is not None
        scores = self._model.rough_scores(rows) + self._log_priors[:, None]
        ranks = (
            scores.scatter(0, rows.labels[None], -torch.inf).argsort(0, True).argsort(0)
        )
        noise = as_tensor(self._random.gumbel(size=tuple(ranks.shape)), ranks.device)
        odds = (noise - 2 * ranks.log1p()).scatter_(0, rows.labels[None], torch.inf)
        return odds.topk(self.copies, dim=0).indices.T
