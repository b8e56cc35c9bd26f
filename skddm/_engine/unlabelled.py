"""The fit of one density to rows without classes."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar, Self

from sklearn.utils.validation import check_is_fitted

from .base import BaseDDM
from .checks import Range
from .clusters import train_or_cluster
from .model import TableModel
from .problem import Problem


@dataclass(kw_only=True, repr=False, eq=False)
class UnlabelledDDM(BaseDDM):
    """A network, or the clusters that beat it."""

    max_clusters: int = 32

    _ranges: ClassVar[dict[str, Range]] = {
        **BaseDDM._ranges,
        "max_clusters": Range(Integral, 0),
    }

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, X_val: Any = None
    ) -> Self:
        """Learn the density.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_features)
            Training rows. NaN, None and NA are missing cells.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            Relative weights. A row of zero weight has no effect at all. In a
            :ref:`frequency table <weights>` they are counts.
        X_val : frame or array-like of shape (n_val, n_features), default=None
            Rows for early stopping, in place of folds of `X`.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        with self._fitting(X) as previous:
            problem = Problem(self, X, sample_weight, X_val=X_val, previous=previous)
            self._learn(problem, previous or self._start(problem))
        return self

    @property
    def n_clusters_(self) -> int:
        check_is_fitted(self)
        return getattr(self._model.bijection, "n_clusters", 0)

    def _learn(self, problem: Problem, start: TableModel) -> None:
        self._keep(problem, *train_or_cluster(problem, start, self.max_clusters))

    def _start(self, problem: Problem) -> TableModel:
        return problem.start()
