"""Pictures of what the image models draw, and of what they own."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

N_IMAGES = 12


def save_draws(
    path: Path, model: Any, test: np.ndarray, shape: tuple[int, int]
) -> None:
    """Draw samples above, and test images with their lower halves drawn below."""
    half = test.shape[1] // 2
    completed = [
        model.sample(1, random_state=0, given=dict(enumerate(row[:half])))[0]
        for row in test[:N_IMAGES]
    ]
    lines = {
        "samples": model.sample(N_IMAGES, random_state=0),
        "test": test[:N_IMAGES],
        "completed": np.array(completed),
    }
    save_lines(path, lines, shape)


def save_lines(
    path: Path, lines: dict[str, np.ndarray], shape: tuple[int, int]
) -> None:
    """Draw each named line of flattened images."""
    figure = Figure(figsize=(8, 0.7 * len(lines)), layout="constrained")
    axes = figure.subplots(len(lines), squeeze=False)[:, 0]
    for axis, (name, images) in zip(axes, lines.items(), strict=True):
        axis.imshow(np.hstack(images.reshape(-1, *shape)), cmap="gray_r")
        axis.set(xticks=[], yticks=[])
        axis.set_ylabel(name, rotation=0, ha="right", va="center")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)
