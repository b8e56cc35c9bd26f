"""Random splits of the columns, which teach marginals and conditionals."""

import numpy as np

from .data import ABSENT, GIVEN, SCORED, Rows, as_tensor
from .gaussian import WIDE


def split_columns(
    rows: Rows,
    fraction: float,
    n_classes: int,
    random: np.random.Generator,
    light: float = 0.0,
) -> Rows:
    """Give a share of the rows given and absent columns, from a few patterns.

    A share ``light`` of the patterns give nothing, and hide only a few columns.
    """
    n_columns = len(rows.lower)
    # Each pattern costs one Cholesky factor for each class and warp.
    budget = 2000 * rows.size * (n_columns + 20) / (n_columns + 40) ** 3
    if n_columns > WIDE and random.random() > budget / 4:
        return rows
    count = int(np.clip(budget // n_classes, 1, 48))
    shares = random.random((2, count, 1)) * 0.95
    kind = random.random((count, 1))
    noise = random.random((2, count, n_columns))
    given = (noise[0] < np.sqrt(shares[0]) * 0.95) & (kind < 0.65)
    absent = (noise[1] < shares[1] ** 1.5) & (kind > 0.45)
    if light:
        few = random.random((count, 1)) < light
        given &= ~few
        absent = np.where(few, noise[1] < shares[1] / 3, absent)
    patterns = np.where(absent, ABSENT, np.where(given, GIVEN, SCORED))
    patterns = np.r_[patterns, np.full((1, n_columns), SCORED)].astype(np.uint8)
    split = random.random(rows.size) < fraction
    if n_columns > WIDE and rows.roles is not None:
        split &= (rows.roles == SCORED).all(0).cpu().numpy()
    choice = np.where(split, random.integers(count, size=rows.size), count)
    roles = as_tensor(patterns.T[:, choice], rows.lower.device)
    if rows.roles is not None:
        roles.masked_fill_(rows.roles == ABSENT, ABSENT)
    return rows._replace(roles=roles)
