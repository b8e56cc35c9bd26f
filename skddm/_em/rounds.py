"""EM for a mixture of deep densities, held near its start."""

import math
import time
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from .._columns import Table
from .._core.batches import TrainingSet
from .._engine import defaults
from .._engine.history import History
from .._engine.joint import log_posterior
from .._engine.model import TableModel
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

_Rows = np.ndarray | slice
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

    model: TableModel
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
    model: TableModel
    shares: np.ndarray
    data: TrainingSet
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

    def __post_init__(self) -> None:
        self._allowed = _allowed(self.codes, self.owners)
        self._labelled = self.codes != UNLABELLED
        factors = np.where(self._labelled, 1.0, self.settings.unlabelled_weight)
        self._factors = factors / np.average(factors, weights=self.problem.data.weights)
        self._row_weights = self._factors * self.problem.data.weights

    def run(self, previous: tuple[TableModel, np.ndarray] | None = None) -> Run:
        """Start afresh, or from a fitted model and its components' weights."""
        model, start, data, error = (
            self._resume(*previous) if previous else self._begin()
        )
        settings, (rows, reserve) = self.settings, self._plan_scoring(model)
        shares, objective, histories = start, [], []
        for step in range(settings.max_em_iter):
            weights = self._row_weights @ shares + 1e-9
            weights /= weights.sum()
            data = data._replace(labels=shares)
            model, history = self._maximise(model, data, step, reserve)
            # A row that there is no time to score keeps its responsibilities.
            scores, posterior = self._scores(model, rows), shares.copy()
            posterior[rows] = self._posterior(scores, weights, rows)
            evidence = _log_evidence(scores + np.log(weights), self._allowed[rows])
            objective.append(self._mean(evidence, rows))
            histories.append(history)
            before, shares = shares, posterior + settings.anchor * (start - posterior)
            moved = np.abs(shares - before)[rows].sum(axis=1) / 2
            settled = self._mean(moved, rows) <= settings.tol
            if settled or self._seconds_left() < 3 * reserve:
                break
        history, merit = _joined(histories), self._merit(model, evidence, rows)
        return Run(
            model,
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

    def _merit(self, model: TableModel, evidence: np.ndarray, rows: _Rows) -> float:
        """Return the objective; under ``max_time``, on rows that every run scores."""
        if self.problem.parameters.max_time is None:
            return self._mean(evidence, rows)
        shared = self._some_rows(self._probe_size(model))
        places = np.arange(len(self.codes))[rows].searchsorted(shared)
        return self._mean(evidence[places], shared)

    def _guess(self) -> tuple[np.ndarray, float]:
        shares, error = first_responsibilities(
            self.problem, self.codes, self.owners, self._pilot, self._seconds_left()
        )
        shares = shares.clip(min=1e-12) * self._allowed
        return shares / shares.sum(axis=1, keepdims=True), error

    def _begin(self) -> _Start:
        problem, (shares, error) = self.problem, self._guess()
        weighted = self._factors[:, None] * shares
        model = problem.start(weighted, len(self.owners))
        own = problem.own_by_class(weighted).squeeze()
        return _Start(model, shares, problem.data._replace(own=own), error)

    def _pilot(self, rows: np.ndarray) -> np.ndarray | None:
        """Return some rows' log posterior by a model of the labelled rows alone.

        It reads the columns as the whole model does. Without the time, return None.
        """
        whole, codes = self.problem, self.codes[self._labelled]
        n_classes = self.owners.max() + 1
        shape = whole.shape._replace(n_rows=len(codes))
        untrained = whole.start(**defaults.settings(whole.parameters, shape))
        scoring = (
            self._scoring_seconds(untrained) * n_classes * len(rows) / len(self.codes)
        )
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
        return log_posterior(self._scores(run.model, rows), np.log(run.weights))

    def _resume(self, model: TableModel, weights: np.ndarray) -> _Start:
        data, error = self.problem.data, 0.0
        shares = self._posterior(scores := self._scores(model), weights)
        if self._labelled.any():
            # The labels may have changed, and only a fresh vote can be tested on them.
            guesses, error = self._guess()
            rows = self._outvoted(scores + np.log(weights), guesses, error)
            # There the model only divides each class among its components.
            siblings, own = self.owners[:, None] == self.owners, shares[rows] + 1e-12
            shares[rows] = own * (guesses[rows] @ siblings) / (own @ siblings)
        return _Start(model, shares, data._replace(own=np.zeros_like(data.own)), error)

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
        self, model: TableModel, data: TrainingSet, step: int, reserve: float
    ) -> tuple[TableModel, History]:
        settings, foreign = self.settings, None
        # With labels, the M step is a classifier's training on soft labels.
        guided, weight = bool(self._labelled.any()), settings.foreign_weight
        if weight == "auto":
            weight = 1.5 if guided else 0.2
        if weight and len(self.owners) > 1:
            foreign = np.full(len(self.codes), float(weight))
        if guided:
            margin = training_temperature(self.problem.shape.n_columns)
            data = data._replace(temperature=margin)
        free = self._allowed.sum() > len(self.codes) and settings.anchor < 1
        last = not free or step + 1 == settings.max_em_iter
        return self.problem.train(
            model,
            data._replace(foreign=foreign, weights=self._row_weights),
            effort=_LATER_EFFORT if step else _FIRST_EFFORT if free else 1.0,
            time_share=self._part_of_time(1.0 if last else _STEP_TIME, reserve),
            lenient=guided,
        )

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

    def _scores(self, model: TableModel, rows: _Rows = _ALL) -> np.ndarray:
        function = partial(TableModel.class_scores, model)
        return model.map(function, self._table()[rows], self.problem.parameters.n_jobs)

    def _scoring_seconds(self, model: TableModel) -> float:
        """Estimate how long all rows take to score, if time is limited."""
        if self.problem.parameters.max_time is None:
            return 0.0
        began, n_rows = time.time(), self._probe_size(model)
        self._scores(model, slice(n_rows))
        return (time.time() - began) * len(self.codes) / n_rows

    def _probe_size(self, model: TableModel) -> int:
        return min(len(self.codes), math.ceil(_PROBE / model.bijection.n_classes))

    def _plan_scoring(self, model: TableModel) -> tuple[_Rows, float]:
        """Return the rows that an E step has the time for, and its seconds."""
        seconds, n_rows = self._scoring_seconds(model), len(self.codes)
        if seconds <= (most := _SCORING_TIME * max(self._seconds_left(), 0.0)):
            return _ALL, seconds
        size = max(int(n_rows * most / seconds), self._probe_size(model))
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
