"""Datetimes and durations as counts of a unit from an origin."""

import numpy as np

from .tables import Array

_NANOSECONDS = {"D": 86_400 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_YEAR_1, _YEAR_9999 = -62_135_000_000 * 10**9, 253_400_000_000 * 10**9
_MAX_TICKS = 9_220_000_000 * 10**9


def _ticks(times: Array) -> tuple[Array, int]:
    """Return the stored integers, and the nanoseconds in one of them."""
    return times.astype(np.int64), _NANOSECONDS[np.datetime_data(times.dtype)[0]]


def resolution(times: Array) -> str:
    """Return the coarsest unit that holds every time exactly."""
    ticks, tick = _ticks(times)
    return next(
        unit
        for unit, length in _NANOSECONDS.items()
        if length <= tick or not (ticks % (length // tick)).any()
    )


def middle(times: Array, unit: str) -> int:
    """Return a median of the times, in units since the epoch."""
    ticks, tick = _ticks(times)
    return int(np.sort(ticks)[len(ticks) // 2]) * tick // _NANOSECONDS[unit]


def limits(times: Array, unit: str, origin: int) -> tuple[float, float]:
    """Return the range of counts that both Python and the storage can hold."""
    reach = _MAX_TICKS * _ticks(times[:0])[1]
    low, high = max(-reach, _YEAR_1), min(reach, _YEAR_9999)
    length = _NANOSECONDS[unit]
    return (
        float(max(low // length - origin, -_MAX_TICKS)),
        float(min(high // length - origin, _MAX_TICKS)),
    )


def to_counts(times: Array, unit: str, origin: int) -> Array:
    """Count units from the origin, which is subtracted before any rounding."""
    ticks, tick = _ticks(times)
    length = _NANOSECONDS[unit]
    if length >= tick:
        whole, part = np.divmod(ticks, length // tick)
        counts = (whole - origin) + part / (length // tick)
    else:
        start, rest = divmod(origin, tick // length)
        counts = (ticks - start) * float(tick // length) - rest
    return np.where(np.isnat(times), np.nan, counts)


def from_counts(counts: Array, kind: str, unit: str, origin: int) -> Array:
    """Invert `to_counts` for whole counts; `kind` is numpy's "M" or "m"."""
    missing = np.isnan(counts)
    ticks = np.where(missing, 0, counts).astype(np.int64) + origin
    ticks[missing] = np.iinfo(np.int64).min
    return ticks.view(f"{kind}8[{unit}]")
