"""A graph of nearest neighbours: spreading labels over it, and cutting it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import LinearOperator, eigsh
from sklearn.neighbors import NearestNeighbors

# The share of a spreading label that is lost at each step.
_LEAK = 1e-3
_MAX_STEPS = 300


@dataclass(frozen=True)
class Graph:
    """Symmetric weights between distinct rows, so that copies form no islands.

    Attributes
    ----------
    weights : sparse array of shape (nodes, nodes)
    nodes : ndarray of shape (rows,)
        The node of each row.
    """

    weights: Any
    nodes: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray, n_neighbours: int, valleys: bool = False) -> Self:
        """Link up to ``n_neighbours``. With ``valleys``, sparse rows link weakly."""
        distinct, nodes = np.unique(points.round(9), axis=0, return_inverse=True)
        size = len(distinct)
        if size == 1:
            return cls(sparse.csr_array([[1.0]]), nodes)
        # Among few rows, a long list of neighbours would reach across gaps.
        count = min(n_neighbours, size - 1, max(3, round(2.4 * math.log(size / 9))))
        search = NearestNeighbors(n_neighbors=count, algorithm="brute").fit(distinct)
        distances, neighbours = search.kneighbors()
        distances += 1e-9
        links = np.exp(-(2 if valleys else 4) * (distances / distances[:, -1:]) ** 2)
        if valleys:
            radii = distances.mean(axis=1)
            radii = (radii / np.median(radii)).clip(0.5, 100)
            links /= (radii[:, None] * radii[neighbours]) ** 2
        starts = count * np.arange(size + 1)
        weights = sparse.csr_array(
            (links.ravel(), neighbours.ravel(), starts), shape=(size, size)
        )
        return cls((weights + weights.T) / 2, nodes)

    def _normalised(self) -> tuple[Any, np.ndarray]:
        """Return the weights over the roots of both ends' degrees, and those roots."""
        roots = np.sqrt(self.weights.sum(axis=1))
        scale = sparse.diags_array(1 / roots)
        return scale @ self.weights @ scale, roots

    def by_node(self, values: np.ndarray) -> np.ndarray:
        """Sum the values of each node's rows."""
        sums = np.zeros((self.weights.shape[0], values.shape[1]))
        np.add.at(sums, self.nodes, values)
        return sums

    def _node_means(self, values: np.ndarray) -> np.ndarray:
        return self.by_node(values) / np.bincount(self.nodes)[:, None]

    def spread(self, targets: np.ndarray) -> np.ndarray:
        """Extend the non-zero entries of each column smoothly, to a mean of zero.

        The zero mean keeps a few labels from being drowned by a constant, as
        they are in plain label propagation.
        """
        links, roots = self._normalised()
        unit = roots / np.linalg.norm(roots)
        diagonal = 1 + _LEAK + self.by_node(targets != 0)

        def apply(x: np.ndarray) -> np.ndarray:
            return diagonal * x - links @ x + np.outer(unit, unit @ x)

        sources = roots[:, None] * self.by_node(targets)
        return (_solve(apply, sources, diagonal) / roots[:, None])[self.nodes]

    def smooth(self, values: np.ndarray, n_steps: int) -> np.ndarray:
        """Replace the rows' values by the mean of their neighbours', repeatedly."""
        means, degrees = self._node_means(values), self.weights.sum(axis=1)[:, None]
        for _ in range(n_steps):
            means = self.weights @ means / degrees
        return means[self.nodes]

    def islands(self) -> tuple[int, np.ndarray]:
        """Return the number of unconnected parts, and the part of each node."""
        return connected_components(self.weights, directed=False)

    def embed(self, size: int, random: np.random.Generator) -> np.ndarray:
        """Return the rows on a sphere, by the smoothest functions of the graph."""
        links, roots = self._normalised()
        n_islands, islands = self.islands()
        # Each island gives an eigenvalue of one, whose repeats Lanczos would miss.
        basis = (islands[:, None] == np.arange(n_islands)) * roots[:, None]
        basis /= np.linalg.norm(basis, axis=0)
        if (wanted := min(size, len(roots) - 1) - n_islands) > 0:
            rest = LinearOperator(
                links.shape, lambda x: links @ x - 2 * basis @ (x @ basis), dtype=float
            )
            lanczos = min(len(roots), max(40, 3 * wanted))
            found = eigsh(rest, wanted, which="LA", ncv=lanczos, tol=1e-6, rng=random)
            basis = np.hstack([basis, found[1]])
        return (basis / np.linalg.norm(basis, axis=1, keepdims=True))[self.nodes]

    def cuts(self, memberships: np.ndarray) -> np.ndarray:
        """Return the share of each cluster's links that leave it."""
        members = self._node_means(memberships)
        flows = members.T @ (self.weights @ members)
        return 1 - flows.diagonal() / (flows.sum(axis=1) + 1e-300)


def _solve(
    apply: Callable[[np.ndarray], np.ndarray], sources: np.ndarray, diagonal: np.ndarray
) -> np.ndarray:
    """Run preconditioned conjugate gradients on all columns at once."""
    solution, residual = np.zeros_like(sources), sources.copy()
    direction = residual / diagonal
    size = first = np.einsum("ij,ij->j", residual, direction)
    for _ in range(_MAX_STEPS):
        if (size <= 1e-5 * first).all():
            break
        image = apply(direction)
        step = size / (np.einsum("ij,ij->j", direction, image) + 1e-300)
        solution += step * direction
        residual -= step * image
        scaled = residual / diagonal
        previous, size = size, np.einsum("ij,ij->j", residual, scaled)
        direction = scaled + size / (previous + 1e-300) * direction
    return solution
