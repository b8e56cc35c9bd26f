"""A user's table to a float64 matrix and back."""

from dataclasses import asdict
from numbers import Integral
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from . import frames
from .fields import Field, all_missing_error, infer_field, infinity_error, number_field
from .tables import (
    NUMERIC_KINDS,
    Array,
    Table,
    as_table,
    is_missing,
    numeric_matrix,
    plain,
    raw_column,
    raw_objects,
    row_chunks,
    series_at,
)


class Schema:
    """The columns and container of a table.

    A schema converts tables to *values*: a float64 matrix in which NaN is missing,
    categories are the codes 0..n-1 (n if unseen), and times are counts of the
    coarsest of months, days, seconds, ms, us and ns that holds the training data.

    Attributes
    ----------
    fields : list of Field
        What each column holds.
    names : list
        Column names; positions for an array.
    n_categories : ndarray of shape (n_features,)
        Zero for a column that is not categorical.
    """

    def __init__(self, fields: list[Field], container: str, dtypes: Any) -> None:
        self.fields = fields
        self.names = [field.name for field in fields]
        self.n_categories = np.array([len(field.categories) for field in fields])
        self._container = container
        self._dtypes = dtypes  # A name for an array; a spec per column for a frame.
        self._converted = [k for k, f in enumerate(fields) if f.kind != "number"]

    @classmethod
    def infer(
        cls,
        X: Any,
        *,
        categorical_features: Any = None,
        rows: Array | None = None,
        provisional: bool = False,
    ) -> Schema:
        """Find out what each column of a table holds.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_features)
            A pandas or polars frame, an array or a list of rows.
        categorical_features : array-like of names, positions or bool, optional
            Columns of codes. Booleans in frames, text and categoricals need no mark.
        rows : ndarray of int, optional
            The rows that count. All, by default.
        provisional : bool, default=False
            More rows will follow, so every category that a dtype declares counts.

        Returns
        -------
        Schema
            The schema of `X`.
        """
        table = as_table(X)
        names = _names(table)
        coded = _marked(names, categorical_features)
        if isinstance(table, nw.DataFrame):
            library = frames.library_of(table)
            builder = frames.builder(library)
            specs = [builder.spec(each.to_native()) for each in table.iter_columns()]
            fields = [_field(table, k, names[k], c, rows) for k, c in enumerate(coded)]
            for k, spec in enumerate(specs if provisional else []):
                fields[k] = fields[k].with_levels(builder.levels(spec))
            return cls(fields, library, specs)
        numeric = table.dtype.kind in NUMERIC_KINDS
        if numeric:
            _check_observed(table, rows)
        fields = [
            number_field(k, table.dtype)
            if numeric and not marked
            else _field(table, k, k, marked, rows)
            for k, marked in enumerate(coded)
        ]
        if not numeric and all(field.kind == "number" for field in fields):
            return cls(fields, "array", "float64")
        return cls(fields, "array", table.dtype.name)

    def check(self, X: Any) -> Table:
        """Validate the container and shape of X, without copying or reading it.

        The result has a length, takes row slices and index arrays, and is accepted
        by `read`.
        """
        table = as_table(X)
        if table.shape[1] != len(self.names):
            raise ValueError(
                f"X has {table.shape[1]} features, but the model is expecting "
                f"{len(self.names)} features as input."
            )
        if self._container != "array" and isinstance(table, nw.DataFrame):
            self._check_names(_names(table))
        return table

    def _check_names(self, names: list[Any]) -> None:
        # As in scikit-learn, a frame that gained or lost text names goes by position.
        comparable = isinstance(names[0], str) == isinstance(self.names[0], str)
        if names != self.names and (comparable or set(names) == set(self.names)):
            raise ValueError(
                "The feature names should match those that were passed during fit, "
                f"in the same order: expected {self.names}, got {names}."
            )

    def read(self, table: Table) -> Array:
        """Return the values of a checked table, or of some of its rows.

        Parameters
        ----------
        table : table of shape (n_samples, n_features)
            As returned by `check`.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            A fresh float64 array. Infinity is an error.
        """
        values = numeric_matrix(table)
        if values is None:
            values = np.empty(table.shape)
            for k, field in enumerate(self.fields):
                values[:, k] = field.read(raw_column(table, k))
        else:
            for k in self._converted:
                values[:, k] = self.fields[k].read(values[:, k])
        infinite = np.isinf(values)
        if infinite.any():
            raise infinity_error(self.names[infinite.any(axis=0).argmax()])
        return values

    def read_value(self, k: int, value: Any) -> float:
        """Return the value of one cell of column k."""
        field = self.fields[k]
        if isinstance(value, dict | set) or (
            np.ndim(value) and not isinstance(value, tuple)
        ):
            raise ValueError(
                f"Expected one value for column {field.name!r}: {value!r}."
            )
        raw = raw_objects([value])
        if field.unit == "ns" and raw[0] is not None:
            # Python's own types stop at microseconds.
            stamp = value.to_numpy() if hasattr(value, "to_numpy") else value
            if isinstance(stamp, np.datetime64 | np.timedelta64):
                raw = np.array([stamp], dtype=f"{stamp.dtype.kind}8[ns]")
        result = float(field.read(raw)[0])
        if np.isinf(result):
            raise infinity_error(field.name)
        return result

    def index(self, key: Any) -> int:
        """Return the position of a column, given its name or else its position."""
        return _index(self.names, key)

    def write(self, values: Array) -> Any:
        """Return values as a table of the kind and dtypes seen in `infer`.

        Parameters
        ----------
        values : ndarray of shape (n_samples, n_features)
            NaN and the codes of unseen categories are written as missing. The array
            may be overwritten.

        Returns
        -------
        frame or ndarray of shape (n_samples, n_features)
            Where a numpy integer dtype cannot hold a missing cell, it is float64.
            A float64 array of plain numbers may be `values` itself.
        """
        if self._container == "array":
            return self._write_array(values, np.dtype(self._dtypes))
        builder = frames.builder(self._container)
        columns = [
            builder.series(field.write(values[:, k]), self._dtypes[k])
            for k, field in enumerate(self.fields)
        ]
        return builder.frame(self.names, columns)

    def _write_array(self, values: Array, dtype: np.dtype[Any]) -> Array:
        if self._converted:
            values = values.astype(object if dtype.kind == "O" else np.float64)
            for k in self._converted:
                values[:, k] = self.fields[k].write(values[:, k].astype(np.float64))
        if dtype.kind == "O" or dtype == np.float64:
            return values.astype(dtype, copy=False)
        if dtype.kind != "f":
            np.rint(values, out=values)
        np.clip(values, *number_field(None, dtype).limits, out=values)
        if dtype.kind != "f" and np.isnan(values).any():
            return values
        return values.astype(dtype)

    def fill(self, X: Any, values: Array) -> Any:
        """Return a copy of X whose missing cells are taken from `values`.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_features)
            Its container, index, dtypes and observed cells are kept.
        values : ndarray of shape (n_samples, n_features)
            Read only where `X` is missing.

        Returns
        -------
        frame or ndarray of shape (n_samples, n_features)
            The filled copy.
        """
        table = self.check(X)
        patches = {
            k: (mask, field.write(values[:, k]))
            for k, field in enumerate(self.fields)
            if (mask := is_missing(raw_column(table, k))).any()
        }
        if isinstance(table, nw.DataFrame):
            builder = frames.builder(frames.library_of(table))
            return builder.fill(table.to_native(), patches)
        filled = table.copy() if np.ma.isMaskedArray(table) else np.array(table)
        for k, (mask, raw) in patches.items():
            whole = filled.dtype.kind in "iub" and raw.dtype.kind == "f"
            filled[mask, k] = np.rint(raw[mask]) if whole else raw[mask]
        return filled

    @staticmethod
    def single_precision(X: Any) -> bool:
        """Tell whether every column of X is float32 or float16."""
        table = as_table(X)
        if isinstance(table, nw.DataFrame):
            dtypes = [frames.storage_dtype(table.get_column(c)) for c in table.columns]
        else:
            dtypes = [table.dtype]
        return all(dtype.kind == "f" and dtype.itemsize <= 4 for dtype in dtypes)

    def only(self, columns: Array) -> Schema:
        """Return a schema that describes the values of some columns, but no table."""
        return Schema([self.fields[k] for k in columns], "array", "float64")

    def to_state(self) -> dict[str, Any]:
        """Return the schema as plain Python values."""
        fields = [asdict(field) for field in self.fields]
        return {"fields": fields, "container": self._container, "dtypes": self._dtypes}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Schema:
        """Invert `to_state`."""
        fields = [Field(**field) for field in state["fields"]]
        return cls(fields, state["container"], state["dtypes"])


def _names(table: Table) -> list[Any]:
    if isinstance(table, nw.DataFrame):
        return [plain(name) for name in table.columns]
    return list(range(table.shape[1]))


def _index(names: list[Any], key: Any) -> int:
    if not isinstance(key, bool | np.bool_ | np.ndarray):
        if (name := plain(key)) in names:
            return names.index(name)
        if isinstance(key, Integral) and -len(names) <= int(key) < len(names):
            return int(key) % len(names)
    shown = ", ".join(map(repr, names[:20])) + (", ..." if len(names) > 20 else "")
    raise ValueError(
        f"{key!r} is neither the name nor the position of a column. The "
        f"{len(names)} columns are {shown}."
    )


def _marked(names: list[Any], features: Any) -> list[bool]:
    """Turn `categorical_features` into a mask."""
    if features is None:
        return [False] * len(names)
    if isinstance(features, str) or not np.iterable(features):
        raise ValueError(
            "categorical_features must be a list of column names or positions, or a "
            f"boolean mask; got {features!r}."
        )
    keys = list(features)
    if not keys or not all(isinstance(key, bool | np.bool_) for key in keys):
        positions = {_index(names, key) for key in keys}
        return [k in positions for k in range(len(names))]
    if len(keys) != len(names):
        raise ValueError(
            f"The categorical_features mask has {len(keys)} entries, but X has "
            f"{len(names)} columns."
        )
    return [bool(key) for key in keys]


def _field(table: Table, k: int, name: Any, coded: bool, rows: Array | None) -> Field:
    if isinstance(table, nw.DataFrame):
        series = series_at(table, k)
        dtype = frames.storage_dtype(series)
        coded = coded or series.dtype in (nw.Boolean, nw.Categorical, nw.Enum)
    else:
        dtype = table.dtype
    raw = raw_column(table, k)
    return infer_field(name, raw if rows is None else raw[rows], dtype, coded)


def _check_observed(array: Array, rows: Array | None) -> None:
    """Refuse a column of a numeric array that has no observed cell."""
    empty = np.ones(array.shape[1], dtype=bool)
    for chunk in row_chunks(array, rows):
        empty &= np.isnan(np.asarray(numeric_matrix(chunk))).all(axis=0)
        if not empty.any():
            return
    raise all_missing_error(int(empty.argmax()))
