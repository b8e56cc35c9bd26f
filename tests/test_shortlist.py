import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import log_loss

from skddm import DDMClassifier
from skddm._engine import shortlist

QUICK = {"n_orders": 1, "n_members": 2, "random_state": 0}
TELLING = [3, 17]


def sparse_signal(n_rows, seed, n_columns=30):
    """Return rows, labels and the true log odds, which two columns decide."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, n_columns))
    odds = 4 * X[:, TELLING].sum(1)
    return X, (random.random(n_rows) < expit(odds)).astype(int), odds


@pytest.fixture(scope="module")
def model():
    X, y, _ = sparse_signal(200, 0)
    return DDMClassifier(**QUICK | {"n_orders": 3}, bounds={0: (-9, 9)}).fit(X, y)


@pytest.fixture(scope="module")
def fresh():
    return sparse_signal(1000, 1)


def excess_loss(model, X, y, odds):
    return log_loss(y, model.predict_proba(X)) - log_loss(y, expit(odds))


def test_irrelevant_columns_leave_the_probabilities_near_the_truth(model, fresh):
    assert set(TELLING) <= set(model.shortlist_) and len(model.shortlist_) <= 4
    without = copy.copy(model)
    without._shortlist = None
    assert excess_loss(model, *fresh) < min(0.1, excess_loss(without, *fresh) / 2)


@pytest.mark.slow
def test_columns_that_matter_only_together_are_found(rng):
    X = rng.normal(size=(1500, 20))
    y = X[:, 3] * X[:, 17] > 0
    model = DDMClassifier(**QUICK).fit(X[:500], y[:500])
    assert model.score(X[500:], y[500:]) > 0.93


def test_a_weak_signal_in_every_column_keeps_them_all(rng):
    y = rng.integers(2, size=100)
    X = rng.normal(size=(100, 30)) + 0.55 * y[:, None]
    model = DDMClassifier(**QUICK).fit(X, y)
    assert model.shortlist_.size == 0 and model.shortlist_weight_ == 0


@pytest.mark.parametrize("copies", [1, 10])
@pytest.mark.slow
def test_a_wide_short_table_of_noise_gives_no_confidence(rng, copies):
    X, y = rng.normal(size=(140, 300)), np.arange(140) % 2
    model = DDMClassifier(n_orders=1, random_state=0)
    model.fit(X[:40].repeat(copies, 0), y[:40].repeat(copies))
    assert log_loss(y[40:], model.predict_proba(X[40:])) < 0.9


def test_columns_that_won_by_luck_are_dropped():
    random = np.random.default_rng(10)
    X, y = random.normal(size=(80, 40)), random.integers(2, size=80)
    assert DDMClassifier(**QUICK).fit(X, y).shortlist_.size == 0


@pytest.mark.parametrize("change", [{"validation_fraction": 0}, {"max_time": 1}])
def test_none_is_sought_without_rows_or_time_to_judge_it(change, monkeypatch):
    monkeypatch.delattr(shortlist, "find_relevance")
    model = DDMClassifier(**QUICK | change).fit(*sparse_signal(60, 0)[:2])
    assert model.shortlist_.size == 0


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_without_held_out_rows_a_warm_start_keeps_the_weight(model):
    later = copy.deepcopy(model).set_params(warm_start=True, validation_fraction=0)
    later.fit(*sparse_signal(200, 0)[:2])
    assert later.shortlist_weight_ == model.shortlist_weight_


def test_a_number_as_temperature_is_plain_bayes_rule_on_the_same_densities(
    model, fresh
):
    plain = DDMClassifier(**model.get_params() | {"temperature": 1})
    plain.fit(*sparse_signal(200, 0)[:2])
    joint = model.predict_joint_log_proba(fresh[0])
    np.testing.assert_allclose(plain.predict_proba(fresh[0]), softmax(joint, 1), 1e-6)
    assert plain.shortlist_.size == 0


def test_rows_without_evidence_get_the_priors(model):
    rows = np.full((2, 30), 2.0)
    rows[0], rows[1, 0] = np.nan, 10
    np.testing.assert_allclose(model.predict_proba(rows), [model.class_prior_] * 2)


@pytest.mark.parametrize("gaps", [False, True])
def test_a_row_alone_and_a_saved_model_answer_alike(model, fresh, gaps):
    X = fresh[0][:600].copy()
    X[::2, TELLING[0]] = np.nan if gaps else 0
    loaded = pickle.loads(pickle.dumps(model))
    alone = [loaded.predict_proba(X[i : i + 1])[0] for i in range(4)]
    np.testing.assert_allclose(alone, model.predict_proba(X)[:4], 1e-6)


def test_categories_gaps_and_weights_reach_the_shortlist(rng):
    frame = pd.DataFrame(rng.normal(size=(900, 16))).add_prefix("x")
    frame["kind"] = rng.choice(["a", "b", "c", "d"], 900)
    y = (frame["kind"].isin(["b", "d"]) ^ (frame["x5"] > 0)).to_numpy()
    frame = frame.mask(rng.random(frame.shape) < 0.02)
    # The rows without weight would point to another column.
    weights = np.arange(700) >= 300
    labels = np.where(weights, y[:700], frame["x0"][:700] > 0)
    model = DDMClassifier(**QUICK).fit(frame[:700], labels, weights)
    assert {"x5", "kind"} <= (names := set(frame.columns[model.shortlist_]))
    assert "x0" not in names
    assert model.score(frame[700:], y[700:]) > 0.9


def test_a_telling_category_of_many_levels_is_found_and_an_idle_one_is_not(rng):
    X = np.c_[rng.integers(30, size=(400, 2)), rng.normal(size=(400, 16))]
    y = X[:, 2] + 2 * (X[:, 0] % 2) > 1
    model = DDMClassifier(categorical_features=[0, 1], **QUICK).fit(X, y)
    assert model.shortlist_.tolist() == [0, 2]


@pytest.mark.slow
def test_validation_rows_weigh_the_shortlist(fresh):
    (X, y, _), (X_val, y_val, _) = sparse_signal(200, 0), sparse_signal(100, 2)
    model = DDMClassifier(**QUICK).fit(X, y, X_val=X_val, y_val=y_val)
    assert set(TELLING) <= set(model.shortlist_)
    assert excess_loss(model, *fresh) < 0.1


def test_a_stream_continues_its_shortlist(fresh):
    model = DDMClassifier(**QUICK)
    for seed, n_rows in (2, 200), (3, 100), (4, 3), (5, 100):
        model.partial_fit(*sparse_signal(n_rows, seed)[:2], classes=[0, 1])
    assert model.shortlist_weight_ > 0.5
    assert excess_loss(model, *fresh) < 0.1


@pytest.mark.slow
def test_a_warm_start_on_other_labels_is_not_held_to_the_shortlist(fresh):
    X, y, _ = sparse_signal(200, 0)
    model = DDMClassifier(**QUICK, warm_start=True).fit(X, y)
    X = sparse_signal(600, 2)[0]
    model.fit(X, (X[:, 9] > 0).astype(int))
    assert model.score(fresh[0], fresh[0][:, 9] > 0) > 0.8


def test_one_telling_column_is_enough(rng):
    X = rng.normal(size=(700, 12))
    y = np.abs(X[:, 4]) > 0.7
    model = DDMClassifier(**QUICK | {"n_orders": 3}).fit(X[:200], y[:200])
    assert model.shortlist_.tolist() == [4]
    assert model.predict(X[200:201]) == y[200] and model.score(X[200:], y[200:]) > 0.95
