"""Move conditional means towards kriging, as far as hidden training cells advise."""

from typing import Any, NamedTuple, Self

import numpy as np
import torch

from .._core.data import isolated
from .conditioning import Expectation, expect_missing
from .kriging import Kriging
from .model import TableModel
from .problem import Problem

_MAX_ROWS, _MAX_CELLS = 3000, 2**17
_LEAST_DISTINCT = 0.8
_TRIAL_ROWS, _TRIAL_CELLS, _TRIAL_DRAWS = 400, 2**13, 16
_HIDDEN_SHARE = 0.1
# A few hundred cells tell the best share only roughly, so it shrinks towards this.
_USUAL_SHARE = 0.35


class Blend(NamedTuple):
    """A kriging, and its share in each mean."""

    kriging: Kriging
    share: float

    def means(self, known: np.ndarray, expected: Expectation) -> np.ndarray:
        """Return the blended means. Where the model is sure, they barely move."""
        return expected.typical + self.share * _shifts(self.kriging, known, expected)

    def to_state(self) -> dict[str, Any]:
        return {"kriging": self.kriging._asdict(), "share": self.share}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(Kriging(**state["kriging"]), state["share"])


class Trial(NamedTuple):
    """Training rows with some cells hidden, and krigings with and without those."""

    kriging: Kriging
    blind: Kriging
    truth: np.ndarray
    known: np.ndarray

    @classmethod
    def of(cls, problem: Problem) -> Self | None:
        """Prepare one for a small table of numbers, whose rows count about equally."""
        n_rows, n_columns = problem.shape
        large = n_rows > _MAX_ROWS or n_rows * n_columns > _MAX_CELLS
        if large or np.ptp(problem.data.weights[:n_rows]):
            return None
        # Distances would not see categories.
        if problem.source.schema.n_categories.any():
            return None
        random = np.random.default_rng(problem.settings["fold_seed"])
        rows = problem.source.values(np.arange(n_rows))
        first = np.unique(problem.source.hashes()[0], return_index=True)[1]
        if len(first) < _LEAST_DISTINCT * n_rows:
            return None
        rows = rows[random.permutation(np.sort(first))]
        truth = rows[: min(_TRIAL_ROWS, _TRIAL_CELLS // n_columns)]
        known = np.where(random.random(truth.shape) < _HIDDEN_SHARE, np.nan, truth)
        kriging = Kriging.of(rows)
        # A hidden cell must not return through the gaps that it helps to fill.
        blind = Kriging.of(np.r_[known, rows[len(known) :]])
        if kriging is None or blind is None:
            return None
        return cls(kriging, blind, truth, known)

    @property
    def seconds(self) -> float:
        """About how long `blend` takes on one core."""
        return 0.3 + self.known.shape[1] / 100

    def blend(self, model: TableModel) -> Blend:
        """Return a blend between the best on the hidden cells and the usual one."""
        seed, columns = model.bijection.settings["fold_seed"], self.blind.columns
        with isolated(model.bijection.device):
            expected = expect_missing(
                model, self.known, torch.float32, seed, _TRIAL_DRAWS
            )
        shifts = _shifts(self.blind, self.known, expected, np.arange(len(self.known)))
        hidden = (np.isnan(self.known) & ~np.isnan(self.truth))[:, columns]
        shift, error, spread = (
            (cells[:, columns] / self.blind.scale)[hidden]
            for cells in (shifts, self.truth - expected.typical, expected.spread)
        )
        # The model trained on these cells, so its errors flatter it. On new rows
        # they are taken to lie midway between those and its own variances.
        optimism = (spread @ spread - error @ error) / 2
        gain, size = shift @ error + optimism / 2, shift @ shift
        best = np.clip(gain / size, 0, 1) if size else 0
        return Blend(self.kriging, float(min((best + _USUAL_SHARE) / 2, 2 * best)))


def _shifts(
    kriging: Kriging,
    known: np.ndarray,
    expected: Expectation,
    own: np.ndarray | None = None,
) -> np.ndarray:
    """Return the moves to the kriged values, within the range of the candidates."""
    moved = expected.typical + kriging.shifts(known, expected.typical, own)
    return moved.clip(expected.low, expected.high) - expected.typical
