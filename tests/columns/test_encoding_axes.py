"""A known density on the axis gives a normalised law in the user's units."""

import joblib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import expon, logistic

from skddm._columns import Encoding, Schema

QUICK = settings(max_examples=60, deadline=None, derandomize=True, database=None)


def make_columns():
    rng = np.random.default_rng(0)
    normal = rng.normal(size=500)
    return {
        "normal": 3 + 2 * normal,
        "positive": rng.lognormal(size=500),
        "zeros": rng.lognormal(size=500) * (rng.random(500) < 0.3),
        "inner atom": np.where(rng.random(500) < 0.3, 0.25, normal),
        "ratings": rng.integers(6, size=500),
        "tenths": np.round(normal, 1),
        "spiked": np.round(normal, 1) * (rng.random(500) < 0.5),
        "capped": np.minimum(np.round(normal, 1), np.pi / 3),
        "levels": rng.choice([-1.3, np.e, 40], 500),
        "constant": np.full(500, 7),
        "thirds": rng.poisson(3, size=500) / 3,
        "rooms": 4 + np.random.default_rng(1).geometric(0.02, size=500),
        "logs": np.log1p(rng.poisson(rng.gamma(2, 15, size=500))),
    }


COLUMNS = make_columns()
TABLE = np.column_stack(list(COLUMNS.values()))


def fit(x, **options):
    X = np.asarray(x).reshape(len(x), -1)
    schema = Schema.infer(X)
    return Encoding.infer(schema, X, **options)


ALL = fit(TABLE)


def score(encoding, x):
    """Score values of one column under a standard logistic on its axis."""
    cells = encoding.encode(np.array(x, dtype=float).reshape(-1, 1))
    lower, upper, offset, stray = (array[:, 0] for array in cells)
    point = lower == upper
    a = np.where(lower <= encoding.floor, -np.inf, lower)
    b = np.where(upper >= encoding.ceiling, np.inf, upper)
    a, b = np.where(a > 0, -b, a), np.where(a > 0, -a, b)
    with np.errstate(all="ignore"):
        top = logistic.logcdf(b)
        interval = top + np.log(-np.expm1(logistic.logcdf(a) - top))
    return offset + np.where(
        stray, 0, np.where(point, logistic.logpdf(lower), interval)
    )


def draw(encoding, n=20_000):
    return encoding.decode(logistic.ppf((np.arange(n)[:, None] + 0.5) / n))[:, 0]


def reading(name):
    X = COLUMNS[name][:, None]
    return fit(X).describe(Schema.infer(X))[0]


def integral(encoding, low, high):
    """Integrate the density on nodes that crowd towards both ends."""
    edges = low + (high - low) * logistic.cdf(np.linspace(-25, 25, 40_001))
    return np.exp(score(encoding, edges[1:] / 2 + edges[:-1] / 2)) @ np.diff(edges)


@pytest.mark.parametrize("name", ["normal", "positive", "zeros", "inner atom"])
def test_density_and_atoms_have_mass_one(name):
    encoding, atoms = fit(COLUMNS[name]), reading(name)["atoms"]
    mass = integral(encoding, -60, 0) + integral(encoding, 0, 60)
    assert mass + np.exp(score(encoding, atoms)).sum() == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(
    "name",
    ["ratings", "tenths", "spiked", "capped", "levels", "constant", "thirds", "rooms"],
)
def test_samples_follow_the_scores_which_sum_to_one(name):
    encoding, column = fit(COLUMNS[name]), reading(name)
    values, counts = np.unique(draw(encoding), return_counts=True)
    width = np.where(np.isin(values, column["atoms"]), 1, column["step"] or 1)
    assert_allclose(np.exp(score(encoding, values)) * width, counts / 20_000, atol=1e-4)


@pytest.mark.parametrize("ends", [[], [0.0, 1.0]])
def test_declared_bounds_hold_all_the_mass(ends):
    x = np.r_[np.random.default_rng(0).beta(3, 3, size=200), ends]
    encoding = fit(x, bounds={0: (0, 1)})
    mass = integral(encoding, 0, 1) + np.exp(score(encoding, ends)).sum()
    assert mass == pytest.approx(1, abs=1e-4)
    assert np.isfinite(score(encoding, [0, 1])).all()
    assert_array_equal(score(encoding, [-1e-9, 1.2]), -np.inf)
    samples = draw(encoding)
    assert np.isin(samples, [0, 1]).any() == bool(ends)
    assert samples.min() >= 0
    assert samples.max() <= 1
    below = integral(encoding, 0, 0.04) + np.exp(score(encoding, ends[:1])).sum()
    assert np.mean(samples < 0.04) == pytest.approx(below, abs=1e-3)


def test_a_float32_copy_of_a_bound_is_on_it():
    x = np.r_[np.random.default_rng(0).uniform(0, 0.1, 50), 0.1].astype("float32")
    assert np.isfinite(score(fit(x, bounds={0: (0, 0.1)}), [*x, 0.1])).all()


def test_the_axis_is_affine_over_the_training_range():
    for name in ("normal", "positive", "tenths"):
        x = COLUMNS[name]
        lower = fit(x).encode(x[:, None]).lower[:, 0]
        assert_allclose(np.polyval(np.polyfit(x, lower, 1), x), lower, atol=1e-12)


@pytest.mark.parametrize("factor", [1e-30, 1e-6, 1e8, 1e30])
@pytest.mark.parametrize("name", ["normal", "positive", "zeros", "spiked", "levels"])
def test_units_move_scores_by_their_log(name, factor):
    x = COLUMNS[name]
    shift = np.where(np.isin(x, reading(name)["atoms"]), 0, np.log(factor))
    assert_allclose(
        score(fit(x * factor), x * factor), score(fit(x), x) - shift, 0, 1e-6
    )


@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize("name", COLUMNS)
def test_far_values_are_finite_and_ever_lower(name, sign):
    x = sign * np.array([100, 1e3, 1e10, 1e15, 1e30, 1e140, 1e300])
    scores = score(fit(COLUMNS[name]), x)
    assert np.isfinite(scores).all()
    assert (np.diff(scores) < 0).all()


@pytest.mark.parametrize("factor", [1, 1e-20])
@pytest.mark.parametrize(
    ("name", "on", "beside", "stray"),
    [
        ("tenths", 0.3, 0.33, False),
        ("spiked", 0, 0.02, False),
        ("constant", 7, 8, True),
        ("levels", np.e, 3, True),
        ("ratings", 5, 6, True),
        ("positive", 0.5, -0.01, True),
    ],
)
def test_values_beside_the_support_score_far_lower(name, on, beside, stray, factor):
    encoding, x = fit(COLUMNS[name] * factor), np.array([on, beside]) * factor
    good, bad = score(encoding, x)
    assert -np.inf < bad < good - 7
    assert encoding.encode(x[:, None]).stray[:, 0].tolist() == [False, stray]


def test_training_values_round_trip_and_survive_float32():
    cells = ALL.encode(TABLE)
    assert not cells.stray.any()
    back = ALL.decode(cells.lower / 2 + cells.upper / 2)
    assert_allclose(back[:, :-1], TABLE[:, :-1], atol=1e-12)
    assert_array_equal(back[:, 4:-3], TABLE[:, 4:-3])
    single = ALL.encode(TABLE.astype("float32").astype("float64"))
    for copy, original in zip(single, cells, strict=True):
        assert_allclose(copy, original, atol=1e-4)


def test_missing_values_add_nothing():
    cells = ALL.encode(np.full((1, TABLE.shape[1]), np.nan))
    assert np.isnan([cells.lower, cells.upper]).all()
    assert not cells.offset.any()
    assert not cells.stray.any()


def rows_of(elements):
    width = TABLE.shape[1]
    row = st.lists(elements, min_size=width, max_size=width)
    return st.lists(row, min_size=1, max_size=3).map(np.array)


@QUICK
@given(rows_of(st.floats(allow_infinity=False) | st.sampled_from([0.0, 0.25, 0.33])))
def test_a_cell_encodes_the_same_alone(values):
    cells, seen = ALL.encode(values), ~np.isnan(values)
    assert np.isfinite(cells.offset).all()
    assert (np.abs([cells.lower[seen], cells.upper[seen]]) <= 1e150).all()
    assert (cells.lower <= cells.upper)[seen].all()
    for k in range(values.shape[1]):
        alone = ALL.encode(values[:1, k : k + 1], slice(k, k + 1))
        assert_array_equal(np.ravel(alone), np.array(cells)[:, 0, k])


@QUICK
@given(rows_of(st.floats(allow_nan=False) | st.floats(-5, 5)))
def test_any_position_decodes_into_its_own_interval(axis):
    values = ALL.decode(axis)
    cells = ALL.encode(values)
    assert np.isfinite(values).all()
    assert not cells.stray.any()
    inside = np.clip(axis, ALL.floor, ALL.ceiling)
    near = np.abs(axis) < 1e3
    assert (cells.lower - 1e-6 <= inside)[near].all()
    assert (cells.upper + 1e-6 >= inside)[near].all()
    for k in range(axis.shape[1]):
        alone = ALL.decode(axis[:, k : k + 1], slice(k, k + 1))
        assert_array_equal(alone[:, 0], values[:, k])


def test_samples_stay_within_populated_ends_and_dtypes():
    assert set(draw(fit(COLUMNS["ratings"]))) == set(range(6))
    assert draw(fit(COLUMNS["positive"])).min() > 0
    samples = draw(fit(np.array([-100, -3, 8, 90, 101], dtype="int8")))
    assert (samples.min(), samples.max()) == (-128, 127)


@pytest.mark.parametrize("spike", [0, 200])
@pytest.mark.parametrize(("sign", "bounds"), [(1, None), (-1, {0: (None, 0)})])
def test_an_unseen_bound_of_a_lattice_gets_only_the_far_tail(sign, bounds, spike):
    x = sign * np.r_[np.arange(10, 400), np.full(spike, 50)].astype(float)
    encoding, cells = fit(x, bounds=bounds), sign * np.arange(11.0)
    lower, upper = encoding.encode(cells[:, None])[:2]
    # A tail that starts at the last seen value, and falls by e every 0.25 scales.
    start, tail = lower[-1] / 2 + upper[-1] / 2, expon.ppf(np.arange(1000) / 1000) / 4
    samples = encoding.decode((start - sign * tail)[:, None])[:, 0]
    assert set(samples) == set(cells)
    assert np.mean(samples == 0) < 0.005
    assert_array_equal(encoding.nearest(cells[:, None])[:, 0], cells)
    assert_allclose(np.diff(lower[6:], 2, axis=0), 0, atol=1e-12)
    everything = sign * np.arange(5000)
    assert np.exp(score(encoding, everything)).sum() == pytest.approx(1, abs=1e-4)


def test_counts_with_zeros_and_pixels_keep_even_cells():
    counts = np.random.default_rng(0).poisson(2, (300, 1))
    image = np.arange(5, 251, dtype="uint8")[:, None]
    for encoding in fit(counts), Encoding.pixels(Schema.infer(image), image):
        lower, upper = encoding.encode(np.arange(256.0)[:, None])[:2]
        assert np.ptp(upper - lower) < 1e-12


def test_a_provisional_encoding_leaves_room_for_later_values():
    encoding = fit(TABLE, provisional=True)
    assert not encoding.encode(np.outer([-50, 0.123, 50], np.ones(13))).stray.any()
    assert not encoding.constant.any()
    assert ALL.constant.tolist() == [name == "constant" for name in COLUMNS]


def test_categories_pass_through():
    X = np.array([[5, 0.3], [9, 0.7]] * 3)
    encoding = Encoding.infer(Schema.infer(X, categorical_features=[0]), X)
    cells = encoding.encode(np.array([[0, 0.3], [1, 0.3], [2, 0.3]]))
    assert cells.lower[:, 0].tolist() == cells.upper[:, 0].tolist() == [0, 1, 2]
    assert not cells.offset[:, 0].any()
    assert encoding.decode(cells.lower)[:, 0].tolist() == [0, 1, 2]
    assert encoding.tied.tolist() == [False, True]


@pytest.mark.parametrize("divisor", [None, 1, 255])
def test_pixels_share_one_axis(divisor):
    rng = np.random.default_rng(0)
    X = rng.integers(-300, 300, size=(200, 5)).clip(0, 255).astype("uint8")
    X[:, 0] = 0
    X = X if divisor is None else X / divisor
    encoding = Encoding.pixels(Schema.infer(X), X)
    levels = np.tile(np.arange(256.0)[:, None] / (divisor or 1), 5)
    cells = encoding.encode(levels)
    assert (cells.lower == cells.lower[:, :1]).all()
    assert_allclose(cells.lower[1:], cells.upper[:-1], atol=1e-12)
    assert_allclose(cells.offset, np.log(divisor or 1), atol=1e-4)
    assert_array_equal(cells.lower[0], encoding.floor)
    assert_array_equal(cells.upper[-1], encoding.ceiling)


def test_state_loads_memory_mapped(tmp_path):
    joblib.dump(ALL.to_state(), tmp_path / "state")
    assert b"skddm" not in (tmp_path / "state").read_bytes()
    loaded = Encoding.from_state(joblib.load(tmp_path / "state", mmap_mode="r"))
    assert_array_equal(loaded.encode(TABLE - 1), ALL.encode(TABLE - 1))
    assert_array_equal(loaded.decode(TABLE), ALL.decode(TABLE))


@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize(
    ("step", "bound", "last"),
    [
        (1, 1e-9, 1),
        (0.1, 1e-9, 0.1),
        (0.1, 0.1 * 3, 0.1 * 3),
        (0.1, float(np.float32(0.1)), float(np.float32(0.1))),
    ],
)
def test_a_lattice_stays_within_a_bound_beside_a_point(sign, step, bound, last):
    x = sign * step * np.arange(5, 15)
    encoding = fit(x, bounds={0: (sign * bound, None)[::sign]})
    assert encoding.decode(np.array([[-sign * 1e6]])) == sign * last
    assert np.isfinite(score(encoding, [sign * last]))
    assert score(encoding, [0]) == -np.inf


def test_a_bound_beside_a_point_keeps_the_cell_of_a_training_value():
    encoding = fit(np.r_[1e-9, np.arange(1, 15) / 10], bounds={0: (1e-9, None)})
    assert encoding.decode(np.array([[-1e6]])) == 1e-9
    assert np.isfinite(score(encoding, [1e-9]))


def test_bounds_hold_where_both_lie_on_one_side_of_a_point():
    x = 1 + np.array([2e-16, 3e-15, 6e-15])
    values = fit(x, bounds={0: (x[0], x[-1])}).decode(np.array([[-9.0], [0], [9]]))
    assert ((x[0] <= values) & (values <= x[-1])).all()
