"""Fit the shrunk Gaussians whose conditionals the network corrects."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from .data import ABSENT
from .gaps import fill_gaps
from .gaussian import Gaussians, determined, inverse_factor
from .leaving_out import leave_out
from .weights import evenness

#: A class of at most this many rows takes the pooled covariance as it is.
POOLED_ROWS = 3
_RIDGES = (1e-9, 1e-6, 1e-4, 1e-3, 1e-2, 3e-2, 0.1, 0.3, 1.0, 3.0, 30.0)
_POOLED_SHARES = (1e-6, 1e-4, 1e-3, 0.01, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0)
# A smaller variance than this could be lost in the rounding of a Cholesky factor.
_RESOLVED = 1e-12
# A drawn category may contradict a column that repeats it. This much variance keeps
# later columns from regressing on their difference, and from then being drawn wild.
_CODE_BLUR = 0.01
# From this ridge down, a smaller one is tried only while the last one gained.
_SLIGHT = 0.01
# Ridges are tried together while their tensors hold at most this many values.
_TRIAL_CELLS = 2**16


class _Sample(NamedTuple):
    """Rows about their means, their weights, their shares in those means, and worth."""

    centred: Tensor
    shares: Tensor
    pulls: Tensor
    evenness: float


class _Fit(NamedTuple):
    """One class's part of `Gaussians`."""

    covariance: Tensor
    whitener: Tensor
    influence: Tensor
    shared: Tensor
    spread: Tensor
    sway: Tensor


def fit_gaussians(
    x: Tensor,
    half: Tensor | None,
    roles: Tensor | None,
    memberships: Tensor,
    copies: Tensor,
    coded: Tensor | None = None,
) -> Gaussians:
    """Fit to warped rows, choosing each shrinkage by leave-one-out likelihood.

    The pooled covariance shrinks towards the identity, and that of each class
    towards the pooled one. ``memberships``, of shape (classes, rows), holds each
    row's weight in each class over all its ``copies``, ``half`` the half-widths of
    tied cells, and ``coded`` marks the categorical columns.
    """
    whole = memberships.sum(0)
    even = float(evenness(whole, copies))
    evens = evenness(whole, copies, memberships / whole).tolist()
    if roles is not None:
        # A row without cells tells nothing, and may lie between its classes.
        memberships = memberships * (roles != ABSENT).any(0).to(x).clamp_(min=1e-6)
        x = fill_gaps(x, roles, memberships)
    weights = memberships.sum(0)
    blur = _blur(x, half, weights)
    if coded is not None:
        blur += _CODE_BLUR * coded.to(x)
    totals = memberships.sum(1).clamp(min=1e-12)
    means = (x @ (memberships.T / totals)).permute(2, 0, 1)[..., None].contiguous()
    used = [(share > 1e-3 * weights).nonzero()[:, 0] for share in memberships]
    centred = [x[..., rows] - mean for rows, mean in zip(used, means, strict=True)]
    shares = [share[rows] for rows, share in zip(used, memberships, strict=True)]
    # Leaving a row out also moves its class's mean away from it.
    pulls = [share / total for share, total in zip(shares, totals, strict=True)]
    classes = list(map(_Sample, centred, shares, pulls, evens, strict=True))
    everything = _Sample(
        torch.cat(centred, -1), torch.cat(shares), torch.cat(pulls), even
    )
    pooled = _shrink(
        everything, blur, (torch.eye(x.shape[1]).to(x), x.new_zeros(())), _RIDGES
    )
    pooled = pooled._replace(shared=pooled.influence, sway=0 * pooled.sway)
    # Filled in place, since on a wide table these are most of a fit's memory.
    fits = [torch.stack([part] * len(classes)) for part in pooled]
    for label, rows in enumerate(classes):
        if len(classes) > 1 and len(rows.shares) > POOLED_ROWS:
            own = _shrink_class(rows, blur, pooled)
            for fit, part in zip(fits, own, strict=True):
                fit[label] = part
    return Gaussians(means, totals, *fits)


def _shrink_class(rows: _Sample, blur: Tensor, pooled: _Fit) -> _Fit:
    """`_shrink` a class towards the pooled fit, which it keeps in determined columns.

    There a variance would reflect only the class's size, and favour the largest.
    """
    covariance, whitener, influence, _, spread, _ = pooled
    fixed = determined(whitener, spread)
    least = min(1.0, _RESOLVED * float(whitener.square().max()))
    own = _shrink(
        rows,
        blur + fixed[..., 0] / whitener.diagonal(0, 1, 2).square(),
        (covariance, influence),
        tuple(share for share in _POOLED_SHARES if share >= least),
    )
    return own._replace(spread=spread.where(fixed, own.spread), sway=own.sway * ~fixed)


def _blur(x: Tensor, half: Tensor | None, weights: Tensor) -> Tensor:
    """A tied cell is known only to its interval, which bounds a useful sharpness."""
    if half is None:
        return x.new_zeros(x.shape[:2])
    return half.square().clamp_(max=1) @ (weights / weights.sum()) / 12


def with_rows(
    old: Gaussians, x: Tensor, half: Tensor | None, memberships: Tensor
) -> Gaussians:
    """Add complete rows to the moments, so that the shrinkage fades."""
    added, blur = memberships.sum(1), _blur(x, half, memberships.sum(0)).diag_embed()
    total = old.total + added
    kept = (old.total / total).view(-1, 1, 1, 1)
    shares = memberships / total[:, None]
    mean = kept * old.mean + (x @ shares.T).permute(2, 0, 1)[..., None]
    moved = old.mean - mean
    covariance = kept * (old.covariance + moved @ moved.mT) + (1 - kept) * blur
    for matrix, centre, share in zip(covariance, mean, shares, strict=True):
        centred = x - centre
        matrix += (centred * share) @ centred.mT
    whitener = inverse_factor(covariance)
    # The spread corrects only the share of each variance that the old rows gave.
    ratio = (whitener.diagonal(0, 2, 3) / old.whitener.diagonal(0, 2, 3))[..., None]
    share = (kept * ratio.square()).clamp_(max=1)
    spread = (1 - share + share * old.spread.square()).sqrt_()
    influences = kept * old.influence, kept * old.shared
    return Gaussians(
        mean, total, covariance, whitener, *influences, spread, kept * old.sway
    )


def _shrink(
    rows: _Sample,
    blur: Tensor,
    target: tuple[Tensor, Tensor],
    ridges: tuple[float, ...],
) -> _Fit:
    """Return the fit under each warp's best ridge.

    ``target`` is a covariance, and the influence that a row has on it in turn.
    """
    centred, shares, pulls, even = rows
    total = shares.sum()
    scatter = (centred * (shares / total)) @ centred.mT + blur.diag_embed()
    # A spread of rows is enough to compare the candidates.
    some = slice(None, None, max(1, int(even * len(shares)) // 1000))
    centred, shares, pulls = centred[..., some], shares[some], pulls[some]
    # A handful of rows lie near a plane by chance, even when left out in turn.
    least = min(3 * math.exp(2 - even * len(shares)), ridges[-1])
    allowed = scatter.new_tensor([ridge for ridge in ridges[::-1] if ridge >= least])
    warps = torch.arange(len(scatter), device=scatter.device)
    step = max(1, _TRIAL_CELLS // max(centred.numel(), scatter.numel()))
    best: list[Tensor] = []
    for ridge in allowed.view(-1, 1, 1, 1).split(step):
        covariance = (scatter + ridge * target[0]) / (1 + ridge)
        whitener = inverse_factor(covariance)
        diagonal = whitener.diagonal(dim1=2, dim2=3)
        influence = (1 / total + ridge * target[1]) / (1 + ridge)
        influence = influence.expand(-1, len(scatter), 1, 1)
        shared = (ridge * target[1] / (1 + ridge)).expand_as(influence)
        white = (whitener @ centred).flatten(0, 1)
        errors = leave_out(white, influence.flatten(0, 1) * shares, pulls, None)
        errors = (errors.square_() @ shares).view_as(diagonal)
        # One pseudo-row of unit error keeps constant and copied columns finite.
        variance = (errors + 1) / (shares.sum() + 1) + blur * diagonal**2
        spread = variance.sqrt()[..., None]
        score = (diagonal[..., None] / spread).log().sum(2, keepdim=True)
        chosen = score.nan_to_num(-math.inf).argmax(0).flatten(), warps
        sway = (1 / (total + 1)).expand_as(spread)
        fit = _Fit(covariance, whitener, influence, shared, spread, sway)
        trial = [t[chosen] for t in (score, *fit)]
        best = best or trial
        better = trial[0] >= best[0]
        best = [torch.where(better, *pair) for pair in zip(trial, best, strict=True)]
        if ridge.min() <= _SLIGHT and not better.any():
            break
    return _Fit(*best[1:])
