"""P-values on tables of few rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skddm import DDMClassifier, DDMOutlierDetector
from skddm._engine import ownership
from skddm._engine.rarity import _high_among_others

QUICK = {"width": 8, "n_members": 1, "random_state": 0}
PLAIN = {**QUICK, "n_orders": 1, "temperature": 1.0, "foreign_weight": 0}


def counts(rng, n_rows, n_columns=150):
    return rng.poisson(np.geomspace(0.1, 10, n_columns), (n_rows, n_columns)) * 1.0


def skewed(rng, n_rows, n_columns=150):
    return rng.lognormal(0, 0.7, (n_rows, n_columns))


@pytest.mark.parametrize("draw", [counts, skewed])
def test_fresh_rows_are_seldom_flagged_and_odd_ones_are(draw, rng):
    detector, fresh = DDMOutlierDetector(**QUICK).fit(draw(rng, 45)), draw(rng, 300)
    assert np.mean(detector.predict(fresh) < 0) < 0.12
    assert abs(detector.p_values(fresh).mean() - 0.5) < 0.12
    odd = 4 * fresh[:20] + 3
    assert_array_equal(detector.predict(odd), -1)
    assert_allclose(detector.p_values(odd), 1 / 46)


def test_a_short_narrow_table_keeps_the_rate_of_false_alarms(rng):
    fresh = skewed(rng, 300, 8)
    detectors = [DDMOutlierDetector(**QUICK).fit(skewed(rng, 30, 8)) for _ in range(8)]
    assert np.mean([each.predict(fresh) < 0 for each in detectors]) < 0.09


def test_ownership_ranks_against_every_row_and_is_uniform(rng):
    X, y = counts(rng, 460), np.arange(460) % 2
    X[y == 1] = X[y == 1, ::-1]
    model = DDMClassifier(**PLAIN).fit(X[:60], y[:60])
    assert_array_equal(model.n_held_out_, [30, 30])
    X[260:, :20] = np.nan
    p = pickle.loads(pickle.dumps(model)).predict_ownership(X[60:])
    own, other = (p[np.arange(400), labels] for labels in (y[60:], 1 - y[60:]))
    assert_allclose([own[:200].mean(), own[200:].mean()], 0.5, atol=0.12)
    assert_allclose(other, 1 / 31)


def test_a_juror_may_lack_a_column_a_category_or_a_class(rng):
    X = pd.DataFrame(skewed(rng, 24, 10)).rename(columns=str)
    X.loc[1:, "0"], X["kind"] = np.nan, ["rare", *"ab" * 11, "a"]
    y = np.r_[np.arange(23) % 2, 2]
    p = DDMClassifier(**PLAIN).fit(X, y).predict_ownership(X)
    assert (p > 0).all()
    assert_array_equal(p[:, 2], 1)
    assert np.isfinite(DDMOutlierDetector(**QUICK).fit(X).score_samples(X)).all()


def test_a_warm_start_keeps_a_jury_but_founds_none(rng):
    X, detector = skewed(rng, 100, 20), DDMOutlierDetector(**QUICK, warm_start=True)
    assert_allclose(detector.fit(X[:30]).fit(X[:31]).p_values(50 * X[:1]), 1 / 32)
    detector = DDMOutlierDetector(**QUICK, warm_start=True).fit(X).fit(X[:31])
    assert detector.p_values(50 * X[:1]) > 0.1


@pytest.mark.parametrize(("n_members", "count"), [(1, 10), (3, 30)])
def test_a_large_jury_holds_out_what_the_members_do(n_members, count, rng, monkeypatch):
    monkeypatch.setattr(ownership, "_JURY_ENTRIES", 0)
    model = DDMClassifier(**PLAIN | {"n_members": n_members})
    model.fit(skewed(rng, 60, 25), np.arange(60) % 2)
    assert_array_equal(model.n_held_out_, count)


def test_a_stream_goes_on_to_rank_against_its_later_rows(rng):
    X, y, model = skewed(rng, 80, 20), np.arange(80) % 2, DDMClassifier(**PLAIN)
    model.partial_fit(X[:40], y[:40], classes=[0, 1])
    assert_array_equal(model.n_held_out_, [20, 20])
    model.partial_fit(X[40:], y[40:])
    assert_allclose(model.predict_ownership(50 * X[:1])[0], 1 / (1 + model.n_held_out_))


@pytest.mark.parametrize("n_rows", [2, 3, 10, 50])
def test_a_high_loss_leaves_each_row_out(n_rows, rng):
    cells = rng.normal(size=(n_rows, 4)).round(1)
    others = [np.quantile(np.delete(cells, i, 0), 0.95, 0) for i in range(n_rows)]
    assert_allclose(_high_among_others(cells), others, atol=1e-12)


def test_rows_whose_weights_are_worth_few_get_a_jury(rng):
    X, weights = skewed(rng, 600, 8), np.where(np.arange(600) < 30, 1e5, 1.0)
    detector = DDMOutlierDetector(**QUICK).fit(X, sample_weight=weights)
    assert_allclose(detector.p_values(50 * X[:1]), 1 / 31)


def test_a_handful_of_rows_raises_few_false_alarms_and_sees_a_gross_error(rng):
    fresh = skewed(rng, 200, 8)
    detectors = [DDMOutlierDetector(**QUICK).fit(skewed(rng, 7, 8)) for _ in range(12)]
    assert np.mean([each.predict(fresh) < 0 for each in detectors]) < 0.08
    assert np.mean([each.predict(100 * fresh[:10]) < 0 for each in detectors]) > 0.95
