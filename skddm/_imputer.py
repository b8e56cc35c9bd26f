"""The imputer."""

import zlib
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags

from ._engine.blend import Blend, Trial
from ._engine.checks import Range, make_generator, one_of
from ._engine.conditioning import draw_missing, expect_missing
from ._engine.inpainting import Inpainting
from ._engine.model import TableModel
from ._engine.problem import Problem
from ._engine.unlabelled import UnlabelledDDM


@dataclass(kw_only=True, repr=False, eq=False)
class DDMImputer(OneToOneFeatureMixin, TransformerMixin, UnlabelledDDM):
    """Fill the gaps of a table from a deep density model of it.

    A gap gets its conditional mean given the row's observed cells, moved to the
    nearest valid value of a lattice, or its likeliest category. The training
    rows may have gaps of their own, or none. On up to 3,000 rows without categories,
    means are blended with an interpolation between the nearest training rows, which
    the fitted imputer then holds.

    The parameters that are not listed here, and the attributes, are those of
    `DDMDensity`, apart from its latents. `bijection` must be ``"autoregressive"``.

    Parameters
    ----------
    sample_posterior : bool, default=False
        Fill each row with one draw from the conditional distribution of its
        gaps, which keeps the spread and the relations of the columns. For multiple
        imputation, fit once and set another `random_state` for each `transform`.
        Equal rows get different draws, so a draw depends on the row's place in `X`.
    n_draws : int, default=64
        Candidates for each row with gaps. They are drawn from the learned
        conditional and, unless clusters replace the network, weighted by the joint
        density. Time grows in proportion.

    Examples
    --------
    >>> import numpy as np
    >>> from skddm import DDMImputer
    >>> x = np.random.default_rng(0).normal(size=300)
    >>> imputer = DDMImputer(random_state=0).fit(np.c_[x, 2 * x])
    >>> imputer.transform([[1.0, np.nan]]).round(1)
    array([[1., 2.]])
    """

    sample_posterior: bool = False
    n_draws: int = 64

    _ranges: ClassVar[dict[str, Range]] = {
        **UnlabelledDDM._ranges,
        "bijection": one_of("autoregressive"),
        "sample_posterior": one_of(False, True),
        "n_draws": Range(Integral, 1, 4096, "[]"),
    }

    def _learn(self, problem: Problem, start: TableModel) -> None:
        images = "image_shape" in problem.settings
        self._inpainting = Inpainting.of(problem)._asdict() if images else None
        trial = None if images else Trial.of(problem)
        if trial and self.max_time is not None:
            # Training leaves the trial its time, unless that is much of the budget.
            trial = trial if trial.seconds < self.max_time / 4 else None
            problem.began -= trial.seconds if trial else 0
        super()._learn(problem, start)
        self._blend = trial.blend(self._model).to_state() if trial else None

    def transform(self, X: Any) -> Any:
        """Fill the missing cells.

        Parameters
        ----------
        X : frame or array-like of shape (n_samples, n_features)
            Rows to fill.

        Returns
        -------
        filled : frame or ndarray of shape (n_samples, n_features)
            A copy of `X`, with its index, dtypes and observed cells.
        """
        table = self._table(X)
        model = self._model
        self._check_parameters()
        if self.sample_posterior:
            seed = int(make_generator(self.random_state).integers(2**63))
            draw = partial(_draw, model, seed, int(self.n_draws))
            values = model.map(draw, table, self.n_jobs, np.arange(len(table)))
        else:
            blend = Blend.from_state(self._blend) if self._blend else None
            inpainting = Inpainting(**self._inpainting) if self._inpainting else None
            expect = partial(_expect, model, inpainting, blend, int(self.n_draws))
            values = model.map(expect, table, self.n_jobs)
        return model.schema.fill(table, values)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _expect(
    model: TableModel,
    inpainting: Inpainting | None,
    blend: Blend | None,
    n_draws: int,
    values: np.ndarray,
    dtype: torch.dtype,
) -> np.ndarray:
    if inpainting:
        early = inpainting.early_means(values)
        values = np.where(np.isnan(values), model.encoding.nearest(early), values)
    result, gappy = values.copy(), np.isnan(values).any(1)
    if gappy.any():
        known, seed = values[gappy], model.bijection.settings["fold_seed"]
        expected = expect_missing(model, known, dtype, seed, n_draws)
        means = blend.means(known, expected) if blend else expected.typical
        numeric = model.schema.n_categories == 0
        valid = np.where(numeric, model.encoding.nearest(means), expected.typical)
        result[gappy] = np.where(np.isnan(known), valid, known)
    return result


def _draw(
    model: TableModel,
    seed: int,
    n_draws: int,
    values: np.ndarray,
    _: torch.dtype,
    positions: np.ndarray,
) -> np.ndarray:
    # Other chunks, and other tables under the same seed, get other noise.
    random = np.random.default_rng([seed, positions[0], zlib.crc32(values.tobytes())])
    return draw_missing(model, values, random, n_draws)
