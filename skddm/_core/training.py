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
from .objective import objective
from .optimizer import Soap
from .stopping import Keeper

_BLOCK_VALUES = 2**23
_WARM_UP_STEPS = 10
# The learning rate falls to zero over this last share of the plan.
_DECAY_SHARE = 0.6


@dataclass(frozen=True)
class Plan:
    """How to train. A round is ``round_steps`` steps and then one validation.

    With a ``patience`` of None, nothing is validated and the last round is kept.
    ``deadline`` is a value of `time.time`, since it crosses processes.
    """

    n_rounds: int
    round_steps: int
    batch_size: int
    learning_rate: float
    dropout: float
    weight_decay: float
    mask_fraction: float
    patience: int | None
    deadline: float | None
    seed: int
    lenient: bool = False


class Outcome(NamedTuple):
    """The kept parameters, and for each round and member the mean objective.

    The curves are NaN once a member has stopped, and ``validation`` is NaN
    throughout if there are no held-out rows.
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
        keepers = [
            Keeper(
                model,
                {name: value[i : i + 1] for name, value in run.average.items()},
                data,
                member,
                Batches(model, data, plan.seed + 1),
                plan.patience if data.validates else None,
                plan.lenient,
            )
            for i, member in enumerate(members)
        ]
        training: list[np.ndarray] = []
        validation: list[list[float]] = []
        floor = None
        while any(active := [k.active for k in keepers]) and (
            run.progress < 1 or not training
        ):
            scores, began = run.round(), time.time()
            # Divergence leaves no batch of a round near the untrained model.
            floor = scores[0] - model.n_columns if floor is None else floor
            collapsed = (~(scores[len(scores) // 2 :].max(0) > floor)).tolist()
            training.append(np.where(active, scores.mean(0), np.nan))
            epochs = (
                (len(validation) + 1)
                * plan.round_steps
                * plan.batch_size
                / len(data.folds)
            )
            validation.append(
                [k.update(c, epochs) for k, c in zip(keepers, collapsed, strict=True)]
            )
            run.reserve = time.time() - began
            stalled = not any(k.active for k in keepers)
            if stalled and plan.deadline is not None and run.cool_down():
                for keeper in keepers:
                    keeper.resume()
            if report is not None:
                report(min(run.progress, 1.0))
        kept = [keeper.result(plan.mask_fraction) for keeper in keepers]
        return Outcome(
            to_arrays({name: torch.cat([k[name] for k in kept]) for name in kept[0]}),
            np.array(training),
            np.array(validation),
            stalled=not any(active) or run.cooling is not None,
            diverged=any(keeper.diverged for keeper in keepers),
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
        self._batches = Batches(model, data, plan.seed)
        self._members = as_tensor(members, model.device)[:, None]
        self._dropout = _Dropout(plan, members) if plan.dropout else None
        self._steps, self._began = 0, time.time()
        #: Seconds to leave before the deadline, for the last validation.
        self.reserve = 0.0
        #: The step and the progress at which `cool_down` began.
        self.cooling: tuple[int, float] | None = None

    def cool_down(self) -> bool:
        """End the plan within half as many steps again; tell if that is news.

        A long budget stalls while the learning rate is still high, and its fall
        holds much of the gain.
        """
        if self.cooling is not None or self.progress >= 1:
            return False
        self.cooling = self._steps, max(self.progress, 1 - _DECAY_SHARE)
        return True

    @property
    def progress(self) -> float:
        plan = self._plan
        progress = self._steps / (plan.n_rounds * plan.round_steps)
        if self.cooling is not None:
            step, start = self.cooling
            progress = max(progress, start + (1 - start) * 2 * (self._steps / step - 1))
        if plan.deadline is None:
            return progress
        budget = plan.deadline - self.reserve - self._began
        return (
            max(progress, (time.time() - self._began) / budget) if budget > 0 else 1.0
        )

    def round(self) -> np.ndarray:
        """Take one round of steps, and return their objectives, (steps, members)."""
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
        return torch.stack(scores).cpu().numpy()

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
