"""Accept a container, and take rows and columns out of it.

A *raw column* is a 1-D array of float64 (NaN is missing), of datetime64 in UTC or
timedelta64 (NaT is missing), or of plain Python objects (None is missing).
"""

import datetime
import sys
from collections.abc import Iterator
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2.dependencies import is_pandas_dataframe, is_polars_dataframe
from numpy.typing import NDArray
from sklearn.utils import check_array

type Array = NDArray[Any]
type Table = Array | nw.DataFrame[Any]

NUMERIC_KINDS = "fiub"
_CHUNK_CELLS = 2**17
_PLAIN_TYPES = frozenset({str, int, bool, type(None)})


def as_table(X: Any) -> Table:
    """Return X as a non-empty 2-D array or a narwhals frame, without copying it."""
    if type(X) in (np.ndarray, np.memmap) and _is_numeric_matrix(X):
        return X
    if isinstance(X, nw.DataFrame):
        return X
    if is_pandas_dataframe(X) or is_polars_dataframe(X):
        return _as_frame(X)
    if nw.dependencies.is_polars_lazyframe(X):
        raise TypeError("X is a polars LazyFrame. Pass X.collect().")
    return _as_array(X)


def _is_numeric_matrix(X: Array) -> bool:
    return X.ndim == 2 and X.size > 0 and X.dtype.kind in NUMERIC_KINDS


def _as_frame(X: Any) -> Table:
    if 0 in X.shape:
        check_array(np.empty(X.shape), input_name="X")
    if len(set(X.columns)) < X.shape[1]:
        raise ValueError("X has several columns of the same name. Rename them.")
    return nw.from_native(X, eager_only=True)


def _as_array(X: Any) -> Array:
    array = check_array(X, dtype=None, ensure_all_finite=False, input_name="X")
    if array.dtype.kind in "US":
        # numpy turns every cell of a list to text if one of them is text.
        return np.array(X, dtype=object)
    if array.dtype.kind not in NUMERIC_KINDS + "O":
        raise ValueError(
            f"Arrays of dtype {array.dtype} are not supported. Pass a pandas or "
            "polars frame."
        )
    return X if isinstance(X, np.ma.MaskedArray) else array


def row_chunks(table: Table, rows: Array | None) -> Iterator[Table]:
    """Yield the given rows (all, for None) in pieces of bounded size."""
    size = max(1, _CHUNK_CELLS // table.shape[1])
    if isinstance(table, nw.DataFrame):
        size = max(size, 2**13)  # Frames have a fixed cost per column and piece.
    for start in range(0, len(table if rows is None else rows), size):
        piece = slice(start, start + size)
        yield table[piece] if rows is None else table[rows[piece]]


def numeric_matrix(table: Table) -> Array | None:
    """Return a fresh float64 copy of a table of plain numbers, or else None."""
    if isinstance(table, nw.DataFrame):
        native = table.to_native()
        if not is_pandas_dataframe(native) or not all(
            isinstance(dtype, np.dtype) and dtype.kind in NUMERIC_KINDS
            for dtype in set(native.dtypes)
        ):
            return None
        table = native.to_numpy(dtype=np.float64)
    if table.dtype.kind == "O":
        return None
    matrix = np.array(table, dtype=np.float64, order="C")
    if isinstance(table, np.ma.MaskedArray):
        matrix[np.ma.getmaskarray(table)] = np.nan
    return matrix


def series_at(frame: nw.DataFrame[Any], k: int) -> nw.Series[Any]:
    """Return the column of a frame at position k."""
    return frame.get_column(frame.columns[k])


def raw_column(table: Table, k: int) -> Array:
    """Return the column at position k as a raw column."""
    if isinstance(table, nw.DataFrame):
        return _raw_series(series_at(table, k))
    numbers = numeric_matrix(table[:, k])
    return raw_objects(table[:, k].tolist()) if numbers is None else numbers


def _raw_series(series: nw.Series[Any]) -> Array:
    dtype, native = series.dtype, series.to_native()
    pandas = series.implementation.is_pandas()
    if pandas and native.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: column {series.name!r}.")
    if dtype.is_numeric() or dtype == nw.Boolean:
        if pandas:
            return native.to_numpy(dtype=np.float64, na_value=np.nan)
        return series.cast(nw.Float64).to_numpy()
    if isinstance(dtype, nw.Datetime) and dtype.time_zone is not None:
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    if dtype.is_temporal() and (times := series.to_numpy()).dtype.kind in "mM":
        return times
    if pandas and native.dtype.name == "category":
        levels = raw_objects([*native.cat.categories, None])
        return levels[native.cat.codes.to_numpy()]
    return raw_objects(series.to_list())


def raw_objects(cells: list[Any]) -> Array:
    """Return Python objects as a raw column."""
    if not _PLAIN_TYPES.issuperset(map(type, cells)):
        cells = [plain(cell) for cell in cells]
    return np.fromiter(cells, dtype=object, count=len(cells))


def plain(cell: Any) -> Any:
    """Return a cell without numpy or pandas types, and None if it is missing."""
    if type(cell) in _PLAIN_TYPES:
        return cell
    if isinstance(cell, np.datetime64 | np.timedelta64):
        cell = cell.astype(f"{cell.dtype.kind}8[us]")
    if isinstance(cell, np.generic):
        cell = cell.item()
    if isinstance(cell, float):
        return None if cell != cell else cell
    if isinstance(cell, tuple):
        return tuple(map(plain, cell))
    return None if cell is np.ma.masked else _without_pandas(cell)


def _without_pandas(cell: Any) -> Any:
    pd = sys.modules.get("pandas")
    if pd is None:
        return cell
    if cell is pd.NA or cell is pd.NaT:
        return None
    if isinstance(cell, pd.Interval):
        return plain((cell.left, cell.right, cell.closed))
    if isinstance(cell, pd.Timestamp):
        # A zone may be another library's object, which a saved model must not need.
        return (cell.tz_convert("UTC") if cell.tz else cell).to_pydatetime(warn=False)
    if isinstance(cell, pd.Timedelta):
        return cell.to_pytimedelta()
    return str(cell) if isinstance(cell, pd.Period) else cell


def is_missing(raw: Array) -> Array:
    """Mark the missing cells of a raw column."""
    if raw.dtype.kind == "O":
        return np.fromiter((cell is None for cell in raw), bool, len(raw))
    return np.isnan(raw)


def naive_utc(cell: Any) -> Any:
    """Move a datetime that has a time zone to UTC; leave anything else alone."""
    if isinstance(cell, datetime.datetime) and cell.tzinfo is not None:
        return cell.astimezone(datetime.UTC).replace(tzinfo=None)
    return cell
