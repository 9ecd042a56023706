import pickle

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer
from sklearn.utils import estimator_checks

from skbip import TableRecommender, TangentRecommender, recommend
from skbip.datasets import load_southern_women
from skbip.model_selection import UserHoldoutSplit

WOMEN = load_southern_women()
ROWS, COLUMNS = WOMEN.data.nonzero()
TABLE = {"who": WOMEN.rows[ROWS].tolist(), "event": (COLUMNS * 10).tolist()}


def make_model(recommender=None, **options):
    recommender = recommender or TangentRecommender()
    return TableRecommender(recommender, user="who", item="event", **options)


@pytest.fixture(scope="module", params=[pd.DataFrame, pl.DataFrame])
def frame(request):
    return request.param


@pytest.fixture(scope="module")
def model(frame):
    return make_model().fit(frame(TABLE))


def to_lists(frame):
    return {name: list(frame[name]) for name in frame.columns}


def test_recommend_by_id_matches_matrix_model(frame, model):
    users = [17, 0, 5]
    lists = TangentRecommender().fit(WOMEN.data).recommend(WOMEN.data[users], 3)
    actual = model.recommend([*WOMEN.rows[users], WOMEN.rows[0]], 3)
    assert isinstance(actual, frame)
    assert to_lists(actual) == {
        "who": WOMEN.rows[users].repeat(3).tolist(),
        "event": (10 * lists.items).ravel().tolist(),
        "rank": 3 * [1, 2, 3],
        "score": pytest.approx(lists.scores.ravel().tolist()),
    }


def test_recommend_id_filters_restrict_lists(model):
    actual = model.recommend("Flora Price", candidates={0, 10, 80}, exclude=10)
    assert list(actual["event"]) == [0]
    actual = model.recommend("Flora Price", candidates=[80], exclude_seen=False)
    assert list(actual["event"]) == [80]


def test_recommend_from_new_user_matches_fitted_user(frame, model):
    history = frame({"who": [7, 7, 7], "event": [80, 100, 999]})
    with pytest.raises(ValueError, match="does not hold 999"):
        model.recommend_from(history)
    actual = to_lists(model.recommend_from(history, unknown="skip"))
    assert actual == {**to_lists(model.recommend("Flora Price")), "who": 10 * [7]}


def test_similar_items_by_id_matches_matrix_model(model):
    expected = TangentRecommender().fit(WOMEN.data).similar_items([[3], [1]], 2).items
    actual = model.similar_items([30, 10], 2)
    assert list(actual["event_query"]) == [30, 30, 10, 10]
    assert list(actual["event"]) == (10 * expected).ravel().tolist()


@pytest.mark.parametrize(
    ("fitted", "requested"), [("1", "2"), (1, 1.5), (1, 2**64 + 1)]
)
def test_recommend_unknown_id_raises_or_is_skipped(frame, fitted, requested):
    model = make_model().fit(frame({"who": [fitted], "event": [0]}))
    with pytest.raises(ValueError, match=f"does not hold {requested!r}.*{fitted!r}"):
        model.recommend([requested])
    actual = model.recommend([requested], unknown="skip")
    assert to_lists(actual) == {"who": [], "event": [], "rank": [], "score": []}


def test_recommend_id_beyond_fitted_dtype_raises_value_error(frame):
    model = make_model().fit(frame({"who": np.int8([1, -1]), "event": [0, 1]}))
    for requested in np.array([257]), np.uint64([2**64 - 1]):
        with pytest.raises(ValueError, match="does not hold"):
            model.recommend(requested)


@pytest.mark.parametrize(
    "ids",
    [
        pd.Series(["é", "東", "z"]),
        pd.Series(pd.Categorical(["é", "東", "z"])),
        pd.Series(pd.Categorical([3, 1, 2])),
        pd.Series(pd.Categorical(["é", "東", "z"], ["東", "é", "z"], ordered=True)),
        pd.Series(np.uint64([2**64 - 1, 2**64 - 2, 0])),
        pd.Series([2**70, "x", 1]),
        pd.Series(pd.to_datetime(["2001", "2000", "2002"]).as_unit("ns")),
        pl.Series(["é", "東", "z"]),
        pl.Series(["é", "東", "z"], dtype=pl.Categorical),
        pl.Series(["é", "東", "z"], dtype=pl.Enum(["東", "é", "z"])),
        pl.Series([3, 1, 2], dtype=pl.UInt16),
        pl.Series([2**70, 1, 2], dtype=pl.Int128),
    ],
)
def test_recommend_after_pickling_preserves_id_dtype(ids):
    frame = pd.DataFrame if isinstance(ids, pd.Series) else pl.DataFrame
    values = ids.array if frame is pd.DataFrame else ids
    table = frame({"who": values[[0, 0, 1, 1]], "event": values[[0, 1, 1, 2]]})
    model = make_model(TangentRecommender(bridging=0)).fit(table)
    actual = pickle.loads(pickle.dumps(model)).recommend([ids[1], ids[0]])
    assert list(actual["who"]) == [ids[1], ids[0]]
    assert list(actual["event"]) == [ids[0], ids[2]]
    assert actual["event"].dtype.__class__ is ids.dtype.__class__


def test_recommend_with_binarizer_excludes_disliked_items():
    table = pd.DataFrame({**TABLE, "stars": 5})
    liked = make_model(weight="stars").fit(table).recommend("Flora Price", 1).event[0]
    table.loc[len(table)] = "Flora Price", liked, 1
    steps = make_pipeline(Binarizer(threshold=3, copy=False), TangentRecommender())
    actual = make_model(steps, weight="stars").fit(table).recommend("Flora Price")
    assert len(actual) == 10
    assert liked not in set(actual.event)


@pytest.mark.filterwarnings("ignore:.*scored users were not in the fit")
def test_score_cold_users_and_items_count_as_misses(frame, model):
    best = model.recommend("Flora Price", 1)["event"][0]
    assert model.score(frame({"who": ["Flora Price"], "event": [best]})) == 1
    assert (
        model.score(frame({"who": ["Flora Price", "new"], "event": [best] * 2})) == 0.5
    )
    cold_item = frame({"who": ["Flora Price"] * 2, "event": [best, 999]})
    assert model.score(cold_item) == pytest.approx(1 / (1 + 1 / np.log2(3)))


def test_score_ids_of_other_type_raise_value_error(frame, model):
    with pytest.raises(ValueError, match="does not hold '10'"):
        model.score(frame({"who": ["Flora Price"], "event": ["10"]}))


def test_score_fitted_rows_warns(frame, model):
    with pytest.warns(UserWarning) as caught:  # noqa: PT030
        assert model.score(frame(TABLE)) == 0
    assert "89 of the 89 scored pairs were in the fit" in str(caught[0].message)


def test_score_only_cold_users_warns(frame, model):
    with pytest.warns(UserWarning, match="2 of the 2 scored users were not in the fit"):
        assert model.score(frame({"who": ["x", "y"], "event": [0, 10]})) == 0


def test_recommend_memory_mapped_model_gives_same_lists(model, tmp_path):
    joblib.dump(model, tmp_path / "model")
    loaded = joblib.load(tmp_path / "model", mmap_mode="r")
    assert to_lists(loaded.recommend()) == to_lists(model.recommend())


def test_fit_failure_leaves_model_unfitted(frame, model):
    refit = clone(model).fit(frame(TABLE)).set_params(recommender__damping=2)
    with pytest.raises(ValueError, match="damping"):
        refit.fit(frame(TABLE))
    with pytest.raises(NotFittedError):
        refit.recommend()


def test_set_params_nested_parameter_configures_default_model():
    model = TableRecommender(user="who", item="event")
    search = GridSearchCV(
        model, {"recommender__shrinkage": [2, 3]}, cv=UserHoldoutSplit("who")
    ).fit(pd.DataFrame(TABLE))
    shrinkage = search.best_params_["recommender__shrinkage"]
    assert search.best_estimator_.recommender_.shrinkage_ == shrinkage
    assert model.recommender is None


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_no_attributes_set_in_init,
        estimator_checks.check_get_params_invariance,
        estimator_checks.check_set_params,
        estimator_checks.check_estimator_repr,
    ],
)
def test_estimator_checks_without_matrix_pass(check):
    check("TableRecommender", make_model())


def test_explain_contributions_sum_to_recommended_score(model):
    who = TABLE["who"][0]
    best = to_lists(model.recommend(who, 1))
    explanation = model.explain(who, best["event"][0])
    assert explanation.contributions.sum() == pytest.approx(best["score"][0])
    assert set(explanation.sources) == set(COLUMNS[ROWS[0] == ROWS] * 10)
    with pytest.raises(ValueError, match="does not hold 7"):
        model.explain(who, 7)


def test_recommend_function_on_table_model_raises_type_error(model):
    with pytest.raises(TypeError, match="answers in ids"):
        recommend(model, TABLE["who"][:1])
