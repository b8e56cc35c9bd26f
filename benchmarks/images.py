"""Images under time budgets: bits per pixel, classification and few labels."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.ndimage import rotate
from sklearn.base import clone
from sklearn.decomposition import PCA

from benchmarks._densities import Standardised
from benchmarks._figures import by_set, gap
from benchmarks._flows import Flow
from benchmarks._measures import classifier_measures, density_measures, mean_log_density
from benchmarks._pictures import save_draws, save_lines
from benchmarks._task import OURS, SEED, Figure, Row, Run, Task, ours
from benchmarks.semi import PEERS as SEMI_PEERS

Data = dict[str, np.ndarray]

IMAGE_SHAPE = (28, 28)
BUDGET_SECONDS = 600
LABELS_PER_CLASS = 100
PCA_COMPONENTS = 50
CONFIDENT_SHARE = 0.95
OTHER = {"mnist": "fashion_mnist", "fashion_mnist": "mnist"}
# Rotation takes the nearest pixel, so that no blur gives an image away.
ANGLES = (0, 30, 60, 90, 180)
OWNED_ROWS, OWNED_LEVEL = 2000, 0.05


def _pixels(run: Run, name: str, **params: Any) -> Row:
    data, model = run.load("large", name), _budgeted(run, "DDMDensity", **params)
    row = density_measures(model, data["X_train"], data["X_test"])
    bits = -1 / np.log(2) / data["X_test"].shape[1]
    other = run.load("large", OTHER[name])["X_test"]
    if run.pictures and "image_shape" in params:
        path = run.pictures / f"{name}_draws.png"
        save_draws(path, model, data["X_test"], IMAGE_SHAPE)
    return {
        "bits_per_pixel": bits * row.pop("log_density"),
        "other_bits_per_pixel": bits * mean_log_density(model, other),
        **row,
    }


def _budgeted(run: Run, estimator: str, budgets: float = 1, **params: Any) -> Any:
    return ours(estimator, max_time=budgets * run.time_scale * BUDGET_SECONDS, **params)


def _patches(run: Run, name: str) -> Row:
    data, model = run.load("large", name), _budgeted(run, "DDMDensity")
    return density_measures(model, data["X_train"], data["X_test"])


def _patches_by_flow(run: Run, name: str) -> Row:
    data = run.load("large", name)
    model = Standardised(Flow("nsf", max_time=run.time_scale * BUDGET_SECONDS))
    return density_measures(model, data["X_train"], data["X_test"])


def _classifier(run: Run, name: str, budgets: float) -> Row:
    data = run.load("large", name)
    model = _budgeted(run, "DDMClassifier", budgets, image_shape=IMAGE_SHAPE)
    row = classifier_measures(model, data)
    probabilities = model.predict_proba(data["X_test"])
    wrong = model.classes_[probabilities.argmax(axis=1)] != data["y_test"]
    # The runner-up still ranks rows whose top probability has rounded to 1.
    doubt = np.sort(probabilities, axis=1)[:, :-1].sum(axis=1)
    confident = np.argsort(doubt)[: int(CONFIDENT_SHARE * len(doubt))]
    if run.pictures:
        draws = [model.sample(3, random_state=int(y), y=y)[0] for y in model.classes_]
        lines = {f"draw {i + 1}": np.array(draws)[:, i] for i in range(3)}
        save_lines(run.pictures / f"{name}_classes.png", lines, IMAGE_SHAPE)
    row["error_confident"] = float(wrong[confident].mean())
    return row | _unowned(model, data["X_test"], run.load("large", OTHER[name]))


def _unowned(model: Any, test: np.ndarray, other: Data) -> Row:
    """Return the shares of rotated and of foreign images that no class owns."""
    images = test[:OWNED_ROWS].reshape(-1, *IMAGE_SHAPE)
    tables = {
        f"unowned_at_{angle}": rotate(images, angle, (1, 2), reshape=False, order=0)
        for angle in ANGLES
    }
    tables["unowned_other"] = other["X_test"][:OWNED_ROWS]
    return {
        name: float(np.mean(owners.max(1) < OWNED_LEVEL))
        for name, table in tables.items()
        for owners in [model.predict_ownership(table.reshape(len(table), -1))]
    }


def _mixture(run: Run, name: str) -> Row:
    data = _few_labels(run.load("large", name))
    return classifier_measures(_budgeted(run, "DDMMixture"), data)


def _spreading(run: Run, name: str) -> Row:
    data = _few_labels(run.load("large", name))
    return classifier_measures(clone(SEMI_PEERS["spreading"]), data)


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


CASES: dict[tuple[str, str], Callable[[Run, str], Row]] = {
    ("mnist", OURS): partial(_pixels, image_shape=IMAGE_SHAPE),
    ("mnist", "table"): _pixels,
    ("mnist", "classifier"): partial(_classifier, budgets=2),
    ("mnist", "mixture"): _mixture,
    ("mnist", "spreading"): _spreading,
    ("fashion_mnist", OURS): partial(_pixels, image_shape=IMAGE_SHAPE),
    ("fashion_mnist", "classifier"): partial(_classifier, budgets=0.25),
    ("bsds300_rebuilt", OURS): _patches,
    ("bsds300_rebuilt", "nsf"): _patches_by_flow,
}


def measure(run: Run, name: str, method: str) -> Row | None:
    """Run one case, under its scaled budget."""
    if (name, method) not in CASES:
        return None
    return CASES[name, method](run, name) | {"time_scale": run.time_scale}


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
