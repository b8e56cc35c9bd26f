"""DDMMixture against known partitions, known densities and the contract."""

import pickle
import time

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import trapezoid
from scipy.special import expit, logsumexp, softmax
from scipy.stats import norm
from sklearn.datasets import make_blobs, make_circles, make_moons
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import adjusted_rand_score, get_scorer, log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

from skddm import DDMMixture
from skddm._em import start
from skddm._em.confidence import Beliefs
from skddm._em.graph import Graph
from skddm._em.labelling import guess_classes
from skddm._em.views import make_views
from skddm._engine.orders import Orders

pytestmark = [
    pytest.mark.filterwarnings("error::RuntimeWarning"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]

SHAPES = {
    "moons": make_moons(400, noise=0.08, random_state=0),
    "rings": make_circles(400, noise=0.06, factor=0.5, random_state=0),
    "unequal blobs": make_blobs(
        [500, 100, 30],
        centers=[[0, 0], [8, 0], [8, 4]],
        cluster_std=[2, 0.5, 0.3],
        random_state=0,
    ),
}


def quick(**parameters):
    defaults = {"max_iter": 1, "n_members": 1, "width": 16, "random_state": 0}
    return DDMMixture(**defaults | parameters)


def blobs(*sizes, n_columns=3):
    """Draw unit Gaussians whose centres lie 10 apart in the first two columns."""
    random = np.random.default_rng(0)
    y = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    X = random.normal(size=(len(y), n_columns))
    X[:, :2] += 10 * y[:, None]
    return X, y


def few(y, count):
    """Keep the first labels of each class."""
    kept = np.full(len(y), -1, y.dtype if y.dtype.kind == "i" else object)
    for label in np.unique(y):
        kept[np.flatnonzero(y == label)[:count]] = label
    return kept


def overlapping(n_rows, seed=0):
    """Draw N(0, 1) with probability 0.7, else N(4, 1)."""
    random = np.random.default_rng(seed)
    y = (random.random(n_rows) < 0.3).astype(int)
    return (4 * y + random.normal(size=n_rows))[:, None], y


def true_joint(X):
    return norm.logpdf(X, [0, 4]) + np.log([0.7, 0.3])


@pytest.fixture(scope="module")
def model():
    X, y = overlapping(1500)
    return quick(max_iter=8).fit(X, few(y, 10))


@parametrize_with_checks(
    [quick(depth=0, max_em_iter=1)],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "Folds and batches are random."
    },
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_column_names_are_checked():
    check_dataframe_column_names_consistency("DDMMixture", quick())


@pytest.mark.parametrize("shape", SHAPES)
def test_shapes_are_separated_at_the_defaults(shape):
    X, y = SHAPES[shape]
    model = DDMMixture(n_components=y.max() + 1, random_state=0)
    assert adjusted_rand_score(y, model.fit_predict(X)) > 0.95
    assert model.converged_
    assert_allclose(
        np.sort(model.weights_), np.sort(np.bincount(y)) / len(y), atol=0.02
    )
    assert not hasattr(model, "classes_")


@pytest.mark.parametrize("rate", [0.3, 1.0])
@pytest.mark.parametrize("most", [1, 9])
def test_an_idle_flag_or_count_does_not_decide_the_clusters(rate, most, rng):
    X, y = make_blobs(450, centers=[[0, 0, 0], [6, 0, 3], [0, 6, -3]], random_state=0)
    X = np.c_[X, rng.poisson(rate, 450).clip(max=most)]
    if most > 1:
        X[0, -1] = X[:, -1].mean()
    assert adjusted_rand_score(y, quick(n_components=3).fit_predict(X)) > 0.95
    assert np.mean(quick().fit(X, few(y, 3)).transduction_ == y) > 0.98


@pytest.mark.parametrize("dtype", [float, bool])
def test_flags_that_go_together_make_clusters(dtype, rng):
    y = np.arange(300) % 2
    flags = pd.DataFrame((rng.random((300, 6)) < 0.05) ^ np.c_[y]).astype(dtype)
    X = flags.join(pd.DataFrame(rng.normal(size=(300, 4)), columns=range(6, 10)))
    assert adjusted_rand_score(y, quick(n_components=2).fit_predict(X)) > 0.9


def test_a_few_evenly_spaced_rows_are_the_clusters():
    y = np.arange(300) % 6
    X = 10.0 * np.c_[y % 3, y // 3]
    assert adjusted_rand_score(y, quick(n_components=6).fit_predict(X)) == 1


@pytest.mark.parametrize("dtype", [float, "Int64", "boolean", "str", "category"])
def test_the_guides_recipe_marks_missing_labels_of_any_dtype(dtype):
    X, y = blobs(30, 30)
    labels = pd.Series(y).astype(dtype)
    marked = labels.where(np.arange(60) < 12).astype(object).fillna(-1)
    model = quick().fit(X, marked)
    assert list(map(repr, model.predict(X).tolist())) == list(
        map(repr, labels.tolist())
    )
    assert np.isfinite(model.score(X, marked))


@pytest.mark.parametrize(("shape", "count"), [("moons", 1), ("rings", 3)])
def test_unlabelled_rows_carry_a_few_labels_along_a_shape(shape, count):
    X, y = SHAPES[shape]
    labels = few(y, count)
    alone = quick().fit(X[labels != -1], y[labels != -1])
    together = DDMMixture(n_members=1, random_state=0).fit(X, labels)
    assert np.mean(together.predict(X) == y) > 0.97
    assert np.mean(alone.predict(X) == y) < 0.9


@pytest.mark.parametrize("count", [20, 200])
def test_clusters_that_are_not_the_classes_do_no_harm(count):
    X = blobs(400, 400)[0]
    y = (X[:, 2] > 0).astype(int)
    labels = few(y, count)
    alone = quick(max_iter=4).fit(X[labels != -1], y[labels != -1])
    together = quick(max_iter=4).fit(X, labels)
    errors = [np.mean(model.predict(X) != y) for model in (together, alone)]
    assert errors[0] <= min(errors[1] + 0.02, 0.1)


def test_many_labels_find_the_one_learner_that_suits(rng):
    # Neighbours follow these spirals, which no kernel or Student-t here can.
    y, turn = np.arange(3000) % 2, np.sqrt(rng.uniform(9, 900, 3000))
    arms = turn * np.exp(1j * (turn + np.pi * y))
    X = np.c_[arms.real, arms.imag] + rng.normal(scale=0.35, size=(3000, 2))
    guesses = guess_classes(make_views(X, np.zeros(2, int)), few(y, 150), 2, rng)
    assert np.mean(guesses.shares.argmax(axis=1) == y) > 0.98
    assert guesses.doubt < 0.1


@pytest.mark.slow
def test_a_model_of_the_labelled_rows_amends_a_doubtful_vote(rng):
    # Columns of noise hide the band from anything that uses distances.
    X = rng.uniform(-1, 1, size=(1200, 18))
    y = (np.abs(X[:, 0]) > 0.5).astype(int)
    labels, model = few(y, 60), DDMMixture(n_members=1, random_state=0)
    alone = model.fit(X[labels != -1], y[labels != -1]).predict(X)
    together = model.fit(X, labels).predict(X)
    assert np.mean(together == y) > max(np.mean(alone == y) - 0.02, 0.8)


def test_smoothing_averages_neighbours_and_counts_copies_once():
    graph = Graph(np.array([[0, 1, 3], [1, 0, 0], [3, 0, 0.0]]), np.array([0, 1, 2, 2]))
    values = np.c_[[8.0, 4, 0, 2]]
    assert_allclose(graph.smooth(values, 1).ravel(), [1.75, 8, 8, 8])
    assert_allclose(graph.smooth(values, 2).ravel(), [8, 1.75, 1.75, 1.75])


def test_matches_the_true_mixture(model):
    X = overlapping(1000, seed=1)[0]
    assert_allclose(model.weights_, [0.7, 0.3], atol=0.06)
    assert np.abs(model.predict_proba(X) - softmax(true_joint(X), axis=1)).mean() < 0.05
    divergence = logsumexp(true_joint(X), axis=1).mean() - model.score(X)
    assert abs(divergence) < 0.05


def test_clusters_match_the_true_mixture():
    X = overlapping(1500)[0]
    model = quick(n_components=2, max_iter=8).fit(X)
    probabilities = model.predict_proba(X)[:, np.argsort(-model.weights_)]
    assert np.abs(probabilities - softmax(true_joint(X), axis=1)).mean() < 0.02


def test_the_density_integrates_to_one(model):
    grid = np.linspace(-30, 30, 6001)
    total = trapezoid(np.exp(model.score_samples(grid[:, None])), grid)
    assert total == pytest.approx(1, abs=1e-3)


def test_score_is_joint_for_labelled_rows_and_marginal_for_others(model):
    X, y = np.array([[1.0], [2.0], [3.0]]), [1, -1, 0]
    marginal = model.score_samples(X)
    expected = marginal + np.log(model.predict_proba(X)[[0, 1, 2], y]) * [1, 0, 1]
    assert model.score(X, y) == pytest.approx(expected.mean())
    assert model.score(X, y, [1, 1, 0]) == pytest.approx(expected[:2].mean())
    assert model.score(X) == model.score(X, [-1] * 3) == pytest.approx(marginal.mean())
    with pytest.raises(ValueError, match="label 5, which is not in classes_"):
        model.score(X, [0, 5, -1])


def test_samples_follow_their_labels(model):
    X, labels = model.sample(4000, random_state=0)
    assert labels.mean() == pytest.approx(model.weights_[1], abs=0.03)
    assert_allclose([X[labels == k].mean() for k in (0, 1)], [0, 4], atol=0.3)
    assert_array_equal(model.sample(4000, random_state=0)[0], X)
    assert not np.array_equal(model.sample(7)[0], model.sample(7)[0])


def test_probabilities_sum_to_one_far_out_and_are_the_weights_without_cells(model):
    probabilities = model.predict_proba([[1e20], [-1e30], [np.nan]])
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_allclose(probabilities[2], model.weights_)


def noisy(n_rows, seed, shift=1.6):
    """Draw two classes that differ in one of 12 columns, and their true log odds."""
    random = np.random.default_rng(seed)
    y, X = random.integers(2, size=n_rows), random.normal(size=(n_rows, 12))
    X[:, 0] += shift * (y - 0.5)
    return X, y, shift * X[:, 0]


@pytest.mark.parametrize(("n_rows", "count"), [(600, 20), (600, 100), (40, 40)])
@pytest.mark.slow
def test_probabilities_expect_about_the_errors_that_are_made(n_rows, count):
    (X, y, _), (fresh, truth, _) = noisy(n_rows, 0), noisy(3000, 1)
    softened, plain = (
        DDMMixture(n_members=1, temperature=temperature, random_state=0)
        .fit(X, few(y, count))
        .predict_proba(fresh)
        for temperature in ("auto", 1)
    )
    assert_array_equal(softened.argmax(axis=1), plain.argmax(axis=1))
    error = np.mean(softened.argmax(axis=1) != truth)
    assert 1 - softened.max(axis=1).mean() == pytest.approx(error, abs=0.1)
    assert log_loss(truth, softened) < min(log_loss(truth, plain), np.log(2))


@pytest.mark.parametrize("foreign_weight", ["auto", 0])
def test_with_many_labels_probabilities_match_the_truth(foreign_weight):
    (X, y, _), (fresh, _, odds) = noisy(3000, 0), noisy(1000, 1)
    model = DDMMixture(n_members=1, foreign_weight=foreign_weight, random_state=0)
    probabilities = model.fit(X, y).predict_proba(fresh)
    assert np.abs(probabilities[:, 1] - expit(odds)).mean() < 0.1


@pytest.mark.parametrize("count", [1, 5])
def test_classes_with_a_clean_gap_stay_certain(count):
    X, y = blobs(100, 100)
    assert quick().fit(X, few(y, count)).predict_proba(X)[range(200), y].min() > 0.99


def test_rows_without_cells_neither_bridge_nor_weigh_the_classes():
    X, y = blobs(60, 60, n_columns=2)
    labels, gappy = few(y, 3), X / 2 + np.random.default_rng(0).normal(size=X.shape) / 2
    fresh = gappy.copy()
    gappy[[np.argmax(y == 0), np.argmax(y == 1), *range(80, 120)]] = np.nan
    model = quick().fit(gappy, labels)
    assert model.predict_proba(fresh)[range(120), y].min() > 0.8
    assert model.weights_[1] == pytest.approx(y[:80].mean(), abs=0.03)


def test_a_class_whose_only_label_has_no_cell_is_kept():
    X, y = blobs(30, 30)
    X[0], labels = np.nan, np.r_[2, few(y[1:], 3)]
    assert_array_equal(quick().fit(X, labels).transduction_, np.r_[2, y[1:]])


def test_weights_that_leave_one_class_are_named():
    X, y = blobs(10, 10)
    with pytest.raises(ValueError, match="sample_weight leaves only one class, 1,"):
        quick().fit(X, y, sample_weight=y)


def test_softening_sums_components_and_spares_rows_that_say_little():
    scores = np.log([[1, 1, 1], [1e-30, 1e-30, 1]])
    beliefs = Beliefs.of(scores, np.array([0.5, 0.4, 0.1]), np.array([0, 0, 1]))
    assert_allclose(np.exp(beliefs.softened(1)), [[0.9, 0.1], [9e-30, 1]])
    silent, loud = beliefs.softened(10)
    assert_allclose(np.exp(silent), [0.9, 0.1])
    kept = np.log(9) / np.log(9e30)
    assert loud[0] - loud[1] == pytest.approx(np.log(9e-30) * (kept + (1 - kept) / 10))


def test_the_temperature_meets_an_error_rate_within_its_limits():
    beliefs = Beliefs.of(np.array([[6.0, 0], [0, 1]]), np.full(2, 0.5), np.arange(2))
    first = np.array([1.0, 0])
    assert beliefs.temperature_for(expit(-2), first, 20) == pytest.approx(3, rel=1e-4)
    assert beliefs.temperature_for(0.0, first, 20) == 1
    assert beliefs.temperature_for(0.5, first, 20) == 20


def test_the_temperature_is_as_the_guide_states():
    X, y, _ = noisy(400, 0, shift=0)
    assert quick(n_components=2).fit(X).temperature_ == 1
    labelled = few(y, 8) != -1
    assert quick().fit(X[labelled], y[labelled]).temperature_ == pytest.approx(3 * 2)
    # Labels that are pure chance still leave the rows ranked.
    assert 10 < quick().fit(X, few(y, 8)).temperature_ <= 10 * 3


def test_the_temperature_follows_the_rows_that_weigh():
    X, y, _ = noisy(600, 0)
    labels, far = few(y, 40), np.abs(X[:, 0]) > 1.3
    near_rows, far_rows = (
        quick().fit(X, labels, np.where(heavy | (labels != -1), 1, 0.01)).temperature_
        for heavy in (~far, far)
    )
    assert far_rows > near_rows


def test_warm_start_finds_the_temperature_afresh():
    X, y, _ = noisy(400, 0)
    model = quick(warm_start=True, temperature=500).fit(X, few(y, 2))
    assert model.temperature_ == 500
    model.set_params(temperature="auto").fit(X, labels := few(y, 60))
    cold = quick().fit(X, labels).temperature_
    assert cold / 2 < model.temperature_ < cold * 2


def test_scorers_of_two_classes_take_the_second_column():
    X, y, _ = noisy(300, 0)
    trees = np.array(["elm", "oak"])[y]
    model = make_pipeline(quick()).fit(X, few(trees, 10))
    expected = roc_auc_score(y, model.predict_proba(X)[:, 1])
    assert get_scorer("roc_auc")(model, X, trees) == expected > 0.6


def test_transduction_keeps_given_labels_and_predicts_the_rest():
    X, y = blobs(100, 100)
    labels = few(y, 10)
    wrong = np.flatnonzero(labels == 0)[0]
    labels[wrong] = 1
    model = quick().fit(X, labels)
    assert_array_equal(model.transduction_, np.where(labels == -1, y, labels))


def test_text_labels_mix_with_the_number():
    X, y = blobs(40, 40)
    trees = np.array(["oak", "elm"])[y]
    model = quick().fit(X, few(trees, 3))
    assert model.classes_.tolist() == model.component_labels_.tolist() == ["elm", "oak"]
    assert_array_equal(model.predict(X), trees)
    assert set(model.sample(50)[1]) == {"oak", "elm"}
    with pytest.raises(ValueError, match=r"text '-1'.*dtype=object"):
        model.fit(X, few(trees, 3).tolist())
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([-1, 1] * 10, "only one class, 1.*marks an unlabelled row"),
        ([0, 1, np.nan, 1] * 5, "NaN"),
        (np.array(["a", "b", None, -1] * 5, object), "missing labels"),
        (["a", "b", "", ""] * 5, "empty text"),
        (np.linspace(0, 1, 20), "Unknown label type"),
        ([0, 1], "inconsistent"),
    ],
)
def test_bad_labels_are_explained(y, message):
    with pytest.raises(ValueError, match=message):
        quick().fit(blobs(10, 10)[0], y)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_components", 0),
        ("n_components", 21),
        ("n_init", 1.5),
        ("max_em_iter", 0),
        ("tol", -1),
        ("anchor", 1.1),
        ("foreign_weight", np.nan),
        ("unlabelled_weight", 0),
        ("temperature", 0),
        ("temperature", "hot"),
    ],
)
def test_bad_parameters_are_named(name, value):
    with pytest.raises(ValueError, match=name):
        quick(**{name: value}).fit(blobs(10, 10)[0])


def test_without_any_label_it_clusters():
    X, y = blobs(40, 40)
    labels = quick(n_components=2).fit_predict(X, np.full(80, -1))
    assert adjusted_rand_score(y, labels) == 1


@pytest.mark.parametrize("count", [10, 200])
def test_spare_components_divide_a_class(count):
    X, blob = blobs(60, 60, 60)
    y = np.array(["outer", "inner", "outer"])[blob]
    labels = np.where(few(blob, count) == -1, -1, y.astype(object))
    model = quick(n_components=3).fit(X, labels)
    assert model.component_labels_.tolist() == ["inner", "outer", "outer"]
    assert_allclose(model.weights_, 1 / 3, atol=0.02)
    assert model.predict_proba(X).shape == (180, 2)
    assert_array_equal(model.predict(X), y)


@pytest.mark.parametrize("sizes", [(200, 200, 1), (6, 5, 1)])
def test_a_lone_label_makes_a_class(sizes):
    X, y = blobs(*sizes)
    model = quick().fit(X, few(y, 3))
    assert model.predict_proba(X).shape == (len(X), 3)
    assert_array_equal(model.predict(X), y)


def test_every_attribute_describes_the_best_restart():
    X = np.random.default_rng(0).uniform(size=(150, 2))
    models = [quick(n_components=5, n_init=n).fit(X) for n in (1, 4)]
    assert models[1].score(X) > models[0].score(X)
    for model in models:
        assert model.objective_[-1] == pytest.approx(model.score(X))
        assert model.objective_.shape == (model.n_em_iter_,)
        assert model.train_score_.shape == (model.n_iter_,)
    parallel = quick(n_components=5, n_init=4, n_jobs=2)
    assert_array_equal(parallel.fit_predict(X), models[1].predict(X))
    assert_allclose(parallel.weights_, models[1].weights_)


def test_plain_em_climbs_and_warns_when_it_is_cut_short():
    X, y = overlapping(600)
    plain = quick(anchor=0, foreign_weight=0, tol=0, max_em_iter=3, max_iter=8)
    with pytest.warns(ConvergenceWarning, match="max_em_iter=3"):
        plain.set_params(validation_fraction=0, temperature=1)
        plain.fit(X, labels := few(y, 3))
    assert plain.n_em_iter_ == 3 and not plain.converged_
    assert plain.objective_[-1] == pytest.approx(plain.score(X, labels))
    assert plain.objective_[-1] > plain.objective_[0]


def test_a_collapsed_component_is_reported():
    X = np.repeat([[0.0, 1], [5, 3]], 30, axis=0)
    with pytest.warns(ConvergenceWarning, match=r"Components \[2\] collapsed"):
        model = quick(n_components=3).fit(X)
    assert not model.converged_
    assert_allclose(model.weights_, [0.5, 0.5, 0], atol=1e-3)


def test_rows_of_zero_weight_vanish_with_their_labels():
    X, y = blobs(60, 60, 60)
    weights = np.array([3.0, 0, 1])[y]
    model = quick().fit(X, few(y, 5), sample_weight=weights)
    assert model.classes_.tolist() == [0, 2]
    assert_allclose(model.weights_, [0.75, 0.25], atol=0.01)
    assert_array_equal(model.transduction_[y != 1], y[y != 1])
    assert np.mean(np.abs(model.sample(500, random_state=0)[0][:, 0] - 10) < 3) < 0.03


def test_weights_act_like_repeats_on_clusters():
    X, y = blobs(100, 100, 100)
    model = quick(n_components=2).fit(X, sample_weight=np.array([1, 3, 1e-9])[y])
    assert adjusted_rand_score(y[y < 2], model.predict(X[y < 2])) == 1
    assert_allclose(np.sort(model.weights_), [0.25, 0.75], atol=0.01)


def test_one_heavy_row_leaves_the_other_rows_their_say():
    X, y = SHAPES["moons"]
    model = DDMMixture(n_components=2, random_state=0)
    model.fit(X, sample_weight=np.r_[100, np.ones(399)])
    assert adjusted_rand_score(y, model.predict(X)) > 0.8


def test_light_rows_do_not_claim_a_cluster_of_their_own():
    X, y = blobs(100, 100, 100)
    X[y == 2] += 10
    model = quick(n_components=2).fit(X, sample_weight=np.array([1, 1, 0.03])[y])
    assert adjusted_rand_score(y[y < 2], model.predict(X[y < 2])) == 1


def test_labels_of_slight_weight_have_no_say():
    X, y = blobs(100, 100)
    labels = few(y, 10)
    wrong = np.flatnonzero(labels == -1)[:40:2]
    labels[wrong] = 1 - y[wrong]
    weights = np.where(np.isin(np.arange(200), wrong), 1e-4, 1)
    assert_array_equal(quick().fit(X, labels, weights).predict(X), y)


def test_copies_of_labelled_rows_make_it_no_surer():
    X, y, _ = noisy(200, 0)
    labels = few(y, 10)
    once = quick().fit(X, labels).temperature_
    assert quick().fit(X.repeat(4, axis=0), labels.repeat(4)).temperature_ > once / 2


@pytest.mark.parametrize("n_components", [3, 5])
@pytest.mark.slow
def test_warm_start_follows_changed_labels(n_components):
    X, y = blobs(60, 60, 60)
    model = DDMMixture(n_components=n_components, warm_start=True, random_state=0)
    model.fit(X, few(y, 6)).fit(X, few((y + 1) % 3, 6))
    assert np.mean(model.predict(X) == (y + 1) % 3) > 0.97


@pytest.mark.slow
def test_warm_start_takes_two_labels_that_correct_one_cluster():
    X, cluster = make_blobs(600, 4, centers=10, center_box=(-20, 20), random_state=0)
    labels = np.where((np.arange(600) < 44) & (cluster < 9), cluster % 2, -1)
    model = DDMMixture(n_members=1, warm_start=True, random_state=0).fit(X, labels)
    last = np.flatnonzero(cluster == 9)
    labels[last[:2]] = other = 1 - np.bincount(model.predict(X[last])).argmax()
    assert np.mean(model.fit(X, labels).predict(X[last]) == other) > 0.9


@pytest.mark.parametrize("n_missed", [0, 1])
@pytest.mark.slow
def test_warm_start_keeps_what_a_couple_of_labels_could_not_teach(n_missed):
    (X, y, _), (later, truth, _) = noisy(400, 0, shift=3), noisy(400, 1, shift=3)
    model = DDMMixture(n_members=1, warm_start=True, random_state=0).fit(X, few(y, 60))
    right = model.predict(later) == truth
    labels = few(np.where(right, truth, -1), 1 + n_missed)
    missed = np.flatnonzero(~right)[:n_missed]
    labels[missed] = truth[missed]
    model.fit(later, labels)
    # Bayes' rule errs on 6.7%.
    assert np.mean(model.predict(later) != truth) < 0.13


@pytest.mark.parametrize("counts", [(1, 20), (3, 40)])
@pytest.mark.parametrize("share", [0.5, 0.06])
def test_the_rows_tell_whether_a_seldom_labelled_class_is_rare(counts, share):
    errors = []
    for random in map(np.random.default_rng, range(5)):
        y = (random.random(400) > share).astype(int)
        X, labels = random.normal(size=(400, 4)) + 2 * y[:, None], np.full(400, -1)
        for label, count in enumerate(counts):
            labels[np.flatnonzero(y == label)[:count]] = label
        guess = guess_classes(make_views(X, np.zeros(4, int)), labels, 2, random)
        errors.append(np.mean(guess.shares.argmax(axis=1) != y))
    # Bayes' rule errs on 2.3% of equal classes.
    assert np.mean(errors) < min(0.1, share)


def test_unlabelled_weight_shifts_the_shares_to_the_labelled_rows():
    X, y = blobs(190, 30)
    model = quick(unlabelled_weight=0.1).fit(X, few(y, 10))
    assert_allclose(model.weights_, [28 / 40, 12 / 40], atol=0.01)


@pytest.mark.parametrize("labelled", [False, True])
def test_units_and_constant_columns_do_not_matter(labelled):
    X, y = make_blobs(200, 3, cluster_std=3, random_state=0)
    y = few(y, 5) if labelled else None
    X = np.c_[X, np.full(200, 7.0)]
    other = X * [1e-6, 1e8, 1, 1] + [0, 0, 1.7e9, 0]
    first, second = (quick(n_components=3).fit(rows, y) for rows in (X, other))
    assert_allclose(first.predict_proba(X), second.predict_proba(other), atol=1e-3)


def test_an_extreme_cell_sets_no_scale():
    X, y = blobs(150, 150)
    X[0, :2] = 1e8
    assert adjusted_rand_score(y, quick(n_components=2).fit_predict(X)) > 0.95


def test_copies_of_rows_make_no_islands():
    X, y = (np.repeat(a[:200], 20, axis=0) for a in SHAPES["rings"])
    model = quick(n_components=2, max_iter=10, width=32)
    assert adjusted_rand_score(y, model.fit_predict(X)) > 0.9


@pytest.mark.parametrize("labelled", [False, True])
def test_a_large_table_is_started_on_a_sample(monkeypatch, labelled):
    monkeypatch.setattr(start, "_MAX_ROWS", 300)
    sizes, link = [], Graph.of

    def counted(points, *arguments, **keywords):
        sizes.append(len(points))
        return link(points, *arguments, **keywords)

    monkeypatch.setattr(Graph, "of", counted)
    X, y = blobs(2000, 700, 300)
    X[::7, 0] = np.nan
    model = quick(n_components=3).fit(X + 1e9, few(y, 2) if labelled else None)
    assert adjusted_rand_score(y, model.predict(X + 1e9)) > 0.99
    assert 0 < max(sizes) <= 306


def test_a_wide_table_is_clustered():
    X, y = make_blobs(60, 80, centers=2, random_state=0)
    assert adjusted_rand_score(y, quick(n_components=2).fit_predict(X)) == 1


def test_max_time_covers_all_restarts():
    X, y = blobs(3000, 3000)
    model = DDMMixture(n_components=2, n_init=3, max_time=1.5, random_state=0)
    began = time.process_time()
    model.fit(X)
    assert time.process_time() - began < 2.5
    assert adjusted_rand_score(y, model.predict(X)) > 0.95


@pytest.mark.parametrize("labelled", [False, True])
def test_a_short_max_time_limits_runs_and_scoring(monkeypatch, labelled):
    # On this clock only scoring takes time: ten seconds for the whole table.
    scored, class_scores = [], Orders.class_scores

    def counted(model, values, dtype):
        scored.append(len(values))
        return class_scores(model, values, dtype)

    monkeypatch.setattr(Orders, "class_scores", counted)
    monkeypatch.setattr(time, "time", lambda: sum(scored) / 2000)
    X, y = blobs(12_000, 8000)
    frame = pd.DataFrame(X, columns=list("abc"))
    model = quick(n_components=2, n_init=8, max_time=3)
    model.fit(frame, few(y, 10) if labelled else None)
    assert time.time() <= 3
    assert adjusted_rand_score(y, model.predict(frame)) > 0.99
    assert not labelled or np.mean(model.transduction_ == y) > 0.99


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("labelled", [False, True])
def test_frames_with_gaps_and_categories(library, labelled, rng):
    X, y = blobs(120, 80)
    X[rng.random(X.shape) < 0.1] = np.nan
    kinds = np.array(["fern", "moss"], object)[y]
    kinds[::9] = None
    frame = library.DataFrame(
        {"a": X[:, 0], "b": X[:, 1], "kind": kinds.tolist(), "wet": X[:, 2] > 0}
    )
    model = quick(n_components=2, max_iter=6).fit(
        frame, few(y, 3) if labelled else None
    )
    assert adjusted_rand_score(y, model.predict(frame)) > 0.95
    rows, labels = model.sample(200, random_state=0)
    assert type(rows) is type(frame) and list(rows.dtypes) == list(frame.dtypes)
    assert adjusted_rand_score(labels, rows["kind"].to_list()) > 0.8


def test_weak_flags_cluster_about_as_well_as_their_true_rates_allow(rng):
    y, rates = rng.integers(3, size=600), rng.choice([0.2, 0.8], (3, 14))
    X = (rng.random((600, 14)) < rates[y]).astype(float)
    bayes = (X @ np.log(rates.T) + (1 - X) @ np.log1p(-rates.T)).argmax(1)
    found = adjusted_rand_score(y, quick(n_components=3).fit_predict(X))
    assert found > adjusted_rand_score(y, bayes) - 0.08


@pytest.mark.parametrize("n_levels", [2, 4])
def test_an_idle_one_hot_category_does_not_decide_the_clusters(n_levels, rng):
    y = rng.integers(3, size=400)
    numbers = 5 * np.eye(3, 2)[y] + rng.normal(size=(400, 2))
    X = np.c_[numbers, np.eye(n_levels)[rng.integers(n_levels, size=400)]]
    assert adjusted_rand_score(y, quick(n_components=3).fit_predict(X)) > 0.9


def test_idle_flags_leave_long_thin_clusters_whole(rng):
    y, along = rng.integers(2, size=600), 3 * rng.normal(size=600)
    across = along + 2.5 * y + 0.4 * rng.normal(size=600)
    X = np.c_[along, across, rng.random((600, 3)) < 0.5]
    assert adjusted_rand_score(y, quick(n_components=2).fit_predict(X)) > 0.9


def test_categories_alone_are_clustered(rng):
    y = rng.integers(2, size=300)
    cells = np.where(
        rng.random((300, 8)) < 0.85, y[:, None], rng.integers(4, size=(300, 8))
    )
    frame = pd.DataFrame(np.array(list("wxyz"))[cells])
    assert adjusted_rand_score(y, quick(n_components=2).fit_predict(frame)) > 0.9


def test_the_dense_bijection_clusters():
    X, y = blobs(100, 100)
    model = quick(n_components=2, bijection="dense")
    assert adjusted_rand_score(y, model.fit_predict(X)) == 1


def test_small_tables_with_labels_average_the_densities_of_column_orders():
    X, y = blobs(60, 40)
    assert quick(n_components=2).fit(X).n_orders_ == 1
    model = quick(warm_start=True).fit(X, few(y, 5))
    model = pickle.loads(pickle.dumps(model)).fit(X, few(y, 6))
    each = [m.class_scores(X, torch.float64) for m in model._orders.models]
    assert len(each) == model.n_orders_ == 3
    assert np.ptp(each, axis=0).mean() > 0.01
    joint = logsumexp(each, axis=0, b=1 / 3) + np.log(model.weights_)
    assert_allclose(model.score_samples(X), logsumexp(joint, axis=1))
    assert_array_equal(model.predict(X), joint.argmax(axis=1))


def test_warm_start_keeps_the_components():
    X, y = blobs(60, 30, 10)
    model = quick(n_components=3, warm_start=True)
    labels = model.fit_predict(X)
    assert_array_equal(model.set_params(random_state=1).fit_predict(X), labels)
    with pytest.raises(ValueError, match="warm_start needs"):
        model.fit(X, y)
    assert_array_equal(model.predict(X), labels)


def test_a_seed_fixes_the_model_and_global_generators_are_untouched():
    X, y = blobs(50, 50)
    before = np.random.get_state()[1].copy(), np.random.get_state()[2]
    torch_before = torch.get_rng_state()
    for labels in (None, few(y, 3)):
        first, second = (quick(n_components=3).fit(X, labels) for _ in range(2))
        assert_array_equal(first.score_samples(X), second.score_samples(X))
    np.testing.assert_equal(np.random.get_state()[1:3], before)
    assert torch.equal(torch.get_rng_state(), torch_before)


def test_saved_state_is_plain_and_scores_the_same(model, tmp_path):
    X = overlapping(20)[0]
    saved = pickle.dumps(model)
    assert saved.count(b"skddm.") == 1 and b"torch" not in saved
    joblib.dump(model, tmp_path / "model")
    for loaded in (pickle.loads(saved), joblib.load(tmp_path / "model", mmap_mode="r")):
        assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
        assert loaded.score(X, [0, -1] * 10) == model.score(X, [0, -1] * 10)
