"""The classification task on short tables, beside 50 columns that tell nothing."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss

from benchmarks._figures import loss_ratio, means
from benchmarks._measures import classifier_measures
from benchmarks._task import OURS, SEED, Figure, Row, Run, Task, ours, peer
from benchmarks.classification import PEERS, SETS

N_ROWS, N_ADDED = 1000, 50


def measure(run: Run, name: str, method: str) -> Row:
    """Fit one classifier to a sample of a set, widened by shuffled columns."""
    data, random = run.load("classification", name), np.random.default_rng(SEED)
    rows = random.permutation(len(data["y_train"]))[:N_ROWS]
    data |= {key: data[key][rows] for key in ("X_train", "y_train")}
    copied = random.integers(data["X_train"].shape[1], size=N_ADDED)
    for key in "X_train", "X_test":
        data[key] = np.c_[data[key], random.permuted(data[key][:, copied], axis=0)]
    model = ours("DDMClassifier") if method == OURS else peer(PEERS[method])
    row = classifier_measures(model, data)
    known = np.isin(data["y_test"], model.classes_)
    probabilities = model.predict_proba(data["X_test"][known])
    row["log_loss"] = log_loss(
        data["y_test"][known], probabilities, labels=model.classes_
    )
    return row | (
        {"shortlist_weight": model.shortlist_weight_} if method == OURS else {}
    )


def summarise(table: pd.DataFrame) -> Iterator[Figure]:
    """Report the error ratio, the log-loss ratio and the mean errors."""
    for column in "error", "log_loss":
        yield from loss_ratio(table, column, list(PEERS))
    yield from means(table, "error")


TASK = Task(SETS, (*PEERS, OURS), measure, summarise)
