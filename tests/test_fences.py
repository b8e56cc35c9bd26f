"""Cells far outside the training range."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skddm import DDMClassifier, DDMMixture

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
QUICK = {"n_members": 1, "width": 16, "random_state": 0}


def birds(n_rows, seed=0):
    """Return three classes that any two of three linked columns tell apart."""
    random, y = np.random.default_rng(seed), np.arange(n_rows) % 3
    noise = random.normal(size=(n_rows, 1)) + random.normal(size=(n_rows, 3)) / 2
    return 30 + noise * [1, 1, 2] + np.outer(y, [4, -4, 3]), y


@pytest.fixture(scope="module", params=[DDMClassifier, DDMMixture])
def model(request):
    return pickle.loads(pickle.dumps(request.param(**QUICK).fit(*birds(300))))


@pytest.mark.parametrize("factor", [10, 0.001, -30, 1e300])
def test_the_other_cells_decide_beside_a_wrong_unit(model, factor):
    X, y = birds(150, seed=1)
    wrong = X * [1, 1, factor]
    assert np.mean(model.predict(wrong) == y) > 0.95
    assert (model.score_samples(wrong) < model.score_samples(X) - 5).all()
    assert_array_equal(wrong, X * [1, 1, factor])
    mixed = model.predict_proba(np.r_[X[:2], wrong[:4]])
    assert_allclose(mixed[3], model.predict_proba(wrong[1:2])[0], atol=1e-6)
    assert_allclose(mixed[:2], model.predict_proba(X[:2]), atol=1e-6)


def test_a_record_amount_still_marks_its_class(rng):
    y = (np.arange(600) % 15 == 0).astype(int)
    X = np.c_[np.exp(rng.normal(size=600) + 5 * y), rng.normal(size=(600, 2))]
    model = DDMClassifier(**QUICK).fit(X, y)
    larger = np.c_[np.full(50, 20 * X.max()), rng.normal(size=(50, 2))]
    assert model.predict(larger).mean() > 0.9
    assert not model.predict(larger * [-1, 1, 1]).any()


def test_a_record_amount_counts_beside_its_total(rng):
    y = (np.arange(600) % 10 == 0).astype(int)
    amount, fee = rng.lognormal([3 + 2 * y, np.ones(600)], 0.4)
    model = DDMClassifier(**QUICK).fit(np.c_[amount, fee, amount + fee], y)
    records = amount.max() * np.array([2, 5, 50])
    assert model.predict(np.c_[records, np.full(3, 3), records + 3]).all()


@pytest.mark.parametrize("estimator", [DDMClassifier, DDMMixture])
@pytest.mark.parametrize(
    ("draw", "news"),
    [
        (lambda random: random.integers(11, size=400), [11, 12, 13, 10.4, 60]),
        (lambda random: random.integers(18, 40, size=400), [40, 43, 50]),
        (lambda random: random.choice([1, 2, 5, 10.5], 400), [11, 12]),
        (lambda random: random.normal(60, 2, 400), [70, 80, 95, 120]),
        (lambda random: -random.uniform(0.01, 1, 400), [0, 0.1]),
        (lambda random: random.uniform(0.01, 1, 400), [0, -0.1]),
    ],
)
def test_a_value_past_an_end_has_the_class_of_that_end(rng, estimator, draw, news):
    values = draw(rng)
    signed = values * np.sign(news[0] - values.mean())
    y = (signed >= np.quantile(signed, 0.8)).astype(int)
    model = estimator(n_orders=1, **QUICK).fit(np.c_[rng.normal(size=400), values], y)
    assert model.predict_proba(np.c_[np.zeros(len(news)), news])[:, 1].min() > 0.7


def test_absurd_cells_count_as_missing(model):
    rows = np.array([[-999, 30, 30], [-999, -999, 9999]])
    gaps = np.where(rows == 30, rows, np.nan)
    assert_allclose(model.predict_proba(rows), model.predict_proba(gaps))


def test_a_stream_moves_the_fences():
    (X, y), model = birds(300), DDMClassifier(**QUICK)
    model.partial_fit(X, y, classes=[0, 1, 2])
    assert (model._screened(model._model, X + 100) != X + 100).all()
    model.partial_fit(X + 100, y)
    assert_array_equal(model._screened(model._model, X + 100), X + 100)


def test_rounding_to_float32_makes_no_cell_wild(rng):
    X, y = birds(90)
    X[:, 0] = np.where(rng.random(90) < 0.8, 0.7, X[:, 0])
    model, rounded = DDMClassifier(**QUICK).fit(X, y), X.astype("f4").astype(float)
    assert rounded.min() < X.min()
    assert_array_equal(model._screened(model._model, rounded), rounded)
