"""Guess clusters, by a clean cut of the neighbour graph or else by a mixture."""

import numpy as np
from scipy.special import logsumexp, softmax
from sklearn.cluster import KMeans

from .graph import Graph
from .labels import one_hot
from .student import Students
from .views import Views, coded_columns, graininess, locally_whitened, make_views

_FAMILY, _ROUNDS = Students(freedom=10.0, ridge=0.002, pooling=1.0), 25
# The ridge grows by the first multiple of the categories' variance. On a table of
# categories alone, it replaces the second share of a cluster's own scatter.
_WIDENING, _ROUNDING = 1.5, 0.8
# The most that a clean cut severs, as a share of a cluster's links.
_CLEAN_CUT = 0.004
# Below this share of the mean size, a pocket of the graph may be near-copies or
# outliers, so it becomes a cluster only if the mixture keeps it.
_POCKET = 0.15


def guess_clusters(
    views: Views,
    values: np.ndarray,
    n_categories: np.ndarray,
    weights: np.ndarray,
    n_clusters: int,
    random: np.random.Generator,
) -> np.ndarray:
    """Return each row's probability of each cluster. Weights have a mean of 1."""
    points = gaps = views.standard
    # Every category is a clean gap, so where there are numbers only theirs count.
    if (numeric := ~coded_columns(values, n_categories)).any() and not numeric.all():
        gaps = make_views(values[:, numeric], n_categories[numeric]).standard
    cut = Cut(gaps, n_clusters, random)
    family = _family(points, graininess(values, n_categories))
    local = Graph.of(locally_whitened(points), 10).embed(n_clusters, random)
    guesses = [cut.parts, *(k_means(x, n_clusters, random) for x in (local, *views))]
    scores = max(
        (
            family.rounds(points, guess, [_ROUNDS], weights=weights)[0]
            for guess in guesses
        ),
        key=lambda scores: weights @ logsumexp(scores, axis=1),
    )
    return cut.parts if cut.overrules(scores) else softmax(scores, axis=1)


def _family(points: np.ndarray, grain: float) -> Students:
    """Round the clusters, as far as categories make up the variance.

    Otherwise the likeliest are those in which some category is constant.
    """
    share = min(grain / (points.var(axis=0).mean() or 1.0), 1.0)
    return _FAMILY._replace(
        ridge=_FAMILY.ridge + _WIDENING * grain, kept=1 - _ROUNDING * share
    )


class Cut:
    """A spectral partition of rows along the valleys of their density.

    Attributes
    ----------
    parts : ndarray of shape (rows, parts)
        The indicators of the parts.
    """

    def __init__(
        self, points: np.ndarray, n_parts: int, random: np.random.Generator
    ) -> None:
        self._on_line = points.shape[1] == 1
        self._graph = Graph.of(points, 15, valleys=True)
        self.parts = k_means(self._graph.embed(n_parts, random), n_parts, random)

    def is_clean(self) -> bool:
        """Tell whether gaps, which hardly any link crosses, lie between the parts."""
        graph, sizes = self._graph, self.parts.sum(axis=0)
        return bool(
            # On a line, or with spare islands, many partitions cut next to nothing.
            not self._on_line
            and graph.islands()[0] <= len(sizes)
            and sizes.min() >= _POCKET * sizes.mean()
            and self._cut(self.parts) < _CLEAN_CUT
        )

    def overrules(self, scores: np.ndarray) -> bool:
        """Tell whether the parts have clean gaps, which a rival's scores ignore."""
        rival = one_hot(scores.argmax(axis=1), scores.shape[1])
        return self.is_clean() and self._cut(self.parts) < self._cut(rival) / 2

    def _cut(self, memberships: np.ndarray) -> float:
        return float(self._graph.cuts(memberships).mean())


def divide_classes(
    shares: np.ndarray,
    owners: np.ndarray,
    points: np.ndarray,
    random: np.random.Generator,
) -> np.ndarray:
    """Return p(component | row, its owner), by k-means on each class's likely rows."""
    pieces = np.ones((len(shares), len(owners)))
    for label in np.flatnonzero(np.bincount(owners) > 1):
        own = owners == label
        likely = shares[:, label] >= min(0.5, shares[:, label].max())
        pieces[np.ix_(likely, own)] = k_means(points[likely], own.sum(), random)
        pieces[np.ix_(~likely, own)] /= own.sum()
    return pieces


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
