"""Summary figures over a table with one row for each set and method."""

from collections.abc import Iterator, Sequence

import pandas as pd
from scipy.stats import gmean

from benchmarks._task import OURS, Figure

RATIO_OFFSET = 0.005


def by_method(table: pd.DataFrame, measure: str, *methods: str) -> pd.DataFrame:
    """Lay one measure out as sets by methods, with NaN where it is absent."""
    rows = table.reindex(columns=["set", "method", measure])
    wide = rows.pivot(index="set", columns="method", values=measure)
    return wide.reindex(
        index=rows["set"].unique(), columns=methods or rows["method"].unique()
    )


def by_set(table: pd.DataFrame, measure: str, method: str = OURS) -> pd.Series:
    """Return one method's measure on the sets that have it."""
    return by_method(table, measure, method)[method].dropna()


def versus(
    table: pd.DataFrame, measure: str, peers: Sequence[str], method: str = OURS
) -> tuple[pd.Series, pd.DataFrame]:
    """Return a method's values and its peers', on the sets that have both."""
    own = by_set(table, measure, method)
    others = by_method(table, measure, *peers).loc[own.index]
    others = others.dropna(how="all").dropna(axis="columns", how="all")
    return own.loc[others.index], others


def quotient(table: pd.DataFrame, measure: str, top: str, bottom: str) -> pd.Series:
    """Divide one method's measure by another's, on the sets that have both."""
    return (by_set(table, measure, top) / by_set(table, measure, bottom)).dropna()


def geometric_mean(label: str, ratios: pd.Series) -> Iterator[Figure]:
    """Report the geometric mean of ratios and their range."""
    if len(ratios):
        spread = f"{ratios.min():.3g} to {ratios.max():.3g} on {len(ratios)} sets"
        yield f"{label}, geometric mean", f"{gmean(ratios):.3f} ({spread})"


def tally(label: str, holds: pd.Series) -> Iterator[Figure]:
    """Report on how many sets a claim holds, and name the others."""
    if len(holds):
        failures = ", ".join(holds.index[~holds])
        count = f"{holds.sum()} of {len(holds)}"
        yield label, f"{count} (not {failures})" if failures else count


def largest(label: str, values: pd.Series) -> Iterator[Figure]:
    """Report the largest value and whose it is."""
    values = values.dropna()
    if len(values):
        yield label, f"{values.max():.4g} ({values.idxmax()})"


def means(table: pd.DataFrame, measure: str) -> Iterator[Figure]:
    """Report each method's mean over its sets."""
    for method, values in by_method(table, measure).items():
        if values.count():
            mean = f"{values.mean():.4f} ({values.count()} sets)"
            yield f"mean {measure}, {method}", mean


def gap(table: pd.DataFrame, measure: str, top: str, bottom: str) -> pd.Series:
    """Subtract one method's measure from another's, on the sets that have both."""
    return (by_set(table, measure, top) - by_set(table, measure, bottom)).dropna()


def mean_lead(
    table: pd.DataFrame, measure: str, peers: Sequence[str]
) -> Iterator[Figure]:
    """Report every mean, and ours less that of the peer whose mean is highest."""
    yield from means(table, measure)
    leads = pd.Series({peer: gap(table, measure, OURS, peer).mean() for peer in peers})
    if leads.count():
        yield f"mean {measure} above the best peer's ({leads.idxmin()})", leads.min()


def loss_ratio(
    table: pd.DataFrame, measure: str, peers: Sequence[str]
) -> Iterator[Figure]:
    """Report our offset loss ratio against the peer that makes it largest."""
    own, others = versus(table, measure, peers)
    ratios = (others + RATIO_OFFSET).rdiv(own + RATIO_OFFSET, axis="index")
    by_peer = pd.Series({peer: gmean(ratios[peer].dropna()) for peer in ratios})
    yield from largest(f"{measure} ratio", by_peer)
