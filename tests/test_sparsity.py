"""The sparsity curve, against fits made by hand."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.mixture import GaussianMixture

from skddm import DDMDensity, sparsity_curve

X = np.random.default_rng(0).normal(size=(240, 2))
DENSE = DDMDensity(bijection="dense", depth=0, random_state=0)


def test_the_curve_holds_held_out_measures_and_the_sparsest_good_level():
    levels = [0.5, 0.0001, 0.1]
    curve = sparsity_curve(DENSE, X, levels, cv=2)
    assert curve.sparsities.tolist() == levels
    assert DENSE.latent == "normal"
    model = clone(DENSE).set_params(latent="beta", sparsity=0.1).fit(X[:120])
    report = model.entropy(X[120:])
    assert curve.scores[2, 1] == pytest.approx(model.score(X[120:]))
    assert curve.total_correlations[2, 1] == pytest.approx(report.total_correlation)
    assert curve.marginal_entropies[2, 1] == pytest.approx(
        sum(report.marginal_entropies)
    )
    assert curve.marginal_entropies.mean(1).argsort().tolist() == [1, 2, 0]
    means = curve.scores.mean(1)
    error = np.ptp(curve.scores[means.argmax()]) / 2
    assert curve.best_sparsity == levels[means.argmax()]
    assert curve.sparsest == min(np.compress(means >= means.max() - error, levels))


def test_the_autoregressive_bijection_is_refused_with_the_reason():
    with pytest.raises(ValueError, match="the same at every sparsity"):
        sparsity_curve(DDMDensity(), X, [0.1])
    with pytest.raises(TypeError, match="DDMDensity"):
        sparsity_curve(GaussianMixture(), X, [0.1])


@pytest.mark.parametrize("levels", [0.1, [], [0.1, 1.0], [np.nan], ["low"]])
def test_bad_levels_are_refused_before_any_fit(levels):
    with pytest.raises(ValueError, match="sparsities"):
        sparsity_curve(DENSE, X, levels)
