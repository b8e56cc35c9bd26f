"""The density peers, each on standardised columns and scored in the data's units."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
import torch
from pyvinecopulib.sklearn import VineDensity
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KernelDensity
from sklearn.preprocessing import StandardScaler

from benchmarks._flows import Flow
from benchmarks._task import SEED

Candidates = Iterator[tuple[float, Any]]


class Standardised:
    """A density of standardised columns, with the Jacobian of that scaling."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def fit(self, X: np.ndarray) -> Self:
        """Fit the scaling, then the model."""
        scaler = StandardScaler().fit(X)
        self.mean_, self.scale_ = scaler.mean_, scaler.scale_
        self.log_jacobian_ = -np.log(self.scale_).sum()
        self.model.fit(self.standardise(X))
        return self

    def score_samples(self, X: np.ndarray) -> np.ndarray:
        """Return the log density of each row."""
        return self.model.score_samples(self.standardise(X)) + self.log_jacobian_

    def sample(self, n_samples: int) -> np.ndarray:
        """Draw rows."""
        drawn = self.model.sample(n_samples)
        rows = drawn[0] if isinstance(drawn, tuple) else drawn
        return rows * self.scale_.astype(rows.dtype) + self.mean_.astype(rows.dtype)

    def standardise(self, X: np.ndarray) -> np.ndarray:
        """Centre and scale rows, in their own precision."""
        return (X - self.mean_.astype(X.dtype)) / self.scale_.astype(X.dtype)


class Tuned:
    """The candidate with the best likelihood on 15% of the rows, refitted on all."""

    def __init__(self, search: Callable[[np.ndarray, np.ndarray], Candidates]) -> None:
        self.search = search

    def fit(self, X: np.ndarray) -> Self:
        """Search, then refit."""
        train, held_out = train_test_split(X, test_size=0.15, random_state=SEED)
        _, best = max(self.search(train, held_out), key=lambda pair: pair[0])
        best.fit(X)
        self.score_samples, self.sample = best.score_samples, best.sample
        return self


def _mixtures(train: np.ndarray, held_out: np.ndarray) -> Candidates:
    for reg_covar in (1e-6, 1e-3, 3e-2):
        previous = -np.inf
        for n_components in (1, 2, 4, 8, 16, 32, 64, 128):
            model = GaussianMixture(
                n_components, reg_covar=reg_covar, random_state=SEED
            )
            score = model.fit(train).score(held_out)
            if score <= previous:
                break
            previous = score
            yield score, model


def _kernels(train: np.ndarray, held_out: np.ndarray) -> Candidates:
    for bandwidth in np.geomspace(0.03, 1.5, 12):
        model = KernelDensity(bandwidth=bandwidth).fit(train)
        yield model.score_samples(held_out).mean(), model


MODELS: dict[str, Callable[[], Any]] = {
    "gaussian": lambda: GaussianMixture(1, random_state=SEED),
    "gmm": lambda: Tuned(_mixtures),
    "kde": lambda: Tuned(_kernels),
    "vine": lambda: VineDensity(random_state=SEED, n_jobs=torch.get_num_threads()),
    "nsf": lambda: Flow("nsf"),
    "maf": lambda: Flow("maf"),
    # Only its sampling rate is reported, and that does not depend on the weights.
    "coupling": lambda: Flow("coupling", max_epochs=1),
}
