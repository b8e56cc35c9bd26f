"""The rules behind "auto". They read only the size and shape of the data."""

import math
from typing import Any, NamedTuple

import numpy as np

from .._columns import reserved_mass
from .._core.training import Plan
from .parameters import PENALTIES, SharedParameters

MAX_COLUMNS = 4096
#: Each class keeps matrices of the columns squared, at 48 bytes an entry.
MAX_CLASS_ENTRIES = 2**27
#: The start alone: one member, with a network too small to cost anything.
UNTRAINED = {
    "n_members": 1,
    "width": 2,
    "depth": 0,
    "n_logistics": 3,
    "stays_untrained": True,
}
_ROUNDS = 32
# With a time budget, the plan is this many times longer, unless time runs out.
_BUDGETED_EFFORT = 16


class Shape(NamedTuple):
    n_rows: int
    n_columns: int


def _chosen(value: Any, rule: Any) -> Any:
    """Return the user's value as a plain Python number, or the rule's."""
    return rule if value == "auto" else type(rule)(value)


def _by_rows(shape: Shape, *steps: tuple[int, float]) -> float:
    """Interpolate between (rows, value) pairs, in the logarithm of the rows."""
    rows, values = zip(*steps, strict=True)
    return float(np.interp(math.log(shape.n_rows), np.log(rows), values))


def n_members(parameters: SharedParameters, shape: Shape) -> int:
    if parameters.bijection == "dense" or parameters.image_shape is not None:
        return 1
    rule = round(_by_rows(shape, (3000, 4), (6000, 3), (12_000, 2), (60_000, 1)))
    # The Gaussians carry a wide table, and a member costs in step with its width.
    return int(_chosen(parameters.n_members, min(rule, max(1, 256 // shape.n_columns))))


def validation_fraction(parameters: SharedParameters, shape: Shape) -> float:
    rule = min(
        _by_rows(shape, (100, 0.2), (500, 0.1), (3000, 0.08)), 1000 / shape.n_rows
    )
    return float(
        _chosen(
            parameters.validation_fraction, max(rule, min(0.01, 5000 / shape.n_rows))
        )
    )


def foreign_weight(chosen: float | str, shape: Shape, images: bool) -> float:
    """Return the weight of a classifier's foreign-class term, for distinct rows.

    On a wide, short table the Gaussians do as well alone, in two thirds of the time.
    """
    short = shape.n_columns > max(128, shape.n_rows) and not images
    return float(_chosen(chosen, 0.0 if short else 1.5))


def settings(parameters: SharedParameters, shape: Shape) -> dict[str, Any]:
    """Return the architecture, as a bijection saves it."""
    width = _by_rows(shape, (1000, 48), (5000, 64), (15_000, 96), (200_000, 192))
    width = max(width, min(2 * shape.n_columns, 128))
    logistics = round(_by_rows(shape, (1000, 2), (8000, 3)))
    logistics -= shape.n_columns > 128
    table = {
        "bijection": parameters.bijection,
        "n_members": n_members(parameters, shape),
        "width": _chosen(parameters.width, 16 * round(width / 16)),
        "depth": _chosen(parameters.depth, 2),
        "n_logistics": _chosen(parameters.n_logistics, logistics),
        "reserved": reserved_mass(shape.n_rows),
        **{name: float(getattr(parameters, name)) for name in PENALTIES},
    }
    if parameters.image_shape is None:
        return table
    return table | {
        "bijection": "pixels",
        "image_shape": (*map(int, parameters.image_shape), 1)[:3],
        "width": _chosen(parameters.width, 32 if shape.n_rows < 5000 else 64),
        "depth": _chosen(parameters.depth, 3),
        "n_logistics": _chosen(parameters.n_logistics, 3),
    }


def plan(
    parameters: SharedParameters,
    shape: Shape,
    effort: float,
    deadline: float | None,
    seed: int,
) -> Plan:
    """Plan a run of ``effort`` times the usual length, before ``max_iter``."""
    batch = 64 * round(_by_rows(shape, (500, 2), (3000, 3), (8000, 4), (1_000_000, 12)))
    rows_per_column = shape.n_rows // shape.n_columns + 1
    learning_rate = float(parameters.learning_rate)
    # Each column of a wide table adds to the signal of a row, and to a step's effect.
    narrow = min(1.0, 128 / shape.n_columns)
    if parameters.image_shape is None:
        batch = 16 * round(batch * narrow**0.75 / 16) or 16
        learning_rate *= narrow**0.65
    else:
        # Every pixel is an example for the shared weights.
        batch, rows_per_column = (
            min(64, max(4, 6400 // shape.n_columns)),
            4 * shape.n_rows,
        )
        learning_rate *= min(0.3, batch / 40)
    batch_size = _chosen(parameters.batch_size, min(batch, 2 * shape.n_rows))
    steps = _by_rows(
        shape, (30, 100), (1000, 300), (5000, 900), (20_000, 2600), (10**6, 10_000)
    )
    # A step of a wide table is dear, and its many columns each teach the network.
    steps *= min(1.0, 100 / shape.n_columns) ** 0.4
    round_steps = max(6, round(steps / _ROUNDS))
    if deadline is not None:
        effort *= _BUDGETED_EFFORT
    if parameters.image_shape is not None:
        # Shared weights keep learning, and a batch of images is small.
        longer = max(1, round(shape.n_rows / 8000)) if deadline else 1
        steps, round_steps = longer * steps, longer * round_steps
    per_column = Shape(rows_per_column, 1)
    dropout = _by_rows(per_column, (40, 0.4), (300, 0.2), (800, 0.07), (3000, 0))
    return Plan(
        n_rounds=math.ceil(effort * steps / round_steps),
        round_steps=round_steps,
        batch_size=batch_size,
        learning_rate=learning_rate,
        dropout=_chosen(parameters.dropout, dropout),
        weight_decay=float(parameters.weight_decay),
        mask_fraction=float(parameters.mask_fraction),
        patience=int(parameters.n_iter_no_change),
        deadline=deadline,
        seed=seed,
    )
