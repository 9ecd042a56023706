from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from skbip import LeverageProjector, TangentRanker, TangentRecommender
from skbip.datasets import load_southern_women, make_bipartite
from tests import naive


def join_cliques(*cliques):
    n_nodes = max(map(max, cliques)) + 1
    A = np.zeros((n_nodes, n_nodes))
    for clique in cliques:
        for a, b in combinations(clique, 2):
            A[a, b] = A[b, a] = 1
    return A


#: The left of Figure 5, with the paper's numbers: node 5 joins two groups.
TWO_GROUPS = join_cliques([1, 2, 3, 4], [6, 7, 8, 9], [3, 5], [4, 5], [5, 6], [5, 7])


def test_rank_two_groups_matches_figure_5_left():
    model = TangentRanker().fit(TWO_GROUPS)
    assert model.bridging_.argmax() == 5
    assert model.rank([1], 2).items.tolist() == [[3, 4]]
    plain = TangentRanker(bridging=0).fit(TWO_GROUPS)
    assert plain.rank([1], 3).items.tolist() == [[2, 3, 4]]


@pytest.mark.parametrize(("larger", "smaller"), [(3, 7), (7, 3)])
def test_rank_figure_5_right_prefers_bridge_to_larger_group(larger, smaller):
    groups = range(4), range(4, 8)
    A = join_cliques(*groups, range(8, 14), range(14, 17), [larger, 8], [smaller, 14])
    assert TangentRanker().fit(A).rank([0, 4], 2).items.tolist() == [[larger, smaller]]


def test_decision_function_with_self_loops_matches_naive_reference():
    weights = np.random.default_rng(0).random((10, 10))
    A = TWO_GROUPS * (weights + weights.T)
    model = TangentRanker(damping=0.7, bridging=2).fit(A + 5 * np.eye(10))
    queries = [[1], [2, 8, 9]]
    masks = [np.isin(np.arange(10), query) for query in queries]
    expected = [naive.compute_tangent(A, query, 0.7, 2) for query in queries]
    assert_allclose(model.decision_function(masks), expected)


def test_decision_function_bipartite_graph_matches_recommender():
    X = load_southern_women().data
    ranker = TangentRanker().fit(sp.csr_array(naive.build_adjacency(X)))
    scores = ranker.decision_function(np.eye(18, 32))[:, 18:]
    assert_allclose(scores, TangentRecommender().fit(X).decision_function(X))


def test_rank_exclude_neighbors_omits_linked_nodes():
    lists = TangentRanker().fit(TWO_GROUPS).rank([[1], [0]], 3, exclude_neighbors=True)
    assert lists.items.tolist() == [[5, 6, 7], [None, None, None]]


def test_fit_large_bipartite_graph_matches_recommender_bridging():
    X = make_bipartite(600, 1500, 6000, random_state=0).data
    ranker = TangentRanker().fit(sp.block_array([[None, X], [X.T, None]], format="csr"))
    expected = [TangentRecommender().fit(side).bridging_ for side in (X.T, X)]
    assert_allclose(ranker.bridging_, np.hstack(expected), rtol=1e-6)


@pytest.mark.parametrize("labels", [list("abcdefghij"), range(10), range(1, 11)])
def test_fit_dataframe_with_permuted_rows_aligns_by_label(labels):
    frame = pd.DataFrame(TWO_GROUPS, labels, labels)
    expected = TangentRanker().fit(TWO_GROUPS).bridging_
    assert_allclose(TangentRanker().fit(frame.iloc[::-1]).bridging_, expected)


def test_fit_default_index_with_permuted_integer_columns_raises_value_error():
    with pytest.raises(ValueError, match="positions or the labels"):
        TangentRanker().fit(pd.DataFrame(TWO_GROUPS).iloc[:, ::-1])


def test_fit_directed_or_rectangular_graph_raises_value_error():
    X = load_southern_women().data
    with pytest.raises(ValueError, match="TangentRecommender"):
        TangentRanker().fit(X)
    projector = LeverageProjector(3, solver="analytic")
    with pytest.raises(ValueError, match="symmetrize"):
        TangentRanker().fit(projector.fit(X).graph_)
    graph = projector.set_params(symmetrize="union").fit(X).graph_
    linked = np.diff(graph.indptr) > 1
    assert_array_equal(TangentRanker().fit(graph).bridging_ > 0, linked)
