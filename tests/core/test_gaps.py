"""The Gaussians of classes whose rows have gaps, against the true moments."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from skddm._core.data import ABSENT, SCORED
from skddm._core.shrinkage import fit_gaussians

MEANS = np.array([[-1.0, -1.0, 1.0], [1.0, 1.0, -1.0]])
COVARIANCE = 0.04 * np.array([[1, -0.6, 0], [-0.6, 1, 0], [0, 0, 1]])


def fitted(x, absent, memberships):
    arrays = x[None], np.where(absent, ABSENT, SCORED), memberships
    cells, roles, memberships = map(torch.tensor, arrays)
    return fit_gaussians(cells, None, roles, memberships, torch.ones(x.shape[1]))


@pytest.mark.parametrize("shape", [(3, 1000), (1000,)], ids=["cells", "rows"])
def test_gaps_do_not_draw_the_classes_together(shape, rng):
    y = np.arange(1000) % 2
    x = (MEANS[y] + rng.multivariate_normal([0, 0, 0], COVARIANCE, 1000)).T
    absent = np.broadcast_to(rng.random(shape) < 0.4, x.shape)
    gaussians = fitted(x, absent, np.where(absent.all(0), 0.5, np.eye(2)[y].T))
    assert_allclose(gaussians.mean[:, 0, :, 0], MEANS, atol=0.05)
    assert_allclose(gaussians.covariance[:, 0], [COVARIANCE] * 2, atol=0.012)


def test_a_small_class_does_not_wander_in_columns_that_it_never_shows(rng):
    y = (np.arange(300) < 3).astype(int)
    absent = np.outer(np.arange(30) > 0, y) == 1
    gaussians = fitted(rng.normal(size=(30, 300)), absent, np.eye(2)[y].T)
    assert gaussians.mean[1, 0, 1:].std() < 1.2
