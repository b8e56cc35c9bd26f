"""Increasing quadratic splines: onto, with a continuous slope and an exact inverse."""

from typing import NamedTuple

import torch
from torch import Tensor

N_KNOTS = 17
SPACING = 0.5
REACH = SPACING * (N_KNOTS // 2)


class Activation(NamedTuple):
    """One spline for each unit and class, which maps zero to zero.

    Its slope is linear between evenly spaced knots, and constant outside them.
    Both tensors have shape (..., units, classes, knots). Methods take values of
    shape (units, rows), and each row's class or None.
    """

    values: Tensor
    slopes: Tensor

    @classmethod
    def from_slopes(cls, slopes: Tensor) -> Activation:
        values = (slopes.cumsum(-1) - slopes / 2) * SPACING
        return cls(values - values[..., N_KNOTS // 2, None], slopes)

    def _ends(self, piece: Tensor, labels: Tensor | None) -> tuple[Tensor, ...]:
        """Return the value at the start of each piece, and the slopes at its ends."""
        index = piece if labels is None else piece + N_KNOTS * labels
        values, slopes = self.values.flatten(1), self.slopes.flatten(1)
        return (
            values.gather(1, index),
            slopes.gather(1, index),
            slopes.gather(1, index + 1),
        )

    def forward(self, x: Tensor, labels: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the values and the slopes."""
        # Clamping again after the cast keeps a diverged NaN a valid index.
        place = (x.detach() + REACH).div_(SPACING).clamp_(0, N_KNOTS - 2)
        piece = place.long().clamp_(0, N_KNOTS - 2)
        value, left, right = self._ends(piece, labels)
        step = x - (piece.to(x.dtype) * SPACING - REACH)
        inner = step.clamp(0, SPACING)
        slope = left.lerp(right, inner / SPACING)
        return value.addcmul(step, slope).addcmul(inner, left - slope, value=0.5), slope

    def inverse(self, y: Tensor, labels: Tensor | None) -> Tensor:
        knots = self.values if labels is None else self.values[:, labels]
        piece = (knots[..., 1:-1] <= y[..., None]).sum(2)
        value, left, right = self._ends(piece, labels)
        rise = torch.minimum((y - value).clamp(min=0), SPACING * (left + right) / 2)
        slope = (left.square() + 2 * (right - left) / SPACING * rise).sqrt()
        step = 2 * rise / (left + slope) + (y - value - rise) / slope
        return piece.to(y.dtype) * SPACING - REACH + step
