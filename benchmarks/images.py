"""Images under time budgets: bits per pixel, classification and few labels."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.decomposition import PCA

from benchmarks._densities import Standardised
from benchmarks._figures import by_set, gap
from benchmarks._flows import Flow
from benchmarks._measures import classifier_measures, density_measures
from benchmarks._task import OURS, SEED, Figure, Row, Run, Task, ours
from benchmarks.semi import PEERS as SEMI_PEERS

Data = dict[str, np.ndarray]

IMAGE_SHAPE = (28, 28)
BUDGET_SECONDS = 600
LABELS_PER_CLASS = 100
PCA_COMPONENTS = 50
CONFIDENT_SHARE = 0.95


def _pixels(data: Data, budget: float, **params: Any) -> Row:
    row = _patches(data, budget, **params)
    bits = -row.pop("log_density") / np.log(2)
    return {"bits_per_pixel": bits / data["X_test"].shape[1], **row}


def _patches(data: Data, budget: float, **params: Any) -> Row:
    model = ours("DDMDensity", max_time=budget, **params)
    return density_measures(model, data["X_train"], data["X_test"])


def _patches_by_flow(data: Data, budget: float) -> Row:
    model = Standardised(Flow("nsf", max_time=budget))
    return density_measures(model, data["X_train"], data["X_test"])


def _classifier(data: Data, budget: float) -> Row:
    model = ours("DDMClassifier", image_shape=IMAGE_SHAPE, max_time=2 * budget)
    row = classifier_measures(model, data)
    probabilities = model.predict_proba(data["X_test"])
    wrong = model.classes_[probabilities.argmax(axis=1)] != data["y_test"]
    # The runner-up still ranks rows whose top probability has rounded to 1.
    doubt = np.sort(probabilities, axis=1)[:, :-1].sum(axis=1)
    confident = np.argsort(doubt)[: int(CONFIDENT_SHARE * len(doubt))]
    return row | {"error_confident": float(wrong[confident].mean())}


def _mixture(data: Data, budget: float) -> Row:
    return classifier_measures(ours("DDMMixture", max_time=budget), _few_labels(data))


def _spreading(data: Data, _budget: float) -> Row:
    return classifier_measures(clone(SEMI_PEERS["spreading"]), _few_labels(data))


def _few_labels(data: Data) -> Data:
    """Reduce the images to principal components, and hide most of the labels."""
    rng = np.random.default_rng(SEED)
    y = np.full_like(data["y_train"], -1)
    for label in np.unique(data["y_train"]):
        rows = np.flatnonzero(data["y_train"] == label)
        y[rng.choice(rows, LABELS_PER_CLASS, replace=False)] = label
    pca = PCA(PCA_COMPONENTS, random_state=SEED)
    train = pca.fit_transform(data["X_train"] / 255)
    test = pca.transform(data["X_test"] / 255)
    return data | {"X_train": train, "y_train": y, "X_test": test}


CASES: dict[tuple[str, str], Callable[[Data, float], Row]] = {
    ("mnist", OURS): partial(_pixels, image_shape=IMAGE_SHAPE),
    ("mnist", "table"): _pixels,
    ("mnist", "classifier"): _classifier,
    ("mnist", "mixture"): _mixture,
    ("mnist", "spreading"): _spreading,
    ("fashion_mnist", OURS): partial(_pixels, image_shape=IMAGE_SHAPE),
    ("bsds300_rebuilt", OURS): _patches,
    ("bsds300_rebuilt", "nsf"): _patches_by_flow,
}


def measure(run: Run, name: str, method: str) -> Row | None:
    """Run one case, under its scaled budget."""
    if (name, method) not in CASES:
        return None
    row = CASES[name, method](run.load("large", name), run.time_scale * BUDGET_SECONDS)
    return row | {"time_scale": run.time_scale}


def summarise(table: pd.DataFrame) -> Iterator[Figure]:
    """Report the figure of each case."""
    figures = {
        "bits per pixel with image_shape": by_set(table, "bits_per_pixel"),
        "bits per pixel as a plain table": by_set(table, "bits_per_pixel", "table"),
        "classifier's error in %": 100 * by_set(table, "error", "classifier"),
        "classifier's error in % on its most confident rows": 100
        * by_set(table, "error_confident", "classifier"),
        "mixture's points of error below label spreading's": 100
        * gap(table, "error", "spreading", "mixture"),
        "nats above nsf": gap(table, "log_density", OURS, "nsf"),
    }
    for label, values in figures.items():
        for name, value in values.items():
            yield f"{name}, {label}", value


SETS, METHODS = (tuple(dict.fromkeys(names)) for names in zip(*CASES, strict=True))
TASK = Task(SETS, METHODS, measure, summarise)
