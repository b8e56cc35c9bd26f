"""Spread tied cells over their intervals, for a model that has no CDF to score them.

A cell's point follows a logistic of unit variance on the warped axis, truncated to
the interval. That is nearly uniform in a narrow cell, and covers an open end.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from .data import Axes, Rows
from .features import open_ends, warp_cells
from .warp import Warps

_SCALE = math.sqrt(3) / math.pi


def dequantise(
    warps: Warps, axes: Axes, rows: Rows, levels: Tensor
) -> tuple[Tensor, Tensor]:
    """Return warped points, and the log weights that turn density into score.

    ``levels``, in (0, 1), broadcasts to (draws, 1, columns, rows). The results have
    shapes (draws, warps, columns, rows) and (draws, warps, rows). Over uniform
    levels, the mean of density times weight is the probability of the tied cells
    times the density of the others.
    """
    centre, slope, half = warp_cells(warps, rows.lower, rows.upper)
    if half is None or rows.upper is None:
        return centre[None], slope.log().sum(1)[None]
    ends = open_ends(axes, rows)
    assert ends is not None
    below, above = ends
    low = ((centre - half) / _SCALE).masked_fill_(below, -math.inf)
    high = ((centre + half) / _SCALE).masked_fill_(above, math.inf)
    width = (2 * half / _SCALE).masked_fill_(below | above, math.inf)
    rest, share = (-levels).log1p(), levels.log()
    log_cdf = torch.logaddexp(rest + logsigmoid(low), share + logsigmoid(high))
    log_sf = torch.logaddexp(rest + logsigmoid(-low), share + logsigmoid(-high))
    log_mass = logsigmoid(high) + logsigmoid(-low) + (-(-width).expm1()).log()
    log_weight = log_mass + math.log(_SCALE) - log_cdf - log_sf
    point = half <= 0
    return (
        torch.where(point, centre, (log_cdf - log_sf) * _SCALE),
        torch.where(point, slope.log(), log_weight).sum(2),
    )
