"""Growing classes by merging gives an unlabelled cluster, whole, to a linked class."""

import itertools
from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.stats import binomtest
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

from skddm import DDMMixture
from skddm._em import merging, start
from skddm._em.graph import Graph
from skddm._em.labelling import guess_classes
from skddm._em.labels import one_hot
from skddm._em.merging import _merge, grow, regroup
from skddm._em.trials import Trials
from skddm._em.views import make_views

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def merged_by_hand(weights, codes):
    """Follow `_merge` with lists of nodes, and sums taken afresh in each round."""
    groups = [[node] for node in range(len(codes))]
    while True:
        match = np.zeros((len(groups),) * 2)
        for (i, a), (j, b) in itertools.permutations(enumerate(groups), 2):
            if len(set(codes[a + b]) - {-1}) < 2:
                match[i, j] = weights[np.ix_(a, b)].sum() / np.sqrt(len(a) * len(b))
        if not match.any():
            return [codes[g].max() for n in range(len(codes)) for g in groups if n in g]
        best = np.where(match.any(axis=1), match.argmax(axis=1), range(len(groups)))
        merged = [list(group) for group in groups]
        for i, j in enumerate(best):
            stray = i not in best and codes[groups[i]].max() < 0
            if stray and 2 * len(groups[i]) <= len(groups[j]):
                merged[j], merged[i] = merged[j] + merged[i], []
        for i, j in enumerate(best):
            if best[j] == i < j:
                merged[i], merged[j] = merged[i] + merged[j], []
        groups = [group for group in merged if group]


@pytest.mark.parametrize("seed", range(5))
def test_merging_matches_a_direct_computation(seed):
    random = np.random.default_rng(seed)
    upper = np.triu(random.random((30, 30)) * (random.random((30, 30)) < 0.12), 1)
    codes = np.r_[0, 0, 1, 1, 2, [-1] * 25]
    expected = merged_by_hand(upper + upper.T, codes)
    assert_array_equal(_merge(sparse.coo_array(upper), codes), expected)


@pytest.mark.parametrize("links", [[(0, 1), (1, 2)], [(0, 1), (0, 2), (1, 2)]])
@pytest.mark.parametrize("codes", list(itertools.permutations([0, 1, -1])))
def test_equal_links_take_no_label_away(links, codes):
    codes, graph = np.array(codes), (np.ones(len(links)), np.transpose(links))
    joined = _merge(sparse.coo_array(graph, shape=(3, 3)), codes)
    assert_array_equal(joined[codes >= 0], codes[codes >= 0])
    assert joined.min() == 0


def test_a_hub_takes_its_neighbours_in_a_few_rounds(rng, monkeypatch):
    rounds = Mock(wraps=merging._round)
    monkeypatch.setattr(merging, "_round", rounds)
    star = sparse.coo_array((rng.random(500), ([0] * 500, range(1, 501))), (501, 501))
    assert_array_equal(_merge(star, np.r_[-1, 3, [-1] * 499]), 3)
    assert rounds.call_count < 5


def test_a_node_between_two_labels_joins_each_in_step_with_its_link(rng):
    # Of two exponentially weighted links, each is the heavier by its share.
    weights = sparse.csr_array([[0, 3.0, 0, 0], [3, 0, 1, 0], [0, 1, 0, 0], [0] * 4])
    graph = Graph(weights, nodes=np.array([0, 1, 1, 2, 3]))
    shares = grow(graph, one_hot(np.array([0, -1, -1, 1, -1]), 2), 2000, rng)
    assert binomtest(round(2000 * shares[1, 0]), 2000, 0.75).pvalue > 0.01
    assert_array_equal(shares[1], shares[2])
    assert_array_equal(shares[[0, 3, 4]], [[1, 0], [0, 1], [0, 0]])


def test_a_lead_is_the_sign_test_of_the_disputed_labels():
    codes = np.arange(20) % 2
    trials, right = Trials(codes, np.ones(2)), np.tile(one_hot(codes, 2), (6, 1, 1))
    one, other = right.copy(), right.copy()
    one[:, :3], other[:, 2:10] = 1 - right[:, :3], 1 - right[:, 2:10]
    assert trials.lead(one, other) == pytest.approx((7 - 2) / np.sqrt(9 + 2))
    assert trials.lead(other, one) == -trials.lead(one, other)


def grouped_digits(seed):
    """Three classes of three or four digits each, with twelve labels a class."""
    X, digits = load_digits(return_X_y=True)
    rows = np.random.default_rng(seed).permutation(len(X))[:1200]
    X, y = PCA(16, random_state=0).fit_transform(X[rows]), digits[rows] % 3
    return X, y, np.where(np.arange(len(y)) < 36, y, -1)


def regrouped(X, labels, random):
    views = make_views(X, np.zeros(X.shape[1], int))
    guesses = guess_classes(views, labels, labels.max() + 1, random)
    return guesses, *regroup(views, guesses, False, random)


def test_classes_of_several_clusters_are_mended(rng):
    errors = []
    for X, y, labels in map(grouped_digits, range(4)):
        guesses, shares, error = regrouped(X, labels, rng)
        wrong = [np.mean(s.argmax(axis=1) != y) for s in (guesses.shares, shares)]
        errors.append([*wrong, error])
        assert_allclose(shares.sum(axis=1), 1)
        assert_array_equal(shares[:36], one_hot(y[:36], 3))
    before, after, expected = np.mean(errors, axis=0)
    assert after < 0.8 * before
    assert expected == pytest.approx(after, rel=0.4)


def test_clusters_that_cut_across_the_classes_do_not_take_over(rng):
    X = rng.normal(size=(900, 3)) + np.outer(rng.integers(3, size=900), [0, 6, 0])
    y = (X[:, 0] > 0).astype(int)
    guesses, shares, _ = regrouped(X, np.where(np.arange(900) < 40, y, -1), rng)
    before, after = (np.mean(s.argmax(axis=1) != y) for s in (guesses.shares, shares))
    assert after < before + 0.01


def test_the_last_graph_finds_a_faint_direction_that_parts_the_classes(rng):
    y, X = np.arange(400) % 2, rng.normal(size=(400, 2)) * [1, 0.005]
    X[:, 1] += 0.03 * y
    trials = Trials(np.where(np.arange(400) < 4, y, -1), np.ones(2))
    grown = merging._regrown(X * [1, 10], one_hot(y, 2), trials, rng)
    assert np.mean(grown.argmax(axis=1) != y) < 0.03


@pytest.mark.parametrize(("n_columns", "coded"), [(1, False), (2, True)])
def test_cuts_count_neither_on_a_line_nor_among_categories(
    n_columns, coded, rng, monkeypatch
):
    y = np.arange(100) % 2
    X = rng.normal(size=(100, n_columns)) + np.c_[y]
    views = make_views(X, np.zeros(n_columns, int))
    guesses = guess_classes(views, np.where(np.arange(100) < 6, y, -1), 2, rng)
    monkeypatch.setattr(merging, "_cuts", cuts := Mock())
    regroup(views, guesses, coded, rng)
    cuts.assert_not_called()


def test_a_class_of_one_row_does_not_swell(rng):
    y = np.r_[2, np.arange(400) % 2]
    X = rng.normal(size=(401, 3)) + 10 * np.c_[y]
    shares = regrouped(X, np.where(np.arange(401) < 7, y, -1), rng)[1]
    assert_allclose(shares.sum(axis=0), [200, 200, 1], atol=2)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_mixture_learns_the_regrouped_classes(monkeypatch):
    X, y, labels = grouped_digits(2)

    def error():
        model = DDMMixture(max_iter=2, n_members=1, n_orders=1, random_state=0)
        return np.mean(model.fit(X, labels).transduction_ != y)

    with_step = error()
    monkeypatch.setattr(start, "regroup", lambda _, g, *__: (g.shares, g.error))
    assert with_step < error() - 0.01
