"""Split the entropy of held-out rows over a model's latent space."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy import stats
from scipy.special import digamma, log_expit
from sklearn.utils import Bunch

from ._columns import Table
from ._core.latents import Normal, latent_of
from ._dependence import model_gains, neighbour_gains, normal_scores
from ._engine.model import TableModel, encode_rows

_MIN_ROWS = 20
# Dependence is measured on at most this many rows.
_DEPENDENCE_ROWS = 20_000


def split_entropy(
    model: TableModel,
    table: Table,
    second: Any,
    random: np.random.Generator,
    lower_bound: float | None,
) -> Bunch:
    """Return the report of `DDMDensity.entropy`; ``second`` is an unfitted density."""
    logits, spread_scores = spread_logits(model, table, random)
    scores = model.map(model.row_scores, table).astype(np.float64)
    # Copies of a row would pass for a spike of density, and for dependence.
    distinct = random.permutation(np.unique(logits, axis=0, return_index=True)[1])
    _check_rows(model, logits, scores, len(distinct))
    own_terms = -latent_of(model.bijection.settings).log_pdf(logits).mean(0)
    marginal_entropies = own_terms - _divergences(logits[distinct])
    log_jacobian = float(-spread_scores.mean() - own_terms.sum())
    upper_bound = float(marginal_entropies.sum()) + log_jacobian
    chosen = distinct[:_DEPENDENCE_ROWS]
    gains, at_least = _total_correlation(logits[chosen], second, random)
    total_correlation = max(0.0, float(gains.mean()))
    if lower_bound is not None and lower_bound > upper_bound + 4 * stats.sem(
        spread_scores
    ):
        raise ValueError(
            f"entropy_lower_bound={lower_bound} is above the upper bound of "
            f"{upper_bound:.3f} nats that these rows give. Is it in bits?"
        )
    at_most = math.inf if lower_bound is None else max(0.0, upper_bound - lower_bound)
    shares = spread_scores[distinct]
    shares[: len(chosen)] += (gains - gains.mean()) * len(distinct) / len(chosen)
    return Bunch(
        marginal_entropies=marginal_entropies,
        total_correlation=total_correlation,
        total_correlation_bounds=(at_least, at_most),
        log_jacobian=log_jacobian,
        entropy=upper_bound - total_correlation,
        upper_bound=upper_bound,
        cross_entropy=float(-scores.mean()),
        standard_error=float(stats.sem(shares)),
    )


def _total_correlation(
    logits: np.ndarray, second: Any, random: np.random.Generator
) -> tuple[np.ndarray, float]:
    """Return each row's share in the estimate, and a lower bound.

    A model sees dependence among many columns, and neighbours see fine detail in
    few. Each misses some, so the larger counts.
    """
    if logits.shape[1] == 1:
        return np.zeros(len(logits)), 0.0
    scores = normal_scores(logits)
    gains = model_gains(second, scores)
    at_least = max(0.0, float(gains.mean() - 2 * stats.sem(gains)))
    # With fewer than a few rows to an orthant, no neighbour is near.
    if math.log2(len(scores)) >= scores.shape[1] + 2:
        gains = max(gains, neighbour_gains(scores, random), key=np.mean)
    return gains, at_least


def _check_rows(
    model: TableModel, logits: np.ndarray, scores: np.ndarray, n_distinct: int
) -> None:
    if n_distinct < _MIN_ROWS:
        raise ValueError(
            f"entropy needs at least {_MIN_ROWS} distinct rows; got {n_distinct}."
        )
    for row in np.flatnonzero(np.isneginf(scores)):
        raise ValueError(
            f"Row {row} of X is outside the bounds, where the model has no density. "
            "Drop such rows, or fit with wider bounds."
        )
    for k in np.flatnonzero(np.isnan(logits).any(0)):
        raise ValueError(
            f"entropy needs complete rows, but column {model.schema.names[k]!r} has "
            "missing values (NaN). Drop those rows."
        )


def spread_logits(
    model: TableModel, table: Table, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw a point in each tied cell, and return the points' logits and row scores."""
    both = model.map(partial(_spread_chunk, model, random), table)
    return both[:, :-1], both[:, -1]


def _spread_chunk(
    model: TableModel, random: np.random.Generator, values: np.ndarray, _: torch.dtype
) -> np.ndarray:
    bijection, dtype = model.bijection, torch.float64
    rows, cells = encode_rows(model.encoding, values, bijection.device)
    rows = rows.spread(random)
    assert rows.levels is not None
    logits, terms, levels = (
        tensor.T.cpu().numpy()
        for tensor in (
            bijection.to_logits(rows, dtype),
            bijection.terms(rows, dtype),
            rows.levels,
        )
    )
    scores = (terms + cells.offset).sum(1)
    if bijection.conditions:
        tied = (cells.upper > cells.lower) | (model.schema.n_categories > 0)
        logits[tied] = _within(logits[tied], terms[tied], levels[tied])
        scores = np.where(cells.stray, cells.offset, terms + cells.offset).sum(1)
    return np.c_[np.where(np.isnan(values), np.nan, logits), scores]


def _within(middle: np.ndarray, log_mass: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Move logits from the middle of their cells' mass to the given levels of it."""

    def log_tail(logits: np.ndarray, shift: np.ndarray) -> np.ndarray:
        tail = log_expit(logits)
        return tail + np.log1p(shift * np.exp(np.minimum(log_mass - tail, math.log(2))))

    return log_tail(middle, levels - 0.5) - log_tail(-middle, 0.5 - levels)


def _divergences(logits: np.ndarray) -> np.ndarray:
    """Estimate each latent's KL divergence from its target, on the normal scale.

    The bias of Vasicek's estimator is taken off: what it gives for a perfect
    sample, and what random spacings lose against even ones.
    """
    n = len(logits)
    window, rank = round(math.sqrt(n)), np.arange(n)
    perfect = stats.norm.ppf((rank + 0.5) / n)
    # Latents that repeat would leave a spacing of zero.
    points = np.sort(np.c_[perfect, Normal().inputs(logits)], axis=0)
    points += 1e-12 * rank[:, None]
    estimates = -stats.norm.logpdf(points).mean(0) - stats.differential_entropy(
        points, window_length=window, method="vasicek"
    )
    gaps = np.minimum(rank + window, n - 1) - np.maximum(rank - window, 0)
    bias = estimates[0] + np.mean(np.log(gaps) - digamma(gaps))
    return np.maximum(estimates[1:] - bias, 0.0)
