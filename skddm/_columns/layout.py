"""Lay out each column's axis as arrays, so that all columns convert at once."""

import math
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from .fields import Field
from .lattices import SINGLE_EPS, Lattice, single_slack
from .readings import Reading
from .tables import Array

LATTICE, ATOMS, ENDS, CODES, MARGINS = 1, 2, 4, 8, 16
_ATOM_KEYS = ("atom", "atom_reach", "atom_position", "atom_lower", "atom_upper")


@dataclass(frozen=True)
class Layout:
    """The parameters of the axes. The last dimension runs over columns.

    A value's *position* is (value - anchor) / unit, rounded on a lattice. Its place
    on the axis is position * slope + shift, plus `gap` for each atom below it.
    Arrays of two rows hold the low end and the high end.
    """

    features: Array  # Which of LATTICE, ATOMS, ENDS, CODES and MARGINS the column has.
    anchor: Array
    unit: Array
    slope: Array
    shift: Array
    gap: Array
    scale: Array
    offset: Array  # Of a value that is no atom.
    log_kept: Array
    log_reserved: Array
    half: Array  # Half a cell in positions; zero off a lattice.
    slack: Array  # How far from whole a position may be.
    decimal: Array  # The power of ten that makes points whole; NaN if none does.
    only_atoms: Array
    n_atoms: Array
    atom: Array  # One row for each atom, padded with infinity like the next four.
    atom_reach: Array
    atom_position: Array
    atom_lower: Array
    atom_upper: Array
    index_range: Array  # The outermost whole positions.
    knee: Array  # Where the affine part of the axis ends.
    knee_reach: Array  # How far float rounding may carry a value past the knee.
    end: Array  # Where the support ends. Past the knee, the axis is stretched.
    declared: Array
    edge: Array  # The floor and the ceiling.
    limits: Array  # The outermost values that may be sampled.
    # Unseen cells before a lattice's last are widened. See `margins`.
    margin_start: Array
    margin_width: Array
    margin_extra: Array

    def select(self, columns: slice | Array) -> Layout:
        """Return the layout of some columns."""
        if isinstance(columns, slice) and columns == slice(None):
            return self
        return Layout(*[array[..., columns] for array in vars(self).values()])


def reserved_mass(n_rows: int) -> float:
    """Return the probability kept for values of a kind that training never showed."""
    return min(1e-4, 0.01 / n_rows)


def build_layout(columns: list[Field], readings: list[Reading], n_rows: int) -> Layout:
    """Lay out all the columns; `edge` is left open, and there are no margins."""
    reserved = reserved_mass(n_rows)
    parts = [
        _column(field, reading, reserved)
        for field, reading in zip(columns, readings, strict=True)
    ]
    depth = max(part["n_atoms"] for part in parts)
    for part in parts:
        for key in _ATOM_KEYS:
            part[key] = [*part[key], *[math.inf] * (depth - part["n_atoms"])]
    stacked = (np.array([part[f.name] for part in parts]).T for f in fields(Layout))
    return Layout(*map(np.ascontiguousarray, stacked))


def _column(field: Field, reading: Reading, reserved: float) -> dict[str, Any]:
    ties, lattice = reading.ties, reading.ties.lattice
    unit = lattice.step if lattice else reading.scale
    anchor = lattice.anchor if lattice else reading.centre
    exact = lattice is not None and not lattice.is_grid
    leaky = exact or ties.only_atoms or reading.support != reading.declared
    log_kept = math.log1p(-reserved) if leaky else 0.0
    part: dict[str, Any] = {
        "anchor": anchor,
        "unit": unit,
        "slope": unit / reading.scale,
        "shift": (anchor - reading.centre) / reading.scale,
        "scale": reading.scale,
        "offset": log_kept - math.log(unit),
        "log_kept": log_kept,
        "log_reserved": math.log(reserved),
        "half": 0.5 if lattice else 0.0,
        "slack": lattice.slack if lattice else math.inf,
        "decimal": 10.0**lattice.decimals
        if lattice and lattice.decimals >= 0
        else np.nan,
        "only_atoms": ties.only_atoms,
        "n_atoms": len(ties.atoms),
        "declared": reading.declared,
        "edge": (-math.inf, math.inf),
        "margin_start": (-math.inf, math.inf),
        "margin_width": (1.0, 1.0),
        "margin_extra": (0.0, 0.0),
    }
    part |= _atoms(reading, part)
    sides = [_side(field, reading, part["atom_reach"], side) for side in (0, 1)]
    part |= {key: (sides[0][key], sides[1][key]) for key in sides[0]}
    part["features"] = (
        LATTICE * (lattice is not None)
        + ATOMS * bool(ties.atoms)
        + ENDS * bool(np.isfinite(part["end"]).any())
        + CODES * (field.kind == "category")
    )
    return part


def _atoms(reading: Reading, part: dict[str, Any]) -> dict[str, Any]:
    """Give each atom its interval, and keep the centre of the column near zero."""
    ties, atoms = reading.ties, np.array(reading.ties.atoms)
    if not len(atoms):
        return {"gap": 0.0} | dict.fromkeys(_ATOM_KEYS, ())
    rank, half = np.arange(len(atoms)), np.zeros(len(atoms))
    position = (atoms - part["anchor"]) / part["unit"]
    gap = min(0.5, 2 / len(atoms))
    below = np.sum(atoms < reading.centre) + 0.5 * np.sum(atoms == reading.centre)
    shift = part["shift"] - gap * below
    if ties.only_atoms:
        position, gap = np.zeros(len(atoms)), min(1.0, 4 / len(atoms))
        shift = -gap * len(atoms) / 2
    elif ties.lattice is not None:
        position, half = _atom_cells(reading, ties.lattice, atoms)
    return {
        "gap": gap,
        "shift": shift,
        "atom": atoms,
        "atom_reach": ties.tolerances(reading.scale),
        "atom_position": position,
        "atom_lower": (position - half) * part["slope"] + (shift + gap * rank),
        "atom_upper": (position + half) * part["slope"] + (shift + gap * (rank + 1)),
    }


def _atom_cells(
    reading: Reading, lattice: Lattice, atoms: Array
) -> tuple[Array, Array]:
    """Place atoms: one on the lattice takes its cell, any other sits between two."""
    position = lattice.position(atoms)
    whole, between = np.rint(position), np.floor(position) + 0.5
    if lattice.is_grid:
        between = np.where(atoms == reading.support[0], whole - 0.5, between)
        between = np.where(atoms == reading.support[1], whole + 0.5, between)
        return np.sort(between), np.zeros(len(atoms))
    on = lattice.holds(atoms)
    return np.where(on, whole, between), np.where(on, 0.5, 0.0)


def _side(
    field: Field, reading: Reading, reaches: Array, side: int
) -> dict[str, float]:
    """Describe the low (0) or the high (1) end of a column."""
    ties, sign = reading.ties, 2 * side - 1
    end = knee = reading.support[side]
    index, reach, limit = sign * math.inf, 0.0, field.limits[side]
    if field.kind == "category":
        limit = float(side * len(field.categories))
    elif math.isfinite(end):
        if ties.lattice is not None:
            index, knee, reach = _last_cell(field, reading, ties.lattice, side)
        else:
            knee = reading.seen[side]
        if ties.atoms and sign * ties.atoms[-side] >= sign * knee - reach:
            knee, reach = ties.atoms[-side], float(reaches[-side])
        elif ties.lattice is None and (halfway := knee / 2 + end / 2) != end:
            # Fresh rows just past the training range keep linear relations.
            knee = halfway
        if ties.lattice is not None:
            end = knee
        inside = end if end == knee else _just_inside(end, knee, field.precision)
        limit = sign * min(sign * limit, sign * inside)
    return {
        "index_range": index,
        "knee": knee,
        "knee_reach": reach,
        "end": end,
        "limits": limit,
    }


def _last_cell(
    field: Field, reading: Reading, lattice: Lattice, side: int
) -> tuple[float, float, float]:
    """Return the index, value and reach of the outermost cell within the support."""
    bound, sign = reading.support[side], 2 * side - 1
    position = float(lattice.position(bound))
    if lattice.is_grid:
        return float(np.rint(position)), bound, 0.0
    on = lattice.holds(np.array(bound))
    index = float(np.rint(position) if on else sign * np.floor(sign * position))
    point = bound if on and lattice.decimals < 0 else lattice.point(index)
    if sign * point > sign * reading.declared[side]:
        # A bound just short of a point excludes it, unless rounding made it so.
        rounded = not field.integer and math.isclose(point, bound, rel_tol=SINGLE_EPS)
        if not rounded and index != np.rint(lattice.position(reading.seen[side])):
            index -= sign
            point = lattice.point(index)
    point = float(np.clip(point, *reading.declared))
    slack = max(lattice.slack, float(single_slack(np.array(point), lattice.step)))
    # Adding zero turns -0.0 into 0.0.
    return index, point + 0.0, slack * lattice.step


def _just_inside(bound: float, knee: float, precision: str) -> float:
    """Return the number of the given precision next to an open bound."""
    kind = np.dtype(precision).type
    return float(np.nextafter(kind(bound), kind(knee)))
