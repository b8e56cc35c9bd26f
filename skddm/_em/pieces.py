"""Refine the guessed classes by EM with several local pieces in each.

A class is often several clusters, such as small and large cars. One Student-t drifts
from it, and kernels on a few labels cut through it. But where pieces model the rows
no better, or the classes' pieces overlap, EM only drifts: the guesses then stand.
"""

import numpy as np
from scipy.special import softmax

from .clustering import divide_classes
from .labels import UNLABELLED
from .student import LABEL_WEIGHT, Students
from .views import Views

# Small pieces borrow most of their shape from the others.
_PIECES = Students(freedom=20.0, ridge=0.001, pooling=5.0)
_WHOLE = _PIECES._replace(pooling=1.0)
_ROUNDS, _RUNS = 12, 4
# A class has a piece for this many rows, within these limits.
_PIECE_ROWS, _FEWEST, _MOST = 20, 3, 6
# With more labels the vote tries pieces itself, and can test them.
_MOST_LABELS = 300
# Trust grows between these held-out gains over one Student-t a class, in nats a row,
# and fades between these shares of the rows that the pieces expect to get wrong.
_GAIN, _OVERLAP = (0.2, 0.6), (0.05, 0.1)
# A surer guess stands, since a class may have more clusters than pieces.
_SURE = 0.97


def refine(views: Views, codes: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Move the rows whose class the pieces dispute, as far as those deserve trust.

    Each run leaves out other rows to measure its gain on, and the runs are averaged.
    """
    free = codes == UNLABELLED
    count = min(len(codes) // (_PIECE_ROWS * shares.shape[1]), _MOST)
    if count < _FEWEST or np.count_nonzero(~free) >= _MOST_LABELS:
        return shares
    random = np.random.default_rng(0)
    folds, gains, verdicts = random.permutation(len(codes)) % _RUNS, [], []
    for run in range(_RUNS):
        points, held = views[run % len(views)], free & (folds == run)
        weights = np.where(free, ~held, LABEL_WEIGHT)
        whole = _fit(_WHOLE, 1, points, codes, shares, weights, random)
        joint = _fit(_PIECES, count, points, codes, shares, weights, random)
        gain = np.logaddexp.reduce(joint, 1) - np.logaddexp.reduce(whole, 1)
        gains.append(gain[held].sum() / max(held.sum(), 1))
        if np.mean(gains) <= 0:
            return shares
        verdicts.append(softmax(joint / 2, axis=1))
    verdict, overlap = np.mean(verdicts, axis=0), 1 - np.max(verdicts, axis=2).mean()
    trust = np.interp(np.mean(gains), _GAIN, (0, 1))
    trust *= np.interp(overlap, _OVERLAP, (1, 0))
    disputed = free & (verdict.argmax(axis=1) != shares.argmax(axis=1))
    disputed &= shares.max(axis=1) <= _SURE
    return shares + trust * disputed[:, None] * (verdict.clip(min=1e-9) - shares)


def _fit(
    family: Students,
    count: int,
    points: np.ndarray,
    codes: np.ndarray,
    shares: np.ndarray,
    weights: np.ndarray,
    random: np.random.Generator,
) -> np.ndarray:
    """Return log p(row, class), up to a constant, with ``count`` pieces a class."""
    owners = np.arange(shares.shape[1]).repeat(count)
    start = shares[:, owners] * divide_classes(shares, owners, points, random)
    allowed = (codes[:, None] == owners) | (codes[:, None] == UNLABELLED)
    (joint,) = family.rounds(points, start, [_ROUNDS], weights=weights, allowed=allowed)
    return np.logaddexp.reduce(joint.reshape(len(points), -1, count), axis=2)
