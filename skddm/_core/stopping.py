"""Early stopping: each member's best round on its own held-out rows."""

import sys

import numpy as np
import torch

from .batches import Batches, Block, TrainingSet
from .bijection import Bijection
from .chance import CLEAR, clearly_positive, differences
from .data import spans
from .network import Parameters
from .objective import objective
from .pruning import Pruner
from .weights import effective_rows

# A lenient keeper puts up with a loss of this many standard errors.
_TOLERATED = 1.5
# Fewer held-out rows cannot tell learning from luck.
_MIN_ROWS = 4
_FRESH_EPOCHS = 2
_MAX_CELLS = 200_000


class Keeper:
    """Follows one member. With a ``patience`` of None, it keeps the last round.

    ``parameters`` are views of the member that training updates in place.
    If ``lenient``, it keeps the latest round that is not clearly behind the best.
    That suits the foreign-class term, whose mean rests on a few rows. Otherwise, if
    each column has a score and heads of its own, a `Pruner` picks the round.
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
        self._lenient, self._errors = lenient, _TOLERATED if lenient else CLEAR
        self._model, self._live, self._patience = model, parameters, patience
        rows = data.held_out(member)[: None if patience else 0]
        # Validating should cost less than the round that it judges.
        rows = rows[:: 1 + len(rows) // max(200, _MAX_CELLS // model.n_columns)]
        parts = spans(len(rows), max(1, model.chunk_size // batches.copies))
        self._batches, self._rows = batches, [rows[part] for part in parts]
        self._blocks = [batches.block(some) for some in self._rows]
        self._weights = data.weights[rows] / data.weights[rows].sum()
        self._enough = effective_rows(self._weights) >= _MIN_ROWS
        self._first = self._best = self._latest = self._copy()
        self._pruner, plain = None, batches.copies == 1 and not lenient
        if plain and model.head_columns() and self._enough:
            terms = self._terms(self._first, self._blocks)
            self._pruner = Pruner(model, self._first, terms, self._weights)
        self._first_scores = self._best_scores = self._scores()[0]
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

    def _terms(self, parameters: Parameters, blocks: list[Block]) -> np.ndarray:
        with torch.no_grad():
            terms = [self._model.member_terms(parameters, b.batch)[0] for b in blocks]
        return torch.cat(terms, 1).double().cpu().numpy()

    def _masked_terms(self, candidates: list[Parameters]) -> list[np.ndarray]:
        blocks = [self._batches.block(some, mask_fraction=1.0) for some in self._rows]
        return [self._terms(parameters, blocks) for parameters in candidates]

    def _scores(self) -> tuple[np.ndarray, np.ndarray]:
        """Score the held-out rows by the member as it is, and as it would be kept."""
        if self._pruner is not None:
            terms = self._terms(self._live, self._blocks)
            return terms.sum(0), self._pruner.update(terms, self._copy)
        with torch.no_grad():
            parts = [objective(self._model, self._live, b)[0] for b in self._blocks]
        scores = torch.cat(parts).double().cpu().numpy() if parts else np.zeros(0)
        return scores, scores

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
        scores, kept = self._scores()
        gains = differences(scores, self._best_scores)
        gain = self._weights @ gains
        # Rows seen once or twice are not yet overfitted: a dip is the steps' noise.
        fresh = epochs < _FRESH_EPOCHS
        climbing = self._best is self._first and gain > self._last_gain
        self._last_gain = gain
        enough = self._enough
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
        return float(self._weights @ kept) if len(scores) else np.nan

    def result(self, mask_fraction: float) -> Parameters:
        """Return the best round, or the start if chance explains the gain."""
        if self._pruner is not None:
            return self._pruner.result(self._masked_terms, mask_fraction)
        if self._lenient and self._patience is not None:
            return self._latest
        gains = self._best_scores - self._first_scores
        learned = self._enough and clearly_positive(gains, self._weights)
        return self._best if learned or self._patience is None else self._first
