"""The rows of one fit, read from the user's table by number."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch

from .._columns import Encoding, Schema, Table, as_table
from .._core.data import Rows, spans
from .._core.registry import BIJECTIONS
from . import defaults
from .checks import check_device, check_weights
from .counts import are_counts
from .folds import column_hashes
from .limits import check_dense_table
from .model import TableModel, encode_rows, is_discrete
from .parameters import SharedParameters

# A table of at most this many cells is converted once, instead of batch by batch.
_CACHED_CELLS = 2**24
# A pass over the table reads this many cells at a time.
_READ_CELLS = 2**20
_UNFOLDED_ROWS = 50_000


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

    def some_values(self, most: int) -> np.ndarray:
        """Return a fixed random sample of the training rows."""
        n_rows, random = self.n_rows, np.random.default_rng(0)
        return self.values(random.choice(n_rows, min(n_rows, most), False))

    def all_values(self) -> Iterator[np.ndarray]:
        """Yield every training row, in chunks of bounded size."""
        for part in spans(self.n_rows, _READ_CELLS // len(self.schema.names)):
            yield self.values(np.r_[part])

    @property
    def discrete(self) -> bool:
        return is_discrete(self.schema, self.encoding)

    def hashes(self) -> np.ndarray:
        """Hash each row exactly, and as rounded on the axes; check the bounds too."""
        hashes = np.empty((2, self.n_rows), np.uint64)
        for part in spans(self.n_rows, max(1, 2**18 // len(self.schema.names))):
            values = self.values(np.arange(part.start, part.stop))
            cells = self.encoding.encode(values)
            for k in np.flatnonzero(np.isneginf(cells.offset).any(0)):
                name = self.schema.names[k]
                raise ValueError(f"Column {name!r} has values outside its bounds.")
            # The offset keeps round values clear of the edges of rounding.
            rounded = np.floor(cells.lower.clip(-1e4, 1e4) * 1000 + 0.318)
            hashes[:, part] = [column_hashes(a).sum(1) for a in (values, rounded)]
        return hashes

    def read_from(
        self, index: np.ndarray, parameters: SharedParameters, provisional: bool
    ) -> Self:
        """Return the same rows, with their columns read from only some of them."""
        rows = index if self.rows is None else np.unique(self.rows[index])
        encoding = _encoding(parameters, self.schema, self.table, rows, provisional)
        return replace(self, encoding=encoding)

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
    """Check the arguments of ``fit``; return the rows that count, and their weights."""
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
            X,
            categorical_features=parameters.categorical_features,
            rows=rows,
            provisional=provisional,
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
    weights = weights if rows is None else weights[rows]
    if source.discrete and weights.min() < weights.max():
        counts = np.asarray(sample_weight, float)
        return _unfold(source, counts if rows is None else counts[rows], weights)
    return source, weights


def _unfold(
    source: Source, counts: np.ndarray, weights: np.ndarray
) -> tuple[Source, np.ndarray]:
    """Repeat the rows of a frequency table, or validation would hide whole cells."""
    if not are_counts(counts, source.values, source.schema.n_categories > 0):
        return source, weights
    copies = np.ceil(counts * min(1, _UNFOLDED_ROWS / counts.sum())).astype(int)
    rows = np.arange(len(counts)) if source.rows is None else source.rows
    return replace(source, rows=rows.repeat(copies)), (weights / copies).repeat(copies)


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
