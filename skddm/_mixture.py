"""The mixture: clustering and semi-supervised learning by EM."""

import copy
import math
import time
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from sklearn.base import DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import ClassifierTags, Tags, check_consistent_length
from sklearn.utils.validation import check_is_fitted

from ._columns import as_table
from ._core.data import spans
from ._em.confidence import Beliefs
from ._em.labels import UNLABELLED, codes_in, one_hot, read_labels
from ._em.rounds import EM, Run, Settings
from ._engine.checks import COUNT, WEIGHT, Range, weighted_mean
from ._engine.history import warn
from ._engine.joint import ConditionalDDM
from ._engine.model import TableModel
from ._engine.orders import count_orders, log_mean
from ._engine.problem import Problem

# The most cells for which a table with labels gets 4, 3 and 2 column orders.
_ORDER_CELLS = (25_000, 50_000, 100_000)


@dataclass(kw_only=True, repr=False, eq=False)
class DDMMixture(DensityMixin, ConditionalDDM):
    """A mixture of deep densities, for clustering and semi-supervised learning.

    Without labels it finds `n_components` clusters of any shape. With labels, in
    which -1 marks an unlabelled row, it learns each class from both kinds of rows.

    A deep density can cover any rows, so likelihood alone does not say where one
    component ends. The start does: it combines neighbour graphs with simple
    mixtures. EM then fits the densities, and is held near that start.

    Parameters not listed here are those of :class:`DDMDensity`. ``max_iter``
    limits each M step, and ``max_time`` the whole fit. When time is short, fewer
    runs are made, and an E step scores only a random part of the rows: the others
    keep the start's guess in `transduction_`, and do not count in `objective_`.

    Parameters
    ----------
    n_components : int, default=1
        Number of components. With labels there is at least one for each class,
        and any more divide the largest classes.
    n_init : int, default=1
        Runs from different seeds, shared among ``n_jobs`` workers. The one with
        the highest final `objective_` is kept.
    max_em_iter : int, default=5
        The most rounds of EM in a run.
    tol : float, default=0.02
        EM has converged when an E step moves at most this share of the rows'
        weight between components.
    anchor : float, default=0.7
        Share of the start in the responsibilities of every E step. 0 is plain EM,
        which can drift away from the labels; at 1 the start alone decides.
    foreign_weight : float or "auto", default="auto"
        Weight of the foreign-class term, as in :class:`DDMClassifier`. It makes
        Bayes' rule reproduce the responsibilities. At 0 an M step is pure
        likelihood, which suits samples better than labels. ``"auto"`` is 1.5 with
        labels and 0.2 without.
    mask_fraction : float, default=0.75
        Share of training rows in which random cells are hidden, which keeps the
        foreign-class term from memorising rows.
    unlabelled_weight : float, default=1.0
        Weight of an unlabelled row against a labelled one, in (0, 1].
    temperature : float or "auto", default="auto"
        Softens `predict_proba`, and never changes `predict`; 1 softens nothing.
        Unlike the classifier's, it softens the weights along with the densities.
        ``"auto"`` is 1 without labels. With them, it rises as the labels get fewer
        and harder to predict.
    n_orders : int or "auto", default="auto"
        Column orders whose densities each component averages, as in
        :class:`DDMClassifier`. ``"auto"`` is 1 without labels, or under ``max_time``.
        Otherwise it falls from 4 on small tables to 1 above 100,000 cells.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
        The probability of each component.
    temperature_ : float
        The temperature in use.
    n_orders_ : int
        Column orders in use.
    component_labels_ : ndarray of shape (n_components,)
        The class of each component; without labels, its number.
    classes_ : ndarray of shape (n_classes,)
        The labels other than -1, sorted. Only after a fit with labels.
    transduction_ : ndarray of shape (n_samples,)
        Each training row's label, or its prediction if it had none. Only after a
        fit with labels.
    objective_ : ndarray of shape (n_em_iter,)
        `score` of the training rows at a temperature of 1 after each round of EM,
        with unlabelled rows weighted by `unlabelled_weight`. Early stopping, the
        anchor and the foreign-class term mean that it need not rise.
    n_em_iter_ : int
        Rounds of EM in the run that was kept.
    n_iter_ : int
        Rounds of training, over all its M steps.
    converged_ : bool
        Whether it met `tol`, with every M step completed and no component empty.
    train_score_, validation_score_ : ndarray of shape (n_iter,)
        Mean objective of a member within the M steps, in nats.
    columns_ : dict
        How each column was read.
    n_features_in_ : int
        Number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in,)
        Their names, if all are strings.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import make_moons
    >>> from skddm import DDMMixture
    >>> X, y = make_moons(200, noise=0.05, random_state=0)
    >>> few = np.where(np.arange(200) < 6, y, -1)
    >>> model = DDMMixture(random_state=0).fit(X, few)
    >>> bool((model.transduction_ == y).mean() > 0.95)
    True
    """

    n_components: int = 1
    n_init: int = 1
    max_em_iter: int = 5
    tol: float = 0.02
    anchor: float = 0.7
    foreign_weight: float | str = "auto"
    mask_fraction: float = 0.75
    unlabelled_weight: float = 1.0
    temperature: float | str = "auto"
    n_orders: int | str = "auto"

    _ranges: ClassVar[dict[str, Range]] = {
        **ConditionalDDM._ranges,
        **dict.fromkeys(("n_components", "n_init", "max_em_iter"), COUNT),
        "tol": WEIGHT,
        "anchor": Range(Real, 0, 1, "[]"),
        "foreign_weight": Range(Real, 0, options=("auto",)),
        "unlabelled_weight": Range(Real, 0, 1, "(]"),
    }

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn the components and their weights.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_features)
            Training rows. NaN, None and NA are missing cells.
        y : array-like of shape (n_samples,), default=None
            Labels, with the number -1 for an unlabelled row; mix it with text in
            an array of dtype object. With None, or only -1, the rows are clustered.
        sample_weight : array-like of shape (n_samples,), default=None
            Relative weights. A row of zero weight has no effect, nor has its label.

        Returns
        -------
        self : DDMMixture
            The fitted estimator.
        """
        with self._fitting(X) as previous:
            classes, codes = _read_labels(X, y)
            problem = Problem(self, X, sample_weight, strata=codes, previous=previous)
            classes, kept = _weighty_classes(classes, codes[problem.kept])
            owners = self._plan_components(problem, classes, kept)
            if previous is not None:
                owners = self._same_components(classes, owners)
            self._find_screens(problem)
            run = self._best_run(problem, previous, kept, owners)
            self._keep_orders(problem, run.orders, run.history)
            self._describe(run, classes, owners)
            if len(classes):
                free = kept == UNLABELLED
                self.transduction_ = self._transduce(X, problem, run, free)
            self._report(run)
        return self

    def _plan_components(
        self, problem: Problem, classes: np.ndarray, codes: np.ndarray
    ) -> np.ndarray:
        """Return each component's class. Spare ones go to the most labelled."""
        if self.n_components > problem.shape.n_rows:
            raise ValueError(
                f"n_components={self.n_components} exceeds the "
                f"{problem.shape.n_rows} rows of non-zero weight."
            )
        if not len(classes):
            return np.arange(self.n_components)
        counts = np.bincount(codes[codes != UNLABELLED])
        pieces = np.ones_like(counts)
        for _ in range(self.n_components - len(classes)):
            pieces[np.argmax(counts / pieces)] += 1
        return np.arange(len(classes)).repeat(pieces)

    def _same_components(self, classes: np.ndarray, owners: np.ndarray) -> np.ndarray:
        fitted = getattr(self, "classes_", np.zeros(0))
        if classes.tolist() != fitted.tolist() or len(owners) != len(self._owners):
            raise ValueError(
                "warm_start needs the classes and the n_components of the last fit."
            )
        return self._owners

    def _best_run(
        self,
        problem: Problem,
        previous: TableModel | None,
        codes: np.ndarray,
        owners: np.ndarray,
    ) -> Run:
        settings = Settings(*(getattr(self, name) for name in Settings._fields))
        # Each order must start and train, which a short max_time could not cover.
        several = (codes != UNLABELLED).any() and self.max_time is None
        n_orders = count_orders(self.n_orders, problem, _ORDER_CELLS if several else ())
        fitted = None if previous is None else (self._orders, self.weights_)
        n_runs = 1 if fitted else self.n_init
        n_jobs = min(effective_n_jobs(self.n_jobs), n_runs)
        runs = []
        for number, seed in enumerate(problem.random.integers(2**63, size=n_runs)):
            own = copy.copy(problem)
            own.random = np.random.default_rng(seed)
            own.parameters = self if n_jobs == 1 else replace(self, n_jobs=None)
            # Workers take the runs in waves, which divide the time equally.
            time_share = 0.97 * (number // n_jobs + 1) / math.ceil(n_runs / n_jobs)
            runs.append(EM(own, settings, codes, owners, time_share, n_orders))
        prefer = "threads" if problem.small else None
        outcomes: list[Run] = []
        for wave in spans(n_runs, n_jobs):
            began = time.time()
            outcomes += Parallel(n_jobs, prefer=prefer)(
                delayed(run.run)(fitted) for run in runs[wave]
            )
            now = time.time()
            if now + (now - began) > (problem.deadline() or math.inf):
                break
        return max(outcomes, key=lambda run: run.merit)

    def _describe(self, run: Run, classes: np.ndarray, owners: np.ndarray) -> None:
        self._owners, self.weights_ = owners, run.weights
        self.objective_, self.n_em_iter_ = run.objective, len(run.objective)
        auto = self.temperature == "auto"
        self.temperature_ = float(run.temperature if auto else self.temperature)
        self.component_labels_ = owners
        if len(classes):
            self.classes_, self.component_labels_ = classes, classes[owners]

    def _transduce(
        self, X: Any, problem: Problem, run: Run, free: np.ndarray
    ) -> np.ndarray:
        shares = run.posterior @ one_hot(self._owners, len(self.classes_))
        known = self.classes_[shares.argmax(axis=1)]
        # `predict` may set cells aside, but it takes one more pass over the rows.
        spare = 2 * time.time() - problem.began < (problem.deadline() or math.inf)
        again = self._misfits is not None and spare and free.any()
        if problem.source.rows is None and not again:
            return known
        labels = self.predict(X)
        labels[problem.kept] = np.where(free & again, labels[problem.kept], known)
        return labels

    def _report(self, run: Run) -> None:
        """Warn of components that no row prefers, and of EM that was cut short."""
        won = np.bincount(run.posterior.argmax(axis=1), minlength=len(run.weights))
        empty = np.flatnonzero(won == 0).tolist()
        self.converged_ = bool(self.converged_ and run.settled and not empty)
        if empty:
            message = (
                f"Components {empty} collapsed: they are the likeliest for none of "
                "the training rows. Lower n_components, or raise n_init."
            )
        elif not run.settled and self.n_em_iter_ == self.max_em_iter:
            message = (
                f"EM had not settled after max_em_iter={self.max_em_iter} rounds. "
                "Raise max_em_iter, anchor or tol."
            )
        else:
            return
        warn(message, ConvergenceWarning)

    def _priors(self) -> np.ndarray:
        return self.weights_

    def _log_probabilities(self, X: Any) -> np.ndarray:
        scores = self._map_trusted(lambda by_order, *_: log_mean(by_order), X)
        beliefs = Beliefs.of(scores, self.weights_, self._owners)
        return beliefs.softened(self.temperature_)

    def fit_predict(
        self, X: Any, y: Any = None, sample_weight: Any = None
    ) -> np.ndarray:
        """Fit, and return `predict` of the same rows.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_features)
            Training rows.
        y : array-like of shape (n_samples,), default=None
            Labels, with -1 for an unlabelled row.
        sample_weight : array-like of shape (n_samples,), default=None
            Relative weights.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            Unlike `transduction_`, they may differ from the labels given.
        """
        return self.fit(X, y, sample_weight).predict(X)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each class, or of each cluster.

        It is Bayes' rule, softened by `temperature_` as :doc:`/guide/mixtures` states.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_features)
            Rows to assign, by their observed cells.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            In the order of `classes_`; without labels, one column for each
            component.
        """
        return np.exp(self._log_probabilities(X))

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class or cluster.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_features)
            Rows to assign.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            Entries of `classes_`; without labels, numbers of components.
        """
        codes = self.predict_proba(X).argmax(axis=1)
        return self.classes_[codes] if hasattr(self, "classes_") else codes

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the mean of log p(x, y) over labelled rows and log p(x) over others.

        log p(x, y) is `score_samples` plus the logarithm of `predict_proba`.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_features)
            Rows to score.
        y : array-like of shape (n_samples,), default=None
            Labels, with -1 for an unlabelled row. Ignored after a fit without labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the mean.

        Returns
        -------
        score : float
            In nats for each row.
        """
        scores = self.score_samples(X)
        if y is not None and hasattr(self, "classes_"):
            codes = codes_in(y, self.classes_)
            check_consistent_length(scores, codes)
            rows = np.flatnonzero(codes != UNLABELLED)
            scores[rows] += self._log_probabilities(X)[rows, codes[rows]]
        return weighted_mean(scores, sample_weight)

    def sample(
        self, n_samples: int = 1, random_state: Any = None
    ) -> tuple[Any, np.ndarray]:
        """Draw independent rows and their labels.

        Parameters
        ----------
        n_samples : int, default=1
            Number of rows.
        random_state : int, RandomState or Generator, default=None
            Fixes the draw. With None, every call differs.

        Returns
        -------
        X : frame or ndarray of shape (n_samples, n_features)
            Of the kind and dtypes seen in `fit`.
        labels : ndarray of shape (n_samples,)
            The entry of `component_labels_` that each row was drawn from.
        """
        check_is_fitted(self)
        X, components = self._sample(n_samples, random_state)
        return X, self.component_labels_[components]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "density_estimator"
        if hasattr(self, "classes_"):
            # Scorers such as "roc_auc" pick a class's column only from a classifier.
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        return tags


def _read_labels(X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
    table = as_table(X)
    if y is None:
        return np.zeros(0), np.full(len(table), UNLABELLED)
    classes, codes = read_labels(y)
    check_consistent_length(table, codes)
    return classes, codes


def _weighty_classes(
    classes: np.ndarray, codes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Keep the classes that occur in the ``codes`` of rows of non-zero weight."""
    present = np.unique(codes[codes != UNLABELLED])
    if len(present) == 1 < len(classes):
        raise ValueError(
            f"sample_weight leaves only one class, {classes.tolist()[present[0]]!r}, "
            "with labels of non-zero weight, and at least two are needed."
        )
    if len(present) == 1:
        raise ValueError(
            f"y has only one class, {classes.tolist()[present[0]]!r}, and at least "
            "two are needed. Here -1 is no class: it marks an unlabelled row. Recode "
            "labels of -1 and 1 as 0 and 1, or leave y out to cluster."
        )
    renumbered = np.where(codes == UNLABELLED, codes, np.searchsorted(present, codes))
    return classes[present], renumbered
