"""Plots in the style of scikit-learn's displays. matplotlib is imported on use."""

from .curves import SparsityCurveDisplay, TrainingCurveDisplay
from .latents import LatentDisplay
from .samples import SampleDisplay

__all__ = [
    "LatentDisplay",
    "SampleDisplay",
    "SparsityCurveDisplay",
    "TrainingCurveDisplay",
]
