"""
Reliability and rejection
=========================

Train on three of four classes. The probabilities are reliable on those three, but
they are nearly as confident on the fourth. Ownership p-values tell it apart.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.calibration import CalibrationDisplay
from sklearn.model_selection import train_test_split

from skddm import DDMClassifier

# Four noisy spiral arms, which overlap near the centre.
random = np.random.default_rng(0)
y = random.integers(4, size=8000)
radius = random.uniform(0.2, 3, len(y))
angle = radius + y * np.pi / 2
X = radius[:, None] * np.c_[np.cos(angle), np.sin(angle)]
X += random.normal(0, 0.25, X.shape)

known, strangers = y < 3, X[y == 3]
X_train, X_test, y_train, y_test = train_test_split(
    X[known], y[known], test_size=0.8, random_state=0
)
model = DDMClassifier(random_state=0).fit(X_train, y_train)
print(f"Accuracy on the known classes: {model.score(X_test, y_test):.1%}")

# %%
# Reject a row if every class's p-value is at most 0.05.

for name, rows in {"Known classes": X_test, "Left-out class": strangers}.items():
    confidence = model.predict_proba(rows).max(axis=1).mean()
    rejected = np.mean(model.predict_ownership(rows).max(axis=1) <= 0.05)
    print(f"{name}: mean top probability {confidence:.2f}, {rejected:.0%} rejected")

# %%
# On the left, events given a probability happen about that often. In the middle, the
# p-values of a row's own class are uniform, and those of the left-out class are
# small. On the right, its rows are kept only where they overlap a known class.

figure, (left, middle, right) = plt.subplots(
    1, 3, figsize=(11, 3.7), layout="constrained"
)
is_class = y_test[:, None] == model.classes_
CalibrationDisplay.from_predictions(
    is_class.ravel(),
    model.predict_proba(X_test).ravel(),
    n_bins=8,
    name="skddm",
    ax=left,
)
left.set(title="Reliability", xlabel="Probability", ylabel="Observed frequency")

ownership = model.predict_ownership(strangers).max(axis=1)
middle.ecdf(model.predict_ownership(X_test)[is_class], label="Known: own class")
middle.ecdf(ownership, color="C3", label="Left out: best class")
middle.plot([0, 1], [0, 1], "k:", label="Uniform")
middle.set(title="Ownership", xlabel="p-value", ylabel="Share of rows at or below")
middle.legend(loc="lower right")

rejected = ownership <= 0.05
right.scatter(*X_train.T, s=3, color="0.75", label="Training rows")
right.scatter(*strangers[rejected].T, s=3, color="C3", label="Left out, rejected")
right.scatter(*strangers[~rejected].T, s=3, color="C0", label="Left out, kept")
right.set(title="Rejection at 0.05", xticks=[], yticks=[])
right.legend(loc="lower left", markerscale=3, fontsize="small")
plt.show()
