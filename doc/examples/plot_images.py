"""
Images: samples, completions and ownership
==========================================

Learn small digits with weights shared over the pixels. Draw new ones, complete the
lower halves of unseen ones, and watch the classes disown digits as they turn.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.ndimage import rotate
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from skddm import DDMClassifier, DDMDensity

X, y = load_digits(return_X_y=True)
train, test, y_train, y_test = train_test_split(X.astype(np.uint8), y, random_state=0)
density = DDMDensity(image_shape=(8, 8), max_time=6, random_state=0).fit(train)
print(f"{-density.score(test) / 64 / np.log(2):.2f} bits a pixel")

tops = [dict(enumerate(row[:32])) for row in test[:12]]
lines = {
    "samples": density.sample(12, random_state=0),
    "unseen": test[:12],
    "completed": np.vstack([density.sample(random_state=0, given=t) for t in tops]),
}
figure, axes = plt.subplots(3, figsize=(8, 2.4), layout="constrained")
for axis, (name, images) in zip(axes, lines.items(), strict=True):
    axis.imshow(np.hstack(images.reshape(-1, 8, 8)), cmap="gray_r")
    axis.set(xticks=[], yticks=[])
    axis.set_ylabel(name, rotation=0, ha="right", va="center")
plt.show()

# %%
# Probabilities always sum to one, so a turned digit still gets a label. Its
# ownership tells that no class explains it. Half a turn gives many valid digits.

classifier = DDMClassifier(
    image_shape=(8, 8), validation_fraction=0.25, max_time=6, random_state=0
).fit(train, y_train)
angles = np.arange(0, 181, 30)
turned = [
    rotate(test.reshape(-1, 8, 8), angle, (1, 2), reshape=False, order=0).reshape(
        -1, 64
    )
    for angle in angles
]
figure, axis = plt.subplots(figsize=(7, 3.2), layout="constrained")
axis.plot(angles, [classifier.score(t, y_test) for t in turned], label="accuracy")
owned = [np.mean(classifier.predict_ownership(t).max(1) > 0.05) for t in turned]
axis.plot(angles, owned, label="owned by some class at 5%")
axis.set(xlabel="rotation (degrees)", ylabel="share of digits", ylim=(0, 1))
axis.legend()
plt.show()
