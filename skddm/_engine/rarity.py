"""Join several measures of oddness on one scale, which held-out rows define.

A *view* is a number that is high for an odd row. Each is standardised on the
held-out rows, and the highest counts. The last is a row's worst cell: how far its
loss exceeds the high losses of its column, which the row's total would drown.
"""

from typing import NamedTuple, Self

import numpy as np

from .calibration import TIE, ranks

# In the views' own units, which are logarithms.
_LEAST_SPREAD = 0.03
# The quantile of a column's losses that is high, and the least spread of the excess.
_HIGH_CELL, _LEAST_CELL_SPREAD = 0.95, 1.0
# In spreads. One cell says little of rows that are odd as a whole, so it starts behind.
_CELL_HANDICAP = 1.0
# What the spread of a distance, and that of the highest view, gain from a lone row.
# Those of few rows can be small by chance; the gain falls with the square of the rows.
_DISTANCE_DOUBT, _TAIL_DOUBT = 1.0, 4.0
# A held-out row is a gross error if a distance is this high, in spreads and in itself.
_GROSS = (10.0, 1.6)
# The share of the held-out rows that counts as evidence of how fast the tail falls.
_TAIL_ROWS = 1 / 3
_TAILS = np.array([1, 0.75, 0.5, 0.25, 0.1, 0.05, 0.02, 0.01])
_MEDIAN = 2


class Rarity(NamedTuple):
    """The usual level and spread of each view, and the held-out rows' highest.

    ``members`` tells which member scored each held-out row, and ``high_cells``
    holds a high loss of each column. ``sound`` marks the rows that are no gross
    error: those would stretch the smooth tail, and so hide their like.
    """

    level: np.ndarray
    spread: np.ndarray
    reference: np.ndarray
    members: np.ndarray
    high_cells: np.ndarray
    sound: np.ndarray

    @classmethod
    def of(cls, views: np.ndarray, cells: np.ndarray, members: np.ndarray) -> Self:
        """Fit to held-out rows' (rows, views) views and (rows, columns) losses."""
        # A row outside its declared bounds is infinitely odd.
        views, cells = views.clip(max=1e9), cells.clip(max=1e9)
        high_cells, last = np.quantile(cells, _HIGH_CELL, axis=0), views.shape[1]
        views = _with_worst(views, cells - _high_among_others(cells))
        level, high = np.quantile(views, [0.5, 0.85], axis=0)
        spread = high - level + _LEAST_SPREAD
        spread[0] += np.sqrt(2 * cells.shape[1]) / len(views) ** 2
        spread[1:last] += _DISTANCE_DOUBT / len(views) ** 2
        gross = views - level > np.maximum(_GROSS[0] * spread, _GROSS[1])
        spread[last:] = spread[last:].clip(min=_LEAST_CELL_SPREAD)
        level[last:] += _CELL_HANDICAP * spread[last:]
        reference = ((views - level) / spread).max(1)
        return cls(
            level, spread, reference, members, high_cells, ~gross[:, 1:last].any(1)
        )

    def _highest(self, views: np.ndarray, cells: np.ndarray) -> np.ndarray:
        views = _with_worst(views, cells - self.high_cells)
        return ((views - self.level) / self.spread).max(-1)

    def ranks(self, views: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """Rank rows by folds. Both arrays begin with the axes (rows, members)."""
        return ranks(-self.reference, self.members, -self._highest(views, cells))

    def log_tails(self, views: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """Return a smooth log p-value, which keeps falling past the held-out rows."""
        reference = self.reference[self.sound]
        tails = np.maximum(_TAILS, 1 / (len(reference) + 1))
        knots = np.quantile(reference, 1 - tails, method="weibull")
        # Tied quantiles move apart, so that a tied row gets their largest tail.
        gaps = 0.02 * np.arange(len(tails))
        knots, logs = np.maximum.accumulate(knots - gaps) + gaps, np.log(tails)
        span = knots[-1] - knots[_MEDIAN] + _TAIL_DOUBT / len(reference) ** 2
        fall = max(logs[_MEDIAN] - logs[-1], 1) / span
        highest = self._highest(views, cells) - TIE
        beyond = fall * np.maximum(highest - knots[-1], 0)
        # An exponential tail whose rate is uncertain is, on average, a power law.
        power = max(_TAIL_ROWS * len(reference), 1)
        beyond = power * np.log1p(beyond / power)
        return (np.interp(highest, knots, logs) - beyond).mean(1)


def _with_worst(views: np.ndarray, excess: np.ndarray) -> np.ndarray:
    """Append the greatest excess of each row, if it has any cell."""
    return np.concatenate([views, np.sort(excess)[..., -1:]], axis=-1)


def _high_among_others(cells: np.ndarray) -> np.ndarray:
    """Return each column's high loss without each row, as a new row would meet it."""
    place, share = divmod(_HIGH_CELL * max(len(cells) - 2, 0), 1)
    near = np.sort(cells, axis=0).take(int(place) + np.arange(3), axis=0, mode="clip")
    low, high = (np.where(cells > near[k], near[k], near[k + 1]) for k in range(2))
    return low + share * (high - low)
