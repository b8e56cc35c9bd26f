"""Models that never saw the rows that calibrate them, for tables of few rows.

A held-out row still helps to read its columns and to place their warps. Each column
then fits it a little too well, so among few rows fresh ones look odd beside it.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .._core.batches import TRAIN, VALIDATE
from .defaults import UNTRAINED
from .held_out import HeldOut, draw_held_out
from .model import TableModel
from .problem import Problem

_JURORS = 3
# A table needs a jury below this many effective rows, plus the second for each column.
_ROWS, _ROWS_PER_COLUMN = 40, 3

#: Models, each with the state that its held-out rows gave.
type Jury = list[tuple[TableModel, dict[str, Any]]]


class Juror(NamedTuple):
    """A model, the numbers of the rows that it saw, and the rows that calibrate it."""

    model: TableModel
    seen: np.ndarray
    held: HeldOut
    random: np.random.Generator


def jurors(problem: Problem, n_classes: int, time_share: float) -> Iterator[Juror]:
    """Yield a model without each third of the rows, if the table needs a jury.

    A network learns little from so few rows, so each is only a start. After the
    first, none is begun past ``time_share`` of ``max_time``.
    """
    data, size = problem.data, problem.shape.n_columns
    short = problem.n_effective < _ROWS + _ROWS_PER_COLUMN * size
    by_folds = data.validates and not len(problem.source.extra)
    if not (short and by_folds and problem.by_columns):
        return
    labels = np.zeros(len(data.folds), int) if data.labels is None else data.labels
    folds = _thirds(problem)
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
        if problem.spent() > time_share:
            return


def _thirds(problem: Problem) -> np.ndarray:
    """Return each row's fold. No fold takes all of a class, or of a column's cells."""
    folds = problem.dealt(_JURORS, 1 / _JURORS)
    first = np.unique(problem.groups, return_index=True)[1]
    observed = np.vstack([~np.isnan(x) for x in problem.source.all_values()])[first]
    for number in range(_JURORS):
        lacking = ~observed[folds[first] != number].any(0)
        folds[np.isin(problem.groups, observed.argmax(0)[lacking])] = TRAIN
    return folds
