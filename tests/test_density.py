"""DDMDensity against closed forms, quadrature and SciPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats
from sklearn.covariance import LedoitWolf

from skddm import DDMDensity


def fit(X, **parameters):
    return DDMDensity(random_state=0, **parameters).fit(X)


def banana(rng, n):
    x = rng.normal(size=n)
    return np.c_[x, x**2 + 0.4 * rng.normal(size=n)]


@pytest.fixture(scope="module")
def curved():
    return fit(banana(np.random.default_rng(0), 1500), max_clusters=0)


def test_two_modes_are_found_and_integrate_to_one(rng):
    X = (rng.normal(size=500) + rng.choice([-4, 4], 500))[:, None]
    model = fit(X)
    grid = np.sinh(np.linspace(-8, 8, 40_001))
    density = np.exp(model.score_samples(grid[:, None]))
    assert integrate.trapezoid(density, grid) == pytest.approx(1, abs=1e-3)
    truth = (stats.norm.pdf(grid, -4) + stats.norm.pdf(grid, 4)) / 2
    assert integrate.trapezoid(np.abs(density - truth), grid) < 0.2
    cdf = integrate.cumulative_trapezoid(density, grid, initial=0)
    draws = model.sample(20_000, random_state=0)[:, 0]
    assert stats.kstest(draws, lambda x: np.interp(x, grid, cdf)).pvalue > 0.01


def test_two_columns_integrate_to_one_and_samples_follow(curved):
    x, y = np.linspace(-6, 6, 301), np.linspace(-5, 25, 601)
    middles = np.meshgrid((x[1:] + x[:-1]) / 2, (y[1:] + y[:-1]) / 2, indexing="ij")
    scores = curved.score_samples(np.stack(middles, -1).reshape(-1, 2))
    mass = np.exp(scores).reshape(300, 600) * 0.04 * 0.05
    a, b = stats.t(3).ppf(stats.qmc.Sobol(2, rng=0).random_base2(17)).T
    ratios = curved.score_samples(np.c_[a, a**2 + b]) - stats.t(3).logpdf([a, b]).sum(0)
    assert np.exp(ratios).mean() == pytest.approx(1, abs=1e-3)
    draws = curved.sample(100_000, random_state=0)
    counts = np.histogram2d(*draws.T, bins=[x[::20], y[::20]])[0]
    expected = mass.reshape(15, 20, 30, 20).sum((1, 3))
    assert np.abs(counts / len(draws) - expected).max() < 4e-3


def test_a_curved_density_is_recovered(curved, rng):
    X = banana(rng, 6000)[1500:]
    truth = stats.norm.logpdf(X[:, 0]) + stats.norm.logpdf(X[:, 1], X[:, 0] ** 2, 0.4)
    assert -0.01 < truth.mean() - curved.score(X) < 0.07


def test_latents_of_samples_are_independent_standard_normals(curved):
    Z = curved.transform(curved.sample(20_000, random_state=1))
    assert stats.kstest(Z.ravel(), "norm").pvalue > 0.01
    assert np.abs(np.corrcoef(np.c_[Z, Z**2].T) - np.eye(4)).max() < 0.04


def test_lattice_probabilities_sum_to_one(rng):
    counts = rng.poisson(4, 800)
    X = np.c_[counts, np.round(counts / 2 + rng.normal(size=800)) / 4]
    model = fit(X)
    grid = np.stack(np.meshgrid(np.arange(60.0), np.arange(-60, 80) / 4), -1)
    total = np.exp(model.score_samples(grid.reshape(-1, 2))).sum() / 4
    assert total == pytest.approx(1, abs=1e-3)
    draws = model.sample(1000, random_state=0)
    assert_array_equal(draws * [1, 4], np.round(draws * [1, 4]))
    assert_array_equal(model.inverse_transform(model.transform(X)), X)


def test_an_atom_and_the_density_beside_it_sum_to_one(rng):
    X = np.where(rng.random(1000) < 0.85, 0, rng.lognormal(size=1000))[:, None]
    model = fit(X)
    grid = np.geomspace(1e-7, 1e6, 20_000)
    beside = integrate.trapezoid(np.exp(model.score_samples(grid[:, None])), grid)
    atom = np.exp(model.score_samples([[0.0]])[0])
    assert atom + beside == pytest.approx(1, abs=2e-3)
    draws = model.sample(20_000, random_state=0)
    assert atom == pytest.approx(np.mean(X == 0), abs=0.02)
    assert np.mean(draws == 0) == pytest.approx(atom, abs=0.01)
    assert stats.kstest(draws[draws > 0], stats.lognorm(1).cdf).statistic < 0.12


def test_a_gaussian_is_recovered(rng):
    root = rng.normal(size=(5, 5))
    truth = stats.multivariate_normal(np.arange(5), root @ root.T + 0.1 * np.eye(5))
    X, fresh = truth.rvs(2000, rng), truth.rvs(5000, rng)
    assert -0.01 < truth.logpdf(fresh).mean() - fit(X).score(fresh) < 0.04


def test_a_gaussian_mixture_is_recovered(rng):
    centres = 4 * rng.normal(size=(4, 3))
    X = centres[rng.integers(4, size=7000)] + rng.normal(size=(7000, 3))
    parts = stats.norm.logpdf(X[2000:, None], centres).sum(2)
    truth = np.mean(special.logsumexp(parts, 1)) - np.log(4)
    assert -0.01 < truth - fit(X[:2000]).score(X[2000:]) < 0.08


def test_cauchy_columns_are_recovered(rng):
    X = rng.standard_cauchy((7000, 2))
    truth = stats.cauchy.logpdf(X[2000:]).sum(1).mean()
    assert -0.01 < truth - fit(X[:2000]).score(X[2000:]) < 0.05


@pytest.mark.parametrize(("n", "d"), [(2, 1), (5, 3), (10, 30), (30, 5), (40, 100)])
def test_few_rows_are_no_worse_than_a_shrunk_gaussian(n, d):
    gains = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(n + 500, d)) + 0.7 * rng.normal(size=(n + 500, 1))
        X /= X[:n].std(0)
        gains.append(fit(X[:n]).score(X[n:]) - LedoitWolf().fit(X[:n]).score(X[n:]))
    assert np.mean(gains) / d > -0.02


@settings(max_examples=25)
@given(st.lists(st.tuples(*[st.floats(-7, 7)] * 2), min_size=1, max_size=5))
def test_latents_round_trip(curved, latents):
    assert_allclose(
        curved.transform(curved.inverse_transform(latents)), latents, atol=1e-6
    )


@settings(max_examples=25)
@given(st.lists(st.tuples(*[st.floats(-1e30, 1e30)] * 2), min_size=2, max_size=6))
def test_a_score_ignores_the_other_rows(curved, rows):
    X = np.array([(0.3, 0.1), *rows])
    alone = [curved.score_samples(row[None])[0] for row in X]
    assert np.isfinite(alone).all()
    assert_allclose(curved.score_samples(X[::-1])[::-1], alone, rtol=1e-9)


@settings(max_examples=5)
@given(st.tuples(*[st.integers(-30, 30)] * 2))
def test_units_move_scores_by_their_log_factors(exponents):
    X, factors = banana(np.random.default_rng(0), 200), 10.0 ** np.array(exponents)
    scaled = fit(X * factors).score_samples(X * factors) + np.log(factors).sum()
    assert_allclose(scaled, fit(X).score_samples(X), atol=0.02)
