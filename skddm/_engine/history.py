"""How training went."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the line that called into this package."""
    package = f"{Path(__file__).parents[1]}{os.sep}"
    warnings.warn(message, category, skip_file_prefixes=(package,))


class History(NamedTuple):
    """The mean objective by round, on the axes' scale, and how training ended."""

    training: np.ndarray
    validation: np.ndarray
    converged: bool
    cut_by_max_iter: bool
    diverged: bool

    def warn(self) -> None:
        if self.diverged:
            warn(
                "Training diverged, so the best model before that was kept. Lower "
                "learning_rate.",
                RuntimeWarning,
            )
        elif self.cut_by_max_iter:
            warn(
                f"max_iter ended training after {len(self.training)} rounds, before "
                "it had converged. Raise max_iter.",
                ConvergenceWarning,
            )


def mean_history(histories: Sequence[History]) -> History:
    """Combine the histories of models with equally many members."""
    return History(
        mean_curve([history.training[:, None] for history in histories]),
        mean_curve([history.validation[:, None] for history in histories]),
        converged=all(history.converged for history in histories),
        cut_by_max_iter=any(history.cut_by_max_iter for history in histories),
        diverged=any(history.diverged for history in histories),
    )


def mean_curve(curves: list[np.ndarray]) -> np.ndarray:
    """Average over members, each of which keeps its last value once it stops."""
    length = max(map(len, curves))
    members = []
    for curve in (member for group in curves for member in group.T):
        last = max(np.flatnonzero(~np.isnan(curve)), default=0)
        members.append(curve[np.minimum(np.arange(length), last)])
    return np.ma.masked_invalid(members).mean(0).filled(np.nan)
