"""The classifier: Bayes' rule over class densities."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from ._columns import as_table
from ._engine.checks import WEIGHT, Range
from ._engine.joint import ConditionalDDM
from ._engine.model import TableModel
from ._engine.ownership import HeldOut, Ownership, draw_held_out
from ._engine.problem import History, Problem
from ._engine.temperature import fit_temperature

# The logarithm of a probability that is still a normal float64.
_LOG_FLOOR = -700.0


@dataclass(kw_only=True, repr=False, eq=False)
class DDMClassifier(ClassifierMixin, ConditionalDDM):
    """Bayes' rule over a deep density of each class.

    One network, conditioned on the class, gives each class a normalised density
    ``p(x | y)``. Probabilities are ``softmax(log prior + log p(x | y) / T)``,
    where ``T`` is `temperature_`. The densities also draw rows of a class, and
    tell when a row belongs to no class.

    Parameters not listed here are those of :class:`DDMDensity`.

    Parameters
    ----------
    priors : array-like of shape (n_classes,), default=None
        Probabilities of the classes, in the order of `classes_`. None stands for
        `class_prior_`. Training does not use them, so ``set_params(priors=...)``
        acts at once, without a new fit.
    foreign_weight : float, default=1.0
        Weight of the foreign-class term: the cross-entropy of Bayes' rule, which
        lowers a class's density on the rows of other classes. It is added to the
        negative log likelihood for each column. At 0 training is pure likelihood,
        which suits samples better than labels.
    temperature : float or "auto", default="auto"
        Divides the log densities in `predict_proba`. ``"auto"`` minimises the log
        loss of held-out rows, or is 1 if there are none. 1 is plain Bayes' rule.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    class_prior_ : ndarray of shape (n_classes,)
        Each class's share of the training weight.
    temperature_ : float
        The temperature in use.
    columns_ : dict
        How each column was read.
    n_iter_ : int
        Rounds of training in the last fit.
    converged_ : bool
        Whether training stopped improving or completed its plan.
    train_score_, validation_score_ : ndarray of shape (n_iter_,)
        Mean objective of a member, foreign-class term included, in nats.
    n_features_in_ : int
        Number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if all are strings.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skddm import DDMClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = DDMClassifier(random_state=0).fit(X, y)
    >>> model.predict(X[[0, 60, 120]])
    array([0, 1, 2])
    >>> rows, labels = model.sample(4, y=2)
    >>> labels
    array([2, 2, 2, 2])
    """

    priors: Any = None
    foreign_weight: float = 4.0
    temperature: float | str = "auto"
    mask_fraction: float = 0.75

    _ranges: ClassVar[dict[str, Range]] = {
        **ConditionalDDM._ranges,
        "foreign_weight": WEIGHT,
        "temperature": Range(Real, 0, ends="()", options=("auto",)),
    }

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
    ) -> Self:
        """Learn the class densities, then calibrate them on held-out rows.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_features)
            Training rows. NaN, None and NA are missing cells.
        y : array-like of shape (n_samples,)
            Labels of any sortable type. -1 is an ordinary label.
        sample_weight : array-like of shape (n_samples,), default=None
            Relative weights. A class of zero weight has a zero prior.
        X_val : frame or array-like of shape (n_val, n_features), default=None
            Rows for early stopping and calibration, in place of folds of `X`.
        y_val : array-like of shape (n_val,), default=None
            Their labels, all of which must occur in `y`.

        Returns
        -------
        self : DDMClassifier
            The fitted estimator.
        """
        with self._fitting(X) as previous:
            y = _check_labels(y, X, "y")
            if previous is None:
                self.classes_ = np.unique(y)
            labels, extra = self._codes(y, "y"), self._validation_codes(X_val, y_val)
            problem = Problem(
                self, X, sample_weight, X_val=X_val, strata=labels, previous=previous
            )
            model, history = self._train(problem, previous, labels[problem.kept], extra)
            self._calibrate(problem, model)
            self._keep(problem, model, history)
        return self

    def _train(
        self,
        problem: Problem,
        previous: TableModel | None,
        labels: np.ndarray,
        validation_labels: np.ndarray,
    ) -> tuple[TableModel, History]:
        data, n_classes = problem.data, len(self.classes_)
        n_columns = problem.shape.n_columns
        totals = np.bincount(labels, data.weights[: len(labels)], n_classes)
        self.class_prior_ = totals / totals.sum()
        self._priors()  # Bad priors are reported before the wait.
        data = data._replace(labels=np.r_[labels, validation_labels])
        if self.foreign_weight:
            foreign = np.full(len(data.weights), float(self.foreign_weight))
            data = data._replace(foreign=foreign, temperature=_margin(n_columns))
        problem.data = data
        model = previous or problem.start(labels, n_classes)
        return problem.train(model, effort=_effort(n_columns), time_share=0.9)

    def _calibrate(self, problem: Problem, model: TableModel) -> None:
        n_members, random = model.bijection.n_members, problem.random
        rows = draw_held_out(problem.source, problem.data, n_members, random)
        self.temperature_ = self._temperature(model, rows, problem.data.temperature)
        self._ownership = Ownership.of(model, rows, random).to_state()

    def _temperature(self, model: TableModel, rows: HeldOut, guess: float) -> float:
        if self.temperature != "auto":
            return float(self.temperature)
        n_classes = len(self.classes_)
        rows = rows.take(np.flatnonzero(self.class_prior_[rows.labels] > 0))
        # Each row is scored in every class, so many classes take fewer rows.
        rows = rows.take(slice(max(500, 40_000 // n_classes)))
        scores = np.column_stack([rows.scores(model, c) for c in range(n_classes)])
        return fit_temperature(scores, rows.labels, self.class_prior_, guess)

    def _codes(self, labels: np.ndarray, name: str) -> np.ndarray:
        """Return the position of each label in `classes_`."""
        known = {label: code for code, label in enumerate(self.classes_.tolist())}
        try:
            return np.array([known[label] for label in labels.tolist()], int)
        except KeyError as error:
            raise ValueError(
                f"{name} holds the label {error}, which is not in classes_."
            ) from None

    def _validation_codes(self, X_val: Any, y_val: Any) -> np.ndarray:
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val must be given together.")
        if X_val is None:
            return np.zeros(0, int)
        return self._codes(_check_labels(y_val, X_val, "y_val"), "y_val")

    def _priors(self) -> np.ndarray:
        if self.priors is None:
            return self.class_prior_
        priors = _check_priors(self.priors, len(self.classes_))
        self._check_trained(priors, "priors")
        return priors

    def _check_trained(self, shares: np.ndarray, name: str) -> None:
        for label in self.classes_[(shares > 0) & (self.class_prior_ == 0)].tolist():
            raise ValueError(
                f"{name} asks for the class {label!r}, which had no weight in fit."
            )

    def predict_joint_log_proba(self, X: Any) -> np.ndarray:
        """Return ``log prior + log p(x | y)``, without the temperature.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_features)
            Rows to score, by their observed cells.

        Returns
        -------
        log_joint : ndarray of shape (n_samples, n_classes)
            In nats, in the units of `X`.
        """
        return self._log_joint(X)

    def _calibrated(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self._log_posterior(X, self.temperature_)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the calibrated probability of each class.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_features)
            Rows to classify, by their observed cells.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            The priors for a row with no observed cell, or outside the bounds.
        """
        exact = self._calibrated(X)
        return np.exp(exact.clip(min=_LOG_FLOOR)) * (self._priors() > 0)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the logarithm of `predict_proba`.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_features)
            Rows to classify.

        Returns
        -------
        log_probabilities : ndarray of shape (n_samples, n_classes)
            At least -700 unless the prior is zero; `decision_function` has no floor.
        """
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def decision_function(self, X: Any) -> np.ndarray:
        """Return calibrated log probabilities, or log odds for two classes.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_features)
            Rows to classify.

        Returns
        -------
        scores : ndarray of shape (n_samples, n_classes) or (n_samples,)
            With two classes, positive where ``classes_[1]`` is predicted.
        """
        scores = self._calibrated(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_features)
            Rows to classify.

        Returns
        -------
        y : ndarray of shape (n_samples,)
            Entries of `classes_`.
        """
        codes = self._calibrated(X).argmax(axis=1)
        return self.classes_[codes]

    def predict_ownership(self, X: Any) -> np.ndarray:
        """Return a p-value of belonging, for each row and class.

        It is the row's rank by density among the class's ``n`` held-out rows,
        ``(1 + rows at or below it) / (1 + n)``, so it is uniform on fresh rows of
        the class. A row with gaps is ranked against rows with the same cells
        hidden, which costs time for each distinct pattern of gaps.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_features)
            Rows to rank.

        Returns
        -------
        p_values : ndarray of shape (n_samples, n_classes)
            Small where the class does not explain the row. A class with no
            held-out row gives 1.
        """
        check_is_fitted(self)
        ownership = Ownership.from_state(self._ownership)
        if not len(ownership.scores):
            raise ValueError(
                "predict_ownership needs held-out rows, and fit had none. Use a "
                "positive validation_fraction and more rows, or pass X_val."
            )
        return self._map(ownership.p_values, X)

    def sample(
        self, n_samples: int = 1, random_state: Any = None, y: Any = None
    ) -> tuple[Any, np.ndarray]:
        """Draw independent rows and their labels.

        Parameters
        ----------
        n_samples : int, default=1
            Number of rows.
        random_state : int, RandomState or Generator, default=None
            Fixes the draw. With None, every call differs.
        y : label, default=None
            The class of every row. With None, classes are drawn by the priors.

        Returns
        -------
        X : frame or ndarray of shape (n_samples, n_features)
            Of the kind and dtypes seen in `fit`.
        y : ndarray of shape (n_samples,)
            Entries of `classes_`.
        """
        check_is_fitted(self)
        X, codes = self._sample(
            n_samples, random_state, None if y is None else self._only(y)
        )
        return X, self.classes_[codes]

    def _only(self, label: Any) -> np.ndarray:
        """Return the shares of the classes under which only ``label`` is drawn."""
        if np.ndim(label):
            raise ValueError(f"y must be a single label; got {label!r}.")
        shares = np.zeros(len(self.classes_))
        shares[self._codes(np.array([label]), "y")] = 1
        self._check_trained(shares, "y")
        return shares


def _margin(n_columns: int) -> float:
    """Return the temperature of training. Each column adds noise to a log density."""
    return max(1.0, min(n_columns / 4, 2 * n_columns**0.5))


def _effort(n_columns: int) -> float:
    """Return the length of training. More columns separate the classes sooner."""
    return float(np.clip((10 / n_columns) ** 0.5, 0.4, 1.5))


def _check_labels(y: Any, X: Any, name: str) -> np.ndarray:
    if y is None:
        raise ValueError(
            "DDMClassifier requires y to be passed, but the target y is None."
        )
    labels = column_or_1d(y, warn=True, input_name=name)
    check_consistent_length(as_table(X), labels)
    try:
        check_classification_targets(labels)
    except TypeError:
        raise ValueError(
            f"{name} holds missing labels, or labels of several types."
        ) from None
    return labels


def _check_priors(priors: Any, n_classes: int) -> np.ndarray:
    try:
        shares = np.array(priors, float)
    except (TypeError, ValueError):
        shares = np.zeros(0)
    if shares.shape != (n_classes,) or not (
        (shares >= 0).all() and np.isclose(shares.sum(), 1)
    ):
        raise ValueError(
            f"priors must be {n_classes} non-negative numbers that sum to 1, one "
            f"for each class; got {priors!r}."
        )
    return shares / shares.sum()
