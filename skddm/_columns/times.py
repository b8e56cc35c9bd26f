"""Datetimes and durations as counts of a unit from an origin."""

from typing import Any

import numpy as np

from .tables import Array

_NANOSECONDS = {"D": 86_400 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_YEAR_1, _YEAR_9999 = -62_135_000_000 * 10**9, 253_400_000_000 * 10**9
_MAX_TICKS = 9_220_000_000 * 10**9
# Months are counted if every date is this many days before the start of one.
_MONTH_LEADS = {"M": 0, "ME": 1}
_FEWEST_MONTHS = 4


def _ticks(times: Array) -> tuple[Array, int]:
    """Return the stored integers, and the nanoseconds in one of them."""
    return times.astype(np.int64), _NANOSECONDS[np.datetime_data(times.dtype)[0]]


def resolution(times: Array) -> str:
    """Return the coarsest unit that holds every time exactly."""
    ticks, tick = _ticks(times)
    unit = next(
        unit
        for unit, length in _NANOSECONDS.items()
        if length <= tick or not (ticks % (length // tick)).any()
    )
    if unit == "D" and times.dtype.kind == "M":
        days = np.unique(times)
        for months in _MONTH_LEADS if len(days) >= _FEWEST_MONTHS else ():
            if not (_months(days, months) % 1).any():
                return months
    return unit


def _months(times: Array, unit: str) -> Array:
    """Count months from the epoch, with each month's seconds as its fractions."""
    moved = times.astype("M8[s]") + np.timedelta64(_MONTH_LEADS[unit], "D")
    month = moved.astype("M8[M]")
    start, end = (
        edge.astype("M8[s]") for edge in (month, month + np.timedelta64(1, "M"))
    )
    return month.astype(np.int64) + (moved - start) / (end - start)


def duration(count: int, unit: str) -> np.timedelta64 | str:
    """Show a number of units. pandas takes no duration in months, so that is text."""
    if unit in _MONTH_LEADS:
        return f"{count} month" + "s" * (count > 1)
    return np.array([count], dtype=f"m8[{unit}]")[0]


def in_units(length: Any, unit: str) -> float:
    """Invert `duration`. Without a unit of fixed length, the result is NaN."""
    length = np.timedelta64(length)
    if unit not in _NANOSECONDS or np.datetime_data(length.dtype)[0] in ("M", "Y"):
        return np.nan
    return length / np.timedelta64(_NANOSECONDS[unit], "ns")


def middle(times: Array, unit: str) -> int:
    """Return a median of the times, in units since the epoch."""
    if unit in _MONTH_LEADS:
        return int(np.median(_months(times, unit)))
    ticks, tick = _ticks(times)
    return int(np.sort(ticks)[len(ticks) // 2]) * tick // _NANOSECONDS[unit]


def limits(times: Array, unit: str, origin: int) -> tuple[float, float]:
    """Return the range of counts that both Python and the storage can hold.

    It keeps clear of their very ends, unless the times reach them, as 9999-12-31 does.
    """
    reach = _MAX_TICKS * _ticks(times[:0])[1]
    low, high = max(-reach, _YEAR_1), min(reach, _YEAR_9999)
    if unit in _MONTH_LEADS:
        ends = _months(np.array([low // 10**9, high // 10**9], "M8[s]"), unit)
        low, high = int(np.ceil(ends[0])), int(np.floor(ends[1]))
    else:
        low, high = low // _NANOSECONDS[unit], high // _NANOSECONDS[unit]
    seen = to_counts(np.array([times.min(), times.max()]), unit, origin)
    # A vast count may have been rounded outwards.
    seen = np.where(np.abs(seen) < 2**53, seen, np.nextafter(seen, 0))
    return (
        float(max(min(low - origin, seen[0]), -_MAX_TICKS)),
        float(min(max(high - origin, seen[1]), _MAX_TICKS)),
    )


def to_counts(times: Array, unit: str, origin: int) -> Array:
    """Count units from the origin, which is subtracted before any rounding."""
    if unit in _MONTH_LEADS:
        return _months(times, unit) - origin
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
    if unit in _MONTH_LEADS:
        return ticks.view("M8[M]") - np.timedelta64(_MONTH_LEADS[unit], "D")
    return ticks.view(f"{kind}8[{unit}]")
