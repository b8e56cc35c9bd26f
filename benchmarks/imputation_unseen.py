"""The imputation task, on tables that had no part in the choice of the weighting."""

from dataclasses import replace

import numpy as np

from benchmarks import _keel, imputation
from benchmarks._task import Row, Run

TRAINING_SHARE = 0.8


def measure(_: Run, name: str, method: str) -> Row:
    """Measure one imputer on the columns that vary in training. Ties are kept."""
    X = _keel.load(name)[0]
    train, test = np.split(X, [int(TRAINING_SHARE * len(X))])
    varying = np.ptp(train, axis=0) > 0
    data = {"X_train": train[:, varying], "X_test": test[:, varying]}
    return imputation.measure_split(data, method)


TASK = replace(imputation.TASK, sets=_keel.SETS, measure=measure)
