import numpy as np
import pytest
from sklearn import config_context

from skbip._random_walk import make_walk
from skbip.datasets import make_bipartite


@pytest.mark.parametrize(
    ("size", "working_memory", "is_dense", "is_exact"),
    [
        ((300, 200, 3000), 1024, True, True),
        ((300, 200, 3000), 0.1, False, True),
        ((1500, 1500, 15_000), 4, False, False),
        ((3000, 3000, 33_000), 1024, False, False),
        ((9000, 8000, 150_000), 1024, False, False),
    ],
)
def test_make_walk_by_size_selects_cheapest_solver(
    size, working_memory, is_dense, is_exact
):
    X = make_bipartite(*size, random_state=0).data
    with config_context(working_memory=working_memory):
        walk = make_walk(X, bipartite=True, damping=0.5, tol=0.005, n_queries=size[0])
    assert (walk.inverse is not None, walk.tol == 0) == (is_dense, is_exact)
    assert walk.links[0].dtype == (np.float64 if is_exact else np.float32)
