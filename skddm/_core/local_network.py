"""A causal residual network whose weights are shared over an image's positions.

Positions run over lines, then columns, then channels. Activations have shape
(images, lines, columns * channels, units).
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import conv2d, linear, pad, silu

from .network import Dropout, Parameters

#: A position, as its line and its place in the line.
Place = tuple[int, int]
# The first layer reads the earlier values within this many pixels.
_RADIUS = 2
# Each later layer reads the neighbours at one of these distances.
_STEPS = (1, 1, 2, 4)


class _Window(NamedTuple):
    """The taps of a layer: ``up`` lines above and ``side`` places to either side.

    They are ``step`` apart, and end with the position itself or just before it.
    """

    up: int
    side: int
    step: tuple[int, int]
    itself: bool

    @property
    def n_taps(self) -> int:
        return self.up * (2 * self.side + 1) + self.side + self.itself

    def padded(self, x: Tensor) -> Tensor:
        side = self.side * self.step[1]
        return pad(x, (0, 0, side, side, self.up * self.step[0], 0))

    def around(self, padded: Tensor, at: Place) -> Tensor:
        """Return the part of a padded image that one position reads."""
        height, width = self.up * self.step[0], 2 * self.side * self.step[1]
        return padded[:, at[0] : at[0] + height + 1, at[1] : at[1] + width + 1]

    def convolve(self, padded: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        later = (self.side + 1 - self.itself) * padded.shape[-1]
        shape = (len(weight), self.up + 1, 2 * self.side + 1, -1)
        kernel = pad(weight, (0, later)).view(shape).permute(0, 3, 1, 2)
        image = padded.permute(0, 3, 1, 2)
        return conv2d(image, kernel, bias, dilation=self.step).permute(0, 2, 3, 1)


@dataclass
class Memory:
    """What a sweep carries from earlier positions to the one that it is ``at``."""

    #: The padded input of each layer.
    layers: list[Tensor]
    #: What the lines above tell the present one.
    above: Tensor
    at: Place = (0, 0)


class LocalNetwork:
    """The shape of the network; its parameters, of one member, are passed in.

    Convolutions read the neighbourhood, one layer also reads the means of whole
    lines above, and a gated layer ends each position.
    """

    def __init__(
        self, shape: tuple[int, int, int], n_features: int, width: int, depth: int
    ) -> None:
        self.grid = (shape[0], shape[1] * shape[2])
        self._n_features, self._width = n_features, width
        self._first = _Window(_RADIUS, (_RADIUS + 1) * shape[2] - 1, (1, 1), False)
        steps = [_STEPS[layer % len(_STEPS)] for layer in range(depth)]
        self._later = [_Window(1, 1, (s, s * shape[2]), True) for s in steps]
        self._summarised = min(1, depth - 1)

    def initial(self, generator: torch.Generator, n_outputs: int) -> Parameters:
        """Draw parameters under which every output is zero."""
        width, window = self._width, self._first.n_taps * self._n_features
        shapes = {
            "input_weight": (width, window, 1.0),
            "position": (math.prod(self.grid), width, 0.0),
            "above_weight": (width, 2 * width, 0.5),
            "gate_weight": (width, width, 1.0),
            "gated_weight": (width, width, 1.0),
            "last_weight": (width, width, 0.5),
            "skip_weight": (n_outputs, window, 0.0),
            "output_weight": (n_outputs, width, 0.0),
            "output_bias": (1, n_outputs, 0.0),
        }
        for layer, taps in enumerate(self._later):
            shapes[f"{layer}_weight"] = (width, taps.n_taps * width, 0.5)
            shapes[f"{layer}_bias"] = (1, width, 0.5)
        return {
            name: torch.randn((1, m, n), generator=generator, dtype=torch.float32)
            * (gain / math.sqrt(n))
            for name, (m, n, gain) in shapes.items()
        }

    def memory(self, features: Tensor, precision: torch.dtype) -> Memory:
        blank = features.new_zeros((*features.shape[:3], self._width), dtype=precision)
        later = (window.padded(blank) for window in self._later)
        return Memory([self._first.padded(features), *later], blank[:, :1, :1])

    def taps(self, inputs: Tensor | Memory) -> Tensor:
        """Return the first feature of earlier neighbours, as (images, positions, taps).

        ``inputs`` are the features of whole images, or the memory of a sweep.
        """
        window = self._first
        if isinstance(inputs, Memory):
            padded = window.around(inputs.layers[0], inputs.at)[..., 0]
        else:
            padded = window.padded(inputs[..., :1])[..., 0]
        patches = padded.unfold(1, window.up + 1, 1).unfold(2, 2 * window.side + 1, 1)
        return patches.flatten(3)[..., : window.n_taps].flatten(1, 2)

    def features_at(self, memory: Memory) -> Tensor:
        """Return a view of the present position's features, as (images, features)."""
        return self._first.around(memory.layers[0], memory.at)[:, -1, self._first.side]

    def __call__(
        self,
        parameters: Parameters,
        inputs: Tensor | Memory,
        precision: torch.dtype,
        dropout: Dropout | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Return the outputs and the last units, each as (images, positions, size).

        ``inputs`` are the features of whole images, or the memory of a sweep. The
        units are computed in ``precision``, and the linear path around them in
        that of the inputs.
        """
        p = {name: value[0] for name, value in parameters.items()}
        position = p.pop("position").view(*self.grid, -1)
        p = {name: value.to(precision) for name, value in p.items()}
        if isinstance(inputs, Memory):
            memory, position = inputs, position[inputs.at]
            features = self._first.around(inputs.layers[0], inputs.at)
        else:
            memory, features = None, self._first.padded(inputs)
        state = self._first.convolve(features.to(precision), p["input_weight"], None)
        state = state + position.to(precision)
        for layer in range(len(self._later)):
            active = silu(state)
            active = active if dropout is None else dropout(active[None])[0]
            state = state + self._layer(layer, p, active, memory)
        state = state.flatten(1, 2)
        gated = silu(linear(state, p["gate_weight"])) * linear(state, p["gated_weight"])
        units = silu(state + linear(gated, p["last_weight"]))
        weight, bias = parameters["skip_weight"][0], parameters["output_bias"][0, 0]
        skip = self._first.convolve(features, weight, bias).flatten(1, 2)
        return skip + linear(units, p["output_weight"]), units

    def _layer(
        self, layer: int, p: Parameters, active: Tensor, memory: Memory | None
    ) -> Tensor:
        window = self._later[layer]
        if memory is None:
            known = window.padded(active)
        else:
            known = window.around(memory.layers[layer + 1], memory.at)
            known[:, -1, window.step[1]] = active[:, 0, 0]
        result = window.convolve(known, p[f"{layer}_weight"], p[f"{layer}_bias"][0])
        if layer != self._summarised:
            return result
        if memory is None:
            return result + self._above(known, p)
        line, place = memory.at
        if not place:
            memory.above = self._above(memory.layers[layer + 1], p)[:, line, None]
        return result + memory.above

    def _above(self, padded: Tensor, p: Parameters) -> Tensor:
        """Summarise, for each line, the one before it and all before it."""
        height, length = self.grid
        last = padded.sum(2, keepdim=True)[:, :-1] / length
        summary = torch.cat([last.cumsum(1) / math.sqrt(height), 2 * last], 3)
        return linear(summary, p["above_weight"])
