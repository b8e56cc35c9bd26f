"""Time and peak memory of DDMDensity on long and on wide simulated tables."""

import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from threading import Event
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
import psutil
import torch
from sklearn.covariance import LedoitWolf

from benchmarks._figures import by_set, gap, largest
from benchmarks._measures import mean_log_density
from benchmarks._simulated import simulate
from benchmarks._task import OURS, Figure, Row, Run, Task, ours
from benchmarks._timing import limit_threads, seconds

LONG = {f"long_{10**power}": (10**power, 20) for power in range(4, 8)}
SHAPES = LONG | {
    "embedding": (5000, 384),
    "embedding_gaussian": (5000, 384),
    "wide_784": (5000, 784),
    "wide_2000": (5000, 2000),
}
TEST_ROWS = 2000
PHASES = ("fit", "score", "sample")
GIB = 2**30
POLL_SECONDS = 0.005


def measure(_run: Run, name: str, method: str) -> Row:
    """Measure one method; ours runs in a new process, whose memory is its own."""
    if method != OURS:
        return _shrunk_gaussian(*_tables(name))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_profile, name, torch.get_num_threads()).result()


def _tables(name: str) -> tuple[np.ndarray, np.ndarray]:
    n_rows, n_columns = SHAPES[name]
    X, _ = simulate(n_rows + TEST_ROWS, n_columns, gaussian=name.endswith("gaussian"))
    return X[:n_rows], X[n_rows:]


def _shrunk_gaussian(train: np.ndarray, test: np.ndarray) -> Row:
    model = LedoitWolf()
    fit_seconds = seconds(model.fit, train.astype(np.float64))
    return {"log_density": float(model.score(test)), "fit_seconds": fit_seconds}


def _profile(name: str, threads: int) -> Row:
    """Fit, score and sample the whole table, counting memory beyond input and output.

    All phases share one baseline, so memory that an earlier one kept counts too.
    """
    model = ours("DDMDensity")
    limit_threads(threads)
    train, test = _tables(name)
    baseline = _resident()
    calls = (model.fit, train), (model.score_samples, train), (model.sample, len(train))
    row: Row = {"peak_gib": 0.0}
    for phase, (function, argument) in zip(PHASES, calls, strict=True):
        elapsed, peak, output = _watch(function, argument)
        row[f"{phase}_seconds"] = elapsed
        row[f"{phase}_extra_gib"] = (peak - baseline - output) / GIB
        row["peak_gib"] = max(row["peak_gib"], peak / GIB)
    return row | {"log_density": mean_log_density(model, test)}


def _resident() -> int:
    return psutil.Process().memory_info().rss


def _watch(function: Callable[[Any], Any], argument: Any) -> tuple[float, int, int]:
    """Return a call's seconds, its peak resident bytes and the bytes it returns."""
    done = Event()
    with ThreadPoolExecutor(1) as pool:
        peak = pool.submit(_peak_until, done)
        start = perf_counter()
        try:
            output = function(argument)
        finally:
            done.set()
        return perf_counter() - start, peak.result(), getattr(output, "nbytes", 0)


def _peak_until(done: Event) -> int:
    peak = 0
    while not done.wait(POLL_SECONDS):
        peak = max(peak, _resident())
    return max(peak, _resident())


def summarise(table: pd.DataFrame) -> Iterator[Figure]:
    """Report how time grows with rows, the most memory, and the wide likelihoods."""
    is_long = table["set"].isin(LONG)
    long, wide = table[is_long], table[~is_long]
    for phase in PHASES:
        label = f"long data, steepest {phase} time as a power of the rows"
        yield from largest(label, _exponents(by_set(long, f"{phase}_seconds")))
        label = f"long data, most GiB in {phase} beyond input and output"
        yield from largest(label, by_set(long, f"{phase}_extra_gib"))
    yield from largest("wide data, most GiB in all", by_set(wide, "peak_gib"))
    for name, lead in gap(wide, "log_density", OURS, "ledoit_wolf").items():
        yield f"{name}, nats above Ledoit-Wolf", lead


def _exponents(times: pd.Series) -> pd.Series:
    """Return the slope of log time in log rows, from the next smaller table."""
    rows = pd.Series({name: LONG[name][0] for name in LONG if name in times})
    return np.log(times[rows.index]).diff() / np.log(rows.astype(float)).diff()


TASK = Task(tuple(SHAPES), ("ledoit_wolf", OURS), measure, summarise)
