"""The shrunk Gaussians whose conditionals the network corrects."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .data import ABSENT, GIVEN, SCORED, spans
from .leaving_out import Own, leave_out, leave_out_anywhere, sharpening

#: Beyond this many columns, one Cholesky factor for each row with gaps is too dear.
WIDE = 64
_MATRIX_CELLS = 2**22
# A column with less variance than this, given the earlier ones, is their function.
_DETERMINED = 1e-8
# A row with this share of its weight in one class is in no other.
_WHOLE = 1 - 1e-9


class Groups(NamedTuple):
    """Equally large groups of rows, each of one class and one pattern of roles."""

    #: Turns a last dimension of rows into (groups, rows of a group).
    rows: tuple[Any, ...]
    classes: Tensor | slice
    #: Of shape (groups, 1, columns, 1).
    patterns: Tensor | None
    whiteners: Tensor

    def diagonal(self) -> Tensor:
        """Return the whiteners' diagonals, of shape (warps, columns, groups, 1)."""
        return self.whiteners.diagonal(0, 2, 3).movedim(0, 2)[..., None]


class Gaussians(NamedTuple):
    """One Gaussian for each class and warp.

    Attributes
    ----------
    mean : Tensor of shape (classes, warps, columns, 1)
    total : Tensor of shape (classes,)
        The weight of each class's rows.
    covariance, whitener : Tensor of shape (classes, warps, columns, columns)
        ``whitener`` is the inverse Cholesky factor: it maps a centred row to
        the standardised residual of each column given those before it.
    influence, shared : Tensor of shape (classes, warps, 1, 1)
        The weight that a training row of weight one has in ``covariance``, if it is
        of this class, and if it is of another.
    spread : Tensor of shape (classes, warps, columns, 1)
        The size of the residuals on rows that were left out.
    sway : Tensor shaped as ``spread``
        The weight that a row of weight one has in its square, if in no other class's.
    """

    mean: Tensor
    total: Tensor
    covariance: Tensor
    whitener: Tensor
    influence: Tensor
    shared: Tensor
    spread: Tensor
    sway: Tensor

    def groups(self, roles: Tensor | None, labels: Tensor | None) -> Iterator[Groups]:
        """Yield the rows of each distinct class and pattern, batched by their count."""
        return self._groups(_equal_rows(roles, labels), roles, labels)

    def _groups(
        self, sorting: _Sorting | None, roles: Tensor | None, labels: Tensor | None
    ) -> Iterator[Groups]:
        if sorting is None:
            yield Groups((..., None, slice(None)), slice(1), None, self.whitener[:1])
            return
        order, starts, counts = sorting
        step = max(1, _MATRIX_CELLS // self.covariance[0].numel())
        for part in spans(len(counts), step):
            first = order[starts[part]]
            classes = torch.zeros_like(first) if labels is None else labels[first]
            patterns = None if roles is None else roles[:, first].T
            whiteners, end = self._whiteners(classes, patterns), 0
            for count, equals in itertools.groupby(counts[part]):
                run = slice(end, end := end + len(list(equals)))
                rows = order[starts[part][run][0] :][: count * (end - run.start)]
                yield Groups(
                    (..., rows.view(-1, count)),
                    classes[run],
                    None if patterns is None else patterns[run, None, :, None],
                    whiteners[run],
                )

    def _whiteners(self, classes: Tensor, patterns: Tensor | None) -> Tensor:
        whiteners = self.whitener[classes]
        if patterns is None:
            return whiteners
        odd = (patterns != SCORED).any(1)
        if patterns.shape[1] > WIDE:
            gaps_only = odd & (patterns != GIVEN).all(1)
            odd &= ~gaps_only
            for i in gaps_only.nonzero()[:, 0].tolist():
                _skip(whiteners[i], (patterns[i] == ABSENT).nonzero()[:, 0])
        whiteners[odd] = self._reorder(classes[odd], patterns[odd])
        return whiteners

    def _reorder(self, classes: Tensor, patterns: Tensor) -> Tensor:
        """Whiten in the order given, scored, absent, so absent columns feed none."""
        order = patterns.argsort(dim=1, stable=True)
        covariance = _permute(self.covariance[classes], order)
        return _permute(inverse_factor(covariance), order.argsort(dim=1))

    def residuals(
        self,
        x: Tensor,
        roles: Tensor | None,
        labels: Tensor | None,
        own: Own | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Return each cell's standardised residual and its slope in ``x``.

        ``own`` is what the rows weighed in the fit. It turns the result
        into leave-one-out residuals, so that the network trains and stops on
        errors as large as those of fresh rows. Where all the rows share their slopes,
        those have a last dimension of 1.
        """
        if roles is None and labels is None and own is None:
            white, slope = self.in_classes(x, slice(1))
            return white[0], slope[0]
        # Sorting the rows once is twice as fast as indexing each group's.
        sorting, end = _equal_rows(roles, labels), 0
        x = x if sorting is None else _in_order(x, sorting.order)
        results = x.new_empty((2, *x.shape))
        for groups in self._groups(sorting, roles, labels):
            rows, classes, patterns, whiteners = groups
            shape = (1, x.shape[2]) if sorting is None else rows[1].shape
            part = slice(end, end := end + math.prod(shape))
            cells = x[..., part].unflatten(2, shape).movedim(2, 0)
            white = whiteners @ (cells - self.mean[classes])
            if own is not None:
                white = self._left_out(white, cells, groups, own)
            diagonal = groups.diagonal()
            spread = self.spreads(diagonal[..., 0], classes, patterns is not None)
            target = results[..., part].unflatten(3, shape)
            target[0] = white.movedim(0, 2) / spread[..., None]
            target[1] = diagonal / spread[..., None]
            if own is not None and own.home is not None:
                sway = self.sway[classes].movedim(0, 2) * own.weight[rows]
                target *= sharpening(target[0], sway)
        if sorting is not None:
            results = _in_order(results, sorting.order.argsort())
        return results[0], results[1]

    def _left_out(
        self, white: Tensor, cells: Tensor, groups: Groups, own: Own
    ) -> Tensor:
        """Correct whitened ``cells``, of shape (groups, warps, columns, rows)."""
        rows, classes, patterns, whiteners = groups
        weight = own.weight[rows][:, None, None]
        pull = weight / self.total[classes, None, None, None]
        influence = self.influence[classes] * weight
        if own.home is None:
            return leave_out(white, influence, pull, patterns)
        home = own.home.label[rows]
        most, whole = (each[rows][:, None, None] for each in own.home[1:])
        influence += self.shared[classes] * (whole - weight)
        at_home = whiteners @ (cells - self.mean[home, ..., 0].movedim(1, 3))
        pulls = pull, most / self.total[home][:, None, None]
        split = most < _WHOLE * whole
        return leave_out_anywhere(white, at_home, influence, pulls, patterns, split)

    def in_classes(self, x: Tensor, classes: slice) -> tuple[Tensor, Tensor]:
        """Return `residuals` of complete rows in each class, as a first dimension."""
        whitener, spread = self.whitener[classes], self.spread[classes]
        centred = x.reshape(-1, whitener.shape[2], x.shape[2]) - self.mean[classes]
        white = (whitener @ centred).mul_(1 / spread)
        diagonal = whitener.diagonal(0, 2, 3)[..., None]
        slope = diagonal.expand_as(white[..., :1]) / spread
        return white.view(-1, *x.shape), slope.reshape(-1, *x.shape[:2], 1)

    def spreads(
        self, diagonal: Tensor, classes: Tensor | slice, patterned: bool
    ) -> Tensor:
        """Return the spread of each cell, from the diagonal of its whitener.

        `spread` corrects a variance of the joint. The same amount matters less to
        the larger variance that remains when fewer columns are known.
        """
        spread = self.spread[classes, ..., 0].permute(1, 2, 0)
        if not patterned:
            return spread
        joint = self.whitener.diagonal(dim1=2, dim2=3)[classes].permute(1, 2, 0)
        share = (diagonal / joint).square_().clamp_(max=1)
        return (1 - share + share * spread.square()).sqrt_()

    def log_density(self, x: Tensor, warp: int) -> Tensor:
        """Return, up to a constant, each class's log density under one warp."""
        scaled = self.whitener[:, warp] / self.spread[:, warp]
        squares = [
            (matrix @ (x[warp] - mean)).square().sum(0)
            for matrix, mean in zip(scaled, self.mean[:, warp], strict=True)
        ]
        return self.log_peaks(warp)[:, None] - torch.stack(squares) / 2

    def log_peaks(self, warp: int) -> Tensor:
        """Return each class's `log_density` at its mean."""
        diagonal = self.whitener[:, warp].diagonal(0, 1, 2)
        return (diagonal / self.spread[:, warp, :, 0]).log().sum(1)


class _Sorting(NamedTuple):
    """The rows by group, the small groups first, and each one's start and count."""

    order: Tensor
    starts: list[int]
    counts: list[int]


def _in_order(x: Tensor, order: Tensor) -> Tensor:
    return x.flatten(0, -2).index_select(1, order).view(x.shape)


def _equal_rows(roles: Tensor | None, labels: Tensor | None) -> _Sorting | None:
    """Sort the rows by class and pattern; None if they have neither."""
    key = labels
    # 20 base-3 digits at a time, renumbered in between, stay within int64.
    for digits in () if roles is None else roles.split(20):
        powers = 3 ** torch.arange(len(digits), device=digits.device)
        code = (digits * powers[:, None]).sum(0)
        key = (code if key is None else key * 3**20 + code).unique(return_inverse=True)[
            1
        ]
    if key is None:
        return None
    sizes = key.bincount()
    order = (sizes[key] * len(sizes) + key).argsort(stable=True)
    counts = sorted(filter(None, sizes.tolist()))
    return _Sorting(order, [0, *itertools.accumulate(counts[:-1])], counts)


def _skip(whitener: Tensor, absent: Tensor) -> None:
    """Replace absent columns by their predictions from the left, in place.

    Each residual is rescaled for the errors of those predictions, so it keeps
    unit variance. Only what later columns tell of an absent one is lost.
    """
    rows = whitener[:, absent]
    errors = torch.linalg.solve_triangular(
        rows[..., absent], whitener[..., absent], upper=False, left=False
    )
    whitener.baddbmm_(errors, rows, alpha=-1)
    whitener *= (1 + errors.square().sum(2, keepdim=True)).rsqrt()
    whitener[:, absent], whitener[..., absent] = 0, 0
    whitener[:, absent, absent] = 1


def _permute(matrices: Tensor, order: Tensor) -> Tensor:
    size = order.shape[1]
    index = (order[:, :, None] * size + order[:, None, :]).flatten(1)
    flat = matrices.flatten(2)
    return flat.gather(2, index[:, None].expand_as(flat)).view_as(matrices)


def determined(whitener: Tensor, spread: Tensor) -> Tensor:
    """Mark the columns that the earlier ones fix, in the shape of ``spread``."""
    return (spread / whitener.diagonal(0, -2, -1)[..., None]).square() < _DETERMINED


def inverse_factor(covariance: Tensor) -> Tensor:
    eye = torch.eye(covariance.shape[-1]).to(covariance)
    factor = torch.linalg.cholesky(covariance)
    return torch.linalg.solve_triangular(factor, eye, upper=False)


class Conditional(NamedTuple):
    """A column's Gaussian conditional under each warp, of shape (warps, rows)."""

    mean: Tensor
    deviation: Tensor


class Conditioner:
    """The conditionals of the scored columns, as their values become known."""

    def __init__(
        self,
        gaussians: Gaussians,
        x: Tensor,
        roles: Tensor | None,
        labels: Tensor | None,
    ) -> None:
        self._groups = list(gaussians.groups(roles, labels))
        classes = slice(1) if labels is None else labels
        self._mean = gaussians.mean[classes, ..., 0].permute(1, 2, 0)
        self._diagonal = torch.empty_like(x)
        for groups in self._groups:
            self._diagonal[groups.rows] = groups.diagonal()
        self._spread = gaussians.spreads(self._diagonal, classes, roles is not None)
        # Centred values, laid out by groups: zero until they are known.
        known = torch.zeros_like(x)
        if roles is not None:
            known = (x - self._mean) * (roles == GIVEN)
        self._known = [known[g.rows].movedim(2, 0).contiguous() for g in self._groups]

    def predict(self, column: int) -> Conditional:
        diagonal = self._diagonal[:, column]
        pull = torch.empty_like(diagonal)
        for groups, known in zip(self._groups, self._known, strict=True):
            # Only a given cell is known before its turn.
            read = slice(column if groups.patterns is None else None)
            product = groups.whiteners[:, :, column, None, read] @ known[:, :, read]
            pull[groups.rows] = product[:, :, 0].transpose(0, 1)
        mean = self._mean[:, column] - pull / diagonal
        return Conditional(mean, self._spread[:, column] / diagonal)

    def record(self, column: int, x: Tensor, scored: Tensor | None) -> None:
        centred = x - self._mean[:, column]
        centred = centred if scored is None else centred * scored
        for groups, known in zip(self._groups, self._known, strict=True):
            known[:, :, column] += centred[groups.rows].transpose(0, 1)
