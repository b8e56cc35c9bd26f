"""A class density that averages models of different column orders.

Each order errs in its own way, so they gain more together than members do.
"""

from collections.abc import Sequence

import numpy as np
import torch

from .._columns import Cells
from .._core.stack import Stack
from .model import TableModel
from .problem import Problem

#: Each order's model, with the problem under that order's folds.
Starts = list[tuple[Problem, TableModel]]


class Orders:
    """Models of one table. The first is in the table's order, and reads its rows."""

    def __init__(self, models: Sequence[TableModel]) -> None:
        self.models = list(models)
        self._stack = Stack([model.bijection for model in models])

    def scores(self, cells: Cells, dtype: torch.dtype) -> np.ndarray:
        """Return log densities, of shape (rows, orders, classes)."""
        scores = self.models[0].pooled_scores(
            cells, lambda rows, _: self._stack.class_terms(rows, dtype)
        )
        return scores.swapaxes(0, 1)

    def class_scores(self, values: np.ndarray, dtype: torch.dtype) -> np.ndarray:
        """Return the logs of the mean densities, of shape (rows, classes)."""
        return log_mean(self.scores(self.models[0].encoding.encode(values), dtype))

    def sample(self, labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Draw each row from an order picked at random."""
        picks = random.integers(len(self.models), size=len(labels))
        values = np.empty((len(labels), self.models[0].bijection.n_columns))
        for number, model in enumerate(self.models):
            rows = np.flatnonzero(picks == number)
            values[rows] = model.sample(len(rows), random, labels[rows])
        return values

    def continued(self, problem: Problem) -> Starts:
        """Return the models on the problem's device, each under its own folds."""
        device = problem.source.device
        first, *others = (model.on(device) for model in self.models)
        return [(problem, first), *((problem.refolded(m), m) for m in others)]


def count_orders(n_orders: int | str, problem: Problem, limits: Sequence[int]) -> int:
    """Resolve "auto" to one, plus one for each limit of cells that the table keeps."""
    n_rows, n_columns = problem.shape
    if n_orders == "auto":
        rule = 1 + sum(n_rows * n_columns <= most for most in limits)
        return min(rule, n_columns) if problem.by_columns else 1
    if n_orders != 1 and not problem.by_columns:
        raise ValueError(
            f"n_orders={n_orders} needs bijection='autoregressive' and no "
            "image_shape. Leave it at 'auto'."
        )
    return int(n_orders)


def start_orders(
    problem: Problem, n_orders: int, labels: np.ndarray, n_classes: int
) -> Starts:
    """Start the table's order, then random ones, each followed by its reverse."""
    starts = [(problem, problem.start(labels, n_classes))]
    orders = [np.arange(size := problem.shape.n_columns)]
    for number in range(1, n_orders):
        orders.append(
            orders[-1][::-1] if number % 2 else problem.random.permutation(size)
        )
    for order in orders[1:]:
        fold = problem.refolded()
        model = fold.start(
            labels, n_classes, bijection="reordered", order=order.tolist()
        )
        starts.append((fold, model))
    return starts


def log_mean(scores: np.ndarray) -> np.ndarray:
    """Average densities over the second dimension, given their logs."""
    return np.logaddexp.reduce(scores, axis=1) - np.log(scores.shape[1])
