"""Any small, odd table gives finite, valid output from every estimator.

Set SKDDM_EXAMPLES for a longer campaign.
"""

import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from skddm import DDMClassifier, DDMDensity, DDMImputer, DDMMixture, DDMOutlierDetector

pytestmark = [
    pytest.mark.filterwarnings("error::RuntimeWarning"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]
campaign = settings(max_examples=int(os.environ.get("SKDDM_EXAMPLES", "8")))
QUICK = {"max_iter": 2, "random_state": 0}
COLUMNS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "cauchy": lambda rng, n: rng.standard_cauchy(n),
    "skewed": lambda rng, n: rng.lognormal(0, 8, n),
    "counts": lambda rng, n: rng.poisson(2, n),
    "rounded": lambda rng, n: rng.normal(size=n).round(1),
    "zeros": lambda rng, n: rng.exponential(size=n) * (rng.random(n) < 0.2),
    "constant": lambda rng, n: np.full(n, 7),
    "one_wild": lambda rng, n: np.r_[1e12, rng.normal(size=n - 1)],
    "ramp": lambda rng, n: np.arange(n) * np.pi,
}


@st.composite
def tables(draw):
    """Draw a table and weights. The first two rows are complete and have weight."""
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    n = draw(st.sampled_from([2, 3, 7, 25, 90]))
    kinds = draw(st.lists(st.sampled_from(list(COLUMNS)), min_size=1, max_size=4))
    X = np.column_stack(
        [COLUMNS[kind](rng, n) * 10.0 ** draw(st.integers(-30, 30)) for kind in kinds]
    )
    X[2:][rng.random(X[2:].shape) < draw(st.sampled_from([0, 0.1, 0.6]))] = np.nan
    weights = rng.lognormal(0, draw(st.sampled_from([0, 1, 6])), n)
    weights[2:] *= rng.random(n - 2) >= draw(st.sampled_from([0, 0.3]))
    return X, weights


def assert_probabilities(probabilities):
    assert (probabilities >= 0).all()
    assert_allclose(probabilities.sum(1), 1)


@campaign
@given(tables(), st.sampled_from([2, 1000]))
def test_density(table, max_iter):
    X, weights = table
    model = DDMDensity(max_iter=max_iter, random_state=0).fit(X, sample_weight=weights)
    draws = model.sample(20, random_state=0)
    assert np.isfinite(model.score_samples(np.r_[X, draws])).all()
    assert np.isfinite(draws).all()
    for mapped in (latents := model.transform(X)), model.inverse_transform(latents):
        assert_array_equal(np.isfinite(mapped), np.isfinite(X))


@campaign
@given(tables())
def test_classifier(table):
    X, weights = table
    model = DDMClassifier(**QUICK).fit(X, np.arange(len(X)) % 3, weights)
    assert_probabilities(model.predict_proba(X))
    assert np.isfinite(model.score_samples(X)).all()
    assert np.isfinite(model.sample(5)[0]).all()


@campaign
@given(tables(), st.booleans())
def test_mixture(table, labelled):
    X, weights = table
    y = np.r_[0, 1, np.full(len(X) - 2, -1)] if labelled else None
    model = DDMMixture(n_components=2, **QUICK).fit(X, y, weights)
    assert_probabilities(model.predict_proba(X))
    assert np.isfinite(model.score_samples(X)).all()


@campaign
@given(tables())
def test_imputer(table):
    X, weights = table
    filled = DDMImputer(**QUICK).fit(X, sample_weight=weights).transform(X)
    assert np.isfinite(filled).all()
    assert_array_equal(filled[~np.isnan(X)], X[~np.isnan(X)])


@campaign
@given(tables())
def test_outlier_detector(table):
    X, weights = table
    model = DDMOutlierDetector(**QUICK).fit(X, sample_weight=weights)
    assert np.isfinite(model.decision_function(X)).all()
