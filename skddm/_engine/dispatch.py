"""Train a bijection's members in groups, through joblib."""

from dataclasses import replace

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from tqdm.auto import tqdm

from .._core.batches import TrainingSet
from .._core.bijection import Bijection
from .._core.training import Outcome, Plan, train
from .history import History, mean_curve
from .parameters import SharedParameters


def train_members(
    bijection: Bijection,
    data: TrainingSet,
    plan: Plan,
    parameters: SharedParameters,
    in_threads: bool,
) -> tuple[Bijection, History]:
    """Follow ``plan`` for at most ``max_iter`` rounds."""
    capped = plan.n_rounds > parameters.max_iter
    plan = replace(plan, n_rounds=min(plan.n_rounds, parameters.max_iter))
    n_groups = min(effective_n_jobs(parameters.n_jobs), bijection.n_members)
    groups = np.array_split(np.arange(bijection.n_members), n_groups)
    show = bool(parameters.verbose)
    outcomes = Parallel(n_groups, prefer="threads" if in_threads else None)(
        delayed(_train_group)(bijection, data, group.tolist(), plan, show and not i)
        for i, group in enumerate(groups)
    )
    trained = {
        name: np.concatenate([outcome.parameters[name] for outcome in outcomes])
        for name in outcomes[0].parameters
    }
    training = mean_curve([outcome.training for outcome in outcomes])
    stalled = all(outcome.stalled for outcome in outcomes)
    finished = len(training) == plan.n_rounds
    diverged = any(outcome.diverged for outcome in outcomes)
    return bijection.with_parameters(trained), History(
        training,
        mean_curve([outcome.validation for outcome in outcomes]),
        converged=(stalled or (finished and not capped)) and not diverged,
        cut_by_max_iter=capped and finished and not stalled,
        diverged=diverged,
    )


def _train_group(
    bijection: Bijection, data: TrainingSet, members: list[int], plan: Plan, show: bool
) -> Outcome:
    if not show:
        return train(bijection, data, members, plan)
    layout = "Training {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    with tqdm(total=1.0, bar_format=layout) as bar:
        outcome = train(bijection, data, members, plan, lambda p: bar.update(p - bar.n))
        bar.update(1.0 - bar.n)
    return outcome
