"""Hide labels from learners, and weigh their votes by how well they find them."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from .._engine.labels import places_in_class
from .labels import UNLABELLED, one_hot

_FOLDS = 5
# The log weight that a learner gains for each unit of held-out correlation.
_RIVALRY = 10.0
# Below this mean correlation classes overlap, so clusters say little about them.
_SEPARATE = 0.55
# So many more labels of this doubt keep a few lucky guesses from being certain.
_PRIOR_LABELS, _PRIOR_DOUBT = 3, 0.4
# The log odds between a row's class and each other one, after a unanimous vote.
_MARGIN = 8.0


class Ballot(NamedTuple):
    """What one learner says.

    Attributes
    ----------
    scores : ndarray of shape (trials, rows, classes)
        Trial 0 sees every label, and each other trial lacks one fold.
    reliance : float
        How far it takes clusters for classes, from 0 to 1.
    """

    scores: np.ndarray
    reliance: float


class Trials:
    """Hides labels from the learners, and counts their weighted votes.

    ``weights`` are what a hidden label of each class counts in a `correlation`.
    """

    def __init__(self, codes: np.ndarray, weights: np.ndarray) -> None:
        n_classes = len(weights)
        truth = one_hot(codes, n_classes)
        places, counts = places_in_class(codes), truth.sum(axis=0)
        # A lone label stays in every trial. On one class, naming only it would win.
        tested = (codes != UNLABELLED) & (counts[codes] > 1) & ((counts > 1).sum() > 1)
        self._weights = weights[codes[tested], None]
        self._hidden = 1 + (places + codes)[tested] % _FOLDS, np.flatnonzero(tested)
        self._answers, self.n_tested = unit(truth[tested]), tested.sum()
        self.known = np.tile(truth, (1 + _FOLDS, 1, 1))
        self.known[self._hidden] = 0
        self.labelled = self.known.sum(axis=2) > 0

    def surprises(self, shares: np.ndarray | float) -> np.ndarray:
        """Return `known` less the classes' shares; zero for a row with no label."""
        return (self.known - shares) * self.labelled[..., None]

    def on_hidden(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each tested row's scores in the trial that hid it, and its class."""
        return scores[self._hidden], self._answers.argmax(axis=1)

    def correlation(self, scores: np.ndarray) -> float:
        """Return how well ``scores`` predict the labels that were hidden."""
        products = unit(scores[self._hidden]) * self._answers
        if not products.size:
            return _SEPARATE
        return float((products * self._weights).mean() / self._weights.mean())

    def doubt(self, scores: np.ndarray) -> float:
        """Return how far ``scores`` fall short on hidden labels, up to 1 for chance."""
        return 1 - max(self.correlation(scores), 0.0)

    def error(self, scores: np.ndarray) -> float:
        """Return the share of the rows that ``scores`` are expected to get wrong."""
        weights = self.n_tested, _PRIOR_LABELS
        doubt = float(np.average([self.doubt(scores), _PRIOR_DOUBT], weights=weights))
        return (1 - 1 / scores.shape[-1]) * doubt

    def pair_correlations(self, scores: np.ndarray) -> np.ndarray:
        """Return how well ``scores`` part the hidden labels of each two classes.

        Both count equally, or always naming the one with more labels would do well.
        """
        guesses, truth = scores[self._hidden], self.known[0, self._hidden[1]]
        margins = (guesses * truth).sum(axis=1, keepdims=True) - guesses
        weights = truth / truth.sum(axis=0).clip(min=1)
        sums = np.array([weights.T @ margins**power for power in range(3)])
        count, total, squares = sums + sums.swapaxes(1, 2)
        return total / np.sqrt(count * squares + 1e-12)

    def count(self, ballots: list[Ballot]) -> np.ndarray:
        """Return the probabilities of the vote, of shape (trials, rows, classes)."""
        merits = np.array([self.correlation(unit(b.scores)) for b in ballots])
        merits += (merits.mean() - _SEPARATE) * np.array([b.reliance for b in ballots])
        return self._tally([b.scores for b in ballots], softmax(_RIVALRY * merits))

    def run_off(self, rivals: list[np.ndarray]) -> np.ndarray:
        """Return a vote of those with the fewest errors, give or take chance."""
        errors = np.array([self._missed(scores).sum() for scores in rivals])
        return self._tally(rivals, softmax(-2 * errors / np.sqrt(errors.min() + 1)))

    def lead(self, scores: np.ndarray, rival: np.ndarray) -> float:
        """Return by how many standard errors ``scores`` miss fewer hidden labels."""
        gains = self._missed(rival).astype(int) - self._missed(scores)
        return float(gains.sum() / np.sqrt(np.count_nonzero(gains) + 2))

    def _missed(self, scores: np.ndarray) -> np.ndarray:
        guesses, codes = self.on_hidden(scores)
        return guesses.argmax(axis=1) != codes

    def _tally(self, scores: list[np.ndarray], weights: np.ndarray) -> np.ndarray:
        total = np.zeros_like(self.known)
        for weight, each in zip(weights, scores, strict=True):
            total += weight * unit(each)
        return probabilities(total)


def probabilities(votes: np.ndarray) -> np.ndarray:
    """Turn summed votes into probabilities of a fixed sharpness."""
    return softmax(logits(votes), axis=-1)


def logits(votes: np.ndarray) -> np.ndarray:
    return _MARGIN * np.eye(votes.shape[-1]).std() * unit(votes)


def unit(scores: np.ndarray) -> np.ndarray:
    """Centre each row over the classes, and scale each trial to unit variance."""
    if not scores.size:
        return scores
    centred = scores - scores.mean(axis=-1, keepdims=True)
    return centred / (centred.std(axis=(-2, -1), keepdims=True) + 1e-12)
