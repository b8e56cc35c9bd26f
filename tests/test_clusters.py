"""Tables on which a mixture of Gaussian starts replaces the network."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from sklearn.datasets import make_blobs
from sklearn.mixture import GaussianMixture

from skddm import DDMDensity
from skddm._engine.partition import Partition, find_partition, with_one_less

CENTRES = 4 * np.random.default_rng(1).normal(size=(4, 5))
ROOTS = np.random.default_rng(2).normal(size=(4, 5, 5)) / 2


def blobs(rng, n):
    z = rng.integers(4, size=n)
    return CENTRES[z] + np.einsum("nij,nj->ni", ROOTS[z], rng.normal(size=(n, 5)))


def truth(X, columns):
    parts = [
        stats.multivariate_normal(centre, root @ root.T).logpdf(X[:, columns])
        for centre, root in zip(CENTRES[:, columns], ROOTS[:, columns], strict=True)
    ]
    return special.logsumexp(parts, axis=0) - np.log(4)


@pytest.fixture(scope="module")
def model():
    model = DDMDensity(random_state=0).fit(blobs(np.random.default_rng(0), 600))
    assert model.n_clusters_ > 1
    return pickle.loads(pickle.dumps(model))


def test_joint_marginal_and_conditional_are_near_the_truth(model, rng):
    X = blobs(rng, 2000)
    joint, marginal = truth(X, [0, 1, 2, 3, 4]), truth(X, [1, 4])
    assert 0 < joint.mean() - model.score(X) < 0.2
    assert abs(marginal.mean() - model.score(X * [np.nan, 1, np.nan, np.nan, 1])) < 0.05
    assert 0 < np.mean(joint - marginal - model.score_samples(X, given=[1, 4])) < 0.2


def test_it_is_a_bijection_whose_samples_have_normal_latents(model, rng):
    X = blobs(rng, 100)
    X[:50, 1] = np.nan
    assert_allclose(model.inverse_transform(model.transform(X)), X, atol=1e-8)
    Z = model.transform(model.sample(20_000, random_state=0))
    assert stats.kstest(Z.ravel(), "norm").pvalue > 0.01
    assert np.abs(np.corrcoef(Z.T) - np.eye(5)).max() < 0.05


def test_the_density_integrates_to_one():
    model = DDMDensity(random_state=0).fit(
        make_blobs(300, centers=12, cluster_std=0.4, random_state=0)[0]
    )
    assert model.n_clusters_ > 1
    wide = stats.t(3, scale=4)
    points = wide.ppf(stats.qmc.Sobol(2, rng=0).random_base2(17))
    ratios = np.exp(model.score_samples(points) - wide.logpdf(points).sum(1))
    assert ratios.mean() == pytest.approx(1, abs=3e-3)


def test_given_columns_pick_their_cluster(model):
    draws = model.sample(500, random_state=0, given=dict(enumerate(CENTRES[2, :4])))
    assert draws[:, 4].mean() == pytest.approx(CENTRES[2, 4], abs=0.3)


def test_ties_round_trip(rng):
    X = blobs(rng, 600).round(1)
    model = DDMDensity(random_state=0).fit(X)
    assert model.n_clusters_ > 1
    assert_array_equal(model.inverse_transform(model.transform(X[:50])), X[:50])


def test_the_network_stays_where_it_is_asked_for_or_better(model, rng):
    X = blobs(rng, 600)
    assert DDMDensity(max_clusters=0, random_state=0).fit(X).n_clusters_ == 0
    curve = rng.normal(size=(2000, 3))
    curve[:, 2] = curve[:, 0] * curve[:, 1] + curve[:, 2] / 10
    assert DDMDensity(random_state=0).fit(curve).n_clusters_ == 0


@pytest.mark.parametrize("n", [3, 100])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_few_more_rows_do_not_lose_the_clusters(model, rng, method, n):
    fresh, warm = blobs(rng, 1000), pickle.loads(pickle.dumps(model))
    getattr(warm.set_params(warm_start=True), method)(blobs(rng, n))
    assert warm.score(fresh) > model.score(fresh) - 0.01


@pytest.mark.parametrize("gaps", [0, 0.1])
def test_clusters_learn_from_a_stream(model, rng, gaps):
    fresh, warm = blobs(rng, 3000) + 0.3, pickle.loads(pickle.dumps(model))
    chunks = blobs(rng, 6000) + 0.3
    chunks[rng.random(chunks.shape) < gaps] = np.nan
    for chunk in np.split(chunks, 6):
        warm.partial_fit(chunk)
    best = truth(fresh - 0.3, slice(None)).mean()
    assert warm.n_clusters_ == model.n_clusters_
    assert best - warm.score(fresh) < (best - model.score(fresh)) / 2


def test_wild_rows_of_a_chunk_do_not_spoil_the_clusters(model, rng):
    fresh, chunk = blobs(rng, 1000), blobs(rng, 300)
    chunk[0, 0], chunk[1] = 1e9, 1e4
    warm = pickle.loads(pickle.dumps(model)).partial_fit(chunk)
    assert warm.score(fresh) > model.score(fresh) - 0.05


def test_thin_clusters_tie_with_the_true_family(rng):
    roots = ROOTS * [1, 1, 1, 0.1, 0.003]
    z = rng.integers(4, size=4000)
    X = CENTRES[z] + np.einsum("nij,nj->ni", roots[z], rng.normal(size=(4000, 5)))
    peer = GaussianMixture(4, reg_covar=1e-9, means_init=CENTRES, random_state=0)
    model = DDMDensity(random_state=0).fit(X[:1000])
    assert model.score(X[1000:]) > peer.fit(X[:1000]).score(X[1000:]) - 5 * 0.005


def test_a_gaussian_ties_with_the_true_family(rng):
    X = rng.normal(size=(12_000, 12)) @ rng.normal(size=(12, 12))
    train, test = X[:2000], X[2000:]
    model = DDMDensity(random_state=0).fit(train)
    assert model.n_clusters_ == 1
    assert model.score(test) > GaussianMixture().fit(train).score(test) - 12 * 0.003
    assert_allclose(model.inverse_transform(model.transform(test[:9])), test[:9])
    draws = model.sample(20_000, random_state=0)
    assert_allclose(np.corrcoef(draws.T), np.corrcoef(train.T), atol=0.04)


def test_copied_and_constant_columns_do_not_hide_clusters(rng):
    X = blobs(rng, 2600)
    X = np.c_[X, X[:, 0] - X[:, 1], np.ones(len(X))]
    model = DDMDensity(random_state=0).fit(X[:600])
    marginal = model.score(X[600:] * [1, 1, 1, 1, 1, np.nan, np.nan])
    assert truth(X[600:], [0, 1, 2, 3, 4]).mean() - marginal < 0.3


def test_merging_joins_the_halves_of_a_split_cluster(rng):
    X = blobs(rng, 1000)
    split, score = find_partition(X, 5, seed=0)
    merged, after = with_one_less(split, X)
    nearest = np.linalg.norm(merged.means[:, None] - CENTRES, axis=2).min(0)
    assert len(merged.means) == 4
    assert nearest.max() < 0.4
    assert after == pytest.approx(score, abs=0.02)


def test_a_partition_scores_a_row_as_a_refit_without_it_would(rng):
    points = rng.normal(size=(40, 3)) * [1, 2, 0.1]
    shares = rng.dirichlet([0.5, 0.5], size=40).T
    fit = Partition.fit(points, shares)
    scatters = [np.cov(points.T, aweights=w, ddof=0) * w.sum() for w in shares]
    pooled = sum(scatters) / 40
    pooled += np.diag(pooled.diagonal()) * (3 / 40) ** 2
    joint = []
    for w, pseudo in zip(shares[:, 1:], fit.pseudo_rows[:, 0], strict=True):
        scatter = np.cov(points[1:].T, aweights=w, ddof=0) * w.sum()
        covariance = (scatter + pseudo * pooled) / (w.sum() + pseudo)
        normal = stats.multivariate_normal(w @ points[1:] / w.sum(), covariance)
        joint.append(np.log(w.sum()) + normal.logpdf(points[0]))
    posterior, score = fit.assign(points[:1], shares[:, :1])
    assert_allclose(posterior[:, 0], special.softmax(joint), atol=1e-5)
    constant = 1.5 * np.log(2 * np.pi)
    assert score - constant == pytest.approx(special.logsumexp(joint), abs=1e-5)


def test_members_stay_those_of_the_network_when_clusters_come_from_other_rows(
    model, rng
):
    other = DDMDensity(random_state=0).fit(2 * blobs(rng, 300))._model.bijection
    network = model._model.bijection.resumed()
    paired = type(other).of(network, other.inner)
    X = blobs(rng, 20)
    assert_array_equal(
        replace(model._model, bijection=paired).member_scores(X, torch.float64),
        replace(model._model, bijection=network).member_scores(X, torch.float64),
    )
