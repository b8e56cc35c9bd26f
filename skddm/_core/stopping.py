"""Early stopping: each member's best round on its own held-out rows."""

import sys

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
# A lenient keeper puts up with a loss of this many.
_TOLERATED = 1.5
# Fewer held-out rows cannot tell learning from luck.
_MIN_ROWS = 4
_FRESH_EPOCHS = 2
_MAX_CELLS = 200_000


def clearly_positive(
    gains: np.ndarray, shares: np.ndarray, errors: float = _CLEAR
) -> bool:
    """Tell whether the mean gain of rows, under their shares, is beyond chance."""
    gain = shares @ gains
    return bool(gain > errors * np.sqrt(shares**2 @ (gains - gain) ** 2))


class Keeper:
    """Follows one member. With a ``patience`` of None, it keeps the last round.

    ``parameters`` are views of the member that training updates in place.
    If ``lenient``, it keeps the latest round that is not clearly behind the best.
    That suits the foreign-class term, whose mean rests on a few rows.
    """

    def __init__(
        self,
        model: Bijection,
        parameters: Parameters,
        data: TrainingSet,
        member: int,
        batches: Batches,
        patience: int | None,
        lenient: bool = False,
    ) -> None:
        self._lenient, self._errors = lenient, _TOLERATED if lenient else _CLEAR
        self._model, self._live, self._patience = model, parameters, patience
        rows = data.held_out(member)[: None if patience else 0]
        # Validating should cost less than the round that it judges.
        rows = rows[:: 1 + len(rows) // max(200, _MAX_CELLS // model.n_columns)]
        parts = spans(len(rows), max(1, model.chunk_size // batches.copies))
        self._blocks = [batches.block(rows[part]) for part in parts]
        self._weights = data.weights[rows] / data.weights[rows].sum()
        self._first = self._best = self._latest = self._copy()
        self._first_scores = self._best_scores = self._scores()
        self._behind, self._last_gain = 0, 0.0
        self.active, self._collapses = True, 0

    @property
    def diverged(self) -> bool:
        """Whether it collapsed twice. Once is what a few wild rows can do."""
        return self._collapses > 1

    def resume(self) -> None:
        """Follow a stopped member to the end of the plan, unless it diverged."""
        self.active, self._patience = not self.diverged, sys.maxsize

    def _copy(self) -> Parameters:
        return {name: value.clone() for name, value in self._live.items()}

    def _scores(self) -> np.ndarray:
        with torch.no_grad():
            scores = [objective(self._model, self._live, b)[0] for b in self._blocks]
        return torch.cat(scores).double().cpu().numpy() if scores else np.zeros(0)

    def update(self, collapsed: bool, epochs: float) -> float:
        """Score the member as it is now; NaN if it has stopped or has no rows.

        A plateau does not stop a member, since the falling learning rate still
        gains there. Falling clearly behind its best does, unless it is climbing
        back from a dip that the first steps caused. ``collapsed`` says that the
        training score did: that is divergence if most held-out rows agree.
        """
        if not self.active:
            return np.nan
        if self._patience is None:
            self._best = self._best if collapsed else self._copy()
            self._collapses += collapsed
            return np.nan
        scores = self._scores()
        gains = np.nan_to_num(scores - self._best_scores, nan=-1e30, neginf=-1e30)
        gain = self._weights @ gains
        # Rows seen once or twice are not yet overfitted: a dip is the steps' noise.
        fresh = epochs < _FRESH_EPOCHS
        climbing = self._best is self._first and gain > self._last_gain
        self._last_gain = gain
        enough = len(gains) >= _MIN_ROWS
        diverged = (
            collapsed and enough and np.median(gains) < -self._model.n_columns / 2
        )
        self._collapses += bool(diverged)
        worse = diverged or clearly_positive(-gains, self._weights, self._errors)
        if self._lenient and enough and (gain > 0 or not (worse or collapsed)):
            self._latest = self._copy()
        if gain > 0:
            self._best, self._best_scores, self._behind = self._copy(), scores, 0
        elif diverged or (worse and not (climbing or fresh)):
            self._behind += 1
        self.active = self._behind < self._patience and enough
        return float(self._weights @ scores) if len(scores) else np.nan

    def result(self) -> Parameters:
        """Return the best round, or the start if chance explains the gain."""
        if self._lenient and self._patience is not None:
            return self._latest
        gains = self._best_scores - self._first_scores
        learned = len(gains) >= _MIN_ROWS and clearly_positive(gains, self._weights)
        return self._best if learned or self._patience is None else self._first
