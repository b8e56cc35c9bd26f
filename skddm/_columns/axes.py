"""Values to intervals on their axes, and axis positions to values.

Common cases run over the whole matrix, and only if some column needs them. Rare
cells are gathered by row and column, and corrected afterwards.
"""

from typing import NamedTuple

import numpy as np

from .lattices import single_slack
from .layout import ATOMS, CODES, ENDS, LATTICE, MARGINS, Layout
from .margins import narrow, widen
from .readings import same_bound
from .tables import Array

FARTHEST = 1e150
_FARTHEST_CELL = 2.0**40  # Further out, a cell's width would be lost to rounding.


class Cells(NamedTuple):
    """Encoded values. Each array has shape (n_samples, n_columns).

    Attributes
    ----------
    lower, upper : ndarray of float64
        The interval on the axis, equal for a point and NaN for a missing value.
    offset : ndarray of float64
        Added to the log probability of the interval, or the log density at the
        point, it gives the score in the user's units. Zero for a missing value.
    stray : ndarray of bool
        Whether the score is `offset` alone. The interval is then the nearest one
        that is modelled, and serves only as input for other columns.
    """

    lower: Array
    upper: Array
    offset: Array
    stray: Array

    def take(self, rows: Array | slice) -> Cells:
        return Cells(*(array[rows] for array in self))


def _where(mask: Array) -> tuple[Array, Array]:
    """Return rows and columns like `np.nonzero`, which is slow in two dimensions."""
    return np.divmod(np.flatnonzero(mask), mask.shape[1])


def _count_below(thresholds: Array, x: Array) -> Array:
    """Count, for each cell, the rows of thresholds that lie below it."""
    count = np.zeros(x.shape, dtype=np.uint8 if len(thresholds) < 256 else np.intp)
    for row in thresholds:
        count += (x > row).view(np.uint8)
    return count


def _flat_index(slot: Array) -> Array:
    """Turn a row of the atom arrays for each cell into an index for `take`."""
    return slot.astype(np.intp) * slot.shape[1] + np.arange(slot.shape[1])


@np.errstate(all="ignore")
def encode(layout: Layout, values: Array) -> Cells:
    """Map values to their intervals."""
    features = int(np.bitwise_or.reduce(layout.features))
    inner, beyond = values, None
    if features & ENDS:
        mask = (values < layout.knee[0]) | (values > layout.knee[1])
        if mask.any():
            inner, beyond = np.clip(values, *layout.knee), _where(mask)
    position = inner - layout.anchor
    position /= layout.unit
    offset = np.empty(values.shape)
    offset[:] = layout.offset
    stray = np.zeros(values.shape, dtype=bool)
    if features & (LATTICE | ATOMS):
        cells = _encode_ties(layout, features, inner, position, offset, stray)
    else:
        cells = Cells(position, position, offset, stray)
    if beyond is not None:
        _encode_beyond(layout, cells, values, *beyond)
    _encode_extremes(layout, cells, values)
    if features & MARGINS:
        lower, upper = widen(layout, cells.lower), widen(layout, cells.upper)
        cells = cells._replace(lower=lower, upper=upper)
    return cells


def _encode_ties(
    layout: Layout,
    features: int,
    values: Array,
    position: Array,
    offset: Array,
    stray: Array,
) -> Cells:
    off = _snap(layout, values, position) if features & LATTICE else None
    shift = layout.shift
    if features & ATOMS:
        depth = layout.n_atoms.max()
        shift = shift + layout.gap * _count_below(
            layout.atom_position[:depth], position
        )
    lower = (position - layout.half) * layout.slope + shift
    upper = (position + layout.half) * layout.slope + shift
    cells = Cells(lower, upper, offset, stray)
    if off is not None:
        _encode_far_cells(layout, cells, position)
        np.add(offset, layout.log_reserved - layout.log_kept, out=offset, where=off)
    if features & ATOMS:
        _encode_atoms(layout, cells, values, position, off)
    return cells


def _snap(layout: Layout, values: Array, position: Array) -> Array:
    """Round positions on lattices in place, and mark the values off them."""
    whole = np.rint(position)
    error = np.abs(position - whole)
    off = error > layout.slack
    if off.any():
        off &= error > single_slack(values, layout.unit)
        np.clip(whole, *layout.index_range, out=whole)
    np.copyto(position, whole, where=layout.half > 0)
    return off


def _encode_far_cells(layout: Layout, cells: Cells, position: Array) -> None:
    """Turn cells too far out to have a width into points."""
    far = np.abs(position) > _FARTHEST_CELL
    if far.any():
        far &= layout.half > 0
        np.copyto(cells.upper, cells.lower, where=far)
        np.add(cells.offset, np.log(layout.slope), out=cells.offset, where=far)


def _encode_atoms(
    layout: Layout, cells: Cells, values: Array, position: Array, off: Array | None
) -> None:
    atoms = layout.atom[: layout.n_atoms.max()]
    nearest = _flat_index(_count_below(atoms[:-1] / 2 + atoms[1:] / 2, values))
    distance = np.abs(values - atoms.take(nearest))
    hit = (distance <= layout.atom_reach.take(nearest)) & (layout.n_atoms > 0)
    taken = hit | (layout.only_atoms & (distance >= 0))
    if off is not None:
        in_cell = (position == layout.atom_position.take(nearest)) & (layout.half > 0)
        in_cell &= layout.n_atoms > 0
        taken |= in_cell
        hit |= in_cell & ~off
        # An atom's score has no -log(step), and the values beside it must be lower.
        np.minimum(cells.offset, layout.log_reserved, out=cells.offset, where=in_cell)
    np.putmask(cells.lower, taken, layout.atom_lower.take(nearest))
    np.putmask(cells.upper, taken, layout.atom_upper.take(nearest))
    np.putmask(cells.offset, hit, np.broadcast_to(layout.log_kept, hit.shape))
    beside = taken & ~hit & layout.only_atoms
    if beside.any():
        at = _where(beside)
        cells.stray[at] = True
        cells.offset[at] = _stray_score(layout, at[1], distance[at])


def _stray_score(layout: Layout, k: Array, distance: Array) -> Array:
    """Spread the reserved mass as 1 / (scale + distance)**2 beside the support."""
    log_scale = np.log(layout.scale[k])
    log_distance = np.log(np.minimum(distance, np.finfo(np.float64).max))
    # One over the scale, in the units that the layout's offsets score in.
    height = (layout.offset - layout.log_kept + np.log(layout.slope))[k]
    # Beside an atom, the density stays below its probability whatever the units.
    height = np.where(layout.n_atoms[k] > 0, np.minimum(height, 0), height)
    height -= np.log(2 * np.maximum(layout.n_atoms[k], 1))
    return (
        layout.log_reserved[k] + height - 2 * np.logaddexp(0, log_distance - log_scale)
    )


def _encode_beyond(
    layout: Layout, cells: Cells, values: Array, rows: Array, k: Array
) -> None:
    """Correct the values past a knee, which were encoded as the knee itself."""
    x = values[rows, k]
    side = (x > layout.knee[1, k]).astype(np.intp)
    sign = 2 * side - 1
    knee, end, bound = (
        layout.knee[side, k],
        layout.end[side, k],
        layout.declared[side, k],
    )
    moved = np.abs(x - knee) > layout.knee_reach[side, k]
    room = sign * (end - x)

    # Between knee and end, the distance past the knee grows by width / room.
    stretched = moved & (room > 0)
    at = rows[stretched], k[stretched]
    start = np.where(side, cells.upper[rows, k], cells.lower[rows, k])
    place = start + (x - knee) / room * (np.abs(end - knee) / layout.unit[k])
    cells.lower[at] = cells.upper[at] = np.clip(place, -FARTHEST, FARTHEST)[stretched]
    log_slope = 2 * (np.log(np.abs(end - knee)) - np.log(room))
    cells.offset[at] = (layout.offset[k] + log_slope)[stretched]

    outside = (sign * x > sign * bound) & ~same_bound(x, bound)
    stray = outside | (moved & (room <= 0))
    at = rows[stray], k[stray]
    cells.stray[at] = True
    cells.offset[at] = np.where(outside, -np.inf, _stray_score(layout, k, -room))[stray]


def _encode_extremes(layout: Layout, cells: Cells, values: Array) -> None:
    """Clear the offsets of missing values, and keep the axis finite."""
    lower = cells.lower
    if not lower.size or (lower.min() >= -FARTHEST and lower.max() <= FARTHEST):
        return
    cells.offset[np.isnan(values)] = 0
    at = _, k = _where(np.abs(lower) > FARTHEST)
    cells.lower[at] = cells.upper[at] = np.copysign(FARTHEST, lower[at])
    # The offset takes over the decay, so that scores keep falling.
    log_distance = np.log(np.abs(values[at] / 2 - layout.anchor[k] / 2))
    excess = log_distance - np.log(layout.scale[k]) - np.log(FARTHEST / 2)
    cells.offset[at] -= 2 * excess


@np.errstate(all="ignore")
def decode(layout: Layout, axis: Array) -> Array:
    """Map axis positions to valid values."""
    features = int(np.bitwise_or.reduce(layout.features))
    axis = np.asarray(axis, dtype=np.float64)
    if features & ATOMS:
        axis = np.clip(axis, *layout.edge)
    if features & MARGINS:
        axis = narrow(layout, axis)
    position = axis
    if features & ATOMS:
        passed = _count_below(layout.atom_upper[: layout.n_atoms.max()], axis)
        position = axis - layout.gap * passed
    if features & (LATTICE | ATOMS):
        position = (position - layout.shift) / layout.slope
    if features & (LATTICE | CODES):
        whole = np.clip(np.rint(position), *layout.index_range)
        position = np.where(layout.features & (LATTICE | CODES), whole, position)
    values = position * layout.unit
    values += layout.anchor
    if features & LATTICE:
        _clean_points(layout, values, position)
    if features & ENDS:
        _decode_stretched(layout, values)
    np.clip(values, *layout.limits, out=values)
    if features & ATOMS:
        slot = _flat_index(np.minimum(passed, np.maximum(layout.n_atoms - 1, 0)))
        hit = (axis >= layout.atom_lower.take(slot)) & (layout.n_atoms > 0)
        hit &= axis <= layout.atom_upper.take(slot)
        np.putmask(values, hit, layout.atom.take(slot))
    return values


def _clean_points(layout: Layout, values: Array, position: Array) -> None:
    """Remove the rounding error of anchor + index * step, in place."""
    clean = np.rint(values * layout.decimal) / layout.decimal + 0.0
    np.putmask(values, np.isfinite(clean), clean)
    for index, knee in zip(layout.index_range, layout.knee, strict=True):
        near = (position == index) & (
            np.abs(values - knee) <= layout.unit * layout.slack
        )
        np.copyto(values, knee, where=near & np.isfinite(layout.slack))


def _decode_stretched(layout: Layout, values: Array) -> None:
    """Fold the half line past each knee into the zone before the end, in place."""
    for side, past in enumerate((np.less, np.greater)):
        knee, end = layout.knee[side], layout.end[side]
        if (knee != end).any():
            at = _, k = _where(past(values, knee) & (knee != end))
            width = knee[k] - end[k]
            values[at] = end[k] + width / (1 + (knee[k] - values[at]) / width)
