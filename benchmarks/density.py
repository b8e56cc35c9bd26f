"""Test likelihood and speed of DDMDensity against mixtures, kernels and flows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from benchmarks._densities import MODELS, Standardised
from benchmarks._figures import by_set, geometric_mean, quotient, tally, versus
from benchmarks._flows import Flow
from benchmarks._measures import density_measures
from benchmarks._task import OURS, Figure, Row, Run, Task, ours
from benchmarks._timing import best_seconds, one_row_ms

SETS = (
    "abalone",
    "california",
    "ionosphere",
    "kin40k",
    "magic",
    "parkinsons",
    "pendigits",
    "phoneme",
    "satimage",
    "vehicle",
    "wdbc",
    "wine_white",
)
PEERS = ("gmm", "kde", "vine", "nsf", "maf")
RATE_ROWS = 20_000
BUDGET_SHARE = 1 / 20


def measure(run: Run, name: str, method: str) -> Row:
    """Fit one density, then measure its test likelihood and its speed."""
    data = run.load("density", name)
    train, test = data["X_train"], data["X_test"]
    model = _build(run, name, method)
    row: Row = {"n_rows": len(train), "n_columns": train.shape[1]}
    quality = density_measures(model, train, test)
    if method == "budget":
        return row | quality | {"max_time": model.max_time}
    rows = np.resize(test, (RATE_ROWS, test.shape[1]))
    if isinstance(model, Standardised) and isinstance(model.model, Flow):
        model.model.tune_chunks(model.standardise(rows))
    row["sample_rate"] = RATE_ROWS / best_seconds(model.sample, RATE_ROWS)
    if method == "coupling":
        return row
    if method not in MODELS:
        row["score_rate_float64"] = RATE_ROWS / best_seconds(model.score_samples, rows)
    return row | quality | _scoring_speed(model, rows.astype(np.float32))


def _build(run: Run, name: str, method: str) -> Any:
    if method in MODELS:
        return Standardised(MODELS[method]())
    if method == "budget":
        return ours("DDMDensity", max_time=BUDGET_SHARE * _flow_seconds(run, name))
    if method == "dense":
        return ours("DDMDensity", bijection="dense")
    return ours("DDMDensity")


def _flow_seconds(run: Run, name: str) -> float:
    for row in reversed(run.rows):
        if (row["set"], row["method"]) == (name, "nsf") and "fit_seconds" in row:
            return row["fit_seconds"]
    raise LookupError(f"budget needs nsf's time on {name}: run nsf, or use --beside.")


def _scoring_speed(model: Any, rows: np.ndarray) -> Row:
    return {
        "score_rate": len(rows) / best_seconds(model.score_samples, rows),
        "one_row_ms": one_row_ms(model.score_samples, rows),
    }


def summarise(table: pd.DataFrame) -> Iterator[Figure]:
    """Report the density lead, the speed ratios and the claims on the variants."""
    yield from _lead(table)
    yield from _speed(table)
    yield from _reaches(table, "budget", "nsf", min_rows=3000)
    yield from _reaches(table, "dense", "gaussian", min_rows=1000)


def _lead(table: pd.DataFrame) -> Iterator[Figure]:
    own, peers = versus(table, "log_density", PEERS)
    if len(own):
        columns = by_set(table, "n_columns").loc[own.index]
        lead = (own - peers.max(axis="columns")) / columns
        yield f"density lead over {'/'.join(peers)}, nats per column", lead.mean()
        yield from tally("ahead of the best peer", lead > 0)


def _speed(table: pd.DataFrame) -> Iterator[Figure]:
    fit = quotient(table, "fit_seconds", "nsf", OURS)
    one_row = quotient(table, "one_row_ms", "nsf", OURS)
    flow_rate = by_set(table, "score_rate", "nsf")
    for dtype, rate in ("float32", "score_rate"), ("float64", "score_rate_float64"):
        ratios = (by_set(table, rate) / flow_rate).dropna()
        yield from geometric_mean(f"{dtype} scoring speed over nsf's float32", ratios)
    sampling = quotient(table, "sample_rate", OURS, "coupling")
    yield from geometric_mean("sampling speed over coupling's", sampling)
    for label, ratios in ("fit", fit), ("one-row", one_row):
        yield from geometric_mean(f"{label} speed over nsf's", ratios)
        yield from tally(f"{label} no slower than nsf", ratios >= 1)


def _reaches(
    table: pd.DataFrame, method: str, peer: str, min_rows: int
) -> Iterator[Figure]:
    rows = table.reindex(columns=["n_rows"])["n_rows"]
    own, others = versus(table[rows > min_rows], "log_density", [peer], method)
    label = f"{method} reaches {peer} on sets of over {min_rows} rows"
    yield from tally(label, own >= others.max(axis="columns"))


TASK = Task(SETS, (*MODELS, OURS, "dense", "budget"), measure, summarise)
