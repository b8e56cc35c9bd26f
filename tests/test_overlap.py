"""Two classes that overlap, among others that do not."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skddm import DDMMixture
from skddm._em import start
from skddm._em.labelling import Guesses
from skddm._em.overlap import part_overlaps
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


def parted(X, y, labels, correlation):
    """Return guesses that confuse classes 0 and 1, before and after they are parted."""
    guessed = np.where((y < 2) & (labels < 0), X[:, 0] > np.median(X[y < 2, 0]), y)
    shares = np.eye(4)[guessed] + 0.1 * np.outer(y < 2, [1, 1, 0, 0]) + 1e-3
    shares = np.where(np.c_[labels < 0], shares, np.eye(4)[y])
    shares /= shares.sum(axis=1, keepdims=True)
    parting = np.ones((4, 4))
    parting[0, 1] = parting[1, 0] = correlation
    views = make_views(X, np.zeros(X.shape[1], int))
    return shares, part_overlaps(views, labels, Guesses(shares, 0.3, 0.2, parting))


def test_pair_correlations_match_a_direct_sum(rng):
    codes = np.r_[np.arange(31) % 3, [-1] * 5]
    trials, scores = Trials(codes, 3), rng.random((6, 36, 3))
    hidden = np.einsum("tr,trc->rc", trials.labelled[0] & ~trials.labelled, scores)
    for a, b in (0, 1), (2, 0), (1, 2):
        rows = np.isin(codes, (a, b))
        margins, signs = (
            hidden[rows, a] - hidden[rows, b],
            np.where(codes[rows] == a, 1, -1),
        )
        cosine = margins @ signs / np.linalg.norm(margins) / np.linalg.norm(signs)
        assert trials.pair_correlations(scores)[a, b] == pytest.approx(cosine)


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
