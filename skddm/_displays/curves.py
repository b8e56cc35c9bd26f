"""The course of training, and the price of sparsity."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from .._density import DDMDensity
from .._sparsity import sparsity_curve
from .canvas import axes_or_new, divide

_SPARSITY_PANELS = {
    "scores": "Held-out log density (nats)",
    "marginal_entropies": "Sum of marginal entropies (nats)",
    "total_correlations": "Total correlation (nats)",
}


@dataclass(kw_only=True, eq=False, repr=False)
class TrainingCurveDisplay:
    """The objective on training and validation rows, by round.

    Build it with `from_estimator`.

    Parameters
    ----------
    train_score, validation_score : ndarray of shape (n_rounds,)
        The curves. One that is all NaN is left out.

    Attributes
    ----------
    figure_ : matplotlib Figure
        The figure drawn on.
    ax_ : matplotlib Axes
        The panel.
    """

    train_score: np.ndarray
    validation_score: np.ndarray

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Plot the curves of the last fit.

        Parameters
        ----------
        estimator : estimator
            A fitted estimator that has ``train_score_`` and ``validation_score_``.
        ax : matplotlib Axes, default=None
            Where to draw. By default a figure is created.

        Returns
        -------
        display : TrainingCurveDisplay
            The plotted display.
        """
        check_is_fitted(estimator)
        return cls(
            train_score=estimator.train_score_,
            validation_score=estimator.validation_score_,
        ).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. By default a figure is created.

        Returns
        -------
        display : TrainingCurveDisplay
            This display.
        """
        self.ax_ = ax = axes_or_new(ax, (6, 4))
        self.figure_ = ax.figure
        curves = {"Training": self.train_score, "Validation": self.validation_score}
        for label, curve in curves.items():
            if not np.isnan(curve).all():
                ax.plot(np.arange(1, len(curve) + 1), curve, marker=".", label=label)
        ax.set(xlabel="Round", ylabel="Objective (nats per row)")
        ax.xaxis.get_major_locator().set_params(integer=True)
        ax.legend()
        return self


@dataclass(eq=False, repr=False)
class SparsityCurveDisplay:
    """Likelihood, marginal entropy and total correlation against sparsity.

    Bands span one standard error over splits.

    Parameters
    ----------
    curve : Bunch
        The result of `sparsity_curve`.

    Attributes
    ----------
    figure_ : matplotlib Figure
        The figure drawn on.
    axes_ : ndarray of matplotlib Axes of shape (3,)
        The panels.
    """

    curve: Bunch

    @classmethod
    def from_estimator(
        cls,
        estimator: DDMDensity,
        X: Any,
        sparsities: Any,
        *,
        groups: Any = None,
        cv: Any = None,
        n_jobs: int | None = None,
        ax: Any = None,
    ) -> Self:
        """Run `sparsity_curve`, and plot it.

        Parameters
        ----------
        estimator : DDMDensity
            With ``bijection="dense"``; it need not be fitted.
        X : frame or array-like of shape (n_samples, n_features)
            Rows to split.
        sparsities : array-like of shape (n_levels,)
            Mean activations to try.
        groups : array-like of shape (n_samples,), default=None
            Group labels, for a splitter that takes them.
        cv : int, splitter or iterable, default=None
            The splits; five folds by default.
        n_jobs : int, default=None
            joblib workers, over levels and splits.
        ax : matplotlib Axes, default=None
            Is replaced by the panels. By default a figure is created.

        Returns
        -------
        display : SparsityCurveDisplay
            The plotted display.
        """
        return cls(
            sparsity_curve(
                estimator, X, sparsities, groups=groups, cv=cv, n_jobs=n_jobs
            )
        ).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Is replaced by the panels. By default a figure is created.

        Returns
        -------
        display : SparsityCurveDisplay
            This display.
        """
        ax = axes_or_new(ax, (11, 3.5))
        self.figure_, self.axes_ = ax.figure, divide(ax, 1, 3)[0]
        order = np.argsort(self.curve.sparsities)
        levels = self.curve.sparsities[order]
        for panel, name in zip(self.axes_, _SPARSITY_PANELS, strict=True):
            values = self.curve[name][order]
            mean = values.mean(1)
            error = values.std(1) / np.sqrt(max(1, values.shape[1] - 1))
            panel.plot(levels, mean, marker="o")
            panel.fill_between(levels, mean - error, mean + error, alpha=0.2)
            panel.axvline(
                self.curve.sparsest, c="k", ls=":", label="Sparsest within 1 SE"
            )
            panel.set(xscale="log", ylabel=_SPARSITY_PANELS[name])
            panel.set_xlabel("Sparsity (mean activation)")
            panel.set_xticks(levels, [f"{level:.2g}" for level in levels])
            panel.minorticks_off()
        self.axes_[0].legend(fontsize="small")
        return self
