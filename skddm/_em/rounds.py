"""EM for a mixture of deep densities, held near its start."""

import math
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from .._columns import Table
from .._engine import defaults
from .._engine.history import History, mean_history
from .._engine.joint import log_posterior
from .._engine.orders import Orders, start_orders
from .._engine.problem import Problem
from .._engine.temperature import training_temperature
from .confidence import Beliefs, Supervision
from .labels import UNLABELLED
from .start import first_responsibilities

# The length of the first M step and of each later one, against a density's fit.
_FIRST_EFFORT, _LATER_EFFORT = 0.7, 0.25
# The shares of the remaining time that go to an M step that may not be the last,
# and to a model of the labelled rows alone.
_STEP_TIME, _PILOT_TIME = 0.75, 0.3
# The most of the remaining time that an E step may take.
_SCORING_TIME = 0.5
# Scoring is timed on this many rows x components.
_PROBE = 2000
# The temperature is found on about this many.
_CALIBRATED_SCORES = 100_000
# Missed labels overrule a fitted model beyond the first number, plus the second times
# the vote's error rate: where classes overlap, a good model misses some.
_FEW_MISSES, _MISSES_BY_CHANCE = 1.5, 4.0

type _Rows = np.ndarray | slice
_ALL = slice(None)


class Settings(NamedTuple):
    """The parameters of `DDMMixture` that steer EM."""

    max_em_iter: int
    tol: float
    anchor: float
    foreign_weight: float | str
    unlabelled_weight: float


class Run(NamedTuple):
    """The outcome of EM from one start. ``posterior`` respects the labels."""

    orders: Orders
    weights: np.ndarray
    objective: np.ndarray
    history: History
    settled: bool
    posterior: np.ndarray
    #: What runs are compared by.
    merit: float
    #: What calibrates the probabilities of the classes.
    temperature: float


class _Start(NamedTuple):
    #: Each order's problem, whose data know what its start was fitted on.
    folds: tuple[Problem, ...]
    orders: Orders
    shares: np.ndarray
    #: The share of the guessed classes that is expected to be wrong.
    error: float


def _allowed(codes: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Mark the components that each row may belong to, as (rows, components)."""
    return (codes[:, None] == owners) | (codes[:, None] == UNLABELLED)


def _log_evidence(joint: np.ndarray, possible: np.ndarray) -> np.ndarray:
    """Return log p(x, y) for a labelled row, and log p(x) for another."""
    return logsumexp(np.where(possible, joint, -np.inf), axis=1)


@dataclass
class EM:
    """One run. ``codes`` are the rows' classes, and ``owners`` the components'.

    It may last until the share ``time_share`` of ``max_time`` has passed.
    """

    problem: Problem
    settings: Settings
    codes: np.ndarray
    owners: np.ndarray
    time_share: float
    n_orders: int = 1

    def __post_init__(self) -> None:
        self._allowed = _allowed(self.codes, self.owners)
        self._labelled = self.codes != UNLABELLED
        factors = np.where(self._labelled, 1.0, self.settings.unlabelled_weight)
        self._factors = factors / np.average(factors, weights=self.problem.data.weights)
        self._row_weights = self._factors * self.problem.data.weights

    def run(self, previous: tuple[Orders, np.ndarray] | None = None) -> Run:
        """Start afresh, or from a fitted model and its components' weights."""
        folds, orders, start, error = (
            self._resume(*previous) if previous else self._begin()
        )
        settings, (rows, reserve) = self.settings, self._plan_scoring(orders)
        shares, objective, histories = start, [], []
        for step in range(settings.max_em_iter):
            weights = self._row_weights @ shares + 1e-9
            weights /= weights.sum()
            orders, history = self._maximise(folds, orders, shares, step, reserve)
            # A row that there is no time to score keeps its responsibilities.
            scores, posterior = self._scores(orders, rows), shares.copy()
            posterior[rows] = self._posterior(scores, weights, rows)
            evidence = _log_evidence(scores + np.log(weights), self._allowed[rows])
            objective.append(self._mean(evidence, rows))
            histories.append(history)
            before, shares = shares, posterior + settings.anchor * (start - posterior)
            moved = np.abs(shares - before)[rows].sum(axis=1) / 2
            settled = self._mean(moved, rows) <= settings.tol
            if settled or self._seconds_left() < 3 * reserve:
                break
        history, merit = _joined(histories), self._merit(evidence, rows)
        return Run(
            orders,
            weights,
            np.array(objective),
            history,
            settled,
            posterior,
            merit,
            self._temperature(scores, weights, rows, error),
        )

    def _temperature(
        self, scores: np.ndarray, weights: np.ndarray, rows: _Rows, error: float
    ) -> float:
        some = slice(None, None, 1 + scores.size // _CALIBRATED_SCORES)
        supervision = Supervision(
            n_labels=int(self._labelled.sum()),
            share=self._mean(self._labelled, _ALL),
            error=error,
            contrasted=bool(self.settings.foreign_weight),
        )
        return supervision.temperature(
            Beliefs.of(scores[some], weights, self.owners),
            self.problem.data.weights[rows][some],
            self.problem.shape.n_columns,
        )

    def _merit(self, evidence: np.ndarray, rows: _Rows) -> float:
        """Return the objective; under ``max_time``, on rows that every run scores."""
        if self.problem.parameters.max_time is None:
            return self._mean(evidence, rows)
        shared = self._some_rows(self._probe_size())
        places = np.arange(len(self.codes))[rows].searchsorted(shared)
        return self._mean(evidence[places], shared)

    def _guess(self) -> tuple[np.ndarray, float]:
        shares, error = first_responsibilities(
            self.problem, self.codes, self.owners, self._pilot, self._seconds_left()
        )
        shares = shares.clip(min=1e-12) * self._allowed
        return shares / shares.sum(axis=1, keepdims=True), error

    def _begin(self) -> _Start:
        shares, error = self._guess()
        weighted = self._factors[:, None] * shares
        starts = start_orders(self.problem, self.n_orders, weighted, len(self.owners))
        folds, models = zip(*starts, strict=True)
        for fold in folds:
            fold.data = fold.data._replace(own=fold.own_by_class(weighted).squeeze())
        return _Start(folds, Orders(models), shares, error)

    def _pilot(self, rows: np.ndarray) -> np.ndarray | None:
        """Return some rows' log posterior by a model of the labelled rows alone.

        It reads the columns as the whole model does. Without the time, return None.
        """
        whole, codes = self.problem, self.codes[self._labelled]
        n_classes = self.owners.max() + 1
        shape = whole.shape._replace(n_rows=len(codes))
        untrained = whole.start(**defaults.settings(whole.parameters, shape))
        seconds = self._scoring_seconds(Orders([untrained]))
        scoring = seconds * n_classes * len(rows) / len(self.codes)
        if scoring > _SCORING_TIME * _PILOT_TIME * self._seconds_left():
            return None
        problem = Problem(
            whole.parameters,
            self._table(),
            whole.data.weights * self._labelled,
            strata=self.codes,
            previous=untrained,
        )
        problem.random, problem.began = whole.random, whole.began
        time_share = self._part_of_time(_PILOT_TIME) - self._share_of_time(scoring)
        run = EM(problem, self.settings, codes, np.arange(n_classes), time_share).run()
        return log_posterior(self._scores(run.orders, rows), np.log(run.weights))

    def _resume(self, fitted: Orders, weights: np.ndarray) -> _Start:
        folds, models = zip(*fitted.continued(self.problem), strict=True)
        for fold in folds:
            fold.data = fold.data._replace(own=np.zeros_like(fold.data.own))
        orders, error = Orders(models), 0.0
        shares = self._posterior(scores := self._scores(orders), weights)
        if self._labelled.any():
            # The labels may have changed, and only a fresh vote can be tested on them.
            guesses, error = self._guess()
            rows = self._outvoted(scores + np.log(weights), guesses, error)
            # There the model only divides each class among its components.
            siblings, own = self.owners[:, None] == self.owners, shares[rows] + 1e-12
            shares[rows] = own * (guesses[rows] @ siblings) / (own @ siblings)
        return _Start(folds, orders, shares, error)

    def _outvoted(
        self, joint: np.ndarray, guesses: np.ndarray, error: float
    ) -> np.ndarray:
        """Mark the rows on which the vote knows better than a fitted model.

        That is all, if the model errs on the labels clearly more than the vote would.
        Otherwise it is those that the two dispute just as they do a few missed labels.
        """
        named, voted = (self.owners[each.argmax(axis=1)] for each in (joint, guesses))
        labelled, disputes = self._labelled, named * len(self.owners) + voted
        missed, weights = (named != self.codes)[labelled], self._row_weights[labelled]
        worse = self._mean(missed, labelled) > error + math.sqrt(error / len(missed))
        counts = np.bincount(
            disputes[labelled], missed * weights / weights.mean(), len(self.owners) ** 2
        )
        return worse | (counts[disputes] > _FEW_MISSES + _MISSES_BY_CHANCE * error)

    def _maximise(
        self,
        folds: tuple[Problem, ...],
        orders: Orders,
        shares: np.ndarray,
        step: int,
        reserve: float,
    ) -> tuple[Orders, History]:
        settings = self.settings
        changes: dict[str, Any] = {"labels": shares, "weights": self._row_weights}
        # With labels, the M step is a classifier's training on soft labels.
        guided, weight = bool(self._labelled.any()), settings.foreign_weight
        if weight == "auto":
            weight = 1.5 if guided else 0.2
        if weight and len(self.owners) > 1:
            changes["foreign"] = np.full(len(self.codes), float(weight))
        if guided:
            changes["temperature"] = training_temperature(self.problem.shape.n_columns)
        free = self._allowed.sum() > len(self.codes) and settings.anchor < 1
        last = not free or step + 1 == settings.max_em_iter
        parts = np.linspace(0, 1.0 if last else _STEP_TIME, len(folds) + 1)[1:]
        ends = [self._part_of_time(part, reserve) for part in parts.tolist()]
        trained = [
            fold.train(
                model,
                fold.data._replace(**changes),
                effort=_LATER_EFFORT if step else _FIRST_EFFORT if free else 1.0,
                time_share=end,
                lenient=guided,
            )
            for fold, model, end in zip(folds, orders.models, ends, strict=True)
        ]
        models, histories = zip(*trained, strict=True)
        return Orders(models), mean_history(histories)

    def _posterior(
        self, scores: np.ndarray, weights: np.ndarray, rows: _Rows = _ALL
    ) -> np.ndarray:
        log_priors = np.where(self._allowed[rows], np.log(weights), -np.inf)
        return np.exp(log_posterior(scores, log_priors))

    def _mean(self, values: np.ndarray, rows: _Rows) -> float:
        return float(np.average(values, weights=self._row_weights[rows]))

    def _table(self) -> Table:
        source = self.problem.source
        return source.table if source.rows is None else source.table[source.rows]

    def _scores(self, orders: Orders, rows: _Rows = _ALL) -> np.ndarray:
        table, n_jobs = self._table()[rows], self.problem.parameters.n_jobs
        return orders.models[0].map(orders.class_scores, table, n_jobs)

    def _scoring_seconds(self, orders: Orders) -> float:
        """Estimate how long all rows take to score, if time is limited."""
        if self.problem.parameters.max_time is None:
            return 0.0
        began, n_rows = time.time(), self._probe_size()
        self._scores(orders, slice(n_rows))
        return (time.time() - began) * len(self.codes) / n_rows

    def _probe_size(self) -> int:
        return min(len(self.codes), math.ceil(_PROBE / len(self.owners)))

    def _plan_scoring(self, orders: Orders) -> tuple[_Rows, float]:
        """Return the rows that an E step has the time for, and its seconds."""
        seconds, n_rows = self._scoring_seconds(orders), len(self.codes)
        if seconds <= (most := _SCORING_TIME * max(self._seconds_left(), 0.0)):
            return _ALL, seconds
        size = max(int(n_rows * most / seconds), self._probe_size())
        return self._some_rows(size), seconds * size / n_rows

    def _some_rows(self, size: int) -> np.ndarray:
        random = np.random.default_rng(self.problem.settings["fold_seed"])
        return np.sort(random.permutation(len(self.codes))[:size])

    def _seconds_left(self) -> float:
        deadline = self.problem.deadline(self.time_share)
        return math.inf if deadline is None else deadline - time.time()

    def _part_of_time(self, part: float, reserve: float = 0.0) -> float:
        """Return the share of ``max_time`` at which a part of the rest is spent."""
        if math.isinf(left := self._seconds_left()):
            return self.time_share
        kept = reserve + (1 - part) * max(left - reserve, 0.0)
        return self.time_share - self._share_of_time(kept)

    def _share_of_time(self, seconds: float) -> float:
        return seconds / (self.problem.parameters.max_time or math.inf)


def _joined(histories: list[History]) -> History:
    return History(
        np.concatenate([history.training for history in histories]),
        np.concatenate([history.validation for history in histories]),
        converged=all(history.converged for history in histories),
        cut_by_max_iter=any(history.cut_by_max_iter for history in histories),
        diverged=any(history.diverged for history in histories),
    )
