"""Error of DDMImputer on a fifth of the cells, hidden in training and in test."""

from collections.abc import Iterator
from time import perf_counter

import numpy as np
import pandas as pd
from sklearn.impute import IterativeImputer, KNNImputer

from benchmarks._figures import geometric_mean, versus
from benchmarks._simulated import hide_cells
from benchmarks._task import OURS, SEED, Figure, Row, Run, Task, ours, peer
from benchmarks._timing import seconds
from benchmarks.density import SETS

PEERS = {"iterative": IterativeImputer(), "knn": KNNImputer()}


def measure(run: Run, name: str, method: str) -> Row:
    """Measure one imputer on a set of the data folder."""
    return measure_split(run.load("density", name), method)


def measure_split(data: dict[str, np.ndarray], method: str) -> Row:
    """Return the RMSE on the hidden test cells, in training standard deviations."""
    rng = np.random.default_rng(SEED)
    train, test = hide_cells(data["X_train"], rng), hide_cells(data["X_test"], rng)
    model = ours("DDMImputer") if method == OURS else peer(PEERS[method])
    fit_seconds = seconds(model.fit, train)
    start = perf_counter()
    filled = model.transform(test)
    transform_seconds = perf_counter() - start
    if method in PEERS:
        filled = model[0].inverse_transform(filled)
    errors = (filled - data["X_test"]) / data["X_train"].std(axis=0)
    return {
        "rmse": float(np.sqrt(np.mean(errors[np.isnan(test)] ** 2))),
        "fit_seconds": fit_seconds,
        "transform_seconds": transform_seconds,
    }


def summarise(table: pd.DataFrame) -> Iterator[Figure]:
    """Report our RMSE over that of the better peer of each set."""
    own, peers = versus(table, "rmse", list(PEERS))
    return geometric_mean("RMSE over the better peer's", own / peers.min(axis=1))


TASK = Task(SETS, (*PEERS, OURS), measure, summarise)
