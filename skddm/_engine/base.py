"""The life of an estimator: an all-or-nothing fit, queries, saving and loading."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from .._columns import Table, as_table
from .._core.registry import BIJECTIONS
from .checks import check_device
from .history import History
from .model import TableModel
from .parameters import SharedParameters
from .problem import Problem

FORMAT_VERSION = 1


class BaseDDM(SharedParameters, BaseEstimator):
    """Holds a `TableModel` in ``_model``. Other state is plain values and arrays."""

    _model: TableModel

    @contextmanager
    def _fitting(self, X: Any, keep: bool = False) -> Iterator[TableModel | None]:
        """Check the parameters and yield the model to continue, if any.

        A fit that fails or is interrupted leaves the estimator unfitted, or as
        it was under ``warm_start`` or ``keep``.
        """
        if not (keep or self.warm_start):
            for name in self.__dict__.pop("_learned", ()):
                self.__dict__.pop(name, None)
        before = dict(vars(self))
        try:
            self._check_parameters()
            self._check_names(X, reset="_model" not in before)
            yield self._continued() if "_model" in before else None
            added = vars(self).keys() - before.keys()
            self._learned = sorted({*before.get("_learned", ()), *added})
        except BaseException:
            self.__dict__.clear()
            self.__dict__.update(before)
            raise

    def _continued(self) -> TableModel:
        """Return the fitted model, on the device that the next fit uses."""
        model, device = self._model, check_device(self.device)
        if model.bijection.conditions != (self.bijection != "dense"):
            raise ValueError(
                "bijection cannot change while a fitted model is continued."
            )
        return model.on(device)

    def _keep(self, problem: Problem, model: TableModel, history: History) -> None:
        """Set the attributes that every estimator has, and warn of a bad ending."""
        self._model = model
        self.n_samples_seen_: int = self._rows_seen() + problem.shape.n_rows
        self.columns_ = model.encoding.describe(model.schema)
        offset = problem.mean_offset()
        self.train_score_ = history.training + offset
        self.validation_score_ = history.validation + offset
        self.n_iter_, self.converged_ = len(history.training), history.converged
        history.warn()

    def _rows_seen(self) -> int:
        return vars(self).get("n_samples_seen_", 0)

    def _check_names(self, X: Any, reset: bool) -> Table:
        if self.image_shape is not None and getattr(X, "ndim", 2) > 2:
            raise ValueError(
                "X must have one row for each image. Pass X.reshape(len(X), -1)."
            )
        table = as_table(X)
        # A list is converted only once; a frame keeps its names for scikit-learn.
        named = table if isinstance(table, np.ndarray) else X
        validate_data(self, named, skip_check_array=True, reset=reset)
        return table

    def _table(self, X: Any) -> Table:
        """Check that the estimator is fitted, and that X has its columns."""
        plain = type(X) is np.ndarray and not hasattr(self, "feature_names_in_")
        if plain and hasattr(self, "_model") and X.shape[1:] == (self.n_features_in_,):
            # scikit-learn would find nothing, and its checks cost a tenth of a row.
            return as_table(X)
        check_is_fitted(self)
        return self._model.schema.check(self._check_names(X, reset=False))

    def _map(self, function: Callable[..., np.ndarray], X: Any) -> np.ndarray:
        """Run ``function(model, values, dtype)`` over the chunks of X."""
        table = self._table(X)
        return self._model.map(partial(function, self._model), table, self.n_jobs)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        family = (
            BIJECTIONS.get(self.bijection) if isinstance(self.bijection, str) else None
        )
        tags.input_tags.allow_nan = family is None or family.conditions
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = {**vars(self), "format_version": FORMAT_VERSION}
        if "_model" in state:
            state["_model"] = self._model.to_state()
        if jury := state.get("_jury"):
            state["_jury"] = [(model.to_state(), rest) for model, rest in jury]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if (version := state.pop("format_version", None)) != FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was saved in format version {version}, "
                f"and this release of skddm reads version {FORMAT_VERSION}. "
                "Upgrade skddm."
            )
        if "_model" in state:
            state["_model"] = TableModel.from_state(state["_model"])
        if jury := state.get("_jury"):
            state["_jury"] = [(TableModel.from_state(m), rest) for m, rest in jury]
        self.__dict__.update(state)
