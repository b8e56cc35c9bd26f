"""Find the columns that tell the classes apart, by racing them against decoys."""

from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata
from sklearn.ensemble import ExtraTreesClassifier

from .labels import places_in_class
from .problem import Problem

# The race reads at most this many rows, and fewer of a wide table, down to a limit.
_ROWS, _CELLS, _LEAST_ROWS = 3000, 300_000, 600
# It begins with at least the first number of decoys, and ends with the second.
_DECOYS, _LAST_DECOYS = 40, 8
# Each round keeps the columns that rank above this share of the decoys.
_SURVIVORS = 1 / 3
# A relevant column has this many times the importance of the best decoy.
_LEAD = 1.1
# A split tries this share of the columns, up to a number.
_TRIED, _MOST_TRIED = 0.4, 100
# Trees cannot sort more levels of a category than this by their codes.
_FEW_LEVELS = 6
# Luck that got a column chosen is worth this many nats, over the square of its lead.
_LUCK = 6.0


class Relevance(NamedTuple):
    """The outcome of the race.

    Attributes
    ----------
    columns : ndarray
        The positions of the winners, ascending.
    flattery : float
        How much lower their log loss is on a held-out row than on a new one, since
        the folds helped to choose them.
    """

    columns: np.ndarray
    flattery: float


def find_relevance(problem: Problem) -> Relevance:
    """Return the columns that clearly help trees to find the labels.

    A decoy is a column with its rows shuffled. As the worst columns drop out, those
    that matter only together meet more often, so they are found too.
    """
    random = np.random.default_rng(problem.settings["fold_seed"])
    rows, data = _sample(problem, random), problem.data
    assert data.labels is not None
    values, labels = problem.source.values(rows), data.labels[rows]
    for k in np.flatnonzero(problem.source.schema.n_categories > _FEW_LEVELS):
        values[:, k] = _by_class(values[:, k], labels, random)
    ranks = rankdata(values, axis=0, nan_policy="omit")
    size = ranks.shape[1]
    decoys = [random.permutation(ranks) for _ in range(-(-_DECOYS // size))]
    table = np.hstack([ranks, *decoys], dtype=np.float32)
    racing = np.arange(table.shape[1])
    while True:
        forest = ExtraTreesClassifier(
            48,
            criterion="entropy",
            min_samples_leaf=3,
            max_features=min(int(_TRIED * len(racing)), _MOST_TRIED),
            random_state=random.integers(2**31),
        ).fit(table[:, racing], labels, data.weights[rows])
        order = np.argsort(-(importances := forest.feature_importances_), kind="stable")
        racing, importances = racing[order], importances[order]
        places = np.flatnonzero(racing >= size)
        if len(places) <= _LAST_DECOYS:
            break
        racing = racing[: places[max(_LAST_DECOYS, int(_SURVIVORS * len(places)))]]
    decoy = importances[places[0]]
    won = importances > _LEAD * decoy
    luck = _LUCK * np.square(decoy / importances[won]).sum()
    return Relevance(np.sort(racing[won]), float(luck / problem.n_distinct))


def _sample(problem: Problem, random: np.random.Generator) -> np.ndarray:
    """Draw distinct rows, from the classes in turn so that rare ones keep theirs."""
    assert problem.data.labels is not None
    rows = random.permutation(np.unique(problem.groups, return_index=True)[1])
    size = np.clip(_CELLS // problem.shape.n_columns, _LEAST_ROWS, _ROWS)
    turns = places_in_class(problem.data.labels[rows])
    return rows[np.argsort(turns, kind="stable")[:size]]


def _by_class(
    codes: np.ndarray, labels: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Place each level along the main way in which the levels' classes differ.

    Each half of the rows is placed by the other, or any category would seem to tell.
    """
    levels = np.unique(codes, return_inverse=True)[1]
    halves = random.integers(2, size=len(codes))
    counts = np.zeros((2, levels.max() + 1, labels.max() + 1))
    np.add.at(counts, (halves, levels, labels), 1)
    sizes = counts.sum(2, keepdims=True)
    excess = (counts - sizes * np.bincount(labels) / len(labels)) / (sizes + 2)
    way = np.linalg.svd(excess.sum(0), full_matrices=False).Vh[0]
    return (excess @ way)[1 - halves, levels]
