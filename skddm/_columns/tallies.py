"""Count how often each value of a column occurs, discounting repeated rows."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .tables import Array

MAX_ATOMS = 16
_MAX_COPIES = 10  # Rows that typically recur more often are a discrete law.


class Tally(NamedTuple):
    """The sorted, distinct values of a column and their frequencies."""

    values: Array
    rows: Array  # How many rows hold each value.
    counts: Array  # The same, divided by the typical number of copies of a row.
    votes: Array  # How many rows hold it independently: the evidence for an atom.

    def select(self, mask: Array) -> Tally:
        """Keep some of the values."""
        return Tally(*(array[mask] for array in self))

    def including(self, values: Array) -> Tally:
        """Add one row for each of the values that is not yet present."""
        merged = np.concatenate([self.values, np.setdiff1d(values, self.values)])
        order = np.argsort(merged)
        ones = np.ones(len(merged) - len(self.values))
        extended = (np.concatenate([array, ones])[order] for array in self[1:])
        return Tally(merged[order], *extended)

    def quantiles(self, levels: list[float]) -> Array:
        """Return observed values at the given levels."""
        total = np.cumsum(self.rows)
        return self.values[np.searchsorted(total, np.multiply(levels, total[-1]))]

    def scale(self) -> float:
        """Return a robust scale, which is never zero."""
        low, median, high = self.quantiles([0.25, 0.5, 0.75])
        spread = high / 1.349 - low / 1.349
        if spread == 0:
            spread = np.abs(self.values - median) @ (self.rows / self.rows.sum())
        return float(np.clip(spread or abs(median) or 1.0, 1e-300, 1e300))


def pooled_tally(values: Array) -> Tally:
    """Tally all cells together, each counting once."""
    distinct, rows = _distinct(values.ravel())
    return Tally(distinct, rows, rows, rows)


def column_tallies(sample: Array) -> Iterator[Tally]:
    """Tally each column of a matrix."""
    first, copies = _distinct_rows(sample)
    # Copying gives most rows the same multiplicity; a discrete law does not.
    frequency = np.bincount(copies)
    typical = int(frequency.argmax()) if frequency.max() > len(copies) / 2 else 1
    tallies = [pooled_tally(column) for column in sample.T]
    varied = np.array([len(tally.values) > MAX_ATOMS for tally in tallies])
    for k, tally in enumerate(tallies):
        if len(first) < len(sample) and len(tally.values):
            # Equal rows are copies only if another column could have told them apart.
            once = sample[first, k] if varied.sum() > varied[k] else None
            tally = _discounted(tally, typical, once)
        yield tally


def _distinct(column: Array) -> tuple[Array, Array]:
    """Count values, merging those that differ only by float64 rounding."""
    ordered = np.sort(column[~np.isnan(column)]) + 0.0
    fresh = np.diff(ordered, prepend=-np.inf) > 4e-16 * np.abs(ordered)
    starts = np.flatnonzero(fresh)
    rows = np.diff(starts, append=len(ordered))
    return ordered[starts + rows // 2], rows.astype(np.float64)


def _distinct_rows(sample: Array) -> tuple[Array, Array]:
    """Return one position and the number of copies for each distinct row."""
    bits = np.ascontiguousarray(sample).view(np.uint64)
    keys = np.random.default_rng(0).integers(2**63, size=bits.shape[1], dtype=np.uint64)
    hashes = (bits ^ (bits >> np.uint64(32))) @ (keys | np.uint64(1))
    _, first, copies = np.unique(hashes, return_index=True, return_counts=True)
    return first, copies


def _discounted(tally: Tally, copies: int, once: Array | None) -> Tally:
    """Discount repeats; `once` is the column with every repeated row dropped."""
    counts = np.maximum(tally.rows / copies, 1)
    if once is None:
        counts = counts if copies <= _MAX_COPIES else tally.rows
        return tally._replace(counts=counts, votes=counts)
    votes = _distinct(once)[1]
    if len(votes) != len(counts):
        return tally._replace(counts=counts, votes=counts)
    # Rows that are zero or capped in every column are equal without being copies.
    natural = tally.values == 0
    natural[[0, -1]] = True
    natural &= counts >= max(10, 0.05 * counts.sum())
    return tally._replace(counts=counts, votes=np.where(natural, counts, votes))
