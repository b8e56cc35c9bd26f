"""A few heavy rows are worth only their number, and must not be memorised."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats

from skddm import DDMClassifier, DDMDensity
from skddm._core.weights import evenness


def fit(X, weights=None, **parameters):
    model = DDMDensity(n_members=1, random_state=0, **parameters)
    return model.fit(X, sample_weight=weights)


def heavy(n_heavy, n_rows, weight=1000.0):
    return np.where(np.arange(n_rows) < n_heavy, weight, 1.0)


def test_evenness_predicts_the_variance_of_a_weighted_mean(rng):
    weights, among = rng.lognormal(0, 1.5, 40), np.arange(40) < [[40], [15]]
    found = evenness(torch.tensor(weights), torch.ones(40), torch.tensor(among))
    means = rng.normal(size=(50_000, 40)) @ (among * weights).T / (among @ weights)
    assert_allclose(1 / means.var(axis=0), found.numpy() * [40, 15], rtol=0.03)


def test_copies_of_a_row_leave_a_table_even():
    copies = torch.tensor([500, 1, 1, 2])
    assert evenness(0.3 * copies.double(), copies) == 1


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("bijection", ["autoregressive", "dense"])
def test_heavy_rows_do_about_as_well_as_they_do_alone(bijection, seed):
    X, fresh = np.random.default_rng(seed).normal(size=(2, 600, 10))
    weighted = fit(X, heavy(20, 600), bijection=bijection)
    assert weighted.score(fresh) > fit(X[:20], bijection=bijection).score(fresh) - 0.5


def test_heavy_rows_of_a_long_table_choose_the_shrinkage(rng):
    X, fresh = rng.normal(size=(2, 10_000, 10))
    weighted = fit(X, heavy(30, 10_000, 1e4), max_clusters=0)
    assert weighted.score(fresh) > fit(X[:30]).score(fresh) - 0.5


def test_a_column_seen_only_in_light_rows_keeps_its_detail(rng):
    X = np.c_[rng.normal(size=400), rng.lognormal(0, 1.5, 400)]
    X[:20, 1], fresh = np.nan, rng.lognormal(0, 1.5, 2000)
    score = fit(X, heavy(20, 400, 100.0)).score(np.c_[np.nan * fresh, fresh])
    assert score > stats.lognorm(1.5).logpdf(fresh).mean() - 0.3


def test_heavy_rows_invent_no_links_between_categories(rng):
    X, fresh = rng.integers(5, size=(2, 600, 8))
    model = fit(X, heavy(30, 600, 999.5), categorical_features=list(range(8)))
    assert model.score(fresh) > 8 * np.log(1 / 5) - 1


@pytest.mark.parametrize("seed", [0, 2])
def test_nearly_weightless_rows_make_no_draw_wild(seed):
    X = np.random.default_rng(seed).normal(size=(1500, 3))
    model = fit(X, 0.5 ** (np.arange(1500)[::-1] / 30))
    assert np.abs(model.sample(20_000, random_state=0)).max() < 20


def test_whole_survey_weights_on_rounded_answers_are_no_counts(rng):
    X, weights = rng.normal(40, 12, (300, 3)).round(), rng.integers(200, 3000, 300)
    whole, halved = (fit(X, w).score_samples(X) for w in (weights, weights / 2))
    assert_allclose(whole, halved)


def test_large_counts_that_fill_their_grid_are_counts(rng):
    cells, counts = np.indices((3, 4)).reshape(2, -1).T, rng.integers(6, 400, 12)
    found = np.exp(fit(cells, counts).score_samples(cells))
    assert stats.entropy(counts, found) < 0.02


def test_counts_of_nested_categories_are_counts(rng):
    cities, counts = np.arange(24), rng.integers(6, 200, 24)
    cells = np.c_[cities, cities // 2, cities // 8]
    found = fit(cells, counts, categorical_features=[0, 1, 2]).score_samples(cells)
    assert np.average(-found, weights=counts) < stats.entropy(counts) + 0.05


def test_weights_whose_squares_underflow_are_accepted(rng):
    X, y = rng.normal(size=(40, 3)), np.arange(40) % 2
    model = DDMClassifier(n_members=1, n_orders=1, random_state=0)
    model.fit(X, y, sample_weight=np.r_[1, np.full(39, 1e-200)])
    assert np.isfinite(model.score_samples(X)).all()
