"""DDMDensity as a scikit-learn estimator: parameters, errors and its life cycle."""

import io
import pickle
import time
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from skddm import DDMDensity
from skddm._core import training
from skddm._engine.problem import Problem


@pytest.fixture(scope="module")
def X():
    x, noise = np.random.default_rng(0).normal(size=(2, 400))
    return np.c_[x, np.sin(3 * x) + 0.2 * noise]


@pytest.fixture(scope="module")
def model(X):
    return DDMDensity(random_state=0).fit(X)


@estimator_checks.parametrize_with_checks(
    [DDMDensity()],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "Batches and folds are random."
    },
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
    ],
)
def test_names_and_output(check):
    check("DDMDensity", DDMDensity(random_state=0))


def test_a_frame_of_latents_goes_back(X):
    frame = pd.DataFrame(X, columns=["a", "b"])
    model = DDMDensity(random_state=0).set_output(transform="pandas")
    latents = model.fit_transform(frame)
    pd.testing.assert_frame_equal(model.inverse_transform(latents), frame)
    with pytest.raises(ValueError, match="same order"):
        model.inverse_transform(latents[["b", "a"]])


@pytest.mark.slow
def test_a_parallel_search_gives_the_serial_scores(X):
    X = np.r_[X, [[1e3, 1e3]]]
    pipeline = make_pipeline(StandardScaler(), DDMDensity(random_state=0))
    grid = {"ddmdensity__width": [8, 32]}
    serial, parallel = (
        GridSearchCV(pipeline, grid, cv=2, n_jobs=n_jobs, refit=False)
        .fit(X)
        .cv_results_
        for n_jobs in (1, 2)
    )
    assert np.isfinite(serial["mean_test_score"]).all()
    assert_allclose(parallel["mean_test_score"], serial["mean_test_score"], rtol=1e-2)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_n_jobs_changes_only_rounding(X, model):
    # Training amplifies a GPU's rounding, so there only a short fit can tell.
    short = {} if model.device == "cpu" else {"max_iter": 2}
    serial, parallel = (
        clone(model).set_params(n_jobs=n_jobs, **short).fit(X) for n_jobs in (1, 2)
    )
    many = np.tile(X, (20, 1))
    assert_allclose(parallel.score_samples(many), serial.score_samples(many), atol=0.02)


@pytest.mark.parametrize(
    "parameters",
    [
        {"width": 0},
        {"width": "wide"},
        {"depth": 1.5},
        {"n_members": True},
        {"dropout": 1},
        {"learning_rate": float("nan")},
        {"max_time": 0},
        {"max_iter": None},
        {"validation_fraction": 0.9},
        {"bijection": "spline"},
        {"condition_penalty": 0.1},
        {"device": "gpu"},
        {"device": "cuda:99"},
        {"random_state": "seed"},
        {"warm_start": "yes"},
        {"n_jobs": 0},
    ],
    ids=str,
)
def test_a_bad_parameter_is_named(X, parameters):
    model = DDMDensity(**parameters)
    with pytest.raises(ValueError, match=next(iter(parameters))):
        model.fit(X)
    assert vars(model) == model.get_params()


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ([[0, 1], [2, np.inf]], "infinity in column 1"),
        (sparse.eye_array(5).tocsr(), "(?i)sparse"),
        (np.arange(5.0), "2D"),
        ([[1.0, 2.0]], "1 sample"),
        (np.zeros((2, 5000)), "limit is 4096"),
    ],
)
def test_bad_data_leave_the_estimator_unfitted(model, bad, message):
    refitted = pickle.loads(pickle.dumps(model))
    with pytest.raises((ValueError, TypeError), match=message):
        refitted.fit(bad)
    for method in ("score_samples", "transform", "inverse_transform"):
        with pytest.raises(NotFittedError):
            getattr(refitted, method)([[0.0, 0.0]])
    with pytest.raises(NotFittedError):
        refitted.sample()


def test_an_interrupted_warm_start_keeps_the_model(X, model, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    warm = pickle.loads(pickle.dumps(model)).set_params(warm_start=True)
    monkeypatch.setattr(training, "objective", interrupt)
    with pytest.raises(KeyboardInterrupt):
        warm.fit(X)
    assert_array_equal(warm.score_samples(X), model.score_samples(X))
    with pytest.raises(KeyboardInterrupt):
        warm.set_params(warm_start=False).fit(X)
    assert vars(warm) == warm.get_params()


def test_a_model_saved_on_an_absent_gpu_loads_on_the_cpu(X, model):
    state, loaded = model.__getstate__(), DDMDensity()
    loaded.__setstate__(state | {"_model": state["_model"] | {"device": "cuda:99"}})
    same = assert_array_equal if model.device == "cpu" else assert_allclose
    same(loaded.score_samples(X), model.score_samples(X))


def test_max_iter_warns_and_warm_start_goes_on(X):
    model = DDMDensity(max_iter=1, warm_start=True, random_state=0)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        first = model.fit(X).score(X)
    assert (model.n_iter_, model.converged_) == (1, False)
    with warnings.catch_warnings(action="error"):
        model.set_params(max_iter=1000).fit(X)
    assert model.converged_
    assert model.score(X) > first + 0.1


def test_the_curve_is_the_score_of_X_val_and_its_best_is_kept(X):
    model = DDMDensity(n_members=1, max_clusters=0, random_state=0)
    model.fit(X[:200], X_val=X[200:])
    assert len(model.train_score_) == len(model.validation_score_) == model.n_iter_
    assert model.score(X[200:]) == pytest.approx(
        model.validation_score_.max(), abs=1e-3
    )


def test_max_time_ends_training_without_a_warning(X, monkeypatch):
    clock = iter(np.arange(0, 1000, 0.01))
    monkeypatch.setattr(time, "time", lambda: next(clock))
    with warnings.catch_warnings(action="error"):
        model = DDMDensity(max_time=3, n_iter_no_change=1000, random_state=0).fit(X)
    assert next(clock) == pytest.approx(3, rel=0.1)
    assert not model.converged_


@pytest.mark.parametrize("verbose", [0, 1])
def test_verbose_shows_a_bar(X, capsys, verbose):
    DDMDensity(verbose=verbose).fit(X[:40])
    assert ("100%" in capsys.readouterr().err) == bool(verbose)


@pytest.mark.parametrize(
    "context",
    [
        torch.no_grad,
        torch.inference_mode,
        lambda: torch.autocast("cpu"),
        lambda: torch.device("meta"),
    ],
)
def test_a_callers_torch_context_changes_nothing(X, model, context):
    with context():
        scores = clone(model).fit(X).score_samples(X)
    assert_array_equal(scores, model.score_samples(X))


def test_a_saved_model_is_plain_and_versioned(X, model):
    class Plain(pickle.Unpickler):
        def find_class(self, module, name):
            assert module.startswith("numpy") or name == "DDMDensity"
            return super().find_class(module, name)

    loaded = Plain(io.BytesIO(pickle.dumps(model))).load()
    assert_array_equal(loaded.score_samples(X), model.score_samples(X))
    with pytest.raises(ValueError, match="format version 99"):
        DDMDensity().__setstate__({**model.__getstate__(), "format_version": 99})


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_matches_the_cpu(X, model):
    on_gpu = clone(model).set_params(device="cuda").fit(X)
    assert on_gpu.score(X) == pytest.approx(model.score(X), abs=0.1)
    assert_allclose(on_gpu.inverse_transform(on_gpu.transform(X)), X, atol=1e-6)
    assert_allclose(on_gpu.sample(5000).std(0), X.std(0), rtol=0.1)


def test_rows_keep_their_folds_when_others_are_added(X, model):
    before = Problem(model, X[:390], previous=model._model).data.folds
    after = Problem(model, X[::-1], previous=model._model).data.folds[::-1][:390]
    assert np.mean(before[before >= 0] == after[before >= 0]) > 0.85


def test_a_warm_start_on_new_rows_validates_and_checks_them(rng):
    model = DDMDensity(bounds={0: (-9, 9)}, warm_start=True, random_state=0)
    model.fit(rng.normal(size=(30, 20))).fit(rng.normal(size=(500, 20)))
    assert model.validation_score_.max() == pytest.approx(-20 * 1.42, abs=3)
    with pytest.raises(ValueError, match="outside its bounds"):
        model.fit(np.full((5, 20), 10.0))
    with pytest.raises(ValueError, match="bijection cannot change"):
        model.set_params(bijection="dense").fit(rng.normal(size=(30, 20)))


def test_a_fraction_cannot_be_given_for_an_integer_column(rng):
    model = DDMDensity(random_state=0).fit(rng.poisson(9, (50, 2)))
    with pytest.raises(ValueError, match=r"1\.5 of column 0 is not whole"):
        model.sample(given={0: 1.5})


def test_a_stalled_budget_winds_down_in_half_as_many_rounds_again(X, monkeypatch):
    model = DDMDensity(max_time=1e6, n_members=1, dropout=0, random_state=0)
    wound = clone(model).fit(X[:150], X_val=X[150:])
    monkeypatch.setattr(training._Run, "cool_down", lambda _: False)
    stopped = model.fit(X[:150], X_val=X[150:])
    assert wound.converged_
    assert wound.n_iter_ == pytest.approx(1.5 * stopped.n_iter_, abs=1)
    assert wound.validation_score_.max() >= stopped.validation_score_.max()
