"""
Synthesis and imputation
========================

A table of taxi trips has a category, a price rounded to 50 cents and a tip that is
often exactly zero. Draw new trips, then fill gaps in the distances.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.impute import IterativeImputer

from skddm import DDMDensity, DDMImputer

rng = np.random.default_rng(0)
km = rng.gamma(2, 3, 1400)
fare = np.round(2 * (3 + 32 * (1 - np.exp(-km / 7))) * rng.lognormal(0, 0.05, 1400)) / 2
card = rng.random(1400) < 0.65
tip = np.where(card, fare * rng.beta(12, 50, 1400), 0).round(2)
paid = np.where(card, "card", "cash")
trips = pd.DataFrame({"km": km, "fare": fare, "paid": paid, "tip": tip})
train, test = trips[:1000], trips[1000:]

synthetic = DDMDensity(random_state=0).fit(train).sample(len(test), random_state=0)
print(synthetic.head())

# %%
# Synthetic cash trips have no tip, and fares stay on their lattice.

figure, axes = plt.subplots(
    1, 2, figsize=(8, 3), sharex=True, sharey=True, layout="constrained"
)
for axis, title, table in zip(
    axes, ["Held-out trips", "Synthetic trips"], [test, synthetic], strict=True
):
    for name, group in table.groupby("paid"):
        axis.scatter(group["fare"], group["tip"], s=9, alpha=0.6, lw=0, label=name)
    axis.set(title=title, xlabel="fare")
axes[0].set(ylabel="tip")
axes[0].legend(markerscale=2)
plt.show()

# %%
# Now hide the distances of the held-out trips. The conditional mean follows the
# curve that a linear imputer misses, and draws also keep the spread around it.

gappy, numbers = test.assign(km=np.nan), ["km", "fare", "tip"]
imputer = DDMImputer(random_state=0).fit(train)
linear = IterativeImputer().set_output(transform="pandas").fit(train[numbers])
results = {
    "IterativeImputer": linear.transform(gappy[numbers]),
    "DDMImputer": imputer.transform(gappy),
    "DDMImputer, draws": imputer.set_params(sample_posterior=True).transform(gappy),
}

figure, axes = plt.subplots(
    1, 3, figsize=(9, 3), sharex=True, sharey=True, layout="constrained"
)
for axis, (title, filled) in zip(axes, results.items(), strict=True):
    error = np.sqrt(np.mean((filled["km"] - test["km"]) ** 2))
    axis.scatter(test["fare"], test["km"], s=9, color="0.75", lw=0, label="true")
    axis.scatter(filled["fare"], filled["km"], s=7, lw=0, label="filled")
    axis.set(title=f"{title}\nRMSE {error:.2f} km", xlabel="fare")
axes[0].set(ylabel="km")
axes[0].legend(markerscale=2)
plt.show()
