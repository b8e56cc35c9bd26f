"""Test error and log loss of DDMClassifier against five standard classifiers."""

from collections.abc import Iterator
from time import process_time
from typing import Any

import numpy as np
import pandas as pd
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.metrics import log_loss
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

from benchmarks._densities import Standardised
from benchmarks._figures import (
    by_set,
    geometric_mean,
    largest,
    loss_ratio,
    means,
    tally,
)
from benchmarks._flows import Flow
from benchmarks._measures import classifier_measures
from benchmarks._task import OURS, SEED, Figure, Row, Run, Task, ours, peer
from benchmarks._timing import one_row_ms

SETS = (
    "dry_bean",
    "ionosphere",
    "magic",
    "pendigits",
    "phoneme",
    "satimage",
    "spambase",
    "vehicle",
    "wdbc",
    "wine_white",
)
PEERS = {
    "hgb": HistGradientBoostingClassifier(),
    "forest": RandomForestClassifier(300),
    "svc": SVC(C=10, probability=True),
    "mlp": MLPClassifier((256, 256), early_stopping=True),
    "qda": QuadraticDiscriminantAnalysis(solver="eigen", shrinkage=0.01),
}


def measure(run: Run, name: str, method: str) -> Row:
    """Fit one classifier, and measure its labels, probabilities and latency."""
    data = run.load("classification", name)
    model = ours("DDMClassifier") if method == OURS else peer(PEERS[method])
    began = process_time()
    row = classifier_measures(model, data)
    row["cpu_seconds"] = process_time() - began
    probabilities = model.predict_proba(data["X_test"])
    row["log_loss"] = log_loss(data["y_test"], probabilities, labels=model.classes_)
    for flaw, X in _spoiled(data["X_test"]).items():
        row[f"{flaw}_error"] = np.mean(model.predict(X) != data["y_test"])
    return row | (_latency(model, data["X_test"]) if method == OURS else {})


def _spoiled(X: np.ndarray) -> dict[str, np.ndarray]:
    """Give each row one cell of another row, or round it to two significant digits."""
    random = np.random.default_rng(SEED)
    wrong = random.integers(X.shape[1], size=(len(X), 1)) == np.arange(X.shape[1])
    return {
        "typo": np.where(wrong, random.permutation(X), X),
        "rounded": np.char.mod("%.2g", X).astype(float),
    }


def _latency(model: Any, X: np.ndarray) -> Row:
    """Time one row beside a spline flow, whose time does not depend on training."""
    flow, single = Standardised(Flow("nsf", max_epochs=0)).fit(X), X.astype(np.float32)
    calls = {
        "one_row_ms": (model.predict_proba, single),
        "one_row_float64_ms": (model.predict_proba, X),
        "nsf_one_row_ms": (flow.score_samples, single),
    }
    rounds = [[one_row_ms(*call) for call in calls.values()] for _ in range(5)]
    return dict(zip(calls, np.min(rounds, axis=0).tolist(), strict=True))


def summarise(table: pd.DataFrame) -> Iterator[Figure]:
    """Report the error ratio, the log-loss ratio, our slowest fit and latency."""
    yield from loss_ratio(table, "error", list(PEERS))
    yield from loss_ratio(table, "log_loss", list(PEERS))
    for column in "error", "typo_error", "rounded_error":
        yield from means(table, column)
    yield from largest("our slowest fit, seconds", by_set(table, "fit_seconds"))
    label = "our slowest fit and prediction, CPU seconds"
    yield from largest(label, by_set(table, "cpu_seconds"))
    for dtype, column in ("float32", "one_row_ms"), ("float64", "one_row_float64_ms"):
        ratios = (by_set(table, "nsf_one_row_ms") / by_set(table, column)).dropna()
        yield from geometric_mean(f"one {dtype} row, speed over nsf's", ratios)
        yield from tally(f"one {dtype} row no slower than nsf", ratios >= 1)


TASK = Task(SETS, (*PEERS, OURS), measure, summarise)
