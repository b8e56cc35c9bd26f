"""The density estimator."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import DensityMixin, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Bunch, Tags, check_array
from sklearn.utils.validation import check_is_fitted

from ._core.latents import LATENTS, Latent, latent_of
from ._engine.checks import COUNT, Range, make_generator, one_of, weighted_mean
from ._engine.clusters import train_or_cluster
from ._engine.conditioning import draw_missing
from ._engine.limits import check_conditionals
from ._engine.model import TableModel
from ._engine.problem import Problem
from ._engine.unlabelled import UnlabelledDDM
from ._entropy import split_entropy


@dataclass(kw_only=True, repr=False, eq=False)
class DDMDensity(OneToOneFeatureMixin, TransformerMixin, DensityMixin, UnlabelledDDM):
    """A deep density model of a table.

    It learns a bijection from the rows to independent latents, which gives an
    exact, normalised density and direct samples. Pass the data as they are:
    scales, ties, categories and gaps are handled inside.

    Parameters
    ----------
    categorical_features : array-like of names, positions or bool, default=None
        Columns whose numbers are codes. Text, categorical and boolean columns of
        a frame need no mark.
    bounds : dict, default=None
        Maps columns to ``(low, high)``, with None for an open end. The density is
        normalised within them, and is ``-inf`` outside.
    column_types : dict or "continuous", default=None
        Overrides what `columns_` shows. Maps columns to ``"continuous"``, or to a
        dict with a ``"step"``, a list of ``"atoms"`` or both.
    image_shape : tuple of int, default=None
        ``(height, width)`` or ``(height, width, channels)``. Declares the columns
        to be the flattened pixels of an image, whose positions then share weights.
    bijection : {"autoregressive", "dense"}, default="autoregressive"
        The family of the map. ``"dense"`` is the stack of square layers of Rippel
        and Adams; it takes the penalties, but no categories, gaps or ``given``. It
        has one member, and ignores `width`, `n_logistics`, `dropout` and
        `mask_fraction`.
    width : int or "auto", default="auto"
        Units in each hidden layer of the autoregressive network. Every ``"auto"``
        is a rule of the numbers of rows and columns.
    depth : int or "auto", default="auto"
        Residual layers after the first. The dense bijection has ``4 * depth + 2``
        square layers.
    n_logistics : int or "auto", default="auto"
        Logistic components in a column's conditional, under each of three warps.
    n_members : int or "auto", default="auto"
        Networks that are averaged in each conditional. Each validates on its own
        fold, so with several, every row trains.
    dropout : float or "auto", default="auto"
        Share of hidden units dropped in a training step.
    weight_decay : float, default=0.02
        Shrinks the weights, and so the model towards its Gaussian start.
    mask_fraction : float, default=0.25
        Share of training rows in which random columns are given or hidden, which
        teaches marginals and conditionals. At 0, those of complete data rest on
        the Gaussian start and on corrections learned for the joint.
    condition_penalty : float, default=0.0
        Weight of the layers' log condition numbers. Dense bijection only.
    marginal_penalty : float, default=0.0
        Weight of the latents' divergence from their target. Dense bijection only.
    dependence_penalty : float, default=0.0
        Weight of the dependence between latents. Dense bijection only.
    learning_rate : float, default=0.02
        The peak step size. Tables of over 128 columns, and large images, take less.
    batch_size : int or "auto", default="auto"
        Rows in a training step.
    max_iter : int, default=1000
        The most rounds of training. A round is a fixed number of steps and then a
        validation; the default plan has about 32.
    max_time : float, default=None
        Seconds for the whole fit. Training is planned to use them. It winds
        down sooner if the validation score falls, or at 16 times the default length;
        on many images the limit is longer.
    validation_fraction : float or "auto", default="auto"
        Share of the rows that each member validates on, unless ``X_val`` is
        given. At 0 the whole plan runs and its last model is kept.
    n_iter_no_change : int, default=4
        Rounds clearly behind its best validation score after which a member stops.
    warm_start : bool, default=False
        Continue from the fitted model, keeping its architecture, its latents,
        its penalties and its reading of the columns.
    device : str, default="cpu"
        ``"cpu"``, ``"cuda"`` or ``"cuda:N"``.
    n_jobs : int, default=None
        joblib workers, for groups of members and for chunks of scoring.
    random_state : int, RandomState or Generator, default=None
        Fixes the model on one CPU and number of threads, unless `max_time` cuts in.
    verbose : int, default=0
        If positive, show a progress bar.
    max_clusters : int, default=32
        On numeric tables of up to 20,000 rows and 64 columns, a mixture of up to
        this many Gaussian starts replaces the network if it scores clearly better
        on the validation rows. 0 always keeps the network.
    latent : {"normal", "uniform", "logistic", "laplace", "beta"}, default="normal"
        The distribution of each latent, in the standard form of `scipy.stats`. It
        changes the density only under the dense bijection.
    sparsity : float, default=0.1
        The mean of a ``"beta"`` latent. At 0.1, most units of a row are near 0 and
        a few are near 1.
    concentration : float, default=0.5
        The sum of a ``"beta"`` latent's two shape parameters, at most 10. Up to 1
        the density is U-shaped, and the lower, the closer units are to 0 and 1.

    Attributes
    ----------
    columns_ : dict
        How each column was read: its ``kind``, ``step``, ``atoms``, ``bounds``
        and ``categories``.
    n_iter_ : int
        Rounds of training in the last fit.
    converged_ : bool
        Whether training stopped improving or completed its plan, rather than
        meeting `max_iter` or `max_time`, or diverging.
    train_score_ : ndarray of shape (n_iter,)
        Mean objective of a member on its training batches, in nats. Dropout and
        masked rows take part, so compare its trend, not its level.
    validation_score_ : ndarray of shape (n_iter,)
        Mean objective of a member on its validation rows, in nats. A column that
        training harms on those rows counts as untrained, so it is a little high.
    n_clusters_ : int
        The number of Gaussian starts that replaced the network, or 0 if none did.
        The curves describe the network either way.
    n_samples_seen_ : int
        Rows of non-zero weight passed to the fits that made this model.
    n_features_in_ : int
        Number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in,)
        Their names, if all are strings.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skddm import DDMDensity
    >>> X = load_iris().data
    >>> model = DDMDensity(random_state=0).fit(X)
    >>> model.score_samples(X).shape
    (150,)
    >>> model.sample(5).shape
    (5, 4)
    """

    latent: str = "normal"
    sparsity: float = 0.1
    concentration: float = 0.5

    _ranges: ClassVar[dict[str, Range]] = {
        **UnlabelledDDM._ranges,
        "latent": one_of(*LATENTS),
        "sparsity": Range(Real, 1e-4, 0.9999, "[]"),
        "concentration": Range(Real, 0.01, 10, "[]"),
    }

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one chunk of a shuffled stream.

        The first chunk fixes the reading of the columns and the network's size.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_features)
            The chunk.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            Relative weights within the chunk.

        Returns
        -------
        self : DDMDensity
            The updated estimator.
        """
        with self._fitting(X, keep=True) as previous:
            problem = Problem(
                self, X, sample_weight, previous=previous, provisional=True
            )
            model, seen = previous or self._start(problem), self._rows_seen()
            train = partial(problem.train_chunk, rows_before=seen)
            self._keep(
                problem, *train_or_cluster(problem, model, self.max_clusters, train)
            )
        return self

    def _start(self, problem: Problem) -> TableModel:
        return problem.start(
            latent=self.latent,
            sparsity=float(self.sparsity),
            concentration=float(self.concentration),
        )

    def _target(self) -> Latent:
        """Return the fitted model's target marginal."""
        check_is_fitted(self)
        return latent_of(self._model.bijection.settings)

    def score_samples(self, X: Any, given: Any = None) -> np.ndarray:
        """Return the log density of each row's observed cells.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_features)
            Rows to score.
        given : list of names or positions, default=None
            Columns to condition on. The others are scored.

        Returns
        -------
        log_density : ndarray of shape (n_samples,)
            In nats, in the units of `X`.
        """
        return self._map(partial(TableModel.row_scores, given=self._given(given)), X)

    def score_features(self, X: Any, given: Any = None) -> np.ndarray:
        """Return the log density of each cell, given the cells to its left.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_features)
            Rows to score.
        given : list of names or positions, default=None
            Columns that every other cell is conditioned on as well.

        Returns
        -------
        terms : ndarray of shape (n_samples, n_features)
            Each row sums to `score_samples`. Missing and given cells are 0.
        """
        check_is_fitted(self)
        check_conditionals(self._model.bijection, "score_features")
        return self._map(partial(TableModel.cell_scores, given=self._given(given)), X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the mean log density.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_features)
            Rows to score.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the mean.

        Returns
        -------
        score : float
            In nats for each row.
        """
        return weighted_mean(self.score_samples(X), sample_weight)

    def sample(
        self,
        n_samples: int = 1,
        random_state: Any = None,
        given: Mapping[Any, Any] | None = None,
    ) -> Any:
        """Draw independent rows.

        Parameters
        ----------
        n_samples : int, default=1
            Number of rows.
        random_state : int, RandomState or Generator, default=None
            Fixes the draw. With None, every call differs.
        given : dict, default=None
            Maps columns to values that every row holds. The others are drawn,
            from 32 candidates a row that are weighted by the joint density.

        Returns
        -------
        X : frame or ndarray of shape (n_samples, n_features)
            Of the kind and dtypes seen in `fit`.
        """
        check_is_fitted(self)
        COUNT.check("n_samples", n_samples)
        model, random = self._model, make_generator(random_state)
        known = None if given is None else self._given_values(given)
        if known is None:
            return model.schema.write(model.sample(n_samples, random))
        rows = np.broadcast_to(known, (n_samples, len(known)))
        return model.schema.write(draw_missing(model, rows, random))

    def transform(self, X: Any) -> np.ndarray:
        """Map rows to their latents.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_features)
            Rows to map.

        Returns
        -------
        Z : ndarray of shape (n_samples, n_features)
            A tied value maps to the middle of its interval, a missing one to NaN.
            Latents on (0, 1) are always float64, and stay strictly inside it.
        """
        return self._map(partial(_latents, self._target()), X)

    def inverse_transform(self, Z: Any) -> Any:
        """Map latents back to rows.

        Parameters
        ----------
        Z : array-like of shape (n_samples, n_features)
            Latents. NaN gives a missing cell.

        Returns
        -------
        X : frame or ndarray of shape (n_samples, n_features)
            Of the kind and dtypes seen in `fit`.
        """
        logits = self._target().to_logits(self._check_latents(Z))
        return self._model.schema.write(self._model.from_logits(logits))

    def _check_latents(self, Z: Any) -> np.ndarray:
        if hasattr(Z, "columns") and hasattr(self, "feature_names_in_"):
            self._check_names(Z, reset=False)
        Z = check_array(
            Z, dtype=np.float64, ensure_all_finite="allow-nan", input_name="Z"
        )
        if Z.shape[1] != self.n_features_in_:
            raise ValueError(
                f"Z has {Z.shape[1]} columns, but the model has {self.n_features_in_}."
            )
        if self._target().bounded and ((Z < 0) | (Z > 1)).any():
            raise ValueError("Z holds values outside [0, 1], the latents' support.")
        return Z

    def entropy(
        self, X: Any, *, entropy_lower_bound: float | None = None, random_state: Any = 0
    ) -> Bunch:
        """Estimate the entropy of the data, and split it over the latent space.

        The dependence between latents is measured by fitting a second model to
        them, so this takes about as long as a small fit.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_features)
            At least 20 complete rows that the model did not train on.
        entropy_lower_bound : float, default=None
            A value that the entropy is known to exceed, in nats. It bounds the
            total correlation from above.
        random_state : int, RandomState or Generator, default=0
            Fixes the second model, and the spread of ties over their intervals.

        Returns
        -------
        report : Bunch
            In nats, in the units of `X`. Bounds hold up to sampling error.

            marginal_entropies : ndarray of shape (n_features,)
                An estimate of each latent's differential entropy.
            total_correlation : float
                An estimate of the dependence between latents. It is the larger of
                the second model's gain and, in few columns, an estimate from
                nearest neighbours. It misses dependence too fine to show in `X`.
            total_correlation_bounds : tuple of float
                From below, the second model's gain over independent marginals,
                less two standard errors. From above,
                ``upper_bound - entropy_lower_bound`` or infinity.
            log_jacobian : float
                The mean log determinant of the map from latents to rows.
            entropy : float
                The estimate: the sum of ``marginal_entropies``, minus
                ``total_correlation``, plus ``log_jacobian``.
            upper_bound : float
                The same without ``total_correlation``.
            cross_entropy : float
                ``-score(X)``, also an upper bound.
            standard_error : float
                The sampling error of ``entropy``.
        """
        table, random = self._table(X), make_generator(random_state)
        Range(Real, ends="()", options=(None,)).check(
            "entropy_lower_bound", entropy_lower_bound
        )
        second = DDMDensity(
            column_types="continuous",
            n_members=1,
            mask_fraction=0.0,
            device=str(self._model.bijection.device),
            random_state=int(random.integers(2**31)),
        )
        return split_entropy(self._model, table, second, random, entropy_lower_bound)

    def _given(self, given: Any) -> list[int]:
        check_is_fitted(self)
        if given is None:
            return []
        if isinstance(given, str | Mapping) or not np.iterable(given):
            raise ValueError(
                f"given must be a list of column names or positions; got {given!r}."
            )
        return [self._model.schema.index(key) for key in given]

    def _given_values(self, given: Mapping[Any, Any]) -> np.ndarray | None:
        if not isinstance(given, Mapping):
            raise ValueError(
                f"given must be a dict of columns and values; got {given!r}."
            )
        schema = self._model.schema
        values = np.full(len(schema.names), np.nan)
        for key, value in given.items():
            k = schema.index(key)
            values[k] = schema.read_value(k, value)
            self._check_given(k, value, values)
        return None if np.isnan(values).all() else values

    def _check_given(self, k: int, value: Any, values: np.ndarray) -> None:
        schema = self._model.schema
        column = self.columns_[schema.names[k]]
        if schema.n_categories[k] and values[k] == schema.n_categories[k]:
            cause = f"not a category seen in fit, such as {column['categories'][:10]}"
        elif np.isneginf(self._model.encoding.encode(values[None]).offset[0, k]):
            cause = f"outside its bounds {column['bounds']}"
        elif (
            schema.fields[k].kind == "number"
            and schema.fields[k].integer
            and values[k] % 1 > 0
        ):
            cause = "not whole, and the column holds integers"
        else:
            return
        raise ValueError(
            f"The given value {value!r} of column {schema.names[k]!r} is {cause}."
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "density_estimator"
        if self.latent not in ("uniform", "beta"):
            tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _latents(
    target: Latent, model: TableModel, values: np.ndarray, dtype: torch.dtype
) -> np.ndarray:
    logits = model.to_logits(values, dtype)
    latents = target.from_logits(logits.astype(np.float64))
    # In float32, a latent on (0, 1) would often round to an end.
    return latents if target.bounded else latents.astype(logits.dtype)
