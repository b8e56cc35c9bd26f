"""Tell whether some classes have more than their share of the labels, and undo that.

Labels may be a random sample, or come by the dozen for one class and singly for
another. Learners take the first for granted; the unlabelled rows can tell.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax
from sklearn.metrics.pairwise import rbf_kernel

from .labels import UNLABELLED, one_hot
from .trials import logits

_REFERENCE_ROWS = 1000
# Candidate shares are these powers of the labels' counts. A random sample, the first,
# has this many times the prior odds of each other one.
_POWERS, _RANDOM_ODDS = np.linspace(1, 0, 11), 4.0
# Half the squared distance between two classes, as a share of the rows' variance.
_SEPARATIONS = 0.2 * 2 ** np.linspace(-2, 2, 9)
# More labels than this in a class add little: classes are never equally far apart.
_MOST_COUNTED = 30
_MATCHING_STEPS = 40


class Balance(NamedTuple):
    """The classes' shares of the rows, and those over their shares of the labels."""

    shares: np.ndarray
    ratios: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray, codes: np.ndarray) -> Self:
        """Estimate the shares, between those of the labels and equal ones."""
        counts = np.bincount(codes[codes != UNLABELLED])
        own = counts / counts.sum()
        shares = _likely_shares(points, codes, counts) if np.ptp(counts) else own
        return cls(shares, shares / own)

    def shifted(self, scores: np.ndarray) -> np.ndarray:
        """Shift (trials, rows, classes) scores until the classes get their shares.

        They move only part of the way unless some ratio is beyond two, or a half.
        """
        if not (strength := min(np.abs(np.log2(self.ratios)).max(), 1)):
            return scores
        odds = logits(scores)
        return odds + strength * matching_shifts(odds, self.shares)


def matching_shifts(odds: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return what to add to (..., rows, classes) log odds, for these mean shares."""
    shifts = np.zeros_like(odds[..., :1, :])
    for _ in range(_MATCHING_STEPS):
        found = softmax(odds + shifts, axis=-1).mean(axis=-2, keepdims=True)
        shifts += np.log(shares / found)
    return shifts


def _likely_shares(
    points: np.ndarray, codes: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """Return the posterior mean, from where the classes lie around the mean row.

    In a kernel's feature space, a class lies the nearer to it the more rows it has.
    """
    labelled = codes != UNLABELLED
    gram, variance = _centred_kernel(points, labelled)
    marks, size = one_hot(codes[labelled], len(counts)), len(gram)
    products = marks.T @ gram @ marks / _pairs(counts).clip(min=1)
    noise = np.square(gram).sum() / (size * (size - 1)) + 1e-12
    precision = _pairs(counts.clip(max=_MOST_COUNTED)) / noise
    candidates = softmax(_POWERS[:, None] * np.log(counts), axis=1)
    fits = []
    for shares in candidates:
        means = np.eye(len(counts)) - shares
        expected = (variance * _SEPARATIONS)[:, None, None] * (means @ means.T)
        fits.append(-(precision * (products - expected) ** 2).sum(axis=(1, 2)) / 4)
    fits[0] += np.log(_RANDOM_ODDS)
    return softmax(fits).sum(axis=1) @ candidates


def _pairs(counts: np.ndarray) -> np.ndarray:
    return np.outer(counts, counts) - np.diag(counts)


def _centred_kernel(points: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, float]:
    """Return products of distinct ``rows`` about the mean row, and the variance."""
    rate, step = 0.5 / (points.var(axis=0).sum() or 1.0), len(points) // _REFERENCE_ROWS
    reference = points[:: 1 + step]
    levels = rbf_kernel(points[rows], reference, rate).mean(axis=1)
    level = rbf_kernel(reference, gamma=rate).mean()
    gram = rbf_kernel(points[rows], gamma=rate) - levels - levels[:, None] + level
    np.fill_diagonal(gram, 0)
    return gram, 1 - level
