"""The effect of TANGENT's bridging score on one user's list."""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from skbip._runtime import Array
from skbip._validation import Axis, NamedAxis, as_row, check_count, check_matrix
from skbip.plotting._base import (
    BLACK,
    BLUE,
    GREY,
    LEGEND_BELOW,
    LITERAL_TEXT,
    VERMILION,
    Display,
    format_labels,
    label_points,
    truncate_label,
    update_layout,
)
from skbip.recommenders import ModelAdapter, TangentRecommender
from skbip.tables import TableRecommender

_MIN_CONNECTOR_FRACTION = 0.2  # of the width, for the lines between the two lists


@dataclass(eq=False)
class _QueryDisplay(Display):
    items: Array
    labels: list[str]
    relevance: Array
    bridging: Array
    relevance_rank: Array
    rank: Array
    k: int

    @classmethod
    def from_estimator(
        cls,
        recommender: Any,
        x: Any,
        labels: ArrayLike | None = None,
        *,
        k: int = 10,
        ax: Any = None,
        title: str | None = None,
    ) -> Self:
        """Draw the unseen items that one user's walk reaches.

        Parameters
        ----------
        recommender : TangentRecommender or TableRecommender
            A fitted `TangentRecommender`. It may be the last step of a Pipeline, the
            best estimator of a search, or the model of a `TableRecommender`.
        x : array-like or sparse matrix of shape (n_items,) or (1, n_items)
            The user's row. For a `TableRecommender`, the user's id, or a frame of a
            visitor's interactions.
        labels : array-like of shape (n_items,), Series or dict, default=None
            Names of the items. By default, their ids or column names, or else
            positions.
        k : int, default=10
            The length of the list.
        ax, title : matplotlib Axes and str, default=None
            As in `plot`. Without `ax`, a new figure is created.

        Returns
        -------
        display : Display
            The display, with the plotted data, `ax_` and `figure_`.
        """
        check_count(k, "k")
        outer = ModelAdapter.from_estimator(recommender).final
        if isinstance(outer, TableRecommender):
            recommender = outer.recommender_
            seen = outer.user_row(x, dislikes=True)
            x = outer.user_row(x)
            columns = Axis.from_labels(outer.items_, "items")
        else:
            x = as_row(x)
            seen = check_matrix(x)
            columns = Axis.from_columns(x, seen.shape[1], "items")
        adapter = ModelAdapter.from_estimator(recommender)
        if not isinstance(model := adapter.final, TangentRecommender):
            raise TypeError(
                "This plot shows the two factors of a TangentRecommender; got "
                f"{type(model).__name__}."
            )
        if seen.shape[0] != 1:
            raise ValueError(f"x must be one user's row; got {seen.shape[0]} rows.")
        query = adapter.transform(x)
        if columns.labels is None and not isinstance(outer, TableRecommender):
            labels_in_fit = model.recommend(query, 1).item_labels
            columns = Axis(columns.size, "items", labels_in_fit)
        relevance = model.relevance(query)[0]
        relevance[seen.indices] = 0
        scores, items = relevance * model.item_weights_, np.flatnonzero(relevance > 0)
        if not scores.any():
            raise ValueError("There is nothing to recommend for x: all scores are 0.")
        names = format_labels(NamedAxis.from_names(columns, labels).names[items])
        order = np.argsort([-relevance[items], -scores[items]], kind="stable")
        relevance_rank, rank = np.argsort(order) + 1
        factors = relevance[items], model.bridging_[items]
        k = min(k, int(np.count_nonzero(scores[items])))
        display = cls(items, names, *factors, relevance_rank, rank, k)
        return display.plot(ax, title=title)


class RelevanceBridgingDisplay(_QueryDisplay):
    """Each item's relevance to one user against its bridging score.

    Items with a bridging score of 0 are omitted, as the axis is logarithmic.

    Attributes
    ----------
    items, labels, relevance, bridging
        One entry for each unseen item that the walk reaches.
    relevance_rank, rank : ndarray
        Its rank, from 1, by relevance alone and by the model's score.
    k : int
        The length of the lists.

    See Also
    --------
    RankShiftDisplay : The two lists side by side.

    Examples
    --------
    >>> from skbip import TangentRecommender
    >>> from skbip.datasets import make_bipartite
    >>> from skbip.plotting import RelevanceBridgingDisplay
    >>> X = make_bipartite(200, 80, random_state=0).data
    >>> model = TangentRecommender().fit(X)
    >>> RelevanceBridgingDisplay.from_estimator(model, X[[0]], k=5).k
    5
    """

    _figure_size: ClassVar[tuple[float, float]] = (8, 5.5)

    def _draw(self, ax: Any) -> None:
        points = np.column_stack([self.relevance, self.bridging])
        is_recommended, is_relevant = self.rank <= self.k, self.relevance_rank <= self.k
        # Omit the tail of relevance, which would compress the lists into a corner.
        is_drawn = (self.relevance_rank <= 30 * self.k) | is_recommended
        is_drawn &= self.bridging > 0
        is_displaced = is_relevant & ~is_recommended
        for mask, label, color, marker, size in (
            (~is_recommended & ~is_relevant, "Other items", GREY, "o", 10),
            (is_displaced, f"Top {self.k} by relevance only", BLUE, "s", None),
            (is_recommended, f"Recommended top {self.k}", VERMILION, "o", None),
        ):
            if len(group := points[mask & is_drawn]):
                ax.scatter(*group.T, size, color=color, marker=marker, label=label)
        ax.set(xscale="log", yscale="log", xlabel="Relevance", ylabel="Bridging score")
        ax.margins(0.15, 0.08)
        ax.legend(ncols=3, fontsize=9, **LEGEND_BELOW)
        labelled = np.flatnonzero((is_recommended | is_relevant) & is_drawn)
        labelled = labelled[np.argsort(self.rank[labelled])]
        label_points(ax, points[labelled], [self.labels[i] for i in labelled])


class RankShiftDisplay(_QueryDisplay):
    """How items move between the list by relevance and the model's list.

    This is Figure 8 of the TANGENT paper, for any user.

    Attributes
    ----------
    items, labels, relevance, bridging
        One entry for each unseen item that the walk reaches.
    relevance_rank, rank : ndarray
        Its rank, from 1, by relevance alone and by the model's score.
    k : int
        The length of the lists.

    See Also
    --------
    RelevanceBridgingDisplay : The two factors of every item.

    Examples
    --------
    >>> from skbip import TangentRecommender
    >>> from skbip.datasets import make_bipartite
    >>> from skbip.plotting import RankShiftDisplay
    >>> X = make_bipartite(200, 80, random_state=0).data
    >>> model = TangentRecommender().fit(X)
    >>> shifts = RankShiftDisplay.from_estimator(model, X[[0]])
    >>> bool(shifts.items[shifts.rank == 1][0] == model.predict(X[[0]])[0])
    True
    """

    _figure_size: ClassVar[tuple[float, float]] = (9.5, 6.5)

    def _draw(self, ax: Any) -> None:
        indices = np.flatnonzero(np.minimum(self.rank, self.relevance_rank) <= self.k)
        ranks = np.stack([self.relevance_rank[indices], self.rank[indices]])
        # Ranks beyond k are drawn below a gap, evenly spaced on a shared scale.
        tail_y = self.k + 0.5 + np.searchsorted(np.unique(ranks[ranks > self.k]), ranks)
        y = np.where(ranks > self.k, tail_y, ranks - 1)
        for (old_rank, new_rank), ends in zip(ranks.T, y.T, strict=True):
            color = (GREY, VERMILION, BLUE)[np.sign(old_rank - new_rank)]
            style = "o--" if new_rank > old_rank else "o-"
            ax.plot([0, 1], ends, style, color=color, ms=4, lw=1.2)
        ax.set(ylim=(y.max() + 0.7, -1.7), xlim=(0, 1))
        ax.set_axis_off()
        texts = [self._annotate_list(ax, x, indices, ranks[x], y[x]) for x in (0, 1)]
        # Widen the x range until the labels are inside the axes, where none is clipped.
        update_layout(ax)
        ax_width, margin = ax.get_window_extent().width, 12 * ax.figure.dpi / 72
        widths = np.max(
            [[t.get_window_extent().width for t in side] for side in texts], 1
        )
        max_text_width = (1 - _MIN_CONNECTOR_FRACTION) * ax_width - 2 * margin
        scale = min(1, max_text_width / widths.sum())
        for text in texts[0] + texts[1]:
            text.set_size(text.get_size() * scale)
        left, right = widths * scale + margin
        connector_width = ax_width - left - right
        ax.set_xlim(-left / connector_width, 1 + right / connector_width)

    def _annotate_list(
        self, ax: Any, x: int, indices: Array, ranks: Array, y_values: Array
    ) -> list[Any]:
        """Write the list on the left (x = 0) or right (x = 1), and return its texts."""
        annotate = partial(
            ax.annotate,
            xytext=((-8, 8)[x], 0),
            textcoords="offset points",
            ha=("right", "left")[x],
            va="center",
            in_layout=False,
            **LITERAL_TEXT,
        )
        texts = [annotate(("By relevance", "Recommended")[x], (x, -1), weight="bold")]
        for index, rank, y in zip(indices, ranks, y_values, strict=True):
            label = truncate_label(self.labels[index])
            text = f"{rank}   {label}" if x else f"{label}   {rank}"
            color = BLACK if rank <= self.k else "#666666"
            texts.append(annotate(text, (x, y), color=color, size=9))
        return texts
