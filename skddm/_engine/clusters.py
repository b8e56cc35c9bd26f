"""Let a mixture of Gaussian starts replace a network that it beats on held-out rows.

On a few thousand rows in distinct clusters, a network has to learn from scratch
what EM finds in closed form. A lone cluster is nearer a Gaussian than the
network's start, which has fewer logistics.
"""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from scipy.linalg import qr
from scipy.special import logsumexp

from .._core.autoregressive import Autoregressive
from .._core.batches import TRAIN, VALIDATE
from .._core.bijection import Bijection
from .._core.chance import clearly_positive
from .._core.clustered import Clustered
from .._core.data import as_tensor, isolated
from .._core.gaps import fill_gaps
from .._core.gaussian import WIDE, determined
from .._core.warp import LINEAR
from .._core.weights import effective_rows
from .conditioning import draw_missing
from .defaults import UNTRAINED
from .held_out import resample
from .history import History
from .model import TableModel, encode_rows
from .orders import log_mean
from .partition import Partition, find_partition, with_one_less
from .problem import Problem

_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
_ROWS_PER_CLUSTER = 8
_MAX_ROWS, _EM_ROWS, _JUDGED_ROWS = 20_000, 2500, 1000
_TIME_SHARE = 0.1
# Several clusters are slower to score, so they must lead by this, in nats a column.
_MARGIN = 0.005
# The standard errors by which a network must beat the clusters in use.
_DECISIVE = 2.0


def train_or_cluster(
    problem: Problem,
    start: TableModel,
    max_clusters: int,
    train: Callable[[TableModel], tuple[TableModel, History]] | None = None,
) -> tuple[TableModel, History]:
    """Train ``start``; return it or the clusters, with the history of training.

    The clusters of a continued model compete again. With a ``train`` other than
    the usual one, the rows are a stream's: they update the clusters, and none are
    sought.
    """
    held = np.flatnonzero(problem.data.folds != TRAIN)
    held = held[:: 1 + len(held) // _JUDGED_ROWS]
    shares = problem.data.weights[held] / problem.data.weights[held].sum()
    rivals = [] if train else _clusters(problem, start, held, max_clusters)
    if isinstance(start.bijection, Clustered) and max_clusters:
        kept, scores = _updated(problem, start) if train else start, np.zeros(0)
        if len(held):
            with isolated(start.bijection.device):
                cells = kept.cell_scores(problem.source.values(held), torch.float32)
            scores = cells[:, _telling(start)].sum(1)
        assert isinstance(kept.bijection, Clustered)
        rivals.append((kept.bijection.inner, scores))
    model, history = (train or problem.train)(start)
    if not rivals or (
        history.cut_by_max_iter and not isinstance(start.bijection, Clustered)
    ):
        return model, history
    clusters, scores = max(rivals, key=lambda rival: shares @ rival[1])
    margin = _MARGIN * problem.shape.n_columns * (clusters.n_classes > 1)
    incumbent = isinstance(start.bijection, Clustered)
    if _wins(problem, model, held, scores, shares, None if incumbent else margin):
        with isolated(model.bijection.device):
            model = replace(model, bijection=Clustered.of(model.bijection, clusters))
    return model, history


def _updated(problem: Problem, model: TableModel) -> TableModel:
    """Return ``model`` once its clusters have seen the problem's rows."""
    assert isinstance(model.bijection, Clustered)
    n_rows, device = problem.shape.n_rows, model.bijection.device
    index = resample(np.arange(n_rows), problem.data.weights, problem.random, _MAX_ROWS)
    values = draw_missing(model, problem.source.values(index), problem.random)
    with isolated(device):
        rows = encode_rows(model.encoding, values, device)[0]
        bijection = model.bijection.having_seen(rows, n_rows / len(index))
    return replace(model, bijection=bijection)


def _wins(
    problem: Problem,
    model: TableModel,
    held: np.ndarray,
    scores: np.ndarray,
    shares: np.ndarray,
    margin: float | None,
) -> bool:
    """Judge clusters against the network. Without clear evidence, nothing changes.

    New clusters must lead by ``margin``; None stands for those in use.
    """
    if effective_rows(shares) < _ROWS_PER_CLUSTER:
        return margin is None
    folds = problem.data.folds[held]
    cells = _scores(problem, model, held, None, problem.data.own[held])
    cells = cells[..., _telling(model)]
    alone = cells[np.arange(len(held)), np.where(folds == VALIDATE, 0, folds)].sum(1)
    if margin is None:
        # A stream asks at every chunk, and clusters that lose once are gone.
        return not clearly_positive(np.nan_to_num(alone - scores), shares, _DECISIVE)
    together = log_mean(cells).sum(1)
    # A row's own member trails the average of members. The others trained on the
    # row, so about a third of the average's lead would remain on a fresh one.
    network = alone + np.where(folds == VALIDATE, 1, 1 / 3) * (together - alone)
    gains = np.nan_to_num(scores - network)
    return bool(shares @ gains > margin and clearly_positive(gains, shares))


def _telling(model: TableModel) -> np.ndarray:
    """Mark the columns to judge by. One that others fix has an arbitrary density."""
    network = model.bijection.resumed()
    assert isinstance(network, Autoregressive)
    fixed = determined(network.gaussians.whitener, network.gaussians.spread)
    return ~fixed[0, ..., 0].any(0).cpu().numpy()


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
        )


def _clusters(
    problem: Problem, start: TableModel, held: np.ndarray, max_clusters: int
) -> list[tuple[Bijection, np.ndarray]]:
    """Return new clusters and their scores of ``held``, if the table suits any."""
    network, data = start.bijection.resumed(), problem.data
    n_rows, n_columns = problem.shape
    suitable = (
        n_rows <= _MAX_ROWS and n_columns <= WIDE and len(held) >= _ROWS_PER_CLUSTER
    )
    numeric = isinstance(network, Autoregressive) and not network.categories.total
    if not (suitable and numeric and max_clusters):
        return []
    assert isinstance(network, Autoregressive)
    index = np.r_[np.arange(n_rows), held[held >= n_rows]]
    with isolated(network.device):
        rows = problem.source(index)
        warped = network.warp(rows)
        x = warped.centre[LINEAR, None]
        if warped.half is not None:
            # Spread over its interval, a tie cannot draw a cluster onto itself.
            noise = np.random.default_rng(0).uniform(-1, 1, x.shape)
            x = x + warped.half[LINEAR].clamp(max=1) * as_tensor(noise, network.device)
        if rows.roles is not None:
            x = fill_gaps(x, rows.roles, torch.ones_like(x[0, :1]))
    points, judged = x[0].T.cpu().numpy().clip(-10, 10), np.searchsorted(index, held)
    shares = _responsibilities(problem, points, judged, max_clusters)
    if shares is None:
        return []
    clusters = problem.start(shares[:n_rows], shares.shape[1], **UNTRAINED)
    own = np.r_[problem.own_by_class(shares[:n_rows]), 0 * shares[n_rows:]][judged]
    priors = np.average(shares[:n_rows], axis=0, weights=data.weights[:n_rows])
    telling = _telling(start)
    # A trace of weight in every cluster, since a row shaped the warps that all share.
    scores = [
        _scores(problem, clusters, held, k, weights + 1e-12)[:, 0, telling].sum(1)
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
    n_distinct = len(np.unique(sample.round(6), axis=0))
    most = min(max_clusters, n_distinct // _ROWS_PER_CLUSTER)
    seed, deadline = int(problem.random.integers(2**31)), problem.deadline(_TIME_SHARE)
    if not most:
        return None
    # A column that the earlier ones determine tells no cluster from another.
    residuals = qr(sample - sample.mean(0), mode="r")[0].diagonal()
    free = np.flatnonzero(residuals**2 > 1e-10 * len(sample))
    if not len(free):
        return None
    sample, points = sample[:, free], points[:, free]

    def late() -> bool:
        return deadline is not None and time.time() > deadline

    def judge(fit: Partition, left_out: float) -> tuple[Partition, float]:
        # Left-out rows steady the judged ones, but alone they favour many clusters.
        return fit, fit.assign(points[judged])[1] + left_out / 2

    fits: list[tuple[Partition, float]] = []
    for size in (size for size in _SIZES if size <= most):
        if late() or (fits and np.argmax([score for _, score in fits]) < len(fits) - 2):
            break
        fits.append(judge(*find_partition(sample, size, seed)))
    if not fits:
        return None
    best, score = max(fits, key=lambda fit: fit[1])
    # k-means often finds every cluster only with some to spare, which split others.
    while len(best.means) > 2 and not late():
        fewer, its_score = judge(*with_one_less(best, sample))
        if its_score < score:
            break
        best, score = fewer, its_score
    shares = best.assign(points)[0].T
    # A lone row is no cluster: left out, it would leave nothing.
    shares = shares[:, shares[: problem.shape.n_rows].sum(0) > 1.5] + 1e-12
    return shares / shares.sum(1, keepdims=True)
