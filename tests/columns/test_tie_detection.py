"""Columns built with known ties are read as such."""

from datetime import timedelta

import numpy as np
import pytest

from skddm._columns import Encoding, Schema


def describe(X, **options):
    X = np.asarray(X).reshape(len(X), -1)
    schema = Schema.infer(X)
    return Encoding.infer(schema, schema.check(X), **options).describe(schema)[0]


def ties(X, **options):
    column = describe(X, **options)
    return column["kind"], column["step"], column["atoms"]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("n_rows", [2, 3, 4, 6, 30, 2000])
def test_arbitrary_floats_are_continuous(rng, n_rows, dtype):
    X = (rng.normal(size=(n_rows, 61)) * np.logspace(-30, 30, 61)).astype(dtype)
    schema = Schema.infer(X)
    assert not Encoding.infer(schema, X).tied.any()


@pytest.mark.parametrize("width", [1, 3])
def test_repeated_rows_make_no_ties(rng, width):
    X = rng.normal(size=(100, width))
    for repeated in (np.repeat(X, 5, axis=0), X[rng.integers(100, size=100)]):
        assert ties(repeated) == ("continuous", None, [])


def test_one_much_repeated_row_makes_no_atom(rng):
    X = rng.normal(size=(300, 3))
    assert describe(np.vstack([X, np.tile(X[0], (50, 1))]))["atoms"] == []


@pytest.mark.parametrize("n_rows", [500, 50_000])
def test_float32_collisions_make_no_ties(rng, n_rows):
    x = (1e5 + rng.normal(size=n_rows)).astype("float32")
    assert ties(x) == ties(x.astype("float64")) == ("continuous", None, [])


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("step", [1, 0.5, 0.1, 0.001, 25, 1 / 255, np.pi * 1e-20, 1e20])
def test_lattices_are_found(rng, step, dtype):
    x = (np.rint(rng.normal(30, 20, size=500)) * step).astype(dtype)
    assert ties(x) == ("lattice", pytest.approx(step, rel=1e-5), [])


def test_standardised_integers_keep_their_lattice(rng):
    x = rng.poisson(30, size=300).astype(float)
    assert describe((x - x.mean()) / x.std())["step"] == pytest.approx(1 / x.std())


@pytest.mark.parametrize("n_rows", [80, 2000])
@pytest.mark.parametrize("size", [1, 2, 3, 10])
def test_a_few_recurring_values_are_atoms(rng, size, n_rows):
    levels = np.sort(rng.normal(size=size))
    assert ties(rng.choice(levels, n_rows)) == ("atoms", None, list(levels))


@pytest.mark.parametrize("others", ["none", "binary", "continuous", "zero together"])
def test_common_zeros_are_an_atom(rng, others):
    present = rng.random(500) > 0.85
    extra = {
        "none": [],
        "binary": [rng.integers(2, size=500)],
        "continuous": [rng.normal(size=500)],
        "zero together": [present * rng.lognormal(size=500)],
    }
    X = np.column_stack([present * rng.lognormal(size=500), *extra[others]])
    assert ties(X) == ("continuous", None, [0.0])


def test_a_cap_is_an_atom_and_a_soft_bound_even_off_the_lattice(rng):
    x = np.minimum(np.round(rng.normal(size=1000), 1), np.pi / 3)
    assert ties(x) == ("lattice", 0.1, [np.pi / 3])
    assert describe(x)["bounds"] == (None, np.pi / 3)


def test_many_irregular_ties_are_all_intervals(rng):
    X = np.log1p(rng.poisson(rng.gamma(2, 15, size=(5000, 1))))
    encoding = Encoding.infer(Schema.infer(X), X)
    cells = encoding.encode(X)
    assert (cells.upper - cells.lower).min() > 1e-3
    assert cells.offset.min() > -0.01
    assert len(describe(X)["atoms"]) <= 16


def test_rows_outside_the_subsample_still_count(rng):
    X = np.column_stack([rng.integers(50, size=300_000), np.full((300_000, 2), np.nan)])
    X[:, 1] = 7
    X[123_457] = 20.5, 8, 1
    X[123_458, 0] = -3
    schema = Schema.infer(X)
    encoding = Encoding.infer(schema, X)
    columns = encoding.describe(schema)
    assert (columns[0]["step"], columns[1]["atoms"]) == (0.5, [7, 8])
    assert not encoding.encode(X[123_457:123_459]).stray.any()
    with pytest.raises(ValueError, match="outside its declared bounds"):
        Encoding.infer(schema, X, bounds={0: (0, None)})


def test_rows_that_do_not_count_are_ignored():
    x = np.r_[np.full(30, 7.0), -np.pi]
    assert ties(x, rows=np.arange(30), bounds={0: (0, 9)}) == ("atoms", None, [7])


def test_declared_types_replace_inference(rng):
    x = rng.integers(6, size=200).astype(float)
    assert ties(x, column_types="continuous") == ("continuous", None, [])
    assert ties(x, column_types={"step": 0.5}) == ("lattice", 0.5, [])
    assert ties(x, column_types={0: {"atoms": [0]}}) == ("continuous", None, [0])
    assert ties(x, column_types={0: {"step": 1, "atoms": [2]}}) == ("lattice", 1, [2])


@pytest.mark.parametrize("step", [7, np.timedelta64(1, "W"), timedelta(hours=168)])
def test_a_step_of_dates_may_be_a_duration(step):
    days = (np.datetime64("2024-01-01") + np.arange(40).astype("m8[D]")).tolist()
    assert ties(days, column_types={"step": step})[1] == np.timedelta64(7, "D")


@pytest.mark.parametrize(
    "options",
    [
        {"bounds": (0, 1)},
        {"bounds": {0: (1, 0)}},
        {"bounds": {0: (np.nan, 9)}},
        {"bounds": {0: 5}},
        {"bounds": {"a": (0, 9)}},
        {"bounds": {0: (0, 1)}},
        {"column_types": "integer"},
        {"column_types": {0: {"step": 0}}},
        {"column_types": {0: {"step": np.timedelta64(1, "D")}}},
        {"column_types": {0: {"atoms": 0}}},
        {"column_types": {0: {"size": 1}}},
    ],
)
def test_bad_declarations_are_refused(options):
    with pytest.raises(ValueError, match=r"bounds|column"):
        describe([0.5, 2.5], **options)
