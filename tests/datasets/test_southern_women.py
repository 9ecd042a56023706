import networkx as nx
import numpy as np

from skbip.datasets import load_southern_women


def test_load_southern_women_equals_networkx():
    women, graph = load_southern_women(), nx.davis_southern_women_graph()
    expected = nx.bipartite.biadjacency_matrix(
        graph, list(women.rows), list(women.columns)
    )
    assert women.rows.tolist() == graph.graph["top"]
    assert np.array_equal(women.data.toarray(), expected.toarray())
