"""A class density that averages models of different column orders.

Each order errs in its own way, so they gain more together than members do.
"""

from collections.abc import Sequence

import numpy as np

from .model import TableModel
from .problem import Problem

# The most cells for which a table gets 4, 3 and 2 orders.
_CELLS = (50_000, 80_000, 500_000)


def column_orders(n_orders: int | str, problem: Problem) -> list[list[int]]:
    """Return the table's order, then random ones, each followed by its reverse."""
    n_rows, n_columns = problem.shape
    ordered = problem.settings["bijection"] == "autoregressive"
    if n_orders == "auto":
        rule = 1 + sum(n_rows * n_columns <= most for most in _CELLS)
        n_orders = min(rule, n_columns) if ordered else 1
    elif n_orders != 1 and not ordered:
        raise ValueError(
            f"n_orders={n_orders} needs bijection='autoregressive' and no "
            "image_shape. Leave it at 'auto'."
        )
    orders = [np.arange(n_columns)]
    for number in range(1, int(n_orders)):
        orders.append(
            orders[-1][::-1] if number % 2 else problem.random.permutation(n_columns)
        )
    return [order.tolist() for order in orders]


def log_mean(scores: np.ndarray) -> np.ndarray:
    """Average densities over the second dimension, given their logs."""
    return np.logaddexp.reduce(scores, axis=1) - np.log(scores.shape[1])


def sample_orders(
    models: Sequence[TableModel], labels: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Draw each row from an order picked at random."""
    picks = random.integers(len(models), size=len(labels))
    values = np.empty((len(labels), models[0].bijection.n_columns))
    for number, model in enumerate(models):
        rows = np.flatnonzero(picks == number)
        values[rows] = model.sample(len(rows), random, labels[rows])
    return values
