"""Unit-free coordinates of a sample of rows, in which distances make sense."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.special import ndtri
from scipy.stats import rankdata
from sklearn.neighbors import NearestNeighbors
from sklearn.utils.extmath import randomized_svd

from .._core.data import ABSENT, as_tensor, isolated
from .._core.shrinkage import fill_gaps

MAX_DIMENSIONS = 64
_MAX_CATEGORIES = 16
# The share of a column that is clipped at each end, so that outliers set no scale.
_CLIPPED = 0.002
# Every category is a clean gap, whether or not it matters, so one view plays them down.
_FAINT = 0.3
# A column is coarse if its deviation is under the first number of steps, and its
# values occur the second number of times on average.
_COARSE, _LEAST_TIES = 2.0, 4
# Labels hold a guess in place, so noise pays only where one value has this share.
_DOMINANT = 0.45


class Views(NamedTuple):
    """The same rows with standardised columns, and with normal scores of ranks."""

    standard: np.ndarray
    ranked: np.ndarray


def make_views(values: np.ndarray, n_categories: np.ndarray) -> Views:
    """Turn values with categories and gaps into complete coordinates."""
    counts = np.array([len(_seen(column)[0]) for column in values.T])
    # A flag is a category, whether it is stored as a boolean or as a number.
    coded = (n_categories > 0) | (counts == 2)
    numbers = values[:, ~coded & (counts > 0)]
    codes = [_indicators(column) for column in values.T[coded]]
    faint = [_FAINT * marks for marks in codes] if numbers.size else codes
    return Views(
        _complete(np.hstack([_standardise(_clipped(numbers)), *faint])),
        _complete(np.hstack([_standardise(_normal_scores(numbers)), *codes])),
    )


def dequantised(
    values: np.ndarray, n_categories: np.ndarray, labelled: bool
) -> np.ndarray:
    """Spread the values of coarse columns, such as small counts, over their steps.

    Otherwise each value is a cluster of no width, which outdoes any real one.
    """
    values, random = values.copy(), np.random.default_rng(0)
    for column in (values[:, k] for k in np.flatnonzero(n_categories == 0)):
        seen, counts = _seen(column)
        tied = 2 < len(seen) <= counts.sum() / _LEAST_TIES
        if not tied or (labelled and counts.max() < _DOMINANT * counts.sum()):
            continue
        step = np.diff(seen).min()
        if np.nanstd((column - seen[0]) / step) < _COARSE:
            column += step * random.uniform(-0.5, 0.5, len(column))
    return values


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
        weights = cells.new_ones(len(points))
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
