"""Tell a gain on held-out rows from chance."""

import numpy as np

#: A difference counts from this many standard errors. One wild row alone makes a
#: difference of one standard error, and must count.
CLEAR = 0.8


def differences(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    """Subtract scores. One that is lost, or not a number, is a vast loss."""
    return np.nan_to_num(new - old, nan=-1e30, neginf=-1e30)


def clearly_positive(
    gains: np.ndarray, shares: np.ndarray, errors: float = CLEAR
) -> np.ndarray:
    """Tell whether the mean of (..., rows) gains, by the rows' shares, is no chance."""
    gain = gains @ shares
    return gain > errors * np.sqrt((gains - gain[..., None]) ** 2 @ shares**2)
