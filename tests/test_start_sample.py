"""A long table's start must not lose its rare classes or its heavy rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from skddm import DDMClassifier, DDMDensity
from skddm._engine import start_sample
from skddm._engine.problem import Problem
from skddm._engine.start_sample import StartSample

SIZE = 400
QUICK = {"n_members": 1, "width": 8, "max_iter": 1, "random_state": 0}

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr(start_sample, "_MOST_ROWS", SIZE)


def source(rng, n_rows):
    return Problem(DDMDensity(), rng.normal(size=(n_rows, 1))).source


def test_seldom_seen_cells_are_all_kept_and_count_no_more_for_it(rng):
    X = rng.normal(size=(10_000, 2))
    X[50:, 1], weights = np.nan, np.ones(len(X))
    sample = StartSample.draw(Problem(DDMDensity(), X).source, weights, None, 0)
    assert_array_equal(sample.rows[:50], np.arange(50))
    assert_allclose(sample.factors[:50].sum() / SIZE, 50 / len(X), rtol=0.15)


def test_a_rare_class_keeps_its_rows_within_the_same_size(rng):
    strata = rng.permutation(np.repeat([0, 1, 2], [20_000, 5000, 30]))
    sample = StartSample.draw(source(rng, len(strata)), np.ones(len(strata)), strata, 0)
    counts = np.bincount(strata[sample.rows])
    assert counts[2] == 30
    assert counts[0] > counts[1] > SIZE / 6
    assert SIZE <= counts.sum() <= SIZE + 3
    assert_allclose(sample.factors[strata[sample.rows] == 2], 1)


@pytest.mark.parametrize(("common", "weight"), [(0, 100.0), (-1, 1.0)])
def test_balanced_classes_and_labelled_rows_keep_their_share(common, weight, rng):
    strata, weights = np.repeat([[common, 1], [1, weight]], [10_000, 100], axis=1)
    sample = StartSample.draw(source(rng, len(strata)), weights, strata, 0)
    found = np.average(sample.strata == 1, weights=sample.weights(weights))
    assert_allclose(found, np.average(strata == 1, weights=weights), rtol=0.05)


def test_a_weighted_mean_is_unbiased_and_steadier_than_in_a_uniform_draw(rng):
    x = rng.normal(size=5000)
    table, weights, ours, uniform = source(rng, 5000), np.exp(2 * x), [], []
    for seed in range(300):
        sample = StartSample.draw(table, weights, None, seed)
        rows = rng.choice(5000, SIZE)
        ours.append(np.average(x[sample.rows], weights=sample.weights(weights)))
        uniform.append(np.average(x[rows], weights=weights[rows]))
    assert_allclose(np.mean(ours), np.average(x, weights=weights), atol=0.006)
    assert np.std(ours) < np.std(uniform) / 5


def test_weights_that_balance_classes_leave_the_rows_their_worth(rng):
    table, strata = source(rng, 300), np.repeat([0, 1], [290, 10])
    weights, groups = 1 / np.bincount(strata)[strata], np.arange(300)
    assert StartSample.draw(table, weights, strata, 0).worth(weights, groups) == 300
    assert StartSample.draw(table, weights, None, 0).worth(weights, groups) < 40


def test_a_rare_class_of_a_long_table_gets_its_density(rng):
    y = np.repeat([0, 1], [20_000, 40])
    X, fresh = rng.normal(size=(len(y), 8)) + y[:, None], rng.normal(1, 1, (500, 8))
    model = DDMClassifier(n_orders=1, priors="uniform", **QUICK).fit(X, y)
    found = model.predict_joint_log_proba(fresh)[:, 1] + np.log(2)
    assert found.mean() > stats.norm(1).logpdf(fresh).sum(1).mean() - 0.7
    assert_array_equal(model.class_prior_, np.bincount(y) / len(y))


def test_the_recent_rows_of_a_long_table_all_count(rng):
    X, fresh = rng.normal(size=(20_000, 8)), rng.normal(size=(500, 8))
    X[400:] += 3
    weights = 0.5 ** (np.arange(len(X)) / 30) + 1e-9
    model = DDMDensity(max_clusters=0, **QUICK).fit(X, sample_weight=weights)
    assert model.score(fresh) > stats.norm.logpdf(fresh).sum(1).mean() - 0.7
