"""Monotone maps of each axis, piecewise linear with logarithmic tails."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from .data import ABSENT, Rows

LINEAR, LOGARITHMIC, QUANTILE = range(3)
N_WARPS = 3


class Warps(NamedTuple):
    """Three warps of every column, over shared knots.

    The linear warp keeps linear relations exact, the logarithmic one
    straightens products and skew, and the quantile one makes the marginal
    normal. At a distance ``d`` past an end knot with slope ``s``, a warp has
    moved on by ``log(1 + s d)``.

    Attributes
    ----------
    knots : Tensor of shape (columns, knots)
    values : Tensor of shape (warps, columns, knots)
    slopes : Tensor of shape (warps, columns, knots + 1)
        Below the first knot, between knots, and above the last.
    optimism : Tensor of shape (warps, columns, 1)
        How much higher the mean log slope is on the fitted rows than on fresh ones.
    """

    knots: Tensor
    values: Tensor
    slopes: Tensor
    optimism: Tensor

    def forward(self, x: Tensor, columns: slice = slice(None)) -> tuple[Tensor, Tensor]:
        """Warp (columns, rows) to values and slopes of (warps, columns, rows)."""
        knots = self.knots[columns]
        piece = torch.searchsorted(knots, x.contiguous(), right=True)
        start = (piece - 1).clamp_(min=0)
        shape = (len(self.values), *x.shape)
        slope = self.slopes[:, columns].gather(2, piece.expand(shape))
        step = slope * (x - knots.gather(1, start))
        outside = ((piece == 0) | (piece == knots.shape[1])).nonzero(as_tuple=True)
        if len(outside[0]):
            tail = step[:, *outside]
            step[:, *outside] = tail.abs().log1p().copysign(tail)
            slope[:, *outside] /= 1 + tail.abs()
        return step.add_(self.values[:, columns].gather(2, start.expand(shape))), slope

    def inverse(self, value: Tensor, warp: Tensor, column: int) -> Tensor:
        """Undo, for each row of one column, the warp that ``warp`` names."""
        values, size = self.values[:, column], self.knots.shape[1]
        # One sorted table serves all warps: each is shifted clear of the last.
        shift = 1e6 * torch.arange(len(values), device=value.device)
        table = (values.clamp(-1e5, 1e5) + shift[:, None]).flatten()
        key = value.clamp(-1e5, 1e5) + shift[warp]
        piece = torch.searchsorted(table, key, right=True) - warp * size
        start = (piece - 1).clamp_(min=0)
        step = value - values.take(warp * size + start)
        tail = step.abs().clamp_(max=300).expm1_().copysign_(step)
        step = torch.where((piece == 0) | (piece == size), tail, step)
        slope = self.slopes[:, column].take(warp * (size + 1) + piece)
        return self.knots[column].take(start) + step / slope


def fit_warps(rows: Rows, weights: Tensor) -> dict[str, np.ndarray]:
    """Fit the arrays of `Warps` to the cells that are not absent."""
    size = int(np.clip(0.4 * rows.size**0.62, 3, 128))
    lower, mass = rows.lower.cpu().numpy(), weights.cpu().numpy()
    upper = lower if rows.upper is None else rows.upper.cpu().numpy()
    seen = np.broadcast_to(mass > 0, lower.shape)
    if rows.roles is not None:
        seen = seen & (rows.roles != ABSENT).cpu().numpy()
    fits = [
        _fit_column(a[keep], b[keep], mass[keep], size)
        for a, b, keep in zip(lower, upper, seen, strict=True)
    ]
    # Columns share a number of knots: the spare ones repeat the last.
    counts = np.array([len(knots) for knots, _ in fits])
    index = np.arange(counts.max() + 1)
    knots, values, slopes = [], [], []
    for (points, curves), count in zip(fits, counts, strict=True):
        pad = np.minimum(index[:-1], count - 1)
        knots.append(points[pad])
        values.append(curves[:, pad])
        slope = np.maximum(np.diff(curves) / np.diff(points), 1e-30)
        slopes.append(slope[:, np.clip(index - 1, 0, count - 2)])
    optimism = np.zeros((N_WARPS, len(fits), 1))
    optimism[QUANTILE, :, 0] = (counts - 3) / np.maximum(seen.sum(1), counts)
    return {
        "knots": np.stack(knots),
        "values": np.stack(values, axis=1),
        "slopes": np.stack(slopes, axis=1),
        "optimism": optimism,
    }


def _fit_column(
    lower: np.ndarray, upper: np.ndarray, weights: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the knots, and the value of each warp at them."""
    n = len(lower)
    if not n:
        return _fit_column(np.zeros(1), np.zeros(1), np.ones(1), size)
    lower, first, cell = np.unique(lower, return_index=True, return_inverse=True)
    upper, mass = upper[first], np.bincount(cell, weights)
    knots, levels = _quantile_knots(lower, upper, mass / mass.sum(), n, size)
    # Tails start one typical spacing outside the data, so fresh rows that are
    # slightly more extreme still keep linear relations.
    margin = knots[-1] - knots[0]
    normal = ndtri(levels)
    reach = margin / (normal[-1] - normal[0])
    ends = np.maximum(np.diff(knots)[[0, -1]] / np.diff(normal)[[0, -1]], 0.3 * reach)
    knots = np.r_[knots[0] - ends[0], knots, knots[-1] + ends[1]]
    normal = np.r_[normal[0] - 1, normal, normal[-1] + 1]
    share = np.diff(np.r_[0, 0, (levels[1:] + levels[:-1]) / 2, 1, 1])
    curves = np.stack([knots, _straighten(knots, normal, share), normal])
    curves -= (curves @ share)[:, None]
    # A few wild values must not flatten the bulk of a column.
    bulk = np.abs([np.interp([-2, 2], normal, curve) for curve in curves]).max(1)
    curves /= np.minimum(np.sqrt(curves**2 @ share), 2 * bulk)[:, None]
    return knots, curves


def _quantile_knots(
    lower: np.ndarray, upper: np.ndarray, mass: np.ndarray, n: int, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Choose knots among the edges of the cells, with the share of mass below."""
    above = np.cumsum(mass)
    # Even in the arcsine of the level: closer in the tails than in the middle.
    targets = np.sin(np.linspace(0, np.pi / 2, size)) ** 2
    targets[1:-1] = np.clip(targets[1:-1], min(4 / n, 0.5), max(1 - 4 / n, 0.5))
    chosen = np.unique(np.searchsorted(above, targets).clip(max=len(mass) - 1))
    point = (lower == upper)[chosen]
    # A light cell acts as a point; a heavy one gets a knot on either edge.
    both = ~point & ((mass[chosen] > 0.5 / size) | (len(chosen) <= 2))
    middle, level = (lower + upper)[chosen] / 2, (above - mass / 2)[chosen]
    half = np.where(both, (upper - lower)[chosen] / 2, 0)
    spread = np.where(both, mass[chosen] / 2, 0)
    knots = np.stack([middle - half, middle + half], axis=1).ravel()
    levels = np.stack([level - spread, level + spread], axis=1).ravel()
    apart = np.r_[True, (np.diff(knots) > 1e-9) & (np.diff(levels) > 1e-12)]
    # Two heavy cells with nothing seen between them leave that gap one row's mass.
    gap = np.r_[False, (np.diff(knots) > 1e-9)] & ~apart
    knots, levels = knots[apart | gap], (levels * n + np.cumsum(gap))[apart | gap]
    if len(knots) < 2:
        return knots[0] + np.array([-1.0, 1.0]), np.array([0.16, 0.84])
    return knots, (levels + 0.5) / (n + gap.sum() + 1)


def _straighten(knots: np.ndarray, normal: np.ndarray, share: np.ndarray) -> np.ndarray:
    """Return the curve ``asinh((x - c) / s)`` that is closest to the normal scores."""
    levels = np.array([-6, -1.5, -0.7, 0, 0.7, 1.5, 6])
    spread = np.ptp(np.interp([-1, 1], normal, knots))
    centres = np.interp(levels, normal[1:-1], knots[1:-1])
    centres = np.r_[centres, centres[0] - spread / 4, centres[-1] + spread / 4]
    scales = spread * 2.0 ** np.arange(-5, 2)
    curves = np.arcsinh((knots - centres[:, None, None]) / scales[:, None])
    curves = curves.reshape(-1, len(knots))
    curves -= (curves @ share)[:, None]
    return curves[np.argmax(curves @ (share * normal) / np.sqrt(curves**2 @ share))]
