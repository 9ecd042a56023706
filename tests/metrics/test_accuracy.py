import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import label_ranking_average_precision_score, ndcg_score

from skbip import metrics
from tests import naive

FUNCTIONS = {
    "ndcg": metrics.ndcg,
    "recall": metrics.recall,
    "precision": metrics.precision,
    "map": metrics.mean_average_precision,
    "mrr": metrics.mean_reciprocal_rank,
    "hit_rate": metrics.hit_rate,
}


def test_accuracy_metrics_worked_example_match_formulas():
    items, relevant = [[4, 0, 3, 1]], [[1, 1, 1, 0, 0]]
    expected = {
        "ndcg": (1 / np.log2(3) + 1 / np.log2(5)) / (1 + 1 / np.log2(3) + 1 / 2),
        "recall": 2 / 3,
        "precision": 2 / 4,
        "map": (1 / 2 + 2 / 4) / 3,
        "mrr": 1 / 2,
        "hit_rate": 1,
    }
    assert metrics.ranking_report(items, relevant) == pytest.approx(expected)
    for name, function in FUNCTIONS.items():
        assert function(items, relevant) == pytest.approx(expected[name])


@given(
    st.lists(
        st.tuples(st.lists(st.integers(0, 7), max_size=9), st.sets(st.integers(0, 7))),
        min_size=1,
        max_size=5,
    ),
    st.integers(1, 12),
)
def test_ranking_report_ragged_lists_with_repeats_matches_naive(users, k):
    relevant = [[item in liked for item in range(8)] for _, liked in users]
    report = metrics.ranking_report([u[0] for u in users], relevant, k, average=False)
    for user, (items, liked) in enumerate(users):
        actual = {name: values[user] for name, values in report.items()}
        if liked:
            assert actual == pytest.approx(naive.compute_accuracy(items, liked, k))
            assert max(actual.values()) <= 1
        else:
            assert np.isnan(list(actual.values())).all()


@pytest.fixture(scope="module")
def random_lists():
    rng = np.random.default_rng(0)
    scores, relevant = rng.random((60, 30)), rng.random((60, 30)) < 0.3
    return scores, np.argsort(-scores), relevant


def test_ndcg_and_map_match_scikit_learn(random_lists):
    scores, items, relevant = random_lists
    assert metrics.ndcg(items, relevant, 5) == pytest.approx(
        ndcg_score(relevant, scores, k=5)
    )
    assert metrics.mean_average_precision(items, relevant) == pytest.approx(
        label_ranking_average_precision_score(relevant, scores)
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.uint64])
def test_ranking_report_any_layout_or_dtype_gives_same_result(random_lists, dtype):
    _, items, relevant = random_lists
    converted = np.asfortranarray(items.astype(dtype))
    converted.flags.writeable = False
    assert metrics.ranking_report(converted, sp.coo_matrix(relevant * 7), 5) == (
        metrics.ranking_report(items, relevant, 5)
    )


def test_ranking_report_masked_entries_are_misses_that_keep_their_rank():
    items = np.ma.array([[0, 1, 2]], mask=[[True, False, True]])
    report = metrics.ranking_report(items, [[1, 1, 1]])
    assert (report["mrr"], report["precision"]) == (1 / 2, 1 / 3)


def test_recall_repeated_items_leave_input_unchanged():
    items = np.array([[1, 1, 1]], dtype=np.int32)
    assert metrics.recall(items, [[0, 1]]) == 1
    assert items.tolist() == [[1, 1, 1]]


def test_recall_user_without_relevant_item_is_excluded_from_mean():
    assert metrics.recall([[0], [0]], [[1, 0], [0, 0]]) == 1
    with pytest.warns(UndefinedMetricWarning, match="No user has a relevant item"):
        assert metrics.ndcg([[0]], [[0, 0]]) == 0


@pytest.mark.parametrize(
    ("items", "k", "message"),
    [
        ([[0, -1]], None, "Mask any padding"),
        ([[2]], None, "there are 2 items"),
        ([[0.5]], None, "not their scores"),
        ([[0], [1]], None, "2 lists for 1"),
        ([0, 1], None, "Wrap a single"),
        ([[0]], 0, "k == 0"),
    ],
)
def test_ndcg_invalid_lists_raise_value_error(items, k, message):
    with pytest.raises(ValueError, match=message):
        metrics.ndcg(items, [[1, 0]], k)


@pytest.mark.parametrize("k", [1, 5, None])
def test_ndcg_graded_matches_scikit_learn(random_lists, k):
    scores, items, relevant = random_lists
    grades = relevant * np.random.default_rng(1).uniform(0.1, 5, relevant.shape)
    expected = pytest.approx(ndcg_score(grades, scores, k=k))
    dicts = [dict(enumerate(row)) for row in grades]
    for same in grades, sp.coo_array(grades), dicts:
        assert metrics.ndcg(items, same, k, graded=True) == expected
        assert metrics.ndcg(items, same, k) == metrics.ndcg(items, relevant, k)


def test_ndcg_graded_ideal_includes_unlisted_items():
    grades = [{"a": 1, "b": 3, "c": 0}, {}]
    actual = metrics.ndcg([["a"], ["a"]], grades, 2, graded=True, average=False)
    assert actual == pytest.approx([1 / (3 + 1 / np.log2(3)), np.nan], nan_ok=True)


@pytest.mark.parametrize("grades", [{0: -1}, {0: np.nan}, {0: "high"}, {0}])
def test_ndcg_invalid_grades_raise_value_error(grades):
    with pytest.raises(ValueError, match=r"(?i)grades"):
        metrics.ndcg([[0]], [grades], graded=True)
