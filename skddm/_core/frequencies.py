"""Counts of categories, whose conditionals the softmax heads correct."""

from typing import NamedTuple

import torch
from torch import Tensor

from .categories import Categories
from .data import ABSENT, Rows

_PSEUDO_ROWS = (0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 1000.0)
_POOLED_PRIOR = 0.5
# A parent must gain this many nats over all rows, since many are tried.
_CLEAR_GAIN = 5.0
# Pairs of columns are counted only within these many cells and products.
_PAIR_CELLS, _PAIR_PRODUCTS = 2**20, 2**31


class Frequencies(NamedTuple):
    """Each category's weight by class and by the state of one earlier column.

    That column is its parent. State 0 holds every row, and serves where the
    parent is unknown; state ``c + 1`` holds the rows with the parent's code ``c``.

    Attributes
    ----------
    counts, prior, expected : Tensor of shape (categories, classes, states)
        ``prior`` holds pseudo-counts in the shares of the whole table, and
        ``expected`` what the sum of both would be under those shares.
    parent, parent_size : Tensor of shape (categories,)
        The parent's place in the table, and its categories: 0 if there is none.
    """

    counts: Tensor
    prior: Tensor
    expected: Tensor
    parent: Tensor
    parent_size: Tensor

    def totals(self, part: slice = slice(None)) -> Tensor:
        """Return each category's weight in the whole table, as (categories, 1)."""
        return self.counts[part, :, :1].sum(1)

    def logits(
        self, rows: Rows, left_out: Tensor | None = None, part: slice = slice(None)
    ) -> Tensor:
        """Return what class and parent add to the logits, as (categories, rows).

        ``left_out`` is each row's own share of the counts.
        """
        parent = self.parent[part]
        known = rows.lower[parent] < self.parent_size[part, None]
        known &= self.parent_size[part, None] > 0
        if rows.roles is not None:
            known &= rows.roles[parent] != ABSENT
        cell = torch.where(known, rows.lower[parent] + 1, 0).long()
        if rows.labels is not None:
            cell += rows.labels * self.counts.shape[2]
        counts, prior, expected = (
            table[part].flatten(1).gather(1, cell) for table in self[:3]
        )
        if left_out is not None:
            counts.sub_(left_out).clamp_(min=0)
            # The row is in the whole table's shares too.
            prior *= (1 - left_out / (self.totals(part) + _POOLED_PRIOR)).clamp_(
                min=1e-3
            )
        return counts.add_(prior).div_(expected).log_()


def fit_frequencies(
    categories: Categories, one_hot: Tensor, memberships: Tensor, evenness: float
) -> Frequencies:
    """Choose each column's parent and pseudo-counts by leave-one-out likelihood."""
    sizes = categories.sizes[:, 0].tolist()
    cells = len(memberships) * categories.total**2
    paired = cells <= _PAIR_CELLS and cells * one_hot.shape[1] <= _PAIR_PRODUCTS
    every = torch.ones_like(one_hot[:1])
    tables, parents = [], []
    for k, column in enumerate(one_hot.split(sizes)):
        earlier = sizes[: k * paired]
        states = torch.cat([every, one_hot[: sum(earlier)]])
        # Number 0 is the state that holds every row, and j + 1 is column j.
        owner = torch.cat([categories.owner[:1], categories.owner[: sum(earlier)] + 1])
        table, gains = _count(column, states, owner, memberships)
        gains[1:] -= _CLEAR_GAIN / evenness
        best = int(gains.argmax())
        tables.append(table[..., (owner == 0) | (owner == best)])
        parents.append(best - 1)
    most = max(table.shape[3] for table in tables)
    padded = [torch.nn.functional.pad(t, (0, most - t.shape[3])) for t in tables]
    parent = categories.owner.new_tensor(parents)[categories.owner]
    counts, prior, expected = torch.cat(padded, 1)
    return Frequencies(
        counts,
        prior,
        expected,
        categories.columns[parent],
        categories.sizes[parent, 0] * (parent >= 0),
    )


def _count(
    column: Tensor, states: Tensor, owner: Tensor, memberships: Tensor
) -> tuple[Tensor, Tensor]:
    """Return one column's three tables, and what each owner of states gains."""
    counts, squares = (
        torch.stack([column @ (states * share).T for share in shares], 1)
        for shares in (memberships, memberships.square())
    )
    pooled = counts[..., :1].sum(1, keepdim=True) + _POOLED_PRIOR
    pooled /= pooled.sum()
    # The rows of a cell are left out at their mean weight.
    own, totals = squares / counts.clamp(min=1e-12), counts.sum(0)
    options = counts.new_tensor(_PSEUDO_ROWS)[:, None, None, None]
    shares = (counts - own + options * pooled) / (totals - own + options)
    ratios = (shares / pooled).log_()
    gains = counts.new_zeros((len(options), int(owner[-1]) + 1))
    gains.index_add_(1, owner, (counts * ratios).sum((1, 2)))
    gain, best = gains.max(0)
    strength = options.flatten()[best[owner]]
    prior = (pooled * strength).expand_as(counts)
    return torch.stack([counts, prior, pooled * (totals + strength)]), gain
