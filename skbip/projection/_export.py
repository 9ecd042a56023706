"""A fitted graph as a table, or as a networkx graph."""

from typing import Any

import narwhals as nw
import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from skbip._kernels import (
    count_per_row,
    expand_row_indices,
    factorize_integers,
)
from skbip._runtime import Array
from skbip._validation import NamedAxis, as_objects, check_option, is_missing
from skbip.projection._base import BaseProjector, check_pair_memory, get_projection
from skbip.projection._output import Columns

SIGNS = (None, "positive", "negative")
_BACKENDS = ("pandas", "polars", "pyarrow")


def edge_table(
    projector: BaseProjector,
    labels: ArrayLike | None = None,
    *,
    sign: str | None = None,
    node_attributes: Any = None,
    backend: str = "pandas",
) -> Any:
    """Return a data frame with one row for each edge, strongest first.

    A graph that is symmetric by construction (`symmetrize`, or no cap on the lists) has
    each pair once. Otherwise `target` is on the list of `source`.

    Parameters
    ----------
    projector : LeverageProjector or CorrelationProjector
        A fitted projector.
    labels : array-like of shape (n_samples_fit,), Series or dict, default=None
        Names of the rows. By default, the index of the fitted frame, or else positions.
    sign : {None, "positive", "negative"}, default=None
        Keep only the edges of this sign.
    node_attributes : DataFrame or dict, default=None
        Named columns with a value for each row, matched by the index, or else by a
        column that holds the rows' names, or else by position.
        A column `party` becomes `source_party` and `target_party`.
    backend : {"pandas", "polars", "pyarrow"}, default="pandas"
        The library of the frame.

    Returns
    -------
    DataFrame
        The columns are `source`, `target`, `weight`, everything that `pair_statistics`
        returns, and `sign` (1 or -1). A `LeverageProjector` adds `adjusted_pvalue`, by
        its `correction`. If its fit had no `alpha`, all pairs are tested now, which
        ``correction=None`` skips.

    See Also
    --------
    pair_table : The same columns for every pair of some rows, edge or not.
    to_networkx : The same edges as a graph.

    Examples
    --------
    >>> from skbip import LeverageProjector, edge_table
    >>> from skbip.datasets import load_southern_women
    >>> women = load_southern_women()
    >>> projector = LeverageProjector(n_edges=1, solver="analytic")
    >>> edges = edge_table(projector.fit(women.data), women.rows)
    >>> edges[["source", "target", "count"]]
                 source           target  count
    0  Katherina Rogers  Sylvia Avondale      6
    """
    check_option(backend, "backend", _BACKENDS)
    rows = NamedAxis.from_names(get_projection(projector).rows, labels)
    attributes = rows.align_columns(node_attributes, "node_attributes")
    columns = _get_edge_columns(projector, sign)
    return _build_frame(columns, rows.names, attributes, backend)


def pair_table(
    projector: BaseProjector,
    among: Any = None,
    *,
    labels: ArrayLike | None = None,
    by: str | None = None,
    backend: str = "pandas",
) -> Any:
    """Return a data frame with every pair among some rows, edge or not.

    The p-values are adjusted over just these pairs. So choose the rows before you look
    at their counts, by what you already know or by their degrees.

    Parameters
    ----------
    projector : LeverageProjector or CorrelationProjector
        A fitted projector. Its statistics still depend on all fitted rows.
    among : array-like of labels or positions, or boolean mask, default=None
        The rows. By default, all that have at least `min_degree` links.
    labels : array-like of shape (n_samples_fit,), Series or dict, default=None
        Names of the rows, by which `among` may choose if the fit had no index.
    by : {None, "label", "position"}, default=None
        How to read integers in `among` when the row labels are integers too. With None,
        an ambiguous integer raises an error.
    backend : {"pandas", "polars", "pyarrow"}, default="pandas"
        The library of the frame.

    Returns
    -------
    DataFrame
        The columns of `edge_table`, with the smallest p-value or the highest
        correlation first. `weight` is 0 for a pair that is no edge, and `sign` is that
        of the leverage or the correlation.

    See Also
    --------
    edge_table : Only the edges, adjusted over all pairs.
    LeverageProjector.pair_statistics : Any pairs, without adjustment.

    Examples
    --------
    >>> from skbip import LeverageProjector, pair_table
    >>> from skbip.datasets import load_southern_women
    >>> projector = LeverageProjector(solver="analytic").fit(load_southern_women().data)
    >>> pair_table(projector, among=[0, 11, 12])[["source", "target", "count"]]
       source  target  count
    0      11      12      6
    1       0      11      2
    2       0      12      2
    """
    check_option(backend, "backend", _BACKENDS)
    projection = get_projection(projector)
    axis = NamedAxis.from_names(projection.rows, labels)
    if among is None:
        min_degree = getattr(projection.settings, "min_degree", 0)
        rows = np.flatnonzero(count_per_row(projection.links) >= min_degree)
    else:
        rows = np.unique(axis.resolve_selection(among, "among", by))
    check_pair_memory(len(rows) * (len(rows) - 1), "Select fewer rows with `among`.")
    sources, targets = (rows[indices] for indices in np.triu_indices(len(rows), 1))
    statistics, signed, sort_keys = projector._describe_family(rows, sources, targets)
    weights, graph = np.zeros(len(sources)), projector.graph_
    if len(sources):
        forward, backward = graph[sources, targets], graph[targets, sources]
        weights = np.where(np.abs(forward) >= np.abs(backward), forward, backward)
    columns = {"source": sources, "target": targets, "weight": weights, **statistics}
    columns["sign"], order = (
        np.sign(signed).astype(np.int64),
        _argsort_stable(sort_keys),
    )
    columns = {name: values[order] for name, values in columns.items()}
    return _build_frame(columns, axis.names, {}, backend)


def to_networkx(
    projector: BaseProjector,
    labels: ArrayLike | None = None,
    *,
    sign: str | None = None,
    node_attributes: Any = None,
) -> Any:
    """Return the fitted graph with every row as a node, and statistics on the edges.

    Parameters
    ----------
    projector : LeverageProjector or CorrelationProjector
        A fitted projector.
    labels : array-like of shape (n_samples_fit,), Series or dict, default=None
        Distinct names of the nodes. By default, the index of the fitted frame, or else
        positions.
    sign : {None, "positive", "negative"}, default=None
        Keep only the edges of this sign. Community detection, such as Louvain's,
        assumes positive weights, so pass "positive" for it.
    node_attributes : DataFrame or dict, default=None
        Named columns with a value for each row, matched by the index, or else by a
        column that holds the rows' names, or else by position. A node whose value is
        missing does not get that attribute.

    Returns
    -------
    networkx.Graph or networkx.DiGraph
        Directed unless the graph is symmetric by construction. Edge attributes are the
        columns of `edge_table`.

    See Also
    --------
    edge_table : The same edges as a data frame.
    skbip.plotting.ProjectionDisplay : Draw the graph.

    Examples
    --------
    >>> from skbip import LeverageProjector, to_networkx
    >>> from skbip.datasets import load_southern_women
    >>> women = load_southern_women()
    >>> projector = LeverageProjector(2, symmetrize="union", random_state=0)
    >>> graph = to_networkx(projector.fit(women.data), women.rows)
    >>> graph["Katherina Rogers"]["Sylvia Avondale"]["count"]
    6
    """
    import networkx as nx

    projection = get_projection(projector)
    rows = NamedAxis.from_names(projection.rows, labels)
    graph = nx.Graph() if projection.settings.is_symmetric else nx.DiGraph()
    for name in (names := as_objects(rows.names)):
        if name in graph:
            raise ValueError(
                f"The label {name!r} repeats, and would merge two nodes. Pass "
                "distinct labels."
            )
        graph.add_node(name)
    for key, values in rows.align_columns(node_attributes, "node_attributes").items():
        present = np.flatnonzero(~is_missing(values))
        for row, value in zip(present, as_objects(values[present]), strict=True):
            graph.nodes[names[row]][key] = value
    columns = _get_edge_columns(projector, sign)
    keys, records = (
        list(columns)[2:],
        zip(*map(as_objects, columns.values()), strict=True),
    )
    graph.add_edges_from(
        (names[source], names[target], dict(zip(keys, values, strict=True)))
        for source, target, *values in records
    )
    return graph


def _get_edge_columns(projector: BaseProjector, sign: str | None) -> Columns:
    check_option(sign, "sign", SIGNS)
    graph, hint = (
        projector.graph_,
        "Keep fewer edges, or call pair_statistics in batches.",
    )
    check_pair_memory(graph.nnz, hint)
    sources, is_kept = expand_row_indices(graph), np.ones(graph.nnz, bool)
    if projector._projection_.settings.is_symmetric:
        is_kept &= sources < graph.indices
    if sign is not None:
        is_kept &= (graph.data > 0) == (sign == "positive")
    kept = np.flatnonzero(is_kept)
    cells = sources.take(kept), graph.indices.take(kept)
    edges = sp.coo_array((graph.data.take(kept), cells), graph.shape)
    order = _argsort_stable(-np.abs(edges.data))
    weights = edges.data.take(order)
    return {
        "source": edges.row.take(order),
        "target": edges.col.take(order),
        "weight": weights,
        **projector._describe_edges(edges, order),
        "sign": np.sign(weights).astype(np.int64),
    }


def _argsort_stable(values: Array) -> Array:
    """Sort (rank, index) packed in one int64, which is faster than a stable sort."""
    codes, distinct = factorize_integers((values + 0.0).view(np.int64))
    ranks = np.empty(len(distinct), np.int64)
    ranks[np.argsort(distinct.view(np.float64))] = np.arange(len(distinct)) << 32
    return np.sort(ranks[codes] | np.arange(len(codes))) & (2**32 - 1)


def _build_frame(
    columns: Columns, names: Array, attributes: dict[Any, Array], backend: Any
) -> Any:
    """Replace the row positions by `names`, and add the `attributes` of both ends."""
    by_suffix = {"": names} | {f"_{key}": values for key, values in attributes.items()}
    is_pandas, labelled = backend == "pandas", {}
    for suffix, values in by_suffix.items():
        needs_list = values.dtype == object and not is_pandas
        series = nw.new_series(
            "", values.tolist() if needs_list else values, backend=backend
        )
        for end in "source", "target":
            column = series[columns[end]].to_native()
            labelled[end + suffix] = column.array if is_pandas else column
    if is_pandas:  # narwhals would copy every column
        import pandas as pd

        return pd.DataFrame(columns | labelled, copy=False)
    return nw.from_dict(columns | labelled, backend=backend).to_native()
