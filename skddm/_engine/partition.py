"""Gaussian mixtures whose covariances shrink as far as left-out rows ask.

Plain EM lets a small cluster collapse on its own rows, and a fixed floor under the
variances, as in `GaussianMixture`, merges thin clusters. Here each cluster borrows
from the pooled covariance, and each row is scored as if it had been left out.
"""

from typing import NamedTuple, Self

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics.pairwise import cosine_similarity

# The candidate weights of the pooled covariance, in rows. The first wins a tie.
_PSEUDO_ROWS = 4.0 ** np.arange(5, -5, -1)
# EM stops at a gain below the tolerance, in nats a column.
_MAX_STEPS, _TOLERANCE = 12, 1e-3
_RIDGE, _NEGLIGIBLE = 1e-8, 1e-9


class Partition(NamedTuple):
    """One Gaussian for each cluster.

    Attributes
    ----------
    means : ndarray of shape (clusters, columns)
    whiteners : ndarray of shape (clusters, columns, columns)
        Inverse roots of the blends: a cluster's scatter, plus its pseudo-rows'.
    volumes, totals, pseudo_rows : ndarray of shape (clusters, 1)
        A blend's log determinant, and its numbers of real and pooled rows.
    """

    means: np.ndarray
    whiteners: np.ndarray
    volumes: np.ndarray
    totals: np.ndarray
    pseudo_rows: np.ndarray

    @classmethod
    def fit(cls, points: np.ndarray, shares: np.ndarray) -> Self:
        """Fit to responsibilities of shape (clusters, rows)."""
        (n_rows, n_columns), totals = points.shape, shares.sum(1, keepdims=True)
        means = shares @ points / totals
        used = [np.flatnonzero(share > _NEGLIGIBLE) for share in shares]
        parts = [
            (points[rows] - mean, share[rows])
            for rows, mean, share in zip(used, means, shares, strict=True)
        ]
        scatters = np.array([(x.T * share) @ x for x, share in parts])
        pooled = scatters.sum(0) / n_rows
        pooled += np.diag(pooled.diagonal() * (n_columns / n_rows) ** 2 + _RIDGE)
        # In these bases both matrices are diagonal, and so is every blend of them.
        root = np.linalg.inv(np.linalg.cholesky(pooled))
        spectra, bases = np.linalg.eigh(root @ scatters @ root.T)
        bases, blends = root.T @ bases, spectra[..., None] + _PSEUDO_ROWS
        volumes = np.log(blends).sum(1) - 2 * np.log(root.diagonal()).sum()
        # Each row judges the blends of the cluster that has most of it.
        labels, own = shares.argmax(0), shares.max(0)[:, None]
        members = labels == np.c_[: len(shares)]
        distances = np.empty((n_rows, len(_PSEUDO_ROWS)))
        for k, rows in enumerate(members):
            squares = np.square((points[rows] - means[k]) @ bases[k])
            distances[rows] = squares @ (1 / blends[k])
        trials = _log_joint(
            distances, volumes[labels], totals[labels], _PSEUDO_ROWS, own, n_columns
        )
        each, best = np.arange(len(shares)), (members @ (own * trials)).argmax(1)
        whiteners = bases.mT / np.sqrt(blends[each, :, best, None])
        return cls(
            means,
            whiteners,
            volumes[each, best, None],
            totals,
            _PSEUDO_ROWS[best, None],
        )

    def assign(
        self, points: np.ndarray, own: np.ndarray | float = 0.0
    ) -> tuple[np.ndarray, float]:
        """Return responsibilities, and the mean log density up to a constant.

        ``own`` holds the responsibilities that these points had in the fit.
        """
        distances = np.empty((len(self.means), len(points)))
        for k, whitener in enumerate(self.whiteners):
            white = whitener @ points.T - (whitener @ self.means[k])[:, None]
            np.einsum("ij,ij->j", white, white, out=distances[k])
        joint = _log_joint(
            distances, self.volumes, self.totals, self.pseudo_rows, own, points.shape[1]
        )
        peak = joint.max(0)
        mass = np.exp(np.maximum(joint - peak, -30))
        total = mass.sum(0)
        return mass / total, float(np.mean(peak + np.log(total)))


def find_partition(
    points: np.ndarray, n_clusters: int, seed: int
) -> tuple[Partition, float]:
    """Run EM from k-means; return the result and its score of left-out points."""
    start = KMeans(n_clusters, n_init=1, max_iter=10, random_state=seed).fit(points)
    return _climb(points, 1.0 * (start.labels_ == np.c_[:n_clusters]))


def with_one_less(partition: Partition, points: np.ndarray) -> tuple[Partition, float]:
    """Run EM once the two clusters that overlap most are merged."""
    shares = partition.assign(points)[0]
    overlaps = np.triu(cosine_similarity(shares), 1) - np.tri(len(shares))
    kept, merged = np.unravel_index(overlaps.argmax(), overlaps.shape)
    shares[kept] += shares[merged]
    return _climb(points, np.delete(shares, merged, axis=0))


def _climb(points: np.ndarray, shares: np.ndarray) -> tuple[Partition, float]:
    score = -np.inf
    for _ in range(_MAX_STEPS):
        # Leaving out one of two rows would leave no spread.
        shares = shares[shares.sum(1) > 2]
        partition, last = Partition.fit(points, shares), score
        shares, score = partition.assign(points, shares)
        if score < last + _TOLERANCE * points.shape[1]:
            break
    return partition, score


def _log_joint(
    distance: np.ndarray,
    volume: np.ndarray,
    total: np.ndarray,
    pseudo_rows: np.ndarray,
    own: np.ndarray | float,
    n_columns: int,
) -> np.ndarray:
    """Score a row in a cluster from which its ``own`` share has been taken.

    ``distance`` is the squared Mahalanobis distance under the blend, and ``volume``
    the blend's log determinant. The Sherman-Morrison formula updates both.
    """
    rest = total - own
    growth, count = total / rest, rest + pseudo_rows
    kept = np.maximum(1 - own * growth * distance, 1e-12)
    log_volume = volume + np.log(kept) - n_columns * np.log(count)
    return np.log(rest) - (log_volume + count * growth**2 * distance / kept) / 2
