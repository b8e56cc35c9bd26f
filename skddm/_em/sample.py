"""Choose the rows on which the first responsibilities are guessed."""

import numpy as np

from .._engine.labels import places_in_class
from .labels import UNLABELLED

MAX_LABELS = 1000
# The lightest rows of a class, up to this share of its weight, may be left out.
_NEGLIGIBLE = 0.01
_FEWEST_ROWS = 20


def choose_rows(
    codes: np.ndarray,
    weights: np.ndarray,
    groups: np.ndarray,
    size: int,
    random: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return about ``size`` rows, with labels of every class, and what each stands for.

    Graphs and kernels count rows alike, so light rows are thinned. Of the labelled
    copies in one of the ``groups`` only one is taken, or a hidden label would show.
    """
    keys = random.random(len(codes)) / weights
    order, floors = np.argsort(keys), _floors(codes, weights)
    counts = (keys * floors < 1)[order]
    labelled = order[counts & (codes[order] != UNLABELLED)]
    pairs = groups[labelled] * (codes.max() + 1) + codes[labelled]
    labelled = labelled[np.sort(np.unique(pairs, return_index=True)[1])]
    turns = np.argsort(places_in_class(codes[labelled]), kind="stable")
    labelled = labelled[turns[: max(min(MAX_LABELS, size), 2 * codes.max() + 2)]]
    counts[:_FEWEST_ROWS] = True
    first = order[counts][:size]
    rows = np.union1d(labelled, first[codes[first] == UNLABELLED])
    # A row that was taken by chance also stands for those that were not.
    stakes = np.maximum(weights[rows], 1 / keys[first[-1]])
    stakes /= stakes.min()
    return rows, stakes / stakes.mean()


def _floors(codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weight from which a row of each row's class is sure to count."""
    floors = np.empty_like(weights)
    for code in np.unique(codes):
        own = np.sort(weights[inside := codes == code])
        # A few heavy rows must not make all the others negligible.
        total = np.minimum(own, own[-1 - min(len(own) // 10, _FEWEST_ROWS)]).cumsum()
        floors[inside] = own[total.searchsorted(_NEGLIGIBLE * total[-1])]
    return floors
