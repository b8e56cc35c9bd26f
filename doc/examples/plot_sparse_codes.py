"""
Sparse codes for handwritten digits
===================================

With Beta latents, the dense bijection gives each image a code in which a few units
are on and the rest are off. The map is a bijection, so the code loses nothing.
"""

# %%
# Many of the 64 pixels hardly vary, so we keep 20 principal components. We ask for
# one unit in ten to be on; the marginal penalty asks it of every single code too.
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.model_selection import train_test_split

from skddm import DDMDensity, LatentDisplay

images, digits = load_digits(return_X_y=True)
train, test, _, digits = train_test_split(images, digits, random_state=0)
pca = PCA(20, random_state=0).fit(train)
X_train, X_test = pca.transform(train), pca.transform(test)

model = DDMDensity(
    bijection="dense", latent="beta", sparsity=0.1, marginal_penalty=0.1, random_state=0
).fit(X_train)
codes = model.transform(X_test)
print(f"Mean activation: {codes.mean():.2f}")
print(f"Units on in a code: {(codes > 0.5).sum(axis=1).mean():.1f} of 20")

# %%
# Each column is the code of a held-out image, sorted by digit. The model never saw
# the labels, and it aims at independent units, so few units belong to one digit.
fig, ax = plt.subplots(figsize=(9, 3), layout="constrained")
image = ax.imshow(
    codes[np.argsort(digits)].T, aspect="auto", cmap="Greys", interpolation="nearest"
)
counts = np.bincount(digits)
ax.set_xticks(counts.cumsum() - counts / 2, range(10))
ax.set(xlabel="Digit", ylabel="Unit", yticks=range(0, 20, 5))
_ = fig.colorbar(image, label="Activation")

# %%
# Decoding returns the image, up to what the principal components dropped. The exact
# level of a unit that is nearly off matters: rounded codes keep only a rough shape.
rounded = np.where(codes > 0.5, 0.9, np.median(codes))
rows = {
    "Image": test,
    "Decoded": pca.inverse_transform(model.inverse_transform(codes)),
    "On and off only": pca.inverse_transform(model.inverse_transform(rounded)),
    "Sample": pca.inverse_transform(model.sample(12, random_state=0)),
}
fig, axes = plt.subplots(len(rows), figsize=(9, 4), layout="constrained")
for ax, (label, pixels) in zip(axes, rows.items(), strict=True):
    ax.imshow(np.hstack(pixels[:12].reshape(-1, 8, 8)), cmap="Greys", vmin=0, vmax=16)
    ax.set_ylabel(label, rotation=0, ha="right", va="center")
    ax.set(xticks=[], yticks=[])

# %%
# On held-out images, the units follow their U-shaped target.
_ = LatentDisplay.from_estimator(model, X_test, features=range(9))
plt.show()
