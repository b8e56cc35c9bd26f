"""A causal residual network whose weights are shared over an image's positions.

Activations have shape (positions + 1, rows, units). The extra position is zero,
and stands for every neighbour outside the image.
"""

import itertools
import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear, pad, silu

from .data import as_tensor
from .network import Dropout, Parameters

# The first layer reads the earlier values within this many pixels.
_RADIUS = 2
# Later layers read the position itself and these, at growing distances.
_TAPS = ((0, -1), (-1, -1), (-1, 0), (-1, 1))


class LocalNetwork:
    """The shape of the network; its parameters, of one member, are passed in.

    Positions run over rows, then columns, then channels.
    """

    def __init__(
        self,
        shape: tuple[int, int, int],
        sizes: tuple[int, int, int, int],
        depth: int,
        device: torch.device,
    ) -> None:
        self._shape, self.depth, self.n_positions = shape, depth, math.prod(shape)
        self._n_features, self.width, self._n_outputs, self._n_classes = sizes
        reach = (_RADIUS + 1) * shape[2] - 1
        window = itertools.product(range(-_RADIUS, 1), range(-reach, reach + 1))
        offsets = [[offset for offset in window if offset < (0, 0)]]
        for layer in range(depth):
            step = (1, 2, 4)[layer % 3]
            offsets.append([(step * y, step * x * shape[2]) for y, x in _TAPS])
        self._taps = [as_tensor(self._neighbours(o), device) for o in offsets]

    def _neighbours(self, offsets: list[tuple[int, int]]) -> np.ndarray:
        """Return the position at each offset from each position."""
        line = self._shape[1] * self._shape[2]
        places = np.array(np.divmod(np.arange(self.n_positions), line))
        y, x = places[:, None] + np.array(offsets).T[..., None]
        return np.where(
            (y >= 0) & (x >= 0) & (x < line), y * line + x, self.n_positions
        )

    def initial(self, generator: torch.Generator) -> Parameters:
        """Draw parameters under which every output is zero."""
        width, window = self.width, len(self._taps[0]) * self._n_features
        shapes = {
            "input_weight": (width, window, 1.0),
            "position": (self.n_positions, width, 0.0),
            "label": (self._n_classes, width, 1.0),
            **{
                f"{i}_weight": (width, (1 + len(_TAPS)) * width, 0.5)
                for i in range(self.depth)
            },
            **{f"{i}_bias": (1, width, 0.5) for i in range(self.depth)},
            "output_weight": (self._n_outputs, width, 0.0),
            "skip_weight": (self._n_outputs, window, 0.0),
            "output_bias": (1, self._n_outputs, 0.0),
        }
        return {
            name: torch.randn((1, m, n), generator=generator, dtype=torch.float32)
            * (gain / math.sqrt(n))
            for name, (m, n, gain) in shapes.items()
        }

    def __call__(
        self,
        parameters: Parameters,
        features: Tensor,
        labels: Tensor | None,
        dropout: Dropout | None = None,
        at: slice = slice(None),
        memory: Tensor | None = None,
    ) -> Tensor:
        """Return the outputs at some positions, as (positions, outputs, rows).

        ``memory``, of shape (depth, positions + 1, rows, width), carries the
        units of earlier positions to later ones.
        """
        p = {name: value[0] for name, value in parameters.items()}
        window = features[self._taps[0][:, at].T].transpose(1, 2).flatten(2)
        shift = p["label"] if labels is None else p["label"][labels]
        state = (
            linear(window, p["input_weight"]).add_(p["position"][at, None]).add_(shift)
        )
        for layer, taps in enumerate(self._taps[1:]):
            active = silu(state)
            active = active if dropout is None else dropout(active[None])[0]
            if memory is None:
                known = pad(active, (0, 0, 0, 0, 0, 1))
            else:
                known = memory[layer]
                known[:-1][at] = active
            total = (state + p[f"{layer}_bias"]).flatten(0, 1)
            reads = [active, *(known.index_select(0, tap[at]) for tap in taps)]
            for read, weight in zip(
                reads, p[f"{layer}_weight"].split(self.width, 1), strict=True
            ):
                total = total.addmm_(read.flatten(0, 1), weight.T)
            state = total.view_as(state)
        outputs = linear(silu(state), p["output_weight"], p["output_bias"][0])
        return (outputs + linear(window, p["skip_weight"])).mT.contiguous()
