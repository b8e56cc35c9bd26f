"""Target marginals, against SciPy's distributions and numerical integrals."""

import numpy as np
import pytest
import torch
from scipy import integrate, special, stats

from skddm import DDMDensity
from skddm._core.latents import Beta, latent_of

TARGETS = {
    "normal": stats.norm,
    "uniform": stats.uniform,
    "logistic": stats.logistic,
    "laplace": stats.laplace,
    "beta": stats.beta(0.05, 0.45),
}
BIJECTIONS = ["autoregressive", "dense"]


def target(name):
    return latent_of({"latent": name, "sparsity": 0.1, "concentration": 0.5})


def curved(n_rows, seed):
    a, b = np.random.default_rng(seed).normal(size=(2, n_rows))
    return np.c_[np.exp(a / 2), a**2 / 2 + b]


@pytest.mark.parametrize("name", TARGETS)
def test_conversions_agree_with_scipy(name):
    levels = np.linspace(0.001, 0.999, 41)
    logits, expected = special.logit(levels), TARGETS[name].ppf(levels)
    latent = target(name)
    np.testing.assert_allclose(latent.from_logits(logits), expected, 1e-9, 1e-14)
    np.testing.assert_allclose(latent.to_logits(expected), logits, atol=1e-9)
    np.testing.assert_allclose(
        latent.log_pdf(logits), TARGETS[name].logpdf(expected), atol=1e-9
    )


@pytest.mark.parametrize("name", TARGETS)
def test_extreme_logits_survive_as_inputs(name):
    logits = np.array([-1e6, -800, -30, -1, 0, 1, 30, 800, 1e6, np.nan])
    latent = target(name)
    np.testing.assert_allclose(latent.logits(latent.inputs(logits)), logits, 1e-9, 1e-9)
    latents = latent.from_logits(logits)[:-1]
    low, high = TARGETS[name].support()
    assert ((low < latents) & (latents < high)).all()
    assert np.isfinite(latent.log_pdf(logits)[:-1]).all()


@pytest.mark.parametrize("shape", [(0.1, 0.5), (0.001, 0.1), (0.9, 10.0)])
@pytest.mark.parametrize("end", [-60.0, -39.0, -1.0])
def test_beta_tail_is_the_integral_of_its_density(shape, end):
    latent = Beta(*shape)
    log_tail = special.log_expit(latent.logits(np.array([end])))[0]

    def relative(x):
        return np.exp(float(latent.log_density(torch.tensor(np.float64(x)))) - log_tail)

    cuts = end - np.r_[1e6, 1e5, 1e4, 1e3, 100, 10, 0]
    parts = [integrate.quad(relative, *cuts[i : i + 2])[0] for i in range(6)]
    assert sum(parts) == pytest.approx(1, rel=1e-6)


@pytest.mark.parametrize("bijection", BIJECTIONS)
@pytest.mark.parametrize("name", TARGETS)
def test_held_out_latents_follow_the_target_and_invert(name, bijection):
    model = DDMDensity(
        bijection=bijection, latent=name, depth=1, n_members=1, random_state=0
    ).fit(curved(1000, 0))
    X = curved(2000, 1)
    Z = model.transform(X)
    for column in Z.T:
        assert stats.kstest(column, TARGETS[name].cdf).statistic < 0.06
    np.testing.assert_allclose(model.inverse_transform(Z), X, atol=1e-5)


@pytest.fixture(scope="module")
def sparse():
    return DDMDensity(
        latent="beta", sparsity=0.3, concentration=0.9, random_state=0
    ).fit(curved(60, 0))


def test_the_autoregressive_density_ignores_the_target(sparse):
    plain, X = DDMDensity(random_state=0).fit(curved(60, 0)), curved(50, 1)
    np.testing.assert_array_equal(sparse.score_samples(X), plain.score_samples(X))
    levels = stats.norm.cdf(plain.transform(X))
    np.testing.assert_allclose(sparse.transform(X), stats.beta(0.27, 0.63).ppf(levels))


def test_saturated_latents_stay_finite(sparse):
    Z = sparse.transform(np.array([[1e30, -1e30], [1.0, np.nan]], np.float32))
    assert Z.dtype == np.float64
    assert ((Z[0] > 0) & (Z[0] < 1)).all()
    assert np.isnan(Z[1]).tolist() == [False, True]
    assert np.isfinite(sparse.inverse_transform([[0.0, 1.0]])).all()
    with pytest.raises(ValueError, match=r"outside \[0, 1\]"):
        sparse.inverse_transform([[0.5, 1.5]])


@pytest.mark.parametrize(
    "bad",
    [{"latent": "cauchy"}, {"sparsity": 0}, {"sparsity": 1}, {"concentration": 0}],
)
def test_bad_parameters_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        DDMDensity(**bad).fit(curved(20, 0))
