"""Labels, such as genres, of items and of users."""

from collections.abc import Mapping, Sequence, Set
from itertools import chain
from typing import Any

import numpy as np
import scipy.sparse as sp

from skbip._kernels import build_indicator, expand_row_indices
from skbip._runtime import MatrixLike, compute_block_size, split_rows
from skbip._validation import (
    Axis,
    check_matrix,
    check_real,
    get_index,
    is_frame,
    is_missing,
)
from skbip.metrics._alignment import is_list, is_permuted_range

#: An indicator matrix, one label for each object, or one set of labels for each.
type LabelsLike = Any


def check_labels(*tables: LabelsLike) -> list[sp.csr_array]:
    """Return each table as a boolean matrix, all with the same columns."""
    if any(isinstance(table, Mapping) for table in tables):
        raise TypeError(
            "Labels must be in the order of the items; got a dict. Convert it with "
            "pandas.Series to match it by label."
        )
    is_indicator = set(map(_is_indicator, tables))
    if len(is_indicator) > 1:
        raise ValueError(
            "Got both a label matrix and named labels. Pass all labels in one form."
        )
    return _align_indicators(tables) if is_indicator.pop() else _encode_labels(tables)


def _is_indicator(table: LabelsLike) -> bool:
    if sp.issparse(table):
        return True
    if not isinstance(table, list | tuple):
        values = np.asarray(table)
        return values.ndim == 2 and (
            values.dtype.kind in "biuf" or _is_indicator(values.tolist())
        )
    return (
        all(map(is_list, table))
        and len(widths := set(map(len, table))) == 1
        and widths != {0}
        and all(value in (0, 1) for row in table for value in row)
    )


def _align_indicators(tables: Sequence[LabelsLike]) -> list[sp.csr_array]:
    """Return indicator matrices, with the columns of all frames in the same order."""
    matrices = [check_matrix(table, dtype=bool) for table in tables]
    if len(widths := {matrix.shape[1] for matrix in matrices}) > 1:
        raise ValueError(
            f"Label matrices need the same columns; got widths {sorted(widths)}."
        )
    frames = [index for index, table in enumerate(tables) if is_frame(table)]
    for index in frames[1:]:
        axis = Axis.from_labels(tables[frames[0]].columns, "labels")
        columns = axis.match_labels(tables[index].columns, "A frame of labels")
        matrices[index] = matrices[index][:, columns].sorted_indices()
    return matrices


def _encode_labels(tables: Sequence[LabelsLike]) -> list[sp.csr_array]:
    """Return indicator matrices for tables with a label or a set of labels per row."""
    label_lists = [
        list(map(_list_labels, t if isinstance(t, list | tuple) else np.asarray(t)))
        for t in tables
    ]
    rows = list(chain.from_iterable(label_lists))
    columns = {x: i for i, x in enumerate(dict.fromkeys(chain.from_iterable(rows)))}
    joined = [label for label in columns if isinstance(label, str) and "|" in label]
    if joined and max(map(len, rows)) == 1:
        raise ValueError(
            f"The label {joined[0]!r} looks like several joined labels, and with one "
            'label no item could surprise. Split them, as with labels.str.split("|").'
        )
    return [
        build_indicator(
            np.arange(len(rows)).repeat([len(row) for row in rows]),
            np.array([columns[label] for row in rows for label in row], np.intp),
            (len(rows), max(len(columns), 1)),
        )
        for rows in label_lists
    ]


def _list_labels(row: Any) -> list[Any]:
    """Return one object's distinct labels, without None and NaN."""
    values = np.fromiter(row if is_list(row) or isinstance(row, Set) else [row], object)
    return sorted(set(values[~is_missing(values)]), key=repr)


def core_labels(
    X: MatrixLike, item_labels: MatrixLike, *, share: float = 0.5
) -> sp.csr_array:
    """Give each user the labels that are most frequent among their items.

    A user with a long history has items of every genre, so no label would be new. The
    core labels are the fewest that make up the fraction `share` of the history, with
    ties kept. A user with one item gets exactly that item's labels.

    Parameters
    ----------
    X : sparse matrix or array-like of shape (n_users, n_items)
        Every link counts once, whatever its weight.
    item_labels : sparse matrix or array-like of shape (n_items, n_labels)
        Positive where the item has the label.
    share : float in (0, 1], default=0.5
        With 1, a user has every label of every item of theirs.

    Returns
    -------
    csr_array of shape (n_users, n_labels), boolean
        The core labels of each user.

    See Also
    --------
    surprising_gain : Takes these as the labels of its queries.

    Examples
    --------
    >>> from skbip.metrics import core_labels
    >>> core_labels([[1, 1, 1]], [[1, 0], [1, 0], [0, 1]]).toarray()
    array([[ True, False]])
    """
    check_real(share, "share", 0, 1, closed="right")
    links, labels = check_matrix(X, dtype=bool), check_matrix(item_labels, dtype=bool)
    labelled_items = Axis.from_rows(item_labels, labels.shape[0])
    if (index := get_index(item_labels)) is not None and (
        is_frame(X) or is_permuted_range(labelled_items)
    ):
        items = Axis.from_columns(X, links.shape[1], "items")
        labels = labels[items.match_labels(index, "item_labels")]
    if links.shape[1] != labels.shape[0]:
        raise ValueError(
            f"X has {links.shape[1]} items, but item_labels has {labels.shape[0]} "
            "rows. Pass one row per item."
        )
    labels = labels.astype(np.int64)
    blocks = split_rows(links.shape[0], compute_block_size(64 * labels.shape[1], 2**13))
    return sp.vstack([_select_core(links[b] @ labels, share) for b in blocks], "csr")


def _select_core(counts: sp.csr_array, share: float) -> sp.csr_array:
    """Mark the largest counts of each row that together reach `share` of its sum."""
    rows = expand_row_indices(counts)
    descending = counts.data[np.lexsort((-counts.data, rows))]
    cumulative = np.concatenate([[0], np.cumsum(descending)])
    start, stop = cumulative[counts.indptr[rows]], cumulative[counts.indptr[rows + 1]]
    last_needed = np.searchsorted(cumulative, start + share * (stop - start)) - 1
    counts.data = counts.data >= descending[last_needed]
    counts.eliminate_zeros()
    return counts.sorted_indices()
