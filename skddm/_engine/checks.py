"""Checks of parameters and of arguments other than the table."""

import math
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.utils import check_array, check_random_state


class Range(NamedTuple):
    """The finite numbers and the other values that a parameter accepts.

    ``ends`` tells, in interval notation, which of ``low`` and ``high`` belong.
    """

    kind: type | None
    low: float = -math.inf
    high: float = math.inf
    ends: str = "[)"
    options: tuple[Any, ...] = ()

    def check(self, name: str, value: Any) -> None:
        named = value is None or isinstance(value, str | bool | np.bool_)
        if value in self.options if named else self._holds(value):
            return
        choices = [repr(option) for option in self.options]
        if self.kind is not None:
            noun = "an integer" if self.kind is Integral else "a number"
            interval = f"{self.ends[0]}{self.low}, {self.high}{self.ends[1]}"
            choices.insert(0, f"{noun} in {interval}")
        raise ValueError(f"{name} must be {' or '.join(choices)}; got {value!r}.")

    def _holds(self, value: Any) -> bool:
        if self.kind is None or not isinstance(value, self.kind):
            return False
        number = float(value)  # type: ignore[arg-type]
        on_end = (number, self.ends[0]) == (self.low, "[")
        on_end |= (number, self.ends[1]) == (self.high, "]")
        return math.isfinite(number) and (on_end or self.low < number < self.high)


def one_of(*options: Any) -> Range:
    return Range(None, options=options)


COUNT = Range(Integral, 1)
WEIGHT = Range(Real, 0)


def check_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    """Return one finite, non-negative weight for each row; not all are zero."""
    if sample_weight is None:
        return np.ones(n_rows)
    if isinstance(sample_weight, Real):
        sample_weight = np.full(n_rows, sample_weight)
    weights = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
    )
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but X has {n_rows} rows."
        )
    if (weights < 0).any():
        raise ValueError("sample_weight holds negative values.")
    if not weights.any():
        raise ValueError("sample_weight must hold at least one non-zero weight.")
    return weights / weights.max()


def weighted_mean(scores: np.ndarray, sample_weight: Any) -> float:
    """Average scores. A row of zero weight does not count, even at -inf."""
    weights = check_weights(sample_weight, len(scores))
    return float(np.average(scores[weights > 0], weights=weights[weights > 0]))


def make_generator(random_state: Any) -> np.random.Generator:
    """Return a private generator. None takes fresh entropy, not global state."""
    if random_state is None or isinstance(random_state, np.random.Generator):
        return np.random.default_rng(random_state)
    try:
        return np.random.default_rng(
            check_random_state(random_state).randint(2**31 - 1)
        )
    except ValueError as error:
        raise ValueError(f"random_state is not valid: {error}") from None


def check_device(name: Any) -> torch.device:
    """Return the CPU or a CUDA device that exists."""
    try:
        device = torch.device(name)
    except RuntimeError, TypeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:N'; got {name!r}.")
    if not is_present(device):
        raise ValueError(
            f"device={name!r} is not available: torch {torch.__version__} sees "
            f"{torch.cuda.device_count()} CUDA devices here. Use device='cpu'."
        )
    return device


def is_present(device: torch.device) -> bool:
    return device.type == "cpu" or (device.index or 0) < torch.cuda.device_count()
