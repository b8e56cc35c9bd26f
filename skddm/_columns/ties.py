"""Decide whether a column has a lattice, atoms, both or neither."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammainc

from .lattices import SINGLE_EPS, Lattice, binning_grid, find_lattice, float_spacing
from .tables import Array
from .tallies import MAX_ATOMS, Tally

_NEIGHBOURS = 10
_FINEST_STEP = 1e-9  # In scales. The width of a finer cell would be lost to rounding.


class Ties(NamedTuple):
    """The values of a column that have probability rather than density."""

    lattice: Lattice | None = None
    atoms: tuple[float, ...] = ()
    only_atoms: bool = False

    def misfits(self, values: Array) -> Array:
        """Return the distinct values that contradict a lattice or a list of atoms."""
        values = values[~np.isnan(values) & ~np.isin(values, self.atoms)]
        if self.lattice is not None:
            values = values[~self.lattice.holds(values)]
        return np.unique(values)

    def scale(self, tally: Tally) -> float:
        """Return the scale of the values that are not atoms, or else of all."""
        rest = tally.select(~np.isin(tally.values, self.atoms))
        scale = (rest if len(rest.values) > 3 else tally).scale()
        return max(scale, self.lattice.step) if self.lattice else scale

    def tolerances(self, scale: float) -> Array:
        """Return how far float rounding may move each atom."""
        atoms = np.array(self.atoms)
        if self.only_atoms:
            reach = 2 * SINGLE_EPS * np.maximum(np.abs(atoms), scale)
        else:
            reach = 2 * SINGLE_EPS * np.abs(atoms) + 1e-14 * scale
            reach = np.minimum(reach, 1e-3 * scale)
        if self.lattice is not None:
            reach = np.minimum(reach, self.lattice.step / 4)
        whole = (atoms == np.rint(atoms)) & (np.abs(atoms) < 2.0**53)
        return np.minimum(
            np.where(whole, np.minimum(reach, 0.25), reach), _room(atoms) / 4
        )


def find_ties(tally: Tally, integer: bool, provisional: bool) -> Ties:
    """Read the ties of one column."""
    values = tally.values
    few = len(values) == 1 or (len(values) <= 3 and tally.rows.sum() >= 2 * len(values))
    if few and not provisional:
        return Ties(None, tuple(values.tolist()), True)
    lattice = _lattice(tally, integer) if len(values) > 1 or integer else None
    if few and lattice is None:
        return Ties(None, tuple(values.tolist()))
    if not provisional and _is_short_list(tally, lattice):
        return Ties(None, tuple(values.tolist()), True)
    if lattice is not None:
        return Ties(lattice, _heaviest(tally, _spikes(tally, on_lattice=True)))
    return _irregular_ties(tally)


def find_pixel_ties(tally: Tally, integer: bool) -> Ties:
    """Read pooled pixels, which have no atoms; whole numbers have step 1."""
    values = tally.values
    middle = float(values[len(values) // 2])
    if integer or (np.array_equal(values, np.rint(values)) and np.ptp(values) < 2**16):
        return Ties(Lattice(1.0, middle, 0))
    if len(values) == 2:
        return Ties(Lattice(float(values[1] - values[0]), middle))
    lattice = _lattice(tally, False) if len(values) > 1 else None
    return Ties(lattice or _grid(tally, tally.scale()))


def _lattice(tally: Tally, integer: bool) -> Lattice | None:
    lattice = find_lattice(tally.values, integer)
    if lattice is None or lattice.step < _FINEST_STEP * tally.scale():
        return None
    return lattice


def _is_short_list(tally: Tally, lattice: Lattice | None) -> bool:
    """Tell whether a few irregular values recur so often that no other is expected."""
    size = len(tally.values)
    if size > MAX_ATOMS or tally.votes.sum() < 3 * size:
        return False
    singles = np.count_nonzero(tally.votes < 2)
    if lattice is None:
        return bool(singles <= 0.02 * tally.votes.sum())
    return bool(
        tally.votes.min() >= 5 and np.ptp(tally.values) > 8 * size * lattice.step
    )


def _irregular_ties(tally: Tally) -> Ties:
    """Read a column that is not on a lattice as a whole."""
    if tally.counts.max() < 3:
        return Ties()
    spikes = _spikes(tally, on_lattice=False)
    rest = tally.select(~spikes)
    few_spikes = 0 < spikes.sum() <= MAX_ATOMS and len(rest.values) >= 4
    if few_spikes and (lattice := _lattice(rest, False)):
        return Ties(lattice, _heaviest(tally, spikes))
    grid = _grid(rest, rest.scale()) if len(rest.values) else None
    if grid is not None and grid.decimals >= 0:
        return Ties(grid, _heaviest(tally, spikes))
    heavy = (tally.votes >= max(10, 0.02 * tally.votes.sum())) & ~_crowded(tally.values)
    ties = Ties(None, _heaviest(tally, spikes | heavy))
    rest = tally.select(~np.isin(tally.values, ties.atoms))
    return ties._replace(lattice=_grid(rest, ties.scale(tally)))


def _grid(tally: Tally, scale: float) -> Lattice | None:
    """Return a grid if ties would let a continuous density grow without bound."""
    if not len(tally.values):
        return None
    share = tally.counts / tally.counts.sum()
    tied = (tally.votes >= 8) | (tally.counts >= 10)
    tied &= ~_crowded(tally.values) | (share >= 0.05)
    if share[tied].sum() < 0.1 and not (share[tied] >= 0.01).any():
        return None
    return binning_grid(tally.values, tally.counts, scale)


def _room(values: Array) -> Array:
    """Return the distance from each sorted value to its nearest neighbour."""
    gaps = np.diff(values, prepend=-np.inf, append=np.inf)
    return np.minimum(gaps[:-1], gaps[1:])


def _crowded(values: Array) -> Array:
    """Mark the values so dense that rounding to floats makes them collide."""
    return _room(values) <= 4 * float_spacing(values)


def _spikes(tally: Tally, on_lattice: bool) -> Array:
    """Mark the values held far more often than their neighbours explain."""
    votes, size = tally.votes, len(tally.votes)
    spikes = np.zeros(size, dtype=bool)
    least = max(3, (0.02 if on_lattice else 0.005) * votes.sum())
    candidates = np.flatnonzero(votes >= least)
    if size == 1 or not len(candidates):
        return spikes
    sides = np.r_[-_NEIGHBOURS:0, 1 : _NEIGHBOURS + 1]
    around = np.pad(votes, _NEIGHBOURS)[candidates[:, None] + _NEIGHBOURS + sides]
    # On a lattice, round numbers are heaped, so one rival nearby explains a peak.
    usual = around.max(axis=1) if on_lattice else np.sort(around)[:, -_NEIGHBOURS // 2]
    background = (np.minimum(votes - 1, 2).sum() - 1.5) / size
    chance = gammainc(votes[candidates] - 1, np.maximum(usual - 1, background))
    spikes[candidates] = (votes[candidates] >= 4 * usual) & (chance * size < 1e-3)
    return spikes


def _heaviest(tally: Tally, mask: Array) -> tuple[float, ...]:
    """Return the marked values in order, or as many of the commonest as are allowed."""
    order = np.argsort(-tally.votes[mask], kind="stable")[:MAX_ATOMS]
    return tuple(np.sort(tally.values[mask][order]).tolist())
