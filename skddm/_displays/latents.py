"""The latents against their target, and their dependence."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .._density import DDMDensity
from .._dependence import mutual_information
from .._engine.checks import make_generator
from .._entropy import spread_logits
from .canvas import PLAIN, axes_or_new, density_model, divide, positions, pyplot

_DEFAULT_LATENTS = 12
_BINS = 25
# The colour scale reaches at least this far, so that noise stays pale.
_NOTABLE_NATS = 0.05


@dataclass(kw_only=True, eq=False, repr=False)
class LatentDisplay:
    """Each latent's histogram against the target, beside the dependence matrix.

    Build it with `from_estimator`.

    Parameters
    ----------
    latents : ndarray of shape (n_samples, n_latents)
        The latents to show.
    target : scipy.stats distribution
        What each should follow.
    dependence : ndarray of shape (n_latents, n_latents)
        The mutual information of each pair, in nats.
    names : list of str
        A label for each latent.

    Attributes
    ----------
    figure_ : matplotlib Figure
        The figure drawn on.
    axes_ : ndarray of matplotlib Axes of shape (n_latents,)
        The histograms.
    dependence_ax_ : matplotlib Axes
        The matrix.
    """

    latents: np.ndarray
    target: Any
    dependence: np.ndarray
    names: list[str]

    @classmethod
    def from_estimator(
        cls,
        estimator: DDMDensity,
        X: Any,
        *,
        features: Any = None,
        random_state: Any = 0,
        ax: Any = None,
    ) -> Self:
        """Plot the latents of some rows, with ties spread over their intervals.

        Parameters
        ----------
        estimator : DDMDensity
            A fitted model.
        X : frame or array-like of shape (n_samples, n_features)
            Rows, best ones that it did not train on.
        features : list of names or positions, default=None
            The latents to show; the first twelve by default.
        random_state : int, RandomState or Generator, default=0
            Fixes the spread of ties.
        ax : matplotlib Axes, default=None
            Is replaced by the panels. By default a figure is created.

        Returns
        -------
        display : LatentDisplay
            The plotted display.
        """
        model, target = density_model(estimator), estimator._target()
        names = model.schema.names
        shown = list(range(len(names)))[:_DEFAULT_LATENTS]
        if features is not None:
            shown = positions(model, features)
        table, random = estimator._table(X), make_generator(random_state)
        logits = spread_logits(model, table, random)[0][:, shown]
        # Only an autoregressive latent belongs to one column.
        named = model.bijection.conditions and hasattr(estimator, "feature_names_in_")
        return cls(
            latents=target.from_logits(logits),
            target=target.distribution,
            dependence=mutual_information(logits),
            names=[str(names[k]) if named else f"latent {k}" for k in shown],
        ).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Is replaced by the panels. By default a figure is created.

        Returns
        -------
        display : LatentDisplay
            This display.
        """
        count = len(self.names)
        n_rows = math.ceil(math.sqrt(count))
        ax = axes_or_new(ax, (11, max(4.5, 1.4 * n_rows)))
        self.figure_ = ax.figure
        left, self.dependence_ax_ = divide(ax, 1, 2)[0]
        grid = divide(left, n_rows, math.ceil(count / n_rows), sharey=True)
        self.axes_ = grid.ravel()[:count]
        for spare in grid.ravel()[count:]:
            spare.remove()
        for panel, name, z in zip(self.axes_, self.names, self.latents.T, strict=True):
            self._histogram(panel, z[~np.isnan(z)])
            panel.set_title(name, fontsize="small", **PLAIN)
        grid[n_rows // 2, 0].set_ylabel("Share of rows")
        self._legend(grid[0, 0])
        self._matrix(self.dependence_ax_)
        return self

    def _histogram(self, ax: Any, latents: np.ndarray) -> None:
        """Draw shares, since a Beta's pdf is unbounded. End bins hold the tails."""
        low, high = self.target.support()
        if math.isinf(high):
            low, high = self.target.ppf([5e-4, 1 - 5e-4])
        edges = np.linspace(low, high, _BINS + 1)
        expected = np.diff(np.r_[0, self.target.cdf(edges[1:-1]), 1])
        counts = np.histogram(latents.clip(edges[0], edges[-1]), edges)[0]
        shares = counts / max(1, len(latents))
        ax.stairs(shares, edges, fill=True, alpha=0.6, label="rows")
        ax.stairs(expected, edges, baseline=None, color="black", label="target")
        if expected.max() > 0.3:
            ax.set_yscale("log")
        ax.tick_params(labelsize="small")

    def _legend(self, ax: Any) -> None:
        """Put the legend above a panel's title, where it hides no bar."""
        ax.legend(
            loc="lower center",
            bbox_to_anchor=(0.5, 1),
            borderaxespad=2,
            fontsize="small",
            frameon=False,
        )

    def _matrix(self, ax: Any) -> None:
        top = max(_NOTABLE_NATS, np.nan_to_num(self.dependence).max())
        colours = pyplot().get_cmap("Reds").with_extremes(bad="lightgrey")
        image = ax.imshow(self.dependence, vmin=0, vmax=top, cmap=colours)
        ticks = range(len(self.names))
        ax.set_xticks(ticks, self.names, rotation=90, fontsize="small", **PLAIN)
        ax.set_yticks(ticks, self.names, fontsize="small", **PLAIN)
        ax.set_title("Dependence between latents")
        bar = ax.inset_axes((1.04, 0, 0.04, 1))
        ax.figure.colorbar(image, cax=bar, label="Mutual information (nats)")
