"""Give up a classifier's networks, where its classes are as good as Gaussian.

The foreign-class term always finds differences between classes. Where they are noise,
no member can tell from its own few rows, but all members of all orders can.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .._core.chance import clearly_positive, differences
from .held_out import HeldOut
from .model import TableModel
from .orders import Starts
from .panel import judged
from .temperature import fit_calibration, log_losses, row_weights

# The start must save this many nats of log loss, over all held-out rows.
_CLEAR_GAIN = 5.0
# A member that alone trails the start can still add to it, as the average of members
# does. This share of its corrections shows whether it would.
_TASTE = 0.15
# A column with more distinct values than this is taken as continuous.
_MANY_VALUES = 20


def trained_or_start(
    starts: Starts,
    models: list[TableModel],
    held: Sequence[HeldOut],
    priors: np.ndarray,
) -> list[TableModel]:
    """Return each order's start, if training helped neither densities nor labels."""
    problem, untrained = starts[0][0], [start for _, start in starts]
    held = judged(held, priors)
    values, labels, *_ = HeldOut.joined(held)
    contrasted = problem.data.foreign is not None and problem.by_columns
    if not (contrasted and _mostly_fine(values)):
        return models
    weights = row_weights(labels, priors, problem.n_distinct)

    def densities(some: list[TableModel]) -> np.ndarray:
        pairs = zip(held, some, strict=True)
        scores = np.concatenate([rows.cell_scores(m).sum(1) for rows, m in pairs])
        # A row outside the declared bounds favours neither.
        return np.nan_to_num(scores, nan=np.nan, neginf=0.0)

    def loss(some: list[TableModel]) -> float:
        pairs = zip(held, some, strict=True)
        scores = np.vstack([rows.class_scores(m)[0] for rows, m in pairs])[:, None]
        rule = fit_calibration(scores, labels, priors, problem.data.temperature)
        evidence = rule.evidence(scores, values, priors)
        return float(weights @ log_losses(evidence, labels, priors))

    gains = differences(densities(models), densities(untrained))
    if clearly_positive(gains, weights / weights.sum()):
        return models
    plain = loss(untrained)
    if loss(models) < plain + _CLEAR_GAIN:
        return models
    tasted = list(map(_tasted, models, untrained, strict=True))
    return models if loss(tasted) < plain else untrained


def _mostly_fine(values: np.ndarray) -> bool:
    """Tell whether most columns take many values.

    On codes and counts, the members together beat a start that each one trails.
    """
    steps = np.diff(np.sort(values, axis=0), axis=0) > 0
    return bool(np.median(steps.sum(0)) >= _MANY_VALUES)


def _tasted(model: TableModel, start: TableModel) -> TableModel:
    """Keep a small share of what training added to the outputs."""
    last, first = (each.bijection.arrays["parameters"] for each in (model, start))
    heads = {
        name: first[name] + _TASTE * (last[name] - first[name])
        for name in model.bijection.head_columns()
    }
    return replace(model, bijection=model.bijection.with_parameters(last | heads))
