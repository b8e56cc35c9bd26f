"""Checks of class labels and priors."""

from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from .._columns import as_table

_UNLABELLED = (
    "To learn from unlabelled rows too, label them -1 and fit a DDMMixture; "
    "otherwise drop them."
)


def as_labels(y: Any) -> np.ndarray:
    """Return a vector that keeps nullable booleans and integers as what they are."""
    labels = column_or_1d(y, warn=True)
    if labels.dtype.kind == "f" and np.isfinite(labels).all():
        labels = np.asarray(y).reshape(-1)
    return labels


def without_objects(labels: np.ndarray) -> np.ndarray:
    """Give numbers that are stored as objects a dtype that scikit-learn accepts."""
    if labels.dtype == object and all(isinstance(v, Real | np.bool_) for v in labels):
        return np.array(labels.tolist())
    return labels


def complete_labels(y: Any, name: str) -> np.ndarray:
    """Return a vector of labels of one type, none of them missing."""
    if y is None:
        raise ValueError(
            "A classifier requires y to be passed, but the target y is None."
        )
    labels = without_objects(as_labels(y))
    if labels.dtype.kind == "f" and not np.isfinite(labels).all():
        raise ValueError(f"Input {name} contains NaN or infinity. {_UNLABELLED}")
    if labels.dtype == object and len({isinstance(v, str) for v in labels}) > 1:
        raise ValueError(
            f"{name} holds missing labels, or labels of several types. {_UNLABELLED}"
        )
    return labels


def check_labels(y: Any, X: Any, name: str) -> np.ndarray:
    """Return one label to learn from for each row of X."""
    labels = complete_labels(y, name)
    check_consistent_length(as_table(X), labels)
    check_classification_targets(labels)
    return labels


def label_codes(classes: np.ndarray, labels: np.ndarray, name: str) -> np.ndarray:
    """Return the position of each label among the classes."""
    known = {label: code for code, label in enumerate(classes.tolist())}
    try:
        return np.array([known[label] for label in labels.tolist()], int)
    except KeyError as error:
        raise ValueError(
            f"{name} holds the label {error}, which is not in classes_."
        ) from None


def check_priors(priors: Any, classes: np.ndarray) -> np.ndarray:
    """Return the priors in the order of ``classes``; a dict or a Series is by label."""
    n_classes = len(classes)
    if isinstance(priors, str) and priors == "uniform":
        return np.full(n_classes, 1 / n_classes)
    if hasattr(priors, "items"):
        by_label = dict(priors.items())
        if set(by_label) != set(classes.tolist()) or len(priors) != n_classes:
            raise ValueError(
                f"priors must name each of the classes {classes.tolist()!r} once; got "
                f"{list(priors.keys())!r}. To give them in that order, pass a list."
            )
        priors = [by_label[label] for label in classes.tolist()]
    try:
        shares = np.array(priors, float)
    except TypeError, ValueError:
        shares = np.zeros(0)
    if shares.shape != (n_classes,) or not (
        (shares >= 0).all() and np.isclose(shares.sum(), 1)
    ):
        raise ValueError(
            f"priors must be {n_classes} non-negative numbers that sum to 1, one "
            f"for each class, or 'uniform'; got {priors!r}."
        )
    return shares / shares.sum()


def rows_by_class(labels: np.ndarray) -> list[np.ndarray]:
    """Return the row numbers of each label that occurs, both in ascending order."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, 1 + np.flatnonzero(np.diff(labels[order])))


def places_in_class(codes: np.ndarray) -> np.ndarray:
    """Count, for each row, the earlier rows of its class."""
    order = np.argsort(codes, kind="stable")
    places = np.empty(len(codes), int)
    places[order] = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return places
