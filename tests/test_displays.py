"""What the displays draw, and that they can be rendered."""

import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import stats
from sklearn.exceptions import NotFittedError

from skddm import (
    DDMDensity,
    LatentDisplay,
    SampleDisplay,
    SparsityCurveDisplay,
    TrainingCurveDisplay,
)

matplotlib.use("agg")
# As mathematics, these names would fail to render.
NAMES = [r"cost $\nonsense$", "$a^$", "count"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    columns = rng.normal(size=1500), rng.normal(5, 3, 1500), rng.poisson(3, 1500)
    kinds = rng.choice(["a", "b"], 1500)
    return pd.DataFrame(dict(zip(NAMES, columns, strict=True))).assign(kind=kinds)


@pytest.fixture(scope="module")
def model(frame):
    return DDMDensity(n_members=1, random_state=0).fit(frame[:500])


def test_latents_follow_the_target_even_with_ties_and_gaps(model, frame):
    rows = frame[500:].copy()
    rows.iloc[:100, 1] = np.nan
    display = LatentDisplay.from_estimator(model, rows)
    display.figure_.canvas.draw()
    assert [ax.get_title() for ax in display.axes_] == list(frame)
    for ax in display.axes_:
        shares, expected = (patch.get_data().values for patch in ax.patches)
        assert shares.sum() == pytest.approx(1)
        np.testing.assert_allclose(shares.cumsum(), expected.cumsum(), atol=0.08)
    assert np.nanmax(display.dependence) < 0.03


def test_the_matrix_shows_dependence_without_correlation(model, frame):
    rows = frame.assign(**{NAMES[1]: 3 * frame[NAMES[0]] ** 2})
    display = LatentDisplay.from_estimator(model, rows, features=[2, 1, NAMES[0]])
    shown = display.dependence_ax_.images[0].get_array()
    assert shown[1, 2] > 0.5 > 0.05 > shown[0, 1]


@pytest.mark.parametrize("bijection", ["autoregressive", "dense"])
def test_contours_are_those_of_the_two_columns_density(bijection, model, frame):
    if bijection == "dense":
        frame = frame[NAMES]
        model = DDMDensity(bijection="dense", depth=0, random_state=0).fit(frame[:500])
    display = SampleDisplay.from_estimator(model, frame, features=[1, 0], n_samples=300)
    display.figure_.canvas.draw()
    assert display.axes_[0].get_xlabel() == NAMES[1]
    assert [len(ax.collections[0].get_offsets()) for ax in display.axes_] == [300, 300]
    assert np.isin(display.data[:, 0], frame[NAMES[1]]).all()
    truth = np.outer(
        stats.norm(5, 3).pdf(display.grid[0]), stats.norm.pdf(display.grid[1])
    )
    assert np.abs(display.density - truth).sum() < 0.25 * truth.sum()


def test_training_curves_go_on_the_given_axes(model):
    ax = pyplot.subplots()[1]
    assert TrainingCurveDisplay.from_estimator(model, ax=ax).ax_ is ax
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), model.train_score_)
    np.testing.assert_array_equal(ax.lines[1].get_ydata(), model.validation_score_)


def test_the_sparsity_curve_is_drawn_in_order_within_a_figure(frame):
    figure, (other, ax) = pyplot.subplots(2)
    estimator = DDMDensity(bijection="dense", depth=0, random_state=0)
    display = SparsityCurveDisplay.from_estimator(
        estimator, frame[NAMES[:1]][:60], [0.5, 0.1], cv=2, ax=ax
    )
    assert figure.axes == [other, *display.axes_]
    expected = np.c_[[0.1, 0.5], display.curve.scores.mean(1)[::-1]]
    np.testing.assert_allclose(display.axes_[0].lines[0].get_xydata(), expected)


def test_bad_requests_are_clear(model, frame, monkeypatch):
    for features in ["kind", "count"], [0], [0, 0], "count":
        with pytest.raises(ValueError, match="features must be"):
            SampleDisplay.from_estimator(model, frame, features=features)
    with pytest.raises(NotFittedError):
        LatentDisplay.from_estimator(DDMDensity(), frame)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"skddm\[plot\]"):
        TrainingCurveDisplay.from_estimator(model)
