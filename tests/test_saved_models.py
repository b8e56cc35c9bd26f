"""Models saved in every format version still load and answer as they did."""

import pickle
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from skddm._core.registry import BIJECTIONS
from skddm._engine.base import FORMAT_VERSION

FOLDER = Path(__file__).parent / "saved"
FILES = sorted(FOLDER.glob("format_*/*.pickle"))


def load(path):
    model, X, answers = pickle.loads(path.read_bytes())
    if isinstance(X, dict):
        X = import_module(path.stem).DataFrame(X)
    return model, X, answers


@pytest.mark.parametrize("path", FILES, ids=lambda p: f"{p.parent.name}-{p.stem}")
def test_a_saved_model_answers_as_it_did(path):
    model, X, answers = load(path)
    for method, expected in answers.items():
        assert_allclose(getattr(model, method)(X), expected, rtol=1e-4, atol=1e-4)
    assert clone(model).get_params().keys() <= vars(model).keys()
    if hasattr(model, "sample"):
        drawn = model.sample(20, random_state=0)
        rows = drawn[0] if isinstance(drawn, tuple) else drawn
        assert np.isfinite(model.score_samples(rows)).all()


def test_the_present_format_has_every_estimator_and_bijection():
    paths = (FOLDER / f"format_{FORMAT_VERSION}").glob("*.pickle")
    models = [load(path)[0] for path in paths]
    inner = [model._model for model in models]
    inner += [m for e in models if hasattr(e, "_orders") for m in e._orders.models]
    assert {type(m.bijection) for m in inner} == set(BIJECTIONS.values())
    assert len({type(model) for model in models}) == 5
    parts = "_blend", "_inpainting", "_fences", "_relations", "_misfits", "_shortlist"
    for part in (*parts, "_jury"):
        assert any(vars(model).get(part) for model in models)
