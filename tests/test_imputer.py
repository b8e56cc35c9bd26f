import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from skddm import DDMImputer

NAN = np.nan
COVARIANCE = np.array([[1, 0.8, 0.5], [0.8, 1, 0.6], [0.5, 0.6, 1]])
QUICK = {"n_members": 1, "width": 8, "depth": 0, "max_iter": 1, "n_draws": 4}


def gaussian(n_rows, seed):
    return np.random.default_rng(seed).multivariate_normal([0] * 3, COVARIANCE, n_rows)


def with_gaps(X, share=0.25):
    return np.where(np.random.default_rng(1).random(X.shape) < share, NAN, X)


def variant(imputer, **parameters):
    return pickle.loads(pickle.dumps(imputer)).set_params(**parameters)


@pytest.fixture(scope="module")
def imputer():
    return DDMImputer(random_state=0).fit(with_gaps(gaussian(4000, 0)))


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    age = rng.integers(2, 60, 600)
    return pd.DataFrame(
        {
            "age": pd.array(age, "Int64"),
            "group": pd.Categorical(np.where(age < 18, "child", "adult")),
            "town": rng.choice(["Ayr", "Ely"], 600, p=[0.85, 0.15]),
            "height": (np.minimum(age, 18) * 5 + rng.normal(85, 4, 600)).astype("f4"),
            "born": pd.to_datetime("2020-01-01") - pd.to_timedelta(age * 365, "D"),
        },
        index=np.arange(600)[::-1] * 2,
    )


@pytest.fixture(scope="module")
def people_imputer(people):
    return DDMImputer(random_state=0).fit(people)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks([DDMImputer(**QUICK)])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_gaps_get_the_conditional_mean_of_a_gaussian(imputer):
    X = with_gaps(gaussian(300, 2))
    truth = X.copy()
    for row in truth:
        gap = np.isnan(row)
        pull = np.linalg.solve(COVARIANCE[~gap][:, ~gap], row[~gap])
        row[gap] = COVARIANCE[gap][:, ~gap] @ pull
    filled, gap = imputer.transform(X), np.isnan(X)
    assert np.abs(filled - truth)[gap].mean() < 0.08
    np.testing.assert_array_equal(filled[~gap], X[~gap])


def test_a_curved_relation_is_followed_in_both_orders(rng):
    x = rng.uniform(-2, 2, 1000)
    X = np.c_[x**2, x, np.abs(x)] + rng.normal(0, 0.1, (1000, 3))
    imputer = DDMImputer(random_state=0).fit(X)
    filled = imputer.transform([[NAN, v, NAN] for v in (-1.5, 0, 1)])
    np.testing.assert_allclose(filled[:, ::2], [[2.25, 1.5], [0, 0], [1, 1]], atol=0.25)


def test_a_mean_depends_on_no_other_row(imputer, rng):
    X = with_gaps(gaussian(60, 3), 0.5)
    order, filled = rng.permutation(60), imputer.transform(X)
    crowd = np.r_[[[1e30, NAN, NAN]], X[order]]
    np.testing.assert_allclose(imputer.transform(crowd)[1:], filled[order], rtol=1e-7)
    np.testing.assert_allclose(imputer.transform(X[:1]), filled[:1], rtol=1e-7)
    assert np.isfinite(imputer.transform(crowd[:1])).all()
    np.testing.assert_array_equal(variant(imputer).transform(X), filled)


def test_draws_follow_the_conditional_distribution(imputer):
    X = np.tile([NAN, NAN, 1.0], (1500, 1))
    drawn = variant(imputer, sample_posterior=True, n_draws=16).transform(X)
    mean = COVARIANCE[:2, 2]
    covariance = COVARIANCE[:2, :2] - np.outer(mean, mean)
    np.testing.assert_allclose(np.cov(drawn[:, :2].T), covariance, atol=0.12)
    truth = stats.norm(mean[0], np.sqrt(covariance[0, 0]))
    assert stats.kstest(drawn[:, 0], truth.cdf).statistic < 0.07
    assert len(np.unique(drawn[:, 0])) == len(X)


def test_the_seed_at_transform_decides_the_draw(imputer):
    drawer, X = variant(imputer, sample_posterior=True), [[NAN, 0, 0]]
    first = drawer.transform(X)
    assert (drawer.transform(X) == first).all()
    assert drawer.set_params(random_state=1).transform(X)[0, 0] != first[0, 0]


def test_a_frame_keeps_its_index_dtypes_and_observed_cells(people, people_imputer):
    whole = people[:150]
    gaps = np.random.default_rng(0).random(whole.shape) < 0.2
    gappy = whole.mask(gaps)
    filled = people_imputer.transform(gappy)
    assert filled.notna().all(axis=None)
    pd.testing.assert_frame_equal(filled.mask(gaps), gappy)
    assert gappy.isna().sum().sum() == gaps.sum()
    assert (filled.group == whole.group)[gaps[:, 1]].mean() > 0.9
    assert (filled.town == "Ayr")[gaps[:, 2]].mean() > 0.9
    assert (filled.age - whole.age)[gaps[:, 0] & ~gaps[:, 4]].abs().mean() < 1


def test_an_unseen_category_is_kept(people, people_imputer):
    row = people[:1].assign(town="Rye", height=NAN)
    filled = people_imputer.transform(row)
    assert filled.town.item() == "Rye"
    assert abs(filled.height.item() - people.height.iloc[0]) < 15


def test_a_polars_frame_is_filled_as_one(rng):
    x = rng.normal(size=300)
    frame = pl.DataFrame({"x": x, "sign": np.where(x > 0, "plus", "minus")})
    query = pl.DataFrame({"x": [2.0, -2.0, None], "sign": [None, None, "plus"]})
    filled = DDMImputer(random_state=0).fit(frame).transform(query)
    assert filled.schema == frame.schema
    assert filled["sign"].to_list() == ["plus", "minus", "plus"]
    assert filled["x"][2] == pytest.approx(stats.halfnorm.mean(), abs=0.25)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_clusters_give_the_conditional_of_a_mixture(rng):
    centres = np.array([[0, -6, 6], [2, 6, -6], [20, 0, 0], [-20, 6, 6]])
    X = centres[np.arange(600) % 4] + gaussian(600, 0)
    imputer = DDMImputer(random_state=0).fit(X)
    assert imputer.n_clusters_ > 1
    x = np.array([-21, -2, 1, 4, 20, 21])[:, None]
    shares = stats.norm.pdf(x, centres[:, 0])
    means = centres + (x - centres[:, 0])[..., None] * COVARIANCE[0]
    truth = (shares[..., None] * means).sum(1) / shares.sum(1, keepdims=True)
    rows = x * [1, NAN, NAN]
    np.testing.assert_allclose(imputer.transform(rows), truth, atol=0.8)
    drawn = variant(imputer, sample_posterior=True).transform(rows[[2] * 1000])
    assert np.mean(drawn[:, 1] > 0) == pytest.approx(0.5, abs=0.08)


def test_means_are_valid_values(rng):
    X = np.c_[
        rng.poisson(3.2, 800) / 2,
        rng.random(800) < 0.8,
        rng.beta(1, 3, 800),
        np.where(rng.random(800) < 0.5, 0, rng.gamma(16, 0.25, 800)),
    ]
    imputer = DDMImputer(bounds={2: (0, 1)}, random_state=0).fit(X)
    half_count, flag, share, mostly_zero = imputer.transform([[NAN] * 4])[0]
    assert (half_count, flag) == (1.5, 1)
    assert share == pytest.approx(0.25, abs=0.05)
    assert mostly_zero == pytest.approx(2, abs=0.4)


def test_weights_move_the_mean(rng):
    X = np.c_[np.repeat([0, 10, 50], 200), np.zeros(600)] + rng.normal(size=(600, 2))
    imputer = DDMImputer(random_state=0).fit(X, sample_weight=np.repeat([1, 3, 0], 200))
    assert imputer.transform([[NAN, 0]])[0, 0] == pytest.approx(7.5, abs=0.8)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_it_works_in_a_pipeline_with_set_output():
    X = gaussian(100, 0)
    frame = pd.DataFrame(with_gaps(X, 0.1), columns=["a", "b", "c"])
    pipeline = make_pipeline(DDMImputer(**QUICK), LinearRegression())
    pipeline.set_output(transform="polars").fit(frame, X[:, 0])
    assert pipeline[0].transform(frame).columns == ["a", "b", "c"]
    assert pipeline.score(frame, X[:, 0]) > 0.85
    with pytest.raises(ValueError, match="feature names"):
        pipeline[0].transform(frame[["b", "a", "c"]])


@pytest.mark.parametrize(
    "parameter", [{"n_draws": 0}, {"sample_posterior": "yes"}, {"bijection": "dense"}]
)
def test_a_bad_parameter_is_named(parameter):
    imputer = DDMImputer(**parameter)
    with pytest.raises(ValueError, match=next(iter(parameter))):
        imputer.fit(gaussian(20, 0))
    with pytest.raises(NotFittedError):
        imputer.transform(gaussian(20, 0))


def test_a_small_table_on_a_winding_curve_is_filled_from_its_neighbours(rng):
    def curve(n_rows):
        return np.sin(rng.uniform(0, 6, (n_rows, 1)) * np.arange(1, 9) + np.arange(8))

    train, truth = curve(300), curve(100)
    imputer, X = DDMImputer(random_state=0).fit(train), with_gaps(truth, 0.15)
    filled, gap = imputer.transform(X), np.isnan(X)
    # A column's standard deviation is 0.71.
    assert np.median(np.abs(filled - truth)[gap]) < 0.04
    np.testing.assert_array_equal(filled[~gap], X[~gap])
    np.testing.assert_array_equal(variant(imputer).transform(X), filled)
    alone = np.vstack([imputer.transform(row[None]) for row in X[:5]])
    np.testing.assert_allclose(alone, filled[:5], atol=1e-7)
    assert np.isfinite(imputer.transform([[1e300] + [NAN] * 7, [NAN] * 8])).all()


def test_a_number_that_a_category_sets_is_filled_with_its_mean(rng):
    group = rng.integers(4, size=900)
    truth = np.c_[group, rng.normal(size=(900, 3))]
    truth[:, 3] += 4 * group
    imputer = DDMImputer(categorical_features=[0], random_state=0).fit(truth[:600])
    filled = imputer.transform(truth[600:] * [1, 1, 1, NAN])
    assert np.mean((filled - truth[600:])[:, 3] ** 2) < 1.3


@pytest.mark.parametrize("trained_with_gaps", [True, False])
def test_neighbours_do_not_flatten_a_trend_past_the_observed_cells(trained_with_gaps):
    rng = np.random.default_rng(1)
    x = rng.normal(size=2000)
    X, high = np.c_[x, x + rng.normal(size=2000) / 2], x > 1
    X[high, 1] = np.nan
    imputer = DDMImputer(random_state=0).fit(X if trained_with_gaps else X[~high])
    # Hidden cells choose the share by chance here, so take a large one.
    imputer._blend["share"] = 0.6
    assert abs(np.mean(imputer.transform(X)[high, 1] - x[high])) < 0.25
