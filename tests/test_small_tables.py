"""What a few rows tell clearly is learned, whatever other columns stand beside it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.integrate import trapezoid
from sklearn.datasets import load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import log_loss

from skddm import DDMClassifier, DDMDensity, DDMImputer
from skddm._core.gaussian import WIDE

MEANS = pd.Series([4, -6, 9, 0, -3, 7, -9, 2], list("abcdefgh"))


def grouped(n_rows, seed=0):
    """A number whose mean follows a category in no order, among idle columns."""
    rng = np.random.default_rng(seed)
    group = rng.choice(MEANS.index, n_rows)
    idle = {f"idle{k}": rng.choice(list("stuvwxyz"), n_rows) for k in range(6)}
    y = MEANS[group].to_numpy() + rng.normal(size=n_rows)
    return pd.DataFrame({"x": rng.normal(size=n_rows), "group": group, "y": y} | idle)


@pytest.fixture(scope="module")
def density():
    return DDMDensity(random_state=0).fit(grouped(200))


def test_each_level_has_its_mean_in_scores_and_in_samples(density):
    fresh = grouped(1000, seed=1)
    truth = stats.norm.logpdf(fresh.y - MEANS[fresh.group].to_numpy()).mean()
    assert abs(density.score_features(fresh)[:, 2].mean() - truth) < 0.15
    drawn = density.sample(4000, random_state=0)
    assert_allclose(drawn.groupby("group").y.median(), MEANS, atol=0.7)


@pytest.mark.parametrize("group", ["a", "g", "unseen", None])
def test_a_number_integrates_to_one_given_any_level(density, group):
    y = np.sinh(np.linspace(-6, 6, 3001))
    rows = grouped(1).loc[[0] * len(y)].assign(group=group, y=y)
    assert_allclose(trapezoid(np.exp(density.score_features(rows)[:, 2]), y), 1, 1e-3)


def test_without_its_level_a_number_has_its_whole_spread(density):
    fresh = grouped(1000, seed=1).assign(group=None)
    normal = stats.norm.logpdf(fresh.y, fresh.y.mean(), fresh.y.std()).mean()
    assert density.score_features(fresh)[:, 2].mean() > normal - 0.1


def test_rows_with_levels_return_from_their_latents(density):
    fresh = grouped(50, seed=1)
    back = density.inverse_transform(density.transform(fresh))
    pd.testing.assert_frame_equal(back, fresh, atol=1e-6)


@pytest.mark.parametrize("step", [1, -1])
def test_a_gap_gets_its_levels_mean_on_either_side_of_it(step):
    train, fresh = grouped(400).iloc[:, ::step], grouped(100, seed=1).iloc[:, ::step]
    train.loc[::10, "group"] = None
    filled = DDMImputer(random_state=0).fit(train).transform(fresh.assign(y=np.nan))
    # The means spread by 6, and a level's rows by 1.
    assert np.std(filled.y - MEANS[fresh.group].to_numpy()) < 1


def test_the_commonest_of_very_many_levels_have_their_means(rng):
    means, shares = rng.normal(0, 5, 150), 1 / np.arange(1, 151)
    codes = rng.choice(150, 1500, p=shares / shares.sum())
    X = np.c_[codes, means[codes] + rng.normal(size=1500)]
    model = DDMImputer(categorical_features=[0], random_state=0).fit(X)
    filled = model.transform(np.c_[:20, np.full(20, np.nan)])
    assert_allclose(filled[:, 1], means[:20], atol=1)


def test_many_levels_leave_rows_with_gaps_their_exact_start(rng):
    codes, common = rng.integers(50, size=1500), rng.normal(size=(1500, 1))
    numbers = (
        3 * rng.normal(size=(50, 20))[codes] + common + rng.normal(size=(1500, 20))
    )
    X = np.c_[codes, numbers]
    model = DDMDensity(categorical_features=[0], random_state=0).fit(X[:1000])
    assert 60 < model._model.bijection.gaussians.mean.shape[2] <= WIDE


def test_a_classifier_with_levels_scores_a_lone_row_as_in_a_batch(rng):
    X, labels = grouped(600), rng.integers(2, size=600)
    X["y"] += 3 * labels
    model = DDMClassifier(random_state=0).fit(X[:200], labels[:200])
    # Bayes' rule errs on 6.7%.
    assert model.score(X[200:], labels[200:]) > 0.89
    batch = model.predict_joint_log_proba(X)
    assert_allclose(model.predict_joint_log_proba(X[:2]), batch[:2], atol=1e-8)


def test_a_last_category_is_learned_while_the_numbers_overfit():
    table = load_wine(as_frame=True).frame.astype({"target": str})
    train, fresh = np.split(np.random.default_rng(0).permutation(len(table)), [118])
    model = DDMDensity(random_state=0).fit(table.iloc[train])
    # The classes' shares alone score -1.1.
    assert model.score_features(table.iloc[fresh])[:, -1].mean() > -0.3


def test_a_curve_is_learned_among_columns_of_noise(rng):
    X = rng.normal(size=(2500, 14))
    X[:, -1] = X[:, 0] ** 2 + 0.3 * X[:, -1]
    scores = DDMDensity(random_state=0).fit(X[:500]).score_features(X[500:]).mean(0)
    assert scores[-1] > -stats.norm(scale=0.3).entropy() - 0.6
    assert scores[:-1].mean() > -stats.norm.entropy() - 0.025


def test_a_first_column_keeps_what_it_learned_of_later_ones(rng):
    x = rng.normal(size=3000)
    X = np.c_[x, x**2 + 0.1 * rng.normal(size=3000)]
    for seed in range(2):
        model = DDMDensity(random_state=seed).fit(X[:1000])
        # Given its square, x lies near one of two points; alone it scores -1.42.
        assert model.score_samples(X[1000:], given=[1]).mean() > -0.4


@pytest.mark.parametrize("n_factors", [0, 3])
def test_gaps_do_not_turn_chance_into_correlations(n_factors, rng):
    loadings = rng.normal(size=(n_factors, 20))
    truth = stats.multivariate_normal(cov=np.eye(20) + loadings.T @ loadings, seed=rng)
    X, fresh = truth.rvs(60), truth.rvs(300)
    X[rng.random(X.shape) < 0.3] = np.nan
    model = DDMDensity(width=8, random_state=0).fit(X)
    assert model.score(fresh) > truth.logpdf(fresh).mean() - 2 - n_factors


@pytest.mark.filterwarnings("ignore:max_iter")
def test_a_wide_short_table_gets_probabilities_as_sure_as_its_labels(rng):
    y, factors = np.arange(700) % 2, rng.normal(size=(700, 20))
    X = factors @ rng.normal(size=(20, 130)) + rng.normal(size=(700, 130))
    X += 0.5 * y[:, None]
    model = DDMClassifier(n_orders=1, max_iter=1, random_state=0).fit(X[:100], y[:100])
    chances = model.predict_proba(X[100:])
    assert log_loss(y[100:], chances) < 0.25
    assert abs(chances.max(1).mean() - model.score(X[100:], y[100:])) < 0.06


def test_gaussian_classes_are_not_blurred_by_training(rng):
    y, centres = rng.choice(3, 2500, p=[0.8, 0.15, 0.05]), rng.normal(size=(3, 12)) / 2
    X = centres[y] + rng.normal(size=(2500, 12))
    model = DDMClassifier(n_orders=1, random_state=0).fit(X[:500], y[:500])
    peer = LinearDiscriminantAnalysis().fit(X[:500], y[:500])
    ours, theirs = (log_loss(y[500:], m.predict_proba(X[500:])) for m in (model, peer))
    truth = stats.norm.logpdf(X - centres[y]).sum(1) + np.log(model.class_prior_[y])
    joint = model.predict_joint_log_proba(X)[np.arange(2500), y]
    assert ours < 1.03 * theirs
    assert np.mean(truth[500:] - joint[500:]) < 0.15


@pytest.mark.filterwarnings("ignore:max_iter")
def test_three_rows_a_class_give_confident_probabilities(rng):
    y = np.arange(460) % 20
    X = rng.normal(size=(20, 20))[y] + rng.normal(size=(460, 20))
    model = DDMClassifier(n_orders=1, max_iter=1, random_state=0).fit(X[:60], y[:60])
    confidence = model.predict_proba(X[60:]).max(1).mean()
    assert abs(confidence - model.score(X[60:], y[60:])) < 0.15
