"""Keep the tail of a density off the last cell of a bounded lattice.

That cell takes all of the axis beyond it. If it lies just past the training range, it
would get the whole tail, though no row has its value. So the outer half of the unseen
cells before it, the *margin*, is widened to share the tail. The inner half stays as it
is, so that fresh rows just past the training range keep linear relations.

At the fraction ``u`` of a margin, the axis has gained ``extra * u**2``.
"""

from dataclasses import replace

import numpy as np

from .layout import LATTICE, MARGINS, Layout
from .tables import Array

# In scales of the column. Little of a fitted tail lies further past the last row.
_LEAST_DISTANCE = 1.5
_SIGNS = (-1, 1)


def with_margins(layout: Layout, seen: Array, last: Array) -> Layout:
    """Add margins between two (low, high) pairs of places on the axes.

    They are the outer edges of the training range, and the inner ones of the last
    cells, which are NaN for an open end.
    """
    distance = np.c_[list(_SIGNS)] * (last - seen)
    short = (distance > layout.slope / 2) & (distance < _LEAST_DISTANCE)
    short &= layout.features & LATTICE > 0
    return replace(
        layout,
        features=layout.features | MARGINS * short.any(0),
        margin_start=np.where(short, (seen + last) / 2, layout.margin_start),
        margin_width=np.where(short, distance / 2, layout.margin_width),
        margin_extra=np.where(short, _LEAST_DISTANCE - distance, layout.margin_extra),
    )


def widen(layout: Layout, axis: Array) -> Array:
    """Move places on the axes to where the widened margins put them."""
    for side, sign in enumerate(_SIGNS):
        past = sign * (axis - layout.margin_start[side])
        if (inside := past > 0).any():
            share = np.minimum(past / layout.margin_width[side], 1)
            gain = layout.margin_extra[side] * share**2
            axis = np.where(inside, axis + sign * gain, axis)
    return axis


def narrow(layout: Layout, axis: Array) -> Array:
    """Invert `widen`."""
    for side, sign in enumerate(_SIGNS):
        past = sign * (axis - layout.margin_start[side])
        if (inside := past > 0).any():
            width, extra = layout.margin_width[side], layout.margin_extra[side]
            past = np.minimum(past, width + extra)
            share = 2 * past / (width + np.sqrt(width**2 + 4 * extra * past))
            axis = np.where(inside, axis - sign * extra * share**2, axis)
    return axis
