"""Guess clusters, by a clean cut of the neighbour graph or else by consensus."""

from itertools import islice

import numpy as np
from scipy.special import softmax
from sklearn.cluster import KMeans

from .graph import Graph
from .labels import one_hot
from .student import Students
from .views import Views

_NEIGHBOURS = 15
# A cut is clean if it severs under this share of the links, and under half as
# many as the consensus does.
_CLEAN_CUT = 0.004


def guess_clusters(
    views: Views, n_clusters: int, random: np.random.Generator
) -> np.ndarray:
    """Return each row's probability of each cluster."""
    graph = Graph.of(views.standard, _NEIGHBOURS, valleys=True)
    spectral = k_means(graph.embed(n_clusters, random), n_clusters, random)
    guesses = [spectral, *(k_means(points, n_clusters, random) for points in views)]
    refined = [
        _harden(_refine(points, guess, 6))
        for points, guess in zip((views.standard, *views), guesses, strict=True)
    ]
    consensus = k_means(np.hstack(guesses + refined), n_clusters, random)
    scores = np.mean([_refine(points, consensus, 2) for points in views], axis=0)
    best = min(spectral, refined[0], key=graph.cut)
    # With more islands than clusters, many groupings would cut nothing.
    if graph.islands()[0] <= n_clusters and graph.cut(best) <= min(
        _CLEAN_CUT, graph.cut(_harden(scores)) / 2
    ):
        return best
    return softmax(scores, axis=1)


def k_means(
    points: np.ndarray, n_clusters: int, random: np.random.Generator
) -> np.ndarray:
    """Return indicators of clusters. Too few distinct rows leave some empty."""
    distinct, rows, counts = np.unique(
        points.round(9), axis=0, return_inverse=True, return_counts=True
    )
    if len(distinct) <= n_clusters:
        return one_hot(rows, n_clusters)
    model = KMeans(n_clusters, n_init=4, random_state=random.integers(2**31))
    return one_hot(model.fit_predict(distinct, sample_weight=counts)[rows], n_clusters)


def _refine(points: np.ndarray, guess: np.ndarray, n_rounds: int) -> np.ndarray:
    return next(islice(Students().rounds(points, guess), n_rounds - 1, None))


def _harden(scores: np.ndarray) -> np.ndarray:
    return one_hot(scores.argmax(axis=1), scores.shape[1])
