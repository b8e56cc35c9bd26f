"""Give a column its untrained heads back, where training did it clear harm.

On a small table some columns overfit before others have learned anything. Judged by
the whole row alone, every round would then lose to the start.
"""

from collections.abc import Callable

import numpy as np
import torch

from .bijection import Bijection
from .chance import clearly_positive, differences
from .network import Parameters

# A column's loss counts from this many standard errors.
_CLEAR_LOSS = 0.7


class Pruner:
    """Follows the round that is best once its harmful heads are undone.

    Parameters
    ----------
    first : dict of str to Tensor
        One member's parameters before training.
    terms : ndarray of shape (columns, rows)
        Its scores of the held-out cells then. ``weights`` are the rows' shares.
    """

    def __init__(
        self,
        model: Bijection,
        first: Parameters,
        terms: np.ndarray,
        weights: np.ndarray,
    ) -> None:
        self._heads, self._weights = model.head_columns(), weights
        self._first = self._best = first
        self._first_terms, self._gains = terms, np.zeros_like(terms)
        self._best_gains = np.zeros(len(weights))
        # Heads that read the units already would change with them.
        self._untrained = np.ones(len(terms), bool)
        for name, columns in self._heads.items():
            if name.endswith("_weight"):
                self._untrained[columns[first[name][0].any(1).cpu().numpy()]] = False

    def _harmed(self, gains: np.ndarray) -> np.ndarray:
        return self._untrained & clearly_positive(-gains, self._weights, _CLEAR_LOSS)

    def update(self, terms: np.ndarray, copy: Callable[[], Parameters]) -> np.ndarray:
        """Take a round's scores; return those of its rows, were it pruned."""
        gains = differences(terms, self._first_terms)
        kept = gains[~self._harmed(gains)].sum(0)
        if self._weights @ (kept - self._best_gains) > 0:
            self._best, self._gains, self._best_gains = copy(), gains, kept
        return self._first_terms.sum(0) + kept

    def result(
        self,
        masked_terms: Callable[[list[Parameters]], list[np.ndarray]],
        mask_fraction: float,
    ) -> Parameters:
        """Return the best round, pruned, or the start if chance explains the gain.

        A column that gains nothing from those before it may still have learned its
        conditionals on the others, which ``masked_terms`` scores.
        """
        if not clearly_positive(self._best_gains, self._weights):
            return self._first
        harmed = self._harmed(self._gains)
        if mask_fraction and harmed.any():
            masked = differences(*masked_terms([self._best, self._first]))
            harmed &= self._harmed(self._gains + mask_fraction * (masked - self._gains))
        pruned = dict(self._best)
        for name, columns in self._heads.items():
            undone = torch.from_numpy(harmed[columns, None]).to(pruned[name].device)
            pruned[name] = self._first[name].where(undone, pruned[name])
        return pruned
