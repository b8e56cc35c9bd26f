"""
Semi-supervised EM and clustering
=================================

Three labels a class cannot show the shape of two moons. The unlabelled rows can.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_blobs, make_circles, make_moons

from skddm import DDMMixture

X, truth = make_moons(1500, noise=0.09, random_state=0)
X, X_test, truth, y_test = X[:500], X[500:], truth[:500], truth[500:]
y = np.full(len(X), -1)
for label in (0, 1):
    y[np.flatnonzero(truth == label)[:3]] = label
known = y != -1

models = {
    "Labelled rows alone": DDMMixture(random_state=0).fit(X[known], y[known]),
    "With unlabelled rows": DDMMixture(random_state=0).fit(X, y),
}

u, v = np.meshgrid(np.linspace(-1.5, 2.5, 140), np.linspace(-1, 1.5, 90))
colours = np.array(["#2166ac", "#b2182b", "#1b7837"])
figure, axes = plt.subplots(1, 2, figsize=(9, 3.2), sharey=True, layout="constrained")
for axis, (title, model) in zip(axes, models.items(), strict=True):
    red = model.predict_proba(np.c_[u.ravel(), v.ravel()])[:, 1].reshape(u.shape)
    shading = axis.contourf(u, v, red, np.linspace(0, 1, 11), cmap="RdBu_r", alpha=0.35)
    axis.scatter(*X[~known].T, s=5, color="0.35", lw=0)
    axis.scatter(*X[known].T, s=70, color=colours[y[known]], edgecolor="white")
    axis.set_title(f"{title}: {np.mean(model.predict(X_test) != y_test):.1%} wrong")
figure.colorbar(shading, label="probability of red")
plt.show()

# %%
# With no labels at all, the mixture needs only the number of clusters. Each is a
# density, from which new rows can be drawn.

tables = {
    "Rings": (make_circles(500, noise=0.06, factor=0.5, random_state=0)[0], 2),
    "Unequal blobs": (
        make_blobs(
            [400, 100, 30],
            centers=[[0, 0], [8, 0], [8, 4]],
            cluster_std=[2, 0.5, 0.3],
            random_state=0,
        )[0],
        3,
    ),
}

figure, axes = plt.subplots(
    2, 2, figsize=(7, 6), sharex="row", sharey="row", layout="constrained"
)
for (left, right), (title, (X, count)) in zip(axes, tables.items(), strict=True):
    model = DDMMixture(n_components=count, random_state=0).fit(X)
    left.scatter(*X.T, s=7, color=colours[model.predict(X)], lw=0)
    left.set_title(f"{title}: clusters found")
    rows, labels = model.sample(len(X), random_state=0)
    right.scatter(*rows.T, s=7, color=colours[labels], lw=0)
    right.set_title("New rows")
plt.show()
