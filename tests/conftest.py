import numpy as np
import pytest
import torch
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
# The tests run in parallel processes, each on one core.
torch.set_num_threads(1)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
