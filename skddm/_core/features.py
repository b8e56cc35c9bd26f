"""Turn cells into the network's inputs and the heads' targets."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from .data import Axes, Rows, as_tensor
from .mixture import Targets
from .warp import LINEAR, N_WARPS, QUANTILE, Warps

N_FEATURES = 4 + N_WARPS
N_CONTEXT = 3
N_DIRECT = 6
_FREQUENCY = 3.0
# In units of the residual: the width that stands for a point, and infinity.
_POINT, _FAR = 1e-9, 1e12


class Warped(NamedTuple):
    """Cells under every warp, of shape (warps, columns, rows).

    ``half`` is half the width of each interval, or None if all are points.
    """

    centre: Tensor
    slope: Tensor
    half: Tensor | None

    def standardised(self, residual: Tensor, scale: Tensor) -> Residuals:
        """Return the cells in units of their residuals, whose slope is ``scale``."""
        half = None if self.half is None else self.half * scale
        return Residuals(residual, self.slope.log() + scale.log(), half)


class Residuals(NamedTuple):
    """Standardised cells, shaped as `Warped` ones after any dimension of classes."""

    centre: Tensor
    log_slope: Tensor
    half: Tensor | None


def warp_cells(
    warps: Warps, lower: Tensor, upper: Tensor | None, columns: slice = slice(None)
) -> Warped:
    if upper is None:
        return Warped(*warps.forward(lower, columns), None)
    ends, slopes = warps.forward(torch.cat([lower, upper], 1), columns)
    (start, end), slope = ends.chunk(2, 2), slopes[..., : lower.shape[1]]
    width = end - start
    # The difference of two close values loses the digits that the slope keeps.
    half = torch.where(width < 1e-7, slope * (upper - lower), width).mul_(0.5)
    return Warped(start + half, slope, half)


def column_features(x: Tensor, residual: Tensor, dtype: torch.dtype) -> Tensor:
    """Map (warps, columns, rows) twice to features of (columns, features, rows)."""
    features = x.new_empty((x.shape[1], N_FEATURES, x.shape[2]), dtype=dtype)
    features[:, 0], features[:, 1] = x[LINEAR], x[QUANTILE]
    features[:, 4:] = residual.transpose(0, 1)
    angle = features.clamp_(-6, 6)[:, 1] * _FREQUENCY
    features[:, 2], features[:, 3] = angle.sin().mul_(0.7), angle.cos().mul_(0.7)
    return features


def context_features(features: Tensor, given: Tensor) -> Tensor:
    """Return what every unit may know: the given values, and who is given."""
    return torch.cat([features[:, 0] * given, features[:, 1] * given, given])


def direct_features(means: Tensor, dtype: torch.dtype) -> Tensor:
    """Map Gaussian means of (warps, columns, rows) to (columns, features, rows)."""
    value, rank = means[[LINEAR, QUANTILE]].to(dtype).clamp_(-6, 6)
    waves = [wave(f * rank) for f in (1.5, 3.0) for wave in (torch.sin, torch.cos)]
    return torch.stack([value, rank, *waves], 1)


def cell_targets(cells: Residuals, ends: Tensor | None, dtype: torch.dtype) -> Targets:
    """Make the mixtures' targets. Without ``ends``, every cell is a point."""
    residual, log_slope, half = cells
    if half is None or ends is None:
        lower, log_slope = _per_column([residual, log_slope], dtype)
        return Targets(lower, None, None, log_slope)
    point = (half == 0).to(dtype)
    below, above = (half.add(end, alpha=_FAR) for end in ends)
    width = (below + above).to(dtype).add_(point, alpha=_POINT).clamp_(min=1e-25)
    log_slope = (log_slope - math.log(_POINT)).to(dtype).mul_(point)
    parts = [residual - below, residual + above, width, log_slope]
    return Targets(*_per_column(parts, dtype))


def open_ends(axes: Axes, rows: Rows) -> Tensor | None:
    """Mark the intervals that reach down, and those that reach up, to infinity."""
    lower, upper = rows.lower, rows.upper
    if upper is None:
        return None
    floor, ceiling = as_tensor(axes[2:], lower.device).unsqueeze(2).unbind()
    return torch.stack([lower <= floor, upper >= ceiling]) & (upper > lower)


def _per_column(parts: list[Tensor], dtype: torch.dtype) -> list[Tensor]:
    """Turn each (..., warps, columns, rows) into (..., columns, warps, 1, rows)."""
    turned = (part.transpose(-3, -2).unsqueeze(-2) for part in parts)
    return [
        t.to(dtype, copy=True, memory_format=torch.contiguous_format) for t in turned
    ]
