"""zuko's normalising flows behind the interface of a scikit-learn density."""

import copy
import math
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any, Self

import numpy as np
import torch
import zuko
from sklearn.model_selection import train_test_split

from benchmarks._task import SEED
from benchmarks._timing import best_seconds

ARCHITECTURES: dict[str, Callable[..., Any]] = {
    "nsf": partial(zuko.flows.NSF, transforms=3),
    "maf": partial(zuko.flows.MAF, transforms=5),
    "coupling": partial(zuko.flows.NSF, transforms=3, passes=2),
}
BATCH_SIZE = 256
PATIENCE = 15
CHUNK_SIZES = (128, 256, 512, 1024, 2048, 4096, 8192, 20_000)
SLOW_CHUNK_SECONDS = 0.5


class Flow:
    """A flow trained by Adam and stopped early on a tenth of the rows."""

    def __init__(
        self, architecture: str, max_epochs: int = 300, max_time: float = math.inf
    ) -> None:
        self.architecture = architecture
        self.max_epochs = max_epochs
        self.max_time = max_time
        self.score_chunk = self.sample_chunk = 1024
        # The first optimiser of a process imports modules: keep that out of `fit`.
        torch.optim.Adam([torch.zeros(1, requires_grad=True)])

    def fit(self, X: np.ndarray) -> Self:
        """Train, and keep the weights of the best epoch."""
        deadline = perf_counter() + self.max_time
        torch.manual_seed(SEED)
        build = ARCHITECTURES[self.architecture]
        flow = build(X.shape[1], hidden_features=(128, 128))
        rows = torch.as_tensor(X, dtype=torch.float32)
        train, held_out = train_test_split(rows, test_size=0.1, random_state=SEED)
        flow.load_state_dict(self._best_weights(flow, train, held_out, deadline))
        self.distribution_ = flow.requires_grad_(False)()
        return self

    def _best_weights(
        self, flow: Any, train: torch.Tensor, held_out: torch.Tensor, deadline: float
    ) -> dict[str, torch.Tensor]:
        optimiser = torch.optim.Adam(flow.parameters(), lr=1e-3)
        best, best_epoch, weights = -math.inf, 0, copy.deepcopy(flow.state_dict())
        for epoch in range(self.max_epochs):
            _train_epoch(flow, optimiser, train, deadline)
            score = _log_prob(flow(), held_out, self.score_chunk).mean().item()
            if score > best:
                best, best_epoch = score, epoch
                weights = copy.deepcopy(flow.state_dict())
            if epoch - best_epoch >= PATIENCE or perf_counter() > deadline:
                break
        return weights

    def score_samples(self, X: np.ndarray) -> np.ndarray:
        """Return the log density of each row."""
        rows = torch.as_tensor(X, dtype=torch.float32)
        return _log_prob(self.distribution_, rows, self.score_chunk).numpy()

    @torch.no_grad()
    def sample(self, n_samples: int) -> np.ndarray:
        """Draw rows."""
        starts = range(0, n_samples, self.sample_chunk)
        sizes = [min(self.sample_chunk, n_samples - start) for start in starts]
        return torch.cat([self.distribution_.sample((n,)) for n in sizes]).numpy()

    @torch.no_grad()
    def tune_chunks(self, X: np.ndarray) -> None:
        """Choose the chunk sizes at which scoring and sampling are fastest."""
        rows = torch.as_tensor(X, dtype=torch.float32)
        flow = self.distribution_
        self.score_chunk = _fastest_chunk(lambda n: flow.log_prob(rows[:n]))
        self.sample_chunk = _fastest_chunk(lambda n: flow.sample((n,)))


def _train_epoch(
    flow: Any, optimiser: torch.optim.Optimizer, rows: torch.Tensor, deadline: float
) -> None:
    for batch in rows[torch.randperm(len(rows))].split(BATCH_SIZE):
        optimiser.zero_grad()
        (-flow().log_prob(batch).mean()).backward()
        torch.nn.utils.clip_grad_norm_(flow.parameters(), 5.0)
        optimiser.step()
        if perf_counter() > deadline:
            return


@torch.no_grad()
def _log_prob(distribution: Any, rows: torch.Tensor, chunk: int) -> torch.Tensor:
    return torch.cat([distribution.log_prob(part) for part in rows.split(chunk)])


def _fastest_chunk(process: Callable[[int], Any]) -> int:
    rates = {}
    for size in CHUNK_SIZES:
        elapsed = best_seconds(process, size)
        rates[size] = size / elapsed
        # A call this long has no overhead left for a larger chunk to spread.
        if elapsed > SLOW_CHUNK_SECONDS:
            break
    return max(rates, key=rates.__getitem__)
