"""
Checking a fit by eye
=====================

Four displays show whether a model has trained, whether its samples look like the
data, whether its latents are what they should be, and what sparse codes cost.
"""

# %%
# The data are two moons, and a third column that depends on both of their axes.
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.datasets import make_moons
from sklearn.model_selection import train_test_split

from skddm import (
    DDMDensity,
    LatentDisplay,
    SampleDisplay,
    SparsityCurveDisplay,
    TrainingCurveDisplay,
)

X = pd.DataFrame(make_moons(3000, noise=0.1, random_state=0)[0])
X.columns = ["east", "north"]
X["height"] = X["east"] * X["north"] + np.random.default_rng(0).normal(0, 0.2, len(X))
X_train, X_test = train_test_split(X, test_size=2000, random_state=0)
model = DDMDensity(max_clusters=0, random_state=0).fit(X_train)

# %%
# The validation curve levels off. The training curve is at another level, since
# dropout and hidden columns take part in it: compare only its trend.
_ = TrainingCurveDisplay.from_estimator(model)

# %%
# Samples fill the same contours as the data.
_ = SampleDisplay.from_estimator(model, X_test, features=["east", "north"])

# %%
# The latents of held-out rows are normal, and nearly independent.
_ = LatentDisplay.from_estimator(model, X_test)

# %%
# A model that has hardly trained leaves dependence between its latents, though
# their marginals look almost right.
rushed = DDMDensity(learning_rate=1e-6, n_members=1, max_clusters=0, random_state=0)
rushed.fit(X_train)
_ = LatentDisplay.from_estimator(rushed, X_test)

# %%
# Under the dense bijection, sparser Beta latents have less entropy, and past some
# level they cost likelihood.
_ = SparsityCurveDisplay.from_estimator(
    DDMDensity(bijection="dense", depth=1, random_state=0),
    X_train,
    [0.001, 0.03, 0.5],
    cv=2,
)
plt.show()
