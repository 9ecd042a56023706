"""Searches, scorers, splitters and results that earlier releases pickled still work.

`python tests/stored/test_objects.py N` records format N with the installed release.
Never rewrite a recorded file.
"""

import gzip
import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV

import skbip
from skbip import model_selection, null_models

DIRECTORY = Path(__file__).parent
pytestmark = [
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning"),
    pytest.mark.filterwarnings("ignore:.*rows have no edge"),
]


def compute_outputs(stored, X):
    """Return the numbers that depend on the pickled state of `stored`."""
    if isinstance(stored, GridSearchCV):
        scorers = stored.scorer_
        scorers = scorers.values() if isinstance(scorers, dict) else [scorers]
        scores = [scorer(stored.best_estimator_, X) for scorer in scorers]
        return [
            list(score.values()) if isinstance(score, dict) else score
            for score in scores
        ]
    if isinstance(stored, skbip.Recommendations):
        return [stored.to_frame().to_numpy(float)]
    if isinstance(stored, skbip.TableRecommender):
        lists = stored.recommend(["u0", "u1", "u2"], 3)
        return [np.asarray(lists[name], float) for name in ("item", "score")]
    if isinstance(stored, skbip.LeverageProjector):
        return [
            stored.transform(X).toarray(),
            stored.pair_statistics([0], [1])["pvalue"],
        ]
    if hasattr(stored, "split"):
        return [indices for split in stored.split(X) for indices in split]
    projector = skbip.LeverageProjector(3, solver="swap", n_resamples=5, min_count=2)
    return [projector.fit(X, allowed=stored).has_forbidden_cells_]


def load_cases():
    for path in sorted(DIRECTORY.glob("format-*-objects.pickle.gz")):
        for name, case in pickle.loads(gzip.decompress(path.read_bytes())).items():
            yield pytest.param(*case, id=f"{path.name[:8]}-{name}")


@pytest.mark.parametrize(("payload", "columns", "expected"), list(load_cases()))
def test_loads_stored_object_returns_recorded_outputs(payload, columns, expected):
    X = pd.DataFrame(columns) if isinstance(columns, dict) else columns
    stored = pickle.loads(payload)
    for candidate in stored, pickle.loads(pickle.dumps(stored)):
        actual = compute_outputs(candidate, X)
        for actual_output, expected_output in zip(actual, expected, strict=True):
            assert np.any(expected_output)
            assert_allclose(actual_output, expected_output, rtol=1e-6)


def build_cases(version):
    """Yield the name, the object and the input of each case."""
    X = skbip.datasets.make_bipartite(60, 30, 520, n_groups=3, random_state=0).data
    (users, items), rng = X.nonzero(), np.random.default_rng(0)
    table = pd.DataFrame({"user": [f"u{user}" for user in users], "item": items})
    table["day"] = rng.permutation(len(table))
    table["rating"] = rng.integers(1, 6, len(table))
    labels = [{item % 5, 5 + item % 7} for item in range(30)]
    tangent = skbip.TangentRecommender(random_state=0)
    ranking = model_selection.make_ranking_scorer
    holdout = {"holdout": 0.6} if version > 1 else {}
    scorers = {
        "ranking": ranking("recall", 5),
        "metrics": ranking(["ndcg", "precision"], 5),
        "stability": model_selection.make_stability_scorer(5),
        "surprise": model_selection.make_surprising_gain_scorer(labels, 3, **holdout),
        "scorers": {"ndcg": ranking(), "recall": ranking("recall", 3)},
    }
    for name, scorer in scorers.items():
        refit = "ndcg" if name in ("metrics", "scorers") else True
        grid = {"bridging": [1.0, 2.0]}
        search = GridSearchCV(tangent, grid, scoring=scorer, cv=2, refit=refit)
        yield name, search.fit(X[:40]), X[40:]
    projector = skbip.LeverageProjector(null_model="independence", min_count=2)
    grid = {"n_neighbors": [5, 8]}
    search = GridSearchCV(projector, grid, scoring=scorers["stability"], cv=2)
    yield "projector-stability", search.fit(X), X
    splitters = [
        model_selection.UserHoldoutSplit("user", n_splits=2, random_state=0),
        model_selection.LeaveLastOut("user", "day", n_last=2),
        model_selection.TimeSplit("day", n_splits=2, test_size=0.1),
    ]
    for splitter in splitters:
        yield type(splitter).__name__, splitter, table
    by_id = skbip.TableRecommender(tangent, user="user", item="item")
    grid = {"recommender__bridging": [0.0, 1.0]}
    search = GridSearchCV(by_id, grid, scoring=ranking(), cv=splitters[0])
    yield "table-search", search.fit(table[table.day < 400]), table[table.day >= 400]
    yield "Recommendations", tangent.fit(X).recommend(X[:4], 3), None
    if version == 1:
        return
    options = {"weight": "rating", "min_weight": 3, "time": "day", "half_life": 200}
    yield (
        "decay",
        skbip.TableRecommender(user="user", item="item", **options).fit(table),
        None,
    )
    is_allowed = np.arange(60)[:, None] >= np.arange(30)
    windows = null_models.Windows(row_end=np.arange(60), column_start=np.arange(30))
    yield "Windows", windows, X.multiply(is_allowed).tocsr()
    frame = pd.DataFrame(X.toarray()).add_prefix("item").add_prefix("user", axis=0)
    yield "labelled", skbip.LeverageProjector(3, solver="analytic").fit(frame), frame


def record_cases(version):
    cases = {}
    for name, stored, X in build_cases(version):
        columns = X.to_dict() if isinstance(X, pd.DataFrame) else X
        cases[name] = pickle.dumps(stored), columns, compute_outputs(stored, X)
    with gzip.open(DIRECTORY / f"format-{version}-objects.pickle.gz", "xb") as file:
        pickle.dump(cases, file)


if __name__ == "__main__":
    record_cases(int(sys.argv[1]))
