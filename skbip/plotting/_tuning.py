"""Plots for model selection: stability, and one score against another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skbip._runtime import Array, MatrixLike, RandomStateLike
from skbip._validation import check_option
from skbip.model_selection import stability_study
from skbip.plotting._base import (
    BLUE,
    GREEN,
    GREY,
    LEGEND_BELOW,
    LITERAL_TEXT,
    ORANGE,
    VERMILION,
    Display,
    label_points,
)


@dataclass(eq=False)
class StabilityDisplay(Display):
    """The agreement of lists from disjoint samples of the columns, by list length.

    Attributes
    ----------
    k : ndarray
        The lengths of the lists.
    overlap, consensus, tau : ndarray
        The fraction of a list that two samples share, the fraction that all share, and
        Kendall's tau of the order. For local lists, each is a mean over the rows.
    adjusted_overlap : ndarray or None
        `overlap` with the agreement on hubs discounted.

    See Also
    --------
    skbip.model_selection.stability_study : The same numbers, without a plot.

    Examples
    --------
    >>> from skbip import LeverageProjector
    >>> from skbip.datasets import make_bipartite
    >>> from skbip.plotting import StabilityDisplay
    >>> films = make_bipartite(2000, 80, random_state=0).data.T
    >>> StabilityDisplay.from_estimator(LeverageProjector(), films, k=[10, 50]).k
    array([10, 50])
    """

    k: Array
    overlap: Array
    consensus: Array
    tau: Array
    adjusted_overlap: Array | None = None

    @classmethod
    def from_estimator(
        cls,
        projector: Any,
        X: MatrixLike,
        *,
        k: Sequence[int] = (5, 10, 20, 50, 100, 200, 500),
        scope: str = "global",
        n_samples: int = 5,
        n_jobs: int | None = None,
        random_state: RandomStateLike = 0,
        ax: Any = None,
        title: str | None = None,
    ) -> Self:
        """Run `stability_study` and draw it.

        Parameters
        ----------
        projector : LeverageProjector or CorrelationProjector
            The settings to study. It need not be fitted.
        X : array-like, data frame or sparse matrix of shape (n_rows, n_columns)
            The data, whose columns are split into samples.
        k : sequence of int
            The lengths. For local lists, keep them within the projector's
            `n_neighbors`.
        scope : {"global", "local"}, default="global"
            The best pairs of the whole graph, or each row's own list.
        n_samples : int, default=5
            The number of disjoint samples.
        n_jobs : int, default=None
            Workers, through joblib. It does not change the result.
        random_state : int, RandomState, Generator or None, default=0
            Seeds the samples.
        ax, title : matplotlib Axes and str, default=None
            As in `plot`. Without `ax`, a new figure is created.

        Returns
        -------
        display : StabilityDisplay
            The display, with the plotted data, `ax_` and `figure_`.
        """
        check_option(scope, "scope", ("global", "local"))
        lengths = np.unique(k)
        options: dict[str, Any] = {"n_jobs": n_jobs, "random_state": random_state}
        options["k" if scope == "local" else "n_edges"] = lengths.tolist()
        study = stability_study(projector, X, n_samples=n_samples, **options)
        lists = study.local_lists if scope == "local" else study.global_list
        names = "overlap", "consensus", "tau", "adjusted_overlap"
        curves = np.ma.masked_invalid([lists[name] for name in names])
        means = curves.reshape(len(names), len(lengths), -1).mean(axis=2).filled(np.nan)
        return cls(lengths, *means).plot(ax, title=title)

    def _draw(self, ax: Any) -> None:
        for values, style, color, label in (
            (self.overlap, "o-", BLUE, "Listed by two samples"),
            (self.adjusted_overlap, "D-.", VERMILION, "The same, hubs discounted"),
            (self.consensus, "s--", ORANGE, "Listed by all samples"),
            (self.tau, "^:", GREEN, "Kendall's tau of those"),
        ):
            if values is not None:
                ax.plot(self.k, values, style, color=color, label=label)
        ax.set(xscale="log", xlabel="Length of the list", ylabel="Agreement")
        ax.set_xticks(self.k, map(str, self.k))
        ax.minorticks_off()
        ax.set_ylim(min(0, ax.dataLim.ymin - 0.03), 1.03)
        ax.legend(frameon=False)


@dataclass(eq=False)
class TradeOffDisplay(Display):
    """Accuracy against surprise, or any two scores, for the candidates of a search.

    Attributes
    ----------
    accuracy, surprise : ndarray of shape (n_candidates,)
        Mean test scores.
    labels : list of str
        The parameters that vary.
    names : tuple of str
        The names of the two scores.

    See Also
    --------
    skbip.model_selection.make_ranking_scorer : A score for accuracy.
    skbip.model_selection.make_surprising_gain_scorer : A score for surprise.

    Examples
    --------
    >>> from skbip.plotting import TradeOffDisplay
    >>> results = {
    ...     "params": [{"bridging": 0}, {"bridging": 1}, {"bridging": 2}],
    ...     "mean_test_ndcg": [0.3, 0.2, 0.1],
    ...     "mean_test_surprise": [0.0, 0.4, 0.3],
    ... }
    >>> TradeOffDisplay.from_cv_results(results).frontier
    array([1, 0])
    """

    accuracy: Array
    surprise: Array
    labels: list[str]
    names: tuple[str, str]
    _figure_size: ClassVar[tuple[float, float]] = (8, 5.5)

    @classmethod
    def from_estimator(cls, search: Any, **options: Any) -> Self:
        """Draw the candidates of a fitted search with several scorers.

        Parameters
        ----------
        search : GridSearchCV or RandomizedSearchCV
            A fitted search.
        **options
            `accuracy` and `surprise` name two keys of its `scoring`; see
            `from_cv_results` for all options.

        Returns
        -------
        display : TradeOffDisplay
            The display, with the plotted data, `ax_` and `figure_`.
        """
        check_is_fitted(search, "cv_results_")
        return cls.from_cv_results(search.cv_results_, **options)

    @classmethod
    def from_cv_results(
        cls,
        cv_results: Mapping[str, Any],
        *,
        accuracy: str = "ndcg",
        surprise: str = "surprise",
        ax: Any = None,
        title: str | None = None,
    ) -> Self:
        """Draw every candidate, and connect those on the Pareto frontier.

        Parameters
        ----------
        cv_results : dict or DataFrame
            The `cv_results_` of a search.
        accuracy, surprise : str, default="ndcg", "surprise"
            Keys of the search's `scoring`.
        ax, title : matplotlib Axes and str, default=None
            As in `plot`. Without `ax`, a new figure is created.

        Returns
        -------
        display : TradeOffDisplay
            The display, with the plotted data, `ax_` and `figure_`.
        """
        prefix = "mean_test_"
        score_names = [
            key.removeprefix(prefix) for key in cv_results if key.startswith(prefix)
        ]
        check_option(accuracy, "accuracy", score_names)
        check_option(surprise, "surprise", score_names)
        candidates = list(cv_results["params"])
        labels = [
            ", ".join(
                _format_parameter(name, value)
                for name, value in params.items()
                if any(repr(other.get(name)) != repr(value) for other in candidates)
            )
            for params in candidates
        ]
        names = accuracy, surprise
        x, y = (np.asarray(cv_results[prefix + name], float) for name in names)
        return cls(x, y, labels, names).plot(ax, title=title)

    @property
    def frontier(self) -> Array:
        """The indices of the Pareto-optimal candidates, by ascending accuracy."""
        order = np.lexsort((-self.surprise, -self.accuracy))
        order = order[np.isfinite(self.accuracy + self.surprise)[order]]
        running_maximum = np.maximum.accumulate([-np.inf, *self.surprise[order]])[:-1]
        return order[self.surprise[order] > running_maximum][::-1]

    def _draw(self, ax: Any) -> None:
        points = np.column_stack([self.accuracy, self.surprise])
        frontier = self.frontier
        dominated = np.setdiff1d(
            np.flatnonzero(np.isfinite(points).all(axis=1)), frontier
        )
        ax.plot(*points[frontier].T, "o-", color=BLUE, label="Pareto-optimal")
        if len(dominated):
            ax.scatter(*points[dominated].T, color=GREY, label="Dominated")
        ax.set_xlabel(self.names[0], **LITERAL_TEXT)
        ax.set_ylabel(self.names[1], **LITERAL_TEXT)
        ax.margins(0.15)
        ax.legend(ncols=2, **LEGEND_BELOW)
        labelled = [*frontier, *dominated[:20]]
        label_points(
            ax, points[labelled], [self.labels[i] for i in labelled], points[dominated]
        )


def _format_parameter(name: str, value: Any) -> str:
    text = f"{value:.3g}" if isinstance(value, float) else str(value)
    return f"{name.rpartition('__')[2]}={text}"
