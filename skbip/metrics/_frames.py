"""Accuracy of recommendations that come as a data frame with ids."""

from collections.abc import Iterable
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from skbip._kernels import enumerate_runs
from skbip._runtime import Array
from skbip._validation import check_count, check_option, read_ids
from skbip.metrics._accuracy import (
    ACCURACY_METRICS,
    compute_accuracy,
    compute_graded_ndcg,
)
from skbip.metrics._hits import Hits, build_relevance
from skbip.metrics._lists import check_id_types, encode_ids, pad_codes


def evaluate_lists(
    lists: Any,
    test: Any,
    *,
    user: Any,
    item: Any,
    metrics: str | Iterable[str] = ("ndcg",),
    k: int | None = None,
    rank: Any = None,
    score: Any = None,
    grade: Any = None,
) -> Any:
    """Score a frame of recommendations against held-out interactions, for each user.

    Parameters
    ----------
    lists : pandas, Polars or Arrow table
        One row per recommended item, from `TableRecommender.recommend` or from another
        library. The lists of users who are not in `test` are ignored.
    test : pandas, Polars or Arrow table
        One row per held-out interaction. A repeated pair counts once.
    user, item : str
        The id columns of both tables.
    metrics : str or list of str, default=("ndcg",)
        Any of "ndcg", "graded_ndcg", "recall", "precision", "map", "mrr", "hit_rate".
    k : int, default=None
        Only the first `k` entries of a list count. By default, the greatest length.
    rank, score : str, default=None
        The column of `lists` that orders each list: ascending for `rank`, descending
        for `score`. By default the column "rank", else "score", else the row order.
    grade : str, default=None
        The column of `test` with the non-negative gains of "graded_ndcg". A pair with
        the grade 0 is not relevant for any metric. A repeated pair has its largest.

    Returns
    -------
    DataFrame
        The user column in ascending order and one column per metric, in the library
        of `test`. A user without a list scores 0, and one without a relevant item NaN.

    See Also
    --------
    ranking_report : The same metrics for lists of indices.
    skbip.model_selection.compare_recommenders : Fit and compare several models.

    Examples
    --------
    >>> import pandas as pd
    >>> from skbip.metrics import evaluate_lists
    >>> lists = pd.DataFrame({"who": "ann", "song": ["air", "jig"], "rank": [1, 2]})
    >>> test = pd.DataFrame({"who": ["ann", "bo"], "song": ["jig", "air"]})
    >>> evaluate_lists(lists, test, user="who", item="song", metrics=["mrr", "recall"])
       who  mrr  recall
    0  ann  0.5     1.0
    1   bo  0.0     0.0
    """
    names = [metrics] if isinstance(metrics, str) else list(metrics)
    for name in names or [""]:
        check_option(name, "metrics", (*ACCURACY_METRICS, "graded_ndcg"))
    if "graded_ndcg" in names and grade is None:
        raise ValueError(
            '"graded_ndcg" needs grade, the column of test with the gains.'
        )
    if k is not None:
        check_count(k, "k")
    lists, test = _read_frame(lists, "lists"), _read_frame(test, "test")
    if not len(test):
        raise ValueError("test has no rows. Pass the held-out interactions.")
    list_users, test_users, n_user_codes = _encode_column(lists, test, user)
    list_items, test_items, n_item_codes = _encode_column(lists, test, item)
    user_codes, first_rows = np.unique(test_users, return_index=True)
    n_users = len(user_codes)
    row_by_code = np.full(n_user_codes, -1)
    row_by_code[user_codes] = np.arange(n_users)

    order = np.lexsort((_read_sort_keys(lists, rank, score), list_users))
    k = k or int(np.bincount(list_users).max(initial=1))
    order = order[row_by_code[list_users[order]] >= 0]
    lengths = np.bincount(row_by_code[list_users[order]], minlength=n_users)
    is_filled = np.arange(min(k, int(lengths.max()))) < lengths[:, None]
    entries = list_items[order[enumerate_runs(lengths) < k]]

    grades = None if grade is None else _read_numbers(test, grade, "test")
    shape = n_users, n_item_codes
    relevant = build_relevance(row_by_code[test_users], test_items, grades, shape)
    hits = Hits.from_codes(pad_codes(entries, is_filled, n_item_codes), relevant, k)
    scores = compute_accuracy(hits)
    if "graded_ndcg" in names:
        scores["graded_ndcg"] = compute_graded_ndcg(hits)

    result = nw.maybe_reset_index(test.get_column(user).to_frame()[first_rows])
    result = result.with_columns(
        nw.new_series(name, scores[name], backend=test.implementation) for name in names
    )
    if result.schema[user] != nw.Object:  # ids of mixed types have no order
        result = nw.maybe_reset_index(result.sort(user))
    return result.to_native()


def _read_frame(table: Any, name: str) -> nw.DataFrame[Any]:
    frame = nw.from_native(table, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        raise TypeError(
            f"{name} must be a pandas, Polars or Arrow table; got "
            f"{type(table).__name__}. Collect a lazy frame first."
        )
    return frame


def _read_column(frame: nw.DataFrame[Any], column: Any, name: str) -> nw.Series[Any]:
    if column not in frame.columns:
        raise ValueError(f"{name} has no column {column!r}; it has {frame.columns}.")
    series = frame.get_column(column)
    if series.null_count() or (series.dtype.is_float() and series.is_nan().any()):
        raise ValueError(
            f"Column {column!r} of {name} has missing values. Drop those rows."
        )
    return series


def _read_numbers(frame: nw.DataFrame[Any], column: Any, name: str) -> Array:
    series = _read_column(frame, column, name)
    if len(series) and not (series.dtype.is_numeric() or series.dtype == nw.Boolean):
        raise ValueError(
            f"Column {column!r} of {name} must hold numbers; got {series.dtype}."
        )
    return series.to_numpy().astype(float)


def _encode_column(
    lists: nw.DataFrame[Any], test: nw.DataFrame[Any], column: Any
) -> tuple[Array, Array, int]:
    """Return common codes for an id column of both tables, and a bound on them."""
    list_ids = read_ids(_read_column(lists, column, "lists").to_native())
    test_ids = read_ids(_read_column(test, column, "test").to_native())
    check_id_types(list_ids, test_ids, (f"Column {column!r} of lists", "that of test"))
    (list_codes, test_codes), n_codes = encode_ids(list_ids, test_ids)
    return list_codes, test_codes, n_codes


def _read_sort_keys(lists: nw.DataFrame[Any], rank: Any, score: Any) -> Array:
    """Return keys that sort the rows of each list from best to worst."""
    if rank is not None and score is not None:
        raise ValueError(f"Pass rank or score, not both; got {rank!r} and {score!r}.")
    if rank is not None or (score is None and "rank" in lists.columns):
        return _read_numbers(lists, "rank" if rank is None else rank, "lists")
    if score is not None or "score" in lists.columns:
        return -_read_numbers(lists, "score" if score is None else score, "lists")
    return np.arange(len(lists))
