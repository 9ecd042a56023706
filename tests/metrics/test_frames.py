import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.metrics import ndcg_score

from skbip.metrics import ACCURACY_METRICS, evaluate_lists
from tests import naive

RNG = np.random.default_rng(0)
COLUMNS = {"user": "user", "item": "item"}
LISTS = pd.DataFrame(
    {"user": RNG.integers(25, size=150), "item": RNG.integers(12, size=150)}
).assign(score=RNG.normal(size=150))
LISTS["rank"] = LISTS.groupby("user").score.rank(ascending=False).astype(int)
TEST = pd.DataFrame(
    {"user": RNG.integers(5, 30, size=90), "item": RNG.integers(14, size=90)}
)


@pytest.mark.parametrize("k", [3, 40])
@pytest.mark.parametrize(
    "to_id", [lambda x: x * 10**12, lambda x: x.map("{:02}".format)]
)
@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
def test_evaluate_lists_matches_naive_for_each_test_user(convert, to_id, k):
    lists, test = (
        t.assign(user=to_id(t.user), item=to_id(t.item)) for t in (LISTS, TEST)
    )
    result = evaluate_lists(
        lists, convert(test), **COLUMNS, metrics=ACCURACY_METRICS, k=k
    )
    assert type(result) is type(convert(test))
    rows = pa.table(result).to_pylist()
    assert [row["user"] for row in rows] == sorted(set(test.user))
    for row in rows:
        user = row.pop("user")
        items = lists[lists.user == user].sort_values("rank").item.tolist()
        relevant = set(test.item[test.user == user])
        assert row == pytest.approx(naive.compute_accuracy(items, relevant, k))


@pytest.mark.parametrize(
    ("lists", "options"),
    [
        (LISTS.assign(score=0, rank=LISTS["rank"] - 1), {}),
        (LISTS.drop(columns="rank"), {}),
        (LISTS.sort_values("rank")[["item", "user"]], {}),
        (LISTS.assign(rank=0, position=LISTS["rank"]), {"rank": "position"}),
        (LISTS.assign(rank=0, prediction=LISTS.score), {"score": "prediction"}),
        (pl.from_pandas(LISTS), {}),
    ],
)
def test_evaluate_lists_equivalent_orderings_give_same_result(lists, options):
    pd.testing.assert_frame_equal(
        evaluate_lists(lists, TEST, **COLUMNS, **options),
        evaluate_lists(LISTS, TEST, **COLUMNS),
    )


def test_evaluate_lists_graded_ndcg_matches_scikit_learn():
    scores, grades = RNG.random((20, 8)), RNG.integers(4, size=(20, 8))
    users, items = np.indices(scores.shape).reshape(2, -1)
    lists = pd.DataFrame({"user": users, "item": items, "score": scores.ravel()})
    test = lists.assign(stars=grades.ravel())
    test = pd.concat([test.assign(stars=test.stars // 2), test])
    options = {"metrics": "graded_ndcg", "grade": "stars", "k": 3}
    actual = evaluate_lists(lists, test, **COLUMNS, **options).graded_ndcg.mean()
    assert actual == pytest.approx(ndcg_score(grades, scores, k=3))


def test_evaluate_lists_without_any_list_scores_zero():
    assert (evaluate_lists(LISTS[:0], TEST, **COLUMNS).ndcg == 0).all()


@pytest.mark.parametrize(
    ("test", "options", "message"),
    [
        (TEST.astype({"item": str}), {}, "same type"),
        (TEST.drop(columns="item"), {}, "test has no column 'item'"),
        (TEST.where(TEST > 5), {}, "missing values"),
        (TEST[:0], {}, "no rows"),
        (TEST, {"metrics": ["auc"]}, "metrics must be one of"),
        (TEST, {"metrics": ["graded_ndcg"]}, "needs grade"),
        (TEST.assign(stars=-1), {"grade": "stars"}, "non-negative"),
        (TEST, {"rank": "rank", "score": "score"}, "not both"),
    ],
)
def test_evaluate_lists_invalid_input_raises_value_error(test, options, message):
    with pytest.raises(ValueError, match=message):
        evaluate_lists(LISTS, test, **COLUMNS, **options)
