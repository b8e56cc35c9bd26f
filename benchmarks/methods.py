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
from benchmarks._timing import seconds

MAX_CELLS = 30_000_000
BUDGET_SECONDS, ENOUGH_SECONDS, FIRST_ROWS = 2.0, 0.15, 25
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


def measure(run: Run, name: str, estimator: str) -> Row:
    """Fit one estimator briefly, then time each of its methods on the training table.

    The model's size follows from the table's, whatever the budget. A fit's seconds
    beyond the budget are what cannot be cut short.
    """
    X, y = _table(name, with_gaps=estimator == "DDMImputer")
    budget = run.time_scale * BUDGET_SECONDS
    model = ours(estimator, max_time=budget, **ESTIMATORS[estimator])
    data = (X, y) if estimator == "DDMClassifier" else (X,)
    row = {"fit": seconds(model.fit, *data)}
    for method in _queries(model):
        row[method] = _whole_seconds(model, method, data)
    if hasattr(model, "partial_fit"):
        row["partial_fit"] = seconds(model.partial_fit, *data)
    return row


def _whole_seconds(model: Any, method: str, data: tuple[Any, ...]) -> float:
    """Time a query on ever more rows; once it is slow, scale up to all of them."""
    total, size, before = len(data[0]), FIRST_ROWS, (0, 0.0)
    while True:
        elapsed = seconds(_call(model, method, tuple(part[:size] for part in data)))
        if size >= total or (elapsed > ENOUGH_SECONDS and before[0]):
            slope = max(elapsed - before[1], 0) / (size - before[0])
            return elapsed + slope * (total - size)
        size, before = min(4 * size, total), (size, elapsed)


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
