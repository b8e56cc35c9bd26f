"""Score a few rows under several column orders in one pass."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .autoregressive import Autoregressive
from .bijection import Bijection, averaged
from .data import Rows, as_tensor
from .features import N_CONTEXT
from .gaussian import Gaussians
from .leaving_out import Own
from .network import Dropout, Parameters
from .reordered import Reordered

# Each copy of a row with gaps factors its own matrices, which must stay in cache.
_FACTORED_CELLS = 80_000

_Arrays = dict[str, np.ndarray]


class Stack:
    """Bijections of one table that differ in the order of the columns."""

    def __init__(self, bijections: Sequence[Bijection]) -> None:
        self._bijections = bijections

    @cached_property
    def _abreast(self) -> _Abreast | None:
        """Return the joint model, if there are several and their Gaussians match."""
        if len(self._bijections) == 1:
            return None
        shapes = {each.arrays["gaussians"]["mean"].shape for each in self._bijections}
        return _Abreast(self._bijections) if len(shapes) == 1 else None

    def class_terms(self, rows: Rows, dtype: torch.dtype) -> Tensor:
        """Average each one's members, to (bijections, columns, rows, classes)."""
        first, count = self._bijections[0], len(self._bijections)
        # A pass over a few rows costs by its operations, not by their size.
        most = first.chunk_size
        if rows.roles is not None:
            most = min(most, _FACTORED_CELLS // first.n_columns**2)
        if count * rows.size * first.n_classes <= most and self._abreast is not None:
            terms = averaged(self._abreast.class_terms(rows, dtype))
            return terms.unflatten(0, (count, -1))
        return torch.stack(
            [averaged(each.class_terms(rows, dtype)) for each in self._bijections]
        )


class _Abreast(Reordered):
    """One model of a table that is repeated, side by side, in each order.

    It serves only `class_terms`. Its network takes each order as further members.
    Its Gaussians take it as further warps, or for rows with gaps as further classes.
    """

    def __init__(self, models: Sequence[Bijection]) -> None:
        first, size = models[0], models[0].n_columns
        assert isinstance(first, Autoregressive)
        orders = np.array([m.settings.get("order", range(size)) for m in models])
        joins = _JOINS | {"frequencies": partial(_frequencies, size=size)}
        arrays = {
            group: joins[group]([m.arrays[group] for m in models])
            for group in first.arrays
        }
        super().__init__(
            first.settings | {"order": orders.ravel()}, arrays, first.device
        )
        self.is_direct, self.chunk_size = first.is_direct, first.chunk_size
        # Each order's weights have their own masks, and none has the wide table's.
        self.network.cuts = []
        self._models, self._count = models, len(models)
        starts = size * np.arange(self._count)[:, None]
        self._places = as_tensor((orders.argsort() + starts).ravel(), self.device)

    def tensors(self, group: str, dtype: torch.dtype | None = None) -> Parameters:
        tensors = super().tensors(group, dtype)
        if group != "parameters":
            return tensors
        # A product with few rows reads its weights fastest by columns.
        return {name: t.mT.contiguous().mT for name, t in tensors.items()}

    @cached_property
    def _by_order(self) -> Gaussians:
        groups = [model.tensors("gaussians") for model in self._models]
        return Gaussians(
            *(torch.cat([g[k] for g in groups]) for k in Gaussians._fields)
        )

    def _residuals(
        self, x: Tensor, roles: Tensor | None, labels: Tensor | None, own: Own | None
    ) -> tuple[Tensor, Tensor]:
        assert roles is not None
        firsts = self.n_classes * torch.arange(self._count, device=self.device)[:, None]
        classes = firsts + (0 if labels is None else labels)
        x, roles = (
            t.unflatten(-2, (self._count, -1)).transpose(-3, -2) for t in (x, roles)
        )
        whitened = self._by_order.residuals(
            x.flatten(-2), roles.flatten(-2), classes.expand(x.shape[-2:]).flatten()
        )
        residual, slope = (
            t.reshape(x.shape).transpose(1, 2).flatten(1, 2) for t in whitened
        )
        return residual, slope

    def _network(
        self, parameters: Parameters, inputs: dict[str, Any], dropout: Dropout | None
    ) -> dict[str, Tensor]:
        # The context has several parts, and each runs over all the orders.
        parts = [self.n_columns] * N_CONTEXT + [self.categories.total, self.n_columns]
        for name in ("features", "one_hot", "context"):
            if (x := inputs[name]) is None:
                continue
            if name == "context":
                blocks = [
                    b.unflatten(0, (self._count, -1)) for b in x.split(parts) if len(b)
                ]
                x = torch.cat(blocks, 1)
            each = x.view(self._count, -1, x.shape[-1])
            inputs[name] = torch.cat([each] * self.n_members)
        return {
            name: x.reshape(self.n_members, -1, x.shape[2])
            for name, x in self.network(parameters, inputs, dropout).items()
        }


def _padded(arrays: list[np.ndarray], axis: int) -> np.ndarray:
    """Concatenate arrays, whose last entries repeat up to a common length."""
    most = max(array.shape[-1] for array in arrays)
    return np.concatenate([a.take(range(most), -1, mode="clip") for a in arrays], axis)


def _axes(groups: list[_Arrays]) -> _Arrays:
    return {name: np.concatenate([g[name] for g in groups]) for name in groups[0]}


def _warps(groups: list[_Arrays]) -> _Arrays:
    return {name: _padded([g[name] for g in groups], -2) for name in groups[0]}


def _frequencies(groups: list[_Arrays], size: int) -> _Arrays:
    moved = [g | {"parent": g["parent"] + k * size} for k, g in enumerate(groups)]
    return {name: _padded([g[name] for g in moved], 0) for name in groups[0]}


def _contrasts(groups: list[_Arrays]) -> _Arrays:
    size, width = len(groups[0]["first"]), len(groups[0]["column"])
    steps = {"column": size, "first": width, "places": width, "table": 0}
    return {
        name: np.concatenate([g[name] + k * step for k, g in enumerate(groups)])
        for name, step in steps.items()
    }


def _interleaved(arrays: list[np.ndarray], axis: int) -> np.ndarray:
    shape = arrays[0].shape
    return np.stack(arrays, axis + 1).reshape(*shape[:axis], -1, *shape[axis + 1 :])


def _gaussians(groups: list[_Arrays]) -> _Arrays:
    return groups[0] | {
        name: _interleaved([g[name] for g in groups], 1)
        for name in ("mean", "whitener", "spread")
    }


def _parameters(groups: list[_Arrays]) -> _Arrays:
    joined = {name: _interleaved([g[name] for g in groups], 0) for name in groups[0]}
    if "direct_weight" in joined:
        joined["direct_weight"] = np.hstack([g["direct_weight"] for g in groups])
    return joined


_JOINS: dict[str, Callable[[list[_Arrays]], _Arrays]] = {
    "axes": _axes,
    "warps": _warps,
    "contrasts": _contrasts,
    "gaussians": _gaussians,
    "parameters": _parameters,
}
