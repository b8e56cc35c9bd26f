"""A column that is mostly gaps keeps the relations that its own rows show."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from skddm import DDMClassifier, DDMDensity, DDMImputer
from skddm._core.data import ABSENT
from skddm._core.gaps import fill_gaps

QUICK = {"n_members": 1, "width": 8, "random_state": 0}


def filled(X):
    cells = torch.tensor(X.T)
    weights = torch.ones(1, len(X), dtype=torch.float64)
    result = fill_gaps(cells.nan_to_num()[None], cells.isnan() * ABSENT, weights)
    return result[0].T.numpy()


def test_filled_cells_have_the_true_moments_under_selection(rng):
    truth = np.array([[1, 0.8, 0.4], [0.8, 1, 0.7], [0.4, 0.7, 1]])
    X = rng.multivariate_normal(np.zeros(3), truth, 40_000)
    X[(X[:, 0] < -0.5) | (rng.random(len(X)) > 0.03), 1:] = np.nan
    found = filled(X)
    assert_allclose(np.cov(found.T), truth, atol=0.1)
    assert_allclose(found.mean(0), 0, atol=0.08)
    assert_allclose(found[~np.isnan(X)], X[~np.isnan(X)], atol=1e-12)


def test_an_unrelated_column_keeps_its_spread_among_more_columns_than_rows(rng):
    X = rng.normal(size=(60, 90))
    X[15:, 0] = np.nan
    assert_allclose(filled(X)[15:, 0].std(), X[:15, 0].std(), rtol=0.3)


@pytest.mark.parametrize("column", [0, 5])
def test_the_imputer_nears_the_least_possible_error(column, rng):
    X = rng.normal(size=(2200, 6))
    X[:, column] = X[:, 1] - X[:, 2] + 0.3 * rng.normal(size=len(X))
    truth, X[60:, column] = X[2000:, column].copy(), np.nan
    found = DDMImputer(**QUICK).fit(X[:2000]).transform(X[2000:])[:, column]
    assert np.sqrt(np.mean((found - truth) ** 2)) < 0.38


def test_a_seldom_measured_marker_tells_the_class(rng):
    y = np.arange(3000) % 2
    X = np.c_[rng.normal(size=(3000, 3)), 4 * y + rng.normal(size=3000)]
    X[40:2500, 3] = np.nan
    model = DDMClassifier(n_orders=1, foreign_weight=0, **QUICK)
    model.fit(X[:2500], y[:2500])
    means = [model.sample(500, random_state=0, y=k)[0][:, 3].mean() for k in (0, 1)]
    assert_allclose(means, [X[k:40:2, 3].mean() for k in (0, 1)], atol=0.3)


def test_a_constant_or_a_copy_may_be_seldom_seen(rng):
    X = rng.normal(size=(300, 2))
    X = np.c_[X, np.full(300, 7.0), X[:, 0]]
    X[20:, 2:] = np.nan
    rows = DDMDensity(**QUICK).fit(X).sample(500, random_state=0)
    assert np.median(rows[:, 2]) == 7
    assert np.corrcoef(rows[:, 0], rows[:, 3])[0, 1] > 0.95


def test_columns_that_never_meet_are_independent_given_the_rest(rng):
    X = rng.normal(size=(4000, 1)) + [0, 0.4, 0.4] * rng.normal(size=(4000, 3))
    X[:2000, 1], X[2000:, 2] = np.nan, np.nan
    found = filled(X)
    assert abs(np.corrcoef((found[:, 1:] - found[:, :1]).T)[0, 1]) < 0.1
    assert_allclose((found[:, 1:] - found[:, :1]).std(0), 0.4, rtol=0.1)
