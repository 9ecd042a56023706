"""Labels and positions, through the estimators and on `Axis` itself."""

from datetime import date
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from skbip import PopularRecommender
from skbip._validation import (
    UNKNOWN_INDEX,
    Axis,
    ByLabel,
    ByPosition,
    NamedAxis,
    read_filter,
    read_ids,
    read_sets,
)

# Column j has 5 - j links, and the first row has only the first column.
LINKS = np.tril(np.ones((5, 4), int))
AMBIGUOUS = "labels or positions"


def make_axis(labels):
    return Axis.from_labels(labels, "items")


@pytest.mark.parametrize(
    ("labels", "selection", "expected"),
    [
        ([1, 2, 3, 4], ByLabel(2), [1]),
        ([1, 2, 3, 4], ByPosition(2), [2]),
        ([1, 2, 3, 4], pd.Index([2]), [1]),
        ([1, 2, 3, 4], np.ma.array([2, 4], mask=[0, 1]), [2]),
        ([1, 2, 3, 4], [False, True, False, False], [1]),
        ([1, 2, 3, 4], [2, 4], [1, 3]),  # 4 is no position
        ([1, 2, 3, 4], [0], [0]),  # 0 is below all labels
        ([0, 1, 5, 9], [1], [1]),  # both modes agree
        ([10, 20, 30], [2], [2]),
        ([10, 20, 30], [20], [1]),
        (["a", "2", "c"], [2], [2]),
        (["1", "2", "3"], ["2"], [1]),
        ([0, 1, 2], ByLabel([2]), [2]),
    ],
)
def test_resolve_selection_unambiguous_returns_positions(labels, selection, expected):
    assert make_axis(labels).resolve_selection(selection, "x").tolist() == expected


@pytest.mark.parametrize(
    ("labels", "selection"),
    [
        ([1, 2, 3, 4], 2),
        ([1, 2, 3, 4], pd.Series([2])),
        ([1, 2, 3, 4], [0, 2]),
        ([1, 2, 4, 5], [3]),  # may be the id of an item that was not in the fit
        ([1.0, 2.0, 3.0], [2]),
        (["1", "2", "3"], [2]),
        (["other", 2, 3], [2]),
    ],
)
def test_resolve_selection_ambiguous_integers_raises(labels, selection):
    with pytest.raises(ValueError, match=f"{AMBIGUOUS}.*ByLabel.*ByPosition"):
        make_axis(labels).resolve_selection(selection, "x")


@pytest.mark.parametrize(
    ("selection", "message"),
    [(ByLabel(1), "does not hold 1"), (ByPosition("a"), "integer indices")],
)
def test_resolve_selection_explicit_mode_is_not_ignored(selection, message):
    with pytest.raises(ValueError, match=message):
        make_axis(["a", "b"]).resolve_selection(selection, "x")


@pytest.mark.parametrize(
    "call",
    [
        lambda model, X, x: model.recommend(X[:1], exclude=x),
        lambda model, X, x: model.recommend(X[:1], candidates=[x]),
        lambda model, X, x: model.recommend(X[:1], exclude={1: x}),
        lambda model, X, x: model.similar_items(x),
        lambda model, X, x: model.similar_users(x),
    ],
    ids=["exclude", "nested", "dict", "similar_items", "similar_users"],
)
def test_recommender_integer_labels_need_explicit_mode(call):
    X = pd.DataFrame(LINKS, index=range(1, 6), columns=range(1, 5))
    model = PopularRecommender().fit(X)
    with pytest.raises(ValueError, match=AMBIGUOUS):
        call(model, X, [3])
    expected = call(model, X, ByPosition([2])).items.tolist()
    assert call(model, X, ByLabel([3])).items.tolist() == expected
    assert call(model, X, ByPosition([3])).items.tolist() != expected


def test_read_sets_infers_one_mode_for_all_sets():
    axis = make_axis([1, 2, 3, 4])
    assert read_sets([[2], [4]], "x", axis).indices.tolist() == [1, 3]
    with pytest.raises(ValueError, match="does not hold 0"):
        read_sets([[0], [4]], "x", axis)


def test_read_filter_aligns_earlier_recommendations_by_label():
    X = pd.DataFrame(LINKS, index=list("vwxyz"), columns=range(1, 5))
    earlier = PopularRecommender().fit(X).recommend(X[:2], k=1)  # v: 2, w: 3
    actual = read_filter(earlier, "x", make_axis(["w", "v"]), make_axis([3, 2, 1]))
    assert_array_equal(actual.toarray(), [[1, 0, 0], [0, 1, 0]])


@pytest.mark.parametrize(
    ("labels", "ids"),
    [
        ([11, 12], ["12"]),
        ([11, 12], [11, "12"]),
        ([11, 12], np.array(["12"])),
        (["11", "12"], [12]),
        ([11, 12], [date(2020, 1, 1)]),
        ([UUID(int=1)], [str(UUID(int=1))]),
    ],
)
def test_find_indices_skipping_unknown_ids_rejects_other_types(labels, ids):
    with pytest.raises(ValueError, match="fitted type"):
        make_axis(labels).find_indices(ids, "x", None)


@pytest.mark.parametrize(
    ("labels", "ids"),
    [
        ([11, 12], [13.0, None]),
        ([11, "a"], [13, "b"]),
        (np.array(["2020-01-01"], "M8[ns]"), [date(2021, 1, 1)]),
    ],
)
def test_find_indices_skipping_unknown_ids_accepts_comparable_types(labels, ids):
    assert set(make_axis(labels).find_indices(ids, "x", None)) == {UNKNOWN_INDEX}


def test_find_indices_true_is_not_one():
    with pytest.raises(ValueError, match="booleans"):
        make_axis([1, 2]).find_indices([True, 2], "x", None)


@pytest.mark.parametrize("n_ids", [10, 200])
def test_get_indexer_equals_pandas(n_ids):
    rng = np.random.default_rng(0)
    labels, ids = rng.permutation(100)[:60], rng.integers(-5, 110, n_ids)
    expected = pd.Index(labels).get_indexer(ids)
    assert_array_equal(make_axis(labels).get_indexer(ids), expected)


def test_match_labels_matches_nan_label():
    axis = make_axis(np.array([1.0, np.nan]))
    assert axis.match_labels(np.array([np.nan, 1.0]), "x").tolist() == [1, 0]


@pytest.mark.parametrize(
    ("values", "arrow_type"),
    [
        ([UUID(int=1), UUID(int=2)], pa.uuid()),
        (["a", "b"], pa.string_view()),
        ([b"a", b"b"], pa.binary_view()),
    ],
)
def test_read_ids_arrow_types_give_python_objects(values, arrow_type):
    array = pa.array([getattr(x, "bytes", x) for x in values], arrow_type)
    series = pd.Series(array, dtype=pd.ArrowDtype(arrow_type))
    for ids in array, pa.chunked_array([array]), series, pd.Index(series):
        assert read_ids(ids).tolist() == values


@pytest.mark.parametrize("make_series", [pa.array, pl.Series, pd.array])
def test_read_ids_large_integers_with_null_stay_exact(make_series):
    assert int(read_ids(make_series([2**60 + 1, None]))[0]) == 2**60 + 1


def test_read_ids_selection_wrapper_raises():
    with pytest.raises(TypeError, match="does not accept ByPosition"):
        read_ids(ByPosition([1]))


@pytest.mark.parametrize("keys", [["c", "a", "b"], ["C", "A", "B"]])
def test_align_columns_without_index_matches_key_column(keys):
    axis = NamedAxis.from_names(make_axis(["a", "b", "c"]), ["A", "B", "C"])
    table = pl.DataFrame({"age": [3, 1, 2], "key": keys})
    assert axis.align_columns(table, "x")["age"].tolist() == [1, 2, 3]


def test_named_axis_integer_display_names_are_ambiguous():
    axis = NamedAxis.from_names(make_axis(["a", "b", "c"]), [1, 2, 3])
    with pytest.raises(ValueError, match=AMBIGUOUS):
        axis.resolve_selection([2], "x", None)
    assert axis.resolve_selection([2], "x", "label").tolist() == [1]
    assert axis.resolve_selection(["c"], "x", None).tolist() == [2]


def test_get_indexer_times_match_across_libraries_and_units():
    axis = make_axis(
        np.array(["2020-01-01", "2020-01-02"], "M8[ns]") + np.array([1, 0])
    )
    ids = [pd.Timestamp("2020-01-01 00:00:00.000000001"), date(2020, 1, 2)]
    assert axis.get_indexer(read_ids(ids)).tolist() == [0, 1]
    other_ids = [date(2020, 1, 1), pd.Timestamp("2020-01-02", tz="UTC")]
    assert set(axis.get_indexer(read_ids(other_ids))) == {UNKNOWN_INDEX}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (pd.Series([7, 8, 9]), "default index"),
        ({2: 7, 1: 8}, "lacks 0"),
        ([7, 8], "needs 3"),
        ({7, 8, 9}, "got set"),
        (pd.Series([7, 8, 9], [2, 2, 0]), "unique"),
    ],
)
def test_align_values_unmatched_input_raises(values, message):
    with pytest.raises(ValueError, match=message):
        make_axis([2, 1, 0]).align_values(values, "x")
