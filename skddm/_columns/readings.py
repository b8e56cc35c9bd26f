"""Settle how one column is modelled: its ties, its ends, its centre and scale."""

import math
from typing import NamedTuple

import numpy as np

from .declarations import Declaration
from .fields import Field
from .lattices import declared_lattice
from .tables import Array
from .tallies import Tally
from .ties import Ties, find_ties

_MIN_POSITIVE_ROWS = 20
_MAX_DTYPE_BOUND = 2.0**32  # Wider limits are out of any density's reach.


class Reading(NamedTuple):
    """How a column is modelled. Pairs are (low end, high end), in values."""

    ties: Ties = Ties()
    centre: float = 0.0
    scale: float = 1.0
    seen: tuple[float, float] = (-math.inf, math.inf)  # The training range.
    declared: tuple[float, float] = (-math.inf, math.inf)
    support: tuple[float, float] = (-math.inf, math.inf)  # Within `declared`.


def column_ties(
    field: Field, tally: Tally, declared: Declaration, provisional: bool
) -> Ties:
    """Return the declared ties of a column, or else the inferred ones."""
    if field.kind == "category":
        return Ties()
    if not len(tally.values):
        return Ties(only_atoms=True)  # Any value that turns up is a misfit.
    if not declared.typed:
        return find_ties(tally, field.integer, provisional)
    ties = Ties(None, declared.atoms)
    rest = tally.values
    reach = ties.tolerances(tally.scale())
    for atom, tolerance in zip(ties.atoms, reach, strict=True):
        rest = rest[np.abs(rest - atom) > tolerance]
    if declared.step is not None:
        lattice = declared_lattice(rest if len(rest) else tally.values, declared.step)
        return ties._replace(lattice=lattice)
    return ties._replace(only_atoms=not len(rest) and not provisional)


def settle(
    field: Field, tally: Tally, ties: Ties, declared: Declaration, provisional: bool
) -> Reading:
    """Complete the reading of a column whose tally includes its extremes."""
    seen = float(tally.values[0]), float(tally.values[-1])
    _check_bounds(field, seen, declared.bounds)
    if ties.atoms:
        seen = min(seen[0], ties.atoms[0]), max(seen[1], ties.atoms[-1])
    low, high = declared.bounds
    soft = _dtype_bounds(field) if ties.lattice else (-math.inf, math.inf)
    low, high = max(low, soft[0]), min(high, soft[1])
    if not provisional:
        soft = _soft_bounds(field, tally, ties, declared, seen)
        low, high = max(low, soft[0]), min(high, soft[1])
    low = seen[0] if same_bound(seen[0], low) else low
    high = seen[1] if same_bound(seen[1], high) else high
    if ties.lattice is None:
        on_bounds = {low, high}.intersection(seen)
        ties = ties._replace(atoms=tuple(sorted(on_bounds.union(ties.atoms))))
    centre = float(tally.quantiles([0.5])[0])
    return Reading(ties, centre, ties.scale(tally), seen, declared.bounds, (low, high))


def same_bound(value: Array | float, bound: Array | float) -> Array | np.bool:
    """Tell whether a value is a bound, or the float32 copy of one."""
    return np.equal(value, bound) | np.equal(
        value, np.float32(bound).astype(np.float64)
    )


def _check_bounds(
    field: Field, seen: tuple[float, float], bounds: tuple[float, float]
) -> None:
    for sign, value, bound in zip((-1, 1), seen, bounds, strict=True):
        if sign * value > sign * bound and not same_bound(value, bound):
            shown, limit = field.write(np.array([value])), bound
            if field.kind != "number":
                limit = field.write(np.array([bound]))[0]
            raise ValueError(
                f"Column {field.name!r} holds {shown[0]}, outside its declared "
                f"bounds ({'below' if sign < 0 else 'above'} {limit}). Widen the "
                "bounds or drop those rows."
            )


def _dtype_bounds(field: Field) -> tuple[float, float]:
    low, high = field.limits
    if field.kind != "number" or not field.integer:
        return -math.inf, math.inf
    return (
        low if low >= -_MAX_DTYPE_BOUND else -math.inf,
        high if high <= _MAX_DTYPE_BOUND else math.inf,
    )


def _soft_bounds(
    field: Field,
    tally: Tally,
    ties: Ties,
    declared: Declaration,
    seen: tuple[float, float],
) -> tuple[float, float]:
    """Return the ends that the data suggest, past which scores stay finite."""
    if ties.only_atoms:
        return seen
    low = seen[0] if _is_wall(tally, ties, 0, seen[0]) else -math.inf
    high = seen[1] if _is_wall(tally, ties, -1, seen[1]) else math.inf
    # A zero on the bound would be an atom, which a declared type rules out.
    allowed = seen[0] > 0 or not declared.typed or ties.lattice or 0 in ties.atoms
    positive = seen[0] >= 0 and field.kind != "datetime"
    if positive and allowed and tally.votes.sum() >= _MIN_POSITIVE_ROWS:
        low = max(low, 0.0)
    # A declared bound is the user's word on where the column ends.
    return (
        low if math.isinf(declared.bounds[0]) else -math.inf,
        high if math.isinf(declared.bounds[1]) else math.inf,
    )


def _is_wall(tally: Tally, ties: Ties, end: int, value: float) -> bool:
    """Tell whether an extreme value is too common for a tail to lie beyond it."""
    if tally.values[end] != value:
        return False
    count = tally.votes[end]
    if value in ties.atoms:
        return bool(count >= 5)
    if ties.lattice is None or len(tally.values) < 2:
        return False
    inner = tally.votes[1 if end == 0 else -2]
    # count**2 / inner rows would lie one step further if the decay went on.
    return bool(count >= 20 or (count >= 5 and count**2 >= 3 * inner))
