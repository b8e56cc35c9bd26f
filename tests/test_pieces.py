"""EM with several pieces a class mends guesses only where it models the rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skddm._em.pieces import refine
from skddm._em.views import coded_columns, make_views


def refined(X, y, random):
    """Return guesses of which a tenth are wrong, before and after, and the labels."""
    codes = np.where(np.arange(len(y)) < 30, y, -1)
    wrong = (random.random(len(y)) < 0.1) & (codes == -1)
    shares = np.where((y ^ wrong)[:, None] == [0, 1], 0.95, 0.05)
    views = make_views(X, np.zeros(X.shape[1], int))
    return shares, refine(views, codes, shares), codes


def test_classes_of_several_clusters_are_mended(rng):
    cluster, centres = rng.integers(12, size=900), 3 * rng.normal(size=(12, 8))
    X, y = centres[cluster] + rng.normal(size=(900, 8)), cluster % 2
    before, after, codes = refined(X, y, rng)
    assert np.mean(after.argmax(axis=1) != y) < np.mean(before.argmax(axis=1) != y) / 2
    assert_array_equal(after[codes != -1], before[codes != -1])
    assert_allclose(after.sum(axis=1), 1)


def test_sure_guesses_stand_where_the_clusters_outnumber_the_pieces(rng):
    cluster, centres = rng.integers(30, size=900), 10 * rng.normal(size=(30, 6))
    X, y = centres[cluster] + rng.normal(size=(900, 6)), cluster % 2
    codes = np.where(np.arange(900) < 100, y, -1)
    shares = np.where(y[:, None] == [0, 1], 0.99, 0.01)
    assert_array_equal(refine(make_views(X, np.zeros(6, int)), codes, shares), shares)


@pytest.mark.parametrize("kind", ["one within the other", "shared clusters"])
def test_guesses_stand_where_pieces_do_not_part_the_classes(rng, kind):
    y, X = rng.integers(2, size=900), rng.normal(size=(900, 4))
    if kind == "shared clusters":
        X += 5 * rng.normal(size=(3, 4))[rng.integers(3, size=900)] + y[:, None] / 2
    else:
        X *= 1 + y[:, None]
    before, after, _ = refined(X, y, rng)
    assert_array_equal(after, before)


def test_a_constant_category_is_none_that_a_piece_could_collapse_onto():
    values = np.array([[0, 0, 5, 1], [0, 1, 7, 2], [np.nan, 2, 7, 3]])
    coded = coded_columns(values, np.array([1, 3, 0, 0]))
    assert coded.tolist() == [False, True, True, False]
