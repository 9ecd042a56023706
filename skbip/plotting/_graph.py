"""A node-link diagram of a projected graph."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain, product, repeat
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from skbip._runtime import Array, RandomStateLike
from skbip._validation import (
    NamedAxis,
    as_objects,
    check_count,
    check_option,
    draw_seed,
    get_column_names,
    is_frame,
)
from skbip.plotting._base import (
    GREY,
    PALETTE,
    VERMILION,
    Display,
    add_legend,
    format_labels,
    get_named_rows,
    label_points,
    symmetrize_graph,
    truncate_label,
)
from skbip.plotting._layout import compute_layout, detect_communities
from skbip.projection import SIGNS, BaseProjector

_NODE_STYLES = list(product("os^D", PALETTE))
_MAX_LEGEND_ENTRIES = 10


@dataclass(eq=False)
class ProjectionDisplay(Display):
    """A projected graph, colored by community. Negative edges are dashed.

    Attributes
    ----------
    graph : csr_array of shape (n_nodes, n_nodes)
        The symmetric weights among the nodes drawn.
    nodes : ndarray of shape (n_nodes,)
        Their positions among the fitted rows.
    positions : ndarray of shape (n_nodes, 2)
        Their coordinates.
    labels, communities : list of str
        The name and the community of each node.
    n_left_out : int
        The number of rows that are not drawn.
    max_labels : int
        The maximum number of node labels.
    colors : list or None
        The color of each node, if any were given.

    See Also
    --------
    PairHeatmapDisplay : Every pair of a few rows, which suits dense graphs.
    skbip.to_networkx : Export the graph for another drawing program.

    Examples
    --------
    >>> from skbip import LeverageProjector
    >>> from skbip.datasets import load_southern_women
    >>> from skbip.plotting import ProjectionDisplay
    >>> women = load_southern_women()
    >>> projector = LeverageProjector(4, random_state=0).fit(women.data)
    >>> len(ProjectionDisplay.from_estimator(projector, women.rows).nodes)
    18
    """

    graph: sp.csr_array
    nodes: Array
    positions: Array
    labels: list[str]
    communities: list[str]
    n_left_out: int = 0
    max_labels: int = 60
    colors: list[Any] | None = None
    _figure_size: ClassVar[tuple[float, float]] = (9, 7)

    @classmethod
    def from_estimator(
        cls,
        projector: BaseProjector,
        labels: ArrayLike | None = None,
        *,
        communities: Any = None,
        colors: Any = None,
        positions: Any = None,
        sign: str | None = None,
        max_nodes: int = 400,
        max_labels: int = 60,
        random_state: RandomStateLike = 0,
        ax: Any = None,
        title: str | None = None,
    ) -> Self:
        """Lay out and draw a fitted projector's graph.

        Parameters
        ----------
        projector : LeverageProjector or CorrelationProjector
            A fitted projector.
        labels : array-like of shape (n_samples_fit,), Series or dict, default=None
            Names of the rows. By default, the index of the fitted frame, or else
            positions.
        communities : array-like of shape (n_samples_fit,), Series or dict, default=None
            The group of each row. By default, the Louvain communities of the positive
            edges, each named after its member of greatest total edge weight.
        colors : dict, Series or array-like, default=None
            A dict with a color for each of `communities`, or a color for each row.
        positions : array-like of shape (n_samples_fit, 2), DataFrame or dict, \
                default=None
            The coordinates of each row, for example from a networkx layout.
        sign : {None, "positive", "negative"}, default=None
            Draw only the edges of this sign.
        max_nodes : int, default=400
            Draw only the rows with the greatest total edge weight. Rows without an edge
            are never drawn; a note counts those left out.
        max_labels : int, default=60
            Label at most this many nodes, by descending total edge weight. A label that
            would overlap another is omitted.
        random_state : int, RandomState, Generator or None, default=0
            Seeds the layout and the communities.
        ax, title : matplotlib Axes and str, default=None
            As in `plot`. Without `ax`, a new figure is created.

        Returns
        -------
        display : ProjectionDisplay
            The display, with the plotted data, `ax_` and `figure_`.
        """
        rows, seed = get_named_rows(projector, labels), draw_seed(random_state)
        check_option(sign, "sign", SIGNS)
        check_count(max_nodes, "max_nodes")
        check_count(max_labels, "max_labels", 0)
        graph = symmetrize_graph(projector.graph_)
        if sign is not None:
            is_selected = graph > 0 if sign == "positive" else graph < 0
            graph = graph.multiply(is_selected).tocsr()
        nodes = np.argsort(-abs(graph).sum(axis=1), kind="stable")[:max_nodes]
        nodes = nodes[np.diff(graph[nodes][:, nodes].indptr) > 0]
        graph, names = graph[nodes][:, nodes], format_labels(rows.names[nodes])

        if communities is not None:
            communities = rows.align_values(communities, "communities")[nodes]
            groups = format_labels(communities)
        elif colors is None:
            groups = _name_communities(graph, names, seed)
        else:
            groups = [""] * len(nodes)
        if positions is None:
            points = compute_layout(graph, seed)
        else:
            points = _read_positions(positions, rows, nodes)
        if colors is not None:
            colors = _read_colors(colors, rows, nodes, communities)
        n_omitted = projector.n_samples_fit_ - len(nodes)
        display = cls(
            graph, nodes, points, names, groups, n_omitted, max_labels, colors
        )
        return display.plot(ax, title=title)

    def _draw(self, ax: Any) -> None:
        ax.set_axis_off()
        if self.n_left_out:
            n_rows = self.n_left_out + len(self.nodes)
            note = f"Not drawn: {self.n_left_out:,} of {n_rows:,} rows"
            ax.text(0, -0.01, note, transform=ax.transAxes, va="top", fontsize=8)
        if not self.graph.nnz:
            ax.text(0.5, 0.5, "No edges", transform=ax.transAxes, ha="center")
            return
        if entries := self._draw_nodes(ax) + self._draw_edges(ax):
            add_legend(ax, entries, loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)
        ax.margins(0.1, 0.05)
        points = self.positions
        label_points(ax, points[: self.max_labels], self.labels, obstacles=points)

    def _draw_edges(self, ax: Any) -> list[tuple[Any, str]]:
        """Draw the edges, negative ones underneath, and return legend entries."""
        from matplotlib.collections import LineCollection

        edges = sp.triu(self.graph, format="coo")
        segments = self.positions[np.column_stack([edges.row, edges.col])]
        widths = 0.3 + 1.7 * np.abs(edges.data) / np.abs(edges.data).max()
        is_negative, entries = edges.data < 0, []
        # Bound the total opacity of negative edges, or they would hide the others.
        negative_alpha = np.clip(40 / max(is_negative.sum(), 1), 0.04, 0.7)
        for mask, color, style, alpha, text in (
            (
                is_negative,
                VERMILION,
                "--",
                negative_alpha,
                "Fewer shared than expected",
            ),
            (~is_negative, "#808080", "-", 0.45, "More shared than expected"),
        ):
            if mask.any():
                lines = LineCollection(list(segments[mask]), colors=color, ls=style)
                lines.set(linewidth=widths[mask], alpha=alpha, zorder=0.5)
                ax.add_collection(lines)
                entries.append((ax.plot([], [], style, color=color)[0], text))
        return entries[::-1] if is_negative.any() else []

    def _draw_nodes(self, ax: Any) -> list[tuple[Any, str]]:
        """Draw the nodes, and return legend entries for the largest communities."""
        communities, entries = np.array(self.communities, object), []
        size = np.clip(6000 / len(communities), 20, 70)
        styles = chain(_NODE_STYLES, repeat(("o", GREY)))
        for name, _ in Counter(self.communities).most_common():
            nodes = np.flatnonzero(communities == name)
            marker, color = next(styles)
            colors = color if self.colors is None else [self.colors[i] for i in nodes]
            style = {"marker": marker, "edgecolor": "white", "linewidth": 0.5}
            handle = ax.scatter(*self.positions[nodes].T, size, color=colors, **style)
            entries.append((handle, name))
        if len(entries) > _MAX_LEGEND_ENTRIES:
            n_listed = _MAX_LEGEND_ENTRIES - 1
            text = f"{len(entries) - n_listed} smaller groups"
            entries[n_listed:] = [(ax.scatter([], [], 0), text)]
        return entries if len(entries) > 1 else []


def _name_communities(graph: sp.csr_array, names: list[str], seed: int) -> list[str]:
    """Return the name of each node's community, which is taken from its first node."""
    labels = detect_communities(graph, seed)
    _, first_nodes, sizes = np.unique(labels, return_index=True, return_counts=True)
    titles = [
        f"{number}. {truncate_label(names[node], 26)} and {size - 1} more"
        if size > 1
        else "No positive edge"
        for number, (node, size) in enumerate(zip(first_nodes, sizes, strict=True), 1)
    ]
    return [titles[label] for label in labels]


def _read_positions(positions: Any, rows: NamedAxis, nodes: Array) -> Array:
    if is_frame(positions):
        columns = [positions[name] for name in get_column_names(positions)]
        points = np.column_stack([rows.align_values(x, "positions") for x in columns])
    else:
        positions = list(positions) if isinstance(positions, np.ndarray) else positions
        points = np.array(list(rows.align_values(positions, "positions")))
    if points.shape[1:] != (2,) or not np.isfinite(points[nodes].astype(float)).all():
        raise ValueError(
            "positions must hold two finite numbers for each row; got values of shape "
            f"{points.shape}, or NaN or infinity."
        )
    return points[nodes].astype(float)


def _read_colors(
    colors: Any, rows: NamedAxis, nodes: Array, communities: Array | None
) -> list[Any]:
    if communities is None or not isinstance(colors, Mapping):
        colors = list(colors) if isinstance(colors, np.ndarray) else colors
        return list(rows.align_values(colors, "colors")[nodes])
    keys = as_objects(communities)
    if missing := [key for key in keys if key not in colors]:
        raise ValueError(f"colors has no color for the community {missing[0]!r}.")
    return [colors[key] for key in keys]
