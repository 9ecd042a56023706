"""The output of both projectors: modes, new rows, duplicates, ties and memory."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from skbip import CorrelationProjector, LeverageProjector
from skbip.datasets import make_bipartite

pytestmark = pytest.mark.filterwarnings("ignore:.*only padding")

X = make_bipartite(120, 90, 2000, random_state=0).data
PROJECTORS = [
    LeverageProjector(5),
    LeverageProjector(5, alpha=0.05),
    LeverageProjector(5, symmetrize="union", n_edges=300),
    LeverageProjector(5, statistic="direct"),
    CorrelationProjector(5),
    CorrelationProjector(5, diffusion=True, symmetrize="mutual"),
]


def assert_identical(a, b):
    assert a.shape == b.shape
    assert (a != b).nnz == 0


@pytest.mark.parametrize("mode", ["similarity", "connectivity", "distance"])
@pytest.mark.parametrize("projector", PROJECTORS, ids=repr)
def test_transform_of_batch_equals_transform_of_each_row(projector, mode):
    projector, rows = clone(projector).set_params(mode=mode), [105, 3, 119, 50, 110]
    assert_identical(projector.fit_transform(X[:100]), projector.transform(X[:100]))
    single_rows = sp.vstack([projector.transform(X[[row]]) for row in rows])
    assert_allclose(
        projector.transform(X[rows]).toarray(), single_rows.toarray(), 1e-12
    )
    assert projector.transform(X).indices.dtype == np.int32


@pytest.mark.parametrize("symmetrize", [None, "union", "mutual"])
@pytest.mark.parametrize("projector", PROJECTORS, ids=repr)
def test_fit_transform_with_duplicate_rows_gives_valid_distances(projector, symmetrize):
    rows = sp.vstack([X[:40], X[[4] * 8 + [9]], sp.csr_array((2, 90))])
    projector = clone(projector).set_params(mode="distance", symmetrize=symmetrize)
    distances = projector.fit_transform(rows)
    assert not distances.data[distances.indptr[:-1]].any()
    assert not distances.diagonal().any()
    assert distances[4, 40] == distances[40, 4] == 0
    if symmetrize:
        assert_array_equal(distances.indices[distances.indptr[:-1]], np.arange(51))
        assert_identical(distances, distances.T)
        similarities = projector.set_params(mode="similarity").fit_transform(rows)
        assert_identical(similarities, similarities.T)


@pytest.mark.parametrize("projector", [PROJECTORS[0], PROJECTORS[4]], ids=repr)
def test_transform_of_duplicate_row_uses_first_copy_as_self(projector):
    rows = sp.vstack([X, X[[7]]])
    projector = clone(projector).set_params(mode="distance").fit(rows)
    assert projector.graph_[[7]].argmax() == 120
    assert projector.graph_[[120]].argmax() == 7
    assert_array_equal(projector.transform(rows[[120]]).indices[:2], [7, 120])


@pytest.mark.parametrize("projector", [LeverageProjector, CorrelationProjector])
def test_fit_transform_without_overlap_pads_every_row(projector):
    with pytest.warns(UserWarning, match="5 of 5"):
        actual = projector(2, mode="distance").fit_transform(np.eye(5))
    assert_array_equal(actual.data.reshape(5, 3), [[0, 1, 1]] * 5)
    assert all(len(set(row)) == 3 for row in actual.indices.reshape(5, 3))


@pytest.mark.parametrize("statistic", ["leverage", "zscore", "significance"])
@pytest.mark.parametrize("constraint", ["none", "strata", "mask"])
def test_fit_with_n_edges_is_symmetric_and_keeps_all_ties(statistic, constraint):
    rng = np.random.default_rng(15)
    links = rng.random((100, 5)) < 0.5
    allowed = links | (rng.random(links.shape) < 0.5)
    options = {
        "statistic": statistic,
        "strata": None if constraint == "none" else [0, 0, 0, 1, 1],
        "solver": "analytic",
    }
    fit_options = {"allowed": allowed if constraint == "mask" else None}
    weights = LeverageProjector(None, **options).fit(links, **fit_options).graph_
    assert_identical(weights, weights.T)
    for n_edges in 1, 40:
        graph = LeverageProjector(n_edges=n_edges, **options).fit(links, **fit_options)
        cutoff = np.sort(weights.data)[-2 * n_edges] * (1 - 1e-10)
        assert_identical(graph.graph_, weights * (weights >= cutoff))


@pytest.mark.parametrize(
    "projector",
    [
        LeverageProjector(n_edges=10**10),
        LeverageProjector(10, n_edges=10**10),
        LeverageProjector(None),
        CorrelationProjector(None),
        CorrelationProjector(10**10),
    ],
    ids=repr,
)
def test_fit_with_huge_graph_raises_memory_error(projector):
    links = np.random.default_rng(0).random((200_000, 12)) < 0.4
    with pytest.raises(MemoryError, match="n_neighbors or n_edges"):
        projector.fit(sp.csr_array(links))


def test_fit_with_huge_n_edges_on_small_input_keeps_every_edge():
    expected = LeverageProjector(None).fit(X).graph_
    assert_identical(LeverageProjector(n_edges=10**10).fit(X).graph_, expected)
