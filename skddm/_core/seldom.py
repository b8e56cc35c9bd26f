"""Draw the gaps of a column that is seldom seen, by regression on its own rows.

A step of EM learns only the observed share of a column's relations, since the drawn
cells repeat the last estimate. A column that is mostly gaps would stay unrelated.
"""

import torch
from torch import Tensor

from .gaussian import inverse_factor

# A column is seldom seen if this share of the weight holds it, or less.
_SHARE = 0.3
# Two columns shun each other if chance would join them this many times as often.
_APART = 10
# The ridges to try, each as a number of rows for each predictor.
_RIDGES = torch.logspace(-5, 2.5, 16, dtype=torch.float64)
_LEAST_ROWS, _MOST_ROWS = 5, 5000
# The least often seen columns are taken, up to this many multiplications for a warp.
_WORK = 2**33


def redraw_seldom_seen(
    x: Tensor,
    absent: Tensor,
    classes: Tensor,
    weights: Tensor,
    generator: torch.Generator,
) -> Tensor:
    """Mend filled rows of (warps, columns, rows), the more often seen columns first.

    Each is regressed on the classes and on the columns before it. Its draws keep their
    standardised residuals, and so what EM learned from the columns after it. But what
    EM holds of two columns that never meet is arbitrary, so those get new noise.
    """
    seen = ~absent & (weights > 0)
    shares, size = seen.to(x) @ weights / weights.sum(), len(classes) + len(seen)
    counts, apart = seen.sum(1), _kept_apart(seen)
    wanted = ((shares <= _SHARE) | apart) & (counts >= _LEAST_ROWS)
    order = (wanted.to(x) - shares).argsort(stable=True)
    places = wanted[order].nonzero()[:, 0]
    work = size**2 * (size + counts[order[places]].clamp(max=_MOST_ROWS))
    if not len(places := places[work.flip(0).cumsum(0).flip(0) <= _WORK]):
        return x
    first = len(classes)
    table = torch.cat([classes.expand(len(x), -1, -1), x[:, order]], 1)
    noise = _residuals(table, weights / weights.sum(), first + places)
    fresh = torch.randn(noise.shape[1:], generator=generator, dtype=torch.float32)
    noise = fresh.to(x).where(apart[order[places], None], noise)
    for place, residual in zip(places.tolist(), noise.unbind(1), strict=True):
        k, before = order[place], table[:, : first + place]
        rows = seen[k].nonzero()[:, 0]
        rows = rows[:: 1 + len(rows) // _MOST_ROWS]
        slopes, level, error = _regress(before[..., rows], x[:, k, rows], weights[rows])
        drawn = (slopes @ before)[:, 0] + level + error * residual
        table[:, first + place] = drawn.where(absent[k], x[:, k])
    return table[:, first + order.argsort()]


def _kept_apart(seen: Tensor) -> Tensor:
    """Mark the columns that shun another, as those of two stacked tables do."""
    cells = seen.float()
    by_chance = cells.sum(1, keepdim=True) * cells.mean(1)
    return (_APART * (1 + cells @ cells.T) < by_chance).any(1)


def _residuals(table: Tensor, shares: Tensor, places: Tensor) -> Tensor:
    """Standardise some columns, each given those before it."""
    scatter = (table * shares) @ table.mT
    scatter.diagonal(0, 1, 2).mul_(1 + 1e-6).add_(1e-6)
    residuals = inverse_factor(scatter)[:, places] @ table
    # With more columns than rows, that ridge leaves them too small.
    return residuals / (residuals.square() @ shares[:, None]).sqrt_().clamp_(min=1e-9)


def _regress(x: Tensor, y: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return each warp's slopes, level and left-out error, under its best ridge."""
    shares = weights / weights.sum()
    centre, mean = x @ shares[:, None], y @ shares[:, None]
    x, y = x - centre, y - mean
    variances, axes = torch.linalg.eigh((x * shares) @ x.mT)
    along = axes.mT @ x
    ridges = _RIDGES.to(x) * x.shape[1] * (shares @ shares)
    inverses = 1 / (variances.clamp(min=0)[:, None] + ridges[:, None])
    slopes = inverses * (along @ (y * shares)[..., None]).mT
    leverages = shares * (1 + inverses @ along.square())
    errors = (y[:, None] - slopes @ along) / (1 - leverages).clamp_(min=1e-9)
    loss, best = (errors.square() @ shares).min(1)
    # A handful of rows can fit by chance, even when left out in turn.
    loss += (shares @ shares) ** 2
    slopes = slopes[torch.arange(len(x)), best, None] @ axes.mT
    return slopes, mean - (slopes @ centre)[:, 0], loss.sqrt()[:, None]
