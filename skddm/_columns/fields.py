"""What one column holds, and how its cells become numbers."""

import datetime
import math
import re
from dataclasses import dataclass, field, replace
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from . import times
from .tables import Array, is_missing, naive_utc, raw_objects

MAX_CATEGORIES = 1000
_FEW_CATEGORIES = 20
_FLOAT_MAX = float(np.finfo(np.float64).max)
# A number with separators, a currency or a unit: "3,750", "$4.20", "39.5 mm".
_DRESSED_NUMBER = re.compile(
    r"[-+]?[$€£¥]? ?-?\d+(?:[,'\s]\d+)*(?:[.,]\d+)?\s?(?:[%$€£¥]|°[CF]?|[a-zµ/]{1,6})?"
)
_TIME_KINDS = {"datetime": "M", "duration": "m"}


@dataclass(frozen=True)
class Field:
    """One column of a schema. Every attribute is a plain Python value."""

    name: Any
    kind: str = "number"  # Or "category", "datetime", "duration".
    precision: str = "float64"  # The float type that values are written in.
    integer: bool = False
    limits: tuple[float, float] = (-_FLOAT_MAX, _FLOAT_MAX)
    categories: list[Any] = field(default_factory=list)
    unit: str = ""
    origin: int = 0

    def read(self, raw: Array) -> Array:
        """Turn a raw column into values."""
        if self.kind == "category":
            return self._codes(raw)
        if is_missing(raw).all():
            return np.full(len(raw), np.nan)
        try:
            if self.kind == "number":
                return _as_numbers(raw)
            stamps = _as_times(raw, _TIME_KINDS[self.kind])
        except (TypeError, ValueError) as error:
            message = f"Column {self.name!r} must hold {self.kind}s: {error}"
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(message) from error
        return times.to_counts(stamps, self.unit, self.origin)

    def _codes(self, raw: Array) -> Array:
        if raw.dtype.kind != "O":
            distinct, inverse = np.unique(raw, return_inverse=True)
            if np.isinf(distinct).any():
                raise infinity_error(self.name)
            return self._codes(raw_objects(list(distinct)))[inverse]
        # In an array of text, booleans and codes are text too.
        codes: dict[Any, float] = {str(c): k for k, c in enumerate(self.categories)}
        codes |= {c: k for k, c in enumerate(self.categories)}
        codes[None], unseen = np.nan, len(self.categories)
        return np.array([codes.get(cell, unseen) for cell in raw], dtype=np.float64)

    def with_levels(self, levels: list[Any]) -> Field:
        """Add categories that no cell holds, if they are not too many."""
        if not 0 < len(levels) <= MAX_CATEGORIES:
            return self
        return _category_field(self.name, {*self.categories, *levels})

    def write(self, values: Array) -> Array:
        """Turn values into a raw column that fits the column's dtype."""
        if self.kind == "category":
            known = (values >= 0) & (values < len(self.categories))
            codes = np.where(known, values, -1).astype(np.intp)
            return raw_objects([*self.categories, None])[codes]
        values = np.clip(np.rint(values) if self.integer else values, *self.limits)
        if self.kind == "number":
            return values
        return times.from_counts(values, _TIME_KINDS[self.kind], self.unit, self.origin)


def infinity_error(name: Any) -> ValueError:
    """Return the error for an infinite cell."""
    return ValueError(
        f"Input X contains infinity in column {name!r}. Replace it with a finite "
        "value, or with NaN if it is missing."
    )


def all_missing_error(name: Any) -> ValueError:
    """Return the error for a training column with no observed cell."""
    return ValueError(
        f"Column {name!r} has only missing values (NaN) in the training rows. Drop it."
    )


def _as_numbers(raw: Array) -> Array:
    if raw.dtype.kind in "mM":
        raise ValueError(f"got {raw.dtype}.")
    return raw.astype(np.float64, copy=False)


def _as_times(raw: Array, kind: str) -> Array:
    if raw.dtype.kind == kind:
        return raw
    if raw.dtype.kind != "O" or any(isinstance(cell, Real) for cell in raw):
        raise ValueError("got values of another type.")
    return np.array([naive_utc(cell) for cell in raw], dtype=f"{kind}8[us]")


def number_field(name: Any, dtype: np.dtype[Any]) -> Field:
    """Describe a column of numbers stored as `dtype`."""
    if dtype.kind == "b":
        return Field(name, integer=True, limits=(0.0, 1.0))
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        top = float(high) if float(high) <= high else math.nextafter(high, 0)
        return Field(name, integer=True, limits=(float(low), top))
    if dtype.kind == "f" and dtype.itemsize < 8:
        top = float(np.finfo(dtype).max)
        return Field(name, precision=dtype.name, limits=(-top, top))
    return Field(name)


def infer_field(name: Any, raw: Array, dtype: np.dtype[Any], coded: bool) -> Field:
    """Describe a raw column whose numbers, if any, are stored as `dtype`."""
    raw = raw[~is_missing(raw)]
    if not len(raw):
        raise all_missing_error(name)
    if raw.dtype.kind == "O":
        return _object_field(name, raw, coded)
    if coded:
        distinct = np.unique(raw)
        if dtype.kind in "iub":
            distinct = np.clip(distinct, *number_field(name, dtype).limits).astype(
                dtype
            )
        return _category_field(name, set(raw_objects(list(distinct))))
    return (
        _time_field(name, raw) if raw.dtype.kind in "mM" else number_field(name, dtype)
    )


def _time_field(name: Any, stamps: Array) -> Field:
    unit = times.resolution(stamps)
    result = Field(name, "duration", integer=True, unit=unit)
    if stamps.dtype.kind == "M":
        result = replace(result, kind="datetime", origin=times.middle(stamps, unit))
    return replace(result, limits=times.limits(stamps, unit, result.origin))


def _object_field(name: Any, cells: Array, coded: bool) -> Field:
    types = set(map(type, cells))
    _check_types(name, types)
    if coded or types == {bool}:
        return _category_field(name, set(cells))
    if all(issubclass(t, Real | Decimal) for t in types):
        return number_field(name, np.dtype(np.int64 if types == {int} else np.float64))
    for base, kind in ((datetime.date, "M"), (datetime.timedelta, "m")):
        if all(issubclass(t, base) for t in types):
            return _time_field(name, _as_times(cells, kind))
    distinct = set(cells)
    _check_text(name, distinct, len(cells))
    return _category_field(name, distinct)


def _check_types(name: Any, types: set[type]) -> None:
    temporal = (datetime.date, datetime.time, datetime.timedelta)
    for found in types:
        if issubclass(found, complex):
            raise ValueError(f"Complex data not supported: column {name!r}.")
        if not issubclass(found, (str, bytes, tuple, Real, Decimal, *temporal)):
            raise TypeError(
                f"Column {name!r}: each argument must be a string, a time or a real "
                f"number, not {found.__name__!r}. Convert the column or drop it."
            )


def _check_text(name: Any, distinct: set[Any], n_rows: int) -> None:
    """Refuse text that is not a set of categories."""
    numbers = {cell: x for cell in distinct if (x := _parse(cell)) is not None}
    words = sorted(map(str, distinct - numbers.keys()))
    fractions = sum(not x.is_integer() for x in numbers.values())
    if words:
        numeric = len(numbers) > len(words) and (len(numbers) >= 10 or fractions >= 3)
    else:
        numeric = len(numbers) > _FEW_CATEGORIES
    if numeric:
        mixed = f", mixed with other text such as {words[0]!r}" if words else ""
        raise ValueError(
            f"Column {name!r} holds numbers stored as text{mixed}. Convert it to "
            "numbers, with NaN for missing values, or list it in "
            "categorical_features if they are codes."
        )
    dressed = [word for word in words if _DRESSED_NUMBER.fullmatch(word.strip())]
    if dressed and len(dressed) + len(numbers) > max(
        _FEW_CATEGORIES, len(distinct) / 2
    ):
        raise ValueError(
            f"Column {name!r} holds numbers stored as text, such as {dressed[0]!r}. "
            "Remove the units and separators and convert it to numbers, or list it "
            "in categorical_features if they are codes."
        )
    if len(distinct) > max(_FEW_CATEGORIES, 0.9 * n_rows):
        reason = f"{len(distinct)} distinct values in {n_rows} rows"
        hint = " In a frequency table, list it in categorical_features."
        raise _identifier_error(name, reason, hint * (len(distinct) <= MAX_CATEGORIES))


def _parse(cell: Any) -> float | None:
    try:
        return float(cell)
    except TypeError, ValueError:
        return None


def _identifier_error(name: Any, reason: str, hint: str = "") -> ValueError:
    return ValueError(
        f"Column {name!r} looks like identifiers or free text: it has {reason}. "
        "Drop it, group its values into fewer categories, or convert it to numbers, "
        f"timestamps or durations if it holds any.{hint}"
    )


def _category_field(name: Any, distinct: set[Any]) -> Field:
    if len(distinct) > MAX_CATEGORIES:
        reason = f"{len(distinct)} categories, and the limit is {MAX_CATEGORIES}"
        raise _identifier_error(name, reason)
    try:
        categories = sorted(distinct)
    except TypeError:
        categories = sorted(distinct, key=repr)
    return Field(name, "category", categories=categories)
