"""A few rounds of EM for one Student-t in each component."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

#: What a labelled row weighs, against an unlabelled one.
LABEL_WEIGHT = 2.0


class Students(NamedTuple):
    """A family of Student-t mixtures.

    Attributes
    ----------
    freedom : float
        The degrees of freedom.
    ridge : float
        Added to every variance.
    pooling : float
        The rows for each dimension that the pooled scatter adds to a component's.
    kept : float
        The share of the scatter that the ridge is added to.
    """

    freedom: float
    ridge: float
    pooling: float
    kept: float = 1.0

    def rounds(
        self,
        points: np.ndarray,
        responsibilities: np.ndarray,
        stops: list[int],
        known: np.ndarray | None = None,
        weights: np.ndarray | None = None,
        allowed: np.ndarray | bool = True,
    ) -> list[np.ndarray]:
        """Return log p(row, component), up to a constant, after rounds ``stops``.

        ``known`` holds the indicators of labelled rows, ``weights`` those of the rows,
        and ``allowed`` marks the components that each may join.
        """
        trust, results = np.ones_like(responsibilities), []
        for number in range(1, max(stops) + 1):
            if known is not None:
                labelled = known.any(axis=1, keepdims=True)
                responsibilities = np.where(
                    labelled, LABEL_WEIGHT * known, responsibilities
                )
            if weights is not None:
                responsibilities = responsibilities * weights[:, None]
            scores, trust = self._step(points, responsibilities, trust)
            scores += np.log(responsibilities.mean(axis=0) + 1e-12)
            if number in stops:
                results.append(scores)
            responsibilities = softmax(np.where(allowed, scores, -np.inf), axis=1)
        return results

    def _step(
        self, points: np.ndarray, responsibilities: np.ndarray, trust: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        means, scales = self._fit(points, responsibilities, trust)
        factors = np.linalg.cholesky(scales)
        distances = np.empty_like(responsibilities)
        for k, whitener in enumerate(np.linalg.inv(factors)):
            white = (points - means[k]) @ whitener.T
            distances[:, k] = np.einsum("ij,ij->i", white, white)
        power = self.freedom + points.shape[1]
        volumes = np.log(factors.diagonal(axis1=1, axis2=2)).sum(axis=1)
        scores = -volumes - power / 2 * np.log1p(distances / self.freedom)
        return scores, power / (self.freedom + distances)

    def _fit(
        self, points: np.ndarray, responsibilities: np.ndarray, trust: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        weights, size = responsibilities * trust, points.shape[1]
        means = weights.T @ points / (weights.sum(axis=0)[:, None] + 1e-12)
        scatters = np.empty((len(means), size, size))
        for k, column in enumerate(weights.T):
            rows = column > 1e-4
            centred = (points[rows] - means[k]) * np.sqrt(column[rows, None])
            scatters[k] = centred.T @ centred
        totals, prior = responsibilities.sum(axis=0), self.pooling * size
        pooled = scatters.sum(axis=0) / totals.sum()
        scales = (scatters + prior * pooled) / (totals + prior)[:, None, None]
        return means, self.kept * scales + self.ridge * np.eye(size)
