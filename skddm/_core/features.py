"""Turn cells into the network's inputs and the heads' targets."""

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


def warp_cells(
    warps: Warps, lower: Tensor, upper: Tensor | None, columns: slice = slice(None)
) -> Warped:
    start, slope = warps.forward(lower, columns)
    if upper is None:
        return Warped(start, slope, None)
    width = warps.forward(upper, columns)[0].sub_(start)
    # The difference of two close values loses the digits that the slope keeps.
    half = torch.where(width < 1e-7, slope * (upper - lower), width).div_(2)
    return Warped(start.add_(half), slope, half)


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


def point_targets(residual: Tensor, slope: Tensor, dtype: torch.dtype) -> Targets:
    return Targets(
        _per_column(residual, dtype), None, None, _per_column(slope.log(), dtype)
    )


def cell_targets(
    cells: Warped,
    ends: Tensor | None,
    dtype: torch.dtype,
    columns: Tensor | slice = slice(None),
) -> Targets:
    """Make targets of some columns, from cells in units of their residuals."""
    residual, slope = cells.centre[:, columns], cells.slope[:, columns]
    if cells.half is None or ends is None:
        return point_targets(residual, slope, dtype)
    half, ends = cells.half[:, columns], ends[:, columns]
    point = (half == 0).to(dtype)
    log_slope = (slope / _POINT).log_().to(dtype).mul_(point)
    below, above = (end.to(dtype) * _FAR for end in ends)
    return Targets(
        _per_column((residual - half).to(dtype).sub_(below), dtype),
        _per_column((residual + half).to(dtype).add_(above), dtype),
        _per_column(
            (2 * half).to(dtype).add_(point * _POINT + below + above), dtype
        ).clamp_(min=1e-25),
        _per_column(log_slope, dtype),
    )


def open_ends(axes: Axes, rows: Rows) -> Tensor | None:
    """Mark the intervals that reach down, and those that reach up, to infinity."""
    lower, upper = rows.lower, rows.upper
    if upper is None:
        return None
    floor, ceiling = (as_tensor(a[:, None], lower.device) for a in axes[2:])
    return torch.stack([lower <= floor, upper >= ceiling]) & (upper > lower)


def _per_column(x: Tensor, dtype: torch.dtype) -> Tensor:
    result = x.new_empty((x.shape[1], x.shape[0], 1, x.shape[2]), dtype=dtype)
    return result.copy_(x.transpose(0, 1)[:, :, None])
