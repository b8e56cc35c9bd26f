"""Draw training rows, with random splits of their columns and rival classes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from .bijection import Bijection
from .data import GIVEN, Rows, as_tensor
from .leaving_out import Own
from .masking import split_columns

#: The fold of a row that every member trains on, and of one that none does.
TRAIN, VALIDATE = -1, -2
# Hiding a few cells of a row keeps the foreign-class term from memorising it.
_LIGHT_MASKS = 0.85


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
    temperature : float
        Divides the log densities in that term, which so asks for wider margins.
    """

    read: Callable[[np.ndarray], Rows]
    weights: np.ndarray
    folds: np.ndarray
    own: np.ndarray
    labels: np.ndarray | None = None
    foreign: np.ndarray | None = None
    temperature: float = 1.0

    @property
    def validates(self) -> bool:
        """Whether any row is held out."""
        return bool((self.folds != TRAIN).any())

    def held_out(self, member: int) -> np.ndarray:
        return np.flatnonzero((self.folds == member) | (self.folds == VALIDATE))


class Contest(NamedTuple):
    """What the foreign-class term needs; ``log_priors`` is of shape (rows, copies)."""

    log_priors: Tensor
    weights: Tensor
    temperature: float


class Block(NamedTuple):
    """Prepared rows. In ``batch`` each is followed by its copies in rival classes."""

    batch: Any
    folds: Tensor
    contest: Contest | None

    @property
    def copies(self) -> int:
        return 1 if self.contest is None else self.contest.log_priors.shape[1]

    def part(self, rows: slice) -> Block:
        def cut(x: Tensor) -> Tensor:
            # A bijection may hold a tensor once for all copies of a row.
            each = x.shape[-1] // len(self.folds)
            return x[..., rows.start * each : rows.stop * each]

        contest = self.contest
        batch = self.batch._make(None if x is None else cut(x) for x in self.batch)
        if contest is not None:
            contest = contest._replace(
                log_priors=contest.log_priors[rows], weights=contest.weights[rows]
            )
        return Block(batch, self.folds[rows], contest)


class Batches:
    """An endless stream of blocks, in which rows appear as often as they weigh."""

    def __init__(self, model: Bijection, data: TrainingSet, seed: int) -> None:
        self._model, self._data = model, data
        self._random = np.random.default_rng(seed)
        self._queue = np.zeros(0, int)
        self._edges = np.cumsum(data.weights * (data.folds != VALIDATE), dtype=float)
        self.copies = 1
        if data.foreign is not None and data.labels is not None:
            self.copies += min(model.n_rivals, model.n_classes - 1)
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
        data, model = self._data, self._model
        rows = data.read(index)._replace(labels=self._labels(index))
        if rows.upper is not None and not model.conditions:
            rows = rows.spread(self._random)
        if mask_fraction:
            light = _LIGHT_MASKS * (self.copies > 1)
            rows = split_columns(
                rows, mask_fraction, model.n_classes, self._random, light
            )
        folds = as_tensor(data.folds[index], model.device)
        own = as_tensor(data.own[index], model.device)
        if self.copies == 1:
            if own.ndim == 2 and rows.labels is not None:
                own = own.gather(1, rows.labels[:, None])[:, 0]
            return Block(model.prepare(rows, torch.float32, Own(own)), folds, None)
        labels = self._with_rivals(rows)
        if own.ndim == 1:
            own = own[:, None] * one_hot(labels[:, 0], model.n_classes)
        batch = model.prepare_copies(rows, labels, torch.float32, own)
        return Block(batch, folds, self._contest(index, rows, labels))

    def _contest(self, index: np.ndarray, rows: Rows, labels: Tensor) -> Contest:
        assert self._data.foreign is not None
        weights = as_tensor(self._data.foreign[index], labels.device, torch.float32)
        if rows.roles is not None:
            # Bayes' rule needs the density of given cells too, which is not scored.
            weights *= (rows.roles != GIVEN).all(0)
        log_priors = self._log_priors[labels].float()
        return Contest(log_priors, weights, self._data.temperature)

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
