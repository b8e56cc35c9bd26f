"""A step reads no value back, so on an accelerator it never waits for the device."""

import numpy as np
import pytest
import torch

from skddm import DDMClassifier
from skddm._core.batches import Batches, Block, Contest
from skddm._core.objective import objective
from skddm._core.optimizer import Soap
from skddm._engine.problem import Problem


def without_values(x):
    """Move tensors to the meta device, where reading one is an error."""
    return x.to("meta") if isinstance(x, torch.Tensor) else x


@pytest.mark.parametrize(
    "parameters",
    [{}, {"width": 3}, {"image_shape": (2, 3)}, {"bijection": "dense"}],
    ids=str,
)
def test_a_step_needs_no_values(rng, parameters):
    X, y = rng.poisson(4, (60, 6)), rng.integers(3, size=60)
    problem = Problem(DDMClassifier(**parameters), X)
    model = problem.start(y, 3).bijection
    data = problem.data._replace(labels=y, foreign=np.ones(60))
    batch, folds, contest = Batches(model, data, 0).draw(8, 0.5 * model.conditions)
    block = Block(
        batch._make(map(without_values, batch)),
        without_values(folds),
        Contest._make(map(without_values, contest)),
    )
    model = type(model)(model.settings, model.arrays, torch.device("meta"))
    optimizer = Soap(model.parameters(torch.float32), model.masks(), 0.02)
    for _ in range(2):
        scores = objective(model, optimizer.parameters, block)
        optimizer.step(-scores.sum(), 0.01)
    assert scores.shape == (model.n_members, 8)
    assert optimizer.flat.is_meta
