"""Calibrate the column orders of a classifier together, on their held-out rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from .._core.shrinkage import POOLED_ROWS
from .held_out import HeldOut
from .model import TableModel
from .temperature import Calibration, fit_calibration, log_losses, row_weights

# Every row is scored in every class, and this many scores are enough.
_SCORES, _LEAST_ROWS = 40_000, 500
_SHARE_OF_ALL = 0.33
# Fresh rows need the temperature of the folds times 1 + this / (rows a class).
_FEW_ROWS = 6
# The half-normal prior of the boost.
_BOOST_DEVIATION = 0.2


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
    ) -> tuple[np.ndarray, HeldOut]:
        """Judge the first models' rows, each by its member; return the rows too."""
        held = judged(self.held[:count], shares)
        pairs = zip(held, self.models, strict=False)
        scores = np.concatenate([rows.class_scores(model)[0] for rows, model in pairs])
        rows = HeldOut.joined(held)
        evidence = self.calibration.evidence(scores[:, None], rows.values, shares)
        return evidence, rows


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
    so the temperature rises where ``n_rows`` is only a few for each class that
    has variances of its own.
    """
    alone, together, taken = [], [], judged(held, priors)
    for number, rows in enumerate(taken):
        by_member, by_all = np.stack([rows.class_scores(m) for m in models], axis=2)
        alone.append(by_member[:, [number]])
        together.append(by_all)
    rows, scores = HeldOut.joined(taken), np.concatenate(together)
    found = fit_calibration(scores, rows.labels, priors, guess)
    if not len(rows.labels):
        return Panel(models, held, found, 0)
    if unseen:
        n_rows = len(taken[0].labels)
    else:
        scores = np.concatenate(alone)
        cautious = fit_calibration(scores, rows.labels, priors, guess)
        pairs = zip(cautious[:2], found[:2], strict=True)
        temperature, scale = (a * (b / a) ** _SHARE_OF_ALL for a, b in pairs)
        n_fitted = int(np.sum(np.rint(priors * n_rows) > POOLED_ROWS))
        temperature *= 1 + _FEW_ROWS * n_fitted / n_rows
        found = Calibration(temperature, scale)
    return Panel(models, held, _boosted(found, scores, rows, priors, n_rows), n_rows)


def judged(held: Sequence[HeldOut], priors: np.ndarray) -> list[HeldOut]:
    """Keep a bounded number of rows, of the classes that were trained."""
    most = max(_LEAST_ROWS, _SCORES // len(priors)) // len(held)
    return [rows.take(np.flatnonzero(priors[rows.labels] > 0)[:most]) for rows in held]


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
