"""Monotone maps of each axis, piecewise linear with logarithmic tails."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from .data import ABSENT, Rows
from .knots import fit_column
from .weights import evenness

LINEAR, LOGARITHMIC, QUANTILE = range(3)
N_WARPS = 3
# A tail that bends sooner turns a draw a few deviations out into a wild value.
_BEND = 16.0
_REACH, _APART = 1e5, 1e6


class Warps:
    """Three warps of every column, over shared knots.

    The linear warp keeps linear relations exact, the logarithmic one
    straightens products and skew, and the quantile one makes the marginal
    normal. At a distance ``d`` past an end knot with slope ``s``, a warp has
    moved on by ``b log(1 + s d / b)``, where ``b`` is `_BEND`.

    Parameters
    ----------
    knots : Tensor of shape (columns, knots)
    values : Tensor of shape (warps, columns, knots)
    slopes : Tensor of shape (warps, columns, knots + 1)
        Below the first knot, between knots, and above the last.
    optimism : Tensor of shape (warps, columns, 1)
        How much higher the mean log slope is on the fitted rows than on fresh ones.
    """

    def __init__(
        self, knots: Tensor, values: Tensor, slopes: Tensor, optimism: Tensor
    ) -> None:
        self.knots, self.values, self.slopes = knots, values, slopes
        self.optimism = optimism
        starts = torch.cat([knots[None], values])
        starts = torch.cat([starts[..., :1], starts], 2)
        tails = torch.zeros_like(slopes[:1])
        tails[..., [0, -1]] = 1
        # For each piece: whether it is a tail, its knot, the values there, the slopes.
        self._pieces = torch.cat([tails, starts, slopes])
        self._sizes = [1, 1, len(values), len(slopes)]

    def forward(self, x: Tensor, columns: slice = slice(None)) -> tuple[Tensor, Tensor]:
        """Warp (columns, rows) to values and slopes of (warps, columns, rows)."""
        knots, pieces = self.knots[columns], self._pieces[:, columns]
        piece = torch.searchsorted(knots, x.contiguous(), right=True)
        found = pieces.gather(2, piece.expand(pieces.shape[0], -1, -1))
        outside, knot, value, slope = found.split_with_sizes(self._sizes)
        step = slope * (x - knot)
        if outside.sum():
            column, row = outside[0].nonzero().T
            tail = step[:, column, row] / _BEND
            step[:, column, row] = tail.abs().log1p().copysign(tail) * _BEND
            slope = slope.clone()
            slope[:, column, row] /= 1 + tail.abs()
        return step.add_(value), slope

    def inverse(self, value: Tensor, warp: Tensor, column: int) -> Tensor:
        """Undo, for each row of one column, the warp that ``warp`` names."""
        key = torch.add(value.clamp(-_REACH, _REACH), warp, alpha=_APART)
        # Each warp has one more piece than knots.
        piece = torch.searchsorted(self._sorted[column], key.contiguous(), right=True)
        found = self._inverse_pieces[column].index_select(0, (piece + warp).flatten())
        outside, knot, start, slope = found.T.view(4, *value.shape)
        step = value - start
        if (tails := outside.nonzero(as_tuple=True))[0].numel():
            tail = step[tails] / _BEND
            step[tails] = tail.abs().clamp_(max=300).expm1_().copysign_(tail) * _BEND
        return knot.addcdiv(step, slope)

    @cached_property
    def _sorted(self) -> Tensor:
        """Return each column's values in one table, each warp clear of the last."""
        shifts = _APART * torch.arange(len(self.values)).to(self.values)[:, None]
        return (self.values.clamp(-_REACH, _REACH).transpose(0, 1) + shifts).flatten(1)

    @cached_property
    def _inverse_pieces(self) -> Tensor:
        """Return the pieces as (columns, warps x pieces, their four numbers)."""
        parts = torch.broadcast_tensors(*self._pieces.split_with_sizes(self._sizes))
        return torch.stack(parts, 3).transpose(0, 1).flatten(1, 2)


def fit_warps(rows: Rows, weights: Tensor, copies: Tensor) -> dict[str, np.ndarray]:
    """Fit the arrays of `Warps` to the cells that are not absent."""
    lower, mass = rows.lower.cpu().numpy(), weights.cpu().numpy()
    upper = lower if rows.upper is None else rows.upper.cpu().numpy()
    seen = np.broadcast_to(mass > 0, lower.shape)
    if rows.roles is not None:
        seen = seen & (rows.roles != ABSENT).cpu().numpy()
    even = evenness(weights.cpu(), copies.cpu(), torch.tensor(seen)).numpy()
    fits = [
        fit_column(a[keep], b[keep], mass[keep], worth)
        for a, b, keep, worth in zip(lower, upper, seen, even, strict=True)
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
    # Akaike: a fitted number gains about one nat over all rows, and more on few.
    n_rows = np.maximum(even * seen.sum(1) - 4, 1)
    optimism[LOGARITHMIC, :, 0] = np.minimum(3 / n_rows, 1)
    optimism[QUANTILE, :, 0] = np.minimum(counts / n_rows, 1)
    return {
        "knots": np.stack(knots),
        "values": np.stack(values, axis=1),
        "slopes": np.stack(slopes, axis=1),
        "optimism": optimism,
    }
