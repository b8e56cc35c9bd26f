"""EM for a mixture of deep densities, held near its start."""

import math
import time
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from .._core.batches import TrainingSet
from .._engine.joint import log_posterior
from .._engine.model import TableModel
from .._engine.problem import History, Problem
from .labels import UNLABELLED
from .start import first_responsibilities

# The length of the first M step and of each later one, against a density's fit.
_FIRST_EFFORT, _LATER_EFFORT = 0.7, 0.25
# The share of the remaining time that an M step may take, unless it is the last.
_STEP_TIME = 0.6


class Settings(NamedTuple):
    """The parameters of `DDMMixture` that steer EM."""

    max_em_iter: int
    tol: float
    anchor: float
    foreign_weight: float
    unlabelled_weight: float


class Run(NamedTuple):
    """The outcome of EM from one start."""

    model: TableModel
    weights: np.ndarray
    objective: np.ndarray
    history: History
    settled: bool
    posterior: np.ndarray


def allowed(codes: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Mark the components that each row may belong to, as (rows, components)."""
    return (codes[:, None] == owners) | (codes[:, None] == UNLABELLED)


def log_evidence(joint: np.ndarray, possible: np.ndarray) -> np.ndarray:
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
        self._allowed = allowed(self.codes, self.owners)
        self._row_weights = self.problem.data.weights.copy()
        if (labelled := self.codes != UNLABELLED).any():
            self._row_weights[~labelled] *= self.settings.unlabelled_weight
        self._row_weights /= self._row_weights.mean()

    def run(self, previous: tuple[TableModel, np.ndarray] | None = None) -> Run:
        """Start afresh, or from a fitted model and its components' weights."""
        model, start, data = self._resume(*previous) if previous else self._begin()
        shares, objective, histories = start, [], []
        reserve = self._scoring_seconds(model)
        for step in range(self.settings.max_em_iter):
            weights = self._row_weights @ shares + 1e-9
            weights /= weights.sum()
            model, history = self._maximise(model, data, shares, step, reserve)
            scores = self._scores(model)
            evidence = log_evidence(scores + np.log(weights), self._allowed)
            objective.append(np.average(evidence, weights=self._row_weights))
            histories.append(history)
            before, shares = shares, self._expect(scores, weights, start)
            moved = np.abs(shares - before).sum(axis=1) / 2
            settled = np.average(moved, weights=self._row_weights) <= self.settings.tol
            if settled or self._seconds_left() < 3 * reserve:
                break
        posterior = np.exp(log_posterior(scores, np.log(weights)))
        return Run(
            model, weights, np.array(objective), _joined(histories), settled, posterior
        )

    def _begin(self) -> tuple[TableModel, np.ndarray, TrainingSet]:
        problem = self.problem
        shares = self._within_labels(
            first_responsibilities(
                problem, self.codes, self.owners, self._seconds_left()
            )
        )
        factors = (self._row_weights / problem.data.weights)[:, None]
        own = problem.data.own[:, None] * factors * shares
        model = problem.start(factors * shares, len(self.owners))
        return model, shares, problem.data._replace(own=own.squeeze())

    def _resume(
        self, model: TableModel, weights: np.ndarray
    ) -> tuple[TableModel, np.ndarray, TrainingSet]:
        data = self.problem.data
        shares = self._posterior(self._scores(model), weights)
        return model, shares, data._replace(own=np.zeros_like(data.own))

    def _maximise(
        self,
        model: TableModel,
        data: TrainingSet,
        shares: np.ndarray,
        step: int,
        reserve: float,
    ) -> tuple[TableModel, History]:
        settings, foreign = self.settings, None
        if settings.foreign_weight and len(self.owners) > 1:
            foreign = np.full(len(shares), float(settings.foreign_weight))
        time_share = self.time_share
        if (budget := self.problem.parameters.max_time) is not None:
            last = step + 1 == settings.max_em_iter or not self._can_move()
            spare = self._seconds_left() - reserve
            time_share -= (reserve + (0 if last else 1 - _STEP_TIME) * spare) / budget
        return self.problem.train(
            model,
            data._replace(labels=shares, foreign=foreign, weights=self._row_weights),
            effort=(_LATER_EFFORT if step else _FIRST_EFFORT)
            if self._can_move()
            else 1,
            time_share=time_share,
        )

    def _can_move(self) -> bool:
        return bool(self._allowed.sum(axis=1).max() > 1) and self.settings.anchor < 1

    def _expect(
        self, scores: np.ndarray, weights: np.ndarray, start: np.ndarray
    ) -> np.ndarray:
        anchor = self.settings.anchor
        return anchor * start + (1 - anchor) * self._posterior(scores, weights)

    def _posterior(self, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
        log_priors = np.where(self._allowed, np.log(weights), -np.inf)
        return np.exp(log_posterior(scores, log_priors))

    def _within_labels(self, shares: np.ndarray) -> np.ndarray:
        shares = (shares + 1e-12) * self._allowed
        return shares / shares.sum(axis=1, keepdims=True)

    def _scores(self, model: TableModel, n_rows: int | None = None) -> np.ndarray:
        source = self.problem.source
        table = source.table if source.rows is None else source.table[source.rows]
        function = partial(TableModel.class_scores, model)
        return model.map(function, table[:n_rows], self.problem.parameters.n_jobs)

    def _scoring_seconds(self, model: TableModel) -> float:
        """Estimate the length of an E step, if time is limited."""
        if self.problem.parameters.max_time is None:
            return 0.0
        began, n_rows = time.time(), min(len(self.codes), 1000)
        self._scores(model, n_rows)
        return (time.time() - began) * len(self.codes) / n_rows

    def _seconds_left(self) -> float:
        deadline = self.problem.deadline(self.time_share)
        return math.inf if deadline is None else deadline - time.time()


def _joined(histories: list[History]) -> History:
    return History(
        np.concatenate([history.training for history in histories]),
        np.concatenate([history.validation for history in histories]),
        converged=all(history.converged for history in histories),
        cut_by_max_iter=any(history.cut_by_max_iter for history in histories),
        diverged=any(history.diverged for history in histories),
    )
