"""Deep density models as scikit-learn estimators."""

from ._classifier import DDMClassifier
from ._density import DDMDensity
from ._displays import (
    LatentDisplay,
    SampleDisplay,
    SparsityCurveDisplay,
    TrainingCurveDisplay,
)
from ._imputer import DDMImputer
from ._mixture import DDMMixture
from ._model_selection import SemiSupervisedKFold
from ._outliers import DDMOutlierDetector
from ._sparsity import sparsity_curve

__version__ = "0.1.0"

__all__ = [
    "DDMClassifier",
    "DDMDensity",
    "DDMImputer",
    "DDMMixture",
    "DDMOutlierDetector",
    "LatentDisplay",
    "SampleDisplay",
    "SemiSupervisedKFold",
    "SparsityCurveDisplay",
    "TrainingCurveDisplay",
    "sparsity_curve",
]
