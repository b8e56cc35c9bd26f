"""The penalties of the dense bijection. Latents have shape (units, rows)."""

import numpy as np
import torch
from scipy.special import logit
from torch import Tensor

from .latents import Latent


def log_condition(weights: Tensor) -> Tensor:
    """Sum the log condition numbers of matrices of shape (layers, units, units)."""
    values = torch.linalg.svdvals(weights.nan_to_num())
    return (values[:, 0] / values[:, -1]).log().sum()


class Divergence:
    """The squared Wasserstein distance to the target, in units of its variance.

    It is summed over the units. A sparse target adds the same distance for the
    units of each row, with equal weight.
    """

    def __init__(self, latent: Latent) -> None:
        self._latent, self._variance = latent, float(latent.distribution.var())
        self._quantiles: dict[int, Tensor] = {}

    def __call__(self, latents: Tensor) -> Tensor:
        distance = self._distance(latents)
        if self._latent.sparse:
            distance = distance + self._distance(latents.T)
        return distance * len(latents) / self._variance

    def _distance(self, samples: Tensor) -> Tensor:
        size = samples.shape[1]
        if size not in self._quantiles:
            logits = logit((np.arange(size) + 0.5) / size)
            self._quantiles[size] = torch.tensor(self._latent.from_logits(logits))
        gaps = samples.sort(1).values - self._quantiles[size].to(samples)
        return gaps.square().mean()


def dependence(inputs: Tensor) -> Tensor:
    """Sum half the squared correlations between features of different units.

    For weak dependence that is the mutual information of all pairs, as far as the
    features see it: a squashed value and its square. Products of a row with itself
    are left out, so independent units give zero on average at any batch size.
    """
    n_units, n_rows = inputs.shape
    odd = _standardise((_standardise(inputs) / 2).tanh())
    even = odd.square()
    even = _standardise(even - (even * odd).mean(1, keepdim=True) * odd)
    features = torch.cat([odd, even])
    squares = features.square()
    products = (features @ features.T).square() - squares @ squares.T
    unit = torch.arange(n_units, device=inputs.device).repeat(2)
    total = (products * (unit[:, None] < unit)).sum()
    return total / (2 * max(1, n_rows * (n_rows - 1)))


def _standardise(x: Tensor) -> Tensor:
    x = x - x.mean(1, keepdim=True)
    return x * (x.square().mean(1, keepdim=True) + 1e-6).rsqrt()
