"""Any small, odd table gives finite, valid output from every estimator.

For a longer campaign on new seeds, run for example::

    SKDDM_EXAMPLES=200 pytest tests/test_odd_tables.py
"""

import os
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from skddm import DDMClassifier, DDMDensity, DDMImputer, DDMMixture, DDMOutlierDetector

pytestmark = [
    pytest.mark.filterwarnings("error::RuntimeWarning"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]
EXAMPLES = int(os.environ.get("SKDDM_EXAMPLES", "0"))
campaign = settings(max_examples=EXAMPLES or 5, derandomize=not EXAMPLES)
QUICK = {"max_iter": 2, "random_state": 0}
ESTIMATORS = [DDMDensity, DDMClassifier, DDMMixture, DDMImputer, DDMOutlierDetector]
NUMBERS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "cauchy": lambda rng, n: rng.standard_cauchy(n),
    "skewed": lambda rng, n: rng.lognormal(0, 8, n),
    "counts": lambda rng, n: rng.poisson(2, n),
    "rounded": lambda rng, n: rng.normal(size=n).round(1),
    "zeros": lambda rng, n: rng.exponential(size=n) * (rng.random(n) < 0.2),
    "clipped": lambda rng, n: rng.normal(size=n).clip(-1, 0.5),
    "constant": lambda rng, n: np.full(n, 7),
    "one_off": lambda rng, n: np.r_[np.zeros(n - 1), 1],
    "one_wild": lambda rng, n: np.r_[1e12, rng.normal(size=n - 1)],
    "offset": lambda rng, n: 1 + 1e-14 * rng.normal(size=n),
    "two_spikes": lambda rng, n: np.arange(n) % 2 + 1e-9 * rng.normal(size=n),
    "all_scales": lambda rng, n: rng.normal(size=n) * 10 ** rng.uniform(-30, 0, n),
    "ramp": lambda rng, n: np.arange(n) * np.pi,
    "collinear": lambda rng, n: np.random.default_rng(0).normal(size=n),
}
OTHERS = {
    "text": lambda rng, n: rng.choice(["a", "b", "c"], n, p=[0.8, 0.17, 0.03]),
    "one_word": lambda rng, n: np.full(n, "a"),
    "flag": lambda rng, n: rng.random(n) < 0.2,
    "byte": lambda rng, n: rng.normal(200, 60, n).clip(0, 255).astype(np.uint8),
    "huge": lambda rng, n: rng.integers(-(2**62), 2**62, n),
    "date": lambda rng, n: rng.integers(0, 20_000, n).astype("M8[D]").astype("M8[us]"),
    "duration": lambda rng, n: rng.lognormal(10, 3, n).astype(int).astype("m8[us]"),
}


class Case(NamedTuple):
    X: Any
    gaps: np.ndarray
    weights: np.ndarray
    bounds: dict

    def build(self, estimator, **parameters):
        return estimator(**{"bounds": self.bounds, **QUICK, **parameters})


@st.composite
def cases(draw, plain=False):
    """Draw a table. Its first two rows are complete and have weight.

    A `plain` one has only numbers and no gaps.
    """
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    container = draw(st.sampled_from([np, pd, pl]))
    choices = [*NUMBERS, *([] if plain or container is np else OTHERS)]
    kinds = draw(st.lists(st.sampled_from(choices), min_size=1, max_size=5))
    n = draw(st.sampled_from([25, 2, 3, 7, 90, 300]))
    dtype = draw(st.sampled_from([np.float64, np.float32]))
    rows = np.arange(n)
    if draw(st.booleans()):
        rows = rng.integers(n // 3 + 1, size=n)
    columns, bounds = [], {}
    for k, kind in enumerate(kinds):
        column = (NUMBERS | OTHERS)[kind](rng, n)[rows]
        if kind in NUMBERS:
            column = column * 10.0 ** draw(st.just(0) | st.integers(-30, 30))
            column = column.clip(-1e38, 1e38) if dtype is np.float32 else column
            column = column.astype(dtype)
            bounds[k] = draw(bounds_around(column))
        columns.append(column)
    shape = n, len(kinds)
    gaps = rng.random(shape) < (0 if plain else draw(st.sampled_from([0, 0.1, 0.6, 1])))
    gaps[:2] = False
    weights = rng.lognormal(0, draw(st.sampled_from([0, 1, 6, 30])), n)
    weights *= 10.0 ** draw(st.integers(-30, 30))
    weights[2:] *= rng.random(n - 2) >= draw(st.sampled_from([0, 0.3, 1]))
    return Case(assemble(container, columns, gaps), gaps, weights, bounds)


@st.composite
def bounds_around(draw, column):
    """Draw two ends, each open, on the extreme value, or some way beyond it."""
    low, high = float(column.min()), float(column.max())
    reach = max(-low, high) or 1.0
    below = draw(st.sampled_from([np.inf, np.inf, 0, 1e-9, 1, 1e9]))
    above = draw(st.sampled_from([np.inf, np.inf, 0, 1e-9, 1, 1e9]))
    low, high = low - below * reach, high + above * reach
    return low, high if low < high else np.inf


def assemble(container, columns, gaps):
    if container is np:
        return np.where(gaps, np.nan, np.column_stack(columns))
    series = {
        f"x{k}": pd.Series(column).mask(gaps[:, k])
        if container is pd
        else pl.Series(column).scatter(np.flatnonzero(gaps[:, k]), None)
        for k, column in enumerate(columns)
    }
    return container.DataFrame(series)


def columns_of(X):
    if isinstance(X, np.ndarray):
        return list(X.T)
    return [X[name].to_numpy() for name in X.columns]


def gaps_of(X):
    return np.column_stack([pd.isna(column) for column in columns_of(X)])


def assert_valid_rows(rows, case):
    """The rows are complete, finite, within the bounds and in the table's container."""
    assert type(rows) is type(case.X)
    assert not gaps_of(rows).any()
    columns = columns_of(rows)
    for k, ends in case.bounds.items():
        assert_finite(column := columns[k])
        # A float32 column may hold the float32 copy of a bound.
        with np.errstate(over="ignore"):
            low, high = np.array(ends, column.dtype)
        assert low <= column.min() <= column.max() <= high


def assert_finite(values):
    assert np.isfinite(values).all()


def assert_shares(values):
    assert ((values >= 0) & (values <= 1)).all()


def assert_probabilities(probabilities):
    assert_shares(probabilities)
    assert_allclose(probabilities.sum(1), 1)


def check_density(model, case):
    model.fit(case.X, sample_weight=case.weights)
    draws = model.sample(20, random_state=0)
    assert_valid_rows(draws, case)
    assert_finite(model.score_samples(case.X))
    assert_finite(model.score_samples(draws))
    latents = model.transform(case.X)
    assert_array_equal(np.isfinite(latents), ~case.gaps)
    assert_array_equal(gaps_of(model.inverse_transform(latents)), case.gaps)


@campaign
@given(cases(), st.sampled_from([2, 1000]))
def test_density(case, max_iter):
    model = case.build(DDMDensity, max_iter=max_iter)
    check_density(model, case)
    assert_finite(model.score_features(case.X, given=[0]))
    first = columns_of(case.X)[0][0]
    assert_valid_rows(model.sample(5, random_state=0, given={0: first}), case)


@campaign
@given(cases(plain=True), st.sampled_from(["normal", "beta"]))
def test_dense_density(case, latent):
    model = case.build(DDMDensity, bijection="dense", depth=0, latent=latent)
    check_density(model, case)


@campaign
@given(cases(), st.sampled_from([2, 5, 40]))
def test_stream(case, first):
    model = case.build(DDMDensity)
    for rows in slice(first), slice(None):
        model.partial_fit(case.X[rows], sample_weight=case.weights[rows])
    assert_finite(model.score_samples(case.X))
    assert_valid_rows(model.sample(20, random_state=0), case)


@campaign
@given(cases(plain=True), st.sampled_from(ESTIMATORS), st.integers(0, 99))
def test_rows_of_any_scale_are_scored(case, estimator, seed):
    X, rng = np.column_stack(columns_of(case.X)), np.random.default_rng(seed)
    y = np.arange(len(X)) % 2
    model = estimator(**QUICK).fit(X, y, sample_weight=case.weights)
    shape = 12, X.shape[1]
    far = rng.normal(size=shape) * 10 ** rng.uniform(-30, 30, shape)
    far = np.where(rng.random(shape) < 0.2, np.nan, far).astype(X.dtype)
    if estimator is DDMImputer:
        assert_finite(model.transform(far))
    else:
        assert_finite(model.score_samples(far))
    if hasattr(model, "predict_proba"):
        assert_probabilities(model.predict_proba(far))


@pytest.mark.parametrize("y", [[0, 1, np.nan], ["a", "b", None]])
def test_missing_labels_point_to_the_mixture(y):
    with pytest.raises(ValueError, match="DDMMixture"):
        DDMClassifier().fit(np.eye(3), y)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(
    ("X", "weights", "message"),
    [
        ([[1.0, 2.0]], None, "1 sample|one class"),
        ([[1.0, np.nan], [2.0, np.nan]], None, "only missing values"),
        ([[1.0, np.nan], [2.0, np.nan], [3.0, 4.0]], [1, 1, 0], "only missing values"),
        ([[1.0], [np.inf]], None, "infinity"),
        ([[1.0], [2.0]], [0, 0], "non-zero weight"),
    ],
)
def test_a_table_with_nothing_to_learn_is_a_clear_error(estimator, X, weights, message):
    with pytest.raises(ValueError, match=message):
        estimator(**QUICK).fit(X, np.arange(len(X)) % 2, sample_weight=weights)


@campaign
@given(cases())
def test_classifier(case):
    y = np.arange(len(case.X)) % 3
    model = case.build(DDMClassifier).fit(case.X, y, case.weights)
    assert_probabilities(model.predict_proba(case.X))
    assert_finite(model.score_samples(case.X))
    assert_valid_rows(model.sample(5, random_state=0)[0], case)
    try:
        assert_shares(model.predict_ownership(case.X[:5]))
    except ValueError as error:
        assert "needs held-out rows" in str(error)


@campaign
@given(cases(), st.booleans())
def test_mixture(case, labelled):
    y = np.r_[0, 1, np.full(len(case.X) - 2, -1)] if labelled else None
    model = case.build(DDMMixture, n_components=2).fit(case.X, y, case.weights)
    assert_probabilities(model.predict_proba(case.X))
    assert_finite(model.score_samples(case.X))
    assert_valid_rows(model.sample(5, random_state=0)[0], case)


@campaign
@given(cases(), st.booleans())
def test_imputer(case, sample_posterior):
    model = case.build(DDMImputer, sample_posterior=sample_posterior)
    filled = model.fit(case.X, sample_weight=case.weights).transform(case.X)
    assert_valid_rows(filled, case)
    pairs = zip(columns_of(filled), columns_of(case.X), ~case.gaps.T, strict=True)
    for after, before, seen in pairs:
        assert_array_equal(after[seen].astype(before.dtype), before[seen])


@campaign
@given(cases())
def test_outlier_detector(case):
    model = case.build(DDMOutlierDetector).fit(case.X, sample_weight=case.weights)
    assert_finite(model.decision_function(case.X))
    assert_shares(model.p_values(case.X[:5]))
    assert_array_equal(np.isfinite(model.surprise(case.X[:5])), ~case.gaps[:5])
