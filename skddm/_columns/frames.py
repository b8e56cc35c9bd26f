"""Record the dtypes of pandas and polars frames as plain values, and rebuild them.

narwhals has no name for many native dtypes (nullable, Arrow-backed, ordered
categories), so writing speaks to each library directly. Neither is imported
until a frame of its kind is wanted.
"""

import importlib
import re
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from .tables import Array, is_missing, plain

Spec = dict[str, Any]


def storage_dtype(series: nw.Series[Any]) -> np.dtype[Any]:
    """Return the numpy dtype with the range and precision of a column's numbers."""
    if series.dtype == nw.Boolean:
        return np.dtype(bool)
    native = series.to_native().dtype
    dtype = getattr(native, "numpy_dtype", native)
    if isinstance(dtype, np.dtype):
        return dtype
    name = str(series.dtype).lower().replace("128", "64")
    return np.dtype(name if re.fullmatch(r"(u?int|float)\d+", name) else "float64")


class Pandas:
    """Builds pandas frames."""

    def __init__(self) -> None:
        self.pd = importlib.import_module("pandas")

    def spec(self, series: Any) -> Spec:
        """Describe the dtype of a native series."""
        dtype = series.dtype
        if dtype.name == "category":
            levels = [plain(level) for level in dtype.categories]
            inner = self.spec(dtype.categories)
            return {"levels": levels, "ordered": bool(dtype.ordered), "inner": inner}
        if isinstance(dtype, self.pd.StringDtype) and dtype.name == "string":
            return {"name": f"string[{dtype.storage}]"}
        name = re.sub(r"tzfile\('(?:.*zoneinfo/)?(.*)'\)", r"dateutil/\1", str(dtype))
        try:
            self.pd.api.types.pandas_dtype(name)
        except TypeError, NotImplementedError:
            name = "object"
        dates = name == "object" and self.pd.api.types.infer_dtype(series) == "date"
        return {"name": name, "dates": dates}

    def levels(self, spec: Spec) -> list[Any]:
        """Return the categories that a dtype declares."""
        return spec.get("levels", [])

    def series(self, raw: Array, spec: Spec) -> Any:
        """Build a series of the described dtype from a raw column."""
        if "levels" in spec:
            return self._categorical(raw, spec)
        dtype = self.pd.api.types.pandas_dtype(spec["name"])
        if raw.dtype.kind in "mM":
            return self._times(raw, dtype, spec.get("dates", False))
        if (
            isinstance(dtype, np.dtype)
            and dtype.kind in "iub"
            and is_missing(raw).any()
        ):
            dtype = object if dtype.kind == "b" else np.float64
        return self.pd.Series(raw, dtype=raw.dtype).astype(dtype)

    def _categorical(self, raw: Array, spec: Spec) -> Any:
        levels, name = spec["levels"], spec["inner"]["name"]
        codes = {level: k for k, level in enumerate(levels)}
        if name.startswith("interval"):
            levels = [self.pd.Interval(*level) for level in levels]
        index = self.pd.Index(levels, dtype=name, tupleize_cols=False)
        return self.pd.Series(
            self.pd.Categorical.from_codes(
                [codes.get(cell, -1) for cell in raw], index, spec["ordered"]
            )
        )

    def _times(self, raw: Array, dtype: Any, dates: bool) -> Any:
        series = self.pd.Series(raw)
        if dates:
            return series.dt.date
        if getattr(getattr(dtype, "pyarrow_dtype", dtype), "tz", None) is not None:
            series = series.dt.tz_localize("UTC")
        return series.astype(dtype)

    def frame(self, names: list[Any], columns: list[Any]) -> Any:
        """Put series side by side."""
        return self.pd.DataFrame(dict(zip(names, columns, strict=True)))

    def fill(self, frame: Any, patches: dict[int, tuple[Array, Array]]) -> Any:
        """Copy a frame; at each position, set the masked cells from a raw column."""
        frame = frame.copy()
        for k, (mask, raw) in patches.items():
            frame.isetitem(k, self._patched(frame.iloc[:, k], mask, raw))
        return frame

    def _patched(self, series: Any, mask: Array, raw: Array) -> Any:
        if mask.all() and raw.dtype.kind != "f" and series.dtype.kind == "f":
            # A column with no observed cell is float only by default.
            return self.pd.Series(raw, index=series.index)
        if series.dtype.name == "category":
            new = set(raw[mask]) - {None, *self.spec(series)["levels"]}
            series = series.cat.add_categories(sorted(new, key=repr)) if new else series
        if series.dtype.kind in "iu" and raw.dtype.kind == "f":
            raw = np.rint(raw)
        series = series.copy()
        series.iloc[mask] = self.series(raw[mask], self.spec(series)).array
        return series


class Polars:
    """Builds polars frames."""

    def __init__(self) -> None:
        self.pl = importlib.import_module("polars")

    def spec(self, series: Any) -> Spec:
        """Describe the dtype of a native series."""
        dtype = series.dtype
        keys = ("time_unit", "time_zone", "precision", "scale")
        options = {key: getattr(dtype, key) for key in keys if hasattr(dtype, key)}
        if dtype == self.pl.Enum:
            options["categories"] = dtype.categories.to_list()
        return {"name": dtype.base_type().__name__, "options": options}

    def levels(self, spec: Spec) -> list[Any]:
        """Return the categories that a dtype declares."""
        return spec["options"].get("categories", [])

    def series(self, raw: Array, spec: Spec) -> Any:
        """Build a series of the described dtype from a raw column."""
        dtype = getattr(self.pl, spec["name"])(**spec["options"])
        if spec["name"] == "Decimal" and raw.dtype.kind == "f":
            top = 10.0 ** (dtype.precision - dtype.scale)
            top -= max(10.0**-dtype.scale, 1e-12 * top)
            raw = np.clip(raw, -top, top)
        return self._untyped(raw).cast(dtype)

    def _untyped(self, raw: Array) -> Any:
        if raw.dtype.kind == "O":
            return self.pl.Series(raw.tolist(), strict=False)
        if raw.dtype.kind in "mM" and np.datetime_data(raw.dtype)[0] in ("D", "s"):
            raw = raw.astype(f"{raw.dtype.kind}8[ms]")
        return self.pl.Series(raw, nan_to_null=True)

    def frame(self, names: list[Any], columns: list[Any]) -> Any:
        """Put series side by side."""
        return self.pl.DataFrame(dict(zip(names, columns, strict=True)))

    def fill(self, frame: Any, patches: dict[int, tuple[Array, Array]]) -> Any:
        """Copy a frame; at each position, set the masked cells from a raw column."""
        return frame.with_columns(
            self._patched(frame.to_series(k), mask, raw).alias(frame.columns[k])
            for k, (mask, raw) in patches.items()
        )

    def _patched(self, series: Any, mask: Array, raw: Array) -> Any:
        if series.dtype == self.pl.Null:
            return self._untyped(raw)
        if series.dtype.is_integer() and raw.dtype.kind == "f":
            raw = np.rint(raw)
        index = np.where(mask, len(mask) + np.cumsum(mask) - 1, np.arange(len(mask)))
        patch = self._untyped(raw[mask]).cast(series.dtype)
        return self.pl.concat([series, patch]).gather(index)


def builder(library: str) -> Pandas | Polars:
    """Return the builder of frames for a library."""
    return Pandas() if library == "pandas" else Polars()


def library_of(frame: nw.DataFrame[Any]) -> str:
    """Name the library behind a frame."""
    return "pandas" if frame.implementation.is_pandas() else "polars"
