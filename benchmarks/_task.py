"""What a benchmark task is, and what it may know about the run it is part of."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import clone
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

SEED = 0
OURS = "skddm"

Row = dict[str, Any]
Figure = tuple[str, float | str]


@dataclass
class Run:
    """The settings of a run, and the rows known so far."""

    data: Path
    time_scale: float = 1.0
    rows: list[Row] = field(default_factory=list)
    pictures: Path | None = None

    def load(self, folder: str, name: str) -> dict[str, np.ndarray]:
        """Read the arrays of one data set."""
        with np.load(self.data / folder / f"{name}.npz") as arrays:
            return dict(arrays)


@dataclass(frozen=True)
class Task:
    """A grid of data sets and methods, with one row of measures for each pair.

    ``measure(run, set, method)`` returns None where the pair does not apply.
    ``summarise`` reads the headline figures off a table of rows.
    """

    sets: Sequence[str]
    methods: Sequence[str]
    measure: Callable[[Run, str, str], Row | None]
    summarise: Callable[[pd.DataFrame], Iterator[Figure]]


def ours(estimator: str, **params: Any) -> Any:
    """Build a seeded skddm estimator; the peers run without the package."""
    return getattr(import_module("skddm"), estimator)(random_state=SEED, **params)


def peer(estimator: Any) -> Pipeline:
    """Build a fresh, seeded copy of a peer, on standardised columns."""
    model = clone(estimator)
    offered = model.get_params(deep=False)
    shared = {"random_state": SEED, "n_jobs": torch.get_num_threads()}
    model.set_params(**{key: shared[key] for key in shared if key in offered})
    return make_pipeline(StandardScaler(), model)
