"""Arrays and lists to values and back."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from skddm._columns import Schema


def read(schema, X):
    return schema.read(schema.check(X))


@pytest.mark.parametrize(
    "dtype", ["float64", "float32", "float16", "int64", "int8", "uint8", "bool"]
)
def test_arrays_round_trip_in_their_dtype(dtype):
    X = np.array([[0, 1], [1, 0], [1, 5]]).astype(dtype)
    schema = Schema.infer(X)
    values = read(schema, X)
    assert values.dtype == np.float64
    assert not np.shares_memory(values, X)
    assert_array_equal(schema.write(values), X, strict=True)
    assert Schema.single_precision(X) == (dtype in ("float32", "float16"))


def test_integers_are_written_within_their_dtype_or_as_floats_with_gaps():
    schema = Schema.infer(np.array([[1], [2]], dtype=np.int64))
    assert (schema.write(np.array([[1e300], [2.6]])) > [[9e18], [2]]).all()
    assert_array_equal(schema.write(np.array([[np.nan], [2.0]])), [[np.nan], [2.0]])


def test_unusual_layouts_read_like_plain_arrays(tmp_path):
    X = np.arange(12.0).reshape(4, 3)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    schema = Schema.infer(X)
    assert schema.check(mapped) is mapped
    reversed_twice = X[::-1].copy()[::-1]
    for same in (mapped, np.asfortranarray(X), reversed_twice, X.tolist()):
        assert_array_equal(read(schema, same), X, strict=True)
        assert type(read(schema, same)) is np.ndarray


def test_none_and_masks_are_missing_and_can_be_filled():
    masked = np.ma.masked_array([[1, 2], [3, 4]], [[0, 1], [0, 0]])
    for X in (masked, [[1, None], [3, 4]], np.array([[1, np.nan], [3, 4]], "float32")):
        schema = Schema.infer(X)
        assert_array_equal(read(schema, X), [[1, np.nan], [3, 4]])
        filled = schema.fill(X, np.full((2, 2), 9.0))
        assert filled.tolist() == [[1, 9], [3, 4]]
        assert filled.dtype == np.asarray(X).dtype
        assert np.isnan(read(schema, X)[0, 1])


def test_text_in_lists_is_categorical():
    X = [[1.5, "b"], [2.5, "a"], [0.5, None]]
    schema = Schema.infer(X)
    assert_array_equal(schema.n_categories, [0, 2])
    assert_array_equal(read(schema, [[3.0, "z"], [1, "b"]]), [[3, 2], [1, 1]])
    assert schema.write(read(schema, X)).tolist() == X


@pytest.mark.parametrize("marks", [[1], [-1], [False, True], np.array([False, True])])
def test_marked_columns_are_coded_from_the_rows_that_count(marks):
    X = np.array([[1, 30], [2, 10], [3, 20]])
    schema = Schema.infer(X, categorical_features=marks, rows=np.array([0, 1]))
    values = read(schema, X)
    assert_array_equal(values, [[1, 1], [2, 0], [3, 2]])
    assert_array_equal(schema.write(values), [[1, 30], [2, 10], [3, np.nan]])


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        (np.ones(3), ValueError, "Reshape your data"),
        (np.ones((2, 2, 2)), ValueError, "dim 3"),
        (np.ones((0, 2)), ValueError, "0 sample"),
        (np.ones((2, 0)), ValueError, r"0 feature\(s\) \(shape=\(2, 0\)\)"),
        (np.ones((2, 2)) * 1j, ValueError, "Complex data not supported"),
        (scipy.sparse.eye_array(3).tocsr(), TypeError, "[Ss]parse"),
        ([[1.0, np.nan], [2.0, np.nan]], ValueError, "Column 1 has only missing"),
        ([[1.0, np.inf]], ValueError, "infinity in column 1"),
        ([[{}, 1.0], [1.0, 2.0]], TypeError, "argument must be .* string.* number"),
    ],
)
def test_bad_input_is_refused(X, error, message):
    with pytest.raises(error, match=message):
        read(Schema.infer(X), X)


@pytest.mark.parametrize("marks", ["a", [5], [True], ["a"], [0.5]])
def test_bad_marks_are_refused(marks):
    with pytest.raises(ValueError, match=r"categorical_features|position of a column"):
        Schema.infer(np.eye(2), categorical_features=marks)
