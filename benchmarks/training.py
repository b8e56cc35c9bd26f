"""The share of the machine's matrix-product rate that a fit reaches, and the rest."""

import cProfile
import pstats
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks._figures import by_set
from benchmarks._task import OURS, Figure, Row, Run, Task, ours
from benchmarks._timing import best_seconds, seconds

SETS = ("vehicle", "pendigits", "california")
SQUARE = 1024
# Counting is slow, so it covers a few rounds of the plan.
COUNTED_ROUNDS = 3
# Each stage is a file and a function, with all that it calls.
STAGES = {
    "batches": ("batches.py", "draw"),
    "network": ("network.py", "__call__"),
    "likelihood": ("mixture.py", "log_likelihood"),
    "backward": ("__init__.py", "grad"),
    "optimiser": ("optimizer.py", "step"),
    "clusters": ("clusters.py", "_clusters"),
}


def measure(run: Run, name: str, _method: str) -> Row:
    """Time a default fit, count its matrix products, and profile it."""
    X, model = run.load("density", name)["X_train"], ours("DDMDensity")
    elapsed = seconds(model.fit, X)
    with FlopCounterMode(display=False) as counter:
        ours("DDMDensity", max_iter=COUNTED_ROUNDS, max_clusters=0).fit(X)
    rate = counter.get_total_flops() * model.n_iter_ / COUNTED_ROUNDS / elapsed
    square = torch.rand(SQUARE, SQUARE)
    peak = 2 * SQUARE**3 / best_seconds(torch.mm, square, square, repeats=10)
    return {"peak_gflops": peak / 1e9, "share_of_peak": rate / peak} | _stages(model, X)


def _stages(model: Any, X: np.ndarray) -> Row:
    """Return the share of a fit's time in each stage."""
    with cProfile.Profile() as profile:
        total = seconds(model.fit, X)
    # A key is a path, a line and a function; the fourth number is cumulative time.
    calls = pstats.Stats(profile).stats  # type: ignore[attr-defined]
    spent = {(Path(key[0]).name, key[2]): entry[3] for key, entry in calls.items()}
    shares = {stage: spent.get(place, 0.0) / total for stage, place in STAGES.items()}
    shares["optimiser"] -= shares["backward"]
    return shares | {"other": 1 - sum(shares.values())}


def summarise(table: pd.DataFrame) -> Iterator[Figure]:
    """Report the share of the peak rate on each set."""
    for name, share in by_set(table, "share_of_peak").items():
        yield f"{name}, share of the matrix-product rate", share


TASK = Task(SETS, (OURS,), measure, summarise)
