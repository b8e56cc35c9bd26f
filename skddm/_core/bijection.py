"""What the trainer and the estimators need of a bijection."""

import copy
import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from .data import Axes, Rows, Snap, repeated, spans
from .leaving_out import Own
from .network import Dropout, Parameters


class Bijection(ABC):
    """A class-conditional bijection between rows and independent latents.

    Latents are handled as logits of their CDF values, which every target
    marginal converts to and from. Each parameter has shape (members, outputs,
    inputs). An instance never changes: training returns a new one.

    Parameters
    ----------
    settings : dict
        Plain values; ``n_classes`` and ``n_members`` at least.
    arrays : dict of str to dict of str to ndarray
        Named groups of arrays; ``axes`` and ``parameters`` at least.
    """

    #: Whether it takes categories, absent cells and given cells.
    conditions: ClassVar[bool]
    #: The most rival classes that the foreign-class term scores a row in.
    n_rivals: ClassVar[int] = 2
    #: Rows that one pass should take, so that its tensors stay in cache.
    chunk_size: int
    #: The number of values that `prepare` makes of one row.
    row_size: int

    def __init__(
        self,
        settings: dict[str, Any],
        arrays: dict[str, dict[str, np.ndarray]],
        device: torch.device,
    ) -> None:
        self.settings, self.arrays, self.device = settings, arrays, device
        self.axes = Axes(**arrays["axes"])
        self.n_columns = len(self.axes.tied)
        self.n_classes, self.n_members = settings["n_classes"], settings["n_members"]
        # A GPU takes this many times the rows at once: it has no cache to stay in.
        self._appetite = 8 if device.type == "cuda" else 1
        self._parameters: dict[torch.dtype, Parameters] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.settings, self.arrays, self.device)

    def tensors(self, group: str, dtype: torch.dtype | None = None) -> Parameters:
        """Return a group of arrays on the device. They may share memory: only read."""
        return {
            name: torch.from_numpy(np.require(array, None, ["C", "W", "E"])).to(
                self.device, dtype
            )
            for name, array in self.arrays[group].items()
        }

    def parameters(self, dtype: torch.dtype) -> Parameters:
        if dtype not in self._parameters:
            self._parameters[dtype] = self.tensors("parameters", dtype)
        return self._parameters[dtype]

    def with_parameters(self, parameters: dict[str, np.ndarray]) -> Self:
        other = copy.copy(self)
        other.arrays, other._parameters = {**self.arrays, "parameters": parameters}, {}
        return other

    @classmethod
    @abstractmethod
    def start(
        cls,
        settings: dict[str, Any],
        axes: Axes,
        rows: Rows,
        memberships: Tensor,
        copies: Tensor,
        seeds: list[int],
    ) -> Self:
        """Fit what needs no gradients, and draw one member for each seed.

        ``memberships``, of shape (classes, rows), is each row's weight in each class,
        summed over the number of its ``copies``.
        """

    @abstractmethod
    def prepare(self, rows: Rows, dtype: torch.dtype, own: Own | None = None) -> Any:
        """Do the work that needs no parameters; return a named tuple for `take`.

        With ``own``, the result treats each row as if `start` had left it out.
        """

    def prepare_copies(
        self,
        rows: Rows,
        labels: Tensor,
        dtype: torch.dtype,
        memberships: Tensor | None = None,
    ) -> Any:
        """`prepare` each row in several classes, one after another.

        ``labels`` has shape (rows, copies). ``memberships``, of shape (rows, classes),
        are the weights that the rows had in `start`, which then leaves them out.
        """
        own = None if memberships is None else Own.of_copies(memberships, labels)
        return self.prepare(self.copies(rows, labels), dtype, own)

    def copies(self, rows: Rows, labels: Tensor) -> Rows:
        """Repeat each row once for each of its labels."""
        copies = repeated(rows, labels.shape[1])
        return copies._replace(labels=labels.flatten() if self.n_classes > 1 else None)

    @abstractmethod
    def member_terms(
        self, parameters: Parameters, batch: Any, dropout: Dropout | None = None
    ) -> Tensor:
        """Return log densities on the axes, of shape (members, columns, rows)."""

    @abstractmethod
    def rough_scores(self, rows: Rows) -> Tensor:
        """Guess cheaply the log density in each class, of shape (classes, rows)."""

    @abstractmethod
    def to_logits(self, rows: Rows, dtype: torch.dtype) -> Tensor:
        """Return the latents, of shape (columns, rows)."""

    @abstractmethod
    def from_logits(self, logits: Tensor, rows: Rows, snap: Snap) -> Tensor:
        """Return positions on the axes. ``rows`` holds roles and given cells."""

    @abstractmethod
    def sample(self, rows: Rows, snap: Snap, generator: torch.Generator) -> Tensor:
        """Draw positions on the axes for the scored cells of ``rows``."""

    def resumed(self) -> Bijection:
        """Return the model that further training starts from."""
        return self

    def sweep_size(self, patterned: bool) -> int:
        """Return the rows to generate at once; ``patterned`` ones differ in roles."""
        return self.chunk_size

    def masks(self) -> Parameters:
        """Return which entries may differ from zero, for parameters that have any."""
        return {}

    def head_columns(self) -> dict[str, np.ndarray]:
        """Return the column of each output, for parameters that serve one at a time.

        Where all weights among them are zero, no other parameter acts on a column.
        """
        return {}

    def training_terms(
        self, parameters: Parameters, batch: Any, dropout: Dropout | None, copies: int
    ) -> tuple[Tensor, Tensor | None]:
        """Return `member_terms` and each member's penalty, if there is one.

        Each row comes ``copies`` times: in its own class, then in its rivals.
        """
        return self.member_terms(parameters, batch, dropout), None

    def terms(self, rows: Rows, dtype: torch.dtype) -> Tensor:
        """Average the members in each conditional, to shape (columns, rows)."""
        batch = self.prepare(rows, dtype)
        return averaged(self.member_terms(self.parameters(dtype), batch))

    def class_terms(
        self, rows: Rows, dtype: torch.dtype, memberships: Tensor | None = None
    ) -> Tensor:
        """Return `member_terms` in every class, as (members, columns, rows, classes).

        ``memberships`` are as in `prepare_copies`.
        """
        parts = [
            self._terms_in(rows, part, dtype, memberships)
            for part in spans(self.n_classes, self.copies_at_once(rows.size))
        ]
        return parts[0] if len(parts) == 1 else torch.cat(parts, 3)

    def _terms_in(
        self, rows: Rows, classes: slice, dtype: torch.dtype, memberships: Tensor | None
    ) -> Tensor:
        labels = torch.arange(classes.start, classes.stop, device=self.device)
        batch = self.prepare_copies(
            rows, labels.expand(rows.size, -1), dtype, memberships
        )
        terms = self.member_terms(self.parameters(dtype), batch)
        return terms.unflatten(2, (rows.size, -1))

    def copies_at_once(self, n_rows: int) -> int:
        """Return in how many classes one pass should take this many rows."""
        return max(1, self.chunk_size // n_rows)

    def class_chunk_size(self) -> int:
        """Return the rows for `class_terms`: enough to pay for reading a whitener."""
        least = min(self.chunk_size, max(1, self.n_columns // 4))
        return max(least, self.chunk_size // self.n_classes)


def averaged(terms: Tensor) -> Tensor:
    """Average the densities of the members, which are the first dimension."""
    count = terms.shape[0]
    return terms[0] if count == 1 else log_total(terms, 0).sub_(math.log(count))


def log_total(x: Tensor, dim: int) -> Tensor:
    """Return ``logsumexp`` of finite values, in half its time."""
    return x.amax(dim) - x.log_softmax(dim).amax(dim)


def to_arrays(tensors: dict[str, Tensor]) -> dict[str, np.ndarray]:
    return {name: t.detach().cpu().contiguous().numpy() for name, t in tensors.items()}
