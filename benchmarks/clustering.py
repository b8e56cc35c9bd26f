"""Agreement of DDMMixture's clusters with the classes, given their number."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from benchmarks._figures import mean_lead
from benchmarks._task import OURS, Figure, Row, Run, Task, ours, peer
from benchmarks._timing import seconds
from benchmarks.classification import SETS

PEERS = {"gmm": GaussianMixture, "kmeans": KMeans}


def measure(run: Run, name: str, method: str) -> Row:
    """Cluster the training rows, and return the adjusted Rand index."""
    data = run.load("classification", name)
    X, y = data["X_train"], data["y_train"]
    k = len(np.unique(y))
    if method == OURS:
        model = ours("DDMMixture", n_components=k)
    else:
        model = peer(PEERS[method](k))
    fit_seconds = seconds(model.fit, X)
    return {"ari": adjusted_rand_score(y, model.predict(X)), "fit_seconds": fit_seconds}


def summarise(table: pd.DataFrame) -> Iterator[Figure]:
    """Report the mean adjusted Rand indices."""
    return mean_lead(table, "ari", list(PEERS))


TASK = Task(SETS, (*PEERS, OURS), measure, summarise)
