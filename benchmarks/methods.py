"""Seconds taken by every public method, by table size, on arrays and on frames."""

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from benchmarks._figures import largest
from benchmarks._simulated import N_CLUSTERS, hide_cells, simulate
from benchmarks._task import SEED, Figure, Row, Run, Task, ours
from benchmarks._timing import best_seconds, seconds

MAX_CELLS = 30_000_000
TABLES = {
    f"{n_rows}x{n_columns}_{kind}": (n_rows, n_columns, kind)
    for n_rows, n_columns, kind in product(
        (100, 10_000, 1_000_000), (2, 30, 784), ("array", "frame")
    )
    if n_rows * n_columns <= MAX_CELLS
}
ESTIMATORS: dict[str, dict[str, Any]] = {
    "DDMDensity": {},
    "DDMClassifier": {},
    "DDMMixture": {"n_components": N_CLUSTERS},
    "DDMImputer": {},
    "DDMOutlierDetector": {},
}


def measure(_run: Run, name: str, estimator: str) -> Row:
    """Fit one estimator, then time each of its methods on the training table."""
    X, y = _table(name, with_gaps=estimator == "DDMImputer")
    model = ours(estimator, **ESTIMATORS[estimator])
    data = (X, y) if estimator == "DDMClassifier" else (X,)
    row = {"fit": seconds(model.fit, *data)}
    for method in _queries(model):
        row[method] = best_seconds(_call(model, method, data))
    if hasattr(model, "partial_fit"):
        row["partial_fit"] = seconds(model.partial_fit, *data)
    return row


def _table(name: str, *, with_gaps: bool) -> tuple[Any, np.ndarray]:
    n_rows, n_columns, kind = TABLES[name]
    X, y = simulate(n_rows, n_columns)
    if with_gaps:
        X = hide_cells(X, np.random.default_rng(SEED))
    return (pd.DataFrame(X).add_prefix("x") if kind == "frame" else X), y


def _queries(model: Any) -> Iterator[str]:
    """Name the public methods that read or draw rows and leave the model as it is."""
    for name in dir(type(model)):
        is_query = not name.startswith(("_", "get_", "set_")) and "fit" not in name
        if is_query and callable(getattr(model, name, None)):
            yield name


def _call(model: Any, name: str, data: tuple[Any, ...]) -> Callable[[], Any]:
    method, X = getattr(model, name), data[0]
    parameters = inspect.signature(method).parameters
    if name == "inverse_transform":
        return partial(method, model.transform(X))
    if "n_samples" in parameters:
        return partial(method, n_samples=len(X))
    return partial(method, *data) if "y" in parameters else partial(method, X)


def summarise(table: pd.DataFrame) -> Iterator[Figure]:
    """Report the slowest query on each table, and the worst cost of a frame."""
    times = table.set_index(["set", "method"]).select_dtypes("number").stack().dropna()
    times = times[~times.index.get_level_values(-1).str.contains("fit")]
    named = {
        name: pd.Series({".".join(key[1:]): time for key, time in group.items()})
        for name, group in times.groupby(level="set", sort=False)
    }
    for name, queries in named.items():
        yield from largest(f"{name}, slowest query in seconds", queries)
        twin = name.replace("frame", "array")
        if twin != name and twin in named:
            label = f"{name}, most time over an array's"
            yield from largest(label, queries / named[twin])


TASK = Task(tuple(TABLES), tuple(ESTIMATORS), measure, summarise)
