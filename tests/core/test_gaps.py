"""The Gaussians of classes whose rows have gaps, against the true moments."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from skddm._core.data import ABSENT, SCORED
from skddm._core.shrinkage import fit_gaussians

MEANS = np.array([[-1.0, -1.0, 1.0], [1.0, 1.0, -1.0]])
COVARIANCE = 0.04 * np.array([[1, -0.6, 0], [-0.6, 1, 0], [0, 0, 1]])


def fitted(rng, hide):
    y = np.arange(1000) % 2
    x = (MEANS[y] + rng.multivariate_normal([0, 0, 0], COVARIANCE, 1000)).T
    absent = np.broadcast_to(hide(y), x.shape)
    memberships = np.where(absent.all(0), 0.5, np.eye(2)[y].T)
    roles = np.where(absent, ABSENT, SCORED)
    cells, roles, memberships = map(torch.tensor, (x[None], roles, memberships))
    return fit_gaussians(cells, None, roles, memberships)


@pytest.mark.parametrize("shape", [(3, 1000), (1000,)], ids=["cells", "rows"])
def test_gaps_do_not_draw_the_classes_together(shape, rng):
    gaussians = fitted(rng, lambda _: rng.random(shape) < 0.4)
    assert_allclose(gaussians.mean[:, 0, :, 0], MEANS, atol=0.05)
    assert_allclose(gaussians.covariance[:, 0], [COVARIANCE] * 2, atol=0.012)


def test_a_class_that_never_shows_a_column_stays_near_the_others_in_it(rng):
    gaussians = fitted(rng, lambda y: np.outer([0, 0, 1], y) == 1)
    assert_allclose(gaussians.mean[:, 0, 2, 0], 1, atol=0.5)
