"""Every pair of a few rows, as a heat map."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from skbip._runtime import Array
from skbip._validation import check_count, check_flag, check_option
from skbip.plotting._base import (
    BLACK,
    BLUE,
    LITERAL_TEXT,
    VERMILION,
    Display,
    format_labels,
    get_named_rows,
    symmetrize_graph,
    truncate_label,
)
from skbip.projection import BaseProjector, LeverageProjector

_COLORBAR_LABELS = {
    "zscore": "z-score",
    "leverage": "Leverage",
    "correlation": "Correlation",
}
_MAX_ROWS = 200


@dataclass(eq=False)
class PairHeatmapDisplay(Display):
    """A heat map of the z-score, leverage or correlation of each pair of some rows.

    A dot marks the pairs that are edges of the fitted graph.

    Attributes
    ----------
    rows : ndarray of shape (n_rows,)
        Positions among the fitted rows, in the order drawn.
    labels : list of str
        Their names.
    values : ndarray of shape (n_rows, n_rows)
        The statistic of each pair, with NaN on the diagonal.
    is_edge : boolean ndarray of shape (n_rows, n_rows)
        Whether either row lists the other.
    statistic : str
        The name of the statistic in `values`.

    See Also
    --------
    ProjectionDisplay : The edges alone, as a graph.
    skbip.pair_table : The same pairs as a data frame.

    Examples
    --------
    >>> from skbip import LeverageProjector
    >>> from skbip.datasets import load_southern_women
    >>> from skbip.plotting import PairHeatmapDisplay
    >>> women = load_southern_women()
    >>> projector = LeverageProjector(random_state=0).fit(women.data)
    >>> PairHeatmapDisplay.from_estimator(projector, labels=women.rows).values.shape
    (18, 18)
    """

    rows: Array
    labels: list[str]
    values: Array
    is_edge: Array
    statistic: str = "zscore"
    _figure_size: ClassVar[tuple[float, float]] = (9, 8)

    @classmethod
    def from_estimator(
        cls,
        projector: BaseProjector,
        among: Any = None,
        *,
        labels: ArrayLike | None = None,
        by: str | None = None,
        statistic: str = "auto",
        max_rows: int = 30,
        cluster: bool = True,
        ax: Any = None,
        title: str | None = None,
    ) -> Self:
        """Draw the pairs among some of a fitted projector's rows.

        Parameters
        ----------
        projector : LeverageProjector or CorrelationProjector
            A fitted projector.
        among : array-like of labels or positions, or boolean mask, default=None
            At most 200 rows. By default, those with the greatest total edge weight.
        labels : array-like of shape (n_samples_fit,), Series or dict, default=None
            Names of the rows. By default, the index of the fitted frame, or else
            positions.
        by : {None, "label", "position"}, default=None
            Whether integers in `among` are labels or positions. With None, integers
            that could be either raise an error.
        statistic : {"auto", "zscore", "leverage", "correlation"}, default="auto"
            The statistic that the colors show. A `LeverageProjector` has "zscore", its
            default, and "leverage". A `CorrelationProjector` has "correlation", which
            is the value before any diffusion.
        max_rows : int, default=30
            The number of rows to select if `among` is None.
        cluster : bool, default=True
            Order the rows by hierarchical clustering. False keeps the order of `among`.
        ax, title : matplotlib Axes and str, default=None
            As in `plot`. Without `ax`, a new figure is created.

        Returns
        -------
        display : PairHeatmapDisplay
            The display, with the plotted data, `ax_` and `figure_`.
        """
        axis = get_named_rows(projector, labels)
        has_null_model = isinstance(projector, LeverageProjector)
        statistics = ("zscore", "leverage") if has_null_model else ("correlation",)
        check_option(statistic, "statistic", ("auto", *statistics))
        statistic = statistics[0] if statistic == "auto" else statistic
        check_count(max_rows, "max_rows", 2)
        check_flag(cluster, "cluster")
        graph = symmetrize_graph(projector.graph_)
        if among is None:
            degrees = np.diff(projector.links_.indptr)
            rows = np.lexsort((-degrees, -abs(graph).sum(axis=1)))[:max_rows]
        else:
            rows = axis.resolve_selection(among, "among", by)
            rows = np.array(list(dict.fromkeys(rows)))
        if not 2 <= len(rows) <= _MAX_ROWS:
            raise ValueError(
                f"A heat map takes 2 to {_MAX_ROWS} rows; got {len(rows):,}. Change "
                "among or max_rows."
            )
        pairs = projector.pair_statistics(rows[:, None], rows, by="position")
        values = pairs[statistic]
        if cluster:
            order = _order_by_clustering(values)
            rows, values = rows[order], values[order][:, order]
        np.fill_diagonal(values, np.nan)
        is_edge = graph[rows][:, rows].toarray() != 0
        display = cls(rows, format_labels(axis.names[rows]), values, is_edge, statistic)
        return display.plot(ax, title=title)

    def _draw(self, ax: Any) -> None:
        from matplotlib.colors import LinearSegmentedColormap

        colormap = LinearSegmentedColormap.from_list("", [VERMILION, "white", BLUE])
        # Clip the color scale, or a few outliers would leave all other cells white.
        maximum = np.nanmax(magnitudes := np.abs(self.values))
        limit = np.nanquantile(magnitudes, 0.98, method="higher") or maximum or 1.0
        image = ax.imshow(self.values, colormap, vmin=-limit, vmax=limit)
        ax.set_facecolor("#E4E4E4")  # visible through the NaN of the diagonal
        label = _COLORBAR_LABELS[self.statistic]
        label += " (dots mark edges)" if self.is_edge.any() else ""
        extend = "both" if maximum > limit else "neither"
        ax.figure.colorbar(image, ax=ax, label=label, shrink=0.6, extend=extend)
        n_rows, names = len(self.rows), [truncate_label(x, 32) for x in self.labels]
        ax.scatter(*np.nonzero(self.is_edge), min(240 / n_rows, 16), BLACK, linewidth=0)
        style = {"size": min(9, 420 / n_rows), **LITERAL_TEXT}
        ax.set_xticks(range(n_rows), names, rotation=90, **style)
        ax.set_yticks(range(n_rows), names, **style)
        ax.tick_params(length=0)
        ax.spines[:].set_visible(False)


def _order_by_clustering(values: Array) -> Array:
    """Return the leaf order of average linkage on the rows of a square array."""
    from scipy.cluster.hierarchy import leaves_list, linkage
    from scipy.spatial.distance import pdist

    # Replace the diagonal by the row's maximum, so that it does not dominate.
    profiles = np.where(np.eye(len(values), dtype=bool), 0, values)
    np.fill_diagonal(profiles, profiles.max(axis=1))
    return leaves_list(linkage(pdist(profiles), "average", optimal_ordering=True))
