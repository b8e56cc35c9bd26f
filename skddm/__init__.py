"""Deep density models as scikit-learn estimators."""

from ._classifier import DDMClassifier
from ._density import DDMDensity
from ._imputer import DDMImputer
from ._mixture import DDMMixture
from ._model_selection import SemiSupervisedKFold
from ._outliers import DDMOutlierDetector

__all__ = [
    "DDMClassifier",
    "DDMDensity",
    "DDMImputer",
    "DDMMixture",
    "DDMOutlierDetector",
    "SemiSupervisedKFold",
]
