import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from skddm import DDMOutlierDetector, _outliers
from skddm._engine.oddness import Oddness
from skddm._engine.problem import Problem

NAN = np.nan
QUICK = {"n_members": 1, "width": 8, "depth": 0, "max_iter": 1}


def table(n_rows, seed):
    """Two close copies, a curve, a half-zero column, counts and noise."""
    rng = np.random.default_rng(seed)
    a, b, c, d, e = rng.normal(size=(5, n_rows))
    spend = np.where(rng.random(n_rows) < 0.5, 0, np.exp(d / 2))
    return np.c_[a, a + b / 20, a**2 + c / 3, spend, rng.poisson(4, n_rows), e]


def with_gaps(X, share):
    return np.where(np.random.default_rng(1).random(X.shape) < share, NAN, X)


def assert_calibrated(detector, X):
    p = detector.p_values(X)
    assert stats.kstest(p, "uniform").statistic < 0.1
    assert 0.025 < np.mean(p <= 0.05) < 0.08
    assert 0.02 < np.mean(detector.predict(X) == -1) < 0.08


@pytest.fixture(scope="module")
def detector():
    return DDMOutlierDetector(random_state=0).fit(table(2000, 0))


def expected_failures(_):
    return {
        "check_sample_weight_equivalence_on_dense_data": "Batches are drawn at random."
    }


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [DDMOutlierDetector(**QUICK)], expected_failed_checks=expected_failures
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("hidden", [[], [0], [1], [0, 1], [3, 4, 5], [0, 1, 2, 3, 4]])
def test_p_values_are_uniform_whichever_columns_are_missing(detector, hidden):
    X = table(2000, 1)
    X[:, hidden] = NAN
    assert_calibrated(detector, X)


def test_p_values_are_uniform_after_training_with_gaps():
    detector = DDMOutlierDetector(random_state=0).fit(with_gaps(table(1500, 0), 0.2))
    assert_calibrated(detector, with_gaps(table(1500, 1), 0.4))
    assert_calibrated(detector, table(1500, 2))


def test_a_wide_table_is_calibrated_with_many_patterns(rng):
    X = rng.normal(size=(1300, 3)) @ rng.normal(size=(3, 10))
    X += rng.normal(size=X.shape) / 3
    detector = DDMOutlierDetector(random_state=0).fit(X[:800])
    patterns = rng.random((25, 10)) < 0.4
    assert_calibrated(detector, np.where(patterns.repeat(20, axis=0), NAN, X[800:]))


def test_an_atom_neither_hides_nor_exposes_a_row(detector):
    X = table(4000, 2)
    flagged, on_atom = detector.p_values(X) <= 0.05, X[:, 3] == 0
    assert 0.02 < flagged[on_atom].mean() < 0.08
    assert 0.02 < flagged[~on_atom].mean() < 0.08


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_scores_do_not_depend_on_units():
    X, new = (np.c_[table(300, seed), np.full(300, 7.0)] for seed in (0, 1))
    new = with_gaps(new, 0.2)
    new[:3, 3], new[3:6, 4], new[6:9, 6] = -1, 2.5, 8
    units = np.array([1e-6, 1e8, 1, 1e5, 1000, 1e-3, 100])
    plain, scaled = (
        DDMOutlierDetector(**QUICK, random_state=0).fit(X * u).score_samples(new * u)
        for u in (1, units)
    )
    np.testing.assert_allclose(scaled, plain, rtol=0.02, atol=0.02)


def test_a_broken_relation_is_found_and_explained(detector):
    X = table(200, 3)
    X[:100, 1] += 0.4
    assert roc_auc_score(np.arange(200) >= 100, detector.score_samples(X)) > 0.98
    named = np.sort(detector.explain(X[:100], 2), axis=1)
    assert (named == [0, 1]).all(axis=1).mean() > 0.9


def test_surprise_matches_a_gaussians_conditionals(rng):
    covariance = 0.6 + 0.4 * np.eye(4)
    X = pd.DataFrame(
        rng.multivariate_normal([0] * 4, covariance, 2000), columns=[*"abcd"]
    )
    detector, new = DDMOutlierDetector(random_state=0).fit(X[200:]), X[:200].copy()
    precision = np.linalg.inv(covariance)
    squares = (new.to_numpy() @ precision) ** 2 / precision.diagonal()
    truth = (squares - stats.chi2.median(1)) / 2
    assert np.abs(detector.surprise(new) - truth).mean() < 0.15
    row = pd.DataFrame({"a": [0.0], "b": [NAN], "c": [4.0], "d": [NAN]})
    assert detector.explain(row, 9).tolist() == [["c", "a", None, None]]


def test_scores_stay_finite_and_keep_falling(detector):
    X = np.tile(table(1, 4), (5, 1))
    X[:, 5] = 0, 6, 40, 1e30, 1e300
    scores = detector.score_samples(X)
    assert np.isfinite(scores).all()
    assert (np.diff(scores) < 0).all()
    assert detector.p_values(X)[-1] == detector.p_values(X)[-2] < 0.002


def test_an_empty_row_is_an_inlier(detector):
    empty = np.full((1, 6), NAN)
    assert detector.score_samples(empty) == 0
    assert detector.p_values(empty) == 1


def test_a_score_depends_on_no_other_row_and_survives_pickling(detector):
    X = with_gaps(table(50, 5), 0.3)
    scores, loaded = detector.score_samples(X), pickle.loads(pickle.dumps(detector))
    crowd = np.r_[np.full((1, 6), 1e30), X[::-1]]
    np.testing.assert_allclose(loaded.score_samples(crowd)[:0:-1], scores, rtol=1e-7)
    np.testing.assert_allclose(loaded.score_samples(X[:1]), scores[:1], rtol=1e-7)


def test_fit_predict_finds_outliers_among_the_training_rows(rng):
    X = rng.normal(size=(500, 4))
    X[:10] = rng.choice([-5, 5], (10, 4)) + rng.normal(size=(10, 4))
    labels = DDMOutlierDetector(contamination=0.02, random_state=0).fit_predict(X)
    np.testing.assert_array_equal(np.flatnonzero(labels == -1), np.arange(10))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("budget", "error"), [(0, 0.03), (1000, 0.03), (1e5, 0.001)])
def test_a_contamination_scores_only_the_rows_it_has_time_for(
    monkeypatch, budget, error
):
    scored, log_tails = [], Oddness.log_tails

    def count(oddness, values):
        scored.append(len(values))
        return log_tails(oddness, values)

    # On the threshold's clock, a row takes a second. Training has no deadline.
    monkeypatch.setattr(Oddness, "log_tails", count)
    monkeypatch.setattr(_outliers, "time", SimpleNamespace(time=lambda: sum(scored)))
    monkeypatch.setattr(Problem, "deadline", lambda _, s: budget if s > 0.9 else None)
    X = table(3000, 0)
    X, weights = X[np.argsort(-np.abs(X[:, 0]))], np.arange(3000) % 10 > 0
    detector = DDMOutlierDetector(**QUICK, contamination=0.1, random_state=0)
    detector.fit(X, sample_weight=weights)
    assert 0.9 * min(budget, 2700) <= sum(scored) <= budget
    assert np.mean(detector.predict(X[weights]) == -1) == pytest.approx(0.1, abs=error)


def test_weights_decide_what_is_usual(rng):
    X = rng.normal(size=(900, 2)) + np.repeat([0, 20, 40], 300)[:, None]
    weights = np.repeat([1, 0.005, 0], 300)
    detector = DDMOutlierDetector(contamination=0.1, random_state=0)
    flagged = detector.fit(X, sample_weight=weights).predict(X) == -1
    assert np.average(flagged, weights=weights) == pytest.approx(0.1, abs=0.005)
    assert flagged[300:].mean() > 0.95


def test_categories_alone_give_valid_p_values(rng):
    colour = rng.choice(["red", "blue"], 1200, p=[0.7, 0.3])
    frame = pd.DataFrame({"colour": colour, "warm": colour == "red"})
    detector = DDMOutlierDetector(random_state=0).fit(frame[:600])
    assert (detector.predict(frame[600:]) == 1).all()
    assert detector.p_values(frame[600:]).min() > 0.1
    odd = pd.DataFrame({"colour": ["red", "green"], "warm": [False, True]})
    assert (detector.predict(odd) == -1).all()


def test_repeated_rows_leave_new_rows_calibrated(rng):
    X = rng.normal(size=(3000, 3))
    detector = DDMOutlierDetector(random_state=0).fit(X[:1000].repeat(3, axis=0))
    assert_calibrated(detector, X[1000:])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_copies_of_one_row_and_declared_bounds():
    detector = DDMOutlierDetector(**QUICK, bounds={0: (0, 5)}).fit(np.ones((9, 2)))
    assert detector.predict([[1, 1], [1, 2], [6, 1]]).tolist() == [1, -1, -1]
    assert detector.score_samples([[6, 1]]) == -np.inf


@pytest.mark.parametrize(
    "parameter",
    [{"contamination": 0}, {"contamination": 0.6}, {"validation_fraction": 0}],
)
def test_a_bad_parameter_is_named(parameter):
    with pytest.raises(ValueError, match=next(iter(parameter))):
        DDMOutlierDetector(**parameter).fit(table(20, 0))


def test_an_unseen_category_stands_out_among_many_columns(rng):
    table = pd.DataFrame(rng.standard_t(2, (600, 12))).add_prefix("x")
    table["colour"] = rng.choice(["red", "green"], 600)
    detector = DDMOutlierDetector(random_state=0).fit(table[:400])
    assert np.mean(detector.predict(table[400:]) == -1) < 0.12
    assert np.mean(detector.predict(table[400:].assign(colour="blue")) == -1) > 0.95


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_one_wrong_number_stands_out_among_many_columns(rng):
    X = rng.normal(size=(1400, 60))
    X[:, -1] = X[:, 0] + X[:, -1] / 10
    detector = DDMOutlierDetector(random_state=0).fit(X[:1000])
    usual, wrong = X[1000:], X[1000:].copy()
    # Six deviations from the relation, but well within the column's range.
    wrong[:, -1] = wrong[:, 0] + 0.6
    assert np.mean(detector.predict(wrong) == -1) > 0.9
    assert np.mean(detector.predict(usual) == -1) < 0.09


def test_an_uncommon_flag_does_not_take_all_the_alarms(rng):
    x, noise = rng.normal(size=(2, 1200))
    X = pd.DataFrame({"x": x, "y": 2 * x + noise / 2, "flag": rng.random(1200) < 0.08})
    detector, fresh = DDMOutlierDetector(random_state=0).fit(X[:600]), X[600:]
    assert np.mean(detector.predict(fresh.assign(y=fresh.y + 3)) == -1) > 0.95
    assert np.mean(detector.predict(fresh[fresh.flag]) == -1) < 0.5


def test_a_spent_budget_calibrates_on_fewer_gappy_rows(rng):
    X = rng.normal(size=(4000, 3))
    X[:2000][rng.random((2000, 3)) < 0.2] = np.nan
    detector = DDMOutlierDetector(max_time=1e-3, random_state=0).fit(X[:2000])
    assert detector.p_values([[50.0, 50, 50]])[0] == pytest.approx(1 / 129)
    assert 0.02 < np.mean(detector.p_values(X[2000:]) <= 0.1) < 0.2


def test_a_value_that_its_column_never_takes_is_flagged(rng):
    X = np.c_[rng.poisson(1.5, 700), rng.standard_t(2, size=(700, 8))]
    detector = DDMOutlierDetector(random_state=0).fit(X[:600])
    assert np.mean(detector.predict(X[600:]) == -1) < 0.12
    for impossible in -1, 1.5:
        changed = np.c_[np.full(100, impossible), X[600:, 1:]]
        assert (detector.predict(changed) == -1).all()


def test_explain_names_a_wrong_unit_that_recurs_in_the_training_rows(rng):
    X = rng.normal(size=(400, 1)) + rng.normal(size=(400, 5)) / 2 + 6
    X[:4, 3] /= 1000
    detector = DDMOutlierDetector(random_state=0).fit(X)
    assert detector.explain(X[:4], n_columns=1).ravel().tolist() == [3] * 4
    assert detector.explain(X[:0]).shape == (0, 3)


def normal_rows(n_rows, seed=0):
    return np.random.default_rng(seed).normal(size=(n_rows, 20))


@pytest.mark.parametrize("n_rows", [50, 70])
def test_one_heavy_row_does_not_make_all_others_odd(n_rows):
    weights = np.r_[2 * n_rows, np.ones(n_rows - 1)]
    detector = DDMOutlierDetector(width=8, random_state=1)
    detector.fit(normal_rows(n_rows, 1), sample_weight=weights)
    assert np.mean(detector.predict(normal_rows(300, 9)) < 0) < 0.15


def test_gross_errors_in_every_fold_do_not_hide_each_other():
    X, new = normal_rows(59), normal_rows(20, 9)
    X[range(3), range(3)] = new[:, 10] = 1000
    detector = DDMOutlierDetector(width=8, random_state=0)
    assert (detector.fit_predict(X)[:3] == -1).all()
    assert (detector.predict(new) == -1).all()
