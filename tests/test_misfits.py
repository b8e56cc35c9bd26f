"""Cells within their range that do not fit the rest of their row."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from skddm import DDMClassifier, DDMMixture

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
QUICK = {"n_members": 1, "width": 16, "n_orders": 1, "random_state": 0}


def gauges(n_rows, seed=0):
    """Return two signals, each read by three gauges, which are looser in class 0."""
    random, y = np.random.default_rng(seed), np.arange(n_rows) % 3
    signals = random.normal(size=(n_rows, 2)) + 3.5 * np.eye(3)[y, :2] + 10
    errors = random.normal(size=(n_rows, 6)) * np.where(y, 0.005, 0.015)[:, None]
    return signals.repeat(3, axis=1) + errors, y


def with_typos(X):
    """Give each row one cell of the row before it, which is of another class."""
    return np.where(np.arange(len(X))[:, None] % 5 == np.arange(6), np.roll(X, 1, 0), X)


@pytest.fixture(scope="module", params=[DDMClassifier, DDMMixture])
def model(request):
    return pickle.loads(pickle.dumps(request.param(**QUICK).fit(*gauges(600))))


@pytest.mark.parametrize("spoil", [with_typos, lambda X: X + 0.1 * np.sin(999 * X)])
def test_the_cells_that_agree_decide(model, spoil):
    X, y = gauges(300, seed=1)
    wrong = spoil(X)
    plain = model._log_joint(wrong).argmax(axis=1)
    assert np.mean(plain == y) < 0.7
    assert np.mean(model.predict(wrong) == y) > 0.88
    assert np.median(model.score_samples(X) - model.score_samples(wrong)) > 10
    assert_array_equal(wrong, spoil(X))


def test_a_typo_counts_as_missing_whatever_the_other_rows(model):
    row = np.array([[10.0, 13.0, 10.0, 13.5, 13.5, 13.5]])
    expected = model.predict_proba(np.where(row == 13, np.nan, row))[0]
    X = np.r_[with_typos(gauges(20)[0]), row, np.full((1, 6), np.nan)]
    assert_allclose(model.predict_proba(row)[0], expected, atol=1e-6)
    assert_allclose(model.predict_proba(X)[-2], expected, atol=1e-6)


def test_clean_rows_keep_their_cells_with_gaps_or_without(model, rng, monkeypatch):
    X = gauges(600, seed=2)[0]
    X[:300][rng.random((300, 6)) < 0.3] = np.nan
    usual = model.predict_proba(X)
    monkeypatch.setattr(model, "_misfits", None)
    assert np.mean((usual != model.predict_proba(X)).any(axis=1)) < 0.02


def test_a_typo_in_the_only_telling_column_is_found_by_its_ties():
    def ledger(seed):
        random, y = np.random.default_rng(seed), np.arange(600) % 2
        margin = random.normal(size=(600, 1)) + 4 * y[:, None]
        costs = random.normal(100, 10, (600, 2))
        prices = costs + margin + random.normal(0, 0.05, (600, 2))
        return np.c_[margin, costs, prices], y

    model, (X, y) = DDMClassifier(**QUICK).fit(*ledger(0)), ledger(1)
    X[:, 0] = np.roll(X[:, 0], 1)
    assert np.mean(model._log_joint(X).argmax(axis=1) == y) < 0.7
    assert np.mean(model.predict(X) == y) > 0.92


def test_units_do_not_matter_beside_an_atom():
    (X, y), wrong = gauges(300), with_typos(gauges(90, seed=1)[0])
    X, wrong = (np.c_[x, (x[:, 0] * 99 % 2 - 1).clip(min=0)] for x in (X, wrong))
    units = 2.0 ** np.array([-20, 0, 0, 9, 0, 0, -40])
    one, other = (
        DDMClassifier(**QUICK).fit(X * u, y).predict_proba(wrong * u)
        for u in (1, units)
    )
    assert_allclose(one, other, atol=1e-3)


def test_a_numeric_temperature_takes_every_cell():
    X, y = gauges(150)
    model = DDMClassifier(temperature=1, **QUICK).fit(X, y)
    joint = model.predict_joint_log_proba(wrong := with_typos(X))
    assert_allclose(model.predict_proba(wrong), softmax(joint, axis=1), atol=1e-9)


@pytest.mark.parametrize("max_time", [None, pytest.param(1000, marks=pytest.mark.slow)])
def test_transduction_sets_the_same_cells_aside(max_time):
    X, y = gauges(450)
    X[-6:], y[90:] = with_typos(X[-6:]), -1
    model = DDMMixture(max_time=max_time, **QUICK).fit(X, y)
    assert_array_equal(model.transduction_, np.r_[y[:90], model.predict(X[90:])])


def test_small_or_gappy_chunks_leave_the_search_intact():
    (X, y), (fresh, truth) = gauges(300), gauges(150, seed=1)
    model = DDMClassifier(**QUICK).fit(X, y)
    model.partial_fit(with_typos(X)[:1], y[:1])
    model.partial_fit(X[:30] * [1, np.nan, np.nan, 1, np.nan, np.nan], y[:30])
    for wrong in with_typos(fresh), fresh + 0.1 * np.sin(999 * fresh):
        assert np.mean(model.predict(wrong) == truth) > 0.85
