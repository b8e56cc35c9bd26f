"""Look at a table in bounded memory: a subsample, and one pass over every row."""

from typing import NamedTuple

import numpy as np

from .schema import Schema
from .tables import Array, Table, row_chunks
from .ties import Ties

_MAX_ROWS, _MIN_ROWS, _MAX_CELLS = 50_000, 2_000, 4_000_000
_MAX_MISFITS = 2_000


class Survey(NamedTuple):
    """What a subsample may have missed."""

    extremes: Array  # Shape (2, n_features): the minima and the maxima.
    misfits: list[Array]  # Some of the values that contradict each column's ties.


def subsample(schema: Schema, table: Table, rows: Array | None) -> Array:
    """Return the values of all the rows, or of a fixed random choice among them."""
    n_rows = len(table if rows is None else rows)
    size = min(_MAX_ROWS, max(_MIN_ROWS, _MAX_CELLS // table.shape[1]))
    if n_rows > size:
        chosen = np.sort(np.random.default_rng(0).choice(n_rows, size, replace=False))
        rows = chosen if rows is None else rows[chosen]
    return schema.read(table if rows is None else table[rows])


def survey_sample(sample: Array) -> Survey:
    """Survey a table that is all in its subsample."""
    extremes = np.array([np.fmin.reduce(sample), np.fmax.reduce(sample)])
    return Survey(extremes, [np.empty(0)] * sample.shape[1])


def survey_table(
    schema: Schema, table: Table, rows: Array | None, drafts: list[Ties]
) -> Survey:
    """Stream every row, and check it against the ties read from the subsample."""
    result = survey_sample(np.full((1, len(drafts)), np.nan))
    low, high = result.extremes
    screen = _Screen(schema, drafts)
    for chunk in row_chunks(table, rows):
        values = schema.read(chunk)
        np.fmin(low, np.fmin.reduce(values), out=low)
        np.fmax(high, np.fmax.reduce(values), out=high)
        for k in screen.suspects(values):
            if len(result.misfits[k]) < _MAX_MISFITS:
                found = drafts[k].misfits(values[:, k])
                result.misfits[k] = np.union1d(result.misfits[k], found)
    return result


class _Screen:
    """A quick test, over all columns at once, of which need a closer look."""

    def __init__(self, schema: Schema, drafts: list[Ties]) -> None:
        lattices = {
            k: ties.lattice
            for k, ties in enumerate(drafts)
            if ties.lattice is not None
            and not ties.lattice.is_grid
            and not (schema.fields[k].integer and ties.lattice.step == 1)
        }
        self._on_lattice = np.array(list(lattices), dtype=np.intp)
        self._step, self._anchor, _, self._slack = (
            np.array(list(lattices.values())).reshape(-1, 4).T
        )
        self._listed = np.flatnonzero([ties.only_atoms for ties in drafts])
        ends = [(drafts[k].atoms or (np.inf,)) for k in self._listed]
        self._first = np.array([atoms[0] for atoms in ends])
        self._last = np.array([atoms[-1] for atoms in ends])

    def suspects(self, values: Array) -> list[int]:
        position = values[:, self._on_lattice]
        position -= self._anchor
        position /= self._step
        position -= np.rint(position)
        off = (np.abs(position, out=position) > self._slack).any(axis=0)
        listed = values[:, self._listed]
        other = ((listed != self._first) & (listed != self._last)).any(axis=0)
        return [*self._on_lattice[off], *self._listed[other]]
