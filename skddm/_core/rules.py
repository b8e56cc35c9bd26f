"""How a sweep picks each cell: by chance, by given uniforms or by its latent."""

from abc import ABC, abstractmethod
from typing import Protocol

import numpy as np
import torch
from scipy.optimize.elementwise import find_root
from torch import Tensor

from . import mixture
from .data import as_tensor
from .features import Residuals, cell_targets
from .gaussian import Conditional
from .warp import Warps


class Rule(Protocol):
    """How a sweep picks each cell from the members' heads."""

    dtype: torch.dtype

    def number(self, column: int, heads: Tensor, base: Conditional) -> Tensor: ...

    def category(self, column: int, logits: Tensor) -> Tensor: ...


class Choose(ABC):
    """Pick a member, then a component, then a value: no root finding."""

    def __init__(self, warps: Warps) -> None:
        self._warps = warps

    @abstractmethod
    def _choices(self, column: int, like: Tensor) -> Tensor:
        """Return uniforms for the member and the component, of shape (2, rows)."""

    @abstractmethod
    def _level(self, column: int, like: Tensor) -> Tensor:
        """Return a uniform for the quantile within the component."""

    def _pick_member(self, column: int, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Overwrite the first member's outputs with each row's pick."""
        (member, uniform), (picked, *others) = self._choices(column, outputs), outputs
        for number, other in enumerate(others, 1):
            # Blending by zero or one is exact, and faster than a gather.
            picked.lerp_(other, (member >= number / len(outputs)).to(other))
        return picked, uniform

    def cluster(self, logits: Tensor) -> Tensor:
        """Pick clusters of a one-member model, by the uniform that picks members."""
        return mixture.choose(logits, self._choices(0, logits)[0])

    def number(self, column: int, heads: Tensor, base: Conditional) -> Tensor:
        heads, uniform = self._pick_member(column, heads)
        # Double precision here keeps the tails, and keeps draws distinct.
        level = self._level(column, base.mean[0])
        residual, warp = mixture.draw(heads, uniform, level)
        values = torch.addcmul(base.mean, base.deviation, residual)
        return self._warps.inverse(values.gather(0, warp[None])[0], warp, column)

    def category(self, column: int, logits: Tensor) -> Tensor:
        return mixture.choose(*self._pick_member(column, logits))


class Draw(Choose):
    """Choose by fresh uniforms from a generator."""

    dtype = torch.float32

    def __init__(self, warps: Warps, generator: torch.Generator) -> None:
        super().__init__(warps)
        self._generator = generator

    def _choices(self, column: int, like: Tensor) -> Tensor:
        return like.new_empty((2, like.shape[-1])).uniform_(generator=self._generator)

    def _level(self, column: int, like: Tensor) -> Tensor:
        return torch.empty_like(like).uniform_(generator=self._generator)


class Replay(Choose):
    """Choose by the caller's uniforms, of shape (3, columns, rows)."""

    def __init__(self, warps: Warps, uniforms: Tensor, dtype: torch.dtype) -> None:
        super().__init__(warps)
        self._uniforms, self.dtype = uniforms, dtype

    def _choices(self, column: int, like: Tensor) -> Tensor:
        return self._uniforms[:2, column].to(like)

    def _level(self, column: int, like: Tensor) -> Tensor:
        return self._uniforms[2, column]


class Invert:
    """Solve for the cell whose conditional CDF has a given logit.

    Heads may hold several copies of the rows. Their CDFs are then mixed by
    `weights`, which are logits of shape (copies, rows).
    """

    dtype = torch.float64

    def __init__(self, warps: Warps, logits: Tensor, reserved: float) -> None:
        self._warps, self._logits, self._reserved = warps, logits, reserved
        self.weights = torch.zeros_like(logits[:1])

    def number(self, column: int, heads: Tensor, base: Conditional) -> Tensor:
        warps, target = self._warps, self._logits[column]
        weights = self.weights.log_softmax(0)
        copies = torch.arange(weights.numel(), device=target.device).view_as(weights)

        def excess(stretched: np.ndarray, index: np.ndarray) -> np.ndarray:
            open_rows = as_tensor(index, target.device, torch.int64)
            rows = copies[:, open_rows].flatten()
            position = as_tensor(np.sinh(stretched), target.device).repeat(
                1, len(copies)
            )
            x, slope = warps.forward(position, slice(column, column + 1))
            residual = (x - base.mean[:, None, rows]) / base.deviation[:, None, rows]
            cells = cell_targets(
                Residuals(residual, slope.log(), None), None, self.dtype
            )
            below, above = (
                (tail.view(len(copies), -1) + weights[:, open_rows]).logsumexp(0)
                for tail in mixture.log_tails(heads[:, None, ..., rows], cells)
            )
            return (below - above - target[open_rows]).cpu().numpy()

        # A mixture's quantile lies between those of its components.
        _, location, log_precision = mixture.unpack(heads[:, None])
        quantiles = (location + target.repeat(len(copies)) * (-log_precision).exp())[
            :, 0
        ]
        extremes = torch.stack(
            [quantiles.amin((0, 2)) - 1e-6, quantiles.amax((0, 2)) + 1e-6]
        )
        values = base.mean + base.deviation * extremes
        warp = torch.arange(values.shape[1], device=target.device)[:, None]
        ends = warps.inverse(values, warp.expand_as(values), column)
        bracket = np.arcsinh(
            torch.stack(ends.view(-1, len(target)).aminmax(dim=0)).cpu().numpy()
        )
        found = find_root(
            excess,
            tuple(bracket),
            args=(np.arange(len(target)),),
            tolerances={"xatol": 1e-15, "xrtol": 1e-15, "fatol": 1e-13},
        )
        # A latent beyond the reach of float64 gives the furthest position.
        furthest = np.where(found.f_bracket[0] > 0, *bracket)
        root = np.where(np.isnan(found.x), furthest, found.x)
        return as_tensor(np.sinh(root), target.device)

    def category(self, column: int, logits: Tensor) -> Tensor:
        below = logits.softmax(1).mean(0).cumsum(0) * (1 - self._reserved)
        return (below[:-1] < self._logits[column].sigmoid()).sum(0)
