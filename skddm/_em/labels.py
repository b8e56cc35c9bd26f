"""Read labels in which -1 marks an unlabelled row."""

from typing import Any

import numpy as np
from sklearn.utils.multiclass import check_classification_targets

from .._engine.labels import as_labels, without_objects

UNLABELLED = -1


def read_labels(y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes, and each row's position in them or `UNLABELLED`."""
    y = as_labels(y)
    if y.dtype.kind in "OUT" and any(_is_text_marker(label) for label in y.tolist()):
        raise ValueError(
            "y holds the text '-1', but only the number -1 marks an unlabelled row. "
            "A list that mixes text and -1 becomes all text: pass "
            "np.array(y, dtype=object) with the number -1 instead."
        )
    try:
        labelled = np.asarray(y != UNLABELLED)
        classes, found = np.unique(without_objects(y[labelled]), return_inverse=True)
    except TypeError:
        raise ValueError(
            "y holds missing labels, or labels of several types. Mark an unlabelled "
            "row with the number -1."
        ) from None
    if (classes != classes).any() or not {None, ""}.isdisjoint(classes.tolist()):
        raise ValueError(
            "y holds NaN, None or empty text. Mark an unlabelled row with -1."
        )
    # Repeating the classes spares them the warning for mostly unique labels.
    check_classification_targets(np.tile(classes, 2))
    codes = np.full(len(y), UNLABELLED)
    codes[labelled] = found
    return classes, codes


def _is_text_marker(label: Any) -> bool:
    return isinstance(label, str) and label == str(UNLABELLED)


def codes_in(y: Any, classes: np.ndarray) -> np.ndarray:
    """Return each row's position in known ``classes``, or `UNLABELLED`."""
    found, codes = read_labels(y)
    known = {label: code for code, label in enumerate(classes.tolist())}
    for label in found.tolist():
        if label not in known:
            raise ValueError(f"y holds the label {label!r}, which is not in classes_.")
    return np.array([*(known[label] for label in found.tolist()), UNLABELLED])[codes]


def one_hot(codes: np.ndarray, n_classes: int) -> np.ndarray:
    """Return indicators of shape (rows, classes), all zero for an unlabelled row."""
    return (codes[:, None] == np.arange(n_classes)).astype(float)
