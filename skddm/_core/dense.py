"""The dense bijection: square layers and increasing activations."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from . import penalties
from .activation import N_KNOTS, REACH, SPACING, Activation
from .bijection import Bijection, to_arrays
from .data import Axes, Rows, Snap, as_tensor
from .dequantise import dequantise
from .gaussian import Gaussians
from .latents import Normal, latent_of
from .leaving_out import Own
from .network import Dropout, Parameters
from .shrinkage import fit_gaussians
from .warp import Warps, fit_warps

# The fixed points at which a row with tied cells is scored.
_N_DRAWS = 8
_MAX_LOG_SLOPE = 4.0
# Parameters are multiplied by these, so that one learning rate suits them all.
_MATRIX_GAIN, _BIAS_GAIN = 6.0, 3.0
# The last layer moves slowly: it would blur the sharp edge of a sparse target.
_LAST_GAIN = 0.1
# How many times larger a residual may become when its row is left out.
_MAX_LEFT_OUT = 3.0


class Batch(NamedTuple):
    """Whitened points of (columns, draws, rows) and log weights of (draws, rows)."""

    white: Tensor
    log_weight: Tensor
    labels: Tensor | None


class Layers(NamedTuple):
    """Affine maps, with an activation between each and the next."""

    weights: Tensor
    biases: Tensor
    activations: list[Activation]

    def forward(self, x: Tensor, labels: Tensor | None) -> tuple[Tensor, Tensor]:
        """Map (columns, rows), and return each row's log determinant too."""
        log_det = torch.linalg.slogdet(self.weights).logabsdet.sum()
        steps = zip(self.weights, self.biases, [*self.activations, None], strict=True)
        for weight, bias, activation in steps:
            x = torch.addmm(_by_class(bias, labels), weight, x)
            if activation is not None:
                x, slope = activation.forward(x, labels)
                log_det = log_det + slope.log().sum(0)
        return x, log_det

    def inverse(self, x: Tensor, labels: Tensor | None) -> Tensor:
        steps = zip(self.weights, self.biases, [*self.activations, None], strict=True)
        for weight, bias, activation in reversed(list(steps)):
            if activation is not None:
                x = activation.inverse(x, labels)
            x = torch.linalg.solve(weight, x - _by_class(bias, labels))
        return x


def _by_class(table: Tensor, labels: Tensor | None) -> Tensor:
    return table if labels is None else table.index_select(1, labels)


class Dense(Bijection):
    """One warp, each class's whitening, the layers, and the latent's activation.

    The layers start as rotations that undo each other, and their last activation
    as the map from a normal to the target, so the untrained model is the Gaussian.
    Classes share the matrices, and have their own biases and slopes. A row's log
    density has no terms by column: each column gets an equal share.
    """

    conditions = False

    def __init__(
        self,
        settings: dict[str, Any],
        arrays: dict[str, dict[str, np.ndarray]],
        device: torch.device,
    ) -> None:
        super().__init__(settings, arrays, device)
        self.warps = Warps(**self.tensors("warps"))
        self.gaussians = Gaussians(**self.tensors("gaussians"))
        self.latent = latent_of(settings)
        self._divergence = penalties.Divergence(self.latent)
        self._rotations = self.tensors("layers")["rotations"]
        self._levels = self.tensors("layers")["levels"]
        self._centre, self._scale, self._log_slopes = self._target_shape()
        self._gains = torch.ones_like(self._rotations[:, :1, :1])
        self._gains[-1] = _LAST_GAIN
        self.row_size = 4 * self.n_columns
        draws = _N_DRAWS if self.axes.tied.any() else 1
        self.chunk_size = self._appetite * int(
            np.clip(2**17 // (self.n_columns * draws), 256, 4096)
        )

    def _target_shape(self) -> tuple[float, float, Tensor]:
        """Return the median and scale of the target's input, and the first slopes."""

        def from_normal(x: Any) -> np.ndarray:
            return self.latent.inputs(Normal().logits(np.array(x, float)))

        low, centre, high = from_normal([-1, 0, 1]).tolist()
        edges = np.linspace(-1, 1, N_KNOTS + 1) * (REACH + SPACING / 2)
        scale = (high - low) / 2
        log_slopes = np.zeros((len(self._rotations) - 1, 1, 1, N_KNOTS))
        log_slopes[-1] = np.log(np.diff(from_normal(edges)) / SPACING / scale)
        return centre, scale, as_tensor(log_slopes, self.device)

    @classmethod
    def start(
        cls,
        settings: dict[str, Any],
        axes: Axes,
        rows: Rows,
        memberships: Tensor,
        copies: Tensor,
        seeds: list[int],
    ) -> Self:
        random, n_columns = np.random.default_rng(seeds[0]), len(axes.tied)
        n_layers, n_classes = 4 * settings["depth"] + 2, settings["n_classes"]
        grid = np.tile((np.arange(_N_DRAWS) + 0.5) / _N_DRAWS, (n_columns, 1))
        layers = {
            "rotations": _rotations(n_layers, n_columns, random),
            "levels": random.permuted(grid, axis=1).T[:, None, :, None].copy(),
        }
        units = (n_layers - 1) * n_columns
        shapes = {
            "matrix_weight": (n_layers * n_columns, n_columns),
            "bias": (n_layers * n_columns, n_classes),
            "slope_weight": (units, N_KNOTS),
        }
        if n_classes > 1:
            shapes["class_weight"] = (units * n_classes, N_KNOTS)
        arrays = {
            "axes": axes._asdict(),
            **_best_gaussians(axes, rows.spread(random), memberships, copies),
            "layers": layers,
            "parameters": {k: np.zeros((1, *s), np.float32) for k, s in shapes.items()},
        }
        return cls(settings, arrays, rows.lower.device)

    def layers(self, parameters: Parameters) -> Layers:
        size, change = self.n_columns, parameters["matrix_weight"]
        gains = self._gains.to(change)
        weights = self._rotations.to(change).addcmul(
            change.view(-1, size, size), gains, value=_MATRIX_GAIN / math.sqrt(size)
        )
        log_slopes = parameters["slope_weight"].view(-1, size, 1, N_KNOTS)
        if self.n_classes > 1:
            shape = (-1, size, self.n_classes, N_KNOTS)
            log_slopes = log_slopes + parameters["class_weight"].view(shape)
        log_slopes = log_slopes.clamp(-_MAX_LOG_SLOPE, _MAX_LOG_SLOPE)
        stack = Activation.from_slopes((log_slopes + self._log_slopes.to(change)).exp())
        return Layers(
            weights,
            parameters["bias"].view(-1, size, self.n_classes) * (gains * _BIAS_GAIN),
            [Activation(*pair) for pair in zip(*stack, strict=True)],
        )

    def prepare(self, rows: Rows, dtype: torch.dtype, own: Own | None = None) -> Batch:
        levels = self._levels if rows.levels is None else rows.levels[None, None]
        points, log_weight = dequantise(self.warps, self.axes, rows, levels)
        # Draws take the place of warps, over which the Gaussian broadcasts.
        white, slope = self.gaussians.residuals(points[:, 0], None, rows.labels)
        log_weight = log_weight[:, 0]
        if own is not None:
            fresh, slope = self.gaussians.residuals(
                points[:, 0], None, rows.labels, own
            )
            # The Gaussian saw another draw of a tied row, whose leverage may be lower.
            limit = _MAX_LEFT_OUT * white.abs()
            white = fresh.clamp_(-limit, limit)
            log_weight = log_weight - self.warps.optimism.sum() * own.counted
        log_weight = log_weight + slope.log_().sum(1)
        white = white.transpose(0, 1).to(dtype).contiguous()
        return Batch(white, log_weight.to(dtype), rows.labels)

    def _encode(self, layers: Layers, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the latents' inputs, shaped like ``white``, and the terms."""
        n_columns, n_draws, n_rows = batch.white.shape
        labels = None if batch.labels is None else batch.labels.repeat(n_draws)
        x, log_det = layers.forward(batch.white.flatten(1), labels)
        inputs = x * self._scale + self._centre
        scores = self.latent.log_density(inputs).sum(0) + log_det
        scores = scores.view(n_draws, n_rows) + batch.log_weight
        scores = scores[0] if n_draws == 1 else scores.logsumexp(0) - math.log(n_draws)
        share = scores / n_columns + math.log(self._scale)
        return inputs.view_as(batch.white), share.expand(1, n_columns, n_rows)

    def member_terms(
        self, parameters: Parameters, batch: Batch, dropout: Dropout | None = None
    ) -> Tensor:
        return self._encode(self.layers(parameters), batch)[1]

    def training_terms(
        self, parameters: Parameters, batch: Batch, dropout: Dropout | None, copies: int
    ) -> tuple[Tensor, Tensor | None]:
        layers = self.layers(parameters)
        inputs, terms = self._encode(layers, batch)
        own_class = inputs[:, 0, ::copies]
        measures: dict[str, Callable[[], Tensor]] = {
            "condition_penalty": lambda: penalties.log_condition(layers.weights),
            "marginal_penalty": lambda: self._divergence(
                self.latent.activate(own_class)
            ),
            "dependence_penalty": lambda: penalties.dependence(own_class),
        }
        parts = [
            self.settings[name] * measure()
            for name, measure in measures.items()
            if self.settings[name]
        ]
        return terms, torch.stack(parts).sum(0, keepdim=True) if parts else None

    def rough_scores(self, rows: Rows) -> Tensor:
        points = dequantise(self.warps, self.axes, rows, _levels_or_middle(rows))[0]
        return self.gaussians.log_density(points[0], 0)

    def to_logits(self, rows: Rows, dtype: torch.dtype) -> Tensor:
        batch = self.prepare(rows._replace(levels=_levels_or_middle(rows)), dtype)
        inputs = self._encode(self.layers(self.parameters(dtype)), batch)[0][:, 0]
        logits = self.latent.logits(inputs.double().cpu().numpy())
        return as_tensor(logits, self.device, dtype)

    def from_logits(self, logits: Tensor, rows: Rows, snap: Snap) -> Tensor:
        inputs = as_tensor(self.latent.inputs(logits.cpu().numpy()), self.device)
        layers, labels = self.layers(self.parameters(torch.float64)), rows.labels
        white = layers.inverse((inputs - self._centre) / self._scale, labels)
        warped, gaussians = white.new_empty(white.shape), self.gaussians
        for part, classes, _, whiteners in gaussians.groups(None, labels):
            residual = white[part].movedim(1, 0) * gaussians.spread[classes, 0]
            centred = torch.linalg.solve_triangular(
                whiteners[:, 0], residual, upper=False
            )
            warped[part] = (centred + gaussians.mean[classes, 0]).movedim(0, 1)
        only = torch.zeros(rows.size, dtype=torch.int64, device=self.device)
        return torch.stack(
            [self.warps.inverse(x, only, k) for k, x in enumerate(warped)]
        )

    def sample(self, rows: Rows, snap: Snap, generator: torch.Generator) -> Tensor:
        levels = torch.empty_like(rows.lower).uniform_(generator=generator)
        return self.from_logits(levels.logit(1e-16), rows, snap)


def _levels_or_middle(rows: Rows) -> Tensor:
    return torch.full_like(rows.lower, 0.5) if rows.levels is None else rows.levels


def _rotations(n_layers: int, size: int, random: np.random.Generator) -> np.ndarray:
    """Chain random frames; the first and the last two are the whitened axes."""
    frames = np.linalg.qr(random.normal(size=(n_layers + 1, size, size))).Q
    frames[[0, 1, -2, -1]] = np.eye(size)
    return frames[1:] @ frames[:-1].mT


def _best_gaussians(
    axes: Axes, rows: Rows, memberships: Tensor, copies: Tensor
) -> dict[str, dict[str, np.ndarray]]:
    """Return the warp and Gaussians that have the best leave-one-out likelihood."""
    weights, device = memberships.sum(0), memberships.device
    fitted = fit_warps(rows, weights, copies)
    warps = Warps(**{name: as_tensor(a, device) for name, a in fitted.items()})
    levels = _levels_or_middle(rows)[None, None]
    points, log_weight = dequantise(warps, axes, rows, levels)
    gaussians = fit_gaussians(points[0], None, None, memberships, copies)
    slopes = gaussians.whitener.diagonal(dim1=2, dim2=3) / gaussians.spread[..., 0]
    fit = log_weight[0] @ weights + memberships.sum(1) @ slopes.log().sum(2)
    best = [int((fit / weights.sum() - warps.optimism.sum((1, 2))).argmax())]
    return {
        "warps": {k: a if k == "knots" else a[best] for k, a in fitted.items()},
        "gaussians": to_arrays(
            {
                k: t if k == "total" else t[:, best]
                for k, t in gaussians._asdict().items()
            }
        ),
    }
