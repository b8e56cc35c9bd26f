"""What sparser codes cost in likelihood and in independence."""

from typing import Any

import numpy as np
from scipy import stats
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.utils import Bunch

from ._density import DDMDensity

_MEASURES = ("scores", "marginal_entropies", "total_correlations")


def sparsity_curve(
    estimator: DDMDensity,
    X: Any,
    sparsities: Any,
    *,
    groups: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
) -> Bunch:
    """Cross-validate a dense model with Beta latents at several sparsities.

    Parameters
    ----------
    estimator : DDMDensity
        With ``bijection="dense"``. Clones of it are fitted with ``latent="beta"``.
    X : frame or array-like of shape (n_samples, n_features)
        Rows to split. Each held-out part needs at least 20.
    sparsities : array-like of shape (n_levels,)
        Mean activations to try. Lower is sparser.
    groups : array-like of shape (n_samples,), default=None
        Group labels, for a splitter that takes them.
    cv : int, splitter or iterable, default=None
        As in :func:`sklearn.model_selection.cross_validate`; five folds by default.
    n_jobs : int, default=None
        joblib workers, over levels and splits.

    Returns
    -------
    curve : Bunch
        Measures are on held-out rows, in nats.

        sparsities : ndarray of shape (n_levels,)
            The levels, in the order given.
        scores : ndarray of shape (n_levels, n_splits)
            The mean log density.
        marginal_entropies : ndarray of shape (n_levels, n_splits)
            The sum of the latents' entropies.
        total_correlations : ndarray of shape (n_levels, n_splits)
            The estimate of their dependence.
        best_sparsity : float
            The level of the highest mean score.
        sparsest : float
            The lowest level whose mean score is within one standard error, over
            splits, of the highest.

    See Also
    --------
    SparsityCurveDisplay : Plots the result.
    DDMDensity.entropy : Defines the measures.
    """
    levels = _check_levels(estimator, sparsities)
    search = GridSearchCV(
        clone(estimator).set_params(latent="beta"),
        {"sparsity": levels.tolist()},
        scoring=_measure,
        cv=cv,
        n_jobs=n_jobs,
        refit=False,
        error_score="raise",
    ).fit(X, groups=groups)
    results, splits = search.cv_results_, range(search.n_splits_)
    measures = {
        name: np.column_stack([results[f"split{i}_test_{name}"] for i in splits])
        for name in _MEASURES
    }
    means = measures["scores"].mean(1)
    best = means.argmax()
    error = stats.sem(measures["scores"][best]) if len(splits) > 1 else 0.0
    return Bunch(
        sparsities=levels,
        **measures,
        best_sparsity=float(levels[best]),
        sparsest=float(levels[means >= means[best] - error].min()),
    )


def _check_levels(estimator: DDMDensity, sparsities: Any) -> np.ndarray:
    if not isinstance(estimator, DDMDensity):
        raise TypeError(
            f"estimator must be a DDMDensity; got {type(estimator).__name__}."
        )
    if estimator.bijection != "dense":
        raise ValueError(
            "sparsity_curve needs bijection='dense'. The autoregressive bijection maps "
            "conditional CDFs onto any target, so its density and its dependence are "
            "the same at every sparsity."
        )
    if np.ndim(sparsities) != 1 or not len(sparsities):
        raise ValueError(f"sparsities must be a list of levels; got {sparsities!r}.")
    for level in sparsities:
        estimator._ranges["sparsity"].check("Each of sparsities", level)
    return np.array(sparsities, dtype=np.float64)


def _measure(estimator: DDMDensity, X: Any, y: None = None) -> dict[str, float]:
    report = estimator.entropy(X)
    values = (
        -report.cross_entropy,
        report.marginal_entropies.sum(),
        report.total_correlation,
    )
    return dict(zip(_MEASURES, values, strict=True))
