"""Simulated tables of any size, and simulated gaps."""

import numpy as np

from benchmarks._task import SEED

CHUNK_CELLS = 1_000_000
N_CLUSTERS = 4
HIDDEN_SHARE = 0.2


def simulate(
    n_rows: int, n_columns: int, *, gaussian: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return float32 rows with correlated columns, and the cluster of each.

    The columns are noisy mixtures of a few factors. Unless ``gaussian``, the factors
    are clustered and pass through a tanh. Rows are made in chunks, so that the
    table is the only large allocation.
    """
    rng = np.random.default_rng(SEED)
    n_factors = min(32, max(1, n_columns // 2))
    loadings = rng.normal(size=(n_factors, n_columns)) / np.sqrt(n_factors)
    centres = rng.normal(size=(N_CLUSTERS, n_factors))
    X = np.empty((n_rows, n_columns), dtype=np.float32)
    y = rng.integers(N_CLUSTERS, size=n_rows, dtype=np.int8)
    step = CHUNK_CELLS // n_columns
    for start in range(0, n_rows, step):
        labels = y[start : start + step]
        factors = rng.normal(size=(len(labels), n_factors))
        if gaussian:
            signal = factors @ loadings
        else:
            signal = np.tanh((factors + centres[labels]) @ loadings)
        X[start : start + step] = rng.normal(signal, 0.1)
    return X, y


def hide_cells(X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a copy with a fifth of the cells missing, completely at random."""
    return np.where(rng.random(X.shape) < HIDDEN_SHARE, np.nan, X)
