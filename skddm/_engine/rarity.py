"""Put measures of oddness on one scale, whichever cells of a row are missing.

A *view* is a number that is high for an odd row, or NaN where it does not apply.
Its usual level and spread are regressed on the pattern of gaps. The highest
standardised view then becomes a log tail probability, among rows with about as
many observed cells.
"""

from typing import NamedTuple, Self

import numpy as np

_MAX_PAIRS = 128
_RIDGE = 2.0
# In the views' own units, which are logarithms.
_LEAST_SPREAD = 0.03
_TAILS = np.array([1, 0.75, 0.5, 0.25, 0.1, 0.05, 0.02, 0.01])
_STRATA = (0.04, 0.12, 0.25, 0.45, 0.65, 0.85)


class Patterns(NamedTuple):
    """Describes patterns of gaps by columns, by related pairs and by size."""

    pairs: np.ndarray
    edges: np.ndarray

    @classmethod
    def of(cls, sample: np.ndarray, missing: np.ndarray) -> Self:
        """Take the pairs from complete rows, and the strata from masked ones."""
        ranks = sample.argsort(0, kind="stable").argsort(0) - (len(sample) - 1) / 2
        pairs = np.array(np.triu_indices(sample.shape[1], 1))
        order = np.argsort(-np.abs(ranks.T @ ranks)[*pairs], kind="stable")
        seen = (~missing).sum(1)
        edges = np.unique(np.quantile(seen, _STRATA, method="lower"))
        return cls(pairs[:, order[:_MAX_PAIRS]], edges[edges > seen.min()])

    def strata(self, missing: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.edges, (~missing).sum(1), side="right")

    def features(self, missing: np.ndarray) -> np.ndarray:
        """Return a constant, then terms that are all zero for a complete row."""
        share = 1 - missing.mean(1)
        return np.column_stack(
            [
                np.ones(len(missing)),
                3 * np.log(np.maximum(share, 1 / missing.shape[1])),
                3 * (1 - share) ** 2,
                self.strata(missing)[:, None] == np.arange(len(self.edges)),
                missing,
                missing[:, self.pairs[0]] & missing[:, self.pairs[1]],
            ]
        )


class Rarity(NamedTuple):
    """The regressions, and each stratum's quantiles of the highest view."""

    pairs: np.ndarray
    edges: np.ndarray
    level: np.ndarray
    log_spread: np.ndarray
    knots: np.ndarray

    @classmethod
    def of(cls, views: np.ndarray, missing: np.ndarray, sample: np.ndarray) -> Self:
        """Fit to the views of held-out rows, of shape (rows, views)."""
        patterns = Patterns.of(sample, missing)
        features, strata = patterns.features(missing), patterns.strata(missing)
        fits = [
            _regress(features[np.isfinite(view)], view[np.isfinite(view)])
            for view in views.T
        ]
        level, log_spread = np.transpose(fits, (1, 2, 0))
        draft = cls(*patterns, level, log_spread, np.empty(0))
        highest = draft._highest(views[:, None], missing)[:, 0].clip(max=1e6)
        knots = [_knots(highest[strata == s]) for s in range(len(patterns.edges) + 1)]
        return draft._replace(knots=np.array(knots))

    def _highest(self, views: np.ndarray, missing: np.ndarray) -> np.ndarray:
        features = Patterns(self.pairs, self.edges).features(missing)[:, None]
        spread = _spread(features @ self.log_spread)
        return np.nanmax((views - features @ self.level) / spread, axis=2)

    def log_tails(self, views: np.ndarray, missing: np.ndarray) -> np.ndarray:
        """Map (rows, members, views) to (rows, members). An empty row gets 0."""
        highest = self._highest(views, missing)
        strata = Patterns(self.pairs, self.edges).strata(missing)
        result, logs = np.empty(highest.shape), np.log(_TAILS)
        for stratum, knots in enumerate(self.knots):
            z = highest[strata == stratum]
            # Past the last knot, the tail goes on as it fell from the median.
            slope = (logs[-1] - logs[2]) / (knots[-1] - knots[2])
            beyond = slope * np.maximum(z - knots[-1], 0)
            result[strata == stratum] = np.interp(z, knots, logs) + beyond
        result[missing.all(1)] = 0
        return result


def _spread(log_spread: np.ndarray) -> np.ndarray:
    return np.exp(log_spread) + _LEAST_SPREAD


def _regress(features: np.ndarray, view: np.ndarray) -> np.ndarray:
    """Fit a level and a log spread, with the pull of any one row bounded."""
    level, log_spread = result = np.zeros((2, features.shape[1]))
    if not len(view):
        return result
    ridge = np.r_[0, np.full(features.shape[1] - 1, _RIDGE)]
    inverse = np.linalg.inv(features.T @ features + np.diag(ridge))
    level[0] = np.median(view)
    log_spread[0] = np.log(np.median(np.abs(view - level[0])) + _LEAST_SPREAD)
    for _ in range(25):
        spread = _spread(features @ log_spread)
        z = np.clip((view - features @ level) / spread, -3, 3)
        level += inverse @ ((z * spread) @ features - ridge * level)
        excess = np.abs(z) / 0.8 - 1
        log_spread += 0.7 * inverse @ (excess @ features - ridge * log_spread)
    return result


def _knots(highest: np.ndarray) -> np.ndarray:
    """Return quantiles, moved apart where values are tied."""
    gaps = 0.02 * np.arange(len(_TAILS))
    return np.maximum.accumulate(np.quantile(highest, 1 - _TAILS) - gaps) + gaps
