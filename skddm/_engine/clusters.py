"""Let a mixture of Gaussian starts replace a network that it beats on held-out rows.

On a few thousand rows in distinct clusters, a network has to learn from scratch
what EM finds in closed form.
"""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from scipy.special import logsumexp
from sklearn.mixture import GaussianMixture

from .._core.autoregressive import Autoregressive
from .._core.batches import TRACE, TRAIN, VALIDATE
from .._core.bijection import Bijection
from .._core.clustered import Clustered
from .._core.data import isolated
from .._core.gaussian import WIDE
from .._core.shrinkage import fill_gaps
from .._core.stopping import clearly_positive
from .._core.warp import LINEAR
from .history import History
from .model import TableModel
from .ownership import resample
from .problem import Problem

_SIZES = (2, 3, 4, 6, 8, 12, 16, 24, 32)
_ROWS_PER_CLUSTER = 8
_MAX_ROWS, _EM_ROWS, _JUDGED_ROWS = 20_000, 2500, 1000
_TIME_SHARE = 0.1
# The start alone: one member, with a network too small to cost anything.
_IDLE = {"n_members": 1, "width": 2, "depth": 0, "n_logistics": 3}


def train_or_cluster(
    problem: Problem,
    start: TableModel,
    max_clusters: int,
    train: Callable[[TableModel], tuple[TableModel, History]] | None = None,
) -> tuple[TableModel, History]:
    """Train ``start``; return it or the clusters, with the history of training.

    The clusters of a continued model compete again. With a ``train`` other than
    the usual one, no new clusters are sought.
    """
    held = np.flatnonzero(problem.data.folds != TRAIN)
    held = held[:: 1 + len(held) // _JUDGED_ROWS]
    shares = problem.data.weights[held] / problem.data.weights[held].sum()
    rivals = [] if train else _clusters(problem, start, held, max_clusters)
    if isinstance(start.bijection, Clustered) and max_clusters > 1:
        scores = np.zeros(0)
        if len(held):
            with isolated(start.bijection.device):
                scores = start.row_scores(problem.source.values(held), torch.float32)
        rivals.append((start.bijection.inner, scores))
    model, history = (train or problem.train)(start)
    if not rivals or (
        history.cut_by_max_iter and not isinstance(start.bijection, Clustered)
    ):
        return model, history
    clusters, scores = max(rivals, key=lambda rival: shares @ rival[1])
    if _wins(
        problem, model, held, scores, shares, isinstance(start.bijection, Clustered)
    ):
        with isolated(model.bijection.device):
            model = replace(model, bijection=Clustered.of(model.bijection, clusters))
    return model, history


def _wins(
    problem: Problem,
    model: TableModel,
    held: np.ndarray,
    scores: np.ndarray,
    shares: np.ndarray,
    incumbent: bool,
) -> bool:
    """Judge clusters against the network. Without clear evidence, nothing changes."""
    if len(held) < _ROWS_PER_CLUSTER:
        return incumbent
    folds = problem.data.folds[held]
    by_member = _scores(problem, model, held, None, problem.data.own[held])
    gains = (
        scores - by_member[np.arange(len(held)), np.where(folds == VALIDATE, 0, folds)]
    )
    # A member alone trails the average of members by about this, in nats a column.
    margin = min(0.04, 0.005 + 15 / problem.shape.n_rows) * problem.shape.n_columns
    gains = np.nan_to_num(gains) - margin
    return (
        not clearly_positive(-gains, shares)
        if incumbent
        else clearly_positive(gains, shares)
    )


def _scores(
    problem: Problem,
    model: TableModel,
    rows: np.ndarray,
    label: int | None,
    own: np.ndarray,
) -> np.ndarray:
    with isolated(model.bijection.device):
        return model.member_scores(
            problem.source.values(rows), torch.float32, label, own
        ).sum(2)


def _clusters(
    problem: Problem, start: TableModel, held: np.ndarray, max_clusters: int
) -> list[tuple[Bijection, np.ndarray]]:
    """Return new clusters and their scores of ``held``, if the table suits any."""
    network, data, (n_rows, n_columns) = start.bijection, problem.data, problem.shape
    suitable = (
        n_rows <= _MAX_ROWS and n_columns <= WIDE and len(held) >= _ROWS_PER_CLUSTER
    )
    if (
        not (suitable and isinstance(network, Autoregressive))
        or network.categories.total
    ):
        return []
    index = np.r_[np.arange(n_rows), held[held >= n_rows]]
    with isolated(network.device):
        rows = problem.source(index)
        x = network.warp(rows).centre[LINEAR, None]
        if rows.roles is not None:
            x = fill_gaps(x, rows.roles, torch.ones_like(x[0, 0]))
    points, judged = x[0].T.cpu().numpy().clip(-10, 10), np.searchsorted(index, held)
    shares = _responsibilities(problem, points, judged, max_clusters)
    if shares is None:
        return []
    clusters = problem.start(shares[:n_rows], shares.shape[1], **_IDLE)
    own = np.r_[problem.own_by_class(shares[:n_rows]), 0 * shares[n_rows:]][judged]
    priors = np.average(shares[:n_rows], axis=0, weights=data.weights[:n_rows])
    scores = [
        _scores(problem, clusters, held, k, weights + TRACE)[:, 0]
        for k, weights in enumerate(own.T)
    ]
    return [(clusters.bijection, logsumexp(np.transpose(scores) + np.log(priors), 1))]


def _responsibilities(
    problem: Problem, points: np.ndarray, judged: np.ndarray, max_clusters: int
) -> np.ndarray | None:
    """Grow a Gaussian mixture, fitted without the judged rows, while they gain."""
    rows = np.setdiff1d(np.arange(problem.shape.n_rows), judged)
    sample = (
        points[resample(rows, problem.data.weights, problem.random, _EM_ROWS)]
        if len(rows)
        else points[:0]
    )
    most = min(max_clusters, len(np.unique(sample, axis=0)) // _ROWS_PER_CLUSTER)
    seed, deadline = int(problem.random.integers(2**31)), problem.deadline(_TIME_SHARE)
    fits: list[GaussianMixture] = []
    scores: list[float] = []
    for size in (size for size in _SIZES if size <= most):
        late = deadline is not None and time.time() > deadline
        if late or (scores and np.argmax(scores) < len(scores) - 2):
            break
        fits.append(
            GaussianMixture(size, tol=1e-2, reg_covar=1e-2, random_state=seed).fit(
                sample
            )
        )
        scores.append(fits[-1].score(points[judged]))
    if not fits:
        return None
    shares = fits[np.argmax(scores)].predict_proba(points)
    # A lone row is no cluster: left out, it would leave nothing.
    shares = shares[:, shares[: problem.shape.n_rows].sum(0) > 1.5] + 1e-12
    return shares / shares.sum(1, keepdims=True) if shares.shape[1] > 1 else None
