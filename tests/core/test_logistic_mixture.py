import pytest
import torch
from torch.testing import assert_close

from skddm._core.mixture import Targets, log_likelihood, reweighed


def reference(heads, cells):
    logit, location, log_precision = heads.unbind(2)
    precision = log_precision.exp()
    below = ((cells.lower - location) * precision).sigmoid()
    if cells.upper is None:
        mass = below * (1 - below) * precision
    else:
        mass = ((cells.upper - location) * precision).sigmoid() - below
    weight = logit.exp() / logit.exp().sum((2, 3), keepdim=True)
    return (weight * mass * cells.log_slope.exp()).sum((2, 3)).log()


@pytest.mark.parametrize("intervals", [False, True])
def test_value_and_gradient_match_the_plain_formula(rng, intervals):
    heads = torch.tensor(rng.uniform(-1.4, 2, (2, 4, 3, 3, 2, 9)), requires_grad=True)
    lower, width, log_slope = torch.tensor(rng.normal(size=(3, 4, 3, 1, 9)))
    ends = (lower + width.exp(), width.exp()) if intervals else (None, None)
    cells, outer = (
        Targets(lower, *ends, log_slope),
        torch.tensor(rng.normal(size=(2, 4, 9))),
    )
    ours, plain = log_likelihood(heads, cells), reference(heads, cells)
    assert_close(ours, plain)
    assert_close(*(torch.autograd.grad(y, heads, outer)[0] for y in (ours, plain)))


def test_reweighing_finds_the_shares_that_drew_the_cells(rng):
    shares, centres = [0.7, 0.3, 0.0], torch.tensor([-3.0, 0.0, 3.0]).double()
    x = centres[rng.choice(3, 20_000, p=shares)] + torch.tensor(
        rng.logistic(size=20_000)
    )
    lower = (x - centres[:, None])[None, :, None]
    cells = Targets(lower, None, None, 0 * lower)
    heads = reweighed(x.new_zeros((1, 3, 3, 1)), cells, torch.ones_like(x)[None])
    assert_close(heads[0, 0, :, 0].softmax(0), x.new_tensor(shares), atol=0.02, rtol=0)
    assert not heads[:, 1:].any()
