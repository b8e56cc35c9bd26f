"""Residuals of a training row, as if the Gaussians had been fitted without it."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from .data import GIVEN, SCORED

# Bounds on one row's share in a variance, and on what remains of it without the row.
_MOST_SHARE, _LEAST_VARIANCE = 0.25, 0.3
# A leverage is approximate, and could reach one, where absent columns are skipped or a
# row is split between classes. It stays this far below, and an exact one that far.
_LEAST_REST, _LEAST_EXACT = 0.02, 1e-13


class Home(NamedTuple):
    """The class that has most of each row, its weight there, and that in all."""

    label: Tensor
    weight: Tensor
    whole: Tensor


class Own(NamedTuple):
    """What rows weighed in `Bijection.start`, in the class that each is scored in.

    Where classes are compared, a row also needs its ``home``: through the pooled
    covariance it shaped every class, and would look familiar to all but its own.
    """

    weight: Tensor
    home: Home | None = None

    @classmethod
    def of_copies(cls, memberships: Tensor, labels: Tensor) -> Self:
        """Follow weights of (rows, classes) to copies with labels of (rows, copies)."""
        most, label = memberships.max(1)
        parts = label, most, memberships.sum(1)
        home = Home._make(t.repeat_interleave(labels.shape[1]) for t in parts)
        return cls(memberships.gather(1, labels).flatten(), home)

    @property
    def counted(self) -> Tensor:
        """Mark the rows that shaped the warps, which all classes share."""
        return (self.weight if self.home is None else self.home.whole) > 0


def leave_out(
    white: Tensor, influence: Tensor, pull: Tensor, pattern: Tensor | None
) -> Tensor:
    """Apply ridge regression's identity: left-out error = error / (1 - leverage).

    ``influence`` is a row's weight in the covariance, and ``pull`` in the mean.
    """
    least = _LEAST_EXACT if pattern is None else _LEAST_REST
    return white / _rest(white, influence, pull, pattern).clamp_(min=least)


def leave_out_anywhere(
    white: Tensor,
    at_home: Tensor,
    influence: Tensor,
    pulls: tuple[Tensor, Tensor],
    pattern: Tensor | None,
    split: Tensor,
) -> Tensor:
    """`leave_out` a row that entered the covariance about another class's mean.

    ``at_home`` is the row whitened about that mean, and ``pulls`` are its weights in
    this class's mean and in that one. A regression moves by its left-out error on
    the row, times the leverage between the two versions of the row. ``split`` marks
    the rows that have weight in several classes.
    """
    least = torch.where(split | (pattern is not None), _LEAST_REST, _LEAST_EXACT)
    white = white / (1 - pulls[0]).clamp_(min=_LEAST_REST)
    rest = _rest(at_home, influence, pulls[1], pattern)
    errors = at_home / rest.clamp_(min=least.to(rest))
    return white.addcmul_(errors.mul_(influence), _sum_before(white * at_home, pattern))


def sharpening(residual: Tensor, share: Tensor) -> Tensor:
    """Return by what a residual grows, once its ``share`` in the variance is gone."""
    share = share.clamp(max=_MOST_SHARE)
    variance = (1 - share * residual.square()).div_(1 - share)
    return variance.clamp_(min=_LEAST_VARIANCE).rsqrt_()


def _rest(
    white: Tensor, influence: Tensor, pull: Tensor, pattern: Tensor | None
) -> Tensor:
    """Return one less the row's leverage in each column's regression."""
    return 1 - pull - _sum_before(white.square(), pattern).mul_(influence)


def _sum_before(terms: Tensor, pattern: Tensor | None) -> Tensor:
    """Sum, for each cell, the terms of the cells that it is conditioned on."""
    scored = terms if pattern is None else terms * (pattern == SCORED)
    before = scored.cumsum(-2).sub_(scored)
    if pattern is not None:
        before += (pattern == GIVEN).to(terms).mT @ terms
    return before
