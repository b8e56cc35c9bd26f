"""A second classifier, on the few columns that tell the classes apart.

Every other column adds its own error to each class's log density, and enough of
them drown the signal.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from scipy.optimize import minimize_scalar

from .held_out import HeldOut
from .model import TableModel
from .orders import Orders, Starts
from .panel import Panel
from .problem import Problem
from .relevance import Relevance, find_relevance
from .temperature import (
    Calibration,
    log_losses,
    row_weights,
)

# A shortlist is tried if it drops at least this many columns, and this share of them.
_DROPPED, _DROPPED_SHARE = 4, 0.5
# A shorter ``max_time`` is not shared with it.
_LEAST_SECONDS = 10
# The power of a symmetric Beta prior, which keeps its weight off 0 and 1.
_HEDGE = 0.3
# Below this weight it gains too little for the time that it adds to every prediction.
_LEAST_WEIGHT = 0.35


class Shortlist(NamedTuple):
    """Class densities of some columns, and their share of the evidence."""

    relevance: Relevance
    orders: Orders
    calibration: Calibration
    weight: float

    def evidence(
        self, values: np.ndarray, dtype: torch.dtype, shares: np.ndarray
    ) -> np.ndarray:
        """Return `Calibration.evidence` of its cells, given whole rows."""
        values = values[:, self.relevance.columns]
        scores = self.orders.scores(
            self.orders.models[0].encoding.encode(values), dtype
        )
        return self.calibration.evidence(scores, values, shares)

    def to_state(self) -> dict[str, Any]:
        """Return plain values and arrays."""
        return {
            "relevance": self.relevance._asdict(),
            "orders": [model.to_state() for model in self.orders.models],
            "calibration": self.calibration._asdict(),
            "weight": self.weight,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Invert `to_state`."""
        return cls(
            Relevance(**state["relevance"]),
            Orders([TableModel.from_state(model) for model in state["orders"]]),
            Calibration(**state["calibration"]),
            state["weight"],
        )


class Draft(NamedTuple):
    """A shortlist before training. Each order shares the folds of one of the table's.

    ``older`` is the shortlist that it continues, if any.
    """

    relevance: Relevance
    starts: Starts
    older: Shortlist | None = None

    @classmethod
    def seek(cls, folds: Sequence[Problem], n_classes: int) -> Self | None:
        """Start on the relevant columns, if they are few enough to be worth a model."""
        problem, size = folds[0], folds[0].shape.n_columns
        most = min(size - _DROPPED, size * (1 - _DROPPED_SHARE))
        if most < 1 or not (problem.by_columns and _can_judge(problem)):
            return None
        relevance = find_relevance(problem)
        if not 0 < len(columns := relevance.columns) <= most:
            return None
        starts, order = [], list(range(len(columns)))
        for whole in folds[: 1 + (len(folds) > 2)]:
            fold = whole.only(columns)
            settings = {"bijection": "reordered", "order": order}
            starts.append((fold, fold.start(fold.data.labels, n_classes, **settings)))
            order = order[::-1]
        return cls(relevance, starts)

    @classmethod
    def resume(cls, folds: Sequence[Problem], older: Shortlist) -> Self:
        """Continue a shortlist."""
        starts = [
            (whole.only(older.relevance.columns), model.on(whole.source.device))
            for whole, model in zip(folds, older.orders.models, strict=False)
        ]
        return cls(older.relevance, starts, older)

    def narrowed(self, held: Sequence[HeldOut]) -> list[HeldOut]:
        """Return its share of the table's held-out rows."""
        return [
            rows._replace(values=rows.values[:, self.relevance.columns])
            for rows in held[: len(self.starts)]
        ]

    def weighed(
        self, panel: Panel, whole: Panel, shares: np.ndarray
    ) -> Shortlist | None:
        """Give the trained panel its share beside the ``whole`` table's, or drop it.

        A continued one is kept, since a small chunk may misjudge it.
        """
        (ours, rows), (theirs, _) = (
            each.held_out_evidence(len(self.starts), shares) for each in (panel, whole)
        )
        weight = self.older.weight if self.older else 0.0
        if len(rows.labels):
            weights = row_weights(rows.labels, shares, whole.n_distinct)
            # Rows of X_val or of a later chunk had no part in the race.
            luck = self.relevance.flattery * (rows.own > 0)

            def loss(share: float) -> float:
                misses = log_losses(
                    theirs + share * (ours - theirs), rows.labels, shares
                )
                hedge = _HEDGE * np.log(share * (1 - share))
                return weights @ (misses + share * luck) - hedge

            weight = round(float(minimize_scalar(loss, bounds=(0, 1)).x), 4)
        if weight < _LEAST_WEIGHT and not self.older:
            return None
        return Shortlist(
            self.relevance, Orders(panel.models), panel.calibration, weight
        )


def _can_judge(problem: Problem) -> bool:
    """Tell whether there are the time, the memory and the held-out rows for a trial."""
    seconds = problem.parameters.max_time or np.inf
    small = problem.source.cache is not None
    return seconds >= _LEAST_SECONDS and small and problem.data.validates
