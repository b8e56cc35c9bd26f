"""Measure the dependence between columns, from their ranks alone.

An estimator of total correlation returns each row's share: their mean is the
estimate, and their spread gives its standard error.
"""

from typing import Any

import numpy as np
from scipy import stats
from scipy.special import rel_entr
from sklearn.base import clone
from sklearn.neighbors import NearestNeighbors

_NEIGHBOURS = 48
_SHUFFLES = 2
# Undoing blur amplifies noise, so it multiplies the nearest one's gain at most by this.
_MAX_CORRECTION = 2.7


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

    Both are Kozachenko-Leonenko estimates, one for each of the nearest neighbours,
    and their biases largely cancel.
    """
    shuffled = (random.permuted(scores, axis=0) for _ in range(_SHUFFLES))
    independent = np.mean([_log_distances(copy).mean(0) for copy in shuffled], axis=0)
    gains = scores.shape[1] * (independent - _log_distances(scores))
    # Ranks fix the mean of the squared norm, so what it explains is no error.
    norm = np.square(scores).sum(1)
    norm -= norm.mean()
    gains -= np.outer(norm, norm @ gains / (norm @ norm + 1e-12))
    return _unblur(gains, np.exp(2 * independent))


def _log_distances(points: np.ndarray) -> np.ndarray:
    count = min(_NEIGHBOURS, len(points) // 8)
    search = NearestNeighbors(n_neighbors=count, algorithm="brute").fit(points)
    return np.log(search.kneighbors()[0].clip(min=1e-12))


def _unblur(gains: np.ndarray, blur: np.ndarray) -> np.ndarray:
    """Combine gains of shape (rows, neighbours) into those at a radius of zero.

    The ball out to a neighbour blurs the density, which damps the gain by about
    ``(1 + rate * blur) ** 2``, with ``blur`` the squared radius. The rate is fitted
    only to a gain that chance does not explain.
    """
    weights = np.arange(1, len(blur) + 1) ** -0.5
    plain = gains @ weights / weights.sum()
    if plain.mean() < 2 * stats.sem(plain):
        return plain
    rates = np.linspace(0, 1, 100) ** 2 * (_MAX_CORRECTION**0.5 - 1) / blur[0]
    curves = (1 + np.outer(rates, blur)) ** -2
    norms = curves**2 @ weights
    best = np.argmax((curves * weights) @ gains.mean(0) / np.sqrt(norms))
    return gains @ (curves[best] * weights) / norms[best]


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
