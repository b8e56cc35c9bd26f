"""One-sided SOAP (Vyas et al., 2024): Adam in the eigenbasis of a layer's inputs."""

import torch
from torch import Tensor

from .network import Parameters

_MOMENTUM, _SECOND_MOMENT = 0.9, 0.98
# The most inputs that are rotated, in all and for each output.
_MAX_ROTATED, _MAX_ASPECT = 544, 24
_REFRESH = 40


class Soap:
    """Update stacked members in place, each independently of the others.

    Every parameter has shape (members, outputs, inputs) and is a view of the
    one vector `flat`, so that Adam's arithmetic is a few operations in all.
    Entries outside a parameter's mask stay exactly zero. ``decay`` applies to
    the parameters whose names end in ``weight``.
    """

    def __init__(self, parameters: Parameters, masks: Parameters, decay: float) -> None:
        self._shapes = {name: value.shape for name, value in parameters.items()}
        self.flat = torch.cat([value.flatten() for value in parameters.values()])
        self.parameters = {
            name: view.requires_grad_() for name, view in self.views(self.flat).items()
        }
        self._mask, self._decay = (
            torch.ones_like(self.flat),
            torch.zeros_like(self.flat),
        )
        for name, mask in masks.items():
            self.views(self._mask)[name].copy_(mask)
        for name, view in self.views(self._decay).items():
            view.fill_(decay if name.endswith("weight") else 0)
        self._mean, self._square, self._plain, self._rotated = self.flat.new_zeros(
            (4, len(self.flat))
        )
        views = (
            self.views(v).values() for v in (self._plain, self._rotated, self._mean)
        )
        self._bases = [_Basis(*buffers) for buffers in zip(*views, strict=True)]
        self._steps, self._next_refresh = 0, 1

    def views(self, flat: Tensor) -> Parameters:
        """Cut a vector like `flat` into named parameters that share its memory."""
        parts = flat.detach().split([shape.numel() for shape in self._shapes.values()])
        return {
            name: part.view(shape)
            for (name, shape), part in zip(self._shapes.items(), parts, strict=True)
        }

    def step(self, loss: Tensor, learning_rate: float) -> None:
        gradients = torch.autograd.grad(
            loss, list(self.parameters.values()), materialize_grads=True
        )
        torch.cat([gradient.flatten() for gradient in gradients], out=self._plain)
        self._plain.nan_to_num_(0.0, 0.0, 0.0).clamp_(-1e3, 1e3).mul_(self._mask)
        self._steps += 1
        refresh = self._steps == self._next_refresh
        if refresh:
            self._next_refresh += min(_REFRESH + self._steps // 20, 2 + 2 * self._steps)
        for basis in self._bases:
            basis.enter(
                observe=self._steps < 20 or self._steps % 3 == 0, refresh=refresh
            )
        # The offset keeps the moments of idle entries clear of denormals.
        work = self._rotated.add_(1e-15)
        self._mean.lerp_(work, 1 - _MOMENTUM)
        self._square.lerp_(work.square_(), 1 - _SECOND_MOMENT)
        torch.add(self._square, 1e-14, out=work).rsqrt_().mul_(self._mean).clamp_(-3, 3)
        for basis in self._bases:
            basis.leave()
        bias = (1 - _MOMENTUM**self._steps) / (1 - _SECOND_MOMENT**self._steps) ** 0.5
        self.flat.addcmul_(self.flat, self._decay, value=-learning_rate)
        self.flat.addcmul_(self._plain, self._mask, value=-learning_rate / bias)


class _Basis:
    """Moves one parameter between its plain and its rotated buffer.

    A vector, or a matrix with too many inputs, is not rotated.
    """

    def __init__(self, plain: Tensor, rotated: Tensor, mean: Tensor) -> None:
        self._plain, self._rotated, self._mean = plain, rotated, mean
        members, outputs, inputs = plain.shape
        self._active = outputs > 1 and 1 < inputs <= min(
            _MAX_ROTATED, _MAX_ASPECT * outputs
        )
        if self._active:
            self._basis = torch.eye(inputs).to(plain).repeat(members, 1, 1)
            self._moment = torch.zeros_like(self._basis)

    def enter(self, observe: bool, refresh: bool) -> None:
        if not self._active:
            self._rotated.copy_(self._plain)
            return
        if observe:
            self._moment.baddbmm_(self._plain.mT, self._plain, beta=0.95)
        if refresh:
            self._refresh()
        torch.bmm(self._plain, self._basis, out=self._rotated)

    def leave(self) -> None:
        if self._active:
            torch.bmm(self._rotated, self._basis.mT, out=self._plain)
        else:
            self._plain.copy_(self._rotated)

    def _refresh(self) -> None:
        """Take one step of power iteration, and carry the momentum along."""
        mean = self._mean @ self._basis.mT
        scale = self._moment.diagonal(dim1=1, dim2=2).mean(1)[:, None, None] + 1e-30
        power = (self._moment / scale) @ self._basis + 1e-4 * self._basis
        self._basis = torch.linalg.qr(power).Q.hardshrink(1e-8).contiguous()
        self._mean.copy_(mean @ self._basis)
