"""Calibrate Bayes' rule on held-out rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from .held_out import HeldOut
from .joint import below_best
from .model import TableModel
from .orders import log_mean

_LOG_RANGE = (-6.0, 6.0)
# Every row is scored in every class, and this many scores are enough.
_SCORES, _LEAST_ROWS = 40_000, 500
_SHARE_OF_ALL = 0.33
# Fresh rows need the temperature of the folds times 1 + this / (rows a class).
_FEW_ROWS = 6
# The log-normal prior of the evidence scale.
_SCALE, _SCALE_DEVIATION = 5.0, 0.6


class Calibration(NamedTuple):
    """Divides log densities, then compresses gaps beyond ``scale`` nats.

    A wide gap between two classes rests on the tails of their densities, and is
    wrong more often than its size says.
    """

    temperature: float
    scale: float = np.inf

    def evidence(self, scores: np.ndarray) -> np.ndarray:
        """Map log densities of (rows, orders, classes) to what log priors are added to.

        A row to which no class gives any density has no evidence.
        """
        gaps = below_best(log_mean(scores / self.temperature))
        if np.isinf(self.scale):
            return gaps
        return self.scale * np.arcsinh(gaps / self.scale)


def held_out_calibration(
    models: Sequence[TableModel],
    held: Sequence[HeldOut],
    priors: np.ndarray,
    guess: float,
    unseen: bool,
    class_size: float,
) -> Calibration:
    """Calibrate all models together, on each one's folds; ``unseen`` rows trained none.

    A fold is new only to its own member, which errs more than the average does,
    while the average has trained on it and looks better than it is. The
    estimate lies between the two, nearer the first.

    A fold also helped to choose its class's variances and its member's last round,
    so the temperature rises where the mean ``class_size`` is only a few rows.
    """
    most = max(_LEAST_ROWS, _SCORES // len(priors)) // len(models)
    alone, together, labels = [], [], []
    for number, rows in enumerate(held):
        rows = rows.take(np.flatnonzero(priors[rows.labels] > 0)[:most])
        by_member, by_all = np.stack([rows.class_scores(m) for m in models], axis=2)
        alone.append(by_member[:, [number]])
        together.append(by_all)
        labels.append(rows.labels)
    cautious, bold = (
        fit_calibration(np.concatenate(scores), np.concatenate(labels), priors, guess)
        for scores in (alone, together)
    )
    if unseen or not any(map(len, labels)):
        return bold
    pairs = zip(cautious, bold, strict=True)
    temperature, scale = (a * (b / a) ** _SHARE_OF_ALL for a, b in pairs)
    return Calibration(temperature * (1 + _FEW_ROWS / class_size), scale)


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
    weights = priors[labels] / np.bincount(labels)[labels]
    weights *= weights.sum() / (weights @ weights)
    scores, labels = scores[..., priors > 0], np.cumsum(priors > 0)[labels] - 1
    log_priors, rows = np.log(priors[priors > 0]), np.arange(len(labels))

    def loss(shifts: np.ndarray) -> float:
        logits = calibration(shifts).evidence(scores) + log_priors
        return shifts @ shifts / 2 - weights @ log_softmax(logits, axis=1)[rows, labels]

    best = minimize(loss, np.zeros(2), method="L-BFGS-B", bounds=[_LOG_RANGE] * 2)
    return calibration(best.x)


def training_temperature(n_columns: int) -> float:
    """Return the margin that the foreign-class term asks for, in nats.

    Each column adds noise to a log density, and a margin must exceed the sum.
    """
    return max(1.0, min(n_columns / 4, n_columns**0.5))
