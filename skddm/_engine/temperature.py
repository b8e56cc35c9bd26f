"""Calibrate Bayes' rule on held-out rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize, minimize_scalar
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
# The half-normal prior of the boost.
_BOOST_DEVIATION = 0.2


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


def held_out_calibration(
    models: Sequence[TableModel],
    held: Sequence[HeldOut],
    priors: np.ndarray,
    guess: float,
    unseen: bool,
    n_rows: int,
) -> Calibration:
    """Calibrate all models together, on each one's folds; ``unseen`` rows trained none.

    A fold is new only to its own member, which errs more than the average does,
    while the average has trained on it and looks better than it is. The
    estimate lies between the two, nearer the first.

    A fold also helped to choose its class's variances and its member's last round,
    so the temperature rises where ``n_rows`` is only a few for each class.
    """
    most = max(_LEAST_ROWS, _SCORES // len(priors)) // len(models)
    alone, together, taken = [], [], []
    for number, rows in enumerate(held):
        rows = rows.take(np.flatnonzero(priors[rows.labels] > 0)[:most])
        by_member, by_all = np.stack([rows.class_scores(m) for m in models], axis=2)
        alone.append(by_member[:, [number]])
        together.append(by_all)
        taken.append(rows)
    rows = HeldOut(*map(np.concatenate, zip(*taken, strict=True)))
    scores = np.concatenate(together)
    found = fit_calibration(scores, rows.labels, priors, guess)
    if not len(rows.labels):
        return found
    if unseen:
        return _boosted(found, scores, rows, priors, len(scores))
    scores = np.concatenate(alone)
    cautious = fit_calibration(scores, rows.labels, priors, guess)
    pairs = zip(cautious[:2], found[:2], strict=True)
    temperature, scale = (a * (b / a) ** _SHARE_OF_ALL for a, b in pairs)
    temperature *= 1 + _FEW_ROWS * int(np.count_nonzero(priors)) / n_rows
    return _boosted(Calibration(temperature, scale), scores, rows, priors, n_rows)


def _boosted(
    calibration: Calibration,
    scores: np.ndarray,
    rows: HeldOut,
    priors: np.ndarray,
    n_distinct: int,
) -> Calibration:
    """Fit the boost. The folds of several orders may hold the same row."""
    weights = _weights(rows.labels, priors)
    weights *= min(1, n_distinct / weights.sum())
    plain, full = (
        calibration._replace(boost=boost).evidence(scores, rows.values, priors)
        for boost in (0, 1)
    )

    def loss(boost: float) -> float:
        misses = _log_loss(plain + boost * (full - plain), rows.labels, priors)
        return (boost / _BOOST_DEVIATION) ** 2 / 2 + weights @ misses

    best = minimize_scalar(loss, bounds=(0, 1))
    return calibration._replace(boost=round(float(best.x), 4))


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
    weights, trained = _weights(labels, priors), priors > 0
    scores, labels = scores[..., trained], np.cumsum(trained)[labels] - 1

    def loss(shifts: np.ndarray) -> float:
        misses = _log_loss(calibration(shifts).gaps(scores), labels, priors[trained])
        return shifts @ shifts / 2 + weights @ misses

    best = minimize(loss, np.zeros(2), method="L-BFGS-B", bounds=[_LOG_RANGE] * 2)
    return calibration(best.x)


def _weights(labels: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """Weigh each class by its prior, to a sum of the effective number of rows."""
    weights = priors[labels] / np.bincount(labels)[labels]
    return weights * weights.sum() / (weights @ weights)


def _log_loss(
    evidence: np.ndarray, labels: np.ndarray, priors: np.ndarray
) -> np.ndarray:
    with np.errstate(divide="ignore"):
        logits = evidence + np.log(priors)
    return -log_softmax(logits, axis=1)[np.arange(len(labels)), labels]


def training_temperature(n_columns: int) -> float:
    """Return the margin that the foreign-class term asks for, in nats.

    Each column adds noise to a log density, and a margin must exceed the sum.
    """
    return max(1.0, min(n_columns / 4, n_columns**0.5))
