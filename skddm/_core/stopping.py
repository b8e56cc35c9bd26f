"""Early stopping: each member's best round on its own held-out rows."""

import numpy as np
import torch

from .batches import Batches, TrainingSet
from .bijection import Bijection
from .data import spans
from .network import Parameters
from .objective import objective

# A difference counts from this many standard errors. One wild row alone makes a
# difference of one standard error, and must count.
_CLEAR = 0.8
# Fewer held-out rows cannot tell learning from luck.
_MIN_ROWS = 4


def clearly_positive(gains: np.ndarray, shares: np.ndarray) -> bool:
    """Tell whether the mean gain of rows, with shares that sum to 1, is beyond chance."""
    gain = shares @ gains
    return bool(gain > _CLEAR * np.sqrt(shares**2 @ (gains - gain) ** 2))


class Keeper:
    """Follows one member. Without held-out rows, it keeps the last round.

    ``parameters`` are views of the member that training updates in place.
    """

    def __init__(
        self,
        model: Bijection,
        parameters: Parameters,
        data: TrainingSet,
        rows: np.ndarray,
        batches: Batches,
        patience: int,
    ) -> None:
        self._model, self._live, self._patience = model, parameters, patience
        parts = spans(len(rows), max(1, model.chunk_size // batches.copies))
        self._blocks = [batches.block(rows[part]) for part in parts]
        self._weights = data.weights[rows] / data.weights[rows].sum()
        self._first = self._best = self._copy()
        self._first_scores = self._best_scores = self._scores()
        self._behind, self._last_gain = 0, 0.0
        self.active = True

    def _copy(self) -> Parameters:
        return {name: value.clone() for name, value in self._live.items()}

    def _scores(self) -> np.ndarray:
        with torch.no_grad():
            scores = [objective(self._model, self._live, b)[0] for b in self._blocks]
        return torch.cat(scores).double().cpu().numpy() if scores else np.zeros(0)

    def update(self, diverged: bool) -> float:
        """Score the member as it is now; NaN if it has stopped or has no rows.

        A plateau does not stop a member, since the falling learning rate still
        gains there. Falling clearly behind its best does, unless it is climbing
        back from a dip that the first steps caused.
        """
        if not self.active:
            return np.nan
        scores = self._scores()
        gains = np.nan_to_num(scores - self._best_scores, nan=-1e30, neginf=-1e30)
        gain = self._weights @ gains
        climbing = self._best is self._first and gain > self._last_gain
        self._last_gain = gain
        if not diverged and (gain > 0 or not len(gains)):
            self._best, self._best_scores, self._behind = self._copy(), scores, 0
        elif diverged or (clearly_positive(-gains, self._weights) and not climbing):
            self._behind += 1
        self.active = self._behind < self._patience and not 0 < len(gains) < _MIN_ROWS
        return float(self._weights @ scores) if len(scores) else np.nan

    def result(self) -> Parameters:
        """Return the best round, or the start if chance explains the gain."""
        gains = self._best_scores - self._first_scores
        learned = len(gains) >= _MIN_ROWS and clearly_positive(gains, self._weights)
        return self._best if learned or not len(gains) else self._first
