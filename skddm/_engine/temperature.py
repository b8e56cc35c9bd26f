"""The formula that softens Bayes' rule, and its fit to scores of known labels."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from .joint import below_best
from .orders import log_mean

_LOG_RANGE = (-6.0, 6.0)
# The log-normal prior of the evidence scale.
_SCALE, _SCALE_DEVIATION = 5.0, 0.6


class Calibration(NamedTuple):
    """Divides log densities, compresses gaps beyond ``scale`` nats, and adds a boost.

    A wide gap between two classes rests on the tails of their densities, and is
    wrong more often than its size says. A class of few rows has the poorer density,
    which costs it in every observed cell of a new row; the boost repays that.
    """

    temperature: float
    scale: float = np.inf
    boost: float = 0.0

    def gaps(self, scores: np.ndarray) -> np.ndarray:
        """Map log densities of (rows, orders, classes) to softened gaps to the best.

        A row to which no class gives any density has none.
        """
        gaps = below_best(log_mean(scores / self.temperature))
        if np.isinf(self.scale):
            return gaps
        return self.scale * np.arcsinh(gaps / self.scale)

    def evidence(
        self, scores: np.ndarray, values: np.ndarray, shares: np.ndarray
    ) -> np.ndarray:
        """Return what log priors are added to; ``shares`` are those of training."""
        trained, evidence = shares > 0, np.zeros((len(scores), len(shares)))
        scores = scores[..., trained]
        seen = (1 - np.isnan(values).mean(1)) * (scores.max(axis=(1, 2)) > -np.inf)
        boosts = -self.boost * np.log(shares[trained])
        evidence[:, trained] = self.gaps(scores) + seen[:, None] * boosts
        return evidence


def fit_calibration(
    scores: np.ndarray, labels: np.ndarray, priors: np.ndarray, guess: float = 1.0
) -> Calibration:
    """Minimise the log loss of held-out log densities, of (rows, orders, classes).

    Each class counts by its prior, however many rows it has here. Log-normal
    priors, the temperature's around ``guess``, keep the result finite when no row
    is wrong.
    """

    def calibration(shifts: np.ndarray) -> Calibration:
        factors = np.exp(shifts * [1, _SCALE_DEVIATION]).tolist()
        return Calibration(guess * factors[0], _SCALE * factors[1])

    if not len(labels):
        return calibration(np.zeros(2))
    weights, trained = row_weights(labels, priors), priors > 0
    scores, labels = scores[..., trained], np.cumsum(trained)[labels] - 1

    def loss(shifts: np.ndarray) -> float:
        misses = log_losses(calibration(shifts).gaps(scores), labels, priors[trained])
        return shifts @ shifts / 2 + weights @ misses

    best = minimize(loss, np.zeros(2), method="L-BFGS-B", bounds=[_LOG_RANGE] * 2)
    return calibration(best.x)


def row_weights(
    labels: np.ndarray, priors: np.ndarray, most: float = np.inf
) -> np.ndarray:
    """Weigh each class by its prior, to a sum of the effective rows, or ``most``."""
    weights = priors[labels] / np.bincount(labels)[labels]
    return weights * min(weights.sum() / (weights @ weights), most / weights.sum())


def log_losses(
    evidence: np.ndarray, labels: np.ndarray, priors: np.ndarray
) -> np.ndarray:
    """Return each row's log loss, if its evidence is added to the log priors."""
    with np.errstate(divide="ignore"):
        logits = evidence + np.log(priors)
    return -log_softmax(logits, axis=1)[np.arange(len(labels)), labels]


def training_temperature(n_columns: int) -> float:
    """Return the margin that the foreign-class term asks for, in nats.

    Each column adds noise to a log density, and a margin must exceed the sum.
    """
    return max(1.0, min(n_columns / 4, n_columns**0.5))
