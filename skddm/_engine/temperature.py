"""Fit the temperature that calibrates Bayes' rule."""

import numpy as np
from scipy.optimize import minimize_scalar

from .joint import log_posterior
from .model import TableModel
from .ownership import HeldOut

_LOG_RANGE = (-6.0, 6.0)
# Every row is scored in every class, and this many scores are enough.
_SCORES, _LEAST_ROWS = 40_000, 500
_SHARE_OF_ALL = 0.2


def held_out_temperature(
    model: TableModel, rows: HeldOut, priors: np.ndarray, guess: float, unseen: bool
) -> float:
    """Fit the temperature of the members' average; ``unseen`` rows trained none.

    A fold is new only to its own member, which errs more than the average does,
    while the average has trained on it and looks better than it is. The
    estimate lies between the two, nearer the first.
    """
    rows = rows.take(np.flatnonzero(priors[rows.labels] > 0))
    rows = rows.take(slice(max(_LEAST_ROWS, _SCORES // len(priors))))
    scores = np.stack([rows.scores(model, c) for c in range(len(priors))], axis=-1)
    alone, together = (fit_temperature(s, rows.labels, priors, guess) for s in scores)
    return together if unseen else alone * (together / alone) ** _SHARE_OF_ALL


def fit_temperature(
    scores: np.ndarray, labels: np.ndarray, priors: np.ndarray, guess: float = 1.0
) -> float:
    """Minimise the log loss of held-out log densities, of shape (rows, classes).

    Each class counts by its prior, however many rows it has here. A log-normal
    prior around ``guess`` keeps the result finite when no row is wrong.
    """
    if not len(labels):
        return guess
    weights = priors[labels] / np.bincount(labels)[labels]
    weights *= weights.sum() / (weights @ weights)
    scores, labels = scores[:, priors > 0], np.cumsum(priors > 0)[labels] - 1
    log_priors, rows = np.log(priors[priors > 0]), np.arange(len(labels))

    def loss(shift: float) -> float:
        posterior = log_posterior(scores, log_priors, guess * np.exp(shift))
        return shift**2 / 2 - weights @ posterior[rows, labels]

    best = minimize_scalar(loss, bounds=_LOG_RANGE, method="bounded")
    return float(guess * np.exp(best.x))
