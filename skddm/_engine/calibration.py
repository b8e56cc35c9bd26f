"""Rank rows among held-out ones, by folds and by patterns of gaps.

No row is held out from all members, but each member has its own. Scores of different
columns do not compare, so a row meets held-out rows with the same cells hidden.
"""

from collections.abc import Callable, Iterable

import numpy as np

from .labels import rows_by_class

#: Scores this close are equal.
TIE = 1e-7


def ranks(reference: np.ndarray, members: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Count the held-out rows at or below each row, and all of them, as (rows, 2).

    ``reference`` scores each held-out row by its entry of ``members``, and
    ``scores[:, m]`` scores the new rows by member ``m``.
    """
    below = sum(
        np.searchsorted(np.sort(reference[members == m]), column + TIE, side="right")
        for m, column in enumerate(scores.T)
    )
    return np.c_[below, np.full(len(scores), len(reference))]


def p_values(each: Iterable[np.ndarray]) -> np.ndarray:
    """Pool the `ranks` of several models: (1 + rows at or below) / (1 + rows)."""
    counts = 1 + np.sum(list(each), axis=0)
    return counts[..., 0] / counts[..., 1]


def by_pattern(
    values: np.ndarray, judge: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> np.ndarray:
    """Call ``judge(missing, rows)`` for each pattern of gaps; keep the rows' order."""
    missing = np.isnan(values)
    packed = np.packbits(missing, axis=1)
    groups = rows_by_class(np.unique(packed, axis=0, return_inverse=True)[1])
    verdicts = np.concatenate([judge(missing[rows[0]], rows) for rows in groups])
    return verdicts[np.argsort(np.concatenate(groups))]
