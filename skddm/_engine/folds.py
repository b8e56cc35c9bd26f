"""Give each member its own validation rows, with copies of a row kept together."""

import numpy as np

from .._core.batches import TRAIN


def column_hashes(values: np.ndarray) -> np.ndarray:
    """Hash each cell, so that the sum over a row identifies the row."""
    bits = np.where(np.isnan(values), np.inf, values + 0.0).view(np.uint64)
    salt = np.random.default_rng(0).integers(
        2**64, size=values.shape[1], dtype=np.uint64
    )
    mixed = (bits ^ (bits >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15) + salt
    return (mixed ^ (mixed >> np.uint64(29))) * (salt | np.uint64(1))


def number_groups(hashes: np.ndarray) -> np.ndarray:
    """Number the distinct rows in order of appearance, which units do not change."""
    _, first, group = np.unique(hashes, return_index=True, return_inverse=True)
    return first.argsort().argsort()[group]


def repeats_are_chance(sample: np.ndarray, discrete: bool) -> bool:
    """Tell whether equal rows are what coarse columns give, rather than copies.

    They are if they remain when each column is shuffled on its own. Holding out
    every row with some value would then hide that value from training.
    """
    if not discrete:
        return False
    shuffled = np.random.default_rng(0).permuted(column_hashes(sample), axis=0)
    return len(np.unique(shuffled.sum(1))) < 0.9 * len(sample)


def assign_folds(
    groups: np.ndarray,
    strata: np.ndarray | None,
    n_members: int,
    fraction: float,
    random: np.random.Generator,
) -> np.ndarray:
    """Return each row's fold. A member trains on at least half of every stratum.

    Folds are disjoint, so each holds at most ``1 / n_members`` of the groups.
    """
    n_groups = groups.max() + 1
    stratum = np.zeros(n_groups, int)
    if strata is not None:
        stratum[groups] = np.unique(strata, return_inverse=True)[1]
    order = random.permutation(n_groups)
    order = order[np.argsort(stratum[order], kind="stable")]
    sizes = np.bincount(stratum)
    rank = np.arange(n_groups) - (sizes.cumsum() - sizes)[stratum[order]]
    # Rounding up lets a small class be held out; a lone row always trains.
    quota = np.minimum(np.ceil(sizes * fraction * n_members), sizes)
    quota = np.minimum(quota, n_members * (sizes // 2))
    held = order[rank < quota[stratum[order]]]
    folds = np.full(n_groups, TRAIN, np.int8)
    folds[held] = np.arange(len(held)) % n_members
    return folds[groups]
