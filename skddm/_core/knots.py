"""Place the knots of one column's warps, and their values there."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

_MAX_KNOTS = 192


class _Cells(NamedTuple):
    """A column's distinct cells in order, with their shares of the weight."""

    lower: np.ndarray
    upper: np.ndarray
    mass: np.ndarray
    cumulative: np.ndarray
    n_rows: float
    evenness: float


def fit_column(
    lower: np.ndarray, upper: np.ndarray, weights: np.ndarray, evenness: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the knots, and the linear, logarithmic and quantile warps at them.

    Each cell tells as much as ``evenness`` of equal weight.
    """
    if not (n := evenness * len(lower)):
        return fit_column(np.zeros(1), np.zeros(1), np.ones(1), 1)
    lower, first, cell = np.unique(lower, return_index=True, return_inverse=True)
    mass = np.bincount(cell, weights) / weights.sum()
    cells = _Cells(lower, upper[first], mass, mass.cumsum(), n, evenness)
    knots, levels = _best_knots(cells)
    # The logarithmic tails start a little outside the data, so that fresh rows
    # which are slightly more extreme keep linear relations.
    normal = ndtri(levels)
    typical = np.ptp(np.interp([-1, 1], normal, knots)) / 2
    margins = np.diff(knots)[[0, -1]] / np.diff(normal)[[0, -1]]
    margins = np.maximum(margins, 0.3 * typical)
    knots = np.r_[knots[0] - margins[0], knots, knots[-1] + margins[1]]
    normal = np.r_[normal[0] - 1, normal, normal[-1] + 1]
    share = np.diff(np.r_[0, 0, (levels[1:] + levels[:-1]) / 2, 1, 1])
    curves = np.stack([knots, _straighten(knots, normal, share), normal])
    curves -= (curves @ share)[:, None]
    # A few wild values must not flatten the bulk of a column.
    bulk = np.abs([np.interp([-2, 2], normal, curve) for curve in curves]).max(1)
    return knots, curves / np.minimum(np.sqrt(curves**2 @ share), 2 * bulk)[:, None]


def _best_knots(cells: _Cells) -> tuple[np.ndarray, np.ndarray]:
    """Choose the number of knots by Akaike's criterion: few for a smooth column."""
    size = int(np.clip(0.8 * cells.n_rows**0.62, 3, _MAX_KNOTS))
    if (cells.lower != cells.upper).any():
        return _knots(cells, max(3, size // 2))

    def criterion(candidate: tuple[np.ndarray, np.ndarray]) -> float:
        knots, normal = candidate[0], ndtri(candidate[1])
        slopes = np.diff(normal) / np.diff(knots)
        squares = np.interp(cells.lower, knots, normal) ** 2
        fit = np.diff(candidate[1]) @ np.log(slopes) / np.ptp(candidate[1])
        return float(cells.n_rows * (fit - cells.mass @ squares / 2) - len(knots))

    sizes = sorted({max(3, size // divisor) for divisor in (1, 2, 4)})
    return max((_knots(cells, count) for count in sizes), key=criterion)


def _knots(cells: _Cells, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return about ``size`` knots, and the share of the mass below each."""
    n = cells.n_rows
    # Even in the arcsine of the level: closer in the tails than in the middle.
    targets = np.sin(np.linspace(0, np.pi / 2, size)) ** 2
    targets[1:-1] = np.clip(targets[1:-1], min(4 / n, 0.5), max(1 - 4 / n, 0.5))
    chosen = np.searchsorted(cells.cumulative, targets).clip(max=len(cells.mass) - 1)
    chosen = _with_gaps(cells, np.unique(chosen))
    lower, upper, mass, cumulative = (array[chosen] for array in cells[:4])
    # A light cell acts as a point; a heavy one gets a knot on either edge.
    heavy = (lower < upper) & ((mass > 0.5 / size) | (len(chosen) <= 2))
    sides = heavy[:, None] * np.array([-0.5, 0.5])
    knots = (((lower + upper) / 2)[:, None] + sides * (upper - lower)[:, None]).ravel()
    levels = ((cumulative - mass / 2)[:, None] + sides * mass[:, None]).ravel()
    apart = np.r_[True, np.diff(knots) > 1e-9 * (1 + np.abs(knots[1:]))]
    knots, levels = knots[apart], levels[apart]
    if len(knots) < 2:
        return knots[0] + np.array([-1.0, 1.0]), np.array([0.16, 0.84])
    # A stretch in which nothing was seen gets the mass of one row, and one of light
    # rows nearly so. A flatter warp would turn a draw into a wild value.
    lacking = (1 - cells.evenness - n * np.diff(levels)).clip(min=0)
    added = np.r_[0, np.where(np.diff(levels) < 1e-12, 1, lacking)]
    return knots, (levels * n + added.cumsum() + 0.5) / (n + added.sum() + 1)


def _with_gaps(cells: _Cells, chosen: np.ndarray) -> np.ndarray:
    """Add the cells on either side of each gap that dwarfs the rest of its piece."""
    if len(chosen) < 2:
        return chosen
    gaps = (cells.lower[1:] - cells.upper[:-1])[chosen[0] : chosen[-1]]
    counts = np.diff(chosen)
    # Chance gives one of c spacings over the share s of their sum at c (1-s)^(c-1).
    shares = 1 - (1e-3 / counts) ** (1 / np.maximum(counts - 1, 1))
    limits = np.repeat(shares * np.diff(cells.lower[chosen]), counts)
    wide = chosen[0] + np.flatnonzero(gaps > limits)
    wide = wide[np.argsort(-gaps[wide - chosen[0]], kind="stable")[: len(chosen) // 2]]
    return np.unique(np.r_[chosen, wide, wide + 1])


def _straighten(knots: np.ndarray, normal: np.ndarray, share: np.ndarray) -> np.ndarray:
    """Return the curve ``asinh((x - c) / s)`` that is closest to the normal scores."""
    levels = np.array([-6, -1.5, -0.7, 0, 0.7, 1.5, 6])
    spread = np.ptp(np.interp([-1, 1], normal, knots)) or np.diff(knots).min()
    centres = np.interp(levels, normal[1:-1], knots[1:-1])
    centres = np.r_[centres, centres[0] - spread / 4, centres[-1] + spread / 4]
    scales = spread * 2.0 ** np.arange(-5, 2)
    curves = np.arcsinh((knots - centres[:, None, None]) / scales[:, None])
    curves = curves.reshape(-1, len(knots))
    curves -= (curves @ share)[:, None]
    return curves[np.argmax(curves @ (share * normal) / np.sqrt(curves**2 @ share))]
