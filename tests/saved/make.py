"""Save a small model of each kind with its answers: ``python tests/saved/make.py``.

Run it once for each new format version. Files of released versions never change.
"""

import datetime
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from skddm import (
    DDMClassifier,
    DDMDensity,
    DDMImputer,
    DDMMixture,
    DDMOutlierDetector,
)
from skddm._columns.tables import plain as plain_cell
from skddm._engine.base import FORMAT_VERSION

SMALL = {"width": 8, "n_members": 2, "random_state": 0}
NOON = datetime.datetime(2024, 5, 1, 12, tzinfo=datetime.UTC)


def cases():
    """Yield a name, an estimator, its training data and the methods to record."""
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=240)
    x = rng.normal(size=240)
    plain = np.c_[x, np.sin(2 * x) + y + 0.2 * rng.normal(size=240)]
    blobs = rng.normal(size=(240, 2)) + 30 * rng.normal(size=(6, 2))[np.arange(240) % 6]
    zeros, codes = rng.exponential(size=240) * (x > 0), (y + (x > 1)) % 3
    mixed = np.c_[plain, rng.poisson(1 + 2 * y), zeros, codes]
    mixed[::7, 1] = np.nan
    images = rng.binomial(9, (1 + y[:, None]) / 5, (240, 6)).astype(np.uint8)
    table = SMALL | {"categorical_features": [4]}
    pixels = {"image_shape": (2, 3), "width": 4, "random_state": 0}
    few = np.where(np.arange(240) < 60, y, -1)
    density = ("score_samples", "transform")
    classes = ("predict_joint_log_proba", "predict_proba", "predict_ownership")
    yield "density", DDMDensity(**table), (mixed,), density
    yield "clusters", DDMDensity(**SMALL), (blobs,), density
    yield "wide", DDMDensity(**SMALL | {"width": 3}), (mixed,), density
    dense = DDMDensity(bijection="dense", latent="beta", depth=0, random_state=0)
    yield "dense", dense, (plain.round(1),), density
    # The network of images is float32, so the ranks of tied rows vary by processor.
    yield "images", DDMClassifier(**pixels), (images, y), classes[:2]
    yield "classifier", DDMClassifier(n_orders=2, **table), (mixed, y), classes
    mixture = ("score_samples", "predict", "predict_proba")
    yield "mixture", DDMMixture(**table), (mixed, few), mixture
    yield "imputer", DDMImputer(**table), (mixed,), ("transform",)
    yield "detector", DDMOutlierDetector(**table), (mixed,), ("p_values", "surprise")
    yield "kriging", DDMImputer(**SMALL), (mixed[:, :3],), ("transform",)
    yield "inpainter", DDMImputer(**pixels), (with_gaps(images),), ("transform",)
    # The first rows hold no weight, so they may break a total or lie far out.
    totals, weights = np.c_[plain, plain.sum(1)], np.arange(240) >= 6
    totals[:6] += np.r_[0.1 * np.eye(3), 50 * np.eye(3)]
    screened = DDMClassifier(n_orders=1, **SMALL)
    yield "screened", screened, (totals, y, weights), classes
    idle = np.c_[plain, np.random.default_rng(1).normal(size=(240, 10))]
    yield "shortlist", DDMClassifier(n_orders=1, **SMALL), (idle, y), classes
    short = idle[:30], y[:30]
    yield "jury", DDMClassifier(n_orders=1, **SMALL), short, classes
    yield "detector_jury", DDMOutlierDetector(**SMALL), short[:1], ("score_samples",)
    columns = {
        "month": [datetime.date(2020 + k % 3, 1 + k % 12, 1) for k in range(240)],
        "time": [NOON + datetime.timedelta(seconds=int(1e4 * v)) for v in x],
        "wait": [datetime.timedelta(days=int(v)) for v in mixed[:, 2]],
        "tree": np.array(["elm", "oak", "yew"])[y].tolist(),
        "wet": (x > 0).tolist(),
        "share": rng.beta(1 + y, 2).round(2).tolist(),
    }
    for library in pd, pl:
        frame = library.DataFrame(columns)
        frame = frame.astype({"tree": "category"}) if library is pd else frame
        bounded = DDMDensity(bounds={"share": (0, 1)}, **SMALL)
        yield library.__name__, bounded, (frame,), density[:1]


def with_gaps(X):
    return np.where(np.arange(X.size).reshape(X.shape) % 11, X, np.nan)


def without_library(X):
    """Return a frame as lists, since its pickle depends on the library's version."""
    if isinstance(X, np.ndarray):
        return X
    return {name: list(map(plain_cell, X[name])) for name in X.columns}


if __name__ == "__main__":
    folder = Path(__file__).parent / f"format_{FORMAT_VERSION}"
    folder.mkdir()
    for name, estimator, data, methods in cases():
        model, X = estimator.fit(*data), data[0][:15]
        answers = {method: getattr(model, method)(X) for method in methods}
        saved = pickle.dumps((model, without_library(X), answers))
        (folder / f"{name}.pickle").write_bytes(saved)
