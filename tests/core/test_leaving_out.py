import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from skddm._core import shrinkage
from skddm._core.data import ABSENT, GIVEN, SCORED
from skddm._core.gaussian import inverse_factor
from skddm._core.leaving_out import Own, leave_out


def test_leave_out_equals_refitting_without_the_row(rng):
    X = rng.normal(size=(30, 4)) @ rng.normal(size=(4, 4))
    centred = torch.tensor(X - X.mean(0)).T[None]
    whitener = inverse_factor(centred @ centred.mT / 30)
    share = torch.tensor(1 / 30, dtype=torch.float64)
    errors = leave_out(whitener @ centred, share, share, None)[0, 3] / whitener[0, 3, 3]
    design = np.c_[np.ones(30), X[:, :3]]
    coefficients = np.linalg.lstsq(design[1:], X[1:, 3])[0]
    assert_allclose(errors[0], X[0, 3] - design[0] @ coefficients)


@pytest.mark.parametrize("cycle", [[SCORED], [SCORED, GIVEN, SCORED, ABSENT]])
def test_a_row_is_left_out_of_its_rivals_too(cycle, rng, monkeypatch):
    monkeypatch.setattr(shrinkage, "_RIDGES", (1e-6,))
    monkeypatch.setattr(shrinkage, "_POOLED_SHARES", (10.0,))
    y = np.arange(90) % 3
    x = torch.tensor(rng.normal(size=(1, 40, 90)) + rng.normal(size=(40, 3))[:, y])
    memberships = torch.tensor(np.eye(3)[:, y])
    whole, rest = (
        shrinkage.fit_gaussians(
            x[..., k:], None, None, memberships[:, k:], torch.ones(90 - k)
        )
        for k in (0, 1)
    )
    roles = torch.tensor(cycle * (40 // len(cycle)))[:, None].expand(-1, 3)
    labels = torch.arange(3)

    def errors(gaussians, own=None):
        residual, slope = gaussians.residuals(x[..., [0] * 3], roles, labels, own)
        return (residual / slope)[0, roles[:, 0] == SCORED]

    left_out = errors(whole, Own.of_copies(memberships.T[:1], labels[None]))
    assert_allclose(left_out, errors(rest), atol=0.02)
    assert ((errors(whole) - errors(rest)).abs().amax(0) > 0.3).all()


def test_a_row_split_between_classes_keeps_moderate_residuals(rng):
    y = np.arange(60) % 3
    x = torch.tensor(rng.normal(size=(1, 20, 60)) * 10.0**-y)
    memberships = torch.tensor(np.eye(3)[:, y])
    memberships[:, :6] = 0.7 * memberships[:, :6] + 0.1
    gaussians = shrinkage.fit_gaussians(x, None, None, memberships, torch.ones(60))
    labels = torch.arange(3).expand(6, -1)
    copies = x[..., :6].repeat_interleave(3, 2), None, labels.flatten()
    plain = gaussians.residuals(*copies)[0]
    left_out = gaussians.residuals(*copies, Own.of_copies(memberships.T[:6], labels))[0]
    assert left_out.abs().max() < 200 * plain.abs().max()
