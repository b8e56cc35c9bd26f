"""One fit: the rows, how their columns are read, and the training of a model."""

import time
from dataclasses import replace
from typing import Any

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from tqdm.auto import tqdm

from .._core.batches import TRAIN, VALIDATE, TrainingSet
from .._core.data import Axes, as_tensor, isolated, spans
from .._core.registry import BIJECTIONS
from .._core.training import Outcome, train
from . import defaults
from .checks import make_generator
from .folds import assign_folds, column_hashes, number_groups, repeats_are_chance
from .history import History, mean_curve
from .model import TableModel
from .parameters import SharedParameters
from .source import open_source

# Warps and Gaussians are fitted on at most this many cells.
_START_CELLS = 2**22
# Below this many cells, starting a worker process costs more than it saves.
_SMALL_CELLS = 200_000


class Problem:
    """The rows of one fit. Rows of zero weight are dropped before anything is read.

    Parameters
    ----------
    parameters : SharedParameters
        The estimator.
    X, sample_weight, X_val
        As given to ``fit``.
    strata : ndarray of shape (n_samples,), optional
        Each validation fold gets its share of every stratum.
    previous : TableModel, optional
        A model to continue: its reading of the columns, and its folds, are kept.

    Attributes
    ----------
    kept : ndarray or slice
        The rows of ``X`` that count. Labels passed to methods are for these.
    data : TrainingSet
        Their weights and folds, followed by those of ``X_val``.
    """

    data: TrainingSet

    def __init__(
        self,
        parameters: SharedParameters,
        X: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        strata: np.ndarray | None = None,
        previous: TableModel | None = None,
        provisional: bool = False,
    ) -> None:
        self.parameters, self.began = parameters, time.time()
        self.random = make_generator(parameters.random_state)
        self.source, weights = open_source(
            parameters, X, sample_weight, X_val, previous, provisional
        )
        self.kept = slice(None) if self.source.rows is None else self.source.rows
        self.shape = defaults.Shape(self.source.n_rows, len(self.source.schema.names))
        seed = int(self.random.integers(2**63))
        self.settings = {**defaults.settings(parameters, self.shape), "fold_seed": seed}
        if previous is not None:
            self.settings = previous.bijection.settings
        weights = weights[self.kept]
        self._split(
            weights / weights.mean(), None if strata is None else strata[self.kept]
        )
        if previous is not None and provisional:
            self.data = self.data._replace(own=np.zeros_like(self.data.own))

    def _split(self, weights: np.ndarray, strata: np.ndarray | None) -> None:
        source, (n_rows, n_columns) = self.source, self.shape
        random = np.random.default_rng(self.settings["fold_seed"])
        size = min(n_rows, max(_START_CELLS // n_columns, 4 * n_columns), 100_000)
        self._start_rows = np.sort(random.choice(n_rows, size, replace=False))
        groups = np.arange(n_rows)
        discrete = (source.encoding.tied | (source.schema.n_categories > 0)).all()
        if not repeats_are_chance(source.values(self._start_rows), bool(discrete)):
            parts = spans(n_rows, max(1, 2**20 // n_columns))
            hashes = [column_hashes(source.values(groups[p])).sum(1) for p in parts]
            groups = number_groups(np.concatenate(hashes))
        self._groups, self._start_groups = groups, groups[self._start_rows]
        own = np.bincount(self._start_groups, weights[self._start_rows], n_rows)[groups]
        fraction = defaults.validation_fraction(self.parameters, self.shape)
        folds = np.full(n_rows, TRAIN, np.int8)
        if not (extra := len(source.extra)):
            folds = assign_folds(
                groups, strata, self.settings["n_members"], fraction, random
            )
        self.data = TrainingSet(
            source,
            np.r_[weights, np.ones(extra)],
            np.r_[folds, np.full(extra, VALIDATE, np.int8)],
            np.r_[own, np.zeros(extra)],
        )

    def start(
        self, labels: np.ndarray | None = None, n_classes: int = 1, **settings: Any
    ) -> TableModel:
        """Return the untrained model, which is close to a Gaussian for each class.

        ``labels`` are classes, or responsibilities of shape (rows, classes).
        ``settings`` override those of the architecture.
        """
        source, index = self.source, self._start_rows
        memberships = self.data.weights[index][None]
        if labels is not None:
            soft = labels[index].T
            memberships = memberships * (
                soft if soft.ndim == 2 else soft == np.c_[:n_classes]
            )
        # Copies of a row enter as one heavier row, to be left out together.
        _, first, group = np.unique(self._start_groups, True, True)
        index = index[first]
        memberships = np.array([np.bincount(group, row) for row in memberships])
        settings = {**self.settings, "n_classes": n_classes, **settings}
        encoding = source.encoding
        axes = Axes(
            source.schema.n_categories, encoding.tied, encoding.floor, encoding.ceiling
        )
        seeds = self.random.integers(2**63, size=settings["n_members"]).tolist()
        with isolated(source.device):
            bijection = BIJECTIONS[settings["bijection"]].start(
                settings,
                axes,
                source(index),
                as_tensor(memberships, source.device),
                seeds,
            )
        return TableModel(source.schema, encoding, bijection)

    def own_by_class(self, responsibilities: np.ndarray) -> np.ndarray:
        """Return `TrainingSet.own` for a `start` from these responsibilities."""
        index, own = self._start_rows, np.zeros_like(responsibilities)
        memberships = self.data.weights[index, None] * responsibilities[index]
        np.add.at(own, self._start_groups, memberships)
        return own[self._groups]

    @property
    def small(self) -> bool:
        """Whether its jobs should run in threads."""
        return self.shape.n_rows * self.shape.n_columns < _SMALL_CELLS

    def deadline(self, share: float = 1.0) -> float | None:
        """Return when a share of ``max_time`` will have passed."""
        budget = self.parameters.max_time
        return None if budget is None else self.began + share * budget

    def train(
        self,
        model: TableModel,
        data: TrainingSet | None = None,
        *,
        effort: float = 1.0,
        time_share: float = 0.98,
        **changes: Any,
    ) -> tuple[TableModel, History]:
        """Train all members, on `data` or on a variant of it with labels.

        ``effort`` scales the planned number of rounds, training ends by
        ``time_share`` of ``max_time``, and ``changes`` override fields of `Plan`.
        """
        parameters, bijection = self.parameters, model.bijection
        seed, deadline = int(self.random.integers(2**62)), self.deadline(time_share)
        plan = replace(
            defaults.plan(parameters, self.shape, effort, deadline, seed), **changes
        )
        capped = plan.n_rounds > parameters.max_iter
        plan = replace(plan, n_rounds=min(plan.n_rounds, parameters.max_iter))
        if not bijection.conditions:
            plan = replace(plan, mask_fraction=0.0)
        n_groups = min(effective_n_jobs(parameters.n_jobs), bijection.n_members)
        groups = np.array_split(np.arange(bijection.n_members), n_groups)
        outcomes = Parallel(
            n_groups if n_groups == 1 else parameters.n_jobs,
            prefer="threads" if self.small else None,
        )(
            delayed(_train_group)(
                bijection,
                data or self.data,
                group.tolist(),
                plan,
                show=bool(parameters.verbose) and group[0] == 0,
            )
            for group in groups
        )
        trained = {
            name: np.concatenate([outcome.parameters[name] for outcome in outcomes])
            for name in outcomes[0].parameters
        }
        training = mean_curve([outcome.training for outcome in outcomes])
        stalled = all(outcome.stalled for outcome in outcomes)
        finished = len(training) == plan.n_rounds
        diverged = any(outcome.diverged for outcome in outcomes)
        history = History(
            training,
            mean_curve([outcome.validation for outcome in outcomes]),
            converged=(stalled or (finished and not capped)) and not diverged,
            cut_by_max_iter=capped and finished and not stalled,
            diverged=diverged,
        )
        return replace(model, bijection=bijection.with_parameters(trained)), history

    def train_chunk(
        self, model: TableModel, data: TrainingSet | None = None, rows_before: int = 0
    ) -> tuple[TableModel, History]:
        """Train on one chunk of a stream: fully if it is the first, else in passing.

        One chunk is too little to validate a small gain on, so later ones are not
        validated. Their learning rate falls so that they do not erase the earlier.
        """
        if not rows_before:
            return self.train(model, data)
        n_rows = self.shape.n_rows
        usual = defaults.plan(self.parameters, self.shape, 1.0, None, 0)
        return self.train(
            model,
            data,
            n_rounds=1,
            round_steps=-(-2 * n_rows // usual.batch_size),
            learning_rate=usual.learning_rate
            * (n_rows / (n_rows + rows_before)) ** 0.5
            / 2,
            dropout=0.0,
            patience=None,
        )

    def mean_offset(self) -> float:
        """Return what turns a mean log density on the axes into the user's units."""
        index = self._start_rows[:: max(1, len(self._start_rows) // 5000)]
        offsets = self.source.encoding.encode(self.source.values(index)).offset.sum(1)
        finite = np.isfinite(offsets)
        return (
            float(np.average(offsets[finite], weights=self.data.weights[index][finite]))
            if finite.any()
            else 0.0
        )


def _train_group(*arguments: Any, show: bool) -> Outcome:
    if not show:
        return train(*arguments)
    layout = "Training {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
    with tqdm(total=1.0, bar_format=layout) as bar:

        def report(progress: float) -> None:
            bar.update(progress - bar.n)

        outcome = train(*arguments, report=report)  # type: ignore[misc]
        report(1.0)
    return outcome
