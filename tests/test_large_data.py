"""Streams, memory maps, wide tables and clusters."""

import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from dask.distributed import Client, LocalCluster, get_task_stream
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.covariance import LedoitWolf
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV

from skddm import DDMClassifier, DDMDensity, DDMMixture
from skddm._columns import Schema
from skddm._engine import source


def wave(rng, n):
    x = rng.normal(size=n)
    return np.c_[x, np.sin(3 * x) + 0.1 * rng.normal(size=n)]


def test_later_chunks_improve_the_model(rng):
    model, fresh = DDMDensity(random_state=0), wave(rng, 3000)
    first = model.partial_fit(wave(rng, 100)).score(fresh)
    for _ in range(12):
        model.partial_fit(wave(rng, 1000))
    truth = -np.log(2 * np.pi * np.e * 0.1)
    assert first + 0.1 < model.score(fresh) == pytest.approx(truth, abs=0.12)
    assert model.n_samples_seen_ == 12_100


def test_values_beyond_the_first_chunk_are_learned(rng):
    model = DDMDensity(random_state=0).partial_fit(rng.poisson(5, (500, 1)) * 1.0)
    new = np.array([[-6.0], [-5.5]])
    before = model.score_samples(new)
    for _ in range(8):
        model.partial_fit(
            rng.poisson(5, (1000, 1)) - rng.choice([0, 10.5, 11], (1000, 1))
        )
    assert np.isfinite(before).all()
    assert (model.score_samples(new) > before + 2).all()


@pytest.mark.parametrize(
    ("library", "dtype"),
    [(pd, pd.CategoricalDtype(list("abc"))), (pl, pl.Enum(list("abc")))],
)
def test_a_declared_category_that_the_first_chunk_lacks_is_learned(rng, library, dtype):
    model = DDMDensity(random_state=0)
    for levels in ["ac"] + 5 * ["abc"]:
        kind = rng.choice(list(levels), 600)
        x = rng.normal(size=600) + 3 * (kind == "b")
        kinds = library.Series(kind.tolist(), dtype=dtype)
        model.partial_fit(library.DataFrame({"kind": kinds, "x": x}))
    drawn = model.sample(2000, random_state=0)
    late = np.array(drawn["kind"].to_list()) == "b"
    assert 0.2 < late.mean() < 0.4
    assert np.median(drawn["x"].to_numpy()[late]) == pytest.approx(3, abs=0.5)


@pytest.mark.parametrize("n_levels", [50, 1500])
def test_a_level_that_is_only_declared_says_nothing_of_the_numbers(rng, n_levels):
    codes = rng.integers(2, size=400)
    kind = pd.Categorical(codes, range(n_levels))
    X = pd.DataFrame({"kind": kind, "x": rng.normal(size=400) + 3 * codes})
    model = DDMDensity(random_state=0).partial_fit(X)
    assert model.score_features(X.assign(kind=49))[:, 1].mean() > -4
    assert model.sample(5000, random_state=0)["x"].abs().max() < 15


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_memory_map_is_streamed(rng, tmp_path, monkeypatch):
    X = wave(rng, 400)
    expected = DDMDensity(random_state=0).fit(X).score_samples(X)
    monkeypatch.setattr(source, "_CACHED_CELLS", 0)
    assert_array_equal(DDMDensity(random_state=0).fit(X).score_samples(X), expected)

    sizes, read = [], Schema.read
    monkeypatch.setattr(Schema, "read", lambda s, t: sizes.append(len(t)) or read(s, t))
    np.save(tmp_path / "X.npy", rng.random((2_000_000, 4), np.float32))
    DDMDensity(max_time=1e-3).fit(np.load(tmp_path / "X.npy", mmap_mode="r"))
    assert max(sizes) < 600_000 < sum(sizes)


def test_a_wide_table_matches_a_shrunk_gaussian(rng):
    X = rng.normal(size=(1200, 10)) @ rng.normal(size=(10, 150))
    X += rng.normal(size=X.shape)
    peer = LedoitWolf().fit(X[:600]).score(X[600:])
    assert DDMDensity(random_state=0).fit(X[:600]).score(X[600:]) > peer


def test_gaps_in_a_wide_table_give_close_marginals(rng):
    loadings = rng.normal(size=(3, 70))
    covariance = loadings.T @ loadings + 0.3 * np.eye(70)
    X = rng.multivariate_normal(np.zeros(70), covariance, 1500)
    X[rng.random(X.shape) < 0.05] = np.nan
    with pytest.warns(ConvergenceWarning):
        model = DDMDensity(max_iter=1, n_members=1, random_state=0).fit(X[:1400])
    truth = [
        stats.multivariate_normal(cov=covariance[np.ix_(seen, seen)]).logpdf(row[seen])
        for row, seen in zip(X[1400:], ~np.isnan(X[1400:]), strict=True)
    ]
    assert 0 < np.mean(truth) - model.score(X[1400:]) < 0.05 * 70


def test_too_many_classes_for_the_width_are_refused(rng):
    with pytest.raises(ValueError, match=r"2000 columns.*at most 33 classes.*PCA"):
        DDMClassifier().fit(rng.normal(size=(80, 2000)), np.arange(80) % 40)
    with pytest.raises(ValueError, match="at most 500 components"):
        DDMMixture(n_components=501).fit(rng.normal(size=(2000, 2)))


@pytest.fixture(scope="module")
def client():
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster) as connected:
        yield connected


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.slow
def test_dask_takes_restarts_searches_and_scoring(rng, client):
    X, quick = wave(rng, 200), {"max_iter": 2, "n_members": 1, "random_state": 0}
    # A GPU would score all the rows in one chunk.
    mixture = DDMMixture(n_components=2, n_init=2, n_jobs=2, device="cpu", **quick)
    search = GridSearchCV(DDMDensity(**quick), {"depth": [0, 1]}, cv=2, n_jobs=2)
    many = wave(rng, 5000)

    def results():
        scores = mixture.fit(X).score_samples(many)
        return np.r_[scores, search.fit(X).cv_results_["mean_test_score"]]

    with joblib.parallel_config(backend="threading"):
        local = results()
    with joblib.parallel_config(backend="dask"), get_task_stream() as stream:
        assert_allclose(results(), local, rtol=1e-6)
    keys = " ".join(str(task["key"]) for task in stream.data)
    assert all(name in keys for name in ("run", "_map", "_fit_and_score"))


def test_a_dask_cluster_gives_the_local_model(rng, client):
    X = pd.DataFrame(wave(rng, 500), columns=["a", "b"])
    local = DDMDensity(n_members=2, n_jobs=2, random_state=0).fit(X)
    with joblib.parallel_config(backend="dask"), get_task_stream() as stream:
        remote = DDMDensity(**local.get_params()).fit(X)
    scores = dd.from_pandas(X, npartitions=3).map_partitions(
        lambda part: pd.Series(local.score_samples(part), index=part.index),
        meta=(None, "float64"),
    )
    assert_allclose(scores.compute(), local.score_samples(X))
    assert any("_train_group" in str(task["key"]) for task in stream.data)
    assert_array_equal(remote.score_samples(X), local.score_samples(X))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_columns_that_outnumber_the_units_learn_their_own_noise(rng):
    X = np.ones((3000, 12))
    for k in range(1, 12):
        noise = np.where(X[:, k - 1] > 0, 0.1, 1.0)
        X[:, k] = 0.8 * X[:, k - 1] - 0.1 + noise * rng.normal(size=3000)
    X = X[:, 1:]
    model = DDMDensity(width=3, n_members=1, max_clusters=0, random_state=0)
    model.fit(X[:2000])
    truth = stats.norm.logpdf(
        X[2000:, 1:], 0.8 * X[2000:, :-1] - 0.1, np.where(X[2000:, :-1] > 0, 0.1, 1.0)
    )
    assert model.score_features(X[2000:])[:, 1:].mean() > truth.mean() - 0.15
    assert_allclose(model.inverse_transform(model.transform(X[:9])), X[:9], atol=1e-6)
