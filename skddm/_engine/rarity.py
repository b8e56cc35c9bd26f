"""Join several measures of oddness on one scale, which held-out rows define.

A *view* is a number that is high for an odd row. Each is standardised on the
held-out rows, and the highest counts.
"""

from typing import NamedTuple, Self

import numpy as np

from .calibration import TIE, p_values

# In the views' own units, which are logarithms.
_LEAST_SPREAD = 0.03
_TAILS = np.array([1, 0.75, 0.5, 0.25, 0.1, 0.05, 0.02, 0.01])
_MEDIAN = 2


class Rarity(NamedTuple):
    """The usual level and spread of each view, and the held-out rows' highest.

    ``members`` tells which member scored each held-out row.
    """

    level: np.ndarray
    spread: np.ndarray
    reference: np.ndarray
    members: np.ndarray

    @classmethod
    def of(cls, views: np.ndarray, members: np.ndarray) -> Self:
        """Fit to the views of held-out rows, of shape (rows, views)."""
        # A row outside its declared bounds is infinitely odd.
        views = views.clip(max=1e9)
        level, high = np.quantile(views, [0.5, 0.85], axis=0)
        spread = high - level + _LEAST_SPREAD
        return cls(level, spread, ((views - level) / spread).max(1), members)

    def _highest(self, views: np.ndarray) -> np.ndarray:
        return ((views - self.level) / self.spread).max(-1)

    def p_values(self, views: np.ndarray) -> np.ndarray:
        """Rank views of shape (rows, members, views) by folds."""
        return p_values(-self.reference, self.members, -self._highest(views))

    def log_tails(self, views: np.ndarray) -> np.ndarray:
        """Return a smooth log p-value, which keeps falling past the held-out rows."""
        tails = np.maximum(_TAILS, 1 / (len(self.reference) + 1))
        knots = np.quantile(self.reference, 1 - tails, method="weibull")
        # Tied quantiles move apart, so that a tied row gets their largest tail.
        gaps = 0.02 * np.arange(len(tails))
        knots, logs = np.maximum.accumulate(knots - gaps) + gaps, np.log(tails)
        fall = max(logs[_MEDIAN] - logs[-1], 1) / (knots[-1] - knots[_MEDIAN])
        highest = self._highest(views) - TIE
        beyond = fall * np.maximum(highest - knots[-1], 0)
        return (np.interp(highest, knots, logs) - beyond).mean(1)
