"""What the core reads: cells as intervals on a real axis, columns first."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

# The role of a cell in a query. The order is the order of conditioning.
GIVEN, SCORED, ABSENT = 0, 1, 2
#: Fewer rows do not fill a vector register, and are slow as the last dimension.
FEW_ROWS = 16
#: Arrays up to this size reuse freed memory.
RECYCLED_BYTES = 31 * 2**20

# glibc recycles blocks only up to the largest that was ever freed, of at most 32 MiB.
# Without this one, each chunk would take fresh pages, for a third of scoring's time.
np.empty(RECYCLED_BYTES, np.uint8)


def as_tensor(
    array: Any, device: torch.device | str, dtype: torch.dtype | None = None
) -> Tensor:
    """Copy an array of any strides or writability into a contiguous tensor."""
    return torch.from_numpy(np.array(array, order="C")).to(device, dtype)


class Rows(NamedTuple):
    """Encoded rows. The last dimension of every tensor runs over rows.

    Attributes
    ----------
    lower, upper : Tensor of shape (columns, rows), float64
        The interval of each cell, zero where the cell is absent. ``upper`` is
        None if every cell is a point. A categorical cell holds its code.
    roles : Tensor of shape (columns, rows), uint8, or None
        None if every cell is scored.
    labels : Tensor of shape (rows,), int64, or None
        The class that each row is conditioned on; None for a single class.
    levels : Tensor of shape (columns, rows), float64, or None
        Where in its interval each cell lies, as a share of the interval's mass,
        for a bijection that scores points only.
    """

    lower: Tensor
    upper: Tensor | None = None
    roles: Tensor | None = None
    labels: Tensor | None = None
    levels: Tensor | None = None

    @property
    def size(self) -> int:
        return self.lower.shape[-1]

    def with_roles(self, marked: np.ndarray, role: int) -> Rows:
        """Give a role to the cells marked in (rows, columns), and score the others."""
        roles = np.where(marked.T, role, SCORED)
        return self._replace(roles=as_tensor(roles, self.lower.device, torch.uint8))

    def in_each(self, classes: slice) -> Rows:
        """Put all the rows in one class after another."""
        labels = np.arange(classes.start, classes.stop).repeat(self.size)
        copies = tiled(self, classes.stop - classes.start)
        return copies._replace(labels=as_tensor(labels, self.lower.device))

    def spread(self, random: np.random.Generator) -> Rows:
        """Draw uniform `levels`."""
        levels = random.uniform(1e-12, 1, tuple(self.lower.shape))
        return self._replace(levels=as_tensor(levels, self.lower.device))


class Axes(NamedTuple):
    """What the core must know of each column, as arrays of shape (columns,).

    An interval that reaches ``floor`` or ``ceiling`` extends to infinity.
    """

    n_categories: np.ndarray
    tied: np.ndarray
    floor: np.ndarray
    ceiling: np.ndarray


# Maps a column's number and positions on its axis to the intervals around them.
Snap = Callable[[int, Tensor], tuple[Tensor, Tensor]]


def take(record: Any, index: Tensor | slice) -> Any:
    """Select rows from every tensor of a named tuple."""
    return type(record)(*(None if t is None else t[..., index] for t in record))


def repeated(record: Any, times: int) -> Any:
    """Repeat in place each row of every tensor of a named tuple."""
    return record._make(
        t if t is None else t.repeat_interleave(times, -1) for t in record
    )


def tiled(record: Any, times: int) -> Any:
    """Repeat all the rows of a named tuple, one whole copy after another."""
    return record._make(t if t is None else torch.cat([t] * times, -1) for t in record)


def spans(total: int, size: int) -> list[slice]:
    """Cut ``range(total)`` into slices of at most ``size``."""
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]


@contextmanager
def isolated(
    device: torch.device, gradients: bool = False, inference: bool = False
) -> Iterator[None]:
    """Shield our arithmetic from a caller's default device, grad mode or autocast.

    ``inference`` is faster, but autograd cannot use the tensors that it makes.
    """
    # These contexts are slow, so each is entered only where needed.
    usual, casting = torch.empty(0).is_cpu, torch.is_autocast_enabled(device.type)
    with (
        nullcontext() if usual else torch.device("cpu"),
        torch.inference_mode(inference),
        torch.set_grad_enabled(gradients),
        torch.autocast(device.type, enabled=False) if casting else nullcontext(),
    ):
        yield


def put(target: Tensor, value: Tensor, where: Tensor | None) -> None:
    """Copy ``value`` into the rows that ``where`` marks, or into all."""
    target.copy_(value if where is None else torch.where(where, value, target))
