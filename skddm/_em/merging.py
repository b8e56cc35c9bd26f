"""Grow the classes from their labels, by merging neighbouring groups of rows.

A class often has clusters that hold no label. Spreading and kernels cut through such a
cluster, or give it to the nearest label. Merging makes it whole first, and then gives
it to the class that it is linked with most.
"""

import numpy as np
from scipy import sparse

from .graph import Graph
from .labelling import MANY_LABELS, Guesses
from .labels import UNLABELLED, one_hot
from .trials import Trials
from .views import Views, locally_whitened, whitened

# Runs on randomly weighted links are averaged: with every label, and in each fold.
_RUNS, _FOLD_RUNS = 12, 4
_SMOOTHING = 2
# Merging's odds against the guesses where both do alike. Its log odds gain the second
# number for each standard error by which it misses fewer hidden labels, and the third
# times the logarithm of how many times fewer links it cuts.
_ODDS, _BY_MISSES, _BY_CUT = 0.2, 1.4, 0.7
# `_regrown` makes its graph from all the labels, so hidden ones cannot set its odds.
_LAST_ODDS = 0.3
# A cut is no better for being below the first share of the links, or smaller by more
# than the second factor: clusters may run across the classes.
_LEAST_CUT, _MOST_RATIO = 0.002, 3.0


def regroup(
    views: Views, guesses: Guesses, coded: bool, random: np.random.Generator
) -> tuple[np.ndarray, float]:
    """Blend the guesses with merging's, and return their shares and error rate.

    A small cut proves nothing on a line, or among the categories of a ``coded`` table.
    """
    trials, shares, vote = guesses.trials, guesses.shares, guesses.vote
    if trials.labelled[0].sum() >= MANY_LABELS:
        return shares, guesses.error
    blend = np.concatenate([shares[None], vote[1:]])
    for points in views:
        graph = Graph.of(locally_whitened(points), 10)
        # The vote speaks for an island without labels.
        grown = 1e-3 * vote
        for trial, known in enumerate(trials.known):
            runs = grow(graph, known, _FOLD_RUNS if trial else _RUNS, random)
            grown[trial] += graph.smooth(runs, _SMOOTHING)
        odds = _ODDS * np.exp(_BY_MISSES * trials.lead(grown, vote))
        if not coded and points.shape[1] > 1:
            ratios = _cuts(graph, shares) / _cuts(graph, grown[0])
            odds *= min(_MOST_RATIO, *ratios) ** _BY_CUT
        blend += odds * grown
    blend /= blend.sum(axis=2, keepdims=True)
    # Clean gaps may have shown that there is no error, whatever hidden labels say.
    error = trials.error(blend) if guesses.error else 0.0
    final = blend[0] + _LAST_ODDS * _regrown(views.standard, blend[0], trials, random)
    # Rows that keep their class keep their shares: slight ones would swell a rare one.
    moved = ~trials.labelled[0] & (final.argmax(axis=1) != shares.argmax(axis=1))
    final /= final.sum(axis=1, keepdims=True)
    return np.where(moved[:, None], final, shares), error


def _regrown(
    points: np.ndarray, shares: np.ndarray, trials: Trials, random: np.random.Generator
) -> np.ndarray:
    """Grow the classes once more, where the guessed ones are round."""
    means = shares.T @ points / shares.sum(axis=0)[:, None]
    graph = Graph.of(whitened(points, points - shares @ means, 0.05), 10)
    return graph.smooth(grow(graph, trials.known[0], _RUNS, random), _SMOOTHING)


def _cuts(graph: Graph, shares: np.ndarray) -> np.ndarray:
    """Return the share of the links that leave a class: for the mean one, and in all.

    The first alone would reward swelling a rare class, and the second shrinking one.
    """
    members = one_hot(shares.argmax(axis=1), shares.shape[1])
    cuts = graph.cuts(members)
    return np.array([cuts.mean(), cuts @ members.mean(axis=0)]) + _LEAST_CUT


def grow(
    graph: Graph, known: np.ndarray, n_runs: int, random: np.random.Generator
) -> np.ndarray:
    """Return the share of the runs in which each row joins each class's ``known`` rows.

    The runs are copies of the graph, side by side in one.
    """
    counts = graph.by_node(known)
    codes = np.where(counts.any(axis=1), counts.argmax(axis=1), UNLABELLED)
    links = sparse.block_diag([sparse.triu(graph.weights, 1)] * n_runs, format="coo")
    links.data *= random.exponential(size=links.nnz)
    joined = _merge(links, np.tile(codes, n_runs)).reshape(n_runs, -1)
    return sum(one_hot(run[graph.nodes], known.shape[1]) for run in joined) / n_runs


def _merge(links: sparse.coo_array, codes: np.ndarray) -> np.ndarray:
    """Return each node's class once no two linked groups can merge.

    Groups of two classes never do. A match is the weight between two groups over the
    root of both sizes: the weight alone would let one group take all, and its mean
    would keep a large class from growing.
    """
    groups, (one, other), weights = np.arange(len(codes)), links.coords, links.data
    sizes = np.ones(len(codes))
    while True:
        a, b = codes[one], codes[other]
        free = (one != other) & ((a == b) | (a == UNLABELLED) | (b == UNLABELLED))
        if not free.any():
            return codes[groups]
        ends = np.minimum(one, other)[free], np.maximum(one, other)[free]
        links = sparse.csr_array((weights[free], ends), (len(sizes),) * 2).tocoo()
        (one, other), weights = links.coords, links.data
        match = weights / np.sqrt(sizes[one] * sizes[other])
        renamed = _round(_partners(one, other, match, len(sizes)), sizes, codes)
        groups, one, other = renamed[groups], renamed[one], renamed[other]
        sizes, labelled = np.bincount(renamed, sizes), codes != UNLABELLED
        codes, old = np.full(len(sizes), UNLABELLED), codes[labelled]
        codes[renamed[labelled]] = old


def _partners(
    one: np.ndarray, other: np.ndarray, match: np.ndarray, n_groups: int
) -> np.ndarray:
    """Return each group's best match, by the last link among equals; or itself."""
    best, partners = np.zeros(n_groups), np.arange(n_groups)
    np.maximum.at(best, one, match)
    np.maximum.at(best, other, match)
    link, side = np.nonzero(np.c_[match == best[one], match == best[other]])
    ends = np.c_[one[link], other[link]]
    partners[np.choose(side, ends.T)] = np.choose(1 - side, ends.T)
    return partners


def _round(partners: np.ndarray, sizes: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return the groups' new numbers, once those that choose each other have merged.

    An unlabelled group that none chooses joins a partner of twice its size unasked.
    Otherwise a hub would take a round for each of its hundreds of neighbours.
    """
    own = np.arange(len(partners))
    hosts = np.where(partners[partners] == own, np.minimum(own, partners), own)
    stray = (codes == UNLABELLED) & (2 * sizes <= sizes[partners])
    stray[partners] = False
    hosts[stray] = hosts[partners[stray]]
    return (hosts == own).cumsum()[hosts] - 1
