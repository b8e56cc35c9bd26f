"""The target marginals of the latents.

A latent has three forms, each a monotone function of the others: the *logit* of
its CDF value, which bijections exchange; its *input*, on the real line; and the
latent itself, which is the input or, on (0, 1), its sigmoid. Densities are those
of inputs, so a saturated latent loses nothing.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from scipy import special, stats
from torch import Tensor
from torch.nn.functional import logsigmoid

# The floats nearest to the ends of (0, 1) that keep their full precision.
_INSIDE = np.finfo(np.float64).tiny, 1 - np.finfo(np.float64).epsneg
# Below this input, the first term of the Beta CDF's series is exact in float64.
_SERIES = -40.0


class Latent(ABC):
    """A target marginal. Conversions work on float64 arrays and keep NaN."""

    #: Whether the latent is the sigmoid of its input.
    bounded: ClassVar[bool] = False
    #: Whether each row's units should follow the target too.
    sparse: ClassVar[bool] = False
    #: The latent's distribution, from `scipy.stats`.
    distribution: Any

    @abstractmethod
    def log_density(self, inputs: Tensor) -> Tensor:
        """Return the log density of inputs."""

    @abstractmethod
    def logits(self, inputs: np.ndarray) -> np.ndarray:
        """Return the logits of the CDF values of inputs."""

    @abstractmethod
    def inputs(self, logits: np.ndarray) -> np.ndarray:
        """Invert `logits`."""

    def activate(self, inputs: Tensor) -> Tensor:
        return inputs.sigmoid() if self.bounded else inputs

    def from_logits(self, logits: np.ndarray) -> np.ndarray:
        """Return latents, which stay strictly inside their support."""
        inputs = self.inputs(logits)
        return special.expit(inputs).clip(*_INSIDE) if self.bounded else inputs

    def to_logits(self, latents: np.ndarray) -> np.ndarray:
        """Invert `from_logits`. An end of the support stands for its neighbour."""
        if self.bounded:
            return self.logits(special.logit(latents.clip(*_INSIDE)))
        return self.logits(latents)

    def log_pdf(self, logits: np.ndarray) -> np.ndarray:
        """Return the log density of the latents that have these logits."""
        inputs = torch.tensor(self.inputs(logits))
        slope = _log_sigmoid_slope(inputs) if self.bounded else 0.0
        return (self.log_density(inputs) - slope).numpy()


def _log_sigmoid_slope(x: Tensor) -> Tensor:
    return logsigmoid(x) + logsigmoid(-x)


class Normal(Latent):
    distribution = stats.norm

    def log_density(self, inputs: Tensor) -> Tensor:
        return -(inputs.square() + math.log(2 * math.pi)) / 2

    def logits(self, inputs: np.ndarray) -> np.ndarray:
        return special.log_ndtr(inputs) - special.log_ndtr(-inputs)

    def inputs(self, logits: np.ndarray) -> np.ndarray:
        tail = special.log_expit(-np.abs(logits))
        return np.copysign(special.ndtri_exp(tail), logits)


class Logistic(Latent):
    distribution = stats.logistic

    def log_density(self, inputs: Tensor) -> Tensor:
        return _log_sigmoid_slope(inputs)

    def logits(self, inputs: np.ndarray) -> np.ndarray:
        return inputs

    def inputs(self, logits: np.ndarray) -> np.ndarray:
        return logits


class Uniform(Logistic):
    bounded = True
    distribution = stats.uniform


class Laplace(Latent):
    distribution = stats.laplace

    def log_density(self, inputs: Tensor) -> Tensor:
        return -inputs.abs() - math.log(2)

    def logits(self, inputs: np.ndarray) -> np.ndarray:
        size = np.abs(inputs)
        return np.copysign(size + np.log1p(-np.expm1(-size)), inputs)

    def inputs(self, logits: np.ndarray) -> np.ndarray:
        return np.copysign(special.log_expit(-np.abs(logits)) + math.log(2), logits)


class Beta(Latent):
    """The Beta of mean ``sparsity``, whose shapes sum to ``concentration``.

    Inputs above zero are mirrored, so that no sigmoid is ever close to one.
    """

    bounded = sparse = True

    def __init__(self, sparsity: float, concentration: float) -> None:
        self._a, self._b = concentration * sparsity, concentration * (1 - sparsity)
        self._log_beta = float(special.betaln(self._a, self._b))
        self.distribution = stats.beta(self._a, self._b)

    def log_density(self, inputs: Tensor) -> Tensor:
        kernel = self._a * logsigmoid(inputs) + self._b * logsigmoid(-inputs)
        return kernel - self._log_beta

    def _mirror(self, low: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the sign, the two shapes and the series' constant on each side."""
        a, b = np.where(low, self._a, self._b), np.where(low, self._b, self._a)
        return np.where(low, 1.0, -1.0), a, b, np.log(a) + self._log_beta

    def logits(self, inputs: np.ndarray) -> np.ndarray:
        sign, a, b, constant = self._mirror(inputs <= 0)
        x = -np.abs(inputs)
        exact = np.log(special.betainc(a, b, special.expit(np.maximum(x, _SERIES))))
        tail = np.where(x < _SERIES, a * x - constant, exact)
        return sign * (tail - np.log(-np.expm1(tail)))

    def inputs(self, logits: np.ndarray) -> np.ndarray:
        sign, a, b, constant = self._mirror(logits <= self.logits(np.zeros(1)))
        tail = special.log_expit(sign * logits)
        x = (tail + constant) / a
        near = x >= _SERIES
        x[near] = special.logit(
            special.betaincinv(a[near], b[near], np.exp(tail[near]))
        )
        return sign * x


_FIXED: dict[str, type[Latent]] = {
    "normal": Normal,
    "uniform": Uniform,
    "logistic": Logistic,
    "laplace": Laplace,
}
LATENTS = (*_FIXED, "beta")


def latent_of(settings: Mapping[str, Any]) -> Latent:
    """Return the target that a model's settings name; normal if they name none."""
    name = settings.get("latent", "normal")
    if name == "beta":
        return Beta(settings["sparsity"], settings["concentration"])
    return _FIXED[name]()
