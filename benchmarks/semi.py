"""Test error of DDMMixture from ten labels a class, against self-labelling peers."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.semi_supervised import LabelSpreading, SelfTrainingClassifier
from sklearn.svm import SVC

from benchmarks._figures import gap, largest, loss_ratio, means
from benchmarks._measures import classifier_measures
from benchmarks._task import OURS, Figure, Row, Run, Task, ours, peer
from benchmarks.classification import SETS

PEERS = {
    "spreading": LabelSpreading(kernel="knn", n_neighbors=10, alpha=0.9, max_iter=1000),
    "self_training": SelfTrainingClassifier(LogisticRegression(max_iter=1000)),
    "labelled_only_svc": SVC(C=10),
}
LABELLED_ONLY = "labelled_only_skddm"


def measure(run: Run, name: str, method: str) -> Row:
    """Measure one model on the labels that a set comes with."""
    return measure_split(run.load("classification", name), method)


def measure_split(data: dict[str, np.ndarray], method: str) -> Row:
    """Fit one model to the few labels, with or without the unlabelled rows."""
    X, y, test = data["X_train"], data["y_few"], data["X_test"]
    if method in PEERS:
        # The scaling needs no labels, so every peer learns it from all the rows.
        scaler, model = peer(PEERS[method])
        X, test = scaler.fit_transform(X), scaler.transform(test)
    else:
        model = ours("DDMMixture")
    others, truth = X[y == -1], data["y_train"][y == -1]
    if method.startswith("labelled_only"):
        X, y = X[y != -1], y[y != -1]
    split = data | {"X_train": X, "y_train": y, "X_test": test}
    row = classifier_measures(model, split)
    row["unlabelled_error"] = np.mean(model.predict(others) != truth)
    if hasattr(model, "predict_proba"):
        # Spreading gives NaN for a row whose neighbours no label reached.
        chance = 1 / len(model.classes_)
        probabilities = np.nan_to_num(model.predict_proba(test), nan=chance)
        row["log_loss"] = log_loss(data["y_test"], probabilities, labels=model.classes_)
    return row


def summarise(table: pd.DataFrame) -> Iterator[Figure]:
    """Report the error ratio, the log loss, and the most that unlabelled rows cost."""
    yield from loss_ratio(table, "error", list(PEERS))
    yield from means(table, "log_loss")
    harm = 100 * gap(table, "error", OURS, LABELLED_ONLY)
    yield from largest("most points of error added by unlabelled rows", harm)


TASK = Task(SETS, (*PEERS, LABELLED_ONLY, OURS), measure, summarise)
