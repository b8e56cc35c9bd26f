"""Entropy against distributions whose densities are known."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp

from skddm import DDMDensity
from skddm._dependence import mutual_information, neighbour_gains, normal_scores

SHAPES = np.random.default_rng(0)
FACTOR = SHAPES.normal(size=(8, 8)) / 2 + np.eye(8)
GAUSSIAN = stats.multivariate_normal(cov=FACTOR @ FACTOR.T)
COMPONENTS = [
    stats.multivariate_normal(mean, factor @ factor.T)
    for mean, factor in zip(
        SHAPES.normal(size=(4, 8)) * 2,
        SHAPES.normal(size=(4, 8, 8)) / 4 + np.eye(8),
        strict=True,
    )
]


def gaussian(n_rows, rng):
    X = GAUSSIAN.rvs(n_rows, rng)
    return X, GAUSSIAN.logpdf(X)


def mixture(n_rows, rng):
    X = rng.permutation(np.vstack([c.rvs(n_rows // 4, rng) for c in COMPONENTS]))
    return X, logsumexp([c.logpdf(X) for c in COMPONENTS], axis=0) - np.log(4)


def warped(n_rows, rng):
    X, log_density = gaussian(n_rows, rng)
    log_density -= (X[:, ::2] / 2 - np.log(2)).sum(1)
    X[:, 1::2] += X[:, ::2] ** 2 / 2
    X[:, ::2] = np.exp(X[:, ::2] / 2)
    return X, log_density


@pytest.mark.parametrize(
    "draw",
    [gaussian, *(pytest.param(d, marks=pytest.mark.slow) for d in (mixture, warped))],
)
def test_entropy_is_within_a_tenth_of_a_nat(draw, rng):
    model = DDMDensity(random_state=0).fit(draw(10_000, rng)[0])
    report = model.entropy(draw(10_000, rng)[0])
    truth = -draw(200_000, rng)[1].mean()
    assert report.entropy == pytest.approx(truth, abs=0.1)
    assert report.upper_bound > truth - 3 * report.standard_error
    assert report.total_correlation < 0.3


def parabola(n_rows, rng):
    """Two uncorrelated columns, one nearly a function of the other."""
    a, b = rng.normal(size=(2, n_rows))
    return np.c_[a, a**2 + b / 2]


PARABOLA = stats.norm.entropy() + stats.norm(scale=0.5).entropy()


def untrained(**parameters):
    return DDMDensity(
        learning_rate=1e-9, max_time=0.05, max_clusters=0, random_state=0, **parameters
    )


@pytest.mark.parametrize("bijection", ["autoregressive", "dense"])
def test_an_untrained_model_shows_its_dependence(bijection, rng):
    model = untrained(bijection=bijection, latent="beta").fit(parabola(1000, rng))
    X = parabola(2000, rng)
    report = model.entropy(X, entropy_lower_bound=PARABOLA - 0.1)
    low, high = report.total_correlation_bounds
    assert 0.5 < low < report.total_correlation < high
    assert high == pytest.approx(report.upper_bound - PARABOLA + 0.1)
    assert report.cross_entropy == pytest.approx(-model.score(X))
    assert report.cross_entropy > PARABOLA + 0.5
    assert report.entropy == pytest.approx(PARABOLA, abs=0.1)
    parts = report.marginal_entropies.sum() + report.log_jacobian
    assert report.upper_bound == pytest.approx(parts)
    assert report.entropy == pytest.approx(parts - report.total_correlation)


@pytest.mark.parametrize("latent", ["normal", "uniform", "laplace"])
def test_marginal_entropy_is_that_of_the_latents(latent, rng):
    model = untrained(latent=latent).fit(rng.normal(size=(300, 1)))
    X = rng.normal(0.5, 0.6, size=(5000, 1))
    report = model.entropy(X)
    expected = stats.differential_entropy(model.transform(X))
    np.testing.assert_allclose(report.marginal_entropies, expected, atol=0.03)
    assert report.entropy == pytest.approx(stats.norm(scale=0.6).entropy(), abs=0.05)
    assert report.total_correlation_bounds == (0, np.inf)
    assert report.standard_error < 0.02


@pytest.mark.parametrize("bijection", ["autoregressive", "dense"])
def test_ties_give_the_discrete_entropy(bijection, rng):
    first = rng.choice(3, 2500, p=[0.2, 0.5, 0.3])
    X = pd.DataFrame({"first": first, "second": first + rng.integers(2, size=2500)})
    if bijection == "autoregressive":
        X["first"] = X["first"].astype("category")
    report = untrained(bijection=bijection).fit(X[:1000]).entropy(X[1000:])
    truth = stats.entropy([0.2, 0.5, 0.3]) + np.log(2)
    assert report.entropy == pytest.approx(truth, abs=0.1)


def test_copies_of_rows_are_not_dependence(rng):
    model = untrained().fit(rng.normal(size=(300, 2)))
    X = rng.normal(size=(400, 2))
    assert model.entropy(X.repeat(5, axis=0)).entropy == pytest.approx(
        2 * stats.norm.entropy(), abs=0.2
    )


def test_estimates_of_dependence_match_a_gaussians(rng):
    covariance = 0.5 + 0.5 * np.eye(3)
    X = rng.multivariate_normal(np.zeros(3), covariance, 4000)
    truth = -np.linalg.slogdet(covariance)[1] / 2
    assert neighbour_gains(normal_scores(X), rng).mean() == pytest.approx(
        truth, abs=0.07
    )
    X[:, 2] = np.where(rng.random(4000) < 0.3, np.nan, rng.normal(size=4000))
    pairs = mutual_information(X)
    assert pairs[0, 1] == pytest.approx(-np.log(0.75) / 2, abs=0.03)
    assert pairs[0, 2] < 0.005


def test_unusable_rows_are_named(rng):
    X = pd.DataFrame(rng.random((40, 2)), columns=["a", "b"])
    model = untrained(bounds={"a": (0, 1)}).fit(X)
    for rows, cause in [
        (X[:5], "at least 20"),
        (X.assign(b=X["b"].where(X.index != 3)), "'b' has missing"),
        (X.assign(a=X["a"].where(X.index != 3, 2.0)), "Row 3 .* bounds"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model.entropy(rows)
    with pytest.raises(ValueError, match="entropy_lower_bound"):
        model.entropy(X, entropy_lower_bound=np.nan)


def test_a_lower_bound_that_the_rows_contradict_is_an_error(rng):
    X = rng.normal(size=(400, 1))
    model = DDMDensity(random_state=0).fit(X[:200])
    with pytest.raises(ValueError, match="entropy_lower_bound=5"):
        model.entropy(X[200:], entropy_lower_bound=5)
