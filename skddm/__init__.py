"""Deep density models as scikit-learn estimators."""

from ._classifier import DDMClassifier
from ._density import DDMDensity

__all__ = ["DDMClassifier", "DDMDensity"]
