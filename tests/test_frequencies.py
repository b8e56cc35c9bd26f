"""Small categorical tables, which rest on the counted start of the softmaxes."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import log_loss
from sklearn.naive_bayes import CategoricalNB

from skddm import DDMClassifier, DDMDensity

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

ALL = list(range(6))


def ruled(n_rows, size=4):
    """Draw six categorical columns, of which the second fixes the fifth."""
    X = np.random.default_rng(0).integers(size, size=(n_rows, 6)).astype(float)
    X[:, 4] = (X[:, 1] + 1) % size
    return X


def test_a_hundred_rows_classify_about_as_well_as_naive_bayes():
    random = np.random.default_rng(0)
    shares, y = random.dirichlet([1.5] * 4, (3, 6)), random.integers(3, size=2100)
    X = (random.random((2100, 6, 1)) > shares[y].cumsum(2)).sum(2)
    ours, naive = (
        log_loss(y[100:], model.fit(X[:100], y[:100]).predict_proba(X[100:]))
        for model in (
            DDMClassifier(categorical_features=ALL, random_state=0),
            CategoricalNB(),
        )
    )
    assert ours < 1.15 * naive


def test_two_hundred_rows_teach_an_exact_rule():
    model = DDMDensity(categorical_features=ALL, random_state=0).fit(ruled(200))
    rows = model.sample(2000, random_state=0)
    assert np.mean(rows[:, 4] == (rows[:, 1] + 1) % 4) > 0.97


def test_samples_follow_the_scores_in_each_class():
    X = ruled(150, size=2)
    X[::7, 1] = np.nan
    y = X[:, 0] + X[:, 2] > 0
    model = DDMClassifier(categorical_features=ALL, max_iter=2, random_state=0)
    cells = np.array(list(itertools.product([0.0, 1.0], repeat=6)))
    mass = np.exp(model.fit(X, y).predict_joint_log_proba(cells)) / model.class_prior_
    assert_allclose(mass.sum(0), 1, atol=1e-3)
    for code, label in enumerate(model.classes_):
        rows = model.sample(20_000, random_state=0, y=label)[0]
        found = np.bincount((rows @ 2 ** np.arange(6)[::-1]).astype(int), minlength=64)
        assert_allclose(found / 20_000, mass[:, code], atol=0.01)


def test_a_missing_or_unseen_parent_leaves_the_marginal():
    model = DDMDensity(categorical_features=ALL, max_iter=1, random_state=0)
    model.fit(ruled(200))
    rows = np.full((3, 6), np.nan)
    rows[:, 4], rows[1:, 1] = 2, 9
    rows[2, 4] = np.nan
    missing, unseen, alone = model.score_samples(rows)
    assert_allclose([missing, unseen - alone], np.log(1 / 4), atol=0.5)


def test_counts_of_unrelated_labels_do_not_pass_for_evidence():
    random = np.random.default_rng(0)
    X, y = random.integers(30, size=(1150, 6)), random.integers(2, size=1150)
    model = DDMClassifier(categorical_features=ALL, random_state=0)
    assert log_loss(y[150:], model.fit(X[:150], y[:150]).predict_proba(X[150:])) < 0.74
