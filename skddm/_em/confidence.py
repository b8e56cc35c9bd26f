"""Make a mixture no surer of its classes than the guesses that it learned from."""

from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import log_softmax

from .._engine.joint import log_posterior

_MOST_TEMPERATURE = 1000.0


class Beliefs(NamedTuple):
    """The log probabilities of the classes, before and after each row is seen.

    Attributes
    ----------
    prior : ndarray of shape (classes,)
    posterior : ndarray of shape (rows, classes)
        By plain Bayes' rule.
    """

    prior: np.ndarray
    posterior: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, weights: np.ndarray, owners: np.ndarray) -> Self:
        """Sum over the components of each class, which are adjacent in ``owners``."""
        firsts, prior = np.flatnonzero(np.diff(owners, prepend=-1)), np.log(weights)
        posterior = log_posterior(scores, prior)
        return cls(*(np.logaddexp.reduceat(x, firsts, -1) for x in (prior, posterior)))

    def softened(self, temperature: float) -> np.ndarray:
        """Temper each row's posterior, as far as its cells outweigh the prior.

        Tempering the densities alone would hand doubtful rows to the largest class,
        and the weights are as uncertain as the densities. This keeps the likeliest
        class, and still gives the prior to a row without cells.
        """
        evidence = np.ptp(self.posterior - self.prior, axis=1, keepdims=True)
        spread = np.ptp(self.prior) + 1e-12
        kept = spread / (spread + evidence)
        return log_softmax(self.posterior * (kept + (1 - kept) / temperature), axis=1)

    def temperature_for(self, error: float, weights: np.ndarray) -> float:
        """Return the least temperature, from 1, at which rows expect this error."""

        def excess(log_temperature: float) -> float:
            best = self.softened(np.exp(log_temperature)).max(axis=1)
            return float(np.average(-np.expm1(best), weights=weights)) - error

        if excess(0.0) >= 0:
            return 1.0
        if excess(most := np.log(_MOST_TEMPERATURE)) <= 0:
            return _MOST_TEMPERATURE
        return float(np.exp(brentq(excess, 0.0, most, xtol=1e-6)))
