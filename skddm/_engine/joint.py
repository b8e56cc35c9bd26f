"""Scores, probabilities and samples of a class-conditional density."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from scipy.special import logsumexp
from sklearn.utils.validation import check_is_fitted

from .base import BaseDDM
from .checks import COUNT, Range, make_generator
from .fences import Fences
from .history import History
from .misfits import Misfits
from .model import TableModel
from .orders import Orders
from .problem import Problem
from .relations import Relations


class ConditionalDDM(BaseDDM):
    """Everything derives from the log density of each row in each class."""

    _orders: Orders
    _plain: bool
    _fences: dict[str, np.ndarray] | None
    _relations: dict[str, np.ndarray] | None
    _misfits: dict[str, Any] | None

    _ranges: ClassVar[dict[str, Range]] = {
        **BaseDDM._ranges,
        "temperature": Range(Real, 0, ends="()", options=("auto",)),
        "n_orders": Range(Integral, 1, 64, "[]", ("auto",)),
    }

    def _priors(self) -> np.ndarray:
        """Return the probability of each class of the model."""
        raise NotImplementedError

    def _log_priors(self) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self._priors())

    def _find_screens(self, problem: Problem) -> None:
        """Seek fences and relations in a first fit; a later one only loosens them."""
        for name, kind in ("_fences", Fences), ("_relations", Relations):
            if not hasattr(self, "_model"):
                found = kind.of(problem)
                setattr(self, name, None if found is None else found._asdict())
            elif (saved := getattr(self, name)) is not None:
                setattr(self, name, kind(**saved).admitting(problem)._asdict())

    def _screened(self, model: TableModel, values: np.ndarray) -> np.ndarray:
        """Set aside cells that only tails could judge, before classes are compared."""
        if self._fences is None:
            return values
        fences = Fences(**self._fences)
        if self._relations is not None:
            values = Relations(**self._relations).screened(values, fences.wild(values))
        return fences.screened(model, values)

    def _map_trusted(
        self, function: Callable[[np.ndarray, np.ndarray, Any], np.ndarray], X: Any
    ) -> np.ndarray:
        """Run ``function(scores, values, dtype)`` on the cells that may decide a class.

        The scores are those of `Orders.scores`, and the other cells are NaN.
        """

        def run(model: TableModel, values: np.ndarray, dtype: Any) -> np.ndarray:
            values = values if self._plain else self._screened(model, values)
            scores = self._orders.scores(cells := model.encoding.encode(values), dtype)
            if self._misfits is not None:
                misfits = Misfits(**self._misfits)
                marks = misfits.find(model, values, cells, scores[:, 0])
                if (rows := marks.any(1)).any():
                    values = np.where(marks, np.nan, values)
                    cells = model.encoding.encode(values[rows])
                    scores[rows] = self._orders.scores(cells, dtype)
            return function(scores, values, dtype)

        return self._map(run, X)

    def _keep_orders(
        self, problem: Problem, orders: Orders, history: History, plain: bool = False
    ) -> None:
        """Keep trained orders. A ``plain`` Bayes' rule takes every cell as it is."""
        self._plain = plain
        self._orders, self.n_orders_ = orders, len(orders.models)
        misfits = None if plain else Misfits.of(problem, orders.models[0])
        if misfits is not None and (older := vars(self).get("_misfits")):
            misfits = misfits.after(Misfits(**older))
        self._misfits = None if misfits is None else misfits._asdict()
        self._keep(problem, orders.models[0], history)

    def _log_joint(self, X: Any) -> np.ndarray:
        scores = self._map(lambda _, *chunk: self._orders.class_scores(*chunk), X)
        return scores + self._log_priors()

    def score_samples(self, X: Any) -> np.ndarray:
        """Return the log density of each row's observed cells, over all classes.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_features)
            Rows to score.

        Returns
        -------
        log_density : ndarray of shape (n_samples,)
            In nats, in the units of `X`.
        """
        return logsumexp(self._log_joint(X), axis=1)

    def _sample(
        self, n_samples: int, random_state: Any, shares: np.ndarray | None = None
    ) -> tuple[Any, np.ndarray]:
        """Draw rows and their classes' numbers, by the priors or by ``shares``."""
        check_is_fitted(self)
        COUNT.check("n_samples", n_samples)
        random, shares = (
            make_generator(random_state),
            self._priors() if shares is None else shares,
        )
        labels = random.choice(len(shares), n_samples, p=shares)
        return self._model.schema.write(self._orders.sample(labels, random)), labels

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if "_orders" in state:
            state["_orders"] = [model.to_state() for model in self._orders.models[1:]]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if (others := vars(self).get("_orders")) is not None:
            self._orders = Orders([self._model, *map(TableModel.from_state, others)])


def below_best(scores: np.ndarray) -> np.ndarray:
    """Subtract each row's highest score. A row with no density at all gives zeros."""
    best = scores.max(axis=1, keepdims=True)
    return np.subtract(scores, best, out=np.zeros_like(scores), where=best != -np.inf)


def log_posterior(scores: np.ndarray, log_priors: np.ndarray) -> np.ndarray:
    """Apply Bayes' rule. A row to which no class gives any density gets the priors."""
    joint = below_best(scores) + log_priors
    joint -= joint.max(axis=1, keepdims=True)
    return joint - np.log(np.exp(joint).sum(axis=1, keepdims=True))
