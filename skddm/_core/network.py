"""The masked residual network that maps features to each column's heads.

Every input, unit and output has a degree, and reads only what has no higher
degree. The outputs of column ``k`` have degree ``k`` and its features degree
``k + 1``; inputs of degree 0 feed every unit. Everything is sorted by degree,
so one column needs one contiguous slice of each layer, and sampling computes
each unit once.

Activations have shape (members, units, rows).
"""

import itertools
from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import silu

from .data import FEW_ROWS

# A member's product is cut into blocks from this many multiplications and rows.
_LARGE_PRODUCT, _MANY_ROWS, _BLOCKS = 2**23, 128, 4

Parameters = dict[str, Tensor]
Dropout = Callable[[Tensor], Tensor]


class MaskedNetwork:
    """The shape of the network; its parameters are passed in.

    Parameters
    ----------
    inputs, outputs : dict of str to ndarray
        The ascending degrees of each named group. Empty groups are left out.
    """

    def __init__(
        self,
        n_columns: int,
        inputs: dict[str, np.ndarray],
        outputs: dict[str, np.ndarray],
        width: int,
        depth: int,
    ) -> None:
        self.width, self.depth = width, depth
        # Units of degree 0 tell the first column its class and given columns.
        first = min(max(2, width // 16), width) if n_columns > 1 else width
        spread = np.arange(width - first) * (n_columns - 1) // max(1, width - first)
        degrees = {
            "hidden": np.r_[np.zeros(first, int), 1 + spread],
            **inputs,
            **outputs,
        }
        self._degrees = {name: d for name, d in degrees.items() if len(d)}
        self._inputs = [name for name in inputs if name in self._degrees]
        self._outputs = [name for name in outputs if name in self._degrees]
        # _ends[name][k] counts the entries of a degree below k.
        self._ends = {
            name: np.searchsorted(d, np.arange(n_columns + 2)).tolist()
            for name, d in degrees.items()
        }
        #: The degrees at which a large product is cut; none keeps it whole.
        self.cuts = sorted({n_columns * k // _BLOCKS for k in range(_BLOCKS + 1)})

    def output_degrees(self) -> dict[str, np.ndarray]:
        return {name: self._degrees[name] for name in self._outputs}

    def part(self, name: str, degree: int) -> slice:
        """Locate the entries of one degree within a group."""
        return slice(*self._ends[name][degree : degree + 2])

    def _block(
        self, source: str, target: str, first: int, stop: int
    ) -> tuple[slice, int]:
        """Locate a range of degrees in a layer, and count the inputs that it reads."""
        ends = self._ends[target]
        return slice(ends[first], ends[stop]), self._ends[source][stop]

    def masks(self) -> Parameters:
        degrees = {name: torch.from_numpy(d) for name, d in self._degrees.items()}
        hidden = degrees["hidden"]
        return {
            **{f"{n}_weight": hidden[:, None] >= degrees[n] for n in self._inputs},
            **{f"{i}_weight": hidden[:, None] >= hidden for i in range(self.depth)},
            **{f"{n}_weight": degrees[n][:, None] >= hidden for n in self._outputs},
        }

    def initial(self, generator: torch.Generator) -> Parameters:
        """Draw the parameters of one member, under which every output is zero."""
        parameters = {}
        for name, mask in self.masks().items():
            group = name.removesuffix("_weight")
            shape = (1, len(mask), mask.shape[1] + 1)
            noise = torch.randn(shape, generator=generator, dtype=torch.float32)
            noise *= 0.0 if group in self._outputs else 0.5
            parameters[name] = noise[..., 1:] * mask / mask.sum(1, True).clamp(1).sqrt()
            if group not in self._inputs[1:]:
                parameters[f"{group}_bias"] = noise[..., :1].clone()
        return parameters

    def __call__(
        self,
        parameters: Parameters,
        inputs: Mapping[str, Tensor | None],
        dropout: Dropout | None = None,
        column: int | None = None,
        memory: Tensor | None = None,
    ) -> dict[str, Tensor]:
        """Return the outputs of one column, or by default of all.

        An input of None is zero. ``memory``, of shape (depth + 1, members, width,
        rows), carries the units of earlier columns to later ones.
        """

        def affine(name: str, x: Tensor, source: str, target: str) -> Tensor:
            weight, bias = parameters[f"{name}_weight"], parameters.get(f"{name}_bias")
            if column is not None:
                rows, known = self._block(source, target, column, column + 1)
                weight, x = weight[:, rows, :known], x[..., :known, :]
                return _affine(weight, x, None if bias is None else bias[:, rows])
            size = weight.shape[1] * weight.shape[2] * x.shape[-1]
            large = size >= _LARGE_PRODUCT and x.shape[-1] >= _MANY_ROWS
            if bias is None or torch.is_grad_enabled() or not (large and self.cuts):
                return _affine(weight, x, bias)
            # As a weight of an input of one, the bias takes no pass over the result.
            weight = torch.cat([bias, weight], 2)
            x = torch.cat([torch.ones_like(x[..., :1, :]), x], -2)
            x = x.expand(weight.shape[0], -1, -1)
            result = x.new_empty((*weight.shape[:2], x.shape[2]))
            # Blocks along the diagonal skip most of the masked half.
            for first, stop in itertools.pairwise(self.cuts):
                rows, known = self._block(source, target, first, stop)
                read = slice(1 + known)
                result[:, rows].baddbmm_(weight[:, rows, read], x[:, read], beta=0)
            return result

        def activate(layer: int, state: Tensor) -> Tensor:
            if memory is None or column is None:
                return silu(state)
            memory[layer, :, self.part("hidden", column)] = silu(state)
            return memory[layer]

        state, *others = (
            affine(name, x, name, "hidden")
            for name in self._inputs
            if (x := inputs[name]) is not None
        )
        state = sum(others, state)
        for layer in range(self.depth):
            active = activate(layer, state)
            active = active if dropout is None else dropout(active)
            state = affine(str(layer), active, "hidden", "hidden").add_(state)
        active = activate(self.depth, state)
        return {name: affine(name, active, "hidden", name) for name in self._outputs}


def _affine(weight: Tensor, x: Tensor, bias: Tensor | None) -> Tensor:
    x = x.expand(weight.shape[0], -1, -1)
    if x.shape[2] >= FEW_ROWS:
        return _product(weight, x, bias)
    return _product(x.mT.contiguous(), weight.mT, None if bias is None else bias.mT).mT


def _product(a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
    return a.bmm(b) if bias is None else bias.baddbmm(a, b)
