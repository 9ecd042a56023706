"""Finding the relevant entries of ranked lists, and averaging scores over users."""

import os
import warnings
from collections.abc import Mapping, Set
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.exceptions import UndefinedMetricWarning

from skbip._kernels import CsrArrays
from skbip._runtime import Array, kernel
from skbip._validation import (
    UNKNOWN_INDEX,
    Axis,
    as_ids,
    format_ids,
    get_index,
    is_collection,
    is_frame,
)
from skbip.metrics._alignment import RankedLists
from skbip.metrics._lists import (
    check_id_types,
    compute_max_codes,
    encode_ids,
    pad_codes,
)

#: The number of rows that are inspected to tell index lists from weights.
_N_INSPECTED_ROWS = 1000


class Hits(NamedTuple):
    """The relevant items of each user, and the grade of each list entry."""

    grades: Array  # (n_users, width); 0 for a miss
    relevant: sp.csr_array  # (n_users, n_items); positive grades
    k: int

    @classmethod
    def from_codes(cls, lists: Array, relevant: sp.csr_array, k: int | None) -> Hits:
        """Look up padded `lists` in a canonical CSR matrix with the same codes."""
        grades = np.zeros(lists.shape, relevant.dtype)
        codes, indices, n_codes = lists, relevant.indices, relevant.shape[1]
        if n_codes > compute_max_codes(lists.size + relevant.nnz):
            (codes, indices), n_codes = encode_ids(lists.ravel(), indices)
            codes = codes.reshape(lists.shape)
        csr = relevant.indptr, indices, relevant.data
        _look_up_grades(codes, csr, np.zeros(n_codes + 1, grades.dtype), grades)
        return cls(grades, relevant, int(k or max(lists.shape[1], 1)))

    @property
    def is_hit(self) -> Array:
        return self.grades.astype(bool, copy=False)

    def mask_unscored(self, scores: Array) -> Array:
        """Return `scores` with NaN for the users without a relevant item."""
        return np.where(np.diff(self.relevant.indptr) > 0, scores, np.nan)


@kernel(allocates=False)
def _look_up_grades(
    lists: Array, relevant: CsrArrays, grade_by_code: Array, grades: Array
) -> None:
    """Set grades[i, j] = relevant[i, lists[i, j]].

    lists, grades : integer and bool or float64 (n_users, width).
    relevant : CSR (n_users, n_codes), with the dtype of `grades`.
    grade_by_code : (n_codes + 1,), a zeroed workspace. `EMPTY_INDEX` reads its end.
    """
    indptr, indices, data = relevant
    for row in range(lists.shape[0]):
        offsets = range(np.uint64(indptr[row]), np.uint64(indptr[row + 1]))
        for offset in offsets:
            grade_by_code[np.uint64(indices[offset])] = data[offset]
        for rank in range(lists.shape[1]):
            grades[row, rank] = grade_by_code[lists[row, rank]]
        for offset in offsets:
            grade_by_code[np.uint64(indices[offset])] = 0


def find_hits(
    lists: RankedLists, relevant: Any, k: int | None, graded: bool = False
) -> Hits:
    """Match `lists` with `relevant`: a matrix, or a collection of items per user."""
    if isinstance(relevant, Mapping):
        raise TypeError(
            "relevant must be in the order of the lists; got a dict. Convert it with "
            "pandas.Series to match it by label."
        )
    index = get_index(relevant)
    if not is_frame(relevant) and hasattr(relevant, "to_list"):  # a Series
        relevant = relevant.to_list()
    if are_item_sets(relevant):
        codes, matrix = _encode_item_sets(lists, relevant, graded)
    else:
        if not (graded or sp.issparse(relevant) or is_frame(relevant)):
            _check_not_index_lists(np.asarray(relevant))
        matrix = lists.align_matrix(relevant, "relevant", float if graded else bool)
        codes = lists.to_indices(matrix.shape[1])
    rows = lists.align_queries(index, matrix.shape[0], "relevant")
    return Hits.from_codes(
        codes, matrix if isinstance(rows, slice) else matrix[rows], k
    )


def are_item_sets(rows: Any) -> bool:
    """Return whether `rows` are collections of items and not the rows of a matrix."""
    if (
        is_frame(rows)
        or getattr(rows, "ndim", 1) > 1
        or not all(map(is_collection, rows))
    ):
        return False
    return len(set(map(len, rows))) > 1 or any(
        isinstance(row, Set | Mapping) or isinstance(next(iter(row), ""), str)
        for row in rows
    )


def build_relevance(
    rows: Array, codes: Array, grades: Array | None, shape: tuple[int, int]
) -> sp.csr_array:
    """Return the CSR matrix of positive grades. A repeated pair keeps its largest."""
    if grades is None:
        return sp.coo_array((np.ones(len(rows), bool), (rows, codes)), shape).tocsr()
    if grades.dtype.kind not in "biuf" or not ((grades >= 0) & (grades < np.inf)).all():
        raise ValueError(
            "Grades must be finite, non-negative numbers; got the values "
            f"{format_ids(grades)}."
        )
    order = np.argsort(-grades.astype(float))[: np.count_nonzero(grades)]
    keys = rows[order].astype(np.int64) * shape[1] + codes[order]
    kept = order[np.unique(keys, return_index=True)[1]]
    entries = grades[kept].astype(float), (rows[kept], codes[kept])
    return sp.coo_array(entries, shape).tocsr()


def _encode_item_sets(
    lists: RankedLists, item_sets: Any, graded: bool
) -> tuple[Array, sp.csr_array]:
    """Return the padded lists and the relevance matrix, with common item codes."""
    ids, grades = as_ids(list(chain.from_iterable(item_sets))), None
    if all(isinstance(row, Mapping) or not len(row) for row in item_sets):
        grades = np.array([row[item] for row in item_sets for item in row])
    elif graded or any(isinstance(row, Mapping) and row for row in item_sets):
        raise ValueError(
            "For grades, relevant must be a matrix of grades or one {item: grade} "
            "dict per user; got a user with a plain collection of items."
        )
    entries = lists.entries
    if entries.size and isinstance(entries[0], float | np.floating):
        raise ValueError(f"Lists must hold items, not their scores; got {entries[0]}.")
    if entries.size and entries.dtype.kind == "i" and entries.min() < 0:
        raise ValueError(
            f"Lists hold the item {entries.min()}. Mask any padding, as in "
            "np.ma.masked_less(items, 0)."
        )
    if lists.items is not None and _are_item_labels(ids, lists.items):
        entries = lists.items.names[entries]
    check_id_types(entries, ids, ("items", "relevant"))
    (list_codes, codes), n_codes = encode_ids(entries, ids)
    rows = np.arange(len(item_sets)).repeat([len(row) for row in item_sets])
    matrix = build_relevance(rows, codes, grades, (len(item_sets), max(n_codes, 1)))
    padded = pad_codes(list_codes, lists.is_filled, n_codes)
    return padded, matrix if graded else matrix.astype(bool)


def _are_item_labels(ids: Array, items: Axis) -> bool:
    """Return whether `ids` are labels of `items`, as opposed to positions."""
    if ids.dtype.kind not in "iu" or not ids.size:
        return True
    indices = items.get_indexer(ids)
    if (indices == UNKNOWN_INDEX).all() and ids.max() < items.size:
        return False
    if ids.min() >= 0 and ids.max() < items.size and (indices != ids).any():
        raise ValueError(
            f"relevant holds {format_ids(ids)}, which could be labels or positions of "
            "the items. For positions, pass the lists' `items` attribute. For labels, "
            "pass relevant as a frame with one column per item."
        )
    return items.names.dtype.kind in "iu"


def _check_not_index_lists(values: Array) -> None:
    """Raise for rows of distinct integers: a row of weights would repeat its zeros."""
    are_integers = values.ndim == 2 and values.dtype.kind in "iu" and values.size
    if not are_integers or values.max() <= 1:
        return
    if np.diff(np.sort(values[:_N_INSPECTED_ROWS])).all():
        raise ValueError(
            "relevant could be a matrix of weights with one column per item, or a "
            "list of item indices per user. Pass relevant > 0 for the first, or "
            "[set(row) for row in relevant] for the second."
        )


def check_sample_weight(sample_weight: Any, rows: Axis) -> Array | None:
    """Return one non-negative weight per row. A Series is matched by label."""
    if sample_weight is None:
        return None
    weights = rows.align_values(sample_weight, "sample_weight").astype(float)
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise ValueError(
            "sample_weight must be finite, non-negative and not all zero; got values "
            f"from {weights.min()} to {weights.max()}."
        )
    return weights


def average_scores(scores: Array, weights: Array | None = None) -> float:
    """Return the mean of the scores that are not NaN, or 0 with a warning if none."""
    is_scored = ~np.isnan(scores)
    scores = np.fmax(scores, 0)  # no score is negative, so this only replaces NaN
    if weights is None:
        total, total_weight = scores.sum(), float(np.count_nonzero(is_scored))
    else:
        total, total_weight = scores @ weights, float(is_scored @ weights)
    if total_weight:
        return float(total / total_weight)
    warnings.warn(
        "The metric is undefined for every user, so it is set to 0. No user has a "
        "relevant item, or every list is empty. A user needs at least two links for "
        "one to be held out.",
        UndefinedMetricWarning,
        skip_file_prefixes=(os.path.dirname(__file__),),
    )
    return 0.0
