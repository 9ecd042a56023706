"""The surprising gain of Onuma, Tong and Faloutsos (2009), section 4."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from skbip._runtime import Array, compute_block_size, split_rows
from skbip._validation import check_option, get_index
from skbip.metrics._alignment import ListsLike, RankedLists
from skbip.metrics._hits import find_hits
from skbip.metrics._labels import LabelsLike, check_labels
from skbip.metrics._lists import EMPTY_INDEX

type Rule = str | Callable[[Array, Array], Array]


def check_rule(rule: Rule) -> None:
    """Raise unless `rule` names one of the paper's rules or is callable."""
    if not callable(rule):
        check_option(rule, "rule", ("new_label", "cross_group", "both_communities"))


def check_multi_label(labels: sp.csr_array, rule: Rule) -> None:
    """Raise for labels under which the gain would be 0 for any lists."""
    if (
        rule in ("new_label", "both_communities")
        and np.diff(labels.indptr).max(initial=0) < 2
    ):
        raise ValueError(
            f"No item has two labels, so under rule={rule!r} no item could surprise. "
            'Split joined labels, as with labels.str.split(","). With one label per '
            'item, use rule="cross_group".'
        )


def is_surprising(
    query_labels: LabelsLike,
    item_labels: LabelsLike,
    items: ListsLike,
    k: int | None = None,
    *,
    rule: Rule = "new_label",
    linked_labels: LabelsLike = None,
) -> Array:
    """Mark the surprising entries of each list.

    Parameters
    ----------
    query_labels, item_labels : matrix or sequence
        The labels of each query and of each item, both in the same form: indicator
        matrices, one label each, or one set of labels each. See `core_labels` for
        the labels of users.
    items : array-like of shape (n_queries, list_length)
        Each query's item indices, best first.
    k : int, default=None
        Only the first `k` entries count. By default, all of them.
    rule : str or callable, default="new_label"
        When an item surprises.

        - "new_label": it shares a label with the query and adds a new one.
        - "cross_group": it is in the query's group and links to another, or is in
          another and links to the query's.
        - "both_communities": the query is in one community only, and the item is in
          that one and another.
        - A function of two boolean (n_pairs, n_labels) arrays, the labels of queries
          and of their items, that returns one boolean per pair.
    linked_labels : matrix or sequence, default=None
        For "cross_group", the groups of the nodes each item links to.

    Returns
    -------
    ndarray of shape (n_queries, list_length), boolean
        Empty entries and repeats do not surprise.

    See Also
    --------
    surprising_gain : Compare the number of such entries with a baseline's.

    Examples
    --------
    >>> from skbip.metrics import is_surprising
    >>> genres = [{"comedy"}, {"comedy", "drama"}, {"action"}]
    >>> is_surprising([{"comedy"}], genres, [[0, 1, 2]])
    array([[False,  True, False]])
    """
    lists = RankedLists.from_input(items, k)
    labels = _align_labels(lists, query_labels, item_labels, linked_labels, rule)
    return _mark_surprises(lists, *labels, rule)


def _align_labels(
    lists: RankedLists,
    query_labels: LabelsLike,
    item_labels: LabelsLike,
    linked_labels: LabelsLike,
    rule: Rule,
) -> tuple[sp.csr_array, sp.csr_array]:
    """Return the label matrices of the queries and the items, in list order."""
    check_rule(rule)
    if (rule == "cross_group") != (linked_labels is not None):
        raise ValueError(
            'Pass both rule="cross_group" and linked_labels, or neither. '
            "linked_labels holds the groups each item links to, as in graph @ groups."
        )
    tables = {"item_labels": item_labels}
    if linked_labels is not None:
        tables["linked_labels"] = linked_labels
    queries, *matrices = check_labels(query_labels, *tables.values())
    labels, *linked = (
        matrix[lists.align_items(get_index(table), name, is_index=True)]
        for matrix, (name, table) in zip(matrices, tables.items(), strict=True)
    )
    if linked and linked[0].shape != labels.shape:
        raise ValueError(
            f"item_labels has {labels.shape[0]} rows and linked_labels "
            f"{linked[0].shape[0]}. Both need one row per item."
        )
    rows = lists.align_queries(
        get_index(query_labels), queries.shape[0], "query_labels"
    )
    # In both of the paper's cross-group cases, the union of the item's groups and its
    # linked groups contains the query's group and another.
    return queries[rows], labels + linked[0] if linked else labels


def _mark_surprises(
    lists: RankedLists, queries: sp.csr_array, labels: sp.csr_array, rule: Rule
) -> Array:
    items = lists.to_indices(labels.shape[0])
    rows, ranks = np.nonzero(items != EMPTY_INDEX)
    result = np.zeros(items.shape, dtype=bool)
    for block in split_rows(len(rows), compute_block_size(16 * labels.shape[1], 2**18)):
        entries = rows[block], ranks[block]
        result[entries] = _apply_rule(
            queries[rows[block]], labels[items[entries]], rule
        )
    return result


def _apply_rule(queries: sp.csr_array, items: sp.csr_array, rule: Rule) -> Array:
    """Return whether each row of item labels surprises that row of query labels."""
    if callable(rule):
        result = np.asarray(rule(queries.toarray(), items.toarray()), dtype=bool)
        if result.shape != items.shape[:1]:
            raise ValueError(
                f"rule got the labels of {items.shape[0]} pairs and returned shape "
                f"{result.shape}. Return one boolean per row, reducing along axis=1."
            )
        return result
    n_shared = np.diff(queries.multiply(items).indptr)
    overlaps_and_extends = (n_shared > 0) & (np.diff(items.indptr) > n_shared)
    if rule == "both_communities":
        return overlaps_and_extends & (np.diff(queries.indptr) == 1)
    return overlaps_and_extends


def surprising_gain(
    query_labels: LabelsLike,
    item_labels: LabelsLike,
    items: ListsLike,
    baseline_items: ListsLike,
    k: int | None = None,
    *,
    rule: Rule = "new_label",
    linked_labels: LabelsLike = None,
    relevant: Any = None,
) -> float:
    """Compute (n - n_baseline) / n_baseline, counting surprising items in all lists.

    When the baseline has no surprising item the divisor is 1, so the gain is `n`.

    Parameters
    ----------
    query_labels, item_labels : matrix or sequence
        The labels of each query and of each item, as for `is_surprising`.
    items, baseline_items : array-like of shape (n_queries, list_length)
        The lists to score and those of the baseline: item indices, best first.
    k : int, default=None
        Only the first `k` entries count. By default, all of them.
    rule : str or callable, default="new_label"
        When an item surprises; see `is_surprising`.
    linked_labels : matrix or sequence, default=None
        For "cross_group", the groups of the nodes each item links to.
    relevant : matrix of shape (n_queries, n_items), or sets of items, default=None
        If given, count only the surprising items that are also relevant.

    Returns
    -------
    float
        0 for the baseline itself, and -1 for lists that never surprise.

    See Also
    --------
    is_surprising : Mark the single entries.
    skbip.model_selection.make_surprising_gain_scorer : The same for a search.

    Examples
    --------
    >>> from skbip.metrics import surprising_gain
    >>> genres = [{"comedy"}, {"comedy", "drama"}, {"comedy", "horror"}]
    >>> surprising_gain([{"comedy"}], genres, items=[[1, 2]], baseline_items=[[0, 1]])
    1.0
    """
    check_multi_label(check_labels(item_labels)[0], rule)
    lists = RankedLists.from_input(items, k)
    labels = _align_labels(lists, query_labels, item_labels, linked_labels, rule)
    counts = []
    for batch in lists, lists.align_lists(baseline_items, k, "baseline_items"):
        is_counted = _mark_surprises(batch, *labels, rule)
        if relevant is not None:
            is_counted &= find_hits(batch, relevant, k).is_hit
        counts.append(is_counted.sum(axis=1))
    return compute_gain(counts[0], counts[1])


def compute_gain(
    counts: Array, baseline_counts: Array, weights: Array | None = None
) -> float:
    """Return the surprising gain, given the number of surprises of each query."""
    # With a mean weight of 1, the fallback divisor is independent of their scale.
    weights = np.ones(len(counts)) if weights is None else weights / weights.mean()
    total, baseline_total = counts @ weights, baseline_counts @ weights
    return float((total - baseline_total) / (baseline_total or 1))
