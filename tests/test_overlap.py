"""Two classes that overlap, among others that do not."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skddm import DDMMixture
from skddm._em import labelling, start
from skddm._em.labelling import Guesses, guess_classes
from skddm._em.overlap import _overlaps, part_overlaps
from skddm._em.trials import Trials
from skddm._em.views import make_views

pytestmark = [
    pytest.mark.filterwarnings("error::RuntimeWarning"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]


def twins(seed, n_labels=10, n_rows=600):
    """Classes 0 and 1 share two clusters, and differ in a faint direction."""
    random = np.random.default_rng(seed)
    y = np.arange(n_rows) % 4
    hidden = random.normal(size=(n_rows, 6))
    hidden[:, 0] += np.where(y < 2, random.choice([-4, 4], n_rows), 0)
    hidden[:, 1] += np.array([0, 0, -12, 12])[y]
    hidden[:, 5] = (hidden[:, 5] + np.array([-0.8, 0.8, 0, 0])[y]) / 5
    X = hidden @ np.linalg.qr(random.normal(size=(6, 6)))[0]
    return X, y, np.where(np.arange(n_rows) < 4 * n_labels, y, -1)


def guessed_as(shares, doubt, parting):
    return Guesses(shares, doubt, 0.2, parting, trials=None, vote=None)


def parted(X, y, labels, correlation):
    """Return guesses that confuse classes 0 and 1, before and after they are parted."""
    guessed = np.where((y < 2) & (labels < 0), X[:, 0] > np.median(X[y < 2, 0]), y)
    shares = np.eye(4)[guessed] + 0.1 * np.outer(y < 2, [1, 1, 0, 0]) + 1e-3
    shares = np.where(np.c_[labels < 0], shares, np.eye(4)[y])
    shares /= shares.sum(axis=1, keepdims=True)
    parting = np.ones((4, 4))
    parting[0, 1] = parting[1, 0] = correlation
    views = make_views(X, np.zeros(X.shape[1], int))
    return shares, part_overlaps(views, labels, guessed_as(shares, 0.3, parting))


def test_pair_correlations_match_a_direct_sum(rng):
    codes = np.repeat([0, 1, 2, -1], [5, 20, 6, 5])
    trials, scores = Trials(codes, np.ones(3)), rng.random((6, 36, 3))
    hidden = np.einsum("tr,trc->rc", trials.labelled[0] & ~trials.labelled, scores)
    for a, b in (0, 1), (2, 0), (1, 2):
        margins = hidden[:, a] - hidden[:, b]
        first, second = margins[codes == a], margins[codes == b]
        size = np.sqrt((np.mean(first**2) + np.mean(second**2)) / 2)
        expected = (first.mean() - second.mean()) / 2 / size
        assert trials.pair_correlations(scores)[a, b] == pytest.approx(expected)


@pytest.mark.parametrize("n_labels", [10, 40])
def test_the_vote_tells_which_pair_overlaps_under_unequal_labels(n_labels, rng):
    X, y, labels = twins(0)
    labels[np.flatnonzero(y == 1)[:n_labels]] = 1
    parting = guess_classes(make_views(X, np.zeros(6, int)), labels, 4, rng).parting
    assert parting[0, 1] < 0.4
    assert parting[2, 3] > 0.8


@pytest.mark.parametrize(
    ("counts", "doubt", "correlation", "expected"),
    [
        ([10, 10, 10], 0.1, 0.45, 0.5),
        ([10, 50, 10], 0.1, -0.5, 1.0),
        ([6, 50, 10], 0.1, 0.0, 0.2),
        ([10, 10, 10], 0.8, 0.2, 0.0),
        ([10, 10], 0.1, 0.0, 0.0),
    ],
)
def test_overlap_is_relative_and_needs_labels(counts, doubt, correlation, expected):
    guesses = guessed_as(None, doubt, np.full((len(counts),) * 2, correlation))
    assert _overlaps(guesses, np.array(counts))[0, 1] == pytest.approx(expected)


def test_a_slighter_overlap_moves_the_log_odds_in_proportion():
    moves = []
    for correlation in 0.3, 0.45:
        before, after = parted(*twins(0, n_labels=20), correlation)
        rows = (before != after).any(axis=1)
        moves.append(np.diff(np.log(after[rows, :2] / before[rows, :2])))
    assert_allclose(moves[0], 2 * moves[1], atol=1e-9)


def test_a_row_whose_rival_is_another_class_is_left():
    X, y, labels = twins(0, n_labels=20)
    before = parted(X, y, labels, 0.0)[0]
    before[-20:] = [0.6, 0.1, 0.29, 0.01]
    guesses = guessed_as(before, 0.3, np.kron(1 - np.diag([1, 0]), np.ones((2, 2))))
    after = part_overlaps(make_views(X, np.zeros(6, int)), labels, guesses)
    assert_array_equal(after[-20:], before[-20:])
    assert not np.allclose(after, before)


def test_clean_gaps_leave_no_overlap(monkeypatch, rng):
    y = np.arange(300) % 3
    X, labels = rng.normal(size=(300, 2)) + 20 * np.c_[y], np.r_[y[:30], [-1] * 270]
    monkeypatch.setattr(labelling, "_vote", lambda *_: rng.dirichlet([1] * 3, (6, 300)))
    views = make_views(X, np.zeros(2, int))
    shares = part_overlaps(views, labels, guess_classes(views, labels, 3, rng))
    assert_array_equal(shares, np.eye(3)[y])


def test_only_the_overlapping_pair_is_divided_anew():
    X, y, labels = twins(0, n_labels=20)
    before, after = parted(X, y, labels, 0.0)
    assert np.mean(before.argmax(axis=1)[y < 2] == y[y < 2]) < 0.65
    assert np.mean(after.argmax(axis=1)[y < 2] == y[y < 2]) > 0.72
    assert_allclose(after.sum(axis=1), 1)
    assert_array_equal(after[:, 2:], before[:, 2:])
    assert_array_equal(after[labels >= 0], before[labels >= 0])


@pytest.mark.parametrize(("n_labels", "correlation"), [(20, 0.65), (5, 0.0)])
def test_a_parted_pair_or_one_with_few_labels_is_left(n_labels, correlation):
    assert_array_equal(*parted(*twins(0, n_labels), correlation))


def test_kernels_that_trail_the_vote_give_way(rng):
    X, y, labels = twins(0, n_labels=100)
    assert_allclose(*parted(rng.normal(size=X.shape), y, labels, 0.3))


@pytest.mark.slow
def test_clusters_within_an_overlapping_pair_mislead_less(monkeypatch):
    def error():
        errors = []
        for seed in range(4):
            X, y, labels = twins(seed)
            model = DDMMixture(max_iter=2, n_members=1, random_state=0).fit(X, labels)
            errors.append(np.mean(model.transduction_ != y))
        return np.mean(errors)

    with_step = error()
    monkeypatch.setattr(start, "part_overlaps", lambda *given: given[-1].shares)
    assert with_step < error() - 0.01
