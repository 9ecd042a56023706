"""Every labelled argument of every metric is aligned by label, or rejected."""

import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp

from skbip import Recommendations, metrics

RNG = np.random.default_rng(0)
N_USERS, N_ITEMS = 12, 9
LISTS, OTHER_LISTS = np.argsort(RNG.random((2, N_USERS, N_ITEMS)))[..., :4]
RELEVANT, TRAIN = RNG.random((2, N_USERS, N_ITEMS)) < 0.4
QUERY_LABELS, ITEM_LABELS, LINKED_LABELS = (
    RNG.random((size, 4)) < 0.4 for size in (N_USERS, N_ITEMS, N_ITEMS)
)
USER_IDS = {
    "text": np.array(list("lkjihgfedcba")),
    "permuted": RNG.permutation(N_USERS),
    "offset": np.arange(N_USERS) + 1,
}
ITEM_IDS = np.arange(N_ITEMS)[::-1] + 1


def compute_all_metrics(items, other, relevant, train, queries, labels, linked):
    options = {"rule": "cross_group", "linked_labels": linked}
    return [
        *metrics.ranking_report(items, relevant, average=False).values(),
        metrics.ndcg(items, relevant, average=False),
        metrics.novelty(items, train, average=False),
        metrics.intra_list_diversity(items, labels, average=False),
        metrics.serendipity(items, relevant, other, average=False),
        metrics.tail_hits(items, relevant, train, head=0.3),
        metrics.is_surprising(queries, labels, items, **options),
        metrics.surprising_gain(queries, labels, items, other, relevant=relevant),
        metrics.top_k_overlap(items, other),
        metrics.rank_biased_overlap(items, other),
        metrics.kendall_tau(items, other, shared_only=True).tau,
        np.concatenate(metrics.consensus([items, other])),
    ]


def assert_same_as_unlabelled(actual):
    labels = QUERY_LABELS, ITEM_LABELS, LINKED_LABELS
    expected = compute_all_metrics(LISTS, OTHER_LISTS, RELEVANT, TRAIN, *labels)
    for actual_values, expected_values in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_values, expected_values)


def make_recommendations(items, users=None, item_ids=None):
    labels = {"query_labels": users, "item_labels": item_ids}
    return Recommendations.from_arrays(items, items * 0.0, N_ITEMS, **labels)


def shuffle_rows(values, index, seed):
    return pd.DataFrame(values, index).sample(frac=1, random_state=seed)


def to_series(frame):
    return pd.Series(frame.to_numpy().tolist(), frame.index)


@pytest.mark.parametrize("users", USER_IDS.values(), ids=USER_IDS)
@pytest.mark.parametrize("convert", [to_series, pd.DataFrame])
def test_metrics_pandas_lists_align_every_argument_by_user(users, convert):
    actual = compute_all_metrics(
        convert(pd.DataFrame(LISTS, users)),
        convert(shuffle_rows(OTHER_LISTS, users, 1)),
        convert(shuffle_rows(RELEVANT, users, 2)),
        TRAIN,
        shuffle_rows(QUERY_LABELS, users, 3),
        shuffle_rows(ITEM_LABELS, None, 4),
        shuffle_rows(LINKED_LABELS, None, 5),
    )
    assert_same_as_unlabelled(actual)


@pytest.mark.parametrize(
    ("users", "items"), [*((ids, ITEM_IDS) for ids in USER_IDS.values()), (None, None)]
)
def test_metrics_recommendations_align_every_argument_by_user_and_item(users, items):
    def shuffle_matrix(values, seed):
        frame = pd.DataFrame(values, users, items).sample(frac=1, random_state=seed)
        return frame.sample(frac=1, axis=1, random_state=seed)

    other = make_recommendations(OTHER_LISTS)
    if users is not None:
        reversed_lists = N_ITEMS - 1 - OTHER_LISTS[::-1]
        other = make_recommendations(reversed_lists, users[::-1], items[::-1])
    actual = compute_all_metrics(
        make_recommendations(LISTS, users, items),
        other,
        shuffle_matrix(RELEVANT, 1),
        shuffle_matrix(TRAIN, 2),
        shuffle_rows(QUERY_LABELS, users, 3),
        shuffle_rows(ITEM_LABELS, items, 4).iloc[:, ::-1],
        shuffle_rows(LINKED_LABELS, items, 5),
    )
    assert_same_as_unlabelled(actual)


def test_hit_rate_series_with_permuted_index_is_one():
    lists = pd.Series([[5], [6], [7]], index=[2, 0, 1])
    relevant = lists.map(set)
    for same in relevant, relevant.sort_index(), relevant.tolist():
        assert metrics.hit_rate(lists, same) == 1
    assert metrics.hit_rate(lists.sort_index(), relevant) == 1
    assert metrics.hit_rate(lists[:2], relevant) == 1
    assert metrics.hit_rate(pl.Series([[5], [6, 7]]), pl.Series([[5], [7, 8]])) == 1


SETS = pd.Series([{0}, {1}], ["a", "b"])


@pytest.mark.parametrize(
    ("compute", "message"),
    [
        (partial(metrics.ndcg, [[0], [1]], SETS.set_axis([1, 0])), "label or by pos"),
        (partial(metrics.ndcg, pd.Series([[0], [1]], ["a", "c"]), SETS), "'c'"),
        (
            partial(metrics.serendipity, [[0], [1]], SETS, SETS.map(list)[::-1]),
            "no labels to match",
        ),
        (
            partial(metrics.ndcg, [[1]], pd.DataFrame([[1, 0]], columns=[1, 2])),
            "labels or positions",
        ),
        (
            partial(
                metrics.ndcg, make_recommendations(LISTS[:1], None, ITEM_IDS), [{3}]
            ),
            "labels or positions",
        ),
        (
            partial(
                metrics.tail_hits,
                [[0]],
                pd.DataFrame({"a": [1], "b": [0]}),
                pd.DataFrame({"b": [1], "a": [0]}),
            ),
            "no labels to match",
        ),
        (partial(metrics.ndcg, [[0, 1]], [[5, 6, 7]]), "item indices per user"),
        (partial(metrics.ndcg, [[0]], [{"0"}]), "same type"),
        (partial(metrics.ndcg, pd.DataFrame({"rank": [1]}), [{1}]), "evaluate_lists"),
    ],
)
def test_metrics_ambiguous_or_mismatched_labels_raise_value_error(compute, message):
    with pytest.raises(ValueError, match=message):
        compute()


@pytest.mark.parametrize("ids", [np.array(list("abcdefghi")), ITEM_IDS + 100])
def test_recall_sets_of_item_labels_equal_sets_of_indices(ids):
    lists = make_recommendations(LISTS, None, ids)
    expected = metrics.recall(LISTS, RELEVANT)
    for names in ids, np.arange(N_ITEMS):
        assert metrics.recall(lists, [set(names[row]) for row in RELEVANT]) == expected


@pytest.mark.parametrize("offset", [2 * 10**9, 4400000000017, 2**63 + 5, 2**100])
def test_metrics_huge_ids_use_memory_proportional_to_input(offset):
    lists, relevant = [[offset, offset + 7]], [{offset + 7}]
    metrics.serendipity([[0]], [{0}], [[0]])  # compiles the kernels
    tracemalloc.start()
    assert metrics.mean_reciprocal_rank(lists, relevant) == 0.5
    assert metrics.serendipity(lists, relevant, [[offset, 3]]) == 0.5
    assert metrics.top_k_overlap(lists, [[offset, 3]]) == 0.5
    if offset < 2**62:
        assert metrics.coverage(lists, 2 * offset) == 1 / offset
    if offset < 2**31:
        matrix = sp.csr_array(([1], np.int32([offset + 7]), np.int32([0, 1])))
        assert metrics.mean_reciprocal_rank(lists, matrix) == 0.5
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 10**8
