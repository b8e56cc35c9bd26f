"""The outliers task, on tables that had no part in the choice of the score."""

from dataclasses import replace

import numpy as np

from benchmarks import _keel, outliers
from benchmarks._task import Row, Run

NORMAL_ROWS_PER_ANOMALY = 5


def split(X: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
    """Call normal the fewest classes that hold half of the rows, which are shuffled.

    Half of their rows train. The other half is tested, with some of the other rows.
    """
    classes, counts = np.unique(labels, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    n_normal = 1 + np.searchsorted(counts[order].cumsum(), len(X) / 2)
    normal = np.isin(labels, classes[order[:n_normal]])
    train, usual = np.array_split(X[normal], 2)
    odd = X[~normal][: normal.sum() // NORMAL_ROWS_PER_ANOMALY]
    y = np.repeat([0, 1], [len(usual), len(odd)])
    return {"X_train": train, "X_test": np.r_[usual, odd], "y_test": y}


def measure(_: Run, name: str, method: str) -> Row:
    """Measure one detector on a split of a packaged table."""
    return outliers.measure_split(split(*_keel.load(name)), method)


TASK = replace(outliers.TASK, sets=_keel.SETS, measure=measure)
