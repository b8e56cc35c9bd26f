"""Tell a frequency table from a survey, whose rows each stand for hundreds.

Repeated that often, a survey's rows would seem to be the only possible ones. A real
count either leaves many rare rows, or has seen much of its columns' grid.
"""

from collections.abc import Callable

import numpy as np

from .folds import column_hashes

# Whole weights are counts if this share of the rows has at most this weight, or if the
# rows are distinct and hold this share of all combinations of the columns' values.
_RARE_SHARE, _RARE_COUNT, _SEEN_SHARE = 0.25, 5, 0.1
_MAX_CELLS = 2**22


def are_counts(
    weights: np.ndarray, read: Callable[[np.ndarray], np.ndarray], coded: np.ndarray
) -> bool:
    """Judge the weights of discrete rows. ``coded`` marks the categorical columns."""
    if (weights % 1).any():
        return False
    if np.quantile(weights, _RARE_SHARE) <= _RARE_COUNT:
        return True
    size = min(len(weights), _MAX_CELLS // len(coded))
    cells = column_hashes(read(np.arange(size)))
    return _levels(cells.sum(1)) == size and _fills_grid(cells, coded)


def _fills_grid(cells: np.ndarray, coded: np.ndarray) -> bool:
    """Count no column that a category fixes, such as the state beside a city."""
    levels, grid = np.array([_levels(column) for column in cells.T]), 1
    counted: list[int] = []
    for k in np.argsort(-levels, kind="stable").tolist():
        pairs = (_levels(cells[:, j] + cells[:, k]) == levels[j] for j in counted)
        if levels[k] > 1 and not any(pairs):
            grid *= levels[k]
            counted += [k] if coded[k] else []
        if grid * _SEEN_SHARE > len(cells):
            return False
    return True


def _levels(hashes: np.ndarray) -> int:
    return len(np.unique(hashes))
