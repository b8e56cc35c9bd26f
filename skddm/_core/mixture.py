"""Logistic mixtures over the standardised residuals of every warp.

``heads`` has shape (members, columns, 3, warps, components, rows): the logit,
location and log precision of each component. Cell tensors have shape
(columns, warps, 1, rows). Under one member they may begin with a dimension of classes,
which the log likelihood then has in place of the members.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from .data import FEW_ROWS

# Components lighter than this are raised to it, which keeps denormals out.
_LOG_FLOOR = -30.0
# A wider component than this gains no likelihood, and draws wild values.
_LOG_PRECISION = (-1.5, 9.0)
#: The furthest that `shifted_log_likelihood` can move a logit.
MAX_SHIFT = 20.0
_COMPONENTS = (2, 3)
_EM_STEPS, _PRIOR_ROWS = 100, 5.0
_LOG2_E = math.log2(math.e)


class Targets(NamedTuple):
    """Cells as residuals. A point is an interval of negligible width.

    ``upper`` and ``width`` are None if all cells are points. ``log_slope`` turns
    the density or probability of a residual into that of the cell.
    """

    lower: Tensor
    upper: Tensor | None
    width: Tensor | None
    log_slope: Tensor


def _exp(x: Tensor) -> Tensor:
    # exp2 is vectorised on more processors than exp.
    return (x * _LOG2_E).exp2_()


def unpack(heads: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    logit, location, log_precision = heads.unbind(2)
    return logit, location, log_precision.clamp(*_LOG_PRECISION)


def log_likelihood(heads: Tensor, cells: Targets) -> Tensor:
    """Return the log density or probability, of shape (members, columns, rows)."""
    if cells.lower.shape[-1] < min(FEW_ROWS, heads.shape[1]):
        # Columns and rows are alike here, so the longer can be last.
        turned = (t if t is None else t.transpose(-4, -1).contiguous() for t in cells)
        heads = heads.transpose(1, 5).contiguous()
        return _LogLikelihood.apply(heads, Targets._make(turned)).mT
    return _LogLikelihood.apply(heads, cells)


class _LogLikelihood(torch.autograd.Function):
    """Training spends most of its time here, so the gradient is in closed form.

    With ``a`` and ``b`` the standardised ends of an interval, a component gives
    it ``sigmoid(a) sigmoid(-b) (1 - exp(b - a))``. In logarithms,
    ``log sigmoid(t) = min(t, 0) + log sigmoid(|t|)`` never overflows.
    """

    @staticmethod
    def forward(ctx: Any, heads: Tensor, cells: Targets) -> Tensor:
        logit, location, log_precision = unpack(heads)
        precision = _exp(log_precision)
        b = (cells.lower - location).mul_(precision)
        if cells.upper is None or cells.width is None:
            a, gap = b, None
            size = b.abs() if ctx.needs_input_grad[0] else b.abs_()
            factor = size.sigmoid().square_().mul_(precision)
            exponent = torch.sub(logit, size, out=size)
        else:
            a, gap = (cells.upper - location).mul_(precision), cells.width * precision
            factor = gap.clamp_(max=30).neg().expm1_().neg_()
            factor.mul_(a.abs().sigmoid_()).mul_(b.abs().sigmoid_())
            exponent = a.clamp(max=0).sub_(b.clamp(min=0)).add_(logit)
        joint, peak = _exp_below_peak(exponent.add_(cells.log_slope), out=exponent)
        prior, shift = _exp_below_peak(logit)
        evidence = joint.mul_(factor).sum(_COMPONENTS, keepdim=True)
        total = prior.sum(_COMPONENTS, keepdim=True)
        ctx.parts = joint, evidence, prior, total, a, b, gap, precision, log_precision
        return (evidence / total).log_().add_(peak).sub_(shift)[:, :, 0, 0]

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor, None]:
        joint, evidence, prior, total, a, b, gap, precision, log_precision = ctx.parts
        outer = outer[:, :, None, None]
        posterior = joint.mul_(outer / evidence)
        result = joint.new_empty((*joint.shape[:2], 3, *joint.shape[2:]))
        logit, location, scale = result.unbind(2)
        torch.addcmul(posterior, prior, outer / total, value=-1, out=logit)
        below = b.clamp(-30, 30).sigmoid_()
        if gap is None:
            pull = below.mul_(2).sub_(1)
            stretch = b.mul_(pull).neg_().add_(1)
        else:
            above = a.clamp(-30, 30).neg_().sigmoid_()
            pull = below - above
            stretch = (gap / gap.expm1()).addcmul_(a.clamp_(max=30), above)
            stretch.addcmul_(b.clamp_(min=-30), below, value=-1)
        torch.mul(pull.mul_(precision), posterior, out=location)
        # At a limit of the precision, only a gradient that leads back counts.
        low, high = ((limit - log_precision).mul_(1e6) for limit in _LOG_PRECISION)
        torch.mul(stretch.clamp_(low, high), posterior, out=scale)
        return result, None


def _exp_below_peak(x: Tensor, out: Tensor | None = None) -> tuple[Tensor, Tensor]:
    peak = x.amax(_COMPONENTS, keepdim=True)
    below = torch.sub(x, peak, out=out)
    return below.clamp_(min=_LOG_FLOOR).mul_(_LOG2_E).exp2_(), peak


def log_tails(heads: Tensor, cells: Targets) -> tuple[Tensor, Tensor]:
    """Return the log mass below and above the middle of each cell, over members."""
    logit, location, log_precision = unpack(heads)
    weight = logit - logit.logsumexp(_COMPONENTS, keepdim=True)
    ends = [cells.lower] if cells.upper is None else [cells.lower, cells.upper]
    z = torch.cat([(end - location) * _exp(log_precision) for end in ends])
    weight = weight.repeat(len(ends), 1, 1, 1, 1) - math.log(len(z))
    below = logsigmoid(z).add_(weight)
    above = logsigmoid(-z).add_(weight)
    return below.logsumexp((0, 2, 3)), above.logsumexp((0, 2, 3))


def choose(logits: Tensor, uniform: Tensor) -> Tensor:
    """Draw an index for each row from logits of shape (options, rows)."""
    mass = (logits - logits.amax(0)).clamp_(min=_LOG_FLOOR).mul_(_LOG2_E).exp2_()
    ones = torch.ones(len(mass), len(mass)).to(mass).tril_()
    below = ones @ mass
    return below[:-1].lt_(uniform * below[-1]).sum(0).long()


def draw(heads: Tensor, uniform: Tensor, level: Tensor) -> tuple[Tensor, Tensor]:
    """Draw a residual and its warp from heads of shape (3, warps, components, rows).

    ``uniform`` picks the component and ``level`` its quantile.
    """
    flat = heads.flatten(1, 2)
    component = choose(flat[0], uniform)
    location, log_precision = flat[1:].gather(1, component.expand(2, 1, -1))[:, 0]
    noise = level.logit(1e-16) * _exp(-log_precision.clamp(*_LOG_PRECISION))
    return location + noise, component // heads.shape[2]


def normal_heads(logits: Tensor, n_components: int) -> Tensor:
    """Return heads near a standard normal, given logits of (columns, warps)."""
    levels = (torch.arange(n_components, dtype=logits.dtype) + 0.5) / n_components
    # These constants about minimise the divergence from the normal.
    offsets = (0.85 if n_components == 2 else 1.0) * torch.special.ndtri(levels)
    shares = (-2.4 / n_components * offsets.square()).log_softmax(0)
    variance = (1 - shares.exp() @ offsets.square()) * 3 / math.pi**2
    logits = logits[..., None] + shares + math.log(n_components)
    parts = torch.broadcast_tensors(logits, offsets, -variance.log() / 2)
    return torch.stack(parts, dim=1)


def _moved(heads: Tensor, shift: Tensor, log_scale: Tensor) -> Tensor:
    logit, location, log_precision = heads.unbind(1)
    moved = location * log_scale.exp() + shift
    return torch.stack([logit, moved, log_precision - log_scale], dim=1)


def recentred(heads: Tensor, cells: Targets, weights: Tensor) -> Tensor:
    """Shift and scale each column's heads, of (columns, 3, warps, components).

    The moments of intervals' middles miss those of the mass in them. This takes
    the posterior mean over a grid of small corrections, given ``weights`` of
    shape (columns, rows).
    """
    steps = torch.arange(-3, 4).to(heads) / 10
    grid = torch.cartesian_prod(steps[1:-1], steps)
    fits = [
        (
            log_likelihood(
                _moved(heads, *move)[None, ..., None].expand(
                    -1, -1, -1, -1, -1, weights.shape[1]
                ),
                cells,
            )[0]
            * weights
        ).sum(1)
        for move in grid
    ]
    posterior = (torch.stack(fits) - 20 * grid.square().sum(1, True)).softmax(0)
    return _moved(heads, *(grid.T @ posterior)[..., None, None])


def reweighed(heads: Tensor, cells: Targets, weights: Tensor) -> Tensor:
    """Fit the shares of each column's warps by EM. Shapes are as in `recentred`."""
    # Each warp as a column of its own.
    alone = heads.transpose(1, 2).flatten(0, 1)[None, :, :, None, :, None]
    cells = Targets._make(t if t is None else t.flatten(0, 1)[:, None] for t in cells)
    fits = log_likelihood(alone, cells)[0].unflatten(0, (len(heads), -1)).softmax(1)
    first = heads[:, 0].logsumexp(2, keepdim=True).log_softmax(1)
    shares, weights = first.exp(), weights[..., None]
    for _ in range(_EM_STEPS):
        counts = shares * ((fits / (shares.mT @ fits)) @ weights)
        shares = counts + _PRIOR_ROWS * first.exp()
        shares /= shares.sum(1, keepdim=True)
    logit, *others = heads.unbind(1)
    return torch.stack([logit + shares.log() - first, *others], 1)


def shifted_log_likelihood(heads: Tensor, cells: Targets, shifts: Tensor) -> Tensor:
    """Return `log_likelihood` of one column, under many shifts of the logits.

    ``shifts`` has shape (groups, shifts, components, rows of a group), and the
    result has that shape less the components.
    """
    n_warps, n_components = heads.shape[3:5]
    # Each component as a mixture of its own.
    alone = heads[0, 0].flatten(1, 2).transpose(0, 1)[None, :, :, None, None]
    cells = Targets._make(
        None if t is None else t[0].repeat_interleave(n_components, 0)[:, None]
        for t in cells
    )
    logit, fit = (
        t.view(n_warps * n_components, len(shifts), 1, -1).permute(1, 2, 0, 3)
        for t in (heads[0, 0, 0], log_likelihood(alone, cells))
    )
    joint = logit + fit
    peaks = [t.detach().amax(2, keepdim=True) for t in (joint, logit)]
    factors = _exp(shifts)
    evidence, total = (
        (factors * _exp((t - peak).clamp(min=-3 * MAX_SHIFT))).sum(2)
        for t, peak in zip((joint, logit), peaks, strict=True)
    )
    return (evidence / total).log() + (peaks[0] - peaks[1])[:, :, 0]
