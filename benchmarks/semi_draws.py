"""The semi task under other draws of the labels, since one draw decides little."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from benchmarks import semi
from benchmarks._figures import by_method, gap, largest, loss_ratio, means
from benchmarks._task import OURS, Figure, Row, Run, Task

N_DRAWS, LABELS_PER_CLASS = 10, 10
SETS = tuple(f"{name}/{draw}" for draw in range(N_DRAWS) for name in semi.SETS)
HARMFUL_POINTS = 2


def measure(run: Run, name: str, method: str) -> Row:
    """Measure one model on a draw, which is named ``set/seed``."""
    table, seed = name.split("/")
    data = run.load("classification", table)
    y = data["y_train"]
    order = np.random.default_rng(int(seed)).permutation(len(y))
    few = np.full(len(y), -1)
    for label in np.unique(y):
        few[order[y[order] == label][:LABELS_PER_CLASS]] = label
    return semi.measure_split(data | {"y_few": few}, method)


def summarise(table: pd.DataFrame) -> Iterator[Figure]:
    """Report the figures of the mean errors, and how often a single draw is harmed."""
    by_table = table.assign(set=table["set"].str.partition("/")[0])
    averaged = by_table.groupby(["set", "method"], as_index=False)["error"].mean()
    yield from loss_ratio(averaged, "error", list(semi.PEERS))
    yield from means(table, "log_loss")
    harm = 100 * gap(table, "error", OURS, semi.LABELLED_ONLY)
    errors = 100 * by_method(averaged, "error", OURS, semi.LABELLED_ONLY)
    by_draws = harm.groupby(lambda name: name.partition("/")[0])
    yield from largest("most points of mean error added", by_draws.mean())
    for name, points in by_draws:
        harmed = f"{(points > HARMFUL_POINTS).sum()} of {len(points)} draws"
        yield (
            name,
            "{:.1f}% against {:.1f}% alone; ".format(*errors.loc[name])
            + f"over {HARMFUL_POINTS} points worse in {harmed}",
        )


TASK = Task(SETS, semi.TASK.methods, measure, summarise)
