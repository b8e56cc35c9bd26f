"""Test likelihood of the defaults on small tables, against mixtures and kernels.

None of these tables is a density set. Bundled data and the training rows of
classification sets are split here; the other tables are simulated.
"""

import zlib
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.decomposition import PCA

from benchmarks._densities import MODELS, Standardised
from benchmarks._figures import by_set, tally, versus
from benchmarks._measures import density_measures
from benchmarks._task import OURS, SEED, Figure, Row, Run, Task, ours

PEERS = ("gmm", "kde")
TEST_ROWS = 2000
# A peer that is the true model cannot be beaten: this many nats a column is a tie.
TIE = 0.005

Random = np.random.Generator


def _blobs(
    random: Random,
    n: int,
    columns: int,
    clusters: int = 1,
    distance: float = 3.0,
    spherical: bool = False,
    degrees: float | None = None,
) -> np.ndarray:
    """Draw from Gaussians, or from Student's t with ``degrees`` of freedom."""
    labels, noise = random.integers(clusters, size=n), random.normal(size=(n, columns))
    if degrees is not None:
        noise /= np.sqrt(random.chisquare(degrees, (n, 1)) / degrees)
    if not spherical:
        roots = random.normal(size=(clusters, columns, columns)) / np.sqrt(columns)
        noise = np.einsum("nij,nj->ni", roots[labels], noise)
    return noise + distance * random.normal(size=(clusters, columns))[labels]


def _collinear(random: Random, n: int, clusters: int) -> np.ndarray:
    X = _blobs(random, n, 5, clusters)
    return np.c_[X, X @ random.normal(size=5), X[:, 0]]


def _shape(make: Callable, noise: float, random: Random, n: int) -> np.ndarray:
    return make(n, noise=noise, random_state=int(random.integers(2**31)))[0]


# Each table has its number of training rows, and the source of its rows.
REAL: dict[str, tuple[int, Callable[[Run], np.ndarray]]] = {
    "iris": (100, lambda _: datasets.load_iris().data),
    "wine": (120, lambda _: datasets.load_wine().data),
    "diabetes": (300, lambda _: datasets.load_diabetes().data),
    "digits": (1200, lambda _: datasets.load_digits().data),
    "digits_pca": (
        1200,
        lambda _: PCA(20, svd_solver="full").fit_transform(datasets.load_digits().data),
    ),
    "dry_bean_200": (200, lambda run: _training_rows(run, "dry_bean")),
    "dry_bean_2000": (2000, lambda run: _training_rows(run, "dry_bean")),
    "spambase": (1000, lambda run: _training_rows(run, "spambase")),
}
SIMULATED: dict[str, tuple[int, Callable[[Random, int], np.ndarray]]] = {
    "gaussian_50x4": (50, partial(_blobs, columns=4)),
    "gaussian_2000x12": (2000, partial(_blobs, columns=12)),
    "student_500x8": (500, partial(_blobs, columns=8, degrees=15)),
    "blobs_200x4": (200, partial(_blobs, columns=4, clusters=3)),
    "blobs_2000x10": (2000, partial(_blobs, columns=10, clusters=8)),
    "overlapping_1000x5": (1000, partial(_blobs, columns=5, clusters=4, distance=0.7)),
    "spheres_500x2": (500, partial(_blobs, columns=2, clusters=20, spherical=True)),
    "spheres_800x30": (800, partial(_blobs, columns=30, clusters=6, spherical=True)),
    "student_blobs_1000x6": (1000, partial(_blobs, columns=6, clusters=5, degrees=5)),
    "circles_300x2": (300, partial(_shape, datasets.make_circles, 0.04)),
    "s_curve_1000x3": (1000, partial(_shape, datasets.make_s_curve, 0.05)),
}
# These have no density, so a score only tells how thin a model dares to be.
COLLINEAR = {
    "collinear_300x7": (300, partial(_collinear, clusters=1)),
    "collinear_blobs_1000x7": (1000, partial(_collinear, clusters=4)),
}


def _training_rows(run: Run, name: str) -> np.ndarray:
    with np.load(run.data / "classification" / f"{name}.npz") as arrays:
        return arrays["X_train"]


def _spread(column: np.ndarray, random: Random) -> np.ndarray:
    """Spread each value uniformly between the midpoints to its neighbours."""
    values, index = np.unique(column, return_inverse=True)
    padded = np.pad(values, 1, "reflect", reflect_type="odd")
    edges = (padded[1:] + padded[:-1]) / 2
    return random.uniform(edges[index], edges[index + 1])


def split(run: Run, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return a table's training and test rows. No method can profit from ties."""
    random = np.random.default_rng([SEED, zlib.crc32(name.encode())])
    if name in REAL:
        n_train, load = REAL[name]
        columns = np.unique(load(run).astype(float), axis=0).T
        kept = [_spread(c, random) for c in columns if len(np.unique(c)) > 10]
        X = random.permutation(np.transpose(kept))
    else:
        n_train, draw = (SIMULATED | COLLINEAR)[name]
        X = draw(random, n_train + TEST_ROWS)
    return X[:n_train], X[n_train : n_train + TEST_ROWS]


def measure(run: Run, name: str, method: str) -> Row:
    """Fit one density, then measure its test likelihood."""
    train, test = split(run, name)
    model = ours("DDMDensity") if method == OURS else Standardised(MODELS[method]())
    row: Row = {"n_rows": len(train), "n_columns": train.shape[1]}
    row |= density_measures(model, train, test)
    return row | ({"n_clusters": model.n_clusters_} if method == OURS else {})


def summarise(table: pd.DataFrame) -> Iterator[Figure]:
    """Report the lead over each table's best peer, and name the losses."""
    own, peers = versus(table, "log_density", PEERS)
    columns = by_set(table, "n_columns").loc[own.index]
    lead = (own - peers.max(axis="columns")) / columns
    for kind, names in ("real", REAL), ("simulated", SIMULATED):
        if len(leads := lead[lead.index.isin(names)]):
            yield f"median lead on {kind} tables, nats per column", leads.median()
    if len(lead):
        yield "smallest lead", f"{lead.min():.4f} ({lead.idxmin()})"
    yield from tally("ahead of the best peer", lead > 0)
    yield from tally(f"ahead, or within {TIE} nats per column", lead > -TIE)


TASK = Task((*REAL, *SIMULATED, *COLLINEAR), (*PEERS, OURS), measure, summarise)
