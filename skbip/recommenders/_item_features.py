"""Item features: validation, weighting, and conversion to pseudo-users."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.preprocessing import MultiLabelBinarizer, normalize
from sklearn.utils import check_array
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from skbip._kernels import (
    count_per_column,
    downcast_indices,
    replace_data,
    select_top_k,
)
from skbip._regression import sort_canonically
from skbip._runtime import compute_block_size, split_rows
from skbip._validation import Axis, as_ids, get_index, is_collection

#: A feature of n items costs n**2 operations in each pass over the Gram matrix. The
#: features beyond this budget for each item are replaced by nearest anchor items.
MAX_COST_PER_ITEM = 2000
#: They are dropped if they have less than this fraction of the squared feature weights.
MIN_DENSE_FRACTION = 0.05
_MAX_ANCHORS, _N_NEAREST_ANCHORS = 8192, 32


def encode_item_features(features: Any, items: Axis) -> sp.csr_array:
    """Return a copy of `features` with a row of unit norm, or of zeros, for each item.

    Columns of zeros and ones are labels, and are weighted by their inverse document
    frequency. The labels and the other columns have equal norms within a row.
    """
    matrix = _read_features(features, items)
    n_items, n_features = matrix.shape
    is_label = (np.bincount(matrix.indices, matrix.data != 1, n_features) == 0)[
        matrix.indices
    ]
    idf = np.log((n_items + 1) / np.maximum(count_per_column(matrix), 1))
    labels = replace_data(matrix, is_label * idf[matrix.indices])
    numbers = replace_data(matrix, ~is_label * matrix.data)
    return downcast_indices(
        sp.csr_array(normalize(normalize(labels) + normalize(numbers)))
    )


def _read_features(features: Any, items: Axis) -> sp.csr_array:
    if isinstance(features, Mapping) and not sp.issparse(features):
        rows = items.find_indices(as_ids(list(features)), "item_features")
        label_lists: list[Any] = [()] * items.size
        for row, labels in zip(rows, features.values(), strict=True):
            label_lists[row] = labels if is_collection(labels) else [labels]
        matrix = MultiLabelBinarizer(sparse_output=True).fit_transform(label_lists)
        index = None
    else:
        matrix, index = features, get_index(features)
    try:
        matrix = check_array(
            matrix, "csr", dtype=np.float64, input_name="item_features"
        )
    except ValueError as error:
        raise ValueError(
            "item_features must be a matrix of finite numbers or a dict of labels. "
            f"One-hot encode categories, or use TableRecommender. {error}"
        ) from None
    matrix = sp.csr_array(matrix, copy=True)
    if index is not None:
        matrix = matrix[items.match_labels(index, "The index of item_features")]
    if matrix.shape[0] != items.size:
        raise ValueError(
            f"item_features must have one row for each of the {items.size} columns of "
            f"X; got {matrix.shape[0]} rows. An item without events is an empty column."
        )
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def build_pseudo_users(
    features: sp.csr_array, max_cost_per_item: float = MAX_COST_PER_ITEM
) -> sp.csr_array:
    """Return a positive (n_pseudo_users, n_items) matrix with the features' similarity.

    Each feature is a pseudo-user, except the signed and the most frequent features.
    Those are replaced by anchor items, and each item is linked to its nearest anchors.
    """
    frequencies = count_per_column(features)
    is_signed = np.bincount(features.indices, features.data < 0, len(frequencies)) > 0
    ascending = np.sort(frequencies)
    is_over_budget = (ascending**2.0).cumsum() > max_cost_per_item * features.shape[0]
    is_dense = is_signed | (frequencies >= ascending[is_over_budget].min(initial=2**31))
    blocks = [features[:, np.flatnonzero(~is_dense)]]
    dense = features[:, np.flatnonzero(is_dense)]
    if dense.data @ dense.data > MIN_DENSE_FRACTION * features.data @ features.data:
        blocks.append(_link_to_anchors(dense))
    return sp.hstack(blocks, format="csr").T.tocsr()


def _link_to_anchors(features: sp.csr_array) -> sp.csr_array:
    """Return each row's largest cosines to a sample of the rows, at the row's norm."""
    n_items, rng = features.shape[0], np.random.default_rng(0)
    order = sort_canonically(features)[0]
    unit_rows = normalize(features[order]).astype(np.float32)
    if 10 * features.nnz > n_items * features.shape[1]:
        unit_rows = unit_rows.toarray()
    anchors = unit_rows[rng.permutation(n_items)[:_MAX_ANCHORS]].T
    n_anchors = anchors.shape[1]
    shape = n_items, min(_N_NEAREST_ANCHORS, -(-n_anchors // 4))
    cosines, nearest = np.zeros(shape), np.zeros(shape, np.intp)
    # Items with equal features would all select the same anchors, at quadratic cost.
    # Each block therefore breaks ties in its own random order.
    for rows in split_rows(n_items, compute_block_size(24 * n_anchors, 32)):
        block = safe_sparse_dot(unit_rows[rows], anchors, dense_output=True)
        block = np.ascontiguousarray(block * rng.uniform(1, 1.0001, n_anchors))
        select_top_k(block, block > 0, 0.0, cosines[rows], nearest[rows])
    weights = normalize(cosines) * row_norms(features)[order, None]
    cells = order.repeat(shape[1]), nearest.ravel()
    links = sp.csr_array((weights.ravel(), cells), (n_items, n_anchors))
    links.eliminate_zeros()
    return links
