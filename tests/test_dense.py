"""The dense bijection: exactness, ties, classes, penalties and refusals."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn.datasets import make_blobs, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import parametrize_with_checks

from skddm import DDMClassifier, DDMDensity, DDMMixture
from skddm._core import penalties
from skddm._core.activation import N_KNOTS, Activation
from skddm._core.data import Rows


def dense(estimator=DDMDensity, **parameters):
    return estimator(
        **{"bijection": "dense", "depth": 1, "random_state": 0, **parameters}
    )


def moons(n_rows, seed):
    return make_moons(n_rows, noise=0.15, random_state=seed)[0]


@pytest.fixture(scope="module", params=["normal", "beta"])
def fitted(request):
    return dense(latent=request.param).fit(moons(1000, 0))


@parametrize_with_checks(
    [DDMDensity(bijection="dense", depth=0)],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "Batches and folds are random."
    },
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_activations_invert_and_report_their_slopes(rng):
    slopes = torch.tensor(np.exp(rng.uniform(-4, 4, (3, 2, N_KNOTS))))
    activation, labels = Activation.from_slopes(slopes), torch.arange(400) % 2
    x = torch.tensor(rng.normal(0, 4, (3, 400)), requires_grad=True)
    y, slope = activation.forward(x, labels)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], slope)
    torch.testing.assert_close(activation.inverse(y, labels), x)


def test_the_log_determinant_is_autograds(fitted):
    bijection = fitted._model.bijection
    parameters = bijection.parameters(torch.float64)
    assert parameters["matrix_weight"].any()

    def encode(x):
        batch = bijection.prepare(Rows(x[:, None]), torch.float64)
        return bijection._encode(bijection.layers(parameters), batch)

    points = torch.tensor([[0.1, -0.4], [1.2, 0.7], [-9.0, 30.0]], dtype=torch.float64)
    for x in points.to(bijection.device):
        inputs, terms = encode(x)
        jacobian = torch.autograd.functional.jacobian(lambda x: encode(x)[0].ravel(), x)
        expected = bijection.latent.log_density(inputs).sum() + jacobian.slogdet()[1]
        torch.testing.assert_close(terms.sum(), expected)


def test_the_density_integrates_to_one_and_matches_its_samples(fitted):
    grid = stats.qmc.Sobol(2, rng=0).random_base2(16) * [7, 6] - 3
    mass = np.exp(fitted.score_samples(grid)) * 7 * 6 / len(grid)
    assert mass.sum() == pytest.approx(1, abs=0.002)
    edges = [[-3, 0, 0.5, 1, 4], [-3, 0, 0.5, 3]]
    drawn = np.histogramdd(fitted.sample(40_000, random_state=0), edges)[0] / 40_000
    expected = np.histogramdd(grid, edges, weights=mass)[0]
    np.testing.assert_allclose(drawn, expected, atol=0.008)


def test_it_beats_a_gaussian_and_survives_pickling(fitted):
    train, test = moons(1000, 0), moons(1000, 1)
    gaussian = stats.multivariate_normal(train.mean(0), np.cov(train.T))
    assert fitted.score(test) > gaussian.logpdf(test).mean() + 0.3
    assert pickle.loads(pickle.dumps(fitted)).score(test) == fitted.score(test)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_far_rows_score_finite_and_lower(fitted, dtype):
    scores = fitted.score_samples(
        np.c_[[0.5, 40, 1e3, 1e30], np.zeros(4)].astype(dtype)
    )
    assert np.isfinite(scores).all()
    assert (np.diff(scores) < 0).all()


def test_ties_score_their_probability_however_long_it_trains(rng):
    first = rng.choice(3, 1000, p=[0.2, 0.5, 0.3])
    X = np.c_[first, first + rng.integers(2, size=1000)]
    model = dense(validation_fraction=0).fit(X)
    cells, counts = np.unique(X, axis=0, return_counts=True)
    probabilities = np.exp(model.score_samples(cells))
    np.testing.assert_allclose(probabilities, counts / 1000, atol=0.04)
    assert model.score(X) < -stats.entropy(counts) + 0.05
    np.testing.assert_allclose(model.score_samples(X)[5], model.score_samples(X[5:6]))
    np.testing.assert_array_equal(model.inverse_transform(model.transform(X)), X)


def test_atoms_keep_their_share_and_strays_score_lower(rng):
    amounts = np.where(rng.random(800) < 0.85, 0, rng.lognormal(size=800))
    model = dense().fit(np.c_[amounts, np.full(800, 7.0), rng.normal(size=800)])
    samples = model.sample(5000, random_state=0)
    assert (samples[:, 0] == 0).mean() == pytest.approx((amounts == 0).mean(), abs=0.03)
    assert (samples[:, 1] == 7).all()
    seven, eight, far, both = model.score_samples(
        [[0, 7, 0], [0, 8, 0], [0, 7, 50], [0, 8, 50]]
    )
    assert seven == pytest.approx(np.log(0.85) + stats.norm.logpdf(0), abs=0.2)
    assert eight < seven - 8
    assert both - far == pytest.approx(eight - seven)


def test_a_wild_learning_rate_leaves_a_finite_model(rng):
    X = rng.standard_t(2, size=(200, 5))
    with pytest.warns(RuntimeWarning, match="diverged"):
        model = dense(learning_rate=100, condition_penalty=0.1).fit(X)
    assert np.isfinite(model.score_samples(X)).all()


def test_the_classifier_separates_rings_that_no_plane_does():
    X, y = make_circles(1400, noise=0.08, factor=0.5, random_state=0)
    model = dense(DDMClassifier, marginal_penalty=0.1).fit(X[:600], y[:600])
    assert model.score(X[600:], y[600:]) > 0.98
    samples, labels = model.sample(2000, random_state=0)
    radii = [np.median(np.hypot(*samples[labels == label].T)) for label in (0, 1)]
    np.testing.assert_allclose(radii, [1, 0.5], atol=0.08)


def test_a_stream_keeps_its_target_and_improves():
    model, test = dense(latent="uniform"), moons(1000, 9)
    first = model.partial_fit(moons(100, 0)).score(test)
    for seed in 1, 2, 3:
        model.partial_fit(moons(500, seed))
    assert model.score(test) > first
    assert model.transform(test).mean() == pytest.approx(0.5, abs=0.05)


def test_the_mixture_finds_blobs():
    X, y = make_blobs(300, centers=[[0, 0], [8, 0], [0, 8]], random_state=0)
    labels = dense(DDMMixture, n_components=3).fit_predict(X)
    assert adjusted_rand_score(y, labels) > 0.98


def coupled(n_rows, seed):
    """Rows that a shallow model cannot make both normal and independent."""
    a, b, c = np.random.default_rng(seed).normal(size=(3, n_rows))
    return np.c_[a, b * np.exp(a), c * np.exp(a)]


def condition(model, X):
    bijection = model._model.bijection
    weights = bijection.layers(bijection.parameters(torch.float64)).weights
    return np.log(np.linalg.cond(weights.cpu().numpy())).sum()


def marginal(model, X):
    quantiles = stats.laplace.ppf((np.c_[: len(X)] + 0.5) / len(X))
    return np.square(np.sort(model.transform(X), axis=0) - quantiles).mean()


def row_sparsity(model, X):
    return model.transform(X).mean(1).std()


def dependence(model, X):
    Z = model.transform(X)
    correlations = np.corrcoef(np.c_[Z, np.abs(Z)].T)
    return np.square(correlations[np.tile(~np.eye(3, dtype=bool), (2, 2))]).sum()


@pytest.mark.parametrize(
    ("penalty", "weight", "measure", "latent"),
    [
        ("condition_penalty", 0.3, condition, "normal"),
        ("marginal_penalty", 10, marginal, "laplace"),
        ("marginal_penalty", 1, row_sparsity, "beta"),
        ("dependence_penalty", 1, dependence, "normal"),
    ],
)
def test_a_penalty_lowers_its_own_quantity(penalty, weight, measure, latent):
    train, test = coupled(1500, 0), coupled(3000, 1)
    free, held = (
        measure(dense(depth=0, latent=latent, **{penalty: w}).fit(train), test)
        for w in (0, weight)
    )
    assert held < 0.8 * free


def test_the_dependence_penalty_is_unbiased_and_sees_curves(rng):
    batches = torch.tensor(rng.normal(size=(200, 4, 32)))
    assert abs(np.mean([penalties.dependence(batch) for batch in batches])) < 0.03
    x = torch.tensor(rng.normal(size=4000))
    assert penalties.dependence(torch.stack([x, x.square()])) > 0.3


def test_what_it_cannot_do_is_a_clear_error():
    frame = pd.DataFrame(moons(30, 0), columns=["east", "north"])
    gappy = frame.assign(north=frame["north"].where(frame.index != 29))
    model, remedy = dense().fit(frame), ".*bijection='autoregressive'"
    requests = [
        (lambda: dense().fit(frame.assign(kind=["a", "b"] * 15)), "'kind' is categ"),
        (lambda: dense().fit(gappy), "'north' has missing"),
        (lambda: dense().fit(frame, X_val=gappy), "'north' has missing"),
        (lambda: model.score_samples(gappy), "'north' has missing"),
        (lambda: model.transform(gappy), "'north' has missing"),
        (lambda: model.inverse_transform([[0, np.nan]]), "'north' has missing"),
        (lambda: model.score_samples(frame, given=["east"]), "given"),
        (lambda: model.sample(2, given={"east": 0.0}), "given"),
        (lambda: model.score_features(frame), "score_features"),
    ]
    for request, cause in requests:
        with pytest.raises(ValueError, match=cause + remedy):
            request()
    with pytest.raises(ValueError, match="n_members=2"):
        dense(n_members=2).fit(frame)
    assert not get_tags(model).input_tags.allow_nan
    dense().fit(gappy, sample_weight=gappy["north"].notna())
