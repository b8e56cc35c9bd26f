"""Inputs that break other density estimators."""

import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.preprocessing import StandardScaler

from skddm import DDMDensity


def fit(X, sample_weight=None, **parameters):
    model = DDMDensity(random_state=0, **parameters)
    return model.fit(X, sample_weight=sample_weight)


@pytest.fixture(scope="module")
def X():
    return np.random.default_rng(1).normal(size=(500, 3))


@pytest.fixture(scope="module")
def model(X):
    return fit(X)


def test_heavy_tails_and_divergence(rng):
    X, fresh = rng.standard_t(2, (2, 500, 20))
    X[0, 0] = 1e8
    truth = stats.t(2).logpdf(fresh).sum(1).mean()
    calm = fit(X)
    with pytest.warns(RuntimeWarning, match="diverged"):
        wild = fit(X, learning_rate=10)
    for model in (calm, wild):
        assert np.isfinite(model.score_samples(X)).all()
        assert model.score(fresh) > truth - 1.5


def test_narrow_modes(rng):
    X = (rng.choice([-1, 1], 500) + 1e-4 * rng.normal(size=500))[:, None]
    model = fit(X)
    draws = model.sample(1_000_000, random_state=0)
    assert np.isfinite(draws).all()
    assert np.mean(np.abs(np.abs(draws) - 1) < 1e-3) > 0.95
    assert_allclose(model.inverse_transform(model.transform(X)), X, atol=1e-9)
    extremes = model.inverse_transform(np.c_[[-1e200, -40, -8, 8, 40, 1e200]])[:, 0]
    assert np.isfinite(extremes).all()
    assert (np.diff(extremes) >= 0).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_far_rows_score_finite_and_ever_lower(model, dtype):
    for direction in [*np.eye(3), -np.ones(3)]:
        rows = np.outer([0, 40, 1e3, 1e30], direction).astype(dtype)
        scores = model.score_samples(rows)
        assert np.isfinite(scores).all()
        assert (np.diff(scores) < 0).all()


def test_samples_keep_exact_relations(X):
    X = np.c_[X, X[:, 0], X[:, 1] + X[:, 2]]
    model = fit(X)
    assert np.isfinite(model.score_samples(X + np.array([0, 0, 0, 1, 0]))).all()
    draws = model.sample(2000, random_state=0)
    errors = np.abs(draws[:, 3:] - np.c_[draws[:, 0], draws[:, 1] + draws[:, 2]])
    assert np.quantile(errors, 0.98) < 1e-3


def test_a_constant_column(X, model):
    constant = fit(np.c_[X, np.full(500, 7)])
    assert (constant.sample(100)[:, 3] == 7).all()
    seven, eight = constant.score_samples([[0, 0, 0, 7], [0, 0, 0, 8]])
    assert seven == pytest.approx(model.score_samples([[0, 0, 0]])[0], abs=0.2)
    assert -np.inf < eight < seven - 8


@pytest.mark.parametrize(("shift", "dtype"), [(1e5, np.float32), (1.7e9, np.float64)])
def test_a_large_offset_changes_nothing(X, model, rng, shift, dtype):
    fresh = rng.normal(size=(2000, 3))
    shifted = fit((X + shift).astype(dtype)).score((fresh + shift).astype(dtype))
    assert shifted == pytest.approx(model.score(fresh), abs=0.03)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("max_iter", [3, 1000])
def test_ties_buy_no_density(rng, scaled, max_iter):
    X = rng.integers(3, size=(500, 1)).astype(float)
    X = StandardScaler().fit_transform(X) if scaled else X
    entropy = stats.entropy(np.unique(X, return_counts=True)[1])
    assert -entropy - 0.02 < fit(X, max_iter=max_iter).score(X) <= -entropy


def test_equally_frequent_integers(rng):
    draws = fit(rng.permutation(600)[:, None] % 6).sample(30_000, random_state=0)
    values, counts = np.unique(draws, return_counts=True)
    assert_array_equal(values, np.arange(6))
    assert_allclose(counts / len(draws), 1 / 6, atol=0.02)


def test_a_cap_keeps_its_share(rng):
    X = np.minimum(rng.lognormal(size=(500, 1)), 3)
    draws = fit(X).sample(20_000, random_state=0)
    assert draws.max() == 3
    assert np.mean(draws == 3) == pytest.approx(np.mean(X == 3), abs=0.025)


def test_a_seed_fixes_the_model_and_global_state_is_untouched(X, model):
    torch.rand(3)
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    with ThreadPoolExecutor(2) as pool:
        for other in pool.map(fit, [X, X]):
            assert_array_equal(other.score_samples(X), model.score_samples(X))
    DDMDensity().fit(X[:50]).sample(3)
    assert torch.equal(before[0], torch.get_rng_state())
    assert_array_equal(before[1], np.random.get_state()[1])


def test_draws_differ_unless_seeded(model):
    assert model.sample(7).shape == (7, 3)
    assert not np.isin(model.sample(7), model.sample(7)).any()
    assert_array_equal(model.sample(7, random_state=3), model.sample(7, random_state=3))


def test_a_saved_model_loads_mapped_in_a_new_process(X, model, tmp_path):
    before = joblib.hash(model)
    joblib.dump((model, X, model.score_samples(X)), tmp_path / "model")
    assert joblib.hash(model) == before
    script = (
        "import sys, joblib, numpy\n"
        "model, X, scores = joblib.load(sys.argv[1], mmap_mode='r')\n"
        "numpy.testing.assert_allclose(model.score_samples(X), scores, rtol=1e-12)\n"
        "model.sample(3)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "model"], check=True)


def test_working_memory_is_that_of_a_chunk(model):
    if model.device != "cpu":
        pytest.skip("a GPU takes larger chunks")
    tracemalloc.start()
    draws = model.sample(400_000, random_state=0)
    scores = model.score_samples(draws)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - draws.nbytes - scores.nbytes < 4e6


def test_memory_layout_is_irrelevant(X, model, tmp_path):
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    for other in (X[::-1].copy()[::-1], np.asfortranarray(X), mapped, X.tolist()):
        assert_array_equal(fit(other).score_samples(other), model.score_samples(X))


@pytest.mark.parametrize("names", [["a", "b", "c"], [0, 1, 2]])
def test_reordered_columns_are_an_error(X, model, names):
    frame = pd.DataFrame(X, columns=names)
    fitted = fit(frame)
    assert_array_equal(fitted.score_samples(frame), model.score_samples(X))
    for method in ("score", "score_samples", "score_features", "transform"):
        with pytest.raises(ValueError, match="same order"):
            getattr(fitted, method)(frame[names[::-1]])


def test_rows_of_zero_weight_vanish(X, model):
    weighted = fit(np.r_[X, X + 100], np.repeat([2.0, 0.0], 500))
    assert_array_equal(weighted.score_samples(X), model.score_samples(X))


def test_weights_act_like_repeats(X):
    blobs = np.r_[X[:250], X[250:] + 10]
    draws = fit(blobs, np.repeat([1, 4], 250)).sample(20_000, random_state=0)
    assert np.mean(draws[:, 0] > 5) == pytest.approx(0.8, abs=0.03)


def test_repeated_rows_are_not_memorised(X, model, rng):
    repeated, fresh = fit(np.repeat(X, 5, axis=0)), rng.normal(size=(3000, 3))
    assert repeated.score(fresh) > model.score(fresh) - 0.05
    assert not np.isin(repeated.sample(1000, random_state=0), X).any()


def test_counts_on_a_frequency_table_act_as_rows(rng):
    cells = np.indices((4, 4)).reshape(2, -1).T
    counts = rng.integers(1, 20, 16) ** 2
    shares = counts / counts.sum()
    assert stats.entropy(shares, np.exp(fit(cells, counts).score_samples(cells))) < 0.02


@pytest.mark.parametrize("seed", range(4))
def test_a_dominant_row_is_trained_on(rng, seed):
    X = rng.lognormal(size=(600, 4)) * (rng.random((600, 1)) < 0.6)
    model = DDMDensity(n_members=1, validation_fraction=0.4, random_state=seed).fit(X)
    empty = np.exp(model.score_samples(np.zeros((1, 4)))[0])
    assert empty == pytest.approx(0.4, abs=0.1)


def test_a_float32_row_far_beyond_a_tiny_scale_scores_as_float64_does(rng):
    model = DDMDensity(random_state=0).fit(
        np.float32(rng.normal(size=(100, 1)) * 1e-25)
    )
    far = np.float32([[1e27]])
    assert model.score(far) == pytest.approx(model.score(far.astype(float)), rel=1e-4)


def test_an_extreme_value_may_hold_nearly_all_the_weight(rng):
    X = np.r_[np.full(30, 1e12), rng.normal(size=60)][:, None]
    model = DDMDensity(random_state=0).fit(X, sample_weight=np.r_[1e4, np.ones(89)])
    assert np.isfinite(model.score_samples(X)).all()


def test_a_row_just_below_the_range_of_a_positive_column_keeps_its_relations(rng):
    x = 5 + rng.normal(size=500)
    X = np.c_[x, x - 5 + rng.normal(size=500) / 100]
    model = DDMDensity(random_state=0).fit(X)
    below = x.min() - 0.3
    truth = stats.norm.logpdf(below, 5) + stats.norm.logpdf(0, scale=0.01)
    assert model.columns_[0]["bounds"][0] == 0
    assert model.score([[below, below - 5]]) > truth - 2
