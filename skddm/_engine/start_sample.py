"""The bounded sample of a long table that warps and Gaussians are fitted on.

A uniform draw would keep too few rows of a rare class, too few of the heavy rows, and
too few cells of a column that is mostly gaps.
"""

from typing import NamedTuple, Self

import numpy as np
import torch

from .._core.weights import evenness
from .labels import rows_by_class
from .source import Source

_MOST_CELLS, _MOST_ROWS, _ROWS_PER_COLUMN = 2**22, 100_000, 4
# This share of the sample is divided equally among the strata, and the rest by size.
_EQUAL_SHARE = 0.5
# A column is seldom seen below this rate, on a probe of this many rows.
_SELDOM, _PROBE = 0.1, 2000


class StartSample(NamedTuple):
    """Row numbers in ascending order, and what is known of each.

    Attributes
    ----------
    rows, strata : ndarray
    factors : ndarray
        They multiply the weights, to undo the draw's preferences.
    """

    rows: np.ndarray
    strata: np.ndarray
    factors: np.ndarray

    @classmethod
    def draw(
        cls, source: Source, weights: np.ndarray, strata: np.ndarray | None, seed: int
    ) -> Self:
        """Take each stratum's rows by priority sampling (Duffield et al., 2007)."""
        n_rows, n_columns = len(weights), len(source.schema.names)
        strata = np.zeros(n_rows, np.int8) if strata is None else strata
        size = max(_MOST_CELLS // n_columns, _ROWS_PER_COLUMN * n_columns)
        if n_rows <= (size := min(size, _MOST_ROWS)):
            return cls(np.arange(n_rows), strata, np.ones(n_rows))
        random, parts = np.random.default_rng(seed), rows_by_class(strata)
        quotas = _quotas(np.array([len(part) for part in parts]), size)
        appeal, factors = weights * _boosts(source), np.zeros(n_rows)
        # A small class's rows stay this heavy, or its shrinkage would misjudge them.
        # But where some rows have no class (-1), the strata share their densities.
        usual = weights.mean() * (strata.min() >= 0)
        for part, quota in zip(parts, quotas, strict=True):
            own = _inverse_chances(appeal[part], quota, random)
            total = weights[part].sum() * size / n_rows
            total = max(total, quota * min(weights[part].mean(), usual))
            factors[part] = own * (total / (own @ weights[part]))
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
            for part in rows_by_class(self.strata[first])
        )


def _quotas(counts: np.ndarray, size: int) -> np.ndarray:
    least = np.minimum(counts, _EQUAL_SHARE * size / len(counts))
    rate = (size - least.sum()) / (counts - least).sum()
    return np.ceil(least + rate * (counts - least)).astype(int).clip(max=counts)


def _boosts(source: Source) -> np.ndarray | float:
    """Favour rows with seldom seen cells, by up to as much again as all rows count."""
    rates = (~np.isnan(source.some_values(_PROBE))).mean(0)
    if not (seldom := rates < _SELDOM).any():
        return 1.0
    gains = 1 / (rates[seldom].clip(min=1 / _PROBE) * seldom.sum())
    seen = (~np.isnan(values[:, seldom]) for values in source.all_values())
    return 1 + np.concatenate([cells @ gains for cells in seen])


def _inverse_chances(
    appeal: np.ndarray, quota: int, random: np.random.Generator
) -> np.ndarray:
    """Draw ``quota`` rows; the others get a zero."""
    if quota == len(appeal):
        return np.ones(len(appeal))
    priorities = appeal / (1 - random.random(len(appeal)))
    order = np.argpartition(-priorities, quota)
    taken, inverses = order[:quota], np.zeros(len(appeal))
    # A row's chance is its appeal over the best priority that was left out.
    inverses[taken] = np.maximum(1, priorities[order[quota]] / appeal[taken])
    return inverses
