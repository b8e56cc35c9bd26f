"""Samples against data in two columns, under the model's contours."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from scipy.ndimage import gaussian_filter

from .._core.data import isolated, spans
from .._density import DDMDensity
from .._engine.checks import COUNT, make_generator
from .._engine.model import TableModel
from .canvas import PLAIN, axes_or_new, density_model, divide, positions

_RESOLUTION = 100
_HISTOGRAM_DRAWS, _DRAWS_AT_ONCE = 50_000, 5000
_MASSES = (0.95, 0.8, 0.5)


@dataclass(kw_only=True, eq=False, repr=False)
class SampleDisplay:
    """Data and samples side by side, with contours of the model's density.

    The contours enclose 50%, 80% and 95% of the mass in view. Build it with
    `from_estimator`.

    Parameters
    ----------
    data, samples : ndarray of shape (n_samples, 2)
        The points of the two panels.
    grid : ndarray of shape (2, n_points)
        Evenly spaced values of the two columns.
    density : ndarray of shape (n_points, n_points)
        The density at ``grid[0, i], grid[1, j]``.
    names : list of str
        The two columns' labels.

    Attributes
    ----------
    figure_ : matplotlib Figure
        The figure drawn on.
    axes_ : ndarray of matplotlib Axes of shape (2,)
        The panels of the data and of the samples.
    """

    data: np.ndarray
    samples: np.ndarray
    grid: np.ndarray
    density: np.ndarray
    names: list[str]

    @classmethod
    def from_estimator(
        cls,
        estimator: DDMDensity,
        X: Any,
        *,
        features: Any = None,
        n_samples: int = 2000,
        random_state: Any = 0,
        ax: Any = None,
    ) -> Self:
        """Plot two numeric columns of some rows and of as many samples.

        The contours are those of the model's marginal density. If a column has
        ties, or a dense model has further columns, they come from a smoothed
        histogram of many samples.

        Parameters
        ----------
        estimator : DDMDensity
            A fitted model.
        X : frame or array-like of shape (n_samples, n_features)
            Rows to compare with.
        features : pair of names or positions, default=None
            The columns to show; the first two numeric ones by default.
        n_samples : int, default=2000
            The most points in a panel.
        random_state : int, RandomState or Generator, default=0
            Fixes the samples, and which rows are shown.
        ax : matplotlib Axes, default=None
            Is replaced by the panels. By default a figure is created.

        Returns
        -------
        display : SampleDisplay
            The plotted display.
        """
        model, random = density_model(estimator), make_generator(random_state)
        COUNT.check("n_samples", n_samples)
        pair, table = _pair(model, features), estimator._table(X)
        rows = np.sort(random.permutation(len(table))[:n_samples])
        data = model.schema.read(table[rows])[:, pair]
        samples = model.sample(len(data), random)[:, pair]
        grid = _grid(np.r_[data, samples])
        has_marginal = model.bijection.conditions or model.bijection.n_columns == 2
        if has_marginal and not model.encoding.tied[pair].any():
            density = _marginal(model, pair, grid)
        else:
            density = _histogram(model, pair, grid, random)
        names = model.schema.names
        named = hasattr(estimator, "feature_names_in_")
        return cls(
            data=data,
            samples=samples,
            grid=grid,
            density=density,
            names=[str(names[k]) if named else f"column {names[k]}" for k in pair],
        ).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Is replaced by the panels. By default a figure is created.

        Returns
        -------
        display : SampleDisplay
            This display.
        """
        ax = axes_or_new(ax, (9, 4.2))
        self.figure_ = ax.figure
        self.axes_ = divide(ax, 1, 2, sharex=True, sharey=True)[0]
        heights = np.sort(self.density, axis=None)
        outside = (1 - np.array(_MASSES)) * heights.sum()
        levels = np.unique(heights[np.searchsorted(heights.cumsum(), outside)])
        panels = ("Data", self.data, "C0"), ("Samples", self.samples, "C1")
        for panel, (title, points, colour) in zip(self.axes_, panels, strict=True):
            panel.scatter(*points.T, s=8, color=colour, alpha=0.5, linewidths=0)
            panel.contour(
                *self.grid, self.density.T, levels, colors="k", linewidths=0.7
            )
            panel.set(
                title=title, xlim=self.grid[0, [0, -1]], ylim=self.grid[1, [0, -1]]
            )
            panel.set_xlabel(self.names[0], **PLAIN)
        self.axes_[0].set_ylabel(self.names[1], **PLAIN)
        return self


def _pair(model: TableModel, features: Any) -> list[int]:
    numeric = [k for k, f in enumerate(model.schema.fields) if f.kind == "number"]
    pair = numeric[:2] if features is None else positions(model, features)
    if len(pair) != 2 or len(set(pair) & set(numeric)) != 2:
        names = [model.schema.names[k] for k in pair]
        raise ValueError(
            f"features must be two different numeric columns; got {names}."
        )
    return pair


def _grid(points: np.ndarray) -> np.ndarray:
    """Span the points with a margin, but for the wildest few."""
    low, high = np.nanquantile(points, [0.001, 0.999], axis=0, method="nearest")
    margin = np.where(high > low, 0.1 * (high - low), 1.0)
    return np.linspace(low - margin, high + margin, _RESOLUTION, axis=1)


def _marginal(model: TableModel, pair: list[int], grid: np.ndarray) -> np.ndarray:
    values = np.full((_RESOLUTION**2, model.bijection.n_columns), np.nan)
    values[:, pair] = np.stack(np.meshgrid(*grid, indexing="ij"), -1).reshape(-1, 2)
    with isolated(model.bijection.device):
        scores = [
            model.row_scores(values[part], torch.float64)
            for part in spans(len(values), model.bijection.chunk_size)
        ]
    return np.exp(np.concatenate(scores)).reshape(_RESOLUTION, _RESOLUTION)


def _histogram(
    model: TableModel, pair: list[int], grid: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    parts = range(_HISTOGRAM_DRAWS // _DRAWS_AT_ONCE)
    draws = np.vstack([model.sample(_DRAWS_AT_ONCE, random)[:, pair] for _ in parts])
    cell = grid[:, 1] - grid[:, 0]
    edges = np.c_[grid, grid[:, -1] + cell] - cell[:, None] / 2
    counts = np.histogramdd(draws, list(edges))[0]
    # A kernel narrower than a lattice's step would draw its teeth.
    steps = [np.median(np.diff(np.unique(np.r_[x, x.max() + 1]))) for x in draws.T]
    widths = np.clip(0.7 * np.array(steps) / cell, 1.5, 5)
    return gaussian_filter(counts, widths) / (len(draws) * cell.prod())
