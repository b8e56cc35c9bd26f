"""Unit-free coordinates of a sample of rows, in which distances make sense."""

import itertools
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import ndtri
from scipy.stats import rankdata
from sklearn.neighbors import NearestNeighbors
from sklearn.utils.extmath import randomized_svd

from .._core.data import ABSENT, as_tensor, isolated
from .._core.gaps import fill_gaps

MAX_DIMENSIONS = 64
_MAX_CATEGORIES = 16
# The share of a column that is clipped at each end, so that outliers set no scale.
_CLIPPED = 0.002
# Every category is a clean gap, whether or not it matters, so one view plays them down.
_FAINT = 0.3
# As its correlation with two other columns rises between these numbers, a category
# grows to the weight of a standardised number.
_LINKED, _FULL = (0.3, 0.6), 2**0.5
# Each indicator is compared with about this many others at most.
_COMPARED = 256
# A column is coarse if its deviation is under the first number of steps. Its commonest
# value aside, the second share of its rows must hold a value that occurs the third
# number of times.
_COARSE, _ON_LEVELS, _LEAST_TIES = 2.0, 0.8, 4
# With labels, a column is spread only if one value fills this share of its rows.
_DOMINANT = 0.45


class Views(NamedTuple):
    """The same rows with standardised columns, and with normal scores of ranks."""

    standard: np.ndarray
    ranked: np.ndarray


def make_views(values: np.ndarray, n_categories: np.ndarray) -> Views:
    """Turn values with categories and gaps into complete coordinates."""
    numbers, codes, faint = _parts(values, n_categories)
    return Views(
        _complete(np.hstack([_standardise(_clipped(numbers)), *faint])),
        _complete(np.hstack([_standardise(_normal_scores(numbers)), *codes])),
    )


def graininess(values: np.ndarray, n_categories: np.ndarray) -> float:
    """Return the variance of categories in the standard view, per dimension."""
    numbers, _, faint = _parts(values, n_categories)
    variances = [*np.nanvar(marks, axis=0) for marks in faint]
    return float(sum(variances) / max(len(variances) + numbers.shape[1], 1))


def _parts(
    values: np.ndarray, n_categories: np.ndarray
) -> tuple[np.ndarray, list[np.ndarray], list[np.ndarray]]:
    """Return the numbers, the indicators of categories, and those played down."""
    coded = coded_columns(values, n_categories)
    numbers = values[:, ~coded & ~np.isnan(values).all(axis=0)]
    codes = _without_repeats([_indicators(column) for column in values.T[coded]])
    faint = [_played_down(np.hstack(codes))] if numbers.size and codes else codes
    return numbers, codes, faint


def coded_columns(values: np.ndarray, n_categories: np.ndarray) -> np.ndarray:
    """Mark the categories that vary. A flag is one, even if a number stores it."""
    levels = np.array([len(_seen(column)[0]) for column in values.T])
    return np.where(n_categories > 0, levels >= 2, levels == 2)


def dequantised(
    values: np.ndarray, n_categories: np.ndarray, n_components: int, labelled: bool
) -> np.ndarray:
    """Spread the values of coarse columns, such as small counts, over their steps.

    Otherwise each value is a cluster of no width, which outdoes any real one.
    """
    if len(np.unique(values, axis=0)) <= 2 * n_components:
        # So few distinct rows are themselves the clusters.
        return values
    values, random = values.copy(), np.random.default_rng(0)
    for column in (values[:, k] for k in np.flatnonzero(n_categories == 0)):
        seen, counts = _seen(column)
        if len(seen) <= 2 or (labelled and counts.max() < _DOMINANT * counts.sum()):
            continue
        # A stray value, such as an imputed mean, says nothing of the step.
        levels, rest = seen[counts >= _LEAST_TIES], np.sort(counts)[:-1]
        if np.average(rest >= _LEAST_TIES, weights=rest) < _ON_LEVELS:
            continue
        step = np.diff(levels).min()
        if np.nanstd((column - seen[0]) / step) < _COARSE:
            column += step * random.uniform(-0.5, 0.5, len(column))
    return values


def _without_repeats(codes: list[np.ndarray]) -> list[np.ndarray]:
    """Drop flags that earlier ones fix, such as the last of some one-hot columns.

    The direction that they leave empty would make their levels the likeliest clusters.
    """
    flags = [k for k, marks in enumerate(codes) if marks.shape[1] == 2]
    # Among few rows, chance fixes some.
    if not flags or len(codes[0]) < 2 * len(flags):
        return codes
    columns = np.nan_to_num(np.column_stack([codes[k][:, 0] for k in flags]))
    fixed = set(np.compress(abs(np.linalg.qr(columns, "r").diagonal()) < 1e-8, flags))
    return [marks for k, marks in enumerate(codes) if k not in fixed]


def _played_down(marks: np.ndarray) -> np.ndarray:
    """Shrink indicators, unless they go together as those of real clusters do.

    Copies and one-hot columns go together too, but leave some combination unused.
    """
    filled = _standardise(np.nan_to_num(marks))
    some = slice(None, None, 1 + marks.shape[1] // _COMPARED)
    links = np.abs(filled.T @ filled[:, some]) / len(marks)
    sides = [(marks > 0).astype(float), (marks < 0).astype(float)]
    for one, other in itertools.product(sides, sides):
        links *= one.T @ other[:, some] > 0
    # A flag has two indicators, so the third strongest link is to a second column.
    second = np.sort(np.pad(links, ((0, 0), (3, 0))))[:, -3]
    return marks * np.interp(second, _LINKED, (_FAINT, _FULL))


def _seen(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.unique(column[~np.isnan(column)], return_counts=True)


def _clipped(numbers: np.ndarray) -> np.ndarray:
    if not numbers.size:
        return numbers
    low = np.nanquantile(numbers, _CLIPPED, axis=0, method="higher")
    high = np.nanquantile(numbers, 1 - _CLIPPED, axis=0, method="lower")
    return np.where(low < high, numbers.clip(low, high), numbers)


def _normal_scores(numbers: np.ndarray) -> np.ndarray:
    if not numbers.size:
        return numbers
    ranks = rankdata(numbers, axis=0, nan_policy="omit")
    return ndtri(ranks / (np.isfinite(numbers).sum(axis=0) + 1))


def _standardise(numbers: np.ndarray) -> np.ndarray:
    # The median leaves a constant column at exactly zero.
    shifted = numbers - np.nanmedian(numbers, axis=0) if numbers.size else numbers
    shifted /= _or_one(np.nanmax(np.abs(shifted), axis=0))
    return (shifted - np.nanmean(shifted, axis=0)) / _or_one(np.nanstd(shifted, axis=0))


def _or_one(scales: np.ndarray) -> np.ndarray:
    return np.where(scales > 0, scales, 1.0)


def _indicators(codes: np.ndarray) -> np.ndarray:
    """Two categories lie as far apart as two draws of a standardised number."""
    seen, counts = _seen(codes)
    common = seen[np.argsort(-counts, kind="stable")[:_MAX_CATEGORIES]]
    marks = np.where(np.isnan(codes)[:, None], np.nan, codes[:, None] == common)
    return marks - np.nanmean(marks, axis=0) if len(seen) else marks


def _complete(points: np.ndarray) -> np.ndarray:
    """Drop constant columns, fill gaps, and keep the main directions of many."""
    points = points[:, np.nanmax(np.abs(points), axis=0) > 0]
    if not points.size:
        return np.zeros((len(points), 1))
    if np.isnan(points).any():
        points = _filled(points)
    if points.shape[1] > MAX_DIMENSIONS:
        left, sizes, _ = randomized_svd(points, MAX_DIMENSIONS, random_state=0)
        points = left * sizes
    return points


def _filled(points: np.ndarray) -> np.ndarray:
    cpu = torch.device("cpu")
    with isolated(cpu):
        cells = as_tensor(points.T, cpu)
        weights = cells.new_ones((1, len(points)))
        filled = fill_gaps(cells.nan_to_num()[None], cells.isnan() * ABSENT, weights)
    return filled[0].T.numpy()


def whitened(points: np.ndarray, differences: np.ndarray, ridge: float) -> np.ndarray:
    """Shrink the directions in which ``differences`` are large."""
    scatter = differences.T @ differences
    variances, directions = np.linalg.eigh(scatter)
    variances /= variances.mean() or 1.0
    return points @ directions / np.sqrt(variances + ridge)


def locally_whitened(points: np.ndarray) -> np.ndarray:
    """Shrink the directions in which neighbours differ, which are mostly noise."""
    search = NearestNeighbors(n_neighbors=min(5, len(points) - 1), algorithm="brute")
    neighbours = search.fit(points).kneighbors(return_distance=False)
    steps = points[neighbours] - points[:, None]
    return whitened(points, steps.reshape(-1, points.shape[1]), 0.02)
