"""Measure the dependence between columns, from their ranks alone.

An estimator of total correlation returns each row's share: their mean is the
estimate, and their spread gives its standard error.
"""

from typing import Any

import numpy as np
from scipy import stats
from scipy.special import digamma, rel_entr
from sklearn.base import clone
from sklearn.neighbors import NearestNeighbors

_NEIGHBOURS = 16
_SHUFFLES = 2


def normal_scores(x: np.ndarray) -> np.ndarray:
    """Make each column normal by its ranks, which keeps the total correlation."""
    return stats.norm.ppf((stats.rankdata(x, axis=0) - 0.5) / len(x))


def model_gains(density: Any, scores: np.ndarray) -> np.ndarray:
    """Return what a density of the other half of the rows gains over independence."""
    gains = -stats.norm.logpdf(scores).sum(1)
    even = np.arange(len(scores)) % 2 == 0
    for half in even, ~even:
        gains[half] += clone(density).fit(scores[~half]).score_samples(scores[half])
    return gains


def neighbour_gains(scores: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Compare the rows' entropy with that of copies whose columns are shuffled.

    Both are Kozachenko-Leonenko estimates, whose biases largely cancel.
    """
    shuffled = (random.permuted(scores, axis=0) for _ in range(_SHUFFLES))
    independent = np.mean([_log_volumes(copy).mean() for copy in shuffled])
    gains = independent - _log_volumes(scores)
    # Ranks fix the mean of the squared radius, so what it explains is no error.
    radius = np.square(scores).sum(1)
    radius -= radius.mean()
    return gains - radius * (radius @ gains) / (radius @ radius + 1e-12)


def _log_volumes(points: np.ndarray) -> np.ndarray:
    """Return the log volume around each point, up to a constant.

    The ball out to a neighbour blurs the density by a term in its squared radius.
    Weights over the nearest few extrapolate that term to zero.
    """
    n_columns, k = points.shape[1], np.arange(1, min(_NEIGHBOURS, len(points) - 1) + 1)
    distances = NearestNeighbors(n_neighbors=len(k), algorithm="brute")
    logs = np.log(distances.fit(points).kneighbors()[0].clip(min=1e-12))
    # In many columns all radii are alike, and the true exponent would amplify noise.
    blur = np.exp(digamma(k) * max(2 / n_columns, 0.25))
    weights = np.polyfit(blur, np.eye(len(k)), 1, w=k**-0.5)[1]
    return n_columns * logs @ weights


def mutual_information(x: np.ndarray) -> np.ndarray:
    """Return it for all pairs of columns, from binned ranks; NaN on the diagonal.

    Each pair uses the rows where neither is NaN, less the bias of its table.
    """
    n_columns, n_bins = x.shape[1], int(np.clip(len(x) ** 0.25, 2, 8))
    ranks = stats.rankdata(x, axis=0, nan_policy="omit") - 0.5
    bins = np.floor(n_bins * ranks / np.isfinite(x).sum(0).clip(min=1))
    marks = (bins[..., None] == np.arange(n_bins)).reshape(len(x), -1).astype(float)
    tables = (marks.T @ marks).reshape(n_columns, n_bins, n_columns, n_bins)
    totals = tables.sum((1, 3), keepdims=True).clip(min=1)
    expected = tables.sum(1, keepdims=True) * tables.sum(3, keepdims=True) / totals
    excess = rel_entr(tables, expected).sum((1, 3)) - (n_bins - 1) ** 2 / 2
    information = excess.clip(min=0) / totals[:, 0, :, 0]
    np.fill_diagonal(information, np.nan)
    return information
