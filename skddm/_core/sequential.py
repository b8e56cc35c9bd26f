"""Bijections that model each column given those before it."""

from abc import abstractmethod

import torch
from torch import Tensor

from .bijection import Bijection
from .data import Rows, Snap
from .rules import Draw, Invert, Rule
from .warp import Warps


class Sequential(Bijection):
    """Each latent is a conditional CDF, so one sweep samples and inverts."""

    conditions = True
    warps: Warps

    @abstractmethod
    def sweep(self, rows: Rows, snap: Snap, rule: Rule) -> Tensor:
        """Fill the scored cells of ``rows``, and return all positions on the axes."""

    def from_logits(self, logits: Tensor, rows: Rows, snap: Snap) -> Tensor:
        rule = Invert(self.warps, logits, self.settings["reserved"])
        return self.sweep(rows, snap, rule)

    def sample(self, rows: Rows, snap: Snap, generator: torch.Generator) -> Tensor:
        return self.sweep(rows, snap, Draw(self.warps, generator))
