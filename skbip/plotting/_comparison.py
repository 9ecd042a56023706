"""The scores of several recommenders, with paired confidence intervals."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from skbip._validation import get_column_names, is_frame, read_ids
from skbip.model_selection import compare_recommenders
from skbip.plotting._base import (
    BLUE,
    GREY,
    LITERAL_TEXT,
    VERMILION,
    Display,
    format_labels,
    truncate_label,
)

_COLUMNS = "model", "score", "difference", "ci_low", "ci_high"


@dataclass(eq=False)
class ComparisonDisplay(Display):
    """Each model's difference in score from the first model, with its interval.

    The marker is filled if the interval excludes 0, and hollow otherwise. The scores
    are listed on the right.

    Attributes
    ----------
    results : DataFrame
        The result of `compare_recommenders`: one row for each model, with the columns
        `model`, `score`, `difference`, `ci_low` and `ci_high`.

    See Also
    --------
    skbip.model_selection.compare_recommenders : The same numbers, without a plot.

    Examples
    --------
    >>> import pandas as pd
    >>> from skbip.plotting import ComparisonDisplay
    >>> results = pd.DataFrame(
    ...     [("popular", 0.1, 0.0, 0.0, 0.0), ("direct", 0.3, 0.2, 0.15, 0.25)],
    ...     columns=["model", "score", "difference", "ci_low", "ci_high"],
    ... )
    >>> ComparisonDisplay.from_results(results).ax_.get_xlabel()
    'Difference in score from popular'
    """

    results: Any
    _figure_size: ClassVar[tuple[float, float]] = (7, 3.5)

    def __post_init__(self) -> None:
        results = self.results
        columns = list(get_column_names(results)) if is_frame(results) else []
        if not (set(_COLUMNS) <= set(columns) and len(results)):
            raise ValueError(
                f"results must be a non-empty frame with the columns {_COLUMNS}, as "
                f"compare_recommenders returns; got a {type(results).__name__} with "
                f"the columns {columns}."
            )

    @classmethod
    def from_results(
        cls, results: Any, *, ax: Any = None, title: str | None = None
    ) -> Self:
        """Draw the result of `compare_recommenders`, in the order of its rows.

        Parameters
        ----------
        results : DataFrame
            The result, whose rows may have been sorted or filtered.
        ax, title : matplotlib Axes and str, default=None
            As in `plot`. Without `ax`, a new figure is created.

        Returns
        -------
        display : ComparisonDisplay
            The display, with the plotted data, `ax_` and `figure_`.
        """
        return cls(results).plot(ax, title=title)

    @classmethod
    def from_estimators(
        cls,
        models: Mapping[str, Any],
        table: Any,
        *,
        ax: Any = None,
        title: str | None = None,
        **options: Any,
    ) -> Self:
        """Run `compare_recommenders` and draw its result.

        Parameters
        ----------
        models : dict
            Unfitted recommenders by name. The first is the baseline.
        table : data frame or matrix
            The interactions, as `compare_recommenders` takes them.
        ax, title : matplotlib Axes and str, default=None
            As in `plot`. Without `ax`, a new figure is created.
        **options
            Passed to `compare_recommenders`, such as `cv` and `metric`.

        Returns
        -------
        display : ComparisonDisplay
            The display, with the plotted data, `ax_` and `figure_`.
        """
        results = compare_recommenders(models, table, **options)
        return cls(results).plot(ax, title=title)

    def _draw(self, ax: Any) -> None:
        models, scores, differences, lows, highs = (
            read_ids(self.results[name]) for name in _COLUMNS
        )
        names = [truncate_label(name) for name in format_labels(models)]
        y = np.arange(len(names))
        colors = np.select([lows > 0, highs < 0], [BLUE, VERMILION], "#666666")
        face_colors = np.where((lows > 0) | (highs < 0), colors, "white")
        ax.axvline(0, color=GREY, lw=1, zorder=0)
        ax.hlines(y, lows, highs, colors=list(colors), lw=2)
        ax.scatter(differences, y, 45, face_colors, edgecolors=colors, zorder=3)
        ax.set_yticks(y, names, **LITERAL_TEXT)
        ax.set_ylim(len(y) - 0.5, -0.5)
        ax.locator_params(axis="x", nbins=6)

        metadata = getattr(self.results, "attrs", {})
        metric = metadata.get("metric", "score")
        score_axis = ax.secondary_yaxis("right")
        score_axis.set_yticks(y, [f"{score:#.3g}" for score in scores])
        score_axis.set_ylabel(metric, **LITERAL_TEXT)
        is_baseline = (lows == 0) & (highs == 0)
        baseline = names[is_baseline.argmax()] if is_baseline.any() else "the baseline"
        label = f"Difference in {metric} from {baseline}"
        if "confidence" in metadata:
            label += f"\nwith {100 * metadata['confidence']:g}% confidence interval"
        ax.set_xlabel(label, **LITERAL_TEXT)
