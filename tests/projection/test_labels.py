"""Labels travel from the fitted frame to every export, and are matched by label."""

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

import skbip
from skbip import LeverageProjector, edge_table, pair_table, to_networkx
from skbip.datasets import load_southern_women, make_bipartite

WOMEN = load_southern_women()
FRAME = pd.DataFrame(WOMEN.data.toarray(), WOMEN.rows, WOMEN.columns)
SIGNED = LeverageProjector(
    alpha=0.1, correction=None, alternative="two-sided", solver="analytic"
)
MODELS = [LeverageProjector(solver="analytic"), skbip.DirectRecommender()]


def query_model(model, X):
    return model.transform(X) if hasattr(model, "transform") else model.recommend(X)


def test_exports_after_fit_on_frame_use_its_index():
    projector, names = clone(SIGNED).fit(FRAME), WOMEN.rows
    unlabelled = clone(SIGNED).fit(WOMEN.data)
    assert edge_table(projector).equals(edge_table(unlabelled, names))
    assert list(to_networkx(projector)) == list(names)
    assert projector.pair_statistics(names[11], names[12]).count == 6
    assert set(pair_table(projector, names[:3]).source) == set(names[:2])


def test_exports_align_node_attributes_and_filter_by_sign():
    projector = clone(SIGNED).fit(FRAME)
    initials = pd.DataFrame({"initial": FRAME.index.str[0]}, FRAME.index).iloc[::-1]
    edges = edge_table(projector, node_attributes=initials)
    assert list(edges.source_initial) == list(edges.source.str[0])
    assert_array_equal(edges.sign, np.sign(edges.weight))
    graph = to_networkx(projector, sign="positive", node_attributes=initials)
    assert 0 < graph.number_of_edges() == np.sum(edges.sign > 0) < len(edges)
    assert all(name[0] == initial for name, initial in graph.nodes(data="initial"))


def test_pair_statistics_with_ambiguous_integers_raises_value_error():
    projector = clone(SIGNED).fit(FRAME.set_axis(np.arange(18)[::-1]))
    with pytest.raises(ValueError, match=r"label.*position|position.*label"):
        projector.pair_statistics(11, 12)
    assert projector.pair_statistics(11, 12, by="position").count == 6
    assert projector.pair_statistics(6, 5, by="label").count == 6


def test_to_networkx_with_date_labels_keeps_dates():
    days = np.arange("2020-01-01", "2020-01-19", dtype="datetime64[D]").astype("M8[ns]")
    graph = to_networkx(clone(SIGNED).fit(WOMEN.data), days)
    assert pd.Timestamp(next(iter(graph))) == pd.Timestamp("2020-01-01")
    assert not isinstance(next(iter(graph)), int)


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_query_with_reordered_integer_columns_raises_value_error(model):
    frame = FRAME.set_axis(np.arange(14) + 100, axis=1)
    with pytest.raises(ValueError, match="order"):
        query_model(clone(model).fit(frame), frame.iloc[:, ::-1])


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize(
    ("X", "message"),
    [
        (FRAME.assign(member=np.arange(1000, 1018)), "'member'"),
        (pl.DataFrame({"name": ["a", "b"], "x": [1, 0], "y": [1, 1]}), "'name'"),
        (nx.complete_bipartite_graph(3, 3), "biadjacency_matrix"),
    ],
    ids=["id column", "text column", "graph"],
)
def test_fit_with_non_matrix_input_names_cause(model, X, message):
    with pytest.raises((ValueError, TypeError), match=message):
        clone(model).fit(X)


def test_transform_with_perturbed_rounding_keeps_edges(monkeypatch):
    X = make_bipartite(900, 60, 4000, random_state=0).data
    projector = LeverageProjector(statistic="significance", symmetrize="mutual")
    before = projector.fit(X[:600]).transform(X[600:])
    null = type(projector._projection_.null)
    exact = null.compute_log_tail
    monkeypatch.setattr(
        null, "compute_log_tail", lambda *pair: exact(*pair) * (1 - 1e-11)
    )
    after = projector.transform(X[600:])
    assert before.sum() != after.sum()
    assert_array_equal(before.toarray() > 0, after.toarray() > 0)


def test_labels_argument_replaces_missing_index():
    projector, names = clone(SIGNED).fit(WOMEN.data), WOMEN.rows
    assert projector.pair_statistics(names[11], names[12], labels=names).count == 6
    table = pl.DataFrame({"age": range(18), "name": list(names)})[::-1]
    graph = to_networkx(projector, names, node_attributes=table)
    assert [age for _, age in graph.nodes(data="age")] == list(range(18))
