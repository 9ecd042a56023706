"""Greedy re-ranking, with a penalty on similar items and a cap for each item group."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from skbip._kernels import CsrArrays, minimum, unpack_csr
from skbip._runtime import Array, kernel, subkernel
from skbip._validation import (
    UNKNOWN_INDEX,
    Axis,
    check_count,
    check_real,
    format_ids,
    get_index,
    is_missing,
    make_keys,
    read_ids,
)
from skbip.recommenders._item_embedding import get_item_vectors

#: The group code of an item without a group.
NO_GROUP = np.iinfo(np.int64).min
# A list of k items is selected from the top max(50, 5 k) candidates.
_MIN_CANDIDATES, _CANDIDATES_PER_ENTRY = 50, 5
# The weight of the penalty at diversity=0.5. On a validation split of MovieLens 1M, it
# is about the largest that retains 96% of the nDCG.
_PENALTY_SCALE = 0.17
# The similarities are standardised by the pairs of the top 10 and the top 50.
_N_SAMPLED_CANDIDATES = 10
# Smaller differences between similarities are not amplified to unit variance.
_MIN_SIMILARITY_STD = 0.05


@dataclass(frozen=True, eq=False)
class Reranking:
    """The validated arguments `diversity`, `item_groups` and `max_per_group`."""

    penalty_weight: float
    vectors: CsrArrays  # a row for each item; empty if `penalty_weight` is 0
    n_features: int
    groups: Array  # int64 (n_items,); empty if there is no cap
    max_per_group: int

    def count_candidates(self, k: int) -> int:
        """Return the number of top items from which a list of `k` is selected."""
        return max(_MIN_CANDIDATES, _CANDIDATES_PER_ENTRY * k)

    def extend_lists(
        self, candidates: tuple[Array, Array], n_items: int, scores: Array, items: Array
    ) -> None:
        """Fill the empty entries of `scores, items` from each row's `candidates`."""
        penalty = self.penalty_weight, self.vectors, np.zeros(self.n_features)
        caps = self.groups, self.max_per_group
        _extend_greedily(*candidates, n_items, *penalty, *caps, scores, items)

    def exclude_unavailable(self, items: Array, allowed: Array) -> None:
        """Remove from `allowed` the items of one list, and those of its full groups."""
        items = items[items < len(allowed)]
        allowed[items] = False
        if len(self.groups):
            groups, counts = np.unique(self.groups[items], return_counts=True)
            for group in groups[(counts >= self.max_per_group) & (groups != NO_GROUP)]:
                allowed &= self.groups != group


_NO_VECTORS = sp.csr_array((0, 0))


def make_reranking(
    model: Any,
    items: Axis,
    diversity: float = 0.0,
    item_groups: Any = None,
    max_per_group: int | None = None,
) -> Reranking | None:
    """Validate the arguments of a query. Return None if they leave lists unchanged."""
    if type(diversity) is not float or not 0 <= diversity < 1:
        check_real(diversity, "diversity", 0, 1, closed="left")
    if (item_groups is None) != (max_per_group is None):
        missing = "item_groups" if item_groups is None else "max_per_group"
        raise ValueError(
            f"item_groups and max_per_group are required together; got {missing}=None."
        )
    if not diversity and max_per_group is None:
        return None
    groups = np.zeros(0, np.int64)
    if max_per_group is not None:
        check_count(max_per_group, "max_per_group")
        groups = encode_item_groups(item_groups, items)
    vectors = get_item_vectors(model) if diversity else _NO_VECTORS
    if diversity and vectors.shape[0] != items.size:
        raise ValueError(
            f"diversity needs the features or interactions of all {items.size} items; "
            f"{type(model).__name__} has those of {vectors.shape[0]}."
        )
    return Reranking(
        _PENALTY_SCALE * float(diversity / (1 - diversity)),
        unpack_csr(vectors),
        vectors.shape[1],
        groups,
        min(int(max_per_group or 0), items.size),
    )


def encode_item_groups(item_groups: Any, items: Axis) -> Array:
    """Return an int64 code for the group of each item, or `NO_GROUP`."""
    if np.ma.isMA(item_groups):
        codes = encode_item_groups(item_groups.data, items)
        return np.where(np.ma.getmaskarray(item_groups), NO_GROUP, codes)
    ids: Any
    if isinstance(item_groups, Mapping):
        ids, labels = list(item_groups), list(item_groups.values())
    elif (ids := get_index(item_groups)) is not None:
        labels = item_groups
    else:
        return _encode_labels(items.align_values(item_groups, "item_groups"))
    ids = read_ids(ids, "item_groups")
    has_default_index = Axis.from_labels(ids, "entries").labels is None
    if labels is item_groups and has_default_index and items.labels is not None:
        items.match_labels(ids, "item_groups")  # raises: labels or positions?
    # A labelled catalogue may hold items that were not fitted.
    hint = "" if items.labels is None else None
    indices = items.find_indices(ids, "item_groups", hint)
    is_known = indices != UNKNOWN_INDEX
    if len(ids) and not is_known.any():
        items.find_indices(ids, "item_groups")  # raises
    if (is_repeated := np.bincount(indices[is_known]) > 1).any():
        repeated = format_ids(items.names[np.flatnonzero(is_repeated)])
        raise ValueError(
            f"item_groups must name each item once; it repeats {repeated}."
        )
    codes = np.full(items.size, NO_GROUP)
    codes[indices[is_known]] = _encode_labels(read_ids(labels, "item_groups"))[is_known]
    return codes


def _encode_labels(labels: Array) -> Array:
    if labels.dtype.kind in "iub":
        return labels.astype(np.int64)
    code_by_key: dict[Any, int] = {}
    try:
        codes = [
            code_by_key.setdefault(key, i) for i, key in enumerate(make_keys(labels))
        ]
    except TypeError as error:
        raise ValueError(
            f"item_groups must hold one hashable label for each item; got {error}."
        ) from None
    first_indices = np.fromiter(code_by_key.values(), np.int64)
    missing_codes = first_indices[is_missing(labels[first_indices])]
    return np.where(np.isin(codes, missing_codes), NO_GROUP, codes).astype(np.int64)


@kernel
def _extend_greedily(
    candidate_scores: Array,
    candidates: Array,
    n_items: int,
    penalty_weight: float,
    vectors: CsrArrays,
    workspace: Array,
    groups: Array,
    max_per_group: int,
    scores: Array,
    items: Array,
) -> None:
    """Append candidates to each list, until it is full or none is within the caps.

    The next entry maximises z(score) - penalty_weight * sum(z(similarity)), where the
    sum is over the entries so far, and z standardises over the row's candidates.

    candidate_scores, candidates : float64 and intp (n_rows, n_candidates), descending
    vectors, workspace : CSR (n_items, n_features), and float64 zeros (n_features,)
    groups : int64 (n_items,), or empty
    scores, items : float64 and intp (n_rows, k), updated. `n_items` is an empty entry.
    """
    width = candidates.shape[1]
    objective, similarities = np.empty(width), np.empty(width)
    remaining = np.empty(width, np.int64)  # the capacity of each candidate's group
    for row in range(len(items)):
        n_candidates = 0
        while n_candidates < width and candidates[row, n_candidates] != n_items:
            remaining[n_candidates] = max_per_group if len(groups) else 1
            n_candidates += 1
        pool = candidates[row, :n_candidates]
        _standardize(candidate_scores[row, :n_candidates], objective)
        mean, std = 0.0, 1.0
        if penalty_weight:
            mean, std = _estimate_moments(pool, vectors, workspace, similarities)
        for rank in range(items.shape[1]):
            if items[row, rank] == n_items:
                best = -1
                for i in range(n_candidates):
                    if remaining[i] > 0 and (
                        best < 0 or objective[i] > objective[best]
                    ):
                        best = i
                if best < 0:
                    break
                items[row, rank], remaining[best] = pool[best], 0
                scores[row, rank] = candidate_scores[row, best]
            item = items[row, rank]
            if len(groups) and groups[item] != NO_GROUP:
                for i in range(n_candidates):
                    remaining[i] -= groups[pool[i]] == groups[item]
            if penalty_weight:
                _compute_similarities(item, pool, vectors, workspace, similarities)
                for i in range(n_candidates):
                    if not np.isnan(similarities[i]):
                        objective[i] -= penalty_weight * (similarities[i] - mean) / std


@subkernel
def _standardize(descending: Array, out: Array) -> None:
    """Write the scores, shifted and scaled to unit variance, to the start of `out`."""
    n, total, squares = len(descending), 0.0, 0.0
    for i in range(n):
        spread = descending[0] - descending[n - 1]  # dividing by it prevents overflow
        out[i] = (descending[i] - descending[n - 1]) / spread if spread > 0 else 0.0
        total, squares = total + out[i], squares + out[i] ** 2
    if total > 0:
        for i in range(n):
            out[i] /= np.sqrt(squares / n - (total / n) ** 2)


@subkernel
def _estimate_moments(
    pool: Array, vectors: CsrArrays, workspace: Array, similarities: Array
) -> tuple[float, float]:
    """Return the mean and standard deviation of the top candidates' similarities."""
    count, total, squares = 0, 0.0, 0.0
    for i in range(minimum(len(pool), _N_SAMPLED_CANDIDATES)):
        others = pool[i + 1 : _MIN_CANDIDATES]
        _compute_similarities(pool[i], others, vectors, workspace, similarities)
        for value in similarities[: len(others)]:
            if not np.isnan(value):
                count, total, squares = count + 1, total + value, squares + value**2
    mean = total / max(count, 1)
    variance = squares / max(count, 1) - mean**2
    return mean, np.sqrt(max(variance, _MIN_SIMILARITY_STD**2))


@subkernel
def _compute_similarities(
    item: int, others: Array, vectors: CsrArrays, workspace: Array, out: Array
) -> None:
    """Write the cosines of `item` and `others`, and NaN where a vector is empty."""
    indptr, features, values = vectors
    entries = range(np.uint64(indptr[item]), np.uint64(indptr[item + 1]))
    for entry in entries:
        workspace[features[entry]] = values[entry]
    for i in range(len(others)):
        start, stop = np.uint64(indptr[others[i]]), np.uint64(indptr[others[i] + 1])
        total = 0.0 if start < stop and indptr[item] < indptr[item + 1] else np.nan
        for entry in range(start, stop):
            total += values[entry] * workspace[features[entry]]
        out[i] = total
    for entry in entries:
        workspace[features[entry]] = 0
