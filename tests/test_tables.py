"""Frames, bounds, gaps and conditioning, through DDMDensity."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from scipy.integrate import trapezoid
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import cross_val_score

from skddm import DDMDensity

NAN = np.nan
COVARIANCE = 0.7 ** np.abs(np.subtract.outer(range(6), range(6)))


def passengers(n_rows, seed):
    rng = np.random.default_rng(seed)
    child = rng.random(n_rows) < 0.12
    age = np.where(child, rng.integers(1, 16, n_rows), rng.integers(16, 70, n_rows))
    first = rng.random(n_rows) < 0.25
    return pd.DataFrame(
        {
            "age": age,
            "fare": (rng.lognormal(2.5, 0.3, n_rows) * (1 + 4 * first)).round(2),
            "first": first,
            "deck": np.where(first, rng.choice([*"ABC"], n_rows), None),
            "who": np.where(child, "child", rng.choice(["man", "woman"], n_rows)),
        }
    )


def gaussian(n_rows, seed):
    return np.random.default_rng(seed).multivariate_normal([0] * 6, COVARIANCE, n_rows)


def true_score(X, columns):
    if not columns:
        return 0
    marginal = stats.multivariate_normal(cov=COVARIANCE[np.ix_(columns, columns)])
    return marginal.logpdf(X[:, columns])


@pytest.fixture(scope="module")
def ship():
    return DDMDensity(random_state=0).fit(passengers(900, 0))


@pytest.fixture(scope="module")
def normal():
    return DDMDensity(random_state=0).fit(gaussian(5000, 0))


@pytest.fixture(scope="module")
def bounded():
    rng = np.random.default_rng(0)
    share = rng.beta(1.2, 1.2, 1500)
    share[:150], share[150:225] = 0, 1
    frame = pd.DataFrame({"share": share, "income": rng.exponential(5, 1500)})
    return DDMDensity(bounds={"share": (0, 1)}, random_state=0).fit(frame)


def pandas_frame(rng):
    x = rng.normal(size=800)
    start = pd.Timestamp("2024-03-30", tz="Europe/Paris")
    return pd.DataFrame(
        {
            "single": x.astype(np.float32),
            "small": rng.integers(0, 9, 800).astype(np.uint8),
            "nullable": pd.array(np.where(x > 1, None, rng.poisson(3, 800)), "Int64"),
            "flag": x > 0,
            "maybe": pd.array(rng.choice([True, False, None], 800), "boolean"),
            "text": rng.choice(["a", "b"], 800),
            "level": pd.Categorical(rng.choice([*"lh"], 800), [*"lmh"], ordered=True),
            "when": start + pd.to_timedelta(rng.integers(0, 4000, 800), "min"),
            "wait": pd.to_timedelta(rng.integers(1, 500, 800), "s"),
        }
    )


def test_a_pandas_frame_comes_back_with_its_dtypes(rng):
    frame = pandas_frame(rng)
    model = DDMDensity(random_state=0).fit(frame)
    sample = model.sample(300, random_state=0)
    pd.testing.assert_series_equal(sample.dtypes, frame.dtypes)
    assert sample.notna().all(axis=None)
    assert (sample.flag == (sample.single > 0)).mean() > 0.85
    assert (sample.when.dt.second == 0).all()
    assert abs(sample.when.mean() - frame.when.mean()) < pd.Timedelta("6h")
    restored = model.inverse_transform(model.transform(frame))
    pd.testing.assert_frame_equal(restored, frame, atol=1e-5)


def test_a_polars_frame_comes_back_with_its_dtypes(rng):
    days = rng.integers(0, 300, 200)
    frame = pl.DataFrame(
        {
            "x": np.where(days < 20, NAN, rng.normal(size=200)),
            "count": pl.Series(rng.poisson(3, 200), dtype=pl.Int16),
            "kind": pl.Series(rng.choice([*"ab"], 200), dtype=pl.Enum([*"abc"])),
            "late": days > 150,
            "day": np.datetime64("2024-01-01") + days.astype("m8[D]"),
        }
    ).fill_nan(None)
    model = DDMDensity(random_state=0).fit(frame)
    assert model.sample(50).schema == frame.schema
    restored = model.inverse_transform(model.transform(frame))
    assert restored.drop("x").equals(frame.drop("x"))
    np.testing.assert_allclose(restored["x"], frame["x"], atol=1e-8)
    autumn = model.sample(50, 0, given={"day": datetime.date(2024, 10, 1)})
    assert (autumn["day"] == datetime.date(2024, 10, 1)).all()
    assert autumn["late"].mean() > 0.85


def test_synthetic_rows_are_hard_to_tell_from_real_ones(ship):
    both = pd.concat([ship.sample(1000, 0), passengers(1000, 1)]).drop(columns="deck")
    judge = HistGradientBoostingClassifier(max_iter=30, random_state=0)
    scores = cross_val_score(
        judge, pd.get_dummies(both), np.arange(2000) < 1000, cv=3, scoring="roc_auc"
    )
    assert scores.mean() < 0.6


def test_samples_are_not_drawn_from_the_complete_rows_alone(ship):
    # Only first-class passengers have a deck.
    share = passengers(900, 0)["first"].mean()
    assert ship.sample(10_000, 0)["first"].mean() == pytest.approx(share, abs=0.03)


def test_samples_hold_no_wild_values(ship):
    assert ship.sample(20_000, 0).fare.max() < 10_000


def test_a_late_rare_category_steers_the_early_columns(ship):
    sample = ship.sample(400, 0, given={"who": "child"})
    assert (sample.who == "child").all()
    assert (sample.age < 16).mean() > 0.85
    assert sample.age.median() == pytest.approx(8, abs=2)
    assert sample["first"].mean() == pytest.approx(0.25, abs=0.1)


def test_categories_and_the_unseen_one_share_all_probability(ship):
    rows = passengers(1, 1).loc[[0] * 5]
    rows["who"] = ["child", "man", "woman", "robot", None]
    mass = np.exp(ship.score_samples(rows, given=["age", "fare", "first", "deck"]))
    assert mass[:4].sum() == pytest.approx(1, abs=1e-6)
    assert 0 < mass[3] <= 1e-4
    assert mass[4] == 1


@pytest.mark.parametrize(
    ("given", "message"),
    [({"who": "robot"}, "'who'"), ({"cabin": 1}, "'cabin'"), (["who"], "dict")],
)
def test_a_bad_given_is_named(ship, given, message):
    with pytest.raises(ValueError, match=message):
        ship.sample(1, given=given)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([f"id{i}" for i in range(40)], "'bad' looks like identifiers"),
        ([*map(str, range(39)), "?"], "'bad' holds numbers stored as text"),
        ([f"3,{i % 30:03}" for i in range(40)], "'bad' holds numbers.*'3,000'"),
        ([f"{i % 30}.5 mm" for i in range(40)], "'bad' holds numbers.*'0.5 mm'"),
        ([f"${i % 30}" for i in range(40)], "'bad' holds numbers"),
        ([None] * 40, "'bad' has only missing"),
    ],
)
def test_an_unusable_column_is_refused_by_name(column, message):
    with pytest.raises(ValueError, match=message):
        DDMDensity().fit(passengers(40, 0).assign(bad=column))


def test_labels_that_start_with_digits_are_categories():
    i = np.arange(90)
    frame = pd.DataFrame(
        {"seat": [f"{k % 30}A" for k in i], "term": [f"{k % 12} months" for k in i]}
    )
    columns = DDMDensity(n_members=1, random_state=0).fit(frame).columns_
    assert [len(column["categories"]) for column in columns.values()] == [30, 12]


def test_a_bounded_column_is_normalised_within_its_bounds(bounded):
    grid = np.r_[0, np.linspace(1e-9, 1 - 1e-9, 20_001), 1]
    rows = pd.DataFrame({"share": grid, "income": NAN})
    zero, *inside, one = np.exp(bounded.score_samples(rows))
    assert zero + trapezoid(inside, grid[1:-1]) + one == pytest.approx(1, abs=2e-3)
    assert (zero, one) == pytest.approx((0.1, 0.05), abs=0.03)


def test_samples_stay_inside_declared_and_soft_bounds(bounded):
    sample = bounded.sample(5000, 0)
    assert sample.share.between(0, 1).all()
    assert (sample.share == 0).mean() == pytest.approx(0.1, abs=0.03)
    assert (sample.income > 0).all()
    assert stats.kstest(sample.income, stats.expon(scale=5).cdf).statistic < 0.05


def test_only_a_declared_bound_makes_a_score_infinite(bounded):
    rows = pd.DataFrame({"share": [0.5, 0.5, 1.2], "income": [1.0, -1.0, 1.0]})
    usual, negative, outside = bounded.score_samples(rows)
    assert -np.inf == outside < negative < usual - 5
    with pytest.raises(ValueError, match=r"'share' holds 1\.2"):
        DDMDensity(bounds={"share": (0, 1)}).fit(rows)


@pytest.mark.parametrize(
    ("scored", "given"),
    [
        ([0, 1, 2, 3, 4, 5], []),
        ([5], []),
        ([1, 3, 4], []),
        ([0], [1, 2, 3, 4, 5]),
        ([0, 2, 4], [1, 3, 5]),
        ([0, 1, 2, 3, 4], [5]),
        ([3, 4, 5], [0, 1, 2]),
        ([1, 2], [4]),
    ],
)
def test_marginals_and_conditionals_of_a_gaussian(normal, scored, given):
    X = gaussian(1000, 1)
    truth = true_score(X, scored + given) - true_score(X, given)
    seen = np.where(np.isin(range(6), scored + given), X, NAN)
    assert np.abs(normal.score_samples(seen, given=given) - truth).mean() <= 0.12


def test_conditional_draws_of_a_gaussian(normal):
    sample = normal.sample(1500, 0, given={2: 1.0, 5: -1.0})
    free, fixed = [0, 1, 3, 4], [2, 5]
    slopes = COVARIANCE[free][:, fixed] @ np.linalg.inv(COVARIANCE[fixed][:, fixed])
    covariance = COVARIANCE[free][:, free] - slopes @ COVARIANCE[fixed][:, free]
    np.testing.assert_array_equal(sample[:, fixed], [[1, -1]] * 1500)
    np.testing.assert_allclose(sample[:, free].mean(0), slopes @ [1, -1], atol=0.1)
    np.testing.assert_allclose(np.cov(sample[:, free].T), covariance, atol=0.1)


def test_hiding_the_last_columns_integrates_them_out_exactly(normal):
    X = gaussian(50, 2)
    leading = normal.score_features(X)[:, :4].sum(1)
    X[:, 4:] = NAN
    np.testing.assert_allclose(normal.score_samples(X), leading, rtol=1e-9)


def test_terms_sum_to_the_score_and_rows_are_independent(ship, rng):
    rows = passengers(40, 2).mask(rng.random((40, 5)) < 0.3)
    rows.iloc[0] = None
    terms = ship.score_features(rows, given=["first"])
    scores = ship.score_samples(rows, given=["first"])
    np.testing.assert_allclose(terms.sum(1), scores)
    assert (terms[rows.isna()] == 0).all()
    assert (terms[:, 2] == 0).all()
    assert scores[0] == 0
    alone = [ship.score_samples(rows[i : i + 1], given=["first"]) for i in range(10)]
    np.testing.assert_allclose(np.concatenate(alone), scores[:10], rtol=1e-7)


def test_nan_none_and_na_are_the_same_gap(ship):
    row = passengers(1, 3).astype(object)
    scores = {ship.score_samples(row.assign(age=gap))[0] for gap in (NAN, None, pd.NA)}
    assert len(scores) == 1


@pytest.mark.parametrize("types", ["categorical", {0: "category"}])
def test_a_categorical_column_type_points_to_categorical_features(types):
    with pytest.raises(ValueError, match="list them in categorical_features"):
        DDMDensity(column_types=types).fit(np.eye(3))


def test_booleans_and_codes_in_an_array_of_text_keep_their_categories(rng):
    flag, code = rng.random(200) < 0.3, rng.integers(3, size=200)
    rows = [[*cells, "a"] for cells in zip(flag.tolist(), code.tolist(), strict=True)]
    model = DDMDensity(categorical_features=[0, 1], random_state=0).fit(rows)
    assert model.score(np.array(rows)) == model.score(rows)


def test_a_repeated_category_with_gaps_draws_no_wild_numbers(rng):
    port = pd.Series(rng.choice(list("abc"), 400)).mask(np.arange(400) < 2)
    fare = rng.normal(size=400) + (port == "a")
    X = pd.DataFrame({"port": port, "town": port, "fare": fare})
    drawn = DDMDensity(random_state=0).fit(X).sample(5000, random_state=0)
    assert (drawn.port != drawn.town).any()
    assert drawn.fare.abs().max() < 15


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize(
    ("frequency", "step"), [("MS", "1 month"), ("ME", "1 month"), ("QE", "3 months")]
)
def test_monthly_dates_are_drawn_on_their_day(rng, library, frequency, step):
    dates = pd.date_range("1965", periods=400, freq=frequency).to_numpy("M8[us]")
    X = library.DataFrame({"month": rng.choice(dates[40:80], 300)})
    model = DDMDensity(random_state=0).fit(X)
    assert pd.DataFrame(model.columns_)["month"]["step"] == step
    assert np.isin(model.sample(500, random_state=0)["month"].to_numpy(), dates).all()
    assert model.inverse_transform(model.transform(X)).equals(X)
    others = np.array([dates[60], dates[60] + np.timedelta64(9, "D"), "NaT"], "M8[us]")
    on_day, between, gap = model.score_samples(library.DataFrame({"month": others}))
    assert -np.inf < between < on_day - 5
    assert gap == 0


@pytest.mark.parametrize("mark", ["9999-12-31", "9999-12-31T23:59:59", "0001-01-01"])
def test_a_date_that_marks_an_open_end_is_drawn_as_it_is(rng, mark):
    days = np.datetime64("2020-01-01", "s") + rng.integers(800, size=300).astype(
        "m8[D]"
    )
    days[:90] = mark
    model = DDMDensity(random_state=0).fit(pd.DataFrame({"end": days}))
    drawn = model.sample(1000, random_state=0)["end"].to_numpy()
    assert 0.2 < np.mean(drawn == np.datetime64(mark)) < 0.4


def test_a_lazy_frame_is_refused_by_name():
    with pytest.raises(TypeError, match="collect"):
        DDMDensity().fit(pl.LazyFrame({"x": [1.0, 2.0]}))
