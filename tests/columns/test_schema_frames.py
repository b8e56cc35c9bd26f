"""pandas and polars frames to values and back."""

import datetime as dt
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from skddm._columns import Encoding, Schema

pd = pytest.importorskip("pandas")
pl = pytest.importorskip("polars")

STAMPS = [dt.datetime(2021, 3, 28, 0, 30), None, dt.datetime(1969, 1, 1, 5, 0, 0, 7)]
DATES = [dt.date(2020, 2, 29), None, dt.date(1900, 1, 1)]
SPANS = [dt.timedelta(seconds=3), None, dt.timedelta(days=-2)]


def pandas_frame():
    stamps = pd.Series(STAMPS)
    nanoseconds = ["2024-01-01 00:00:00.000000001", None, "2024-01-02 00:00:00.5"]
    return pd.DataFrame(
        {
            "float32": np.array([0.1, np.nan, 3], dtype="float32"),
            "uint8": np.array([1, 2, 255], dtype="uint8"),
            "Int16": pd.array([1, None, -3], dtype="Int16"),
            "Float32": pd.array([1.5, None, -3], dtype="Float32"),
            "bool": [True, False, True],
            "boolean": pd.array([True, None, False], dtype="boolean"),
            "flags": pd.Series([True, None, False], dtype=object),
            "text": ["b", None, "a"],
            "string": pd.array(["b", None, "a"], dtype="string"),
            "ordered": pd.Categorical(["lo", None, "hi"], ["lo", "mid", "hi"], True),
            "coded": pd.Categorical([3, None, 1]),
            "bins": pd.cut([1, np.nan, 7], [0, 5, 10]),
            "naive": stamps,
            "zoned": stamps.dt.tz_localize("UTC").dt.tz_convert("Europe/Paris"),
            "nanoseconds": pd.to_datetime(nanoseconds),
            "dates": pd.to_datetime(pd.Series(DATES)).dt.date,
            "spans": pd.Series(SPANS),
        }
    )


def polars_frame():
    stamps = pl.Series(STAMPS)
    return pl.DataFrame(
        {
            "float32": pl.Series([0.1, None, 3.0], dtype=pl.Float32),
            "uint8": pl.Series([1, None, 255], dtype=pl.UInt8),
            "decimal": pl.Series([1.25, None, -3.0]).cast(pl.Decimal(6, 2)),
            "bool": [True, None, False],
            "text": ["b", None, "a"],
            "category": pl.Series(["b", None, "a"], dtype=pl.Categorical),
            "enum": pl.Series(["lo", None, "hi"], dtype=pl.Enum(["lo", "mid", "hi"])),
            "naive": stamps,
            "zoned": stamps.dt.replace_time_zone("Asia/Tokyo"),
            "dates": DATES,
            "spans": SPANS,
        }
    )


def arrow_frame():
    pytest.importorskip("pyarrow")
    frame = polars_frame().drop("category", "enum", "decimal")
    return frame.to_pandas(use_pyarrow_extension_array=True)


FRAMES = pytest.mark.parametrize("make", [pandas_frame, polars_frame, arrow_frame])


def assert_same_frame(actual, expected):
    if isinstance(expected, pl.DataFrame):
        assert actual.schema == expected.schema
        assert actual.equals(expected)
    else:
        pd.testing.assert_frame_equal(actual, expected, check_exact=True)


def read(schema, X):
    return schema.read(schema.check(X))


@FRAMES
def test_frames_round_trip_through_a_plain_state(make):
    X = make()
    saved = pickle.dumps(Schema.infer(X).to_state())
    for module in (b"pandas.", b"polars.", b"narwhals", b"skddm"):
        assert module not in saved
    schema = Schema.from_state(pickle.loads(saved))
    assert_same_frame(schema.write(read(schema, X)), X)


@FRAMES
def test_rows_read_the_same_alone(make):
    schema = Schema.infer(make())
    table = schema.check(make())
    values = schema.read(table)
    assert len(table) == 3
    assert_array_equal(schema.read(table[1:2]), values[1:2])
    assert_array_equal(schema.read(table[np.array([2, 0])]), values[[2, 0]])


@FRAMES
def test_single_cells_read_like_their_columns(make):
    X = make()
    schema = Schema.infer(X)
    cells = [schema.read_value(schema.index(name), X[name][0]) for name in X.columns]
    assert_array_equal(cells, read(schema, X)[0])


@FRAMES
def test_fill_changes_only_missing_cells(make):
    X = make()
    schema = Schema.infer(X)
    values = read(schema, X)
    expected = schema.write(np.where(np.isnan(values), values[0], values))
    if isinstance(X, pd.DataFrame):
        X.index = expected.index = ["x", "y", "x"]
    assert_same_frame(schema.fill(X, values[[0, 0, 0]]), expected)
    assert_array_equal(read(schema, X), values)


@FRAMES
def test_any_axis_position_can_be_written(make):
    X = make()
    schema = Schema.infer(X)
    encoding = Encoding.infer(schema, schema.check(X))
    axis = np.where(schema.n_categories, 0, np.array([[-np.inf], [0.3], [1e200]]))
    written = schema.write(encoding.decode(axis))
    assert list(written.dtypes) == list(X.dtypes)
    assert np.isfinite(read(schema, written)).all()


def test_fill_adds_what_the_rows_at_hand_lack():
    schema = Schema.infer(pd.DataFrame({"a": ["x", "y"], "b": ["x", "y"]}))
    X = pd.DataFrame({"a": pd.Categorical(["x", None]), "b": np.nan})
    filled = schema.fill(X, np.ones((2, 2)))
    assert filled.to_dict("list") == {"a": ["x", "y"], "b": ["y", "y"]}


def test_times_are_instants_whatever_their_zone_and_storage():
    stamps = pd.Series(pd.date_range("2020-01-01", periods=3, freq="s", tz="UTC"))
    schema = Schema.infer(stamps.to_frame("t"))
    other = stamps.dt.tz_convert("Asia/Tokyo").dt.as_unit("ns") + pd.Timedelta("500ms")
    assert_array_equal(read(schema, other.to_frame("t")), [[-0.5], [0.5], [1.5]])


@pytest.mark.parametrize("zone", ["Europe/Paris", "dateutil/Europe/Paris"])
def test_a_saved_zone_needs_no_library_and_no_path(zone):
    stamps = pd.Series(pd.date_range("2020", periods=3, tz=zone))
    X = pd.DataFrame({"time": stamps, "level": stamps.astype("category")})
    saved = pickle.dumps(Schema.infer(X).to_state())
    assert not any(word in saved for word in (b"pytz", b"dateutil.", b"zoneinfo"))
    schema = Schema.from_state(pickle.loads(saved))
    written = schema.write(read(schema, X))
    for name in X:
        assert list(map(str, written[name])) == list(map(str, X[name]))


def test_unseen_categories_have_their_own_code_and_are_written_as_missing():
    schema = Schema.infer(pd.DataFrame({"a": ["x", "y"]}))
    values = read(schema, pd.DataFrame({"a": ["y", "new", None]}))
    assert_array_equal(values[:, 0], [1, 2, np.nan])
    assert schema.write(values)["a"].isna().tolist() == [False, True, True]


def test_integer_names_work_and_must_keep_their_order():
    X = pd.DataFrame({1: [0.5, 1.5], 0: ["a", "b"]})
    schema = Schema.infer(X)
    assert schema.index(0) == 1
    assert_same_frame(schema.write(read(schema, X)), X)
    with pytest.raises(ValueError, match="same order"):
        schema.check(X[[0, 1]])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([f"id{k}" for k in range(50)], "identifiers"),
        ([f"town{k}" for k in range(1001)] * 3, "limit is 1000"),
        (["1.5", "2.25", "0.5", "?"] * 9, "numbers stored as text.*'\\?'"),
        ([str(k) for k in range(30)] * 9, "numbers stored as text"),
        ([None, None], "only missing"),
    ],
)
@pytest.mark.parametrize("library", [pd, pl])
def test_unusable_columns_are_refused_by_name(library, cells, message):
    with pytest.raises(ValueError, match=f"'bad'.*{message}"):
        Schema.infer(library.DataFrame({"bad": cells}))


def test_a_few_numerals_are_categories():
    X = pd.DataFrame({"rooms": ["1", "2", "3+"], "zip": ["02139", "10001", "02139"]})
    assert_array_equal(Schema.infer(X).n_categories, [3, 2])


def test_a_column_of_another_type_is_refused_by_name():
    X = pd.DataFrame({"x": [0.5, 1.5], "t": pd.to_datetime(["2020", "2021"])})
    schema = Schema.infer(X)
    with pytest.raises(ValueError, match="'x' must hold numbers"):
        read(schema, X.assign(x=["a", "b"]))
    with pytest.raises(ValueError, match="'t' must hold datetimes"):
        read(schema, X.assign(t=[1, 2]))
