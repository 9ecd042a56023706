import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given

from skbip._random_walk import find_bipartition
from tests import naive
from tests.random_walk.graphs import (
    SMALL_MATRICES,
    build_walk,
    symmetrize_upper_triangle,
)


def assert_components_match(labels, adjacency):
    actual = {frozenset(np.flatnonzero(labels == label)) for label in labels}
    expected = nx.connected_components(nx.from_numpy_array(adjacency))
    assert actual == set(map(frozenset, expected))


@given(SMALL_MATRICES)
def test_from_weights_components_match_networkx(X):
    assert_components_match(
        np.hstack(build_walk(X).components), naive.build_adjacency(X)
    )
    graph = symmetrize_upper_triangle(X).toarray()
    assert_components_match(build_walk(graph, bipartite=False).components[0], graph)


@given(SMALL_MATRICES)
def test_find_bipartition_random_graph_matches_networkx(X):
    for graph in symmetrize_upper_triangle(X), sp.csr_array(naive.build_adjacency(X)):
        is_row = find_bipartition(graph)
        assert (is_row is not None) == nx.is_bipartite(nx.Graph(graph))
        if is_row is not None:
            sources, targets = graph.nonzero()
            assert (is_row[sources] != is_row[targets]).all()


def test_from_weights_overflowing_sum_raises_value_error():
    with pytest.raises(ValueError, match="overflows float64"):
        build_walk(np.full((2, 2), 1e308))
