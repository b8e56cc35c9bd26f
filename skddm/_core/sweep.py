"""Run the autoregressive bijection towards the data, one column at a time."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Protocol

import numpy as np
import torch
from scipy.optimize.elementwise import find_root
from torch import Tensor

from . import mixture
from .categories import limit
from .data import SCORED, Rows, Snap, as_tensor
from .features import N_FEATURES, column_features, point_targets, warp_cells
from .gaussian import Conditional, Conditioner
from .warp import N_WARPS

if TYPE_CHECKING:
    from .autoregressive import Autoregressive


class Rule(Protocol):
    """How a sweep picks each cell from the members' heads."""

    dtype: torch.dtype

    def number(self, column: int, heads: Tensor, base: Conditional) -> Tensor: ...

    def category(self, column: int, logits: Tensor) -> Tensor: ...


def sweep(model: "Autoregressive", rows: Rows, snap: Snap, rule: Rule) -> Tensor:
    """Fill the scored cells of ``rows``, and return all positions on the axes."""
    network, parameters = model.network, model.parameters(rule.dtype)
    if rows.roles is None:
        x = rows.lower.new_empty((N_WARPS, *rows.lower.shape))
        features = x.new_empty(
            (model.n_columns, N_FEATURES, rows.size), dtype=rule.dtype
        )
    else:
        x = model.warp(rows).centre
        features = column_features(x, x, rule.dtype)
    # Given cells now have their inputs; those of scored cells are put in below.
    inputs = model.inputs(rows, features)
    shape = (network.depth + 1, model.n_members, network.width, rows.size)
    memory = features.new_empty(shape)
    known = Conditioner(model.gaussians, x, rows.roles, rows.labels)
    result = rows.lower.clone()
    for k in range(model.n_columns):
        outputs = network(parameters, inputs, column=k, memory=memory)
        scored = None if rows.roles is None else rows.roles[k] == SCORED
        if scored is not None and not scored.any():
            continue
        base = known.predict(k)
        if size := model.axes.n_categories[k]:
            position = rule.category(k, limit(outputs["softmax"])).to(result)
            one_hot = position == torch.arange(size, device=model.device)[:, None]
            _put(inputs["one_hot"][network.part("one_hot", k + 1)], one_hot, scored)
        else:
            heads = outputs["mixture"].unflatten(1, model.head_shape)
            position = rule.number(k, heads, base)
        _put(result[k], position, scored)
        tied = model.axes.tied[k]
        lower, upper = snap(k, position) if tied else (position[None], None)
        x = warp_cells(model.warps, lower, upper, slice(k, k + 1)).centre
        if size:
            x *= position < size
        residual = (x - base.mean[:, None]).div_(base.deviation[:, None])
        _put(features[k], column_features(x, residual, rule.dtype)[0], scored)
        known.record(k, x[:, 0], scored)
    return result


def _put(target: Tensor, value: Tensor, where: Tensor | None) -> None:
    target.copy_(value if where is None else torch.where(where, value, target))


class _Choose(ABC):
    """Pick a member, then a component, then a value: no root finding."""

    def __init__(self, model: "Autoregressive") -> None:
        self._warps = model.warps

    @abstractmethod
    def _choices(self, column: int, like: Tensor) -> Tensor:
        """Return uniforms for the member and the component, of shape (2, rows)."""

    @abstractmethod
    def _level(self, column: int, like: Tensor) -> Tensor:
        """Return a uniform for the quantile within the component."""

    def _pick_member(self, column: int, outputs: Tensor) -> tuple[Tensor, Tensor]:
        uniform = self._choices(column, outputs)
        member = (uniform[0] * len(outputs)).long().clamp_(max=len(outputs) - 1)
        return outputs.gather(0, member.expand(1, *outputs.shape[1:]))[0], uniform[1]

    def number(self, column: int, heads: Tensor, base: Conditional) -> Tensor:
        heads, uniform = self._pick_member(column, heads)
        # Double precision here keeps the tails, and keeps draws distinct.
        level = self._level(column, base.mean[0])
        residual, warp = mixture.draw(heads, uniform, level)
        values = torch.addcmul(base.mean, base.deviation, residual)
        return self._warps.inverse(values.gather(0, warp[None])[0], warp, column)

    def category(self, column: int, logits: Tensor) -> Tensor:
        return mixture.choose(*self._pick_member(column, logits))


class Draw(_Choose):
    """Choose by fresh uniforms from a generator."""

    dtype = torch.float32

    def __init__(self, model: "Autoregressive", generator: torch.Generator) -> None:
        super().__init__(model)
        self._generator = generator

    def _choices(self, column: int, like: Tensor) -> Tensor:
        return like.new_empty((2, like.shape[-1])).uniform_(generator=self._generator)

    def _level(self, column: int, like: Tensor) -> Tensor:
        return torch.empty_like(like).uniform_(generator=self._generator)


class Replay(_Choose):
    """Choose by the caller's uniforms, of shape (3, columns, rows)."""

    def __init__(
        self, model: "Autoregressive", uniforms: Tensor, dtype: torch.dtype
    ) -> None:
        super().__init__(model)
        self._uniforms, self.dtype = uniforms, dtype

    def _choices(self, column: int, like: Tensor) -> Tensor:
        return self._uniforms[:2, column].to(like)

    def _level(self, column: int, like: Tensor) -> Tensor:
        return self._uniforms[2, column]


class Invert:
    """Solve for the cell whose conditional CDF has a given logit."""

    dtype = torch.float64

    def __init__(self, model: "Autoregressive", logits: Tensor) -> None:
        self._model, self._logits = model, logits

    def number(self, column: int, heads: Tensor, base: Conditional) -> Tensor:
        warps, target = self._model.warps, self._logits[column]

        def excess(stretched: np.ndarray, index: np.ndarray) -> np.ndarray:
            rows = as_tensor(index, target.device, torch.int64)
            position = as_tensor(np.sinh(stretched)[None], target.device)
            x, slope = warps.forward(position, slice(column, column + 1))
            residual = (x - base.mean[:, None, rows]) / base.deviation[:, None, rows]
            cells = point_targets(residual, slope, self.dtype)
            below, above = mixture.log_tails(heads[:, None, ..., rows], cells)
            return (below[0] - above[0] - target[rows]).cpu().numpy()

        # A mixture's quantile lies between those of its components.
        _, location, log_precision = mixture.unpack(heads[:, None])
        quantiles = (location + target * (-log_precision).exp())[:, 0]
        extremes = torch.stack(
            [quantiles.amin((0, 2)) - 1e-6, quantiles.amax((0, 2)) + 1e-6]
        )
        values = base.mean + base.deviation * extremes
        warp = torch.arange(values.shape[1], device=target.device)[:, None]
        ends = warps.inverse(values, warp.expand_as(values), column)
        bracket = np.arcsinh(
            torch.stack(ends.flatten(0, 1).aminmax(dim=0)).cpu().numpy()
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
        below = logits.softmax(1).mean(0).cumsum(0) * (
            1 - self._model.categories.reserved
        )
        return (below[:-1] < self._logits[column].sigmoid()).sum(0)
