import inspect

import numpy as np
import pytest
import torch
from hypothesis import settings

import skddm

settings.register_profile("quick", derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
# The tests run in parallel processes, each on one core.
torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="every estimator's default device")


def pytest_configure(config):
    for _, public in inspect.getmembers(skddm, inspect.isclass):
        if hasattr(public, "device"):
            public.__init__.__kwdefaults__["device"] = config.getoption("--device")


@pytest.fixture
def rng():
    return np.random.default_rng(0)
