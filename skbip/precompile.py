"""Compile the kernels ahead of use: ``python -m skbip.precompile``.

Run it when building a container image. Afterwards, fits and queries with default
parameters, and projections with `alpha`, load their code from numba's cache.
"""

from collections.abc import Iterator
from importlib.util import find_spec
from itertools import product
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse as sp
from sklearn import config_context

import skbip

_FRAME_LIBRARIES: tuple[Any, ...] = "pandas", "polars"  # both are optional


def _generate_matrices() -> Iterator[sp.csr_array]:
    """Yield matrices that select different code paths: from tiny to sparse."""
    for shape in (
        (8, 10, 30),
        (60, 80, 1500),
        (3200, 200, 60_000),
        (2500, 2200, 12_000),
    ):
        yield skbip.datasets.make_bipartite(*shape, random_state=0).data


def _run_projectors(X: sp.csr_array) -> None:
    counts = X.copy()
    counts.data = 1.0 + np.arange(X.nnz) % 3
    for projector, matrix in (
        (skbip.LeverageProjector(), X),
        (skbip.LeverageProjector(alpha=0.05), X),
        (skbip.LeverageProjector(10, alpha=0.05), X),
        (skbip.CorrelationProjector(), X),
        (skbip.CorrelationProjector(), counts),
    ):
        projector.fit_transform(matrix)
        projector.transform(matrix[:3] + matrix[3:6])
        skbip.edge_table(projector)


def _run_recommender(model: Any, X: sp.csr_array) -> None:
    model.fit(X)
    for rows in X, X[:1]:
        model.recommend(rows, fallback="popular")
        model.decision_function(rows)
    model.recommend(X[:2], diversity=0.5, explain=True)
    model.similar_items([0])
    model.similar_users([0])
    model.explain(X[:1], 0)


def _run_ranker(X: sp.csr_array) -> None:
    skbip.TangentRanker().fit(sp.block_array([[None, X], [X.T, None]])).rank([0])


def _run_table_recommenders(X: sp.csr_array) -> None:
    users, items = np.tile(X.nonzero(), 2)[:, : X.nnz + 5]  # some pairs repeat
    times = np.random.default_rng(0).permutation(len(users))
    columns = {"user": users, "item": items, "time": times}
    for backend, time in product(filter(find_spec, _FRAME_LIBRARIES), [None, "time"]):
        table = nw.from_dict(columns, backend=backend).to_native()
        model = skbip.TableRecommender(user="user", item="item", time=time).fit(table)
        model.recommend()
        model.recommend_from(table)
        model.similar_items()


def compile_kernels() -> None:
    """Run every estimator on small generated data, which fills numba's cache."""
    for X in _generate_matrices():
        _run_projectors(X)
        for model in (
            skbip.DirectRecommender(),
            skbip.LeverageRecommender(),
            skbip.PopularRecommender(),
            skbip.TangentRecommender(),
        ):
            _run_recommender(model, X)
        _run_ranker(X)
        _run_table_recommenders(X)
    # Without memory for a dense inverse, TANGENT uses its methods for large graphs.
    with config_context(working_memory=4):
        _run_recommender(skbip.TangentRecommender(), X)
        _run_ranker(X)


if __name__ == "__main__":
    compile_kernels()
