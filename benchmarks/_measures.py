"""Measures of quality that several tasks take."""

from typing import Any

import numpy as np

from benchmarks._task import Row
from benchmarks._timing import seconds


def mean_log_density(model: Any, X: np.ndarray) -> float:
    """Return the mean log density of the rows, in nats."""
    return float(model.score_samples(X).mean(dtype=np.float64))


def density_measures(model: Any, train: np.ndarray, test: np.ndarray) -> Row:
    """Fit a density, and return its test likelihood and the time to fit."""
    fit_seconds = seconds(model.fit, train)
    return {"log_density": mean_log_density(model, test), "fit_seconds": fit_seconds}


def classifier_measures(model: Any, data: dict[str, np.ndarray]) -> Row:
    """Fit a classifier, and return its test error and the time to fit."""
    fit_seconds = seconds(model.fit, data["X_train"], data["y_train"])
    error = np.mean(model.predict(data["X_test"]) != data["y_test"])
    return {"error": float(error), "fit_seconds": fit_seconds}
