"""Can synthetic rows be told from held-out ones, and do they copy training rows?

Gaps are dropped alike on both sides, before the split: first the columns that are
mostly missing, then the incomplete rows. This is no measure of privacy.
"""

from collections.abc import Iterator
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import sem
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score, train_test_split
from sklearn.neighbors import NearestNeighbors

from benchmarks._figures import by_set, means, tally
from benchmarks._task import OURS, SEED, Figure, Row, Run, Task, ours

ADULT_COLUMNS = (
    "age",
    "workclass",
    "fnlwgt",
    "education",
    "education_num",
    "marital_status",
    "occupation",
    "relationship",
    "race",
    "sex",
    "capital_gain",
    "capital_loss",
    "hours_per_week",
    "native_country",
    "income",
)
READ_OPTIONS: dict[str, dict[str, Any]] = {
    "adult": {"names": ADULT_COLUMNS, "na_values": "?", "skipinitialspace": True},
    "housing": {},
    "penguins": {},
    "taxis": {"parse_dates": ["pickup", "dropoff"]},
    "titanic": {},
}


def measure(run: Run, name: str, method: str) -> Row:
    """Synthesise as many rows as were held out, and compare the two."""
    table = _read(run.data / "tables", name)
    train, held_out = train_test_split(table, test_size=0.25, random_state=SEED)
    start = perf_counter()
    if method == OURS:
        synthetic = ours("DDMDensity").fit(train).sample(len(held_out), SEED)
    else:
        try:
            synthetic = _adversarial_forest(train, len(held_out))
        except (ImportError, AttributeError, KeyError, TypeError) as error:
            return {"skipped": f"incompatible with this environment ({error})"}
    elapsed = perf_counter() - start
    rows = _encode({"train": train, "real": held_out, "synthetic": synthetic})
    return {"auroc": _detection(rows), **_closeness(rows), "seconds": elapsed}


def _read(folder: Path, name: str) -> pd.DataFrame:
    table = pd.read_csv(folder / f"{name}.csv", **READ_OPTIONS[name])
    return table.loc[:, table.isna().mean() < 0.5].dropna()


def _adversarial_forest(train: pd.DataFrame, n_rows: int) -> pd.DataFrame:
    from arfpy.arf import arf

    vars(np).setdefault("in1d", np.isin)  # arfpy calls it; numpy 2.4 removed it.
    np.random.seed(SEED)  # noqa: NPY002 - arfpy draws from the global generator.
    # It looks columns up by position, which pandas 3 allows only if that is their name.
    numbered = _numbers_and_categories(train).set_axis(range(train.shape[1]), axis=1)
    forest = arf(numbered, verbose=False, random_state=SEED)
    forest.forde()
    return forest.forge(n_rows).set_axis(train.columns, axis="columns")


def _numbers_and_categories(table: pd.DataFrame) -> pd.DataFrame:
    """Turn dates into seconds, and whatever else is no number into categories."""
    dates = table.select_dtypes("datetime")
    table = table.assign(
        **{name: (dates[name] - pd.Timestamp(0)).dt.total_seconds() for name in dates}
    )
    others = table.select_dtypes(exclude="number")
    return table.astype(dict.fromkeys(others, "category"))


def _encode(parts: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Stack tables under their names, with common categories."""
    encoded = {name: _numbers_and_categories(part) for name, part in parts.items()}
    return _numbers_and_categories(pd.concat(encoded))


def _detection(rows: pd.DataFrame) -> float:
    """Return the cross-validated AUROC of telling synthetic rows from real ones."""
    X = rows.loc[["real", "synthetic"]]
    y = X.index.get_level_values(0) == "synthetic"
    judge = HistGradientBoostingClassifier(random_state=SEED)
    folds = StratifiedKFold(shuffle=True, random_state=SEED)
    return float(cross_val_score(judge, X, y, cv=folds, scoring="roc_auc").mean())


def _closeness(rows: pd.DataFrame) -> Row:
    """Compare the mean distances to the closest training row.

    A different category counts as much as one standard deviation.
    """
    numbers = rows.select_dtypes("number")
    numbers = (numbers - numbers.loc["train"].mean()) / numbers.loc["train"].std()
    categories = pd.get_dummies(rows.select_dtypes("category")) / np.sqrt(2)
    points = pd.concat([numbers, categories], axis="columns")
    index = NearestNeighbors(n_neighbors=1).fit(points.loc["train"])
    real, synthetic = (
        index.kneighbors(points.loc[part])[0].ravel() for part in ("real", "synthetic")
    )
    return {
        "distance_held_out": float(real.mean()),
        "distance_excess": float(synthetic.mean() - real.mean()),
        "distance_excess_error": float(np.hypot(sem(real), sem(synthetic))),
    }


def summarise(table: pd.DataFrame) -> Iterator[Figure]:
    """Report the mean AUROC, and where our rows keep their distance."""
    yield from means(table, "auroc")
    excess = by_set(table, "distance_excess") / by_set(table, "distance_excess_error")
    label = "no closer to training rows than held-out rows, within 2 standard errors"
    yield from tally(label, excess > -2)


TASK = Task(tuple(READ_OPTIONS), ("arfpy", OURS), measure, summarise)
