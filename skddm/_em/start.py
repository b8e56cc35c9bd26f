"""The first responsibilities: guessed on a bounded sample, then extended."""

import math
from collections.abc import Callable

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

from .._core.data import spans
from .._engine.problem import Problem
from .clustering import divide_classes, guess_clusters
from .labelling import amend, guess_classes
from .labels import UNLABELLED, one_hot
from .merging import regroup
from .overlap import part_overlaps
from .pieces import refine
from .prevalence import with_likely_shares
from .sample import MAX_LABELS, choose_rows
from .views import MAX_DIMENSIONS, Views, coded_columns, dequantised, make_views

_MAX_ROWS = 6000
# The first guess takes memory in the square of the components.
_MAX_COMPONENTS = 500
# A round of Student-t EM takes rows x components x dimensions ** 2 products.
_MAX_PRODUCTS = 2e8
# Many labels make the vote better than trees can copy, so those two limits grow
# in step with the labels beyond this many, up to a number of rows x components.
_FEW_LABELS, _MAX_SHARES = 100, 600_000
_ROWS_PER_SECOND = 200
# A model of the labelled rows alone weighs the first number, plus the second times
# the vote's doubt and the root of the labels for each class.
_PILOT_WEIGHT, _DOUBT_WEIGHT = 0.2, 0.28
# A vote with less doubt than this needs no second opinion.
_LEAST_DOUBT = 0.005
_LEAST_LABELS_PER_CLASS = 5


def first_responsibilities(
    problem: Problem,
    codes: np.ndarray,
    owners: np.ndarray,
    pilot: Callable[[np.ndarray], np.ndarray | None],
    seconds: float,
) -> tuple[np.ndarray, float]:
    """Return each row's share in each component, and the guessed classes' error rate.

    ``codes`` are the rows' classes and ``owners`` the components'; without labels
    each component is a class. ``pilot`` gives some rows' log posterior by a deep
    model of the labelled ones, if time allows. The whole run has ``seconds``.
    """
    n_classes, random, free = owners.max() + 1, problem.random, codes == UNLABELLED
    if len(owners) == 1:
        return np.ones((len(codes), 1)), 0.0
    classes, n_labels = one_hot(codes, n_classes), np.count_nonzero(~free)
    if not free.any() and n_classes == len(owners):
        return classes, 0.0
    if len(owners) > _MAX_COMPONENTS:
        raise ValueError(
            f"DDMMixture finds at most {_MAX_COMPONENTS} components or classes among "
            f"unlabelled rows; got {len(owners)}."
        )
    size = _sample_size(problem, len(owners), n_labels * free.any(), seconds)
    rows, stakes = choose_rows(
        codes, problem.data.weights, problem.groups, size, random
    )
    values, kinds = problem.source.values(rows), problem.source.schema.n_categories
    placed = _placed(values, codes[rows])
    rows, stakes, values = (a[placed] for a in (rows, stakes, values))
    spread = dequantised(values, kinds, len(owners), labelled=not free.all())
    views = make_views(spread, kinds)
    shares, error = classes[rows], 0.0
    if free.all():
        shares = guess_clusters(views, spread, kinds, stakes, n_classes, random)
    elif free.any():
        coded = bool(coded_columns(spread, kinds).any())
        shares, error = _guess_from_labels(
            views, codes[rows], coded, lambda: pilot(rows), n_labels, random
        )
    pieces = shares[:, owners] * divide_classes(shares, owners, views.standard, random)
    pieces = _extend(problem, rows, values, pieces) + 1e-12
    guesses = pieces @ one_hot(owners, n_classes)
    classes[free] = guesses[free]
    return pieces * (classes / guesses)[:, owners], error


def _placed(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Mark the rows that have a cell, or that the start cannot do without.

    The others would pile up at the centre, and a label among them would bridge classes.
    """
    seen = ~np.isnan(values).all(axis=1)
    needed = (codes != UNLABELLED) & ~np.isin(codes, codes[seen])
    return seen | needed | (seen.sum() < 2)


def _guess_from_labels(
    views: Views,
    codes: np.ndarray,
    coded: bool,
    pilot: Callable[[], np.ndarray | None],
    n_labels: int,
    random: np.random.Generator,
) -> tuple[np.ndarray, float]:
    """Take a vote, and unless it is sure, mend it in turn by each other step."""
    n_classes = codes.max() + 1
    guess = guess_classes(views, codes, n_classes, random)
    if guess.doubt < _LEAST_DOUBT:
        return part_overlaps(views, codes, guess), guess.error
    shares, per_class = guess.shares, n_labels / n_classes
    if per_class >= _LEAST_LABELS_PER_CLASS and (opinion := pilot()) is not None:
        weight = _PILOT_WEIGHT + _DOUBT_WEIGHT * guess.doubt * math.sqrt(per_class)
        shares = amend(views, codes, shares, opinion, weight, random)
    # A piece would collapse onto a category, whether or not that tells the class.
    if not coded:
        shares = refine(views, codes, shares)
    shares = part_overlaps(views, codes, guess._replace(shares=shares))
    shares, error = regroup(views, guess._replace(shares=shares), coded, random)
    return with_likely_shares(shares, guess.trials, guess.vote), error


def _sample_size(
    problem: Problem, n_components: int, n_labels: int, seconds: float
) -> int:
    work = n_components * min(problem.shape.n_columns, MAX_DIMENSIONS) ** 2
    size = min(_MAX_ROWS, _MAX_PRODUCTS / work)
    grown = size * min(n_labels, MAX_LABELS) / _FEW_LABELS
    size = max(size, min(grown, _MAX_SHARES / n_components))
    return int(max(min(size, _ROWS_PER_SECOND * seconds), 300, 20 * n_components))


def _extend(
    problem: Problem, rows: np.ndarray, values: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """Give the rows outside the sample their shares, by trees: they take any cell."""
    everyone = np.empty((problem.shape.n_rows, shares.shape[1]))
    everyone[rows] = shares
    others = np.setdiff1d(np.arange(len(everyone)), rows, assume_unique=True)
    if not len(others):
        return everyone
    # Trees compute in float32, and are indifferent to a column's scale.
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    extent = np.where(high > low, high - low, 1.0)
    seed = problem.random.integers(2**31)
    # A least size of leaf would end a branch at the first random cut near an edge.
    forest = ExtraTreesRegressor(
        32, max_features=0.5, min_samples_split=4, random_state=seed
    ).fit((values - low) / extent, shares)
    for part in spans(len(others), max(1, 2**20 // values.shape[1])):
        cells = problem.source.values(others[part]).clip(low, high)
        everyone[others[part]] = np.where(
            np.isnan(cells).all(axis=1, keepdims=True),
            shares.mean(axis=0),
            forest.predict((cells - low) / extent),
        )
    return everyone
