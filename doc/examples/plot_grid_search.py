"""
A grid-searched pipeline
========================

`~skddm.DDMClassifier` goes into pipelines and searches like any classifier. Here a
search by log loss chooses the weight of the foreign-class term, and how many principal
components of the digits to keep. No scaler is needed.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline

from skddm import DDMClassifier

X_train, X_test, y_train, y_test = train_test_split(
    *load_digits(return_X_y=True), random_state=0
)
pipeline = Pipeline(
    [("pca", PCA()), ("ddm", DDMClassifier(n_members=1, n_orders=1, random_state=0))]
)
components, weights = [8, 16], [0, 1.5]
grid = {"pca__n_components": components, "ddm__foreign_weight": weights}
search = GridSearchCV(pipeline, grid, scoring="neg_log_loss", cv=2)
search.fit(X_train, y_train)

best = search.best_estimator_
print("Best parameters:", search.best_params_)
print(f"Test accuracy: {best.score(X_test, y_test):.1%}")

# %%
# A pipeline has no ``sample``, so draw from its last step and undo the first.

figure = plt.figure(figsize=(9, 3.4), layout="constrained")
left, right = figure.subplots(1, 2, width_ratios=[2, 3])
losses = -search.cv_results_["mean_test_score"].reshape(len(weights), -1)
for weight, loss in zip(weights, losses, strict=True):
    left.plot(components, loss, "o-", label=f"foreign_weight={weight}")
left.set(xlabel="Principal components", ylabel="Cross-validated log loss")
left.set_xticks(components)
left.legend()

draws = [best["ddm"].sample(5, random_state=digit, y=digit)[0] for digit in range(10)]
images = [best["pca"].inverse_transform(rows) for rows in draws]
framed = np.pad(np.reshape(images, (10, 5, 8, 8)), [(0, 0), (0, 0), (1, 1), (1, 1)])
right.imshow(np.hstack(framed.reshape(10, 50, 10)), cmap="gray_r", vmin=0, vmax=16)
right.set(title="Five draws from each class", xticks=[], yticks=[])
plt.show()
