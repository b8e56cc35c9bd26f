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


class Panel(NamedTuple):
    """Calibrated models, each with the rows that it held out.

    The folds of several models may hold the same row, of ``n_distinct`` in all.
    """

    models: Sequence[TableModel]
    held: Sequence[HeldOut]
    calibration: Calibration
    n_distinct: int

    def held_out_evidence(
        self, count: int, shares: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Judge the first models' rows, each by its member; return their labels too."""
        held = _judged(self.held[:count], shares)
        pairs = zip(held, self.models, strict=False)
        scores = np.concatenate([rows.class_scores(model)[0] for rows, model in pairs])
        rows = _joined(held)
        evidence = self.calibration.evidence(scores[:, None], rows.values, shares)
        return evidence, rows.labels


def calibrated_panel(
    models: Sequence[TableModel],
    held: Sequence[HeldOut],
    priors: np.ndarray,
    guess: float,
    unseen: bool,
    n_rows: int,
) -> Panel:
    """Calibrate all models together, on each one's folds; ``unseen`` rows trained none.

    A fold is new only to its own member, which errs more than the average does,
    while the average has trained on it and looks better than it is. The
    estimate lies between the two, nearer the first.

    A fold also helped to choose its class's variances and its member's last round,
    so the temperature rises where ``n_rows`` is only a few for each class.
    """
    alone, together, taken = [], [], _judged(held, priors)
    for number, rows in enumerate(taken):
        by_member, by_all = np.stack([rows.class_scores(m) for m in models], axis=2)
        alone.append(by_member[:, [number]])
        together.append(by_all)
    rows, scores = _joined(taken), np.concatenate(together)
    found = fit_calibration(scores, rows.labels, priors, guess)
    if not len(rows.labels):
        return Panel(models, held, found, 0)
    if unseen:
        n_rows = len(scores)
    else:
        scores = np.concatenate(alone)
        cautious = fit_calibration(scores, rows.labels, priors, guess)
        pairs = zip(cautious[:2], found[:2], strict=True)
        temperature, scale = (a * (b / a) ** _SHARE_OF_ALL for a, b in pairs)
        temperature *= 1 + _FEW_ROWS * int(np.count_nonzero(priors)) / n_rows
        found = Calibration(temperature, scale)
    return Panel(models, held, _boosted(found, scores, rows, priors, n_rows), n_rows)


def _judged(held: Sequence[HeldOut], priors: np.ndarray) -> list[HeldOut]:
    """Keep a bounded number of rows, of the classes that were trained."""
    most = max(_LEAST_ROWS, _SCORES // len(priors)) // len(held)
    return [rows.take(np.flatnonzero(priors[rows.labels] > 0)[:most]) for rows in held]


def _joined(held: Sequence[HeldOut]) -> HeldOut:
    return HeldOut(*map(np.concatenate, zip(*held, strict=True)))


def _boosted(
    calibration: Calibration,
    scores: np.ndarray,
    rows: HeldOut,
    priors: np.ndarray,
    n_distinct: int,
) -> Calibration:
    weights = row_weights(rows.labels, priors, n_distinct)
    plain, full = (
        calibration._replace(boost=boost).evidence(scores, rows.values, priors)
        for boost in (0, 1)
    )

    def loss(boost: float) -> float:
        misses = log_losses(plain + boost * (full - plain), rows.labels, priors)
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
