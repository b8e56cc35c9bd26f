"""Give each member its own validation rows, with copies of a row kept together."""

import numpy as np

from .._core.batches import TRAIN

_MODE = 10
# A class needs 19 held-out rows before a p-value can reach 0.05.
_LEAST_HELD = 25


def column_hashes(values: np.ndarray) -> np.ndarray:
    """Hash each cell, so that the sum over a row identifies the row."""
    bits = np.where(np.isnan(values), np.inf, values + 0.0).view(np.uint64)
    salt = np.random.default_rng(0).integers(
        2**64, size=values.shape[1], dtype=np.uint64
    )
    return _scramble(bits + salt)


def group_copies(
    exact: np.ndarray, rounded: np.ndarray, chance: bool, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Number the groups of rows that are held out together, and draw a key for each.

    Keys follow from the ``rounded`` hashes, so a row keeps its fold when units
    change, and almost always when other rows come and go.
    """
    _, first, group, counts = np.unique(exact, True, True, True)
    # A row far more common than the others is a mode, which training must see.
    apart = chance | (counts >= _MODE * np.median(counts))[group]
    position = np.arange(len(exact))
    first, groups = np.unique(np.where(apart, position, first[group]), False, True)
    salt = np.uint64(seed)
    return groups, _scramble(rounded + (position * apart).astype(np.uint64) + salt)[
        first
    ]


def _scramble(bits: np.ndarray) -> np.ndarray:
    for shift in (32, 29):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(0x9E3779B97F4A7C15)
    return bits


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
    keys: np.ndarray,
    strata: np.ndarray | None,
    n_members: int,
    fraction: float,
) -> np.ndarray:
    """Return each row's fold. A member trains on at least half of every stratum.

    Folds are disjoint, so each holds at most ``1 / n_members`` of the groups.
    """
    n_groups = len(keys)
    stratum = np.zeros(n_groups, int)
    if strata is not None:
        stratum[groups] = np.unique(strata, return_inverse=True)[1]
    order = np.lexsort((keys, stratum))
    sizes = np.bincount(stratum)
    rank = np.arange(n_groups) - (sizes.cumsum() - sizes)[stratum[order]]
    # Rounding up lets a small class be held out; a lone row always trains.
    quota = np.ceil(sizes * fraction * n_members)
    if strata is not None and fraction:
        quota = np.maximum(quota, min(_LEAST_HELD, 10 * n_members))
    quota = np.minimum(quota, sizes)
    quota = np.minimum(quota, n_members * (sizes // 2))
    held = rank < quota[stratum[order]]
    layer = stratum[order[held]]
    # Each fold is a run of keys, which moves little when rows are added.
    member = (rank[held] * n_members // quota[layer] + layer) % n_members
    folds = np.full(n_groups, TRAIN, np.int8)
    folds[order[held]] = member
    return folds[groups]
