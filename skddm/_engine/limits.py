"""What a bijection that does not condition cannot take, as errors with a remedy."""

from collections.abc import Callable

import numpy as np

from .._columns import Schema
from .._core.bijection import Bijection
from .._core.data import spans

_OTHER = "use bijection='autoregressive'"


def check_dense_table(
    schema: Schema, read: Callable[[np.ndarray], np.ndarray], n_rows: int
) -> None:
    """Refuse categories and gaps. ``read`` returns the values of rows by number."""
    for k in np.flatnonzero(schema.n_categories):
        raise ValueError(
            f"Column {schema.names[k]!r} is categorical, and bijection='dense' takes "
            f"only numbers. Encode or drop the column, or {_OTHER}."
        )
    for part in spans(n_rows, max(1, 2**20 // len(schema.names))):
        check_complete(schema, np.isnan(read(np.arange(part.start, part.stop))))


def check_complete(schema: Schema, missing: np.ndarray) -> None:
    """Refuse any missing cell in a mask of shape (rows, columns)."""
    for k in np.flatnonzero(missing.any(0)):
        raise ValueError(
            f"Column {schema.names[k]!r} has missing values (NaN), and "
            f"bijection='dense' takes only complete rows. Impute them, or {_OTHER}."
        )


def check_conditionals(bijection: Bijection, request: str) -> None:
    if not bijection.conditions:
        raise ValueError(
            f"{request} needs the conditionals of columns, which bijection='dense' "
            f"does not have; {_OTHER}."
        )
