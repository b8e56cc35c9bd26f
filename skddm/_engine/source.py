"""The rows of one fit, read from the user's table by number."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .._columns import Encoding, Schema, Table, as_table
from .._core.data import Rows
from .._core.registry import BIJECTIONS
from . import defaults
from .checks import check_device, check_weights
from .limits import check_dense_table
from .model import TableModel, encode_rows
from .parameters import SharedParameters

# A table of at most this many cells is converted once, instead of batch by batch.
_CACHED_CELLS = 2**24


@dataclass(frozen=True)
class Source:
    """Reads training rows by number; those of ``X_val`` follow the table's."""

    schema: Schema
    encoding: Encoding
    device: torch.device
    table: Table
    rows: np.ndarray | None
    cache: np.ndarray | None
    extra: np.ndarray

    @property
    def n_rows(self) -> int:
        return len(self.table if self.rows is None else self.rows)

    def values(self, index: np.ndarray) -> np.ndarray:
        inside = index < self.n_rows
        values = np.empty((len(index), self.extra.shape[1]))
        values[~inside] = self.extra[index[~inside] - self.n_rows]
        if inside.any():
            own = index[inside] if self.rows is None else self.rows[index[inside]]
            cache = self.cache
            values[inside] = (
                self.schema.read(self.table[own]) if cache is None else cache[own]
            )
        return values

    def __call__(self, index: np.ndarray) -> Rows:
        return encode_rows(self.encoding, self.values(index), self.device)[0]


def open_source(
    parameters: SharedParameters,
    X: Any,
    sample_weight: Any,
    X_val: Any,
    previous: TableModel | None,
    provisional: bool,
) -> tuple[Source, np.ndarray]:
    """Check the arguments of ``fit``; return the rows, and the weight of each."""
    device = check_device(parameters.device)
    table = as_table(X)
    n_rows, n_columns = table.shape
    if n_columns > defaults.MAX_COLUMNS:
        raise ValueError(
            f"X has {n_columns} columns, and the limit is {defaults.MAX_COLUMNS}. "
            "Reduce them first, for example with sklearn.decomposition.PCA."
        )
    weights = check_weights(sample_weight, n_rows)
    rows = None if weights.all() else np.flatnonzero(weights)
    if previous is not None:
        schema, encoding = previous.schema, previous.encoding
    elif np.count_nonzero(weights) < 2:
        raise ValueError(
            "A density needs at least 2 rows of non-zero weight; got 1 sample."
        )
    else:
        schema = Schema.infer(
            X, categorical_features=parameters.categorical_features, rows=rows
        )
        encoding = _encoding(parameters, schema, table, rows, provisional)
    table = schema.check(table)
    cache = schema.read(table) if n_rows * n_columns <= _CACHED_CELLS else None
    extra = (
        np.empty((0, n_columns)) if X_val is None else schema.read(schema.check(X_val))
    )
    source = Source(schema, encoding, device, table, rows, cache, extra)
    settings = vars(parameters) if previous is None else previous.bijection.settings
    if not BIJECTIONS[settings["bijection"]].conditions:
        check_dense_table(schema, source.values, source.n_rows + len(extra))
    return source, weights


def _encoding(
    parameters: SharedParameters,
    schema: Schema,
    table: Table,
    rows: np.ndarray | None,
    provisional: bool,
) -> Encoding:
    if (shape := parameters.image_shape) is None:
        return Encoding.infer(
            schema,
            table,
            rows=rows,
            bounds=parameters.bounds,
            column_types=parameters.column_types,
            provisional=provisional,
        )
    if np.prod(shape) != table.shape[1]:
        raise ValueError(
            f"image_shape={shape} has {np.prod(shape)} values, but X has "
            f"{table.shape[1]} columns."
        )
    return Encoding.pixels(schema, table, rows, provisional=provisional)
