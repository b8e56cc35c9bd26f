"""Find the lattice that a set of numbers lies on, if chance cannot explain it."""

import math
from typing import NamedTuple

import numpy as np

from .tables import Array

SINGLE_EPS = 2.0**-23
_MAX_LOG_CHANCE = math.log(1e-5)
_MAX_ERROR = 0.02  # The furthest, in steps, that a rescaled lattice may be rounded.


class Lattice(NamedTuple):
    """The points anchor + k * step."""

    step: float
    anchor: float
    decimals: int = -1  # Points have this many decimals; -1 if they are not decimal.
    slack: float = 1e-3  # In steps. Infinite for a grid that merely bins values.

    @property
    def is_grid(self) -> bool:
        """Whether every value belongs to its cell, on the lattice or not."""
        return math.isinf(self.slack)

    def position(self, values: Array | float) -> Array:
        """Count steps from the anchor."""
        return (np.asarray(values) - self.anchor) / self.step

    def point(self, index: float) -> float:
        """Return the point with the given index."""
        value = self.anchor + index * self.step
        return value if self.decimals < 0 else round(value, self.decimals)

    def holds(self, values: Array) -> Array:
        """Mark the values that are points, up to rounding."""
        position = self.position(values)
        error = np.abs(position - np.rint(position))
        return error <= np.maximum(self.slack, single_slack(values, self.step))


def single_slack(values: Array, step: Array | float) -> Array:
    """Return how far, in steps, float32 rounding may move a point."""
    return np.minimum(np.abs(values) * (2 * SINGLE_EPS / step), 0.25)


def float_spacing(values: Array) -> Array:
    """Return the spacing of floats at each value, in float32 if all fit in it."""
    single = values.astype(np.float32)
    exact = single if np.array_equal(single, values) else values
    return np.spacing(np.abs(exact)).astype(np.float64)


def find_lattice(values: Array, integer: bool) -> Lattice | None:
    """Return the coarsest credible lattice under sorted, distinct values."""
    spacing = float_spacing(values)
    if integer:
        return _coarsened(values, 0)
    decimal = _decimal_lattice(values, spacing)
    if len(values) < 4 or (decimal and np.diff(values).min() < 20 * decimal.step):
        return decimal
    scaled = _scaled_lattice(values, spacing)
    if scaled is None or decimal is None:
        return scaled or decimal
    # A rescaled lattice that was printed to decimals is only approximate. It replaces
    # the exact decimal one if its cells are few, or the printing lost next to nothing.
    span = values[-1] - values[0]
    worthwhile = scaled.step > 1e-3 * span or decimal.step < 1e-7 * span
    if worthwhile and scaled.step > 10 * decimal.step:
        return scaled._replace(decimals=decimal.decimals)
    return decimal


def _on_decimals(values: Array, spacing: Array, factor: Array | float) -> Array:
    scaled = values * factor
    return np.abs(scaled - np.rint(scaled)) <= 1e-6 + 2 * spacing * factor


def _decimal_lattice(values: Array, spacing: Array) -> Lattice | None:
    largest = max(-values[0], values[-1])
    if not 1e-280 < largest < 2.0**53:
        return None
    magnitude = math.floor(math.log10(largest))
    candidates = np.arange(max(0, -magnitude), max(1, 13 - magnitude))
    probe = slice(None, None, max(1, len(values) // 16))
    factors = 10.0 ** candidates[:, None]
    passed = _on_decimals(values[probe], spacing[probe], factors).all(axis=1)
    for decimals in candidates[passed].tolist():
        factor = 10.0**decimals
        chance = np.minimum(2e-6 + 4 * spacing * factor, 1)
        if not _on_decimals(values, spacing, factor).all():
            continue
        # Values near zero lie on every lattice, so they are no evidence.
        whole = np.rint(values * factor)
        fresh = (np.diff(whole, prepend=np.nan) != 0) & (whole != 0)
        exact = chance.max() < 1 or np.array_equal(whole, values)
        credible = np.log(chance[fresh]).sum() < _MAX_LOG_CHANCE
        if exact and credible and 4 * fresh.sum() >= len(values):
            return _coarsened(whole, decimals)
        if chance.max() == 1:
            break
    return None


def _coarsened(whole: Array, decimals: int) -> Lattice:
    """Return the lattice of whole / 10**decimals, using any credible common factor."""
    multiple = 1
    if len(whole) >= 4 and np.abs(whole).max() < 2.0**53:
        gaps = np.diff(whole).astype(np.int64)
        common = max(1, int(np.gcd.reduce(gaps)))
        if np.count_nonzero(gaps) * math.log(common) > math.log(200):
            multiple = common
    factor = 10.0**decimals
    anchor = float(whole[len(whole) // 2]) / factor
    return Lattice(multiple / factor, anchor, decimals if decimals <= 22 else -1)


def _scaled_lattice(values: Array, spacing: Array) -> Lattice | None:
    """Find a lattice of any step, such as integers after standardisation."""
    gaps = np.diff(values)
    ordered = np.sort(gaps[gaps > 1e-9 * (values[-1] - values[0])])
    if len(ordered) < 3:
        return None
    divisors = np.arange(1, 9)[:, None]
    ratios = ordered[:12] / ordered[0] * divisors
    near = np.abs(ratios - np.rint(ratios)) <= 4 * _MAX_ERROR
    for divisor in divisors[near.all(axis=1), 0]:
        step = _refined_step(ordered, ordered[0] / divisor)
        jumps = np.rint(gaps / step)
        step = float((values[-1] - values[0]) / jumps.sum())
        index = np.concatenate([[0], np.cumsum(jumps)])
        middle = len(values) // 2
        lattice = Lattice(step, float(values[middle]))
        error = float(np.abs(lattice.position(values) - (index - index[middle])).max())
        chance = 2 * max(error, float(np.median(spacing)) / step, 1e-16)
        log_chance = _witnesses(jumps) * math.log(chance) + math.log(len(gaps) * 8)
        if error <= _MAX_ERROR and chance < 0.2 and log_chance < _MAX_LOG_CHANCE:
            return lattice._replace(slack=max(lattice.slack, 3 * error))
    return None


def _witnesses(jumps: Array) -> int:
    """Count the gaps, given in steps, that speak for this step and no coarser one."""
    jumps = np.sort(jumps[jumps > 0])
    usual = jumps[len(jumps) // 2]
    # At least one gap is spent on fitting the step.
    return int(np.count_nonzero(jumps % usual)) if usual > 1 else len(jumps) - 1


def _refined_step(gaps: Array, step: float) -> float:
    """Sharpen a step on ever longer sorted gaps, so that none is miscounted."""
    reach = 1.5 * gaps[0]
    while True:
        short = gaps[: np.searchsorted(gaps, reach)]
        step = float(short.sum() / np.rint(short / step).sum())
        if len(short) == len(gaps):
            return step
        reach *= 4


def binning_grid(values: Array, counts: Array, scale: float) -> Lattice:
    """Return a grid for values that are tied but lie on no lattice.

    It is the decimal lattice of nine tenths of the rows if there is one.
    """
    spacing = float_spacing(values)
    coarsest = -math.floor(math.log10(scale))
    for decimals in range(max(coarsest, 0), min(coarsest + 5, 23)):
        factor = 10.0**decimals
        held = _on_decimals(values, spacing, factor) & (spacing * factor < 0.01)
        if counts[held].sum() >= 0.9 * counts.sum() and held.sum() >= 4:
            anchor = round(float(values[len(values) // 2]), decimals)
            return Lattice(1 / factor, anchor, decimals, math.inf)
    return Lattice(scale / 100, float(values[len(values) // 2]), -1, math.inf)


def declared_lattice(values: Array, step: float) -> Lattice:
    """Return the lattice of a given step under the values, or else a grid."""
    middle = float(values[len(values) // 2])
    multiples = _with_decimals(Lattice(step, float(np.rint(middle / step)) * step))
    for lattice in (multiples, _with_decimals(Lattice(step, middle))):
        if lattice.holds(values).all():
            return lattice
    return multiples._replace(slack=math.inf)


def _with_decimals(lattice: Lattice) -> Lattice:
    for decimals in range(13):
        if all(math.isclose(round(x, decimals), x, rel_tol=1e-14) for x in lattice[:2]):
            return lattice._replace(decimals=decimals)
    return lattice
