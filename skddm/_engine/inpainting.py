"""Fill the gaps of an image that lie before an observed pixel, from a Gaussian.

The network of images looks only backwards, so it would ignore what follows them.
"""

from typing import NamedTuple, Self

import numpy as np
from sklearn.covariance import OAS

from .calibration import by_pattern
from .problem import Problem

_MAX_CELLS = 2**22


class Inpainting(NamedTuple):
    """A shrunk Gaussian over all pixels."""

    mean: np.ndarray
    precision: np.ndarray

    @classmethod
    def of(cls, problem: Problem) -> Self:
        """Fit to a spread of the training rows, and again with their gaps filled."""
        n_rows, n_columns = problem.shape
        step = 1 + n_rows * n_columns // _MAX_CELLS
        rows = problem.source.values(np.arange(0, n_rows, step))
        missing, counts = np.isnan(rows), np.isfinite(rows).sum(0).clip(min=1)
        first = cls._fit(np.where(missing, np.nansum(rows, 0) / counts, rows))
        return cls._fit(first._means(rows)) if missing.any() else first

    @classmethod
    def _fit(cls, rows: np.ndarray) -> Self:
        # Conditional means do not depend on the scale of the covariance.
        covariance = OAS(store_precision=False).fit(rows / (np.ptp(rows) or 1))
        ridge = 1e-12 * np.eye(rows.shape[1])
        return cls(rows.mean(0), np.linalg.inv(covariance.covariance_ + ridge))

    def _means(self, values: np.ndarray) -> np.ndarray:
        def solve(missing: np.ndarray, rows: np.ndarray) -> np.ndarray:
            centred = np.nan_to_num(values[rows] - self.mean)
            block = self.precision[missing]
            centred[:, missing] = -np.linalg.solve(
                block[:, missing], block @ centred.T
            ).T
            return centred + self.mean

        return by_pattern(values, solve)

    def early_means(self, values: np.ndarray) -> np.ndarray:
        """Return means of the gaps before a row's last observed pixel; else NaN."""
        missing = np.isnan(values)
        trailing = np.logical_and.accumulate(missing[:, ::-1], axis=1)[:, ::-1]
        return np.where(missing & ~trailing, self._means(values), np.nan)
