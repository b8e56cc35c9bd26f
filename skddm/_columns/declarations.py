"""Validate what the user declares about columns: bounds and types."""

import datetime
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from .schema import Schema
from .times import in_units

_TYPE_KEYS = {"step", "atoms"}


@dataclass(frozen=True)
class Declaration:
    """What the user said about one column, in values."""

    bounds: tuple[float, float] = (-math.inf, math.inf)
    typed: bool = False  # If so, `step` and `atoms` replace inference.
    step: float | None = None
    atoms: tuple[float, ...] = ()


def declarations(schema: Schema, bounds: Any, column_types: Any) -> list[Declaration]:
    """Return one declaration for each column."""
    result = [Declaration()] * len(schema.names)
    for k, spec in _by_column(schema, "column_types", _spread(schema, column_types)):
        result[k] = _column_type(schema, k, spec)
    for k, pair in _by_column(schema, "bounds", bounds):
        result[k] = replace(result[k], bounds=_bounds(schema, k, pair))
        low, high = result[k].bounds
        if not all(low <= atom <= high for atom in result[k].atoms):
            raise ValueError(
                f"The atoms of column {schema.names[k]!r} lie outside its bounds."
            )
    return result


def _spread(schema: Schema, column_types: Any) -> Any:
    """Apply a lone type to every column that is not categorical."""
    lone = isinstance(column_types, str) or (
        isinstance(column_types, Mapping)
        and bool(column_types)
        and _TYPE_KEYS.issuperset(column_types)
        and not any(isinstance(v, str | Mapping) for v in column_types.values())
    )
    if not lone:
        return column_types
    return {f.name: column_types for f in schema.fields if f.kind != "category"}


def _by_column(schema: Schema, parameter: str, given: Any) -> list[tuple[int, Any]]:
    if given is None:
        return []
    if not isinstance(given, Mapping):
        raise ValueError(f"{parameter} must be a dict keyed by column; got {given!r}.")
    entries = [(schema.index(key), value) for key, value in given.items()]
    for k, _ in entries:
        if schema.n_categories[k]:
            raise ValueError(
                f"Column {schema.names[k]!r} is categorical, so {parameter} cannot "
                "apply to it."
            )
    return entries


def _bounds(schema: Schema, k: int, pair: Any) -> tuple[float, float]:
    if isinstance(pair, tuple | list | np.ndarray) and len(pair) == 2:
        low, high = (
            side if end is None or _is(end, side) else schema.read_value(k, end)
            for end, side in zip(pair, (-math.inf, math.inf), strict=True)
        )
        if low < high:
            return low, high
    raise ValueError(
        f"The bounds of column {schema.names[k]!r} must be (low, high) with low < "
        f"high, and None for an open end; got {pair!r}."
    )


def _is(value: Any, number: float) -> bool:
    return isinstance(value, float | np.floating) and bool(value == number)


def _column_type(schema: Schema, k: int, spec: Any) -> Declaration:
    if isinstance(spec, str) and spec == "continuous":
        return Declaration(typed=True)
    if isinstance(spec, Mapping) and spec and _TYPE_KEYS.issuperset(spec):
        step, given = spec.get("step"), spec.get("atoms", ())
        if step is None and schema.fields[k].integer:
            step = 1
        if isinstance(step, np.timedelta64 | datetime.timedelta):
            step = in_units(step, schema.fields[k].unit)
        if _is_step(step) and np.ndim(given) == 1:
            atoms = sorted({schema.read_value(k, atom) for atom in given})
            if not np.isnan(atoms).any():
                step = None if step is None else float(step)
                return Declaration(typed=True, step=step, atoms=tuple(atoms))
    if isinstance(spec, str) and spec.lower() in ("categorical", "category"):
        raise ValueError(
            f"column_types cannot be {spec!r}. To mark columns as categorical, list "
            "them in categorical_features."
        )
    raise ValueError(
        f"The entry of column_types for column {schema.names[k]!r} must be "
        '"continuous" or a dict with a positive "step", a list of "atoms" or both; '
        f"got {spec!r}."
    )


def _is_step(step: Any) -> bool:
    number = isinstance(step, Real) and not isinstance(step, bool)
    return step is None or (number and 0 < step < math.inf)
