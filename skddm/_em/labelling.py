"""Guess the classes of unlabelled rows, by a vote of simple learners.

No one assumption suits every table, so graphs, kernels and Student-t mixtures
all vote, each weighted by how well it predicts labels that were hidden from it.
A learner's *scores* have shape (trials, rows, classes): trial 0 sees every
label, and each other trial lacks one fold.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from scipy.special import softmax
from sklearn.metrics.pairwise import euclidean_distances

from .graph import Graph
from .labels import UNLABELLED, one_hot, places_in_class
from .student import Students
from .views import Views, locally_whitened, whitened

_FOLDS = 5
_NEIGHBOURS = 10
# The log weight that a learner gains for each unit of held-out correlation.
_RIVALRY = 10.0
# Turns a vote of unit size into log odds.
_CONFIDENCE = 4.0


def guess_classes(views: Views, codes: np.ndarray, n_classes: int) -> np.ndarray:
    """Return each row's probability of each class."""
    trials = _Trials(codes, n_classes)
    for scores in (*_graph_scores(views, trials), *_kernel_scores(views, trials)):
        trials.add(scores)
    for scores in _student_scores(views, trials, trials.vote()):
        trials.add(scores)
    return trials.vote()[0]


class _Trials:
    """Hides labels from the learners, and counts their weighted votes."""

    def __init__(self, codes: np.ndarray, n_classes: int) -> None:
        truth = one_hot(codes, n_classes)
        places, counts = places_in_class(codes), truth.sum(axis=0)
        # A lone label stays in every trial.
        tested = (codes != UNLABELLED) & (counts[codes] > 1)
        self._rows = np.flatnonzero(tested)
        self._trial = 1 + (places + codes)[tested] % _FOLDS
        self._answers = _unit(truth[tested])
        self.known = np.tile(truth, (1 + _FOLDS, 1, 1))
        self.known[self._trial, self._rows] = 0
        self.labelled = self.known.any(axis=2)
        self.targets = (self.known - 1 / n_classes) * self.labelled[..., None]
        self._total = np.zeros_like(self.known)

    def add(self, scores: np.ndarray) -> None:
        scores = _unit(scores)
        agreement = _unit(scores[self._trial, self._rows]) * self._answers
        correlation = agreement.sum() / max(agreement.size, 1)
        self._total += np.exp(_RIVALRY * correlation) * scores

    def vote(self) -> np.ndarray:
        n_classes = self.known.shape[2]
        # A unanimous vote then gives one class twice `_CONFIDENCE` over the others.
        margin = 2 * np.sqrt(n_classes - 1) / n_classes
        return softmax(_CONFIDENCE * margin * _unit(self._total), axis=2)


def _unit(scores: np.ndarray) -> np.ndarray:
    """Centre each row over the classes, and scale each trial to unit variance."""
    if not scores.size:
        return scores
    centred = scores - scores.mean(axis=-1, keepdims=True)
    return centred / (centred.std(axis=(-2, -1), keepdims=True) + 1e-12)


def _graph_scores(views: Views, trials: _Trials) -> Iterator[np.ndarray]:
    n_trials, n_rows, _ = trials.targets.shape
    targets = np.hstack(list(trials.targets))
    local = locally_whitened(views.standard, 0.02), locally_whitened(views.ranked, 0.1)
    for points in (*views, *local):
        scores = Graph.of(points, _NEIGHBOURS).spread(targets)
        yield scores.reshape(n_rows, n_trials, -1).swapaxes(0, 1)


def _kernel_scores(views: Views, trials: _Trials) -> Iterator[np.ndarray]:
    """Yield kernel ridge regressions, one local and one almost linear."""
    white = whitened(views.standard, views.standard, 0.1)
    for points in (*views, white):
        distances = euclidean_distances(
            points, points[trials.labelled[0]], squared=True
        ) / (points.var(axis=0).sum() or 1.0)
        yield _ridge(1 + np.exp(-0.5 * distances), trials, 0.05)
        if points is not white:
            yield _ridge(1 + np.exp(-0.05 * distances), trials, 0.02)


def _ridge(kernel: np.ndarray, trials: _Trials, ridge: float) -> np.ndarray:
    scores = []
    for labelled, targets in zip(trials.labelled, trials.targets, strict=True):
        columns = kernel[:, labelled[trials.labelled[0]]]
        gram = columns[labelled] + ridge * np.eye(labelled.sum())
        scores.append(columns @ np.linalg.solve(gram, targets[labelled]))
    return np.array(scores)


def _student_scores(
    views: Views, trials: _Trials, guesses: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield mixtures after very few rounds, since more drift from the labels."""
    shared = Students(freedom=30.0, ridge=0.1, pooling=1e9)
    for points, family, rounds in (
        (views.standard, Students(), slice(0, 4, 3)),
        (views.ranked, Students(), slice(0, 1)),
        (views.ranked, shared, slice(2, 3)),
    ):
        runs = [
            list(
                islice(
                    family.rounds(points, guess, known),
                    rounds.start,
                    rounds.stop,
                    rounds.step,
                )
            )
            for guess, known in zip(guesses, trials.known, strict=True)
        ]
        yield from softmax(np.array(runs) / 2, axis=3).swapaxes(0, 1)
