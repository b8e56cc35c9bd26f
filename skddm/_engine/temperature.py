"""Fit the temperature that calibrates Bayes' rule."""

import numpy as np
from scipy.optimize import minimize_scalar

from .joint import log_posterior

_LOG_RANGE = (-6.0, 6.0)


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
