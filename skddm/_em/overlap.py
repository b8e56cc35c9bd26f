"""Let the labels alone part two classes that overlap more than the others do.

The vote weighs each learner over all classes, so graphs and mixtures that find the
separate ones also decide the overlapping pair. There they split the rows along some
cluster that has nothing to do with the labels, and do worse than the labels alone.
"""

import numpy as np
from scipy.special import expit

from .labelling import Guesses
from .labels import UNLABELLED
from .ridge import regress
from .trials import Trials
from .views import Views, whitened

# A pair begins to overlap where its correlation with hidden labels is below both
# the whole vote's and the first number, and overlaps fully the second number lower.
_PARTED, _SHORTFALL = 0.6, 0.3
# With few labels, separate classes seem to overlap by chance. A class's pairs do not
# count up to the first number of labels, and count fully from the second.
_LABELS = (5, 10)
# The kernels' weight against the guesses, in a pair that overlaps fully.
_MOST_WEIGHT = 0.8
# The kernels give way as they trail the vote by these numbers of standard errors.
_TRAILING = (1, 2)
# Overlapping classes have noisy labels, so the kernels are smoother than the vote's.
_SHARPNESS, _RIDGE = 0.3, 0.2


def part_overlaps(views: Views, codes: np.ndarray, guesses: Guesses) -> np.ndarray:
    """Divide a row's share anew between its two likeliest classes, if they overlap."""
    shares, free = guesses.shares.copy(), codes == UNLABELLED
    counts = np.bincount(codes[~free])
    overlaps = _overlaps(guesses, counts)
    ranking = np.argsort(-shares, axis=1)[:, :2]
    pairs = np.sort(ranking, axis=1)
    for pair in np.unique(pairs[free & (overlaps[*pairs.T] > 0)], axis=0):
        inside = np.isin(ranking[:, 0], pair)
        sides = np.where(free, UNLABELLED, codes == pair[1])[inside]
        new, merit = _kernel_odds(Views(*(view[inside] for view in views)), sides)
        lag = (guesses.parting[*pair] - merit) * np.sqrt(4 / np.sum(1 / counts[pair]))
        weight = overlaps[*pair] * np.interp(lag, _TRAILING, (_MOST_WEIGHT, 0))

        rows, new = np.flatnonzero(inside & free), new[free[inside]]
        old = _log_odds(guesses.shares[rows][:, pair])
        new *= np.linalg.norm(old) / (np.linalg.norm(new) + 1e-12)
        contested = (pairs[rows] == pair).all(axis=1)
        odds = (old + weight * (new - old))[contested]
        cells = np.ix_(rows[contested], pair)
        shares[cells] = shares[cells].sum(axis=1)[:, None] * expit(np.c_[-odds, odds])
    return shares


def _overlaps(guesses: Guesses, counts: np.ndarray) -> np.ndarray:
    """Return how much worse each two classes were parted than most, from 0 to 1."""
    if len(counts) == 2:
        # The vote was weighed on this very pair.
        return np.zeros((2, 2))
    shortfall = (min(1 - guesses.doubt, _PARTED) - guesses.parting) / _SHORTFALL
    fewest = np.minimum.outer(counts, counts)
    return shortfall.clip(0, 1) * np.interp(fewest, _LABELS, (0, 1))


def _kernel_odds(views: Views, sides: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the log odds of two classes' rows, and how well they part hidden labels.

    Overlapping classes often differ only in directions of little variance, and the
    unlabelled rows tell which those are.
    """
    trials = Trials(sides, np.ones(2))
    standard, ranked = (view - view.mean(axis=0) for view in views)
    spaces = (
        standard,
        whitened(standard, standard, 0.003),
        whitened(ranked, ranked, 0.03),
    )
    vote = trials.count([regress(x, trials, _SHARPNESS, _RIDGE) for x in spaces])
    return _log_odds(vote[0]), trials.pair_correlations(vote)[0, 1]


def _log_odds(shares: np.ndarray) -> np.ndarray:
    return np.log(shares[:, 1] / shares[:, 0])
