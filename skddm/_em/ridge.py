"""Kernel ridge regression on the labelled rows, which takes no cluster for a class."""

import numpy as np
from sklearn.metrics.pairwise import euclidean_distances

from .._core.data import spans
from .trials import Ballot, Trials


def regress(
    points: np.ndarray, trials: Trials, sharpness: float, ridge: float
) -> Ballot:
    """Score every row in each trial; ``sharpness`` is relative to the rows' spread."""
    rows = np.flatnonzero(trials.labelled[0])
    rate = sharpness / (points.var(axis=0).sum() or 1.0)

    def kernel(some: np.ndarray) -> np.ndarray:
        return 1 + np.exp(-rate * euclidean_distances(some, points[rows], squared=True))

    gram = kernel(points[rows]) + ridge * np.eye(len(rows))
    duals = trials.surprises(1 / trials.known.shape[2])[:, rows]
    for dual, seen in zip(duals, trials.labelled[:, rows], strict=True):
        dual[seen] = np.linalg.solve(gram[np.ix_(seen, seen)], dual[seen])
    parts = spans(len(points), 2**20 // len(rows))
    scores = np.concatenate([kernel(points[part]) @ duals for part in parts], axis=1)
    return Ballot(scores, 0.0)
