"""One fit: the rows, how their columns are read, and the training of a model."""

import copy
import time
import zlib
from dataclasses import replace
from typing import Any, Self

import numpy as np

from .._core.batches import TRAIN, VALIDATE, TrainingSet
from .._core.data import Axes, as_tensor, isolated
from .._core.registry import BIJECTIONS
from . import defaults
from .checks import make_generator
from .dispatch import train_members
from .folds import assign_folds, group_copies, repeats_are_chance
from .history import History
from .model import TableModel
from .parameters import SharedParameters
from .source import open_source
from .start_sample import StartSample

# Below this many cells, starting a worker process costs more than it saves.
_SMALL_CELLS = 200_000
# A later chunk of a stream gets this many steps, within two to four passes.
_CHUNK_STEPS = 48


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
        The rows of ``X`` that count; a frequency table's are repeated.
        Labels passed to methods are for these.
    data : TrainingSet
        Their weights and folds, followed by those of ``X_val``.
    groups : ndarray
        A number for each, which its copies share.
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
            self.settings = previous.bijection.resumed().settings
            # A continued fit must not replay the batches of the last one.
            self.random = np.random.default_rng(
                [seed, getattr(parameters, "n_samples_seen_", 0)]
            )
        self._strata = None if strata is None else strata[self.kept]
        self._provisional = provisional
        self._split(weights / weights.mean())

    def refolded(self, previous: TableModel | None = None) -> Self:
        """Return the same problem under new folds, or under those of ``previous``."""
        other = copy.copy(self)
        other.settings = self.settings | {"fold_seed": int(self.random.integers(2**63))}
        if previous is not None:
            other.settings = previous.bijection.settings
        other._split(self.data.weights[: self.shape.n_rows])
        other.data = self.data._replace(folds=other.data.folds, own=other.data.own)
        return other

    def only(self, columns: np.ndarray) -> Self:
        """Return the problem of some columns, under the same folds."""
        other, source = self._apart(), self.source
        values = np.vstack([chunk[:, columns] for chunk in source.all_values()])
        other.source = replace(
            source,
            schema=source.schema.only(columns),
            encoding=source.encoding.only(columns),
            table=values,
            rows=None,
            cache=values,
            extra=source.extra[:, columns],
        )
        other.shape = self.shape._replace(n_columns=len(columns))
        other.settings = self.settings | defaults.settings(self.parameters, other.shape)
        other.settings["n_members"] = self.settings["n_members"]
        other.data = self.data._replace(read=other.source)
        return other

    def without(self, unseen: np.ndarray) -> Self:
        """Return the problem whose reading and `start` ignore the marked rows."""
        other = self._apart()
        other._sample = self._sample.take(~unseen[self._sample.rows])
        other.source = self.source.read_from(
            np.flatnonzero(~unseen), self.parameters, self._provisional
        )
        other.data = self.data._replace(read=other.source)
        return other

    def _apart(self) -> Self:
        """Copy it, with a random stream that leaves other models as they would be."""
        other, seed = copy.copy(self), copy.deepcopy(self.random).integers(2**63)
        other.random = np.random.default_rng([seed, self.settings["fold_seed"]])
        return other

    def dealt(self, n_folds: int, fraction: float) -> np.ndarray:
        """Return each row's fold, if each is to hold this share of the rows."""
        return assign_folds(self.groups, self._keys, self._strata, n_folds, fraction)

    def _split(self, weights: np.ndarray) -> None:
        source, n_rows = self.source, self.shape.n_rows
        seed, (exact, rounded) = self.settings["fold_seed"], source.hashes()
        self._sample = sample = StartSample.draw(source, weights, self._strata, seed)
        chance = repeats_are_chance(source.values(sample.rows), source.discrete)
        self.groups, self._keys = group_copies(exact, rounded, chance, seed)
        own = self._with_copies(sample.weights(weights))
        # Only the rows that the start was fitted on can be left out of it.
        digest = zlib.crc32(exact.tobytes())
        own *= self.settings.setdefault("digest", digest) == digest
        fraction = defaults.validation_fraction(self.parameters, self.shape)
        folds = np.full(n_rows, TRAIN, np.int8)
        if not (extra := len(source.extra)):
            folds = self.dealt(self.settings["n_members"], fraction)
        self.data = TrainingSet(
            source,
            np.r_[weights, np.ones(extra)],
            np.r_[folds, np.full(extra, VALIDATE, np.int8)],
            np.r_[own, np.zeros(extra)],
        )

    def _with_copies(self, weights: np.ndarray) -> np.ndarray:
        """Give every row the sum of these weights of its copies in the start."""
        sums = np.zeros((self.n_distinct, *weights.shape[1:]))
        np.add.at(sums, self.groups[self._sample.rows], weights)
        return sums[self.groups]

    def start(
        self, labels: np.ndarray | None = None, n_classes: int = 1, **settings: Any
    ) -> TableModel:
        """Return the untrained model, which is close to a Gaussian for each class.

        ``labels`` are classes, or responsibilities of shape (rows, classes).
        ``settings`` override those of the architecture.
        """
        source, index, n_columns = self.source, self._sample.rows, self.shape.n_columns
        most = defaults.MAX_CLASS_ENTRIES // n_columns**2
        if n_classes > most and "image_shape" not in self.settings:
            raise ValueError(
                f"X has {n_columns} columns, which allow at most {most} classes or "
                f"components; got {n_classes}. Reduce the columns first, for example "
                "with sklearn.decomposition.PCA."
            )
        memberships = self._sample.weights(self.data.weights)[None]
        if labels is not None:
            soft = labels[index].T
            memberships = memberships * (
                soft if soft.ndim == 2 else soft == np.c_[:n_classes]
            )
        # Copies of a row enter as one heavier row, to be left out together.
        _, first, group, copies = np.unique(self.groups[index], True, True, True)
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
                as_tensor(copies, source.device),
                seeds,
            )
        return TableModel(source.schema, encoding, bijection)

    def own_by_class(self, responsibilities: np.ndarray) -> np.ndarray:
        """Return `TrainingSet.own` for a `start` from these responsibilities."""
        weights = self._sample.weights(self.data.weights)[:, None]
        return self._with_copies(weights * responsibilities[self._sample.rows])

    @property
    def small(self) -> bool:
        """Whether its jobs should run in threads."""
        return self.shape.n_rows * self.shape.n_columns < _SMALL_CELLS

    @property
    def by_columns(self) -> bool:
        """Whether the model takes a table's columns in turn, and can do without any."""
        return bool(self.settings["bijection"] == "autoregressive")

    @property
    def n_distinct(self) -> int:
        """The number of rows, with copies counted once."""
        return int(self.groups.max()) + 1

    @property
    def n_effective(self) -> float:
        """The number of distinct rows that the start's weighted rows are worth."""
        return self._sample.worth(self.data.weights, self.groups)

    def deadline(self, share: float = 1.0) -> float | None:
        """Return when a share of ``max_time`` will have passed."""
        budget = self.parameters.max_time
        return None if budget is None else self.began + share * budget

    def spent(self) -> float:
        """Return the share of ``max_time`` that has passed."""
        return (time.time() - self.began) / (self.parameters.max_time or np.inf)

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
        seed, deadline = int(self.random.integers(2**62)), self.deadline(time_share)
        plan = defaults.plan(self.parameters, self.shape, effort, deadline, seed)
        if not model.bijection.conditions:
            changes["mask_fraction"] = 0.0
        bijection, history = train_members(
            model.bijection.resumed(),
            data or self.data,
            replace(plan, **changes),
            self.parameters,
            in_threads=self.small,
        )
        return replace(model, bijection=bijection), history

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
        batch = usual.batch_size
        if self.parameters.batch_size == "auto":
            # A small chunk still needs enough steps to get past the warm-up.
            batch = min(batch, max(16, n_rows // 12))
        per_pass = -(-n_rows // batch)
        return self.train(
            model,
            data,
            n_rounds=1,
            batch_size=batch,
            round_steps=int(np.clip(_CHUNK_STEPS, 2 * per_pass, 4 * per_pass)),
            learning_rate=usual.learning_rate
            * (n_rows / (n_rows + rows_before)) ** 0.5
            / 2,
            dropout=0.0,
            patience=None,
        )

    def mean_offset(self) -> float:
        """Return what turns a mean log density on the axes into the user's units."""
        some = self._sample.take(np.s_[:: max(1, len(self._sample.rows) // 5000)])
        cells = self.source.encoding.encode(self.source.values(some.rows))
        offsets, weights = cells.offset.sum(1), some.weights(self.data.weights)
        if not (finite := np.isfinite(offsets)).any():
            return 0.0
        return float(np.average(offsets[finite], weights=weights[finite]))
