"""The outlier detector."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import OutlierMixin
from sklearn.utils.validation import check_is_fitted

from ._core.batches import VALIDATE
from ._engine.base import BaseDDM
from ._engine.calibration import p_values
from ._engine.checks import COUNT, Range, one_of
from ._engine.conditioning import draw_missing
from ._engine.folds import column_hashes
from ._engine.held_out import HeldOut, draw_held_out, resample
from ._engine.jury import Juror, Jury, jurors
from ._engine.model import TableModel
from ._engine.oddness import Oddness
from ._engine.problem import Problem

_AUTO_LEVEL = 0.05
_CANDIDATES = 8
_JURY_TIME = 0.25
_GIANTS = 10
_FIRST_BATCH, _COMPLETED_BATCH = 16, 128
# A share is read off part of the training rows if this many of them lie within it.
_FEWEST_FLAGGED = 10
_SAMPLE_ROWS, _SAMPLE_CELLS = 5000, 2**20


@dataclass(kw_only=True, repr=False, eq=False)
class DDMOutlierDetector(OutlierMixin, BaseDDM):
    """Find the rows that a deep density model of a table does not expect.

    A row is judged by its likelihood, which sees broken relations, by its least
    likely cell, and by its distances to a few and to many training rows. Each is
    standardised on held-out rows with the same cells hidden, and the most alarming
    one counts. Units do not matter. The fitted detector holds up to 7,000 training
    rows, and more in the :ref:`jury <jury>` of a table of few rows.

    The parameters and attributes that are not listed here are those of
    `DDMDensity`, apart from its latents and clusters. `bijection` must be
    ``"autoregressive"``, and `validation_fraction` above 0.

    Parameters
    ----------
    contamination : float or "auto", default="auto"
        The share of the training rows that `predict` flags, at most 0.5. With
        ``"auto"``, it flags about 5% of new rows that are like the training rows.
        A number makes `fit` score the training rows. If `max_time` leaves no time
        for all of them, the share is approximate.

    Attributes
    ----------
    offset_ : float
        The threshold on `score_samples`, below which a row is an outlier.

    Examples
    --------
    >>> import numpy as np
    >>> from skddm import DDMOutlierDetector
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 300))
    >>> detector = DDMOutlierDetector(random_state=0).fit(np.c_[x, x + noise / 10])
    >>> detector.predict([[1.0, 1.0], [1.0, -1.0]])
    array([ 1, -1])
    """

    contamination: float | str = "auto"

    _ranges: ClassVar[dict[str, Range]] = {
        **BaseDDM._ranges,
        "bijection": one_of("autoregressive"),
        "validation_fraction": Range(Real, 0, 0.5, "(]", ("auto",)),
        "contamination": Range(Real, 0, 0.5, "(]", ("auto",)),
    }

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, X_val: Any = None
    ) -> Self:
        """Learn what rows are usual.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_features)
            Training rows, mostly inliers. NaN, None and NA are missing cells.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            Relative weights. A row of zero weight has no effect at all.
        X_val : frame or array-like of shape (n_val, n_features), default=None
            Rows for early stopping and calibration, in place of folds of `X`.

        Returns
        -------
        self : DDMOutlierDetector
            The fitted estimator.
        """
        with self._fitting(X) as previous:
            problem = Problem(self, X, sample_weight, X_val=X_val, previous=previous)
            start = previous or problem.start()
            even = _without_giants(problem)
            # Rows that follow a long table are new enough to its model.
            wanted = previous is None or self._jury
            self._jury: Jury = [
                (juror.model, _fit_oddness(even, juror, _JURY_TIME))
                for juror in (jurors(even, 1, _JURY_TIME) if wanted else ())
            ]
            # Calibration follows, and takes longer if it has gaps to fill.
            some = problem.source.values(np.arange(min(problem.shape.n_rows, 1000)))
            share = 0.4 if np.isnan(some).any() else 0.8
            share *= 1 if self.contamination == "auto" else 0.75
            self._keep(problem, *problem.train(start, time_share=share))
            held = _held_out(even, self._model)
            everyone = np.arange(problem.shape.n_rows)
            whole = Juror(self._model, everyone, held, problem.random)
            self._oddness = _fit_oddness(even, whole, 0.8)
            self.offset_ = self._threshold(problem, X)
        return self

    def _threshold(self, problem: Problem, X: Any) -> float:
        if self.contamination == "auto":
            return math.log(_AUTO_LEVEL)
        share = float(self.contamination)
        rows, scores = self._training_scores(problem, X)
        if len(rows) < min(problem.shape.n_rows, _FEWEST_FLAGGED / share):
            # Scores are about log p-values among the held-out training rows.
            return math.log(share)
        weights = problem.data.weights[rows]
        order = np.argsort(scores)
        # The first row whose middle lies past the share is the lowest inlier.
        middles = (weights[order].cumsum() - weights[order] / 2) / weights.sum()
        first = np.searchsorted(middles, share)
        return float(scores[order[max(first - 1, 0) : first + 1]].mean())

    def _training_scores(
        self, problem: Problem, X: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the training rows that there is time to score, and their scores."""
        rows, deadline = np.arange(problem.shape.n_rows), problem.deadline(0.98)
        if deadline is None:
            return rows, self.score_samples(X)[problem.kept]
        table, rows = self._table(X), problem.random.permutation(rows)
        positions = np.arange(len(table))[problem.kept][rows]
        score = partial(_log_tails, self._judges())
        scores, size = np.empty(0), _FIRST_BATCH
        while len(scores) < len(rows) and size > 0 and (now := time.time()) < deadline:
            batch = table[positions[len(scores) :][:size]]
            scores = np.r_[scores, self._model.map(score, batch, self.n_jobs)]
            took, left = time.time() - now, deadline - time.time()
            # At this pace, the next batch takes at most half of the time that is left.
            size = int(size * min(4, left / 2 / max(took, 1e-6)))
        return rows[: len(scores)], scores

    def _judges(self) -> list[Oddness]:
        saved = self._jury or [(self._model, self._oddness)]
        return [Oddness.from_state(model, state) for model, state in saved]

    def _ask(self, verdict: Callable[..., np.ndarray], X: Any) -> np.ndarray:
        """Run ``verdict(judges, values, dtype)`` over the chunks of X."""
        table = self._table(X)
        return self._model.map(partial(verdict, self._judges()), table, self.n_jobs)

    def score_samples(self, X: Any) -> np.ndarray:
        """Return how usual each row is. The lower, the more abnormal.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_features)
            Rows to score.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            At most 0. Down to about -4.6, a score is roughly the logarithm of a
            p-value. It keeps falling beyond, so it also ranks extreme rows.
        """
        return self._ask(_log_tails, X)

    def decision_function(self, X: Any) -> np.ndarray:
        """Return `score_samples` minus `offset_`.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_features)
            Rows to score.

        Returns
        -------
        decision : ndarray of shape (n_samples,)
            Negative for an outlier.
        """
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> np.ndarray:
        """Tell inliers from outliers.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_features)
            Rows to judge.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            1 for an inlier and -1 for an outlier.
        """
        return np.where(self.decision_function(X) < 0, -1, 1)

    def p_values(self, X: Any) -> np.ndarray:
        """Return the share of held-out rows that are at least as odd as each row.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_features)
            Rows that the detector did not train on.

        Returns
        -------
        p_values : ndarray of shape (n_samples,)
            About uniform for rows like the training rows. With ``n`` held-out
            rows, the least is ``1 / (n + 1)``. ``n`` is at most 2,000, or 250 for
            a row with several gaps in a wide table. It is lower if `max_time` ran
            out while the gaps of the held-out rows were being filled.
        """
        return self._ask(_p_values, X)

    def surprise(self, X: Any) -> np.ndarray:
        """Return how unexpected each cell is, given the rest of its row.

        It takes one pass of the model for each column.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_features)
            Rows to examine.

        Returns
        -------
        surprise : ndarray of shape (n_samples, n_features)
            The nats by which a cell's conditional density is below that of a
            typical cell of its column, under the model or among the row's nearest
            training rows, whichever is more. NaN for a missing cell.
        """
        check_is_fitted(self)
        if getattr(X, "shape", None) == (0, self.n_features_in_):
            # A selection of the flagged rows may well be empty.
            return np.empty(X.shape)
        oddness = Oddness.from_state(self._model, self._oddness)
        return self._model.map(oddness.surprise, self._table(X), self.n_jobs)

    def explain(self, X: Any, n_columns: int = 3) -> np.ndarray:
        """Name the columns of each row that have the highest `surprise`.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_features)
            Rows to examine.
        n_columns : int, default=3
            The most columns to name.

        Returns
        -------
        columns : ndarray of object of shape (n_samples, min(n_columns, n_features))
            Names, or positions for an array, the most surprising first. None
            follows the last observed cell.
        """
        COUNT.check("n_columns", n_columns)
        surprise = self.surprise(X)
        order = np.argsort(-surprise, axis=1, kind="stable")[:, :n_columns]
        order[np.isnan(np.take_along_axis(surprise, order, axis=1))] = -1
        return np.fromiter([*self._model.schema.names, None], dtype=object)[order]


def _log_tails(panel: list[Oddness], values: np.ndarray, _: Any) -> np.ndarray:
    return np.mean([judge.log_tails(values) for judge in panel], axis=0)


def _p_values(panel: list[Oddness], values: np.ndarray, _: Any) -> np.ndarray:
    return p_values(judge.ranks(values) for judge in panel)


def _without_giants(problem: Problem) -> Problem:
    """Cap the heaviest rows and copies, which alone would show no spread of scores."""
    weights, groups = problem.data.weights.copy(), problem.groups
    totals = np.bincount(groups, weights[: len(groups)])
    most = np.sort(totals)[-1 - min(len(totals) // 3, _GIANTS)]
    weights[: len(groups)] *= np.minimum(1, most / totals)[groups]
    other = copy.copy(problem)
    other.data = problem.data._replace(weights=weights)
    return other


def _held_out(problem: Problem, model: TableModel) -> HeldOut:
    data = problem.data._replace(labels=np.zeros(len(problem.data.folds), int))
    if not data.validates:
        # Only copies of one row leave nothing to hold out.
        data = data._replace(folds=np.full_like(data.folds, VALIDATE))
    return draw_held_out(
        problem.source, data, model.bijection.n_members, problem.random
    )


def _fit_oddness(problem: Problem, juror: Juror, time_share: float) -> dict[str, Any]:
    model, seen, held_out, random = juror
    size = min(_SAMPLE_ROWS, _SAMPLE_CELLS // problem.shape.n_columns)
    index = resample(seen, problem.data.weights, random, size)
    tables = [problem.source.values(index), held_out.values]
    sample, completed = _complete(model, tables, random, problem.deadline(time_share))
    held_out = held_out.take(slice(len(completed)))._replace(values=completed)
    return Oddness.of(model, sample, held_out).to_state()


def _complete(
    model: TableModel,
    tables: list[np.ndarray],
    random: np.random.Generator,
    deadline: float | None,
) -> list[np.ndarray]:
    """Draw the missing cells, alike in copies of a row, so that they stay copies.

    The tables advance together, and end where they are at the deadline.
    """
    values = np.concatenate(tables)
    hashes = column_hashes(values).sum(1)
    _, first, copy = np.unique(hashes, return_index=True, return_inverse=True)
    distinct, lengths = values[first], list(map(len, tables))
    copies = np.split(copy, np.cumsum(lengths)[:-1])
    end, step = 0, max(lengths) if deadline is None else _COMPLETED_BATCH
    while end < max(lengths):
        end += step
        batch = np.unique(np.concatenate([rows[end - step : end] for rows in copies]))
        distinct[batch] = draw_missing(model, distinct[batch], random, _CANDIDATES)
        if deadline is not None and time.time() > deadline and np.isnan(distinct).any():
            break
    return [distinct[rows[:end]] for rows in copies]
