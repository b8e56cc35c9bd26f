"""DDMClassifier against known densities and the scikit-learn contract."""

import pickle
import time
import warnings

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import trapezoid
from scipy.special import expit, logsumexp, softmax
from scipy.stats import kstest, multivariate_normal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

from skddm import DDMClassifier
from skddm._engine.temperature import fit_calibration

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

COVARIANCE = np.array([[1, 0.9, 0], [0.9, 1, 0], [0, 0, 1]])
MEANS = np.array([[0, 0, 0], [1, 1, 1.5]])
QUERIES = (
    "predict",
    "predict_proba",
    "predict_log_proba",
    "predict_joint_log_proba",
    "decision_function",
    "predict_ownership",
    "score_samples",
)


def quick(**parameters):
    defaults = {"max_iter": 2, "n_members": 2, "n_orders": 2, "width": 16}
    return DDMClassifier(**defaults | {"random_state": 0} | parameters)


def gaussians(n_rows, seed=0):
    """Draw two classes with priors 0.7 and 0.3."""
    random = np.random.default_rng(seed)
    y = (random.random(n_rows) < 0.3).astype(int)
    return MEANS[y] + random.multivariate_normal([0, 0, 0], COVARIANCE, n_rows), y


def true_joint(X, columns=(0, 1, 2)):
    keep = list(columns)
    densities = [
        multivariate_normal(mean[keep], COVARIANCE[np.ix_(keep, keep)])
        for mean in MEANS
    ]
    return np.transpose([d.logpdf(X[:, keep]) for d in densities]) + np.log([0.7, 0.3])


def blobs(sizes, n_columns=3, seed=0):
    """Draw unit Gaussians whose centres lie 10 apart along the first column."""
    y = np.repeat(np.arange(len(sizes)), sizes)
    X = np.random.default_rng(seed).normal(size=(len(y), n_columns))
    X[:, 0] += 10 * y
    return X, y


def hide(X, columns):
    X = X.copy()
    X[:, columns] = np.nan
    return X


@pytest.fixture(scope="module")
def model():
    return quick(max_iter=6, validation_fraction=0.25).fit(*gaussians(3000))


@parametrize_with_checks(
    [quick(max_iter=1, n_members=1, depth=0)],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "Folds and batches are random."
    },
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_column_names_are_checked():
    check_dataframe_column_names_consistency("DDMClassifier", quick(max_iter=1))


@pytest.mark.parametrize("columns", [(0, 1, 2), (1, 2), (0,)])
def test_matches_bayes_rule_on_the_observed_columns(model, columns):
    X = gaussians(1000, seed=1)[0]
    truth = true_joint(X, columns)
    X = hide(X, sorted({0, 1, 2} - set(columns)))
    assert np.abs(model.predict_proba(X) - softmax(truth, axis=1)).mean() < 0.025
    assert np.abs(model.score_samples(X) - logsumexp(truth, axis=1)).mean() < 0.12


def test_every_output_derives_from_the_joint():
    X = gaussians(50, seed=1)[0]
    model = quick(n_orders=1).fit(*gaussians(300))
    joint, log_priors = model.predict_joint_log_proba(X), np.log(model.class_prior_)
    gaps = (joint - log_priors) / model.temperature_
    gaps -= gaps.max(1, keepdims=True)
    scale = model.evidence_scale_
    logits = (1 - model.rare_boost_) * log_priors + scale * np.arcsinh(gaps / scale)
    assert_allclose(model.predict_proba(X), softmax(logits, axis=1))
    assert_allclose(model.decision_function(X), logits[:, 1] - logits[:, 0])
    assert_allclose(model.score_samples(X), logsumexp(joint, axis=1))
    assert_array_equal(model.predict(X), logits.argmax(1))


def test_samples_of_several_orders_follow_their_average():
    random = np.random.default_rng(0)
    X = random.integers([2, 3, 4], size=(120, 3)).astype(float)
    X[:, 2] = np.minimum(X[:, 2] + X[:, 1], 3)
    y = X[:, 0] + random.random(120) > 0.8
    model = quick(n_orders=4, categorical_features=[0, 2]).fit(X, y)
    rows, labels = model.sample(40_000, random_state=0)
    cells, counts = np.unique(rows[labels], axis=0, return_counts=True)
    mass = np.exp(model.predict_joint_log_proba(cells)[:, 1])
    assert_allclose(counts / 40_000, mass, atol=0.006)


def test_the_number_of_orders():
    X, y = gaussians(60)
    assert quick(n_orders="auto").fit(X, y).n_orders_ == 3
    assert quick(n_orders="auto").fit(X[:, :1], y).n_orders_ == 1
    with pytest.raises(ValueError, match="n_orders=2 needs"):
        quick(bijection="dense", n_members=1).fit(X, y)


def test_orders_share_the_time_budget():
    X, y = gaussians(2000)
    began = time.perf_counter()
    model = quick(n_orders=4, max_iter=1000, max_time=1.0).fit(X, y)
    assert time.perf_counter() - began < 3.5
    assert model.score(X, y) > 0.8


def test_class_densities_integrate_to_one():
    X, y = gaussians(400)
    model = quick(foreign_weight=5.0).fit(X[:, 2:], y)
    grid = np.linspace(-25, 25, 5001)
    joint = np.exp(model.predict_joint_log_proba(grid[:, None]))
    assert_allclose(trapezoid(joint, grid, axis=0), model.class_prior_, rtol=1e-3)


def test_learns_what_gaussians_cannot():
    X = np.random.default_rng(0).uniform(-1, 1, (1600, 2))
    y = np.sin(5 * X[:, 0]) * np.sin(3 * X[:, 1]) > 0
    model = DDMClassifier(n_members=1, n_orders=1, random_state=0).fit(
        X[:1000], y[:1000]
    )
    assert model.score(X[1000:], y[1000:]) > 0.9


def test_foreign_term_lowers_the_log_loss_of_a_small_model():
    X = np.random.default_rng(0).normal(size=(3000, 6))
    y = X[:, :3].prod(1) > 0
    losses = [
        log_loss(
            y[2000:],
            quick(foreign_weight=weight, max_iter=12, n_members=1, width=16)
            .fit(X[:2000], y[:2000])
            .predict_proba(X[2000:]),
        )
        for weight in (0, DDMClassifier().foreign_weight)
    ]
    assert losses[1] < 0.8 * losses[0]


def test_temperature_recovers_a_known_exaggeration():
    X, y = gaussians(5000)
    priors = np.array([0.7, 0.3])
    scores = 4 * (true_joint(X) - np.log(priors))[:, None]
    temperature, scale, _ = fit_calibration(scores, y, priors)
    assert temperature == pytest.approx(4, rel=0.1)
    assert scale > 5
    # The rows of each class need not come in the shares of the priors.
    balanced = np.r_[np.flatnonzero(y)[:1000], np.flatnonzero(y == 0)[:1000]]
    found = fit_calibration(scores[balanced], y[balanced], priors).temperature
    assert found == pytest.approx(4, rel=0.1)


def test_wild_scores_shrink_the_evidence_scale():
    X, y = gaussians(5000)
    priors = np.array([0.7, 0.3])
    scores = (true_joint(X) - np.log(priors))[:, None]
    scores[::50, :, 0] -= 100
    assert fit_calibration(scores, y, priors).scale < 2


@pytest.mark.slow
def test_a_rare_class_gets_its_share_of_the_probability():
    random = np.random.default_rng(0)
    y = (random.random(11_000) < 0.04).astype(int)
    X = random.normal(size=(len(y), 20)) + y[:, None] / 5**0.5
    model = DDMClassifier(n_orders=2, random_state=0).fit(X[:1000], y[:1000])
    boosted = model.predict_proba(X[1000:])[:, 1].mean() / model.class_prior_[1]
    assert_allclose(model.predict_proba([[np.nan] * 20])[0], model.class_prior_)
    model.rare_boost_ = 0.0
    plain = model.predict_proba(X[1000:])[:, 1].mean() / model.class_prior_[1]
    assert plain + 0.1 < boosted == pytest.approx(1, abs=0.25)


def test_temperature_stays_moderate_when_no_row_is_wrong():
    assert 0.5 < quick().fit(*blobs([100, 100])).temperature_ < 2


def test_fixed_temperature():
    X, y = gaussians(100)
    model = quick(temperature=1).fit(X, y)
    assert_allclose(
        model.predict_proba(X), softmax(model.predict_joint_log_proba(X), 1)
    )


def test_priors_change_without_a_fit(model):
    X = gaussians(50, seed=1)[0]
    shifted = pickle.loads(pickle.dumps(model)).set_params(priors=[0.1, 0.9])
    shift = np.log(9) - np.diff(np.log(model.class_prior_))
    assert_allclose(
        shifted.predict_proba(X)[:, 1], expit(model.decision_function(X) + shift)
    )
    assert shifted.sample(2000, 0)[1].mean() == pytest.approx(0.9, abs=0.03)
    assert_array_equal(shifted.set_params(priors=[1, 0]).predict_proba(X)[:, 1], 0)
    with pytest.raises(ValueError, match="priors must be 2"):
        shifted.set_params(priors=[1]).predict(X)


def test_priors_by_label():
    X, y = blobs([20, 20, 20])
    shares = {"c": 0.7, "a": 0.2, "b": 0.1}
    model = quick(priors=shares).fit(X, np.array(["a", "b", "c"])[y])
    for priors in shares, pd.Series(shares):
        model.set_params(priors=priors)
        assert_allclose(model.predict_proba([[np.nan] * 3]), [[0.2, 0.1, 0.7]])
    model.set_params(priors="uniform")
    assert_allclose(model.predict_proba([[np.nan] * 3]), 1 / 3)
    with pytest.raises(ValueError, match="priors must name each of the classes"):
        model.set_params(priors=pd.Series([0.2, 0.1, 0.7])).predict(X)


@pytest.mark.parametrize(
    ("names", "dtype"),
    [([False, True], "boolean"), ([2**60, 2**60 + 1], "Int64"), ([3, 7], object)],
)
def test_labels_keep_their_type(names, dtype):
    X, y = blobs([20, 20])
    labels = pd.Series(np.array(names)[y]).astype(dtype)
    model = quick().fit(X, labels)
    assert repr(model.classes_.tolist()) == repr(names)
    assert model.score(X, labels) > 0.9


@pytest.mark.slow
def test_with_ten_rows_a_class_most_errors_are_expected():
    expected, made = [], []
    for seed in range(12):
        y = np.arange(1000) % 2
        X = np.random.default_rng(seed).normal(size=(1000, 12)) + 0.4 * y[:, None]
        model = quick(n_members=4).fit(X[:20], y[:20])
        expected.append(1 - model.predict_proba(X[20:]).max(axis=1).mean())
        made.append(1 - model.score(X[20:], y[20:]))
    assert np.mean(expected) == pytest.approx(np.mean(made), rel=0.25)


def test_rows_without_evidence_get_the_priors():
    X, y = gaussians(200)
    model = quick(bounds={0: (-10, 10)}).fit(X, y)
    rows = np.array([[np.nan] * 3, [11, 0, 0]])
    assert_allclose(model.predict_proba(rows), [np.bincount(y) / 200] * 2)
    assert_allclose(model.score_samples(rows), [0, -np.inf], atol=1e-12)
    assert_array_equal(model.predict_ownership(rows)[0], 1)
    assert (model.predict_ownership(rows)[1] < 0.1).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_extreme_rows(model, dtype):
    X = np.array([[40, 0, 0], [1e3, 0, 0], [1e20, 0, 0], [1e30, 0, 0]], dtype)
    assert_allclose(model.predict_proba(X).sum(1), 1)
    assert np.isfinite(model.predict_log_proba(X)).all()
    assert (np.diff(model.score_samples(X)) < 0).all()
    assert (model.predict_ownership(X) < 0.01).all()


@pytest.mark.parametrize("method", QUERIES[1:])
def test_a_row_does_not_depend_on_its_batch(model, method):
    X = gaussians(6, seed=1)[0]
    X[1, 0], X[2, 1], X[3, 2] = 1e20, np.nan, np.nan
    query = getattr(model, method)
    alone = np.concatenate([query(row[None]) for row in X])
    assert_allclose(query(X[::-1])[::-1], alone, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("width", [4, 16])
def test_a_lone_row_of_a_mixed_table_scores_as_in_a_batch(rng, width):
    """Few rows take all orders in one pass. At width 4, heads have direct inputs."""
    y = rng.integers(3, size=400)
    X = rng.normal(size=(400, 8)).cumsum(1) + y[:, None]
    X[:, 1], X[:, 6] = X[:, 1].round(), X[:, 6].clip(min=0)
    X[:, 2] = (y + rng.integers(2, size=400)) % 4
    X[:, 5] = X[:, 2] // 2
    model = quick(n_orders=3, width=width, categorical_features=[2, 5]).fit(X, y)
    X[0, 2], X[1, 0], X[2, 3] = 9, 1e6, np.nan
    X[10:][rng.random((390, 8)) < 0.3] = np.nan
    batch = model.predict_joint_log_proba(X)
    for rows in ([0], [1], [2], [3], [4, 5, 6, 7, 8, 9], list(range(8, 20))):
        assert_allclose(model.predict_joint_log_proba(X[rows]), batch[rows], rtol=1e-9)


@pytest.mark.parametrize(("n_classes", "n_columns"), [(1, 3), (3, 5), (2, 70)])
def test_a_few_rows_with_gaps_get_the_mean_of_the_orders(rng, n_classes, n_columns):
    y = np.arange(200) % n_classes
    X = np.sin(rng.normal(size=(200, n_columns)).cumsum(1)) + y[:, None]
    model = quick(n_orders=3, max_iter=3).fit(X, y)
    X = np.where(rng.random(X.shape) < 0.3, np.nan, X)[:2]
    each = [m.class_scores(X, torch.float64) for m in model._orders.models]
    expected = logsumexp(each, axis=0, b=1 / 3) + np.log(model.class_prior_)
    assert_allclose(model.predict_joint_log_proba(X), expected, atol=1e-9)


def test_a_batch_of_any_size_scores_alike(rng):
    """The size decides whether orders share a pass, and whether it skips blocks."""
    y = rng.integers(2, size=3000)
    X = np.sin(rng.normal(size=(3000, 16)).cumsum(1) + y[:, None])
    model = quick(n_members=1, width=128).fit(X[:600], y[:600])
    whole = model.predict_joint_log_proba(X)
    for size in 7, 8, 63, 64, 200, 400, 700:
        assert_allclose(model.predict_joint_log_proba(X[:size]), whole[:size])


def test_a_constant_column_moves_no_probability():
    X, y = gaussians(500)
    model = quick(max_iter=4).fit(np.insert(X, 1, 7, axis=1), y)
    seven, eight = (np.insert(X, 1, value, axis=1) for value in (7, 8))
    assert_allclose(model.predict_proba(eight), model.predict_proba(seven), atol=1e-6)
    assert (model.score_samples(eight) < model.score_samples(seven) - 5).all()
    assert_array_equal(model.sample(100, 0)[0][:, 1], 7)


def test_a_column_constant_in_one_class():
    X, y = gaussians(500)
    X[y == 1, 1] = 0.25
    model = quick().fit(X, y)
    assert np.isfinite(model.predict_joint_log_proba(X)).all()
    assert model.score(X, y) > 0.97
    assert np.mean(np.abs(model.sample(500, 0, y=1)[0][:, 1] - 0.25) < 0.01) > 0.9


def test_units_and_origins_do_not_matter():
    X, y = gaussians(500)
    moved = X * [1e-6, 1e8, 10] + [0, 0, 1.7e9]
    plain, scaled = quick().fit(X, y), quick().fit(moved, y)
    assert_allclose(scaled.predict_proba(moved), plain.predict_proba(X), atol=5e-3)
    shift = scaled.score_samples(moved) - plain.score_samples(X)
    assert_allclose(shift, -np.log(1e3), atol=0.02)


def test_a_lone_row_is_a_class():
    X, y = blobs([200, 200, 1])
    model = quick().fit(X, y)
    assert model.predict_proba(X).shape == (401, 3)
    assert model.predict(X[-1:]) == 2
    assert_array_equal(model.predict_ownership(X)[:, 2], 1)
    rows, labels = model.sample(300, 0, y=2)
    assert_array_equal(labels, [2] * 300)
    assert_allclose(np.median(rows, axis=0), X[-1], atol=1)


@pytest.mark.filterwarnings("error")
def test_twelve_rows():
    X, y = blobs([6, 5, 1])
    assert_array_equal(DDMClassifier(random_state=0).fit(X, y).predict(X), y)


def test_divergence_keeps_a_finite_model():
    X, y = gaussians(500)
    with pytest.warns(RuntimeWarning, match="diverged"):
        model = quick(learning_rate=10, max_iter=8).fit(X, y)
    truth = logsumexp(true_joint(X), axis=1)
    assert np.abs(model.score_samples(X) - truth).mean() < 0.3


def test_a_single_class():
    X, y = blobs([50])
    model = quick().fit(X, y)
    assert_array_equal(model.predict_proba(X), np.ones((50, 1)))
    assert model.predict_ownership(X + 20).max() < 0.1


def test_a_hundred_classes():
    random = np.random.default_rng(0)
    centres, y = random.normal(0, 4, (100, 6)), np.arange(2500) % 100
    X = centres[y] + random.normal(size=(2500, 6))
    model = quick().fit(X[:2000], y[:2000])
    nearest = np.square(X[2000:, None] - centres).sum(2).argmin(1)
    assert model.score(X[2000:], y[2000:]) > np.mean(nearest == y[2000:]) - 0.03


def test_a_class_of_zero_weight_vanishes():
    X, y = blobs([100, 100, 100])
    model = quick().fit(X, y, sample_weight=y != 1)
    assert_allclose(model.class_prior_, [0.5, 0, 0.5])
    assert_array_equal(model.predict_proba(X)[:, 1], 0)
    assert_array_equal(model.predict_ownership(X)[:, 1], 0)
    rows, labels = model.sample(500, 0)
    assert set(labels) == {0, 2}
    assert np.mean(np.abs(rows[:, 0] - 10) < 3) < 0.02
    with pytest.raises(ValueError, match="class 1, which had no weight"):
        model.sample(y=1)
    with pytest.raises(ValueError, match="class 1, which had no weight"):
        model.set_params(priors=[0.2, 0.3, 0.5]).predict(X)


def test_weights_act_as_repeats():
    X, y = gaussians(1500)
    counts = np.where(X[:, 2] > 0.5, 4, 1)
    weighted = quick().fit(X, y, sample_weight=counts)
    repeated = quick().fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert_allclose(weighted.class_prior_, repeated.class_prior_)
    assert np.abs(weighted.predict_proba(X) - repeated.predict_proba(X)).mean() < 0.03


@pytest.mark.parametrize(
    "names",
    [["oak", "elm"], [-1, 1], [True, False], np.array(["b", "a"], object), [2.0, 1.0]],
)
def test_any_label_type(names):
    X, codes = blobs([20, 20])
    y = np.asarray(names)[codes]
    model = quick(max_iter=1).fit(X, y)
    assert_array_equal(model.predict(X), y, strict=True)
    assert_array_equal(model.sample(3, y=names[1])[1], y[-3:], strict=True)


def test_samples_follow_their_class(model):
    X, y = model.sample(4000, random_state=0)
    assert y.mean() == pytest.approx(0.3, abs=0.03)
    assert np.abs(np.diff(y)).mean() > 0.3
    for label, mean in enumerate(MEANS):
        assert_allclose(X[y == label].mean(0), mean, atol=0.15)
        assert_allclose(np.cov(X[y == label].T), COVARIANCE, atol=0.25)
    assert_array_equal(model.sample(7, 1)[0], model.sample(7, 1)[0])
    assert not np.array_equal(model.sample(7)[0], model.sample(7)[0])


def distance_from_uniform(model, X, y):
    p = model.predict_ownership(X)[np.arange(len(y)), y]
    return kstest(p, "uniform").statistic


@pytest.mark.parametrize("hidden", [[], [0], [1, 2]])
def test_ownership_is_uniform_on_fresh_rows(model, hidden):
    X, y = gaussians(2000, seed=1)
    assert distance_from_uniform(model, hide(X, hidden), y) < 0.07


def test_ownership_is_uniform_after_training_with_gaps():
    X, y = gaussians(3000)
    X *= 100
    X[:1500][np.random.default_rng(0).random((1500, 3)) < 0.3] = np.nan
    model = quick(validation_fraction=0.25).fit(X[:1500], y[:1500])
    assert distance_from_uniform(model, X[1500:], y[1500:]) < 0.07


def test_ownership_is_uniform_with_many_columns_for_the_rows():
    X, y = blobs([600, 600], n_columns=40)
    train = np.arange(1200) % 600 < 200
    model = quick(validation_fraction=0.5).fit(X[train], y[train])
    assert distance_from_uniform(model, X[~train], y[~train]) < 0.1


def test_ownership_follows_the_weights():
    X, y = blobs([2000, 2000])
    stray = np.arange(4000) % 4 == 0
    X[stray, 1:] *= 3
    weights = np.where(stray, 1e-3, 1)
    model = quick(validation_fraction=0.25).fit(X, y, sample_weight=weights)
    assert distance_from_uniform(model, *blobs([500, 500], seed=1)) < 0.07


def test_ownership_is_valid_under_ties():
    random = np.random.default_rng(0)
    y = random.integers(2, size=3000)
    X = (random.random((3000, 3)) < 0.2 + 0.4 * y[:, None]).astype(np.float32)
    model = quick().fit(X[:1500], y[:1500])
    p = model.predict_ownership(X[1500:])[np.arange(1500), y[1500:]]
    for level in (0.05, 0.2, 0.5, 0.8):
        assert np.mean(p <= level) < level + 0.05


def test_held_out_counts_give_the_least_p_values():
    model = quick(n_members=5, validation_fraction=0.2).fit(*blobs([40, 15]))
    assert_array_equal(model.n_held_out_, [40, 15])
    assert_allclose(model.predict_ownership([[1e4] * 3]), [[1 / 41, 1 / 16]])


def test_ownership_is_small_on_a_left_out_class():
    X, y = blobs([300, 300, 300])
    model = quick().fit(X[y != 1], y[y != 1])
    assert model.predict_ownership(X[y == 1]).max() < 0.05


def test_validation_rows_calibrate():
    X, y = gaussians(300)
    X_val, y_val = gaussians(99, seed=1)
    model = quick().fit(X, y, X_val=X_val, y_val=y_val)
    least = 1 / (1 + np.bincount(y_val))
    assert_allclose(model.predict_ownership([[50, -50, 50]])[0], least)
    with pytest.raises(ValueError, match="X_val and y_val"):
        quick().fit(X, y, X_val=X_val)
    with pytest.raises(ValueError, match="y_val holds the label 2"):
        quick().fit(X, y, X_val=X_val, y_val=2 * y_val)


def test_without_held_out_rows():
    X, y = gaussians(100)
    model = quick(validation_fraction=0).fit(X, y)
    assert model.temperature_ == 1
    with pytest.raises(ValueError, match="validation_fraction"):
        model.predict_ownership(X)


def test_warm_start_keeps_the_classes():
    X, y = blobs([50, 50])
    model = quick(warm_start=True).fit(X, y).fit(X, y)
    with pytest.raises(ValueError, match="y holds the label 2"):
        model.fit(X, 2 * y)
    assert_array_equal(model.predict(X), y)


@pytest.mark.slow
def test_partial_fit_learns_a_late_class_and_pools_the_chunks():
    X, y = blobs([6000, 6000, 3000])
    order = np.random.default_rng(0).permutation(15_000)
    first = order[y[order] < 2][:1000]
    model = quick().partial_fit(X[first], y[first], classes=[0, 1, 2])
    assert_array_equal(model.predict_proba(X)[:, 2], 0)
    for chunk in np.split(order[~np.isin(order, first)], 7):
        model.partial_fit(X[chunk], y[chunk])
    assert_allclose(model.class_prior_, [0.4, 0.4, 0.2])
    fresh = blobs([300, 300, 300], seed=1)
    assert model.score(*fresh) > 0.95
    assert distance_from_uniform(model, *fresh) < 0.1
    assert model.predict_ownership([[0, 99, 99]]).max() < 0.02
    with pytest.raises(ValueError, match="classes must stay"):
        model.partial_fit(X, y, classes=[0, 1])
    with pytest.raises(ValueError, match="classes must be passed"):
        quick().partial_fit(X, y)


def test_dense_bijection():
    X, y = gaussians(600)
    model = quick(bijection="dense", n_members="auto", n_orders="auto", width="auto")
    model.fit(X, y)
    truth = softmax(true_joint(X), axis=1)
    assert np.abs(model.predict_proba(X) - truth).mean() < 0.05
    assert distance_from_uniform(model, *gaussians(500, seed=1)) < 0.15


@pytest.mark.filterwarnings("error")
def test_labels_that_are_noise_give_the_priors():
    X, y = gaussians(400)[0], gaussians(400, seed=1)[1]
    chances = (
        DDMClassifier(random_state=0).fit(X, y).predict_proba(gaussians(200, 2)[0])
    )
    assert np.abs(chances[:, 1] - y.mean()).mean() < 0.05


def test_one_seed_gives_one_model():
    X, y = gaussians(200)
    first = quick().fit(X, y)
    assert_array_equal(first.predict_proba(X), clone(first).fit(X, y).predict_proba(X))


def test_saving(model, tmp_path):
    X = gaussians(20, seed=1)[0]
    X[0, 0] = np.nan
    joblib.dump(model, tmp_path / "model")
    loaded = joblib.load(tmp_path / "model", mmap_mode="r")
    for method in QUERIES:
        assert_array_equal(getattr(loaded, method)(X), getattr(model, method)(X))
    saved = pickle.dumps(model)
    assert not any(
        name in saved for name in (b"torch", b"skddm._engine", b"skddm._core")
    )


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_with_categories_and_gaps(library):
    random = np.random.default_rng(0)
    y = random.integers(2, size=800)
    columns = {
        "colour": np.where(random.random(800) < 0.1 + 0.8 * y, "red", "blue").tolist(),
        "count": random.poisson(3 + y).tolist(),
        "size": [None if random.random() < 0.2 else random.normal(k) for k in y],
    }
    X = library.DataFrame(columns)
    model = DDMClassifier(n_orders=1, random_state=0).fit(
        X, library.Series(np.where(y, "yes", "no"))
    )
    rows, _ = model.sample(500, 0, y="yes")
    assert isinstance(rows, library.DataFrame)
    assert list(rows.dtypes) == list(X.dtypes)
    assert (rows["colour"] == "red").mean() == pytest.approx(0.9, abs=0.06)
    new = {"colour": ["red", "blue", "green"], "count": [None] * 3, "size": [None] * 3}
    chances = model.predict_proba(library.DataFrame(new))[:, 1]
    assert_allclose(chances, [0.9, 0.1, y.mean()], atol=0.06)
    for method in QUERIES:
        with pytest.raises(ValueError, match="feature names"):
            getattr(model, method)(X[["size", "count", "colour"]])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("foreign_weight", -1),
        ("foreign_weight", np.nan),
        ("n_orders", 0),
        ("temperature", 0),
        ("temperature", "hot"),
        ("priors", [0.5, 0.6]),
        ("priors", [1.5, -0.5]),
        ("priors", "even"),
    ],
)
def test_a_bad_parameter_is_named_and_leaves_no_fit(name, value):
    X, y = gaussians(30)
    model = quick(**{name: value})
    with pytest.raises(ValueError, match=name):
        model.fit(X, y)
    for method in QUERIES:
        with pytest.raises(NotFittedError):
            getattr(model, method)(X)


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA])
def test_missing_labels_are_refused(missing):
    X, y = blobs([5, 5])
    labels = np.array(["a", "b"], object)[y]
    labels[3] = missing
    with pytest.raises(ValueError, match="y holds missing labels"):
        quick().fit(X, labels)


def test_score_takes_a_few_rows_of_many_classes_without_a_warning():
    X, y = blobs([3] * 25)
    model = quick(max_iter=1, n_orders=1).fit(X, y)
    with warnings.catch_warnings(action="error"):
        score = model.score(X[::3], y[::3])
    assert score == np.mean(model.predict(X[::3]) == y[::3])


@pytest.mark.parametrize("y", [5, "oak", [0, 1]])
def test_sample_refuses_what_is_not_a_class(model, y):
    with pytest.raises(ValueError, match=r"^y "):
        model.sample(2, y=y)


@pytest.mark.parametrize("seed", range(3))
def test_exact_sums_of_columns_favour_no_class_over_a_rare_one(seed):
    random = np.random.default_rng(seed)
    X, y = random.normal(size=(1500, 4)), np.arange(1500) % 50 == 0
    model = DDMClassifier(
        max_iter=1, n_orders=1, n_members=1, temperature=1, random_state=0
    )
    plain, redundant = (
        model.fit(rows[:1000], y[:1000]).decision_function(rows[1000:]).mean()
        for rows in (X, np.c_[X, X @ random.normal(size=(4, 3))])
    )
    assert redundant == pytest.approx(plain, abs=1)


@pytest.mark.parametrize("noise", [0, 1e-6, 1e-4, 1e-3])
def test_a_class_with_fewer_rows_than_nearly_collinear_columns(noise, rng):
    X = rng.normal(size=(300, 4)) @ rng.normal(size=(4, 12))
    X += noise * rng.normal(size=X.shape)
    model = DDMClassifier(max_iter=1, n_orders=2, n_members=1, random_state=0)
    model.fit(X[:200], np.arange(200) < 6)
    X[::2, 1] = np.nan
    assert model.predict_proba(X[200:])[:, 1].mean() < 0.15


def test_a_warning_names_the_line_that_called_fit(rng):
    with pytest.warns(ConvergenceWarning, match="max_iter") as caught:
        DDMClassifier(max_iter=1, n_orders=1).fit(rng.normal(size=(60, 2)), [0, 1] * 30)
    assert caught[0].filename == __file__
