"""The bounded sample of a long table that warps and Gaussians are fitted on.

A uniform draw would keep too few rows of a rare class, and too few of the heavy rows.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
import torch

from .._core.weights import evenness

_MOST_CELLS, _MOST_ROWS, _ROWS_PER_COLUMN = 2**22, 100_000, 4
# This share of the sample is divided equally among the strata, and the rest by size.
_EQUAL_SHARE = 0.5


class StartSample(NamedTuple):
    """Row numbers in ascending order, and what is known of each.

    Attributes
    ----------
    rows, strata : ndarray
    factors : ndarray
        They multiply the rows' weights, to undo the draw's preference for heavy rows.
        That for small strata stays, since each class has its own density.
    """

    rows: np.ndarray
    strata: np.ndarray
    factors: np.ndarray

    @classmethod
    def draw(
        cls,
        weights: np.ndarray,
        strata: np.ndarray | None,
        n_columns: int,
        seed: int,
    ) -> Self:
        """Take each stratum's rows by priority sampling (Duffield et al., 2007)."""
        n_rows = len(weights)
        strata = np.zeros(n_rows, np.int8) if strata is None else strata
        size = max(_MOST_CELLS // n_columns, _ROWS_PER_COLUMN * n_columns)
        if n_rows <= (size := min(size, _MOST_ROWS)):
            return cls(np.arange(n_rows), strata, np.ones(n_rows))
        random, parts = np.random.default_rng(seed), list(_each_stratum(strata))
        quotas = _quotas(np.array([len(part) for part in parts]), size)
        factors = np.zeros(n_rows)
        for part, quota in zip(parts, quotas, strict=True):
            factors[part] = _factors(weights[part], quota, random)
        rows = np.flatnonzero(factors)
        return cls(rows, strata[rows], factors[rows])

    def take(self, index: np.ndarray | slice) -> Self:
        return type(self)(*(array[index] for array in self))

    def weights(self, everyone: np.ndarray) -> np.ndarray:
        """Return its rows' weights, given those of the whole table."""
        return everyone[self.rows] * self.factors

    def worth(self, everyone: np.ndarray, groups: np.ndarray) -> float:
        """Return how many distinct rows of equal weight its strata are worth in all.

        Weights that only balance the strata leave each with all of its evidence.
        """
        _, first, group, copies = np.unique(groups[self.rows], True, True, True)
        totals = np.bincount(group, self.weights(everyone))
        return sum(
            len(part)
            * float(evenness(*map(torch.tensor, (totals[part], copies[part]))))
            for part in _each_stratum(self.strata[first])
        )


def _each_stratum(strata: np.ndarray) -> Iterator[np.ndarray]:
    order = np.argsort(strata, kind="stable")
    yield from np.split(order, 1 + np.flatnonzero(np.diff(strata[order])))


def _quotas(counts: np.ndarray, size: int) -> np.ndarray:
    least = np.minimum(counts, _EQUAL_SHARE * size / len(counts))
    rate = (size - least.sum()) / (counts - least).sum()
    return np.ceil(least + rate * (counts - least)).astype(int)


def _factors(
    weights: np.ndarray, quota: int, random: np.random.Generator
) -> np.ndarray:
    """Draw ``quota`` rows, which keep the mean weight; the others get a factor of 0."""
    if quota >= len(weights):
        return np.ones(len(weights))
    priorities = weights / (1 - random.random(len(weights)))
    order = np.argpartition(-priorities, quota)
    taken, factors = order[:quota], np.zeros(len(weights))
    # A row's chance of being taken is its weight over the best priority left out.
    standing = np.maximum(weights[taken], priorities[order[quota]])
    factors[taken] = standing / standing.mean() * weights.mean() / weights[taken]
    return factors
