"""
A density of a real table
=========================

Fit the 30 raw columns of scikit-learn's breast cancer data, compare the held-out
likelihood with that of a tuned Gaussian mixture, and draw new rows from both.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.preprocessing import StandardScaler

from skddm import DDMDensity

data = load_breast_cancer()
# A few rows hold exact zeros, which skddm would score as probabilities. Without
# them, both models score densities.
rows = data.data[(data.data > 0).all(axis=1)]
train, test = train_test_split(rows, random_state=0)

model = DDMDensity(random_state=0).fit(train)

# %%
# The mixture needs standardised columns, so its score needs their Jacobian.

scaler = StandardScaler().fit(train)
grid = {"n_components": [1, 2, 4], "reg_covar": [1e-3, 1e-2, 3e-2]}
search = GridSearchCV(GaussianMixture(random_state=0), grid, cv=3)
mixture = search.fit(scaler.transform(train)).best_estimator_
mixture_score = mixture.score(scaler.transform(test)) - np.log(scaler.scale_).sum()

print("Mean held-out log density, in nats (higher is better)")
print(f"  DDMDensity       {model.score(test):.1f}")
print(f"  GaussianMixture  {mixture_score:.1f}")

# %%
# Samples keep the skew and stay positive.

tables = {
    "Data": train,
    "DDMDensity": model.sample(len(train), random_state=0),
    "GaussianMixture": scaler.inverse_transform(mixture.sample(len(train))[0]),
}
x, y = 6, 13
figure, axes = plt.subplots(
    1, 3, figsize=(9, 3), sharex=True, sharey=True, layout="constrained"
)
for axis, (title, table), colour in zip(
    axes, tables.items(), ["0.3", "C0", "C1"], strict=True
):
    axis.scatter(table[:, x], table[:, y], s=7, alpha=0.6, color=colour, linewidths=0)
    axis.set(title=title, xlabel=data.feature_names[x])
axes[0].set(ylabel=data.feature_names[y], xlim=(-0.1, 0.45), ylim=(-60, 220))
figure.savefig("quick_start.png", dpi=110)
print("Saved quick_start.png")
