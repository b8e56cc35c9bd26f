"""AUROC of DDMOutlierDetector, trained on clean and on contaminated rows."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import LocalOutlierFactor, NearestNeighbors

from benchmarks._figures import mean_lead
from benchmarks._task import OURS, SEED, Figure, Row, Run, Task, ours, peer
from benchmarks._timing import seconds

SETS = (
    "annthyroid",
    "cardio",
    "ionosphere",
    "letter",
    "mammography",
    "pageblocks",
    "pendigits",
    "satellite",
    "satimage2",
    "shuttle",
    "thyroid",
    "vowels",
    "waveform",
    "wilt",
)
NORMAL_ROWS_PER_ANOMALY = 19


class NeighbourDistance(NearestNeighbors):
    """Normality as nearness to the training rows."""

    def score_samples(self, X: np.ndarray) -> np.ndarray:
        """Return minus the mean distance to the neighbours."""
        return -self.kneighbors(X)[0].mean(axis=1)


PEERS = {
    "knn": NeighbourDistance(n_neighbors=5),
    "iforest": IsolationForest(),
    "lof": LocalOutlierFactor(novelty=True),
}


def measure(run: Run, name: str, method: str) -> Row:
    """Measure one detector on a set of the data folder."""
    return measure_split(run.load("anomaly", name), method)


def measure_split(data: dict[str, np.ndarray], method: str) -> Row:
    """Fit one detector to the clean rows, then to the contaminated ones."""
    split = data["X_train"], data["X_test"], data["y_test"]
    contaminated = _detect(method, *_contaminate(*split))
    return _detect(method, *split) | {"auroc_contaminated": contaminated["auroc"]}


def _detect(method: str, train: np.ndarray, test: np.ndarray, y: np.ndarray) -> Row:
    model = ours("DDMOutlierDetector") if method == OURS else peer(PEERS[method])
    fit_seconds = seconds(model.fit, train)
    auroc = roc_auc_score(y, -model.score_samples(test))
    return {"auroc": auroc, "fit_seconds": fit_seconds}


def _contaminate(
    train: np.ndarray, test: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Move test anomalies into the training rows until they are 5% of them.

    Half of the anomalies stay to be found; where the other half is too few,
    normal training rows are dropped to keep the share.
    """
    rng = np.random.default_rng(SEED)
    anomalies = rng.permutation(np.flatnonzero(y))
    moved = anomalies[: min(len(train) // NORMAL_ROWS_PER_ANOMALY, len(anomalies) // 2)]
    normal = rng.permutation(train)[: NORMAL_ROWS_PER_ANOMALY * len(moved)]
    mixed = rng.permutation(np.vstack([normal, test[moved]]))
    return mixed, np.delete(test, moved, axis=0), np.delete(y, moved)


def summarise(table: pd.DataFrame) -> Iterator[Figure]:
    """Report the mean AUROCs."""
    yield from mean_lead(table, "auroc", list(PEERS))
    yield from mean_lead(table, "auroc_contaminated", list(PEERS))


TASK = Task(SETS, (*PEERS, OURS), measure, summarise)
