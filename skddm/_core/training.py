"""Train a group of members, and keep the best of each."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .batches import Batches, Block, TrainingSet
from .bijection import Bijection, to_arrays
from .data import as_tensor, isolated, spans
from .network import Parameters
from .objective import objective
from .optimizer import Soap

_BLOCK_VALUES = 2**23
_WARM_UP_STEPS = 10
# The learning rate falls to zero over this last share of the plan.
_DECAY_SHARE = 0.6


@dataclass(frozen=True)
class Plan:
    """How to train. A round is ``round_steps`` steps and then one validation.

    ``deadline`` is a value of `time.time`, since it crosses processes.
    """

    n_rounds: int
    round_steps: int
    batch_size: int
    learning_rate: float
    dropout: float
    weight_decay: float
    mask_fraction: float
    n_rivals: int
    patience: int
    deadline: float | None
    seed: int


class Outcome(NamedTuple):
    """The kept parameters, and for each round and member the mean objective.

    The curves start with the untrained model. They are NaN once a member has
    stopped, and ``validation`` is NaN throughout if there are no held-out rows.
    """

    parameters: dict[str, np.ndarray]
    training: np.ndarray
    validation: np.ndarray
    stalled: bool
    diverged: bool


def train(
    model: Bijection,
    data: TrainingSet,
    members: list[int],
    plan: Plan,
    report: Callable[[float], object] | None = None,
) -> Outcome:
    """Train some members. What each becomes does not depend on the others.

    ``report`` gets the share of the plan done, after each round.
    """
    with isolated(model.device, gradients=True):
        run = _Run(model, data, members, plan)
        keeper = _Keeper(model, data, members, plan, run.average)
        training = [np.full(len(members), np.nan)]
        while run.progress < 1 and keeper.active.any():
            training.append(np.where(keeper.active, run.round(), np.nan))
            keeper.update(run.average)
            run.reserve = keeper.seconds
            if report is not None:
                report(min(run.progress, 1.0))
        return Outcome(
            keeper.parameters(),
            np.array(training),
            np.array(keeper.curve),
            stalled=not keeper.active.any(),
            diverged=keeper.diverged,
        )


class _Run:
    """The steps of training, and the running average of the parameters."""

    def __init__(
        self, model: Bijection, data: TrainingSet, members: list[int], plan: Plan
    ) -> None:
        self._model, self._plan = model, plan
        start = {
            name: p[members] for name, p in model.parameters(torch.float32).items()
        }
        self._optimizer = Soap(start, model.masks(), plan.weight_decay)
        self._average = self._optimizer.flat.clone()
        self.average = self._optimizer.views(self._average)
        self._batches = Batches(model, data, plan.n_rivals, plan.seed)
        self._members = as_tensor(members, model.device)[:, None]
        self._dropout = _Dropout(plan, members) if plan.dropout else None
        self._steps, self._began = 0, time.time()
        #: Seconds to leave before the deadline, for the last validation.
        self.reserve = 0.0

    @property
    def progress(self) -> float:
        plan = self._plan
        progress = self._steps / (plan.n_rounds * plan.round_steps)
        if plan.deadline is None:
            return progress
        budget = plan.deadline - self.reserve - self._began
        return (
            max(progress, (time.time() - self._began) / budget) if budget > 0 else 1.0
        )

    def round(self) -> np.ndarray:
        """Take the steps of one round, and return each member's mean objective."""
        plan, scores = self._plan, []
        step_values = plan.batch_size * self._batches.copies * self._model.row_size
        for steps in spans(plan.round_steps, max(1, _BLOCK_VALUES // step_values)):
            size = (steps.stop - steps.start) * plan.batch_size
            block = self._batches.draw(size, plan.mask_fraction)
            for rows in spans(size, plan.batch_size):
                scores.append(self._step(block.part(rows)))
                if self.progress >= 1:
                    break
            if self.progress >= 1:
                break
        return torch.stack(scores).mean(0).cpu().numpy()

    def _step(self, block: Block) -> Tensor:
        scores = objective(
            self._model, self._optimizer.parameters, block, self._dropout
        )
        used = (block.folds != self._members).float()
        mean = (scores * used).sum(1) / used.sum(1).clamp(min=1)
        rate = min(
            (self._steps + 1) / _WARM_UP_STEPS,
            1.0,
            max(0.02, (1 - self.progress) / _DECAY_SHARE),
        )
        self._optimizer.step(-mean.sum(), self._plan.learning_rate * rate)
        self._steps += 1
        self._average.lerp_(
            self._optimizer.flat, max(1 / (1 + self._steps / 10), 0.005)
        )
        return mean.detach()


class _Dropout:
    """Dropout from a pool of masks drawn once, which is ten times cheaper."""

    def __init__(self, plan: Plan, members: list[int]) -> None:
        self._rate, self._seeds = plan.dropout, [(plan.seed, m) for m in members]
        self._random = np.random.default_rng(plan.seed)
        self._pool = torch.zeros(0, 0)

    def __call__(self, x: Tensor) -> Tensor:
        size = x[0].numel()
        if self._pool.shape[1] < 2 * size:
            draws = [
                np.random.default_rng(seed).random(2 * size) for seed in self._seeds
            ]
            pool = (np.array(draws) >= self._rate) / (1 - self._rate)
            self._pool = as_tensor(pool, x.device, x.dtype)
        start = self._random.integers(size)
        return x * self._pool[:, start : start + size].view_as(x)


class _Keeper:
    """Scores each member on its held-out rows, and remembers its best round."""

    def __init__(
        self,
        model: Bijection,
        data: TrainingSet,
        members: list[int],
        plan: Plan,
        start: Parameters,
    ) -> None:
        self._model, self._patience = model, plan.patience
        self._first = {name: p.clone() for name, p in start.items()}
        self._best = {name: p.clone() for name, p in start.items()}
        self._blocks, self._weights = [], []
        for member in members:
            batches = Batches(model, data, plan.n_rivals, plan.seed + 1)
            rows = data.held_out(member)
            parts = spans(len(rows), max(1, model.chunk_size // batches.copies))
            self._blocks.append([batches.block(rows[part]) for part in parts])
            self._weights.append(data.weights[rows] / data.weights[rows].sum())
        self._first_rows = [self._score(i, start) for i in range(len(members))]
        self._best_rows = list(self._first_rows)
        self.best_scores = np.array(
            [self._mean(i, r) for i, r in enumerate(self._best_rows)]
        )
        self.curve = [self.best_scores.copy()]
        self._waited = np.zeros(len(members), int)
        self.diverged, self.seconds = False, 0.0

    @property
    def active(self) -> np.ndarray:
        return self._waited < self._patience

    def _score(self, i: int, parameters: Parameters) -> np.ndarray:
        member = {name: p[i : i + 1] for name, p in parameters.items()}
        with torch.no_grad():
            scores = [objective(self._model, member, b)[0] for b in self._blocks[i]]
        return torch.cat(scores).double().cpu().numpy() if scores else np.zeros(0)

    def _mean(self, i: int, rows: np.ndarray) -> float:
        return float(self._weights[i] @ rows) if len(rows) else np.nan

    def update(self, parameters: Parameters) -> None:
        began, scores = time.time(), np.full(len(self._waited), np.nan)
        for i in np.flatnonzero(self.active).tolist():
            rows = self._score(i, parameters)
            scores[i] = self._mean(i, rows)
            self._waited[i] += 1
            if scores[i] > self.best_scores[i] or not len(rows):
                self.best_scores[i], self._best_rows[i], self._waited[i] = (
                    scores[i],
                    rows,
                    0,
                )
                for name, best in self._best.items():
                    best[i] = parameters[name][i]
            else:
                # Overfitting spoils a few rows; divergence spoils most.
                loss = np.median(self._first_rows[i] - rows) / self._model.n_columns
                self.diverged |= not (loss < 2 and np.isfinite(scores[i]))
        self.curve.append(scores)
        self.seconds = time.time() - began

    def parameters(self) -> dict[str, np.ndarray]:
        """Return each member's best, or its start if chance explains the gain."""
        for i, weights in enumerate(self._weights):
            gains = self._best_rows[i] - self._first_rows[i]
            gain = weights @ gains
            if gain < np.sqrt(weights**2 @ (gains - gain) ** 2) or 0 < len(gains) < 4:
                for name, best in self._best.items():
                    best[i] = self._first[name][i]
        return to_arrays(self._best)
