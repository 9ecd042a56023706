import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError

from skbip import LeverageProjector, edge_table, to_networkx
from skbip.datasets import load_southern_women

WOMEN = load_southern_women()


def fit_projector(**params):
    return LeverageProjector(3, solver="analytic", **params).fit(WOMEN.data)


@pytest.mark.parametrize("symmetrize", [None, "mutual"])
def test_to_networkx_returns_labels_and_statistics(symmetrize):
    import networkx as nx

    projector = fit_projector(symmetrize=symmetrize)
    graph = to_networkx(projector, WOMEN.rows)
    assert graph.is_directed() == (symmetrize is None)
    assert list(graph) == list(WOMEN.rows)
    assert_allclose(nx.to_numpy_array(graph), projector.graph_.toarray())
    counts = (WOMEN.data @ WOMEN.data.T).multiply(projector.graph_ > 0)
    assert_allclose(nx.to_numpy_array(graph, weight="count"), counts.toarray())
    assert nx.parse_graphml("".join(nx.generate_graphml(graph))).size() == graph.size()


@pytest.mark.parametrize("backend", ["pandas", "polars"])
def test_edge_table_sorts_by_descending_weight(backend):
    edges = edge_table(fit_projector(), WOMEN.rows, backend=backend)
    assert type(edges).__module__.startswith(backend)
    assert list(edges["weight"]) == sorted(fit_projector().graph_.data, reverse=True)
    assert edges["source"][0] == "Katherina Rogers"


@pytest.mark.parametrize(
    "labels",
    [
        [(i, "é") for i in range(18)],
        [*range(17), "0"],
        pd.Series(WOMEN.rows),
    ],
)
def test_exports_preserve_label_types(labels):
    assert list(to_networkx(fit_projector(), labels)) == list(labels)
    assert edge_table(fit_projector(), labels).source[0] == list(labels)[11]


def test_exports_with_invalid_arguments_raise():
    with pytest.raises(ValueError, match="18 labels"):
        edge_table(fit_projector(), WOMEN.columns)
    with pytest.raises(ValueError, match="repeats"):
        to_networkx(fit_projector(), ["a"] * 18)
    with pytest.raises(NotFittedError):
        edge_table(LeverageProjector())
    with pytest.raises(TypeError, match="LeverageProjector"):
        edge_table(fit_projector().graph_)


@pytest.mark.parametrize(
    "values",
    [
        [None, *"a" * 17],
        [float("nan"), *[1.5] * 17],
        pd.array([None, *range(17)], "Int64"),
        pd.Categorical([None, *"a" * 17]),
    ],
    ids=["None", "NaN", "NA", "category"],
)
def test_to_networkx_omits_missing_attribute(values):
    import networkx as nx

    graph = to_networkx(fit_projector(), node_attributes=pd.DataFrame({"x": values}))
    assert ["x" in graph.nodes[node] for node in graph] == [False] + [True] * 17
    assert len(nx.parse_graphml("".join(nx.generate_graphml(graph)))) == 18
    assert "attvalue" in "".join(nx.generate_gexf(graph))
