"""Rows that break a copy or a total which held in training."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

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
    assert_allclose(model.predict_proba(rounded), model.predict_proba(X), atol=0.05)
    assert np.median(model.score_samples(X) - model.score_samples(rounded)) > 10
    assert_array_equal(rounded[:, column], X[:, column].round(1))


def test_only_a_broken_cell_is_mended(model):
    X = table(4, seed=1)[0]
    given = X.copy()
    given[0, 0] = given[1, 2] = given[2, 1] = np.nan
    given[2, 2] += 0.1
    expected = given.copy()
    expected[2, 2] = X[2, 2]
    assert_allclose(relations.Relations(**model._relations).mended(given), expected)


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
    found = relations.Relations(**model._relations)
    assert_array_equal(found.columns[-2:], [2, 4])
    assert_array_equal(found.mended(X), X)


def test_few_rows_obey_no_relation_by_chance(rng):
    model = DDMClassifier(**QUICK).fit(rng.normal(size=(12, 20)), np.arange(12) % 2)
    assert model._relations is None
