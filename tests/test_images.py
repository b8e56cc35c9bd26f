"""image_shape: the same guarantees from weights shared over positions."""

import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits

from skddm import DDMClassifier, DDMDensity, DDMImputer, DDMMixture, DDMOutlierDetector
from skddm._core import pixels

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
QUICK = {"width": 16, "max_iter": 8, "random_state": 0}


@pytest.fixture(scope="module")
def digits():
    X, y = load_digits(return_X_y=True)
    return X.astype(np.uint8), y


@pytest.fixture(scope="module")
def model(digits):
    return DDMDensity(image_shape=(8, 8), **QUICK).fit(digits[0][:1500])


@pytest.mark.parametrize("shape", [(2, 2), (1, 2, 2)])
def test_all_images_sum_to_one_and_samples_follow(rng, shape):
    X = rng.binomial(3, rng.beta(1, 1, (600, 1)), (600, 4)).astype(np.uint8)
    model = DDMDensity(image_shape=shape, **QUICK).fit(X)
    images = np.array(list(itertools.product(range(4), repeat=4)))
    probabilities = np.exp(model.score_samples(images))
    assert probabilities.sum() == pytest.approx(1, abs=1e-3)
    draws = model.sample(50_000, random_state=0)
    shares = np.bincount(draws @ 4 ** np.arange(3, -1, -1), minlength=256) / len(draws)
    assert_allclose(shares, probabilities, atol=4e-3)


def test_a_pixel_ignores_later_ones(digits, model):
    X = digits[0][1500:1520].astype(float)
    changed = X.copy()
    changed[:, 27] = 16 - X[:, 27]
    before, after = model.score_features(X), model.score_features(changed)
    assert_array_equal(before[:, :27], after[:, :27])
    assert not np.allclose(before[:, 35], after[:, 35])


def test_images_round_trip_and_beat_independent_pixels(digits, model):
    train, test = digits[0][:1500], digits[0][1500:]
    assert_array_equal(
        model.inverse_transform(model.transform(test[:9] * 1.0)), test[:9]
    )
    counts = (train[..., None] == np.arange(17)).sum(0) + 0.1
    independent = np.log(counts / counts.sum(1, keepdims=True))[np.arange(64), test]
    loaded = pickle.loads(pickle.dumps(model))
    assert loaded.score(test) == model.score(test) > independent.sum(1).mean() + 5


def test_half_an_image_is_completed(digits):
    X = digits[0].astype(float)
    half = np.where(np.arange(64) < 32, X[1500:1560], np.nan)
    filled = (
        DDMImputer(image_shape=(8, 8), n_draws=8, **QUICK).fit(X[:1500]).transform(half)
    )
    assert_array_equal(filled[:, :32], half[:, :32])
    assert (
        np.mean((filled - X[1500:1560])[:, 32:40] ** 2)
        < 0.8 * X[:, 32:40].var(0).mean()
    )


def test_digits_are_classified(digits):
    X, y = digits
    model = DDMClassifier(image_shape=(8, 8), **QUICK).fit(X[:1500], y[:1500])
    assert model.score(X[1500:], y[1500:]) > 0.8


@pytest.mark.parametrize(
    "parameters",
    [
        {"image_shape": 64},
        {"image_shape": (8, 7)},
        {"image_shape": (8, 8.0)},
        {"image_shape": (8, 8), "n_members": 2},
    ],
    ids=str,
)
def test_a_bad_shape_is_named(digits, parameters):
    with pytest.raises(ValueError, match="image_shape"):
        DDMDensity(**parameters).fit(digits[0])


def test_each_class_of_images_sums_to_one_and_its_samples_follow(rng):
    y = rng.integers(3, size=600)
    X = rng.binomial(3, np.array([0.2, 0.5, 0.8])[y, None], (600, 4)).astype(np.uint8)
    model = DDMClassifier(image_shape=(2, 2), random_state=0).fit(X, y)
    images = np.array(list(itertools.product(range(4), repeat=4)))
    by_class = np.exp(model.predict_joint_log_proba(images)) / model.class_prior_
    assert_allclose(by_class.sum(0), 1, atol=1e-3)
    assert_allclose(images.mean(1) @ by_class, [0.6, 1.5, 2.4], atol=0.2)
    draws = model.sample(50_000, random_state=0, y=2)[0]
    shares = np.bincount(draws @ 4 ** np.arange(3, -1, -1), minlength=256) / len(draws)
    assert_allclose(shares, by_class[:, 2], atol=5e-3)


@pytest.mark.parametrize("shape", [(5, 6), (3, 5, 2)])
@pytest.mark.parametrize("depth", [0, 1, 4])
def test_continuous_images_round_trip(rng, shape, depth):
    X = rng.normal(size=(200, 30)).cumsum(1)
    model = DDMDensity(image_shape=shape, depth=depth, **QUICK).fit(X)
    assert_allclose(model.inverse_transform(model.transform(X[:5])), X[:5], atol=1e-6)


def test_sorted_images_score_as_shuffled_ones_do(rng, monkeypatch):
    monkeypatch.setattr(pixels, "_WARP_CELLS", 900)
    X = rng.poisson(np.repeat([[20], [180]], 200, 0), (400, 9)).astype(np.uint8)
    model = DDMDensity(image_shape=(3, 3), **QUICK)
    shuffled = model.fit(rng.permutation(X)).score(X)
    assert model.fit(X).score(X) == pytest.approx(shuffled, abs=1)


def test_other_estimators_take_images_with_gaps_and_in_chunks(rng):
    y = rng.integers(2, size=300)
    X = rng.poisson(np.array([5, 40])[y, None], (300, 6)).astype(float)
    X[::10, 2] = np.nan
    shared = {"image_shape": (6, 1), **QUICK}
    labels = DDMMixture(n_components=2, **shared).fit_predict(X)
    assert abs(np.mean(labels == y) - 0.5) > 0.48
    assert DDMOutlierDetector(**shared).fit(X).predict([[5, 40] * 3]) == -1
    streamed = DDMClassifier(**shared).partial_fit(X[:200], y[:200], classes=[0, 1])
    assert streamed.partial_fit(X[200:], y[200:]).score(X, y) > 0.98


@pytest.fixture(scope="module")
def smooth():
    """Return images whose channels follow one bright or dark level."""
    rng = np.random.default_rng(0)
    level = rng.uniform(30, 220, (500, 1))
    return np.rint(level + 2 * rng.normal(size=(500, 48))).astype(np.uint8)


def test_smooth_colour_images_come_near_their_entropy(smooth):
    model = DDMDensity(image_shape=(4, 4, 3), random_state=0).fit(smooth[:400])
    noise = np.log(2 * np.pi * np.e * (4 + 1 / 12)) / 2
    assert -model.score_features(smooth[400:])[:, 1:].mean() < noise + 0.2


def test_the_top_of_an_image_is_filled_from_its_bottom(smooth):
    imputer = DDMImputer(image_shape=(4, 4, 3), **QUICK).fit(smooth[:400])
    filled = imputer.transform(np.where(np.arange(48) < 24, np.nan, smooth[400:]))
    assert np.std((filled - smooth[400:])[:, :24]) < 2.5


def test_scaled_bytes_stay_in_the_unit_interval(smooth):
    model = DDMDensity(image_shape=(6, 8), max_time=0.01).fit(smooth / 255)
    assert model.columns_[0]["bounds"] == (0, 1)
    assert model.sample(200).max() <= 1


def test_stacks_and_leading_channels_are_explained(smooth):
    with pytest.raises(ValueError, match=r"X.reshape\(len\(X\), -1\)"):
        DDMDensity(image_shape=(6, 8)).fit(smooth.reshape(-1, 6, 8))
    with pytest.raises(ValueError, match="channels first"):
        DDMDensity(image_shape=(1, 6, 8)).fit(smooth)
