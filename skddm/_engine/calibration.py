"""Rank rows among held-out ones, by folds and by patterns of gaps.

No row is held out from all members, but each member has its own. Scores of different
columns do not compare, so a row meets held-out rows with the same cells hidden.
"""

from collections.abc import Callable

import numpy as np

#: Scores this close are equal.
TIE = 1e-7


def p_values(
    reference: np.ndarray, members: np.ndarray, scores: np.ndarray
) -> np.ndarray:
    """Rank rows among held-out ones: (1 + rows at or below) / (1 + rows).

    ``reference`` scores each held-out row by its entry of ``members``, and
    ``scores[:, m]`` scores the new rows by member ``m``.
    """
    below = sum(
        np.searchsorted(np.sort(reference[members == m]), column + TIE, side="right")
        for m, column in enumerate(scores.T)
    )
    return (1 + np.asarray(below)) / (1 + len(reference))


def by_pattern(
    values: np.ndarray, judge: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> np.ndarray:
    """Call ``judge(missing, rows)`` for each pattern of gaps; keep the rows' order."""
    missing = np.isnan(values)
    packed = np.packbits(missing, axis=1)
    _, pattern, counts = np.unique(
        packed, axis=0, return_inverse=True, return_counts=True
    )
    order = np.argsort(pattern, kind="stable")
    groups = np.split(order, counts.cumsum()[:-1])
    verdicts = np.concatenate([judge(missing[rows[0]], rows) for rows in groups])
    return verdicts[np.argsort(order)]
