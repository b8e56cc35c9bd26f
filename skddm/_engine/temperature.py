"""Fit the temperature that calibrates Bayes' rule."""

import numpy as np
from scipy.optimize import minimize_scalar

from .joint import log_posterior

_LOG_RANGE = (-3.0, 8.0)


def fit_temperature(
    scores: np.ndarray, labels: np.ndarray, priors: np.ndarray
) -> float:
    """Minimise the log loss of held-out log densities, of shape (rows, classes).

    Each class counts by its prior, however many rows it has here. A standard
    normal prior on the logarithm keeps the result finite when no row is wrong.
    """
    if not len(labels):
        return 1.0
    weights = priors[labels] / np.bincount(labels)[labels]
    weights *= weights.sum() / (weights @ weights)
    scores, labels = scores[:, priors > 0], np.cumsum(priors > 0)[labels] - 1
    log_priors, rows = np.log(priors[priors > 0]), np.arange(len(labels))

    def loss(log_temperature: float) -> float:
        posterior = log_posterior(scores, log_priors, np.exp(log_temperature))
        return log_temperature**2 / 2 - weights @ posterior[rows, labels]

    return float(np.exp(minimize_scalar(loss, bounds=_LOG_RANGE, method="bounded").x))
