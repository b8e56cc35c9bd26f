"""How many rows of equal weight some weighted rows are worth, by Kish's formula."""

import numpy as np
from torch import Tensor


def effective_rows(shares: np.ndarray) -> int:
    """Return the worth of rows whose ``shares`` sum to one."""
    return round(1 / (shares @ shares)) if len(shares) else 0


def evenness(weights: Tensor, copies: Tensor, among: Tensor | None = None) -> Tensor:
    """Return the worth of a distinct row, up to one, in each (..., rows) subset.

    ``among`` holds each row's part in a subset. A row that is heavy only by its number
    of ``copies`` is a mode and no fluke, so it lowers nothing.
    """
    among = weights.new_ones(len(weights)) if among is None else among.to(weights)
    totals = (held := among * weights).sum(-1, keepdim=True)
    worth = totals[..., 0] / ((held / totals) @ (weights / copies))
    # Equal weights give exactly one, whatever the rounding.
    return (worth / among.sum(-1) * (1 + 1e-6)).nan_to_num(1.0).clamp(max=1)
