"""
Finding and explaining outliers
===============================

Learn a curved table, map the p-values of new points, and trace a corrupted cell of a
wider table to its column.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_breast_cancer, make_moons

from skddm import DDMOutlierDetector

X, _ = make_moons(1500, noise=0.08, random_state=0)
train, test = X[:1000], X[1000:]
detector = DDMOutlierDetector(random_state=0).fit(train)
flagged = detector.predict(test) == -1
print(f"Flagged among new, ordinary rows: {flagged.mean():.1%}")

x, y = np.meshgrid(np.linspace(-1.5, 2.5, 160), np.linspace(-1, 1.5, 100))
p_values = detector.p_values(np.c_[x.ravel(), y.ravel()]).reshape(x.shape)

figure, axis = plt.subplots(figsize=(7, 3.6), layout="constrained")
shades = ["#deebf7", "#b5d4e9", "#7db8da"]
bands = axis.contourf(x, y, p_values, [0.01, 0.05, 0.5, 1], colors=shades)
axis.scatter(*test[~flagged].T, s=5, color="0.2", lw=0, label="inlier")
axis.scatter(*test[flagged].T, s=22, color="C3", marker="x", label="flagged")
axis.legend(loc="upper right")
figure.colorbar(bands, label="p-value")
plt.show()

# %%
# In a row of tumour measurements, swap the perimeter for another patient's. The
# value is ordinary, but it does not fit the radius and the area.

table = load_breast_cancer(as_frame=True).data.iloc[:, :10]
detector = DDMOutlierDetector(random_state=0).fit(table[:-1])
row = table[-1:]
corrupted = row.assign(**{"mean perimeter": table["mean perimeter"].quantile(0.25)})
print("Most surprising:", *detector.explain(corrupted)[0], sep="\n  ")

figure, axis = plt.subplots(figsize=(7, 3.6), layout="constrained")
axis.barh(table.columns, detector.surprise(corrupted)[0])
axis.set(xlabel="surprise given the other cells (nats)")
axis.invert_yaxis()
plt.show()
