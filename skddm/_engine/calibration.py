"""P-values by folds. No row is held out from all members, but each has its own."""

from collections.abc import Sequence

import numpy as np


def p_values(references: Sequence[np.ndarray], scores: np.ndarray) -> np.ndarray:
    """Rank rows among held-out ones: (1 + rows at or below) / (1 + rows).

    ``references[m]`` holds member ``m``'s scores of its own fold, sorted, and
    ``scores[:, m]`` its scores of the new rows.
    """
    below = sum(
        np.searchsorted(reference, column, side="right")
        for reference, column in zip(references, scores.T, strict=True)
    )
    return np.add(1, below) / (1 + sum(map(len, references)))
