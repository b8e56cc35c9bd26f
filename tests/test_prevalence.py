"""Hidden labels tell the classes' shares, whatever their shares of the labels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from skddm import DDMMixture
from skddm._em.prevalence import with_likely_shares
from skddm._em.trials import Trials


def shifted(rng, share, n_labels=600, narrowing=1.0):
    """Vote by Bayes' rule for equal classes, two deviations apart."""
    truth = np.r_[np.arange(n_labels) % 2, rng.random(5000) < share].astype(int)
    codes = np.where(np.arange(len(truth)) < n_labels, truth, -1)
    x = 2 * truth - 1 + rng.normal(size=len(truth))
    x[:n_labels] *= narrowing
    guesses, trials = expit(2 * np.c_[-x, x]), Trials(codes, np.ones(2))
    vote = np.broadcast_to(guesses, trials.known.shape)
    return guesses, with_likely_shares(guesses, trials, vote), codes < 0


def test_a_rare_class_moves_most_of_the_way_to_its_share(rng):
    moves = []
    for before, after, free in (shifted(rng, 0.1) for _ in range(20)):
        assert_array_equal(after[~free], before[~free])
        old, new = before[free, 1].mean(), after[free, 1].mean()
        moves.append((old - new) / (old - 0.1))
    assert 0.5 < np.mean(moves) < 1.1
    assert min(moves) >= 0


def test_right_shares_stay(rng):
    before, after, free = shifted(rng, 0.5)
    assert_allclose(after[free].mean(0), before[free].mean(0), atol=0.01)


def test_labels_of_doubtful_rows_shift_nothing(rng):
    before, after, _ = shifted(rng, 0.3, narrowing=0.3)
    assert_allclose(after, before, atol=0.01)


def test_a_few_labels_shift_nothing(rng):
    assert_array_equal(*shifted(rng, 0.1, n_labels=20)[:2])


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_the_unlabelled_rows_may_all_be_empty(rng):
    y = np.r_[np.arange(100) % 2, -1, -1]
    X = np.where(y[:, None] < 0, np.nan, rng.normal(size=(102, 2)) + y[:, None])
    model = DDMMixture(n_members=1, n_orders=1, width=8, random_state=0).fit(X, y)
    assert_allclose(model.weights_, 0.5, atol=0.02)


def test_equal_labels_do_not_make_classes_equal(rng):
    truth = np.r_[np.arange(300) % 2, rng.random(1500) < 0.05].astype(int)
    X = rng.normal(size=(len(truth), 2)) + 1.4 * truth[:, None]
    y = np.where(np.arange(len(truth)) < 300, truth, -1)
    model = DDMMixture(n_members=1, n_orders=1, width=8, random_state=0).fit(X, y)
    # Bayes' rule for equal classes errs on 16%.
    assert np.mean(model.transduction_[300:] != truth[300:]) < 0.1
