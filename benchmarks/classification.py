"""Test error and log loss of DDMClassifier against five standard classifiers."""

from collections.abc import Iterator
from time import process_time

import pandas as pd
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.metrics import log_loss
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

from benchmarks._figures import by_set, largest, loss_ratio
from benchmarks._measures import classifier_measures
from benchmarks._task import OURS, Figure, Row, Run, Task, ours, peer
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
    return row | {
        "log_loss": log_loss(data["y_test"], probabilities, labels=model.classes_),
        "one_row_ms": one_row_ms(model.predict_proba, data["X_test"]),
    }


def summarise(table: pd.DataFrame) -> Iterator[Figure]:
    """Report the error ratio, the log-loss ratio and our slowest fit."""
    yield from loss_ratio(table, "error", list(PEERS))
    yield from loss_ratio(table, "log_loss", list(PEERS))
    yield from largest("our slowest fit, seconds", by_set(table, "fit_seconds"))
    label = "our slowest fit and prediction, CPU seconds"
    yield from largest(label, by_set(table, "cpu_seconds"))


TASK = Task(SETS, (*PEERS, OURS), measure, summarise)
