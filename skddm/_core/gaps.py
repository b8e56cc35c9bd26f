"""Draw the absent cells of warped rows, so that moments can be taken."""

import torch
from torch import Tensor

from .data import ABSENT
from .seldom import redraw_seldom_seen

# How far correlations may shrink: they are divided by one more than these.
_RIDGES = (30.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.0)
# The sweeps that choose among those, and the most rows that they judge by.
_CHOOSING, _JUDGED_ROWS = (0, 2, 6, 14), 1000
# The columns that share one product with the whole table.
_BLOCK = 16


def fill_gaps(x: Tensor, roles: Tensor, memberships: Tensor) -> Tensor:
    """Fill absent cells by stochastic EM, one Gibbs sweep per estimate.

    ``memberships`` are the rows' weights in each class, as (classes, rows). Each class
    has its own mean, or its filled cells would lie among the other classes.

    Drawn cells would confirm any correlation that chance gave a few rows. So the
    shrinkage and the size of the draws follow left-out errors on observed cells.
    """
    absent, weights = roles == ABSENT, memberships.sum(0)
    blocks = absent.any(1).nonzero()[:, 0].split(_BLOCK)
    x, shares = (x * ~absent).contiguous(), weights / weights.sum()
    # One more row at the mean of all anchors a class that seldom shows a column.
    padded = memberships + shares * weights[weights > 0].median()
    averaging = padded / padded.sum(1, True)
    classes = memberships / weights.clamp(min=1e-300)
    leverages = (averaging * classes).sum(0)
    generator = torch.Generator().manual_seed(0)
    ridges: tuple[float, ...] = _RIDGES
    some = slice(None, None, 1 + x.shape[2] // _JUDGED_ROWS)
    floor = 0.02 * min(1.0, x.shape[1] / x.shape[2])
    cells, weighted = x.flatten(0, 1), torch.empty_like(x)
    for sweep in range(30 if x.shape[1] <= 100 else 3):
        means = cells @ averaging.T
        cells.addmm_(means, classes, alpha=-1)
        scatter, least = torch.mul(x, shares, out=weighted) @ x.mT, torch.inf
        judged = x[..., some], shares[some], leverages[some], ~absent[:, some]
        for ridge in _RIDGES if sweep in _CHOOSING else ridges:
            covariance = scatter / (1 + ridge)
            covariance.diagonal(0, 1, 2).mul_(1 + ridge).add_(floor)
            trial = torch.linalg.inv(covariance)
            errors = _left_out_errors(trial, ridge, *judged)
            if (loss := float(errors.log().sum())) > least:
                break
            least, ridges, precision, deviations = loss, (ridge,), trial, errors
        for block in blocks:
            _redraw(x, block, absent[block], precision, deviations, generator)
        cells.addmm_(means, classes)
    return redraw_seldom_seen(x, absent, classes, weights, generator)


def _redraw(
    x: Tensor,
    columns: Tensor,
    absent: Tensor,
    precision: Tensor,
    deviations: Tensor,
    generator: torch.Generator,
) -> None:
    """Draw the ``absent`` cells of some columns in place, each column in turn."""
    lines = precision[:, columns] / -precision.diagonal(0, 1, 2)[:, columns, None]
    moves = lines @ x
    for i, k in enumerate(columns.tolist()):
        count, noise = int(absent[i].sum()), torch.zeros_like(x[0, 0])
        draws = torch.randn(count, generator=generator, dtype=torch.float32)
        noise.masked_scatter_(absent[i], draws.to(x))
        # The product has not seen the moves of the earlier columns.
        moves[:, i] += (lines[:, i, None, columns[:i]] @ moves[:, :i])[:, 0]
        moves[:, i].mul_(absent[i]).addcmul_(deviations[:, k, None], noise)
    x.index_add_(1, columns, moves)


def _left_out_errors(
    precision: Tensor,
    ridge: float,
    x: Tensor,
    shares: Tensor,
    leverages: Tensor,
    observed: Tensor,
) -> Tensor:
    """Return the typical error of each column given the rest, as (warps, columns).

    ``shares`` are the rows' in the covariance, and ``leverages`` in their own means.
    """
    pulls, diagonal = precision @ x, precision.diagonal(0, 1, 2)
    errors = pulls / diagonal[..., None]
    distances = (pulls * x).sum(1, keepdim=True) - pulls * errors
    errors /= (1 - leverages - shares * distances / (1 + ridge)).clamp_(min=0.02)
    # One pseudo-row of the fitted variance serves a column that is seldom seen.
    counts = observed * shares / shares.mean()
    squares = (errors.square_() * counts).sum(2) + 1 / diagonal
    return (squares / (counts.sum(1) + 1)).sqrt_()
