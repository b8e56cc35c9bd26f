"""Fill cells from the joint density, by weighing draws of the learned conditionals.

The conditionals are learned from a share of the rows, and agree with the joint
only roughly. So each row gets a fixed number of candidates from them, weighted by
the ratio of the joint to the density that they were drawn from. Clusters learn
nothing of their conditionals, which follow from Gaussians, so they need no weights.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy.special import softmax
from scipy.stats import qmc
from torch import Tensor

from .._core.clustered import Clustered
from .._core.data import GIVEN, Rows, as_tensor, isolated, spans, take
from .._core.rules import Replay
from .._core.sequential import Sequential
from .limits import check_conditionals
from .model import TableModel, encode_rows

# A mean rests on at least this many effective candidates.
_FEWEST_EFFECTIVE = 4
_POWERS = np.array([1, 0.7, 0.5, 0.35, 0.25, 0.15, 0.08, 0.03, 0])


class Candidates(NamedTuple):
    """Completed rows, of shape (rows, draws, columns), and their log weights."""

    values: np.ndarray
    log_weights: np.ndarray


class Expectation(NamedTuple):
    """Each cell's mean or likeliest category, and the extent of its candidates."""

    typical: np.ndarray
    spread: np.ndarray
    low: np.ndarray
    high: np.ndarray


def draw_missing(
    model: TableModel,
    known: np.ndarray,
    random: np.random.Generator,
    n_draws: int = 32,
) -> np.ndarray:
    """Return a copy of ``known`` with a draw in place of each NaN."""
    check_conditionals(model.bijection, "given")
    result = np.array(known, order="C")
    if isinstance(model.bijection, Clustered):
        n_draws = 1
    for rows in _gappy_blocks(model, known, n_draws):
        uniforms = random.random((len(rows), n_draws, known.shape[1], 3))
        values, log_weights = _propose(model, known[rows], uniforms, torch.float32)
        chosen = (log_weights + random.gumbel(size=log_weights.shape)).argmax(1)
        result[rows] = values[np.arange(len(rows)), chosen]
    return result


def expect_missing(
    model: TableModel, known: np.ndarray, dtype: torch.dtype, seed: int, n_draws: int
) -> Expectation:
    """Summarise the candidates of each row. Means are not yet valid values.

    All rows share their uniforms, so none depends on another or on chance.
    """
    result = Expectation(known.copy(), np.zeros_like(known), known.copy(), known.copy())
    n_columns = known.shape[1]
    points = qmc.Sobol(3 * n_columns, rng=seed).random_base2((n_draws - 1).bit_length())
    for rows in _gappy_blocks(model, known, n_draws):
        uniforms = np.tile(
            points[:n_draws].reshape(-1, n_columns, 3), (len(rows), 1, 1, 1)
        )
        candidates = _propose(model, known[rows], uniforms, dtype)
        values = _clipped(model, candidates.values)
        weights = _tempered(candidates.log_weights)[..., None]
        typical = (values * weights).sum(1)
        for k in np.flatnonzero(model.schema.n_categories).tolist():
            typical[:, k] = _mode(candidates, k)
        result.typical[rows] = typical
        deviations = (values - typical[:, None]) * np.sqrt(weights)
        result.spread[rows] = np.hypot.reduce(deviations, axis=1)
        result.low[rows], result.high[rows] = values.min(1), values.max(1)
    return result


def _network(model: TableModel) -> Sequential:
    assert isinstance(model.bijection, Sequential)
    return model.bijection


def _gappy_blocks(
    model: TableModel, known: np.ndarray, n_draws: int
) -> list[np.ndarray]:
    rows = np.flatnonzero(np.isnan(known).any(1))
    network = model.bijection
    # The candidates of clusters pass through one cluster each.
    drawer = network.inner if isinstance(network, Clustered) else network
    # A sweep has a fixed cost for each column, which a few hundred rows spread.
    at_once = max(drawer.chunk_size, min(drawer.sweep_size(patterned=False), 512))
    size = max(1, at_once // n_draws)
    size = min(size, network.chunk_size, network.sweep_size(patterned=True))
    return [rows[part] for part in spans(len(rows), size)]


def _propose(
    model: TableModel, known: np.ndarray, uniforms: np.ndarray, dtype: torch.dtype
) -> Candidates:
    """Complete each row once for each of its (draws, columns, 3) uniforms."""
    network, device = _network(model), model.bijection.device
    shape = uniforms.shape[:3]
    copies = known.repeat(shape[1], axis=0)
    missing = np.isnan(copies)
    with isolated(device):
        rule = Replay(
            network.warps, as_tensor(uniforms.reshape(-1, shape[2], 3).T, device), dtype
        )
        query = encode_rows(model.encoding, copies, device)[0]
        query = query.with_roles(~missing, GIVEN)
        positions = _sweep(model, query, rule, shape[1]).T.cpu().numpy()
        values = np.where(missing, model.encoding.decode(positions), copies)
        if isinstance(network, Clustered):
            return Candidates(values.reshape(shape), np.zeros(shape[:2]))
        rows = encode_rows(model.encoding, values, device)[0]
        joint = network.terms(rows, dtype).double().sum(0)
        proposal = (
            network.terms(rows._replace(roles=query.roles), dtype).double().sum(0)
        )
    return Candidates(
        values.reshape(shape), (joint - proposal).cpu().numpy().reshape(shape[:2])
    )


def _sweep(model: TableModel, copies: Rows, rule: Replay, n_draws: int) -> Tensor:
    """Fill runs of equal rows. The clusters are weighed once for each run."""
    network = _network(model)
    if not isinstance(network, Clustered):
        return network.sweep(copies, model.snap, rule)
    weights = network.first_weights(take(copies, slice(0, None, n_draws)), rule.dtype)
    labels = rule.cluster(weights.repeat_interleave(n_draws, dim=1))
    return network.inner.sweep(copies._replace(labels=labels), model.snap, rule)


def _clipped(model: TableModel, values: np.ndarray) -> np.ndarray:
    """Clip candidates, whose tails may be too heavy to have a mean.

    The limits are the training range, widened to hold most of a row's own.
    """
    knots = _network(model).warps.knots[:, [0, -1]]
    low, high = model.encoding.decode(knots.T.cpu().numpy())
    bulk = np.quantile(values, [0.1, 0.9], axis=1, keepdims=True)
    return values.clip(np.minimum(low, bulk[0]), np.maximum(high, bulk[1]))


def _tempered(log_weights: np.ndarray) -> np.ndarray:
    """Flatten the weights of a row just enough that no lone candidate decides."""
    weights = softmax(_POWERS[:, None, None] * log_weights, axis=2)
    enough = np.square(weights).sum(2) <= 1 / _FEWEST_EFFECTIVE
    enough[-1] = True
    return weights[enough.argmax(0), np.arange(len(log_weights))]


def _mode(candidates: Candidates, column: int) -> np.ndarray:
    codes = candidates.values[..., column].astype(np.intp)
    votes = np.zeros((len(codes), codes.max() + 1))
    weights = softmax(candidates.log_weights, axis=1)
    np.add.at(votes, (np.arange(len(codes))[:, None], codes), weights)
    return votes.argmax(1)
