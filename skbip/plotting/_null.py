"""A pair against its null distribution, and the mixing of a sampler's chain."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from skbip._runtime import Array
from skbip.plotting._base import (
    BLACK,
    BLUE,
    GREEN,
    VERMILION,
    Display,
    format_labels,
    get_named_rows,
)
from skbip.projection import LeverageProjector, check_fitted_projector


def _check_null_model(projector: Any) -> None:
    check_fitted_projector(projector)
    if not isinstance(projector, LeverageProjector):
        raise TypeError(
            "This plot shows a null model, so projector must be a LeverageProjector; "
            f"got {type(projector).__name__}. Use PairHeatmapDisplay for its pairs."
        )


@dataclass(eq=False)
class NullDistributionDisplay(Display):
    """A pair's co-occurrence against its distribution under the null model.

    Attributes
    ----------
    counts, probabilities : ndarray
        The null distribution, within six standard deviations of its mean.
    observed : int
        The number of columns that the two rows share.
    expected, pvalue : float
        The mean of the distribution, and the uncorrected p-value.

    See Also
    --------
    skbip.LeverageProjector.null_distribution : The same numbers, without a plot.

    Examples
    --------
    >>> from skbip import LeverageProjector
    >>> from skbip.datasets import load_southern_women
    >>> from skbip.plotting import NullDistributionDisplay
    >>> projector = LeverageProjector(random_state=0).fit(load_southern_women().data)
    >>> NullDistributionDisplay.from_estimator(projector, 11, 12).observed
    6
    """

    counts: Array
    probabilities: Array
    observed: int
    expected: float
    pvalue: float

    @classmethod
    def from_estimator(
        cls,
        projector: LeverageProjector,
        row: Any,
        col: Any,
        labels: ArrayLike | None = None,
        *,
        by: str | None = None,
        ax: Any = None,
        title: str | None = None,
    ) -> Self:
        """Draw one pair of a fitted projector's rows.

        Parameters
        ----------
        projector : LeverageProjector
            A fitted projector.
        row, col : label or position
            The two rows.
        labels : array-like of shape (n_samples_fit,), Series or dict, default=None
            Names of all rows, for the default title. By default, the index of the
            fitted frame, or else positions.
        by : {None, "label", "position"}, default=None
            Whether integers are labels or positions. With None, an integer that could
            be either raises an error.
        ax, title : matplotlib Axes and str, default=None
            As in `plot`. Without `ax`, a new figure is created.

        Returns
        -------
        display : NullDistributionDisplay
            The display, with the plotted data, `ax_` and `figure_`.
        """
        _check_null_model(projector)
        rows = get_named_rows(projector, labels)
        pair = [
            # A tuple is one label of a MultiIndex.
            rows.resolve_selection([key] if isinstance(key, tuple) else key, name, by)
            for name, key in (("row", row), ("col", col))
        ]
        if any(len(index) != 1 for index in pair):
            raise ValueError(f"row and col must be one row each; got {row!r}, {col!r}.")
        result = projector.pair_statistics(*pair, by="position")
        null = projector.null_distribution(*pair, by="position")
        summary = result.count.item(), result.expected.item(), result.pvalue.item()
        title = title or " and ".join(format_labels(rows.names[np.concatenate(pair)]))
        return cls(null.counts, null.probabilities, *summary).plot(ax, title=title)

    def _draw(self, ax: Any) -> None:
        is_possible = self.probabilities > 0
        ax.bar(
            self.counts[is_possible],
            self.probabilities[is_possible],
            0.9 if is_possible.sum() < 40 else 1,  # narrow gaps would alias
            color=BLUE,
            label="Null model",
        )
        ax.axvline(
            self.expected, color=BLACK, ls=":", label=f"Expected: {self.expected:,.1f}"
        )
        relation = f"= {self.pvalue:.2g}" if self.pvalue > 1e-300 else "< 1e-300"
        label = f"Observed: {self.observed:,} (p {relation})"
        ax.axvline(self.observed, color=VERMILION, lw=2, label=label)
        ax.set(xlabel="Shared columns", ylabel="Probability")
        ax.xaxis.get_major_locator().set_params(integer=True)
        ax.margins(y=0.35)
        ax.legend(frameon=True, edgecolor="none", framealpha=0.9, fontsize=9)


@dataclass(eq=False)
class MixingDisplay(Display):
    """The overlap of a chain's state with the observed matrix, by number of rounds.

    Attributes
    ----------
    rounds, overlap : ndarray
        The fraction of movable links that are in their observed cells after `rounds`.
    burn_in, thinning : int
        The lengths that the projector chose.

    See Also
    --------
    skbip.null_models.sample_fdsm : Draw matrices from the same chains.

    Examples
    --------
    >>> from skbip import LeverageProjector
    >>> from skbip.datasets import load_southern_women
    >>> from skbip.plotting import MixingDisplay
    >>> projector = LeverageProjector(solver="swap").fit(load_southern_women().data)
    >>> print(MixingDisplay.from_estimator(projector).overlap[0])
    1.0
    """

    rounds: Array
    overlap: Array
    burn_in: int
    thinning: int

    @classmethod
    def from_estimator(
        cls, projector: LeverageProjector, *, ax: Any = None, title: str | None = None
    ) -> Self:
        """Draw the pilot chain from which a projector took its "auto" lengths.

        Parameters
        ----------
        projector : LeverageProjector
            A projector that was fitted with a sampler.
        ax, title : matplotlib Axes and str, default=None
            As in `plot`. Without `ax`, a new figure is created.

        Returns
        -------
        display : MixingDisplay
            The display, with the plotted data, `ax_` and `figure_`.
        """
        _check_null_model(projector)
        diagnostics = projector.diagnostics_
        if not len(diagnostics.get("mixing_rounds", ())):
            raise ValueError(
                "This fit ran no pilot chain. Fit with solver='curveball' or 'swap' "
                "and burn_in='auto', on a matrix that has links to move."
            )
        curve = diagnostics.mixing_rounds, diagnostics.mixing_overlap
        display = cls(*curve, diagnostics.burn_in, diagnostics.thinning)
        return display.plot(ax, title=title)

    def _draw(self, ax: Any) -> None:
        thinning, burn_in = self.thinning, self.burn_in
        ax.plot(self.rounds, self.overlap, "o-", color=BLUE)
        ax.axvline(thinning, color=GREEN, ls="--", label=f"Thinning: {thinning}")
        ax.axvline(burn_in, color=VERMILION, ls=":", label=f"Burn-in: {burn_in}")
        ax.set_xscale("symlog", base=2, linthresh=1, linscale=0.5)
        ax.xaxis.set_major_formatter("{x:g}")
        ax.set(
            xlabel="Rounds",
            ylabel="Fraction of links in their observed cells",
            xlim=(-0.1, 1.3 * max(self.rounds[-1], burn_in, thinning)),
            ylim=(0, 1.03),
        )
        ax.legend(frameon=False, loc="lower left")
