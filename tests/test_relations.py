"""Rows that break a copy or a total which held in training."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from skddm import DDMClassifier, DDMMixture
from skddm._engine import relations

pytestmark = [
    pytest.mark.filterwarnings("error::RuntimeWarning"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]
QUICK = {"max_iter": 1, "n_members": 1, "width": 16, "random_state": 0}


def table(n_rows, seed=0):
    """Return three classes. Column 2 copies column 0, and column 4 is 1 plus 3."""
    random = np.random.default_rng(seed)
    y = np.arange(n_rows) % 3
    a, b, c = random.normal(size=(3, n_rows)) + np.outer([3, 2, 0], y)
    return np.c_[a, b, 32 + 1.8 * a, c, b + c], y


@pytest.fixture(scope="module", params=[DDMClassifier, DDMMixture])
def model(request):
    return pickle.loads(pickle.dumps(request.param(**QUICK).fit(*table(300))))


@pytest.mark.parametrize("column", [2, 4])
def test_a_rounded_copy_changes_the_density_but_not_the_probabilities(model, column):
    X, y = table(150, seed=1)
    rounded = X.copy()
    rounded[:, column] = X[:, column].round(1)
    assert np.mean(model.predict(rounded) == y) > 0.9
    assert np.abs(model.predict_proba(rounded) - model.predict_proba(X)).mean() < 0.02
    assert np.median(model.score_samples(X) - model.score_samples(rounded)) > 10
    assert_array_equal(rounded[:, column], X[:, column].round(1))


def test_a_mixtures_score_follows_its_probabilities_on_broken_rows():
    model, (X, y) = DDMMixture(**QUICK).fit(*table(300)), table(30, seed=1)
    X = X.round(1)
    joint = model.score_samples(X) + np.log(model.predict_proba(X)[np.arange(30), y])
    assert model.score(X, y) == pytest.approx(joint.mean())


def test_a_break_hides_one_cell_and_a_gross_one_all_of_its_relation(model):
    X = table(5, seed=1)[0]
    X[0, [0, 2]] = np.nan, 1000
    X[1, [1, 2]] += np.nan, 0.1
    X[2, 1] += 0.1
    X[3, 4] += 5
    expected = X.copy()
    expected[1, 2] = expected[2, 4] = expected[3, [1, 3, 4]] = np.nan
    found, wild = relations.Relations(**model._relations), np.zeros(X.shape, bool)
    assert_array_equal(found.screened(X, wild), expected)


def test_a_rounded_total_does_not_hide_its_small_telling_part(rng):
    y = np.arange(600) % 2
    price, fee = rng.normal(1000, 100, 600), rng.normal(size=600) + 4 * y
    X = np.c_[price + fee, price, fee]
    model = DDMClassifier(**QUICK).fit(X[:300], y[:300])
    X[:, 0] = X[:, 0].round(-1)
    assert model.score(X[300:], y[300:]) > 0.93


def test_validation_rows_that_break_a_copy_calibrate_as_they_are_classified():
    X_val, y_val = table(150, seed=1)
    X_val[:, 2] = X_val[:, 2].round()
    model = DDMClassifier(**QUICK).fit(*table(300), X_val=X_val, y_val=y_val)
    assert model.predict_proba(X_val).max(axis=1).mean() > 0.85


@pytest.mark.parametrize("streamed", [False, True])
def test_a_relation_that_a_rare_class_breaks_is_kept_as_evidence(streamed, monkeypatch):
    monkeypatch.setattr(relations, "_ROWS", 30)
    X, y = table(900)
    X[-3:, 4] += [4, 5, 6]
    model = DDMClassifier(**QUICK)
    if streamed:
        for rows in slice(300), slice(600, None), slice(300, 600):
            model.partial_fit(X[rows], y[rows], classes=[0, 1, 2])
    else:
        model.fit(X, y)
    assert_array_equal(model._relations["leads"], [2, 4])
    assert_array_equal(model._screened(model._model, X), X)


def test_few_rows_obey_no_relation_by_chance(rng):
    model = DDMClassifier(**QUICK).fit(rng.normal(size=(12, 20)), np.arange(12) % 2)
    assert model._relations is None
