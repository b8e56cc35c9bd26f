"""The linear prediction of a pixel from its neighbours, which the network corrects."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

# The weight of a ridge, in rows.
_RIDGE = 0.05


class Extrapolation(NamedTuple):
    """A regression for each position; those alike in channel and borders share one.

    Attributes
    ----------
    weights : Tensor of shape (positions, taps)
    intercept, deviation : Tensor of shape (positions,)
    """

    weights: Tensor
    intercept: Tensor
    deviation: Tensor

    @classmethod
    def fit(cls, taps: Tensor, values: Tensor, shares: Tensor, kinds: Tensor) -> Self:
        """Regress ``values`` of (images, positions) on ``taps``, with one more axis.

        ``shares`` weigh the values, and ``kinds`` number the positions that are alike.
        """
        values, size = values[..., None], taps.shape[2] + 1
        z = torch.cat([taps, torch.ones_like(values), values], 2).transpose(0, 1)
        moments = z.new_zeros((len(z), size + 1, size + 1))
        moments.index_add_(0, kinds, (z.mT * shares.T[:, None]) @ z)
        moments = moments[: int(kinds.max()) + 1]
        total, products = moments[:, -2, -2], moments[:, :-1, -1]
        gram = moments[:, :-1, :-1] + _RIDGE * torch.eye(size).to(z)
        solution = torch.linalg.solve(gram, products)
        errors = (moments[:, -1, -1] - (solution * products).sum(1)).clamp_(min=0)
        # One pseudo-row of unit error keeps exact fits finite.
        variance = (errors + 1) / ((total - 2 * size).clamp_(min=0) + 1)
        return cls(solution[kinds, :-1], solution[kinds, -1], variance.sqrt()[kinds])

    def predict(self, taps: Tensor, at: slice = slice(None)) -> tuple[Tensor, Tensor]:
        """Return means of (images, positions) and deviations of (positions,)."""
        means = (taps * self.weights[at].to(taps)).sum(2)
        return means + self.intercept[at], self.deviation[at]
