"""Give the classes the shares of the rows that the hidden labels imply.

Learners favour a rare class that has its fair share of the labels or more. But the
mean vote of the unlabelled rows is a blend of each class's, which hidden labels show.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, softmax

from .balance import matching_shifts
from .trials import Trials

# Trust in the estimate grows between these mean numbers of hidden labels for a class.
_LABELS = (20, 40)
# New shares are taken by half if they gain this many nats over those of the guesses.
_GAIN = 1.25
# Trust halves where labelled rows are this many standard errors more or less sure than
# the others. Rows that were labelled for being doubtful say nothing of the rest.
_ATYPICAL = 1.5


class _Votes(NamedTuple):
    """Each class's mean vote less that of the unlabelled rows, and its covariance.

    A vote is a row's probabilities, followed by how sure they are.
    """

    means: np.ndarray
    covariances: np.ndarray

    @classmethod
    def of(cls, trials: Trials, vote: np.ndarray) -> Self:
        vote = np.dstack([vote, np.square(vote).sum(axis=2)])
        free, size = vote[:, ~trials.labelled[0]], vote.shape[2]
        excess, codes = trials.on_hidden(vote - free.mean(axis=1, keepdims=True))
        means, covariances = [], []
        for rows in (excess[codes == code] for code in range(size - 1)):
            means.append(rows.sum(axis=0) / (count := max(len(rows), 1)))
            # One more label, voted at random, keeps a clean record from being certain.
            scatter = (rows - means[-1]).T @ (rows - means[-1])
            covariances.append((scatter + np.eye(size) / (size - 1)) / count**2)
        chance = np.cov(free[0].T, ddof=0) / free.shape[1]
        return cls(np.array(means), np.array([*covariances, chance]))

    def misfit(self, shares: np.ndarray, parts: slice) -> float:
        """Return the chi-square of some parts of the vote, under these shares."""
        gap = (shares @ self.means)[parts]
        covariance = np.tensordot(np.r_[shares**2, 1], self.covariances, 1)
        return float(gap @ np.linalg.solve(covariance[parts, parts], gap))


def with_likely_shares(
    guesses: np.ndarray, trials: Trials, vote: np.ndarray
) -> np.ndarray:
    """Shift the unlabelled rows' guesses, as far as the vote contradicts their mean."""
    n_classes, free = guesses.shape[1], ~trials.labelled[0]
    trust = np.interp(trials.n_tested / n_classes, _LABELS, (0, 1))
    if not (trust and free.any()):
        return guesses
    votes, odds = _Votes.of(trials, vote), np.log(guesses[free] + 1e-9)
    old = np.log(softmax(odds, axis=1).mean(axis=0))

    def loss(moves: np.ndarray) -> float:
        return (votes.misfit(softmax(old + moves), np.s_[:-1]) + moves @ moves) / 2

    best = minimize(loss, none := np.zeros(n_classes))
    found = softmax(old + best.x)
    atypical = votes.misfit(found, np.s_[:]) - votes.misfit(found, np.s_[:-1])
    trust *= expit(2 * (loss(none) - best.fun - _GAIN)) * expit(_ATYPICAL**2 - atypical)
    shifts = matching_shifts(odds, softmax(old + trust * best.x))
    result = guesses.copy()
    result[free] = softmax(odds + shifts, axis=1)
    return result
