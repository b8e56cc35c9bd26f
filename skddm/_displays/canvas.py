"""What the displays share: finding room to draw, and reading their arguments."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._density import DDMDensity
from .._engine.model import TableModel

#: Keywords that keep a user's column name from being read as mathematics.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}


def pyplot() -> Any:
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            "skddm's displays need matplotlib: pip install 'skddm[plot]'."
        ) from error
    return pyplot


def axes_or_new(ax: Any, size: tuple[float, float]) -> Any:
    if ax is None:
        return pyplot().subplots(figsize=size, layout="constrained")[1]
    return ax


def divide(ax: Any, n_rows: int, n_columns: int, **sharing: bool) -> np.ndarray:
    """Replace an Axes by a grid of them."""
    grid = ax.get_subplotspec().subgridspec(n_rows, n_columns)
    ax.remove()
    return grid.subplots(squeeze=False, **sharing)


def density_model(estimator: Any) -> TableModel:
    if not isinstance(estimator, DDMDensity):
        raise TypeError(
            f"estimator must be a DDMDensity; got {type(estimator).__name__}."
        )
    check_is_fitted(estimator)
    return estimator._model


def positions(model: TableModel, features: Any) -> list[int]:
    if isinstance(features, str) or not np.iterable(features) or not list(features):
        raise ValueError(
            f"features must be a list of column names or positions; got {features!r}."
        )
    return [model.schema.index(key) for key in features]
