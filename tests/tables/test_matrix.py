from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skbip import to_matrix
from skbip.tables import factorize, read_column
from skbip.tables._pairs import PairIndex

libraries = pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
ROWS = st.lists(
    st.tuples(st.integers(-2, 2), st.sampled_from("abé"), st.integers(0, 5)), min_size=1
)


@pytest.mark.parametrize("rule", ["max", "min", "sum", "mean", "first", "last"])
@given(rows=ROWS, is_sorted=st.booleans())
def test_to_matrix_each_duplicates_rule_matches_pivot_table(rule, rows, is_sorted):
    table = pd.DataFrame(sorted(rows) if is_sorted else rows, columns=["u", "i", "w"])
    expected = table.pivot_table("w", "u", "i", rule, fill_value=0)
    matrix, users, items = to_matrix(table, "u", "i", "w", rule)
    assert matrix.toarray() == pytest.approx(expected.to_numpy())
    assert (users.tolist(), items.tolist()) == (list(expected.index), list(expected))
    assert matrix.has_canonical_format
    assert matrix.data.all()


@pytest.mark.parametrize("key_bits", [0, 63])  # 0 acts like a huge table
@given(rows=ROWS)
def test_pair_index_any_key_width_matches_stable_sort(key_bits, rows):
    table = pd.DataFrame(rows, columns=["u", "i", "w"])
    columns = read_column(table, "u"), read_column(table, "i")
    index = PairIndex.from_columns(*columns, key_bits=key_bits)
    assert index.order.tolist() == sorted(range(len(rows)), key=lambda e: rows[e][:2])
    assert (
        np.diff(index.offsets).tolist()
        == table.value_counts(["u", "i"]).sort_index().tolist()
    )


@libraries
def test_to_matrix_repeated_rows_count_once_unless_summed(frame):
    table = frame({"u": [1, 2, 2], "i": ["x", "y", "y"]})
    assert to_matrix(table, "u", "i")[0].data.tolist() == [1, 1]
    assert to_matrix(table, "u", "i", duplicates="sum")[0].data.tolist() == [1, 2]
    with pytest.raises(ValueError, match="u=2, i='y' occurs more than once"):
        to_matrix(table, "u", "i", duplicates="error")


@libraries
@pytest.mark.parametrize(
    "ids",
    [
        np.array([-128, 127], dtype=np.int8),
        np.array([2**64 - 2, 2**64 - 1], dtype=np.uint64),
        np.array([-(2**63), 2**63 - 1]),
        np.array([0.5, 1.5]),
        np.array([False, True]),
        [2**70, 2**70 + 1],
        ["", "東京"],
        ["01", "1"],
    ],
)
def test_to_matrix_same_ids_on_both_sides_stay_separate(frame, ids):
    low, high = ids
    u, i = 100 * [high, low, high], 100 * [low, low, high]
    if isinstance(ids, np.ndarray):
        u, i = np.array(u), np.array(i)
    matrix, users, items = to_matrix(frame({"u": u, "i": i}), "u", "i")
    assert matrix.toarray().tolist() == [[1, 0], [1, 1]]
    assert users.tolist() == items.tolist() == list(ids)


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(pd.Categorical(["b", "a"], ["z", "b", "a"], ordered=True)),
        pd.Series(["b", "a"], dtype="string"),
        pd.Series(["b", "a"], dtype=object, index=[5, 5]),
        pd.Series(
            pd.arrays.ArrowExtensionArray(pa.array(["b", "a"], pa.string_view()))
        ),
        pl.Series(["b", "a"], dtype=pl.Categorical),
        pl.Series(["b", "a"], dtype=pl.Enum(["z", "b", "a"])),
    ],
)
def test_to_matrix_string_dtypes_give_same_result(column):
    frame = pd.DataFrame if isinstance(column, pd.Series) else pl.DataFrame
    matrix, users, _ = to_matrix(frame({"u": column, "i": [0, 1]}), "u", "i")
    assert users.tolist() == ["a", "b"]
    assert matrix.toarray().tolist() == [[0, 1], [1, 0]]


@given(st.integers(1, 3000), st.sampled_from([-1, 1, 2**32, 3**31]))
def test_to_matrix_integer_ids_match_numpy_unique(size, stride):
    ids = np.random.default_rng(size).integers(size, size=size) * stride
    matrix, users, _ = to_matrix(pd.DataFrame({"u": ids, "i": range(size)}), "u", "i")
    expected, rows = np.unique(ids, return_inverse=True)
    assert np.array_equal(users, expected)
    assert np.array_equal(matrix.tocsc().indices, rows)


def test_to_matrix_integer_and_numeric_string_stay_distinct():
    table = pd.DataFrame({0: ["1", 1], 1: [date(2000, 1, 1)] * 2})
    assert to_matrix(table, 0, 1)[1].tolist() == [1, "1"]


@pytest.mark.parametrize(
    "ids", [[True, 1], [1.0, True], [0, np.False_], [date(2000, 1, 1), 1], [b"a", 1]]
)
def test_to_matrix_incomparable_id_types_raise_value_error(ids):
    table = pd.DataFrame({"u": pd.Series(ids, dtype=object), "i": [0, 1]})
    with pytest.raises(ValueError, match="'u' mixes ids of the types"):
        to_matrix(table, "u", "i")


def test_to_matrix_result_does_not_alias_table():
    table = pd.DataFrame({"u": [0, 1], "i": [0, 1], "w": [2.0, 3.0]})
    before = table.copy()
    matrix, users, _ = to_matrix(table, "u", "i", "w")
    matrix.data[:] = users[:] = 9
    assert table.equals(before)


@libraries
@pytest.mark.parametrize(
    ("column", "values", "message"),
    [
        ("u", [1, None], "'u' is missing a value in 1 of 2"),
        ("u", [1.0, np.nan], "'u' is missing"),
        ("i", ["x", None], "'i' is missing"),
        ("w", [1.0, np.nan], "'w' is missing"),
        ("w", [1, -1], "'w' has weights from -1"),
        ("w", [1.0, np.inf], "must be finite"),
        ("w", ["1", "2"], "'w' must hold numbers"),
    ],
)
def test_to_matrix_invalid_column_raises_value_error(frame, column, values, message):
    table = frame({"u": [1, 2], "i": [1, 2], "w": [1, 2], column: values})
    with pytest.raises(ValueError, match=message):
        to_matrix(table, "u", "i", "w")


@libraries
def test_to_matrix_invalid_table_raises(frame):
    table = frame({"u": [1], "i": [2]})
    with pytest.raises(ValueError, match=r"no column 'x'; it has \['u', 'i'\]"):
        to_matrix(table, "u", "x")
    with pytest.raises(ValueError, match="different columns"):
        to_matrix(table, "u", "u")
    with pytest.raises(ValueError, match="no rows"):
        to_matrix(table[:0], "u", "i")
    with pytest.raises(TypeError, match="pandas or Polars"):
        to_matrix(table.to_numpy(), 0, 1)


def test_factorize_hash_collision_keeps_ids_distinct(monkeypatch):
    compute_hash = pl.Series.hash
    monkeypatch.setattr(
        pl.Series, "hash", lambda ids, seed: compute_hash(ids, seed) * 0
    )
    column = read_column(pl.DataFrame({"u": ["b", "a", "b"]}), "u")
    assert factorize(column, max_python_rows=0).positions.tolist() == [1, 0, 1]


@pytest.mark.parametrize("max_python_rows", [0, 256])
@pytest.mark.parametrize(
    "make_frame",
    [
        pd.DataFrame,
        lambda columns: pd.DataFrame(columns, dtype=object),
        pl.DataFrame,
        pa.table,
        lambda columns: pa.table(columns, pa.schema({"u": pa.string_view()})).to_pandas(
            types_mapper=pd.ArrowDtype
        ),
    ],
)
@given(ids=st.lists(st.text("aZé\uffff😀", max_size=2), min_size=1))
def test_factorize_strings_match_numpy_unique(make_frame, max_python_rows, ids):
    factors = factorize(read_column(make_frame({"u": ids}), "u"), max_python_rows)
    expected_ids, expected_positions = np.unique(ids, return_inverse=True)
    assert factors.ids.tolist() == expected_ids.tolist()
    assert factors.positions.tolist() == expected_positions.tolist()


@libraries
@pytest.mark.parametrize("padded", ["milk ", "\u00a0milk"])
def test_to_matrix_ids_differing_in_whitespace_warn(frame, padded):
    to_matrix(frame({"u": [1, 2], "i": [padded, "tea"]}), "u", "i")
    with pytest.warns(UserWarning, match="'i' holds both .* and 'milk'"):
        _, _, items = to_matrix(frame({"u": [1, 2], "i": [padded, "milk"]}), "u", "i")
    assert set(items) == {padded, "milk"}


def test_to_matrix_polars_object_column_raises_value_error():
    ids = pl.Series([object(), object()], dtype=pl.Object)
    with pytest.raises(ValueError, match="'u' holds Python objects"):
        to_matrix(pl.DataFrame({"u": ids, "i": [1, 2]}), "u", "i")
