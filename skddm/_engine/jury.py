"""Models that never saw the rows that calibrate them, for tables of few rows.

A held-out row still helps to read its columns and to place their warps. Each column
then fits it a little too well, and over many columns fresh rows all look odd beside it.
"""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .._core.batches import TRAIN, VALIDATE
from .defaults import UNTRAINED
from .held_out import HeldOut, draw_held_out
from .model import TableModel
from .problem import Problem

_JURORS = 3
# A table needs a jury if it has more columns than this, and fewer rows for each.
_COLUMNS, _ROWS_PER_COLUMN = 8, 3
_TIME_SHARE = 0.4


class Juror(NamedTuple):
    """An untrained model, the numbers of the rows that it saw, and the other rows."""

    model: TableModel
    seen: np.ndarray
    held: HeldOut
    random: np.random.Generator

    def with_state(self, state: dict[str, Any]) -> dict[str, Any]:
        """Save the model beside the ``state`` that its held-out rows gave."""
        return {"model": self.model.to_state(), "state": state}


def jurors(problem: Problem, n_classes: int = 1) -> Iterator[Juror]:
    """Yield a model without each third of the rows, if the table needs a jury.

    A network learns little from so few rows, so each is only a start. When time is
    short there is just one.
    """
    data, size = problem.data, problem.shape.n_columns
    short = size > _COLUMNS and problem.n_distinct < _ROWS_PER_COLUMN * size
    if not (short and problem.by_columns and data.own[data.folds != TRAIN].any()):
        return
    labels = np.zeros(len(data.folds), int) if data.labels is None else data.labels
    folds, deadline = _thirds(problem), problem.deadline(_TIME_SHARE)
    for number in np.unique(folds[folds != TRAIN]):
        unseen = folds == number
        part = problem.without(unseen)
        sealed = data._replace(
            folds=np.where(unseen, VALIDATE, TRAIN), own=0 * data.own, labels=labels
        )
        yield Juror(
            part.start(labels, n_classes, **UNTRAINED),
            np.flatnonzero(~unseen),
            draw_held_out(part.source, sealed, 1, part.random),
            part.random,
        )
        if deadline is not None and time.time() > deadline:
            return


def _thirds(problem: Problem) -> np.ndarray:
    """Return each row's fold. No fold takes all of a class, or of a column's cells."""
    folds = problem.dealt(_JURORS, 1 / _JURORS)
    first = np.unique(problem.groups, return_index=True)[1]
    observed = ~np.isnan(problem.source.values(first))
    for number in range(_JURORS):
        lacking = ~observed[folds[first] != number].any(0)
        folds[np.isin(problem.groups, observed.argmax(0)[lacking])] = TRAIN
    return folds


def judges(
    jury: list[dict[str, Any]], model: TableModel, state: dict[str, Any]
) -> list[tuple[TableModel, dict[str, Any]]]:
    """Load the saved jurors and their states. Without any, ``model`` judges alone."""
    loaded = [(TableModel.from_state(each["model"]), each["state"]) for each in jury]
    return loaded or [(model, state)]
