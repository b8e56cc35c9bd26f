"""SemiSupervisedKFold."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score

from skddm import DDMMixture, SemiSupervisedKFold

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

LABELS = np.random.default_rng(0).permutation(np.repeat([-1, 3, 7], [50, 10, 20]))
ROWS = np.zeros((len(LABELS), 1))


def folds(splitter, y=LABELS):
    return [test.tolist() for _, test in splitter.split(ROWS, y)]


def test_each_labelled_row_is_tested_once_and_the_rest_train():
    splitter = SemiSupervisedKFold()
    for train, test in splitter.split(ROWS, LABELS):
        assert sorted([*train, *test]) == list(range(80))
        assert sorted(LABELS[test]) == [3, 3, 7, 7, 7, 7]
    tested = np.sort(np.concatenate(folds(splitter)))
    assert_array_equal(tested, np.flatnonzero(LABELS != -1))
    assert splitter.get_n_splits() == len(folds(splitter)) == 5


def test_a_seed_fixes_the_shuffle():
    first, again, other = (
        folds(SemiSupervisedKFold(shuffle=True, random_state=s)) for s in (0, 0, 1)
    )
    assert first == again != other


def test_text_labels_and_an_index_make_no_difference():
    y = pd.Series(LABELS, index=range(80, 0, -1)).map({-1: -1, 3: "elm", 7: "oak"})
    assert folds(SemiSupervisedKFold(), y) == folds(SemiSupervisedKFold())


@pytest.mark.parametrize(
    ("n_splits", "y", "message"),
    [
        (1, LABELS, "n_splits"),
        (31, LABELS, "n_splits=31 exceeds the 30 labelled"),
        (5, None, "needs y"),
        (5, LABELS[1:], "inconsistent"),
        (5, LABELS.astype(str), "text '-1'"),
    ],
)
def test_bad_input_is_named(n_splits, y, message):
    with pytest.raises(ValueError, match=message):
        folds(SemiSupervisedKFold(n_splits), y)


def test_unlabelled_rows_are_not_mistakes():
    X, y = make_blobs(200, centers=[[0, 0], [20, 20]], random_state=0)
    y[20:] = -1
    model = DDMMixture(max_iter=1, n_members=1, width=16, random_state=0)
    cv = SemiSupervisedKFold(3)
    search = GridSearchCV(model, {"anchor": [0, 1]}, scoring="accuracy", cv=cv)
    assert_array_equal(search.fit(X, y).cv_results_["mean_test_score"], 1)
    shuffled = KFold(2, shuffle=True, random_state=0)
    assert cross_val_score(model, X, y, scoring="accuracy", cv=shuffled).mean() < 0.11
