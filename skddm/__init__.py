"""Deep density models as scikit-learn estimators."""

from ._density import DDMDensity

__all__ = ["DDMDensity"]
