"""Values to intervals on a real axis for each column, and back."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from . import axes
from .declarations import Declaration, declarations
from .fields import Field
from .layout import ATOMS, LATTICE, Layout, build_layout
from .margins import with_margins
from .readings import Reading, column_ties, settle
from .schema import Schema
from .survey import Survey, subsample, survey_sample, survey_table
from .tables import Array, Table
from .tallies import column_tallies, pooled_tally
from .ties import Ties, find_pixel_ties
from .times import duration


class Encoding:
    """The axis of each column, on which a continuous density models any ties.

    Over the training range, the axis is the value centred and scaled, with a gap
    inserted for each atom. A continuous value is a point on it; a lattice value or
    an atom is an interval. The codes of a categorical column pass through.

    Attributes
    ----------
    floor, ceiling : ndarray of shape (n_features,)
        An interval with ``lower <= floor`` or ``upper >= ceiling`` extends to
        infinity on that side. Infinite where no interval does.
    tied : ndarray of bool of shape (n_features,)
        Whether the column has a lattice or atoms. False for categories.
    constant : ndarray of bool of shape (n_features,)
        Whether the column is a single atom. False for categories.
    """

    def __init__(self, layout: Layout, support: Array) -> None:
        self._layout = layout
        self.support = support
        self.floor, self.ceiling = np.array(layout.edge)
        self.tied = np.asarray(layout.features & (LATTICE | ATOMS) > 0)
        self.constant = np.asarray(layout.only_atoms & (layout.n_atoms == 1))

    @classmethod
    @np.errstate(all="ignore")
    def infer(
        cls,
        schema: Schema,
        table: Table,
        *,
        rows: Array | None = None,
        bounds: Any = None,
        column_types: Any = None,
        provisional: bool = False,
    ) -> Encoding:
        """Read the ties, ends and scale of each column, in bounded memory.

        Parameters
        ----------
        schema : Schema
            The schema of the table.
        table : table of shape (n_samples, n_features)
            As returned by `Schema.check`.
        rows : ndarray of int, optional
            The rows that count. All, by default.
        bounds : dict, optional
            Maps columns to ``(low, high)``, with None for an open end.
        column_types : dict or "continuous", optional
            Maps columns to ``"continuous"`` or to a dict with a ``"step"``, a list
            of ``"atoms"`` or both. A lone such type applies to every column that is
            not categorical.
        provisional : bool, default=False
            Whether more rows will follow. If so, no soft bound is inferred, no
            column is confined to its atoms, and no lattice gets a margin.

        Returns
        -------
        Encoding
            The encoding of the table.
        """
        declared = declarations(schema, bounds, column_types)
        sample = subsample(schema, table, rows)
        columns = list(
            zip(schema.fields, column_tallies(sample), declared, strict=True)
        )
        drafts = [column_ties(*column, provisional) for column in columns]
        survey = _survey(schema, table, rows, sample, drafts)
        readings = []
        for k, (field, tally, declaration) in enumerate(columns):
            if field.kind == "category":
                readings.append(Reading())
                continue
            ties = drafts[k]
            tally = tally.including(np.r_[survey.extremes[:, k], survey.misfits[k]])
            if len(survey.misfits[k]):
                ties = column_ties(field, tally, declaration, provisional)
            readings.append(settle(field, tally, ties, declaration, provisional))
        n_rows = len(table if rows is None else rows)
        return cls._assemble(schema.fields, readings, n_rows, margins=not provisional)

    @classmethod
    @np.errstate(all="ignore")
    def pixels(
        cls,
        schema: Schema,
        table: Table,
        rows: Array | None = None,
        *,
        provisional: bool = False,
    ) -> Encoding:
        """Give all columns one axis, read from their pooled values, with no atoms.

        Whole numbers are a lattice of step 1, so bytes score their probability.
        The parameters are those of `infer`.
        """
        for field in schema.fields:
            if field.kind != "number":
                raise ValueError(f"Pixels must be numbers, but {field.name!r} is not.")
        field = min(schema.fields, key=lambda field: field.limits[1])
        field = replace(field, integer=all(field.integer for field in schema.fields))
        sample = subsample(schema, table, rows)
        tally = pooled_tally(sample)
        ties = find_pixel_ties(tally, field.integer)
        survey = _survey(schema, table, rows, sample, [ties] * len(schema.fields))
        extremes = [survey.extremes[0].min(), survey.extremes[1].max()]
        tally = tally.including(np.concatenate([extremes, *survey.misfits]))
        ties = find_pixel_ties(tally, field.integer)
        reading = settle(field, tally, ties, Declaration(typed=True), provisional)
        low, high = reading.support
        if low == 0 and 0.5 < reading.seen[1] <= 1 < high:
            # Intensities scaled to the unit interval.
            reading = reading._replace(support=(low, 1.0))
        width, n_rows = len(schema.fields), len(table if rows is None else rows)
        fields, readings = [field] * width, [reading] * width
        return cls._assemble(fields, readings, n_rows * width, margins=False)

    @classmethod
    def _assemble(
        cls, fields: list[Field], readings: list[Reading], n_rows: int, margins: bool
    ) -> Encoding:
        layout = build_layout(fields, readings, n_rows)
        closed = np.isfinite(layout.end) & (layout.knee == layout.end)
        last = np.where(closed, layout.knee, np.nan)
        if margins:
            extremes = np.array([reading.seen for reading in readings]).T
            seen, ends = axes.encode(layout, extremes), axes.encode(layout, last)
            outer, inner = (
                [seen.lower[0], seen.upper[1]],
                [ends.upper[0], ends.lower[1]],
            )
            layout = with_margins(layout, np.array(outer), np.array(inner))
        # Edges come from `encode` itself, so that end cells touch them exactly.
        ends = axes.encode(layout, last)
        edge = np.where(closed, [ends.lower[0], ends.upper[1]], layout.edge)
        support = np.array([reading.support for reading in readings])
        return cls(replace(layout, edge=edge), support)

    def encode(self, values: Array, columns: slice = slice(None)) -> axes.Cells:
        """Map values to intervals on their axes.

        Parameters
        ----------
        values : ndarray of shape (n_samples, n_columns)
            Finite float64 values, or NaN, of the selected columns.
        columns : slice, optional
            The columns that `values` holds. All, by default.

        Returns
        -------
        Cells
            The intervals, and the terms that turn their scores into the user's units.
        """
        return axes.encode(self._layout.select(columns), values)

    def decode(self, axis: Array, columns: slice = slice(None)) -> Array:
        """Map positions on the axes to valid values.

        Parameters
        ----------
        axis : ndarray of shape (n_samples, n_columns)
            Any real positions. NaN stays missing.
        columns : slice, optional
            The columns that `axis` holds. All, by default.

        Returns
        -------
        ndarray of shape (n_samples, n_columns)
            Values on their lattices and atoms, within their bounds and dtypes.
        """
        return axes.decode(self._layout.select(columns), axis)

    def nearest(self, values: Array) -> Array:
        """Move values to the closest that lattices, atoms and ends allow."""
        cells = self.encode(values)
        return self.decode(cells.lower / 2 + cells.upper / 2)

    def on_atom(self, values: Array) -> Array:
        """Mark the values that are atoms."""
        hit = np.zeros(values.shape, dtype=bool)
        for atom, reach in zip(self._layout.atom, self._layout.atom_reach, strict=True):
            hit |= (np.abs(values - atom) <= reach) & np.isfinite(atom)
        return hit

    def ruled_out(self, values: Array) -> Array:
        """Mark the values that have only reserved mass, or none."""
        cells, layout = self.encode(values), self._layout
        reserved = cells.offset < layout.offset + layout.log_reserved / 2
        return cells.stray | (reserved & ~self.on_atom(values) & ~np.isnan(values))

    def only(self, columns: Array) -> Encoding:
        """Return the encoding of the values of some columns."""
        return Encoding(self._layout.select(columns), self.support[columns])

    def without_units(self) -> Encoding:
        """Return the encoding whose densities are per scale of each column."""
        offset = self._layout.offset + np.log(self._layout.scale)
        return Encoding(replace(self._layout, offset=offset), self.support)

    def describe(self, schema: Schema) -> dict[Any, dict[str, Any]]:
        """Tell how each column was read.

        Each name maps to its "kind", "step", "atoms", "bounds" (declared or soft,
        None for an open end) and "categories". Times are given as numpy scalars.
        """
        return {f.name: self._describe(f, k) for k, f in enumerate(schema.fields)}

    def _describe(self, field: Field, k: int) -> dict[str, Any]:
        def shown(value: float) -> Any:
            if math.isinf(value) or field.kind == "number":
                return None if math.isinf(value) else float(value)
            return field.write(np.array([value]))[0]

        layout = self._layout
        kind = "continuous"
        step: Any = None
        if field.kind == "category":
            kind = "categorical"
        elif layout.only_atoms[k]:
            kind = "atoms"
        elif layout.features[k] & LATTICE:
            kind, step = "lattice", float(layout.unit[k])
        if field.unit and step is not None and step.is_integer():
            step = duration(int(step), field.unit)
        return {
            "kind": kind,
            "step": step,
            "atoms": [shown(atom) for atom in layout.atom[: layout.n_atoms[k], k]],
            "bounds": tuple(shown(end) for end in self.support[k]),
            "categories": list(field.categories) or None,
        }

    def to_state(self) -> dict[str, Any]:
        """Return the encoding as numpy arrays."""
        return {"layout": dict(vars(self._layout)), "support": self.support}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Encoding:
        """Invert `to_state`. The arrays may be read-only."""
        arrays = {key: np.asarray(array) for key, array in state["layout"].items()}
        return cls(Layout(**arrays), state["support"])


def _survey(
    schema: Schema, table: Table, rows: Array | None, sample: Array, drafts: list[Ties]
) -> Survey:
    if len(sample) == len(table if rows is None else rows):
        return survey_sample(sample)
    return survey_table(schema, table, rows, drafts)
