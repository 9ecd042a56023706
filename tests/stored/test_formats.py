"""Estimators pickled by earlier releases still open and answer as they did.

`python -m tests.stored.test_formats N` records format N. Never rewrite a recorded file.
"""

import gzip
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import skbip
from skbip import LeverageProjector, TangentRecommender
from skbip.null_models import Windows

pd = pytest.importorskip("pandas")

DIRECTORY = Path(__file__).parent


def compute_outputs(model, X):
    """Return the numbers that depend on the pickled state of `model`."""
    if isinstance(model, skbip.TableRecommender):
        return [model.recommend(["u0", "u1"], 3).score.to_numpy()]
    if isinstance(model, LeverageProjector):
        allowed = Windows() if model.has_forbidden_cells_ else None
        edges = skbip.edge_table(model).sort_values(["source", "target"])
        return [
            model.transform(X, allowed=allowed).toarray(),
            edges.drop(columns="sign").to_numpy(float),
        ]
    if isinstance(model, skbip.TangentRanker):
        return [model.rank([0], 3).scores.filled()]
    outputs = [model.decision_function(X), model.similar_items(0, 3).scores.filled()]
    if isinstance(model, TangentRecommender):
        outputs.append(model.similar_users(0, 3).scores.filled())
    return outputs


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.filterwarnings("ignore:.*rows have no edge")
@pytest.mark.parametrize("name", ["format-1.pickle.gz", "format-2.pickle.gz"])
def test_loads_stored_estimator_returns_recorded_outputs(name):
    X, cases = pickle.loads(gzip.decompress((DIRECTORY / name).read_bytes()))
    for model, expected in cases:
        for actual, recorded in zip(compute_outputs(model, X), expected, strict=True):
            assert np.any(recorded)
            assert_allclose(actual, recorded, rtol=1e-6, err_msg=repr(model))


def record_cases(version):
    X = skbip.datasets.make_bipartite(30, 24, 220, n_groups=2, random_state=0).data
    X_train, (users, items) = X[:24], X.nonzero()
    table = pd.DataFrame({"user": [f"u{user}" for user in users], "item": items})
    models = [
        LeverageProjector(3, solver="analytic", alpha=0.2, correction=None),
        LeverageProjector(3, solver="curveball", n_resamples=50, random_state=0),
        LeverageProjector(3, null_model="sdsm", symmetrize="union"),
        LeverageProjector(None, null_model="independence", n_edges=9),
        TangentRecommender(),
        TangentRecommender(projector=LeverageProjector(5), random_state=0),
        skbip.LeverageRecommender(random_state=0),
        skbip.DirectRecommender(),
        skbip.PopularRecommender(),
        LeverageProjector(3, statistic="direct"),
        LeverageProjector(3, mode="distance", symmetrize="union", min_count=1),
        LeverageProjector(
            alpha=0.3, correction="fdr_discrete", null_model="independence"
        ),
        LeverageProjector(3, strata=np.arange(24) % 2, solver="analytic"),
        LeverageProjector(3, strata=np.arange(24) % 2, solver="swap", n_resamples=50),
    ]
    models = [model.fit(X_train) for model in models]
    mask = (X_train + X_train[::-1]) > 0
    is_allowed = np.arange(24)[:, None] >= np.arange(24) // 2
    windows = Windows(row_end=np.arange(24), column_start=np.arange(24) // 2)
    for links, allowed in (X_train, mask), (X_train.multiply(is_allowed), windows):
        models.append(
            LeverageProjector(3, solver="analytic").fit(links, allowed=allowed)
        )
    models.append(skbip.TangentRanker().fit(X.T @ X))
    by_id = skbip.TableRecommender(TangentRecommender(), user="user", item="item")
    models.append(by_id.fit(table))
    stored = X, [(model, compute_outputs(model, X)) for model in models]
    with gzip.open(DIRECTORY / f"format-{version}.pickle.gz", "xb") as file:
        pickle.dump(stored, file)


if __name__ == "__main__":
    record_cases(sys.argv[1])
