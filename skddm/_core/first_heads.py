"""The mixtures that an autoregressive bijection starts from."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from . import mixture
from .data import ABSENT, Rows, take
from .features import Warped
from .leaving_out import Own
from .mixture import Targets
from .warp import QUANTILE

if TYPE_CHECKING:
    from .autoregressive import Autoregressive


def first_heads(
    model: Autoregressive,
    warped: Warped,
    rows: Rows,
    memberships: Tensor,
    evenness: float,
) -> Tensor:
    """Start each column near its Gaussians, favouring the warps that fit it."""
    weights = memberships.sum(0)
    gaussians = model.gaussians
    slopes = gaussians.whitener.diagonal(dim1=2, dim2=3) / gaussians.spread[..., 0]
    slopes = slopes[..., model.contrasts.first]
    seen = weights.expand_as(rows.lower)
    if rows.roles is not None:
        seen = seen * (rows.roles != ABSENT)
    fit = (warped.slope.log() * seen).sum(2) / seen.sum(1).clamp(min=1e-12)
    fit += slopes.log().movedim(0, 2) @ (memberships.sum(1) / weights.sum())
    fit -= model.warps.optimism[..., 0]
    shortfall = (fit.amax(0) - fit).T[model.numeric]
    # Training revives a warp only if it starts with some weight, and with few
    # rows the start is all there is.
    n_rows = evenness * rows.size
    logits = -1.5 * ((20 + 2000 / n_rows) * shortfall).log1p()
    # A quantile warp that clearly trails adds only the noise of its slopes.
    logits[:, QUANTILE] -= (shortfall[:, QUANTILE] * n_rows / 8).clamp(max=1)
    heads = mixture.normal_heads(logits.cpu(), model.head_shape[2])
    return _refined(model, heads, rows, memberships, evenness)


def _left_out(
    model: Autoregressive, rows: Rows, memberships: Tensor, step: int
) -> tuple[Targets, Tensor]:
    """Return the numeric cells of every ``step``-th row as if new, and weights."""
    some = slice(None, None, step)
    rows, memberships = take(rows, some), memberships[:, some]
    own, labels = memberships.max(0)
    rows = rows._replace(labels=labels if model.n_classes > 1 else None)
    batch = model.prepare_warped(rows, model.warp(rows), torch.float32, Own(own))
    weights = memberships.sum(0).float().expand_as(rows.lower)
    weights = weights if batch.scored is None else weights * batch.scored
    return batch.targets, weights[model.numeric]


def _refined(
    model: Autoregressive,
    heads: Tensor,
    rows: Rows,
    memberships: Tensor,
    evenness: float,
) -> Tensor:
    """Correct the first heads, by too little for validation to see."""
    heads = heads.to(model.device, torch.float32)
    tied = np.flatnonzero(model.axes.tied[model.axes.n_categories == 0]).tolist()
    if tied:
        step = 1 + rows.size * len(tied) // 20_000
        cells, weights = _left_out(model, rows, memberships, step)
        cells = Targets._make(None if t is None else t[tied] for t in cells)
        heads[tied] = mixture.recentred(heads[tied], cells, evenness * weights[tied])
    if model.settings.get("stays_untrained"):
        step = 1 + rows.size * model.n_columns // 50_000
        cells, weights = _left_out(model, rows, memberships, step)
        heads = mixture.reweighed(heads, cells, evenness * weights)
    return heads
