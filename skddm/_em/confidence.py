"""Make a mixture no surer of its classes than the guesses that it learned from."""

from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import log_softmax

from .._engine.joint import log_posterior
from .._engine.temperature import training_temperature

# A few labels can show an error rate near chance by bad luck, so the temperature
# stops at this multiple of that of training.
_MOST_MULTIPLE = 10
# With this many labels for each class, their densities need twice the temperature.
_FEW_PER_CLASS = 8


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

    def temperature_for(self, error: float, weights: np.ndarray, most: float) -> float:
        """Return the temperature, from 1 to ``most``, that expects this error."""

        def excess(temperature: float) -> float:
            best = self.softened(temperature).max(axis=1)
            return float(np.average(-np.expm1(best), weights=weights)) - error

        if excess(1.0) >= 0:
            return 1.0
        return most if excess(most) <= 0 else brentq(excess, 1.0, most, xtol=1e-6)


class Supervision(NamedTuple):
    """What a mixture learned its classes from.

    Attributes
    ----------
    n_labels : int
    share : float
        The labelled rows' share of the weight.
    error : float
        The share of the other rows' guessed labels that is expected to be wrong.
    contrasted : bool
        Whether the foreign-class term asked for a margin between the classes.
    """

    n_labels: int
    share: float
    error: float
    contrasted: bool

    def temperature(
        self, beliefs: Beliefs, weights: np.ndarray, n_columns: int
    ) -> float:
        """Blend what given labels and guessed ones call for, by their shares.

        ``beliefs`` are about the training rows, which have these ``weights``.
        """
        if not self.n_labels:
            return 1.0
        margin = training_temperature(n_columns)
        guessed = beliefs.temperature_for(self.error, weights, _MOST_MULTIPLE * margin)
        given = 1 + _FEW_PER_CLASS * len(beliefs.prior) / self.n_labels
        given *= margin if self.contrasted else 1
        return guessed * (given / guessed) ** self.share
