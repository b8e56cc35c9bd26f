"""The classifier: Bayes' rule over class densities."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from ._engine import defaults
from ._engine.calibration import p_values
from ._engine.checks import Range
from ._engine.held_out import HeldOut, draw_held_out
from ._engine.history import History, mean_history
from ._engine.joint import ConditionalDDM, log_posterior
from ._engine.jury import Jury
from ._engine.labels import (
    check_labels,
    check_priors,
    complete_labels,
    label_codes,
    without_objects,
)
from ._engine.model import TableModel
from ._engine.orders import Orders, Starts, count_orders, start_orders
from ._engine.ownership import Ownership, ownership_jury
from ._engine.panel import Panel, calibrated_panel
from ._engine.problem import Problem
from ._engine.retreat import trained_or_start
from ._engine.shortlist import Draft, Shortlist
from ._engine.temperature import Calibration, training_temperature

# The logarithm of a probability that is still a normal float64.
_LOG_FLOOR = -700.0
# The most cells for which a table gets 4, 3 and 2 column orders.
_ORDER_CELLS = (50_000, 80_000, 500_000)


@dataclass(kw_only=True, repr=False, eq=False)
class DDMClassifier(ClassifierMixin, ConditionalDDM):
    """Bayes' rule over a deep density of each class.

    A network conditioned on the class gives each class a normalised density, and
    ``p(x | y)`` averages those of a few column orders. Probabilities follow from
    Bayes' rule, calibrated as :doc:`/guide/classification` states. The densities
    also draw rows of a class, and tell when a row belongs to no class.

    Parameters not listed here are those of :class:`DDMDensity`.

    Parameters
    ----------
    priors : array-like of shape (n_classes,), dict or "uniform", default=None
        Probabilities of the classes, in the order of `classes_`; a dict or a pandas
        Series gives them by label. None stands for `class_prior_`. Training does not
        use them, so ``set_params(priors=...)`` acts at once, without a new fit.
    foreign_weight : float or "auto", default="auto"
        Weight of the foreign-class term: the cross-entropy of Bayes' rule, which
        lowers a class's density on the rows of other classes. It is added to the
        negative log likelihood for each column. At 0 training is pure likelihood,
        which suits samples better than labels. Otherwise ``learning_rate`` is
        scaled down below 10,000 rows, to as little as a quarter, and a member
        keeps its latest round that is not clearly worse than its best, unless a
        table has at most 1.5 rows a column. ``"auto"`` is 1.5, but 0 on a table of
        over 128 columns with fewer distinct rows than columns.
    temperature : float or "auto", default="auto"
        Divides the log densities in `predict_proba`, from the next fit on; 1 is
        plain Bayes' rule. ``"auto"`` fits it, `evidence_scale_` and `rare_boost_` to
        the log loss of held-out rows. Only then are cells that are far out or
        contradict their row set aside, and a `shortlist_` of columns sought.
    n_orders : int or "auto", default="auto"
        Column orders, each with ``n_members`` networks of its own. More give better
        probabilities, and the time to fit and to predict grows in step. ``"auto"``
        falls from 4 on small tables to 1 above 500,000 cells, and is 1 for images
        and the dense bijection.
    mask_fraction : float, default=0.75
        Share of training rows in which random cells are hidden. That teaches the
        model to classify rows with gaps, and keeps it from memorising rows.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    class_prior_ : ndarray of shape (n_classes,)
        Each class's share of the weight in the last `fit`, and in the chunks since.
    temperature_ : float
        The temperature in use.
    evidence_scale_ : float
        Tempered gaps between log densities are compressed beyond about this many
        nats. It is infinite if ``temperature`` is a number.
    rare_boost_ : float
        How far the evidence is shifted towards classes that were rare in training,
        from 0 to 1. It is 0 if ``temperature`` is a number.
    shortlist_ : ndarray of int
        Positions of the few columns that tell the classes apart, if a model of those
        alone earns a share of the evidence. Otherwise it is empty.
    shortlist_weight_ : float
        That model's share of the evidence in `predict_proba`; 0 without one.
    n_held_out_ : ndarray of shape (n_classes,)
        The rows of each class that `predict_ownership` ranks against.
    n_orders_ : int
        Column orders in use.
    columns_ : dict
        How each column was read.
    n_iter_ : int
        Rounds of training in the last fit, by the order that took most.
    converged_ : bool
        Whether training stopped improving or completed its plan.
    train_score_, validation_score_ : ndarray of shape (n_iter,)
        Mean objective of a member, foreign-class term included, in nats. These
        describe training, even where the untrained start did better and was kept.
    n_samples_seen_ : int
        Rows that the model has learned from.
    n_features_in_ : int
        Number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in,)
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
    foreign_weight: float | str = "auto"
    temperature: float | str = "auto"
    n_orders: int | str = "auto"
    mask_fraction: float = 0.75

    _ranges: ClassVar[dict[str, Range]] = {
        **ConditionalDDM._ranges,
        "foreign_weight": Range(Real, 0, options=("auto",)),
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
            y = check_labels(y, X, "y")
            if previous is None:
                self.classes_ = np.unique(y)
            labels = label_codes(self.classes_, y, "y")
            extra = self._validation_codes(X_val, y_val)
            problem = Problem(
                self, X, sample_weight, X_val=X_val, strata=labels, previous=previous
            )
            self._label(problem, labels[problem.kept], extra)
            orders, history = self._learn(
                problem,
                previous,
                lambda fold, model, share: fold.train(
                    model, time_share=0.9 * share, **self._schedule(fold)
                ),
            )
            self._keep_orders(problem, orders, history, self.temperature != "auto")
        return self

    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None
    ) -> Self:
        """Learn from one chunk of a shuffled stream.

        The first chunk fixes the reading of the columns and the network's size.
        A class that it lacks is learned slowly, so it should hold every class.
        Held-out rows of recent chunks calibrate, if no row is passed twice.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_features)
            The chunk.
        y : array-like of shape (n_samples,)
            Its labels.
        classes : array-like of shape (n_classes,), default=None
            Every label of the stream. The first call needs it.
        sample_weight : array-like of shape (n_samples,), default=None
            Relative weights within the chunk.

        Returns
        -------
        self : DDMClassifier
            The updated estimator.
        """
        with self._fitting(X, keep=True) as previous:
            y = check_labels(y, X, "y")
            self._declare(classes, first=previous is None)
            labels, seen = label_codes(self.classes_, y, "y"), self._rows_seen()
            problem = Problem(
                self,
                X,
                sample_weight,
                strata=labels,
                previous=previous,
                provisional=True,
            )
            self._label(problem, labels[problem.kept], labels[:0], seen)
            older = Ownership.from_state(self._ownership).rows if seen else None
            orders, history = self._learn(
                problem,
                previous,
                lambda fold, model, share: fold.train_chunk(model, rows_before=seen),
                older,
            )
            self._keep_orders(problem, orders, history, self.temperature != "auto")
        return self

    def _declare(self, classes: Any, first: bool) -> None:
        if first and classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        if first:
            self.classes_ = without_objects(np.unique(classes))
        elif classes is not None and not np.array_equal(
            np.unique(classes), self.classes_
        ):
            raise ValueError(f"classes must stay {self.classes_!r}; got {classes!r}.")

    def _validation_codes(self, X_val: Any, y_val: Any) -> np.ndarray:
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val must be given together.")
        if X_val is None:
            return np.zeros(0, int)
        return label_codes(self.classes_, check_labels(y_val, X_val, "y_val"), "y_val")

    def _label(
        self, problem: Problem, labels: np.ndarray, extra: np.ndarray, seen: int = 0
    ) -> None:
        """Count the classes, on top of ``seen`` rows, and label the problem's data.

        ``extra`` holds the labels of ``X_val``.
        """
        data, n_classes = problem.data, len(self.classes_)
        if self.priors is not None:
            check_priors(self.priors, self.classes_)
        totals = np.bincount(labels, data.weights[: len(labels)], n_classes)
        if seen:
            totals = totals + seen * self.class_prior_
        self.class_prior_: np.ndarray = totals / totals.sum()
        problem.data = data._replace(labels=np.r_[labels, extra])
        self._add_foreign_term(problem, seen)

    def _add_foreign_term(self, problem: Problem, seen: int) -> None:
        shape = problem.shape._replace(n_rows=seen + problem.n_distinct)
        images = self.image_shape is not None
        weight = defaults.foreign_weight(self.foreign_weight, shape, images)
        problem.data = problem.data._replace(
            foreign=np.full(len(problem.data.weights), weight) if weight else None,
            temperature=training_temperature(shape.n_columns),
        )

    def _schedule(self, problem: Problem) -> dict[str, Any]:
        """Return how training differs from a density's."""
        if problem.data.foreign is None:
            return {}
        shape = problem.shape
        usual = defaults.plan(self, shape, 1.0, None, 0)
        # At the full rate, the term memorises a small table in a few rounds.
        pace = float(np.clip((shape.n_rows / 10_000) ** 0.5, 0.25, 1))
        return {
            # More columns separate the classes sooner, but a budget is used in full.
            "effort": 1.0 if self.max_time else np.clip(10 / shape.n_columns, 0.4, 1.5),
            "learning_rate": usual.learning_rate * pace,
            # Hidden cells do part of the work of dropout.
            "dropout": usual.dropout * (0.7 if self.dropout == "auto" else 1),
            # With hardly more rows than columns, later rounds only memorise them.
            "lenient": self.image_shape is not None
            or shape.n_rows > 1.5 * shape.n_columns,
        }

    def _starts(self, problem: Problem, previous: TableModel | None) -> Starts:
        if previous is not None:
            return self._orders.continued(problem)
        count = count_orders(self.n_orders, problem, _ORDER_CELLS)
        assert problem.data.labels is not None
        return start_orders(problem, count, problem.data.labels, len(self.classes_))

    def _learn(
        self,
        problem: Problem,
        previous: TableModel | None,
        train: Callable[[Problem, TableModel, float], tuple[TableModel, History]],
        older: HeldOut | None = None,
    ) -> tuple[Orders, History]:
        """Train and calibrate all orders; return them, and their joint history.

        ``train`` is also told by what share of the time its order must be done.
        """
        self._find_screens(problem)
        # The rows of a later chunk, or those that follow a long table, are new enough.
        wanted = previous is None or (self._jury and older is None)
        self._jury: Jury = ownership_jury(problem, len(self.classes_)) if wanted else []
        starts, models, histories, held = self._starts(problem, previous), [], [], []
        draft = self._draft([fold for fold, _ in starts], first=previous is None)
        n_runs = len(starts) + (len(draft.starts) if draft else 0)
        shares = iter(np.linspace(min(problem.spent(), 1), 1, n_runs + 1)[1:].tolist())
        for fold, start in starts:
            model, history = train(fold, start, next(shares))
            models.append(model)
            histories.append(history)
            n_members = model.bijection.n_members
            held.append(draw_held_out(fold.source, fold.data, n_members, fold.random))
        if previous is None:
            models = trained_or_start(starts, models, held, self.class_prior_)
        if older is not None:
            held[0] = held[0].followed_by(older)
        self._ownership = Ownership.of(models[0], held[0], problem.random).to_state()
        judges = self._judges(models[0])
        labels = np.concatenate([state["labels"] for _, state in judges])
        self.n_held_out_ = np.bincount(labels, minlength=len(self.classes_))
        if self.temperature == "auto":
            screened = partial(self._screened, models[0])
            held = [rows._replace(values=screened(rows.values)) for rows in held]
            panel = self._panel(problem, models, held)
            shortlist = draft and self._try(
                draft, panel, lambda fold, start: train(fold, start, next(shares))[0]
            )
            self._keep_rule(panel.calibration, shortlist)
        else:
            self._keep_rule(Calibration(float(self.temperature)), None)
        return Orders(models), mean_history(histories)

    def _judges(self, first: TableModel) -> Jury:
        """Return what ranks rows for ownership: the jury, or else the first order."""
        return self._jury or [(first, self._ownership)]

    def _draft(self, folds: list[Problem], first: bool) -> Draft | None:
        """Seek a shortlist in a first fit; a later one only continues it."""
        if self.temperature != "auto":
            return None
        if first:
            return Draft.seek(folds, len(self.classes_))
        return Draft.resume(folds, self._shortlist) if self._shortlist else None

    def _try(
        self,
        draft: Draft,
        whole: Panel,
        train: Callable[[Problem, TableModel], TableModel],
    ) -> Shortlist | None:
        """Train, calibrate and weigh a shortlist."""
        for fold, _ in draft.starts:
            self._add_foreign_term(fold, self._rows_seen())
        models = [train(fold, start) for fold, start in draft.starts]
        held = draft.narrowed(whole.held)
        if draft.older is None:
            models = trained_or_start(draft.starts, models, held, self.class_prior_)
        panel = self._panel(draft.starts[0][0], models, held)
        return draft.weighed(panel, whole, self.class_prior_)

    def _panel(
        self, problem: Problem, models: list[TableModel], held: list[HeldOut]
    ) -> Panel:
        guess, unseen = problem.data.temperature, len(problem.source.extra) > 0
        n_rows = self._rows_seen() + problem.shape.n_rows
        return calibrated_panel(models, held, self.class_prior_, guess, unseen, n_rows)

    def _keep_rule(self, calibration: Calibration, shortlist: Shortlist | None) -> None:
        self.temperature_, self.evidence_scale_, self.rare_boost_ = calibration
        self._shortlist: Shortlist | None = shortlist
        self.shortlist_ = shortlist.relevance.columns if shortlist else np.zeros(0, int)
        self.shortlist_weight_ = shortlist.weight if shortlist else 0.0

    def _priors(self) -> np.ndarray:
        if self.priors is None:
            return self.class_prior_
        priors = check_priors(self.priors, self.classes_)
        self._check_trained(priors, "priors")
        return priors

    def _check_trained(self, shares: np.ndarray, name: str) -> None:
        for label in self.classes_[(shares > 0) & (self.class_prior_ == 0)].tolist():
            raise ValueError(
                f"{name} asks for the class {label!r}, which had no weight in fit."
            )

    def predict_joint_log_proba(self, X: Any) -> np.ndarray:
        """Return ``log prior + log p(x | y)``, without calibration.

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

    def _evidence(
        self, scores: np.ndarray, values: np.ndarray, dtype: Any
    ) -> np.ndarray:
        rule = Calibration(self.temperature_, self.evidence_scale_, self.rare_boost_)
        evidence = rule.evidence(scores, values, self.class_prior_)
        if self._shortlist is None:
            return evidence
        own = self._shortlist.evidence(values, dtype, self.class_prior_)
        # A row outside the declared bounds belongs to no class, whichever cell it is.
        inside = scores.max(axis=(1, 2))[:, None] > -np.inf
        return evidence + self._shortlist.weight * inside * (own - evidence)

    def _calibrated(self, X: Any) -> np.ndarray:
        return log_posterior(self._map_trusted(self._evidence, X), self._log_priors())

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

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of `predict`.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_features)
            Rows to classify.
        y : array-like of shape (n_samples,)
            Their labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the mean.

        Returns
        -------
        accuracy : float
            The share of the rows that are labelled rightly.
        """
        return super().score(X, complete_labels(y, "y"), sample_weight)

    def predict_ownership(self, X: Any) -> np.ndarray:
        """Return a p-value of belonging, for each row and class.

        It is the row's rank by density among the class's ``n`` held-out rows,
        ``(1 + rows at or below it) / (1 + n)``, so it is uniform on fresh rows of
        the class. :doc:`/guide/classification` says which density ranks. A row with
        gaps is ranked against rows with the same cells hidden, which costs time for
        each distinct pattern of gaps.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_features)
            Rows to rank.

        Returns
        -------
        p_values : ndarray of shape (n_samples, n_classes)
            Small where the class does not explain the row. A class with no
            held-out row gives 1, and one with no training weight gives 0.
        """
        check_is_fitted(self)
        if not self.n_held_out_.any():
            raise ValueError(
                "predict_ownership needs held-out rows, and fit had none. Use a "
                "positive validation_fraction and more rows, or pass X_val."
            )
        rankers = [
            partial(Ownership.from_state(state).ranks, model, {})
            for model, state in self._judges(self._model)
        ]
        pooled = self._map(lambda _, x, __: p_values(rank(x) for rank in rankers), X)
        return pooled * (self.class_prior_ > 0)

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
        shares[label_codes(self.classes_, np.array([label]), "y")] = 1
        self._check_trained(shares, "y")
        return shares

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if state.get("_shortlist"):
            state["_shortlist"] = state["_shortlist"].to_state()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if saved := state.get("_shortlist"):
            self._shortlist = Shortlist.from_state(saved)
