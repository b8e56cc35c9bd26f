import numpy as np
import torch
from numpy.testing import assert_allclose
from scipy import differentiate, stats
from torch.nn.functional import logsigmoid

from skddm import DDMDensity
from skddm._core.data import Rows
from skddm._core.network import MaskedNetwork


def fitted(rng):
    X = rng.normal(size=(500, 3))
    X[:, 1:] += np.c_[X[:, 0] ** 2, np.sin(2 * X[:, 1])] * 2
    return X, DDMDensity(max_clusters=0, device="cpu", random_state=0).fit(X)


def test_the_log_determinant_is_autograds(rng):
    bijection = fitted(rng)[1]._model.bijection
    for row in torch.tensor(rng.normal(size=(4, 3)) * [[1], [1], [2], [20]]):

        def logits(x):
            return bijection.to_logits(Rows(x[:, None]), torch.float64)[:, 0]

        jacobian, z = torch.autograd.functional.jacobian(logits, row), logits(row)
        assert not jacobian.triu(1).any()
        assert jacobian.tril(-1).any()
        expected = (logsigmoid(z) + logsigmoid(-z)).sum() + jacobian.slogdet()[1]
        terms = bijection.terms(Rows(row[:, None]), torch.float64)
        assert_allclose(terms.sum(), expected, rtol=1e-8)


def test_skipping_masked_blocks_changes_no_output():
    columns = np.arange(9)
    network = MaskedNetwork(
        9, {"x": (columns + 1).repeat(7)}, {"y": columns.repeat(27)}, 96, 2
    )
    generator = torch.Generator().manual_seed(0)
    parameters = {
        name: torch.randn(p.shape, generator=generator, dtype=torch.float64) / 9
        for name, p in network.initial(generator).items()
    }
    for name, mask in network.masks().items():
        parameters[name] *= mask
    x = torch.randn((63, 2000), generator=generator, dtype=torch.float64)
    whole = network(parameters, {"x": x})["y"]
    for rows in (2000, 3):
        with torch.no_grad():
            part = network(parameters, {"x": x[:, :rows]})["y"]
        torch.testing.assert_close(part, whole[..., :rows])


def test_scores_are_the_change_of_variables_of_transform(rng):
    X, model = fitted(rng)
    for row in X[:3] + 0.0123:

        def latents(x):
            return model.transform(x.reshape(3, -1).T).T.reshape(x.shape)

        jacobian = differentiate.jacobian(latents, row, initial_step=1e-5, maxiter=1).df
        expected = (
            stats.norm.logpdf(latents(row)).sum() + np.linalg.slogdet(jacobian)[1]
        )
        assert_allclose(model.score_samples([row]), expected, atol=1e-5)
