"""The validated parameters and the fitted state of a `LeverageProjector`."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from skbip._kernels import GOLDEN_GAMMA, count_per_column, count_per_row, hash_rows
from skbip._persistence import register_record
from skbip._runtime import Array
from skbip._validation import check_count, check_option, check_real
from skbip.null_models import (
    ALTERNATIVES,
    NULL_MODELS,
    SAMPLERS,
    SOLVERS,
    ConstrainedMatrix,
    Mask,
    NullModel,
    WindowMask,
    solve_null_model,
)
from skbip.projection._direct import collect_direct_lists
from skbip.projection._output import BaseProjection, OutputSettings
from skbip.projection._search.edge_filter import EdgeFilter
from skbip.projection._search.inverted_index import InvertedIndex, build_index
from skbip.projection._search.leverage_search import (
    LeverageSearch,
    create_leverage_search,
)
from skbip.projection._search.search import EdgeLists, ParallelOptions
from skbip.projection._significance.corrections import (
    CORRECTIONS,
    Correction,
)
from skbip.projection._significance.discrete_fdr import compute_log_null_counts
from skbip.projection._significance.pvalue_bounds import get_min_zscore

_DEFAULT_N_NEIGHBORS = 10
# The statistics that divide by a moment rank one column shared by two rare rows first.
_DEFAULT_MIN_COUNTS = {
    "leverage": 1,
    "zscore": 2,
    "lift": 2,
    "significance": 1,
    "direct": 2,
}
_OPTIONS = {
    "statistic": tuple(_DEFAULT_MIN_COUNTS),
    "correction": CORRECTIONS,
    "alternative": ALTERNATIVES,
    "null_model": NULL_MODELS,
    "solver": SOLVERS,
}
# "fdr_discrete" adjusts p-values for one level. This is it where `alpha` is None.
_DEFAULT_ALPHA = 0.05


@register_record("projector_settings")
@dataclass(frozen=True)
class Settings(OutputSettings):
    statistic: str
    n_edges: int | None
    min_leverage: float
    min_count: int
    min_degree: int
    alpha: float | None
    correction: str | None
    alternative: str
    null_model: str
    n_resamples: int

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Any]) -> Self:
        """Validate the parameters of a projector, and resolve their defaults."""
        _check_parameters(parameters)
        values = {field.name: parameters[field.name] for field in fields(cls)}
        has_alpha = values["alpha"] is not None
        if isinstance(values["n_neighbors"], str):
            is_filtered = has_alpha or values["n_edges"] is not None
            is_capped = values["mode"] == "distance" or not is_filtered
            values["n_neighbors"] = _DEFAULT_N_NEIGHBORS if is_capped else None
        if values["min_count"] is None:
            default = _DEFAULT_MIN_COUNTS[values["statistic"]]
            values["min_count"] = 0 if has_alpha else default
        return cls(**values)


def _check_parameters(parameters: Mapping[str, Any]) -> None:
    for name, options in _OPTIONS.items():
        check_option(parameters[name], name, options)
    if isinstance(value := parameters["n_neighbors"], str) and value != "auto":
        raise ValueError(
            f"n_neighbors must be an int >= 1, 'auto' or None; got {value!r}."
        )
    for name, minimum in ("n_edges", 1), ("min_count", 0):
        if parameters[name] is not None:
            check_count(parameters[name], name, minimum)
    check_count(parameters["min_degree"], "min_degree", 0)
    check_real(parameters["min_leverage"], "min_leverage", 0)
    if parameters["alpha"] is not None:
        check_real(parameters["alpha"], "alpha", 0, 1, closed="right")
    if parameters["mode"] == "distance" and parameters["alternative"] != "greater":
        raise ValueError(
            f"alternative={parameters['alternative']!r} gives negative edges, which "
            "have no distance. Use mode='similarity' or alternative='greater'."
        )
    if parameters["solver"] in SAMPLERS and parameters["null_model"] != "fdsm":
        raise ValueError(
            f"solver={parameters['solver']!r} samples the FDSM, but null_model is "
            f"{parameters['null_model']!r}. Use solver='auto' or null_model='fdsm'."
        )


@register_record("projection")
@dataclass(frozen=True, eq=False, kw_only=True)
class Projection(BaseProjection):
    """The null model, and the cut-offs of the fitted pairs that new rows must pass."""

    settings: Settings
    strata: Array
    mask: Mask | None
    null: NullModel
    index: InvertedIndex  # pass None to build it from the classes of `null`
    n_full_columns: int
    max_log_pvalue: float | None = None  # from `alpha`
    significant_tests: tuple[Array, Array] | None = None  # log p-values, frequencies
    min_weight: float = 0.0  # from `n_edges`
    ridge: float = 0.0  # for statistic="direct"

    def __post_init__(self) -> None:
        if self.index is None:
            links, classes = self.links, self.null.row_class
            min_degree = self.settings.min_degree
            index = build_index(links, count_per_column(links), classes, min_degree)
            object.__setattr__(self, "index", index)

    def create_search(
        self, parallel: ParallelOptions, **changes: Any
    ) -> LeverageSearch:
        settings, threshold = self.settings, self.max_log_pvalue
        ignores_full_columns = bool(settings.min_count) or settings.statistic == "lift"
        edge_filter = EdgeFilter(
            statistic=settings.statistic,
            alternative=settings.alternative,
            min_leverage=settings.min_leverage,
            min_count=settings.min_count,
            min_zscore=get_min_zscore(np.exp(threshold or 0.0)),
            min_weight=self.min_weight,
            max_log_pvalue=threshold,
            n_full_columns=self.n_full_columns * ignores_full_columns,
        )
        search_fields: Any = self.get_search_fields(parallel) | {
            "matrix": self.links,
            "rows": self.index.rows,
            "index": self.index,
            "null": self.null,
            "classes": self.null.row_class,
            "edge_filter": edge_filter,
        }
        return create_leverage_search(**search_fields | changes)

    def create_query_search(
        self,
        links: sp.csr_array,
        mask: Mask | None,
        parallel: ParallelOptions,
        rows: Array,
    ) -> LeverageSearch:
        """Return the search of the `rows` of `links`, which are not fitted rows."""
        null = self.null
        if mask is not None and self.mask is None:
            all_cells = WindowMask.from_shape(self.links.shape)
            data = ConstrainedMatrix(self.links, self.strata, all_cells)
            null = solve_null_model(data, self.settings.null_model)
        null, classes = null.with_rows(links, mask)
        rows = rows[count_per_row(links)[rows] >= self.settings.min_degree]
        return self.create_search(
            parallel,
            matrix=links,
            rows=rows,
            is_fitted=False,
            null=null,
            classes=classes,
        )

    def collect_lists(self, search: Any) -> EdgeLists:
        if self.settings.statistic != "direct":
            return super().collect_lists(search)
        return collect_direct_lists(search, self.links, self.mask, self.ridge)

    def create_correction(self, rows: Array) -> Correction:
        """Return the correction for the family of all pairs of the fitted `rows`."""
        method, alpha = self.settings.correction, self.settings.alpha or _DEFAULT_ALPHA
        log_null_counts = None
        if method == "fdr_discrete":
            degrees, alternative = count_per_row(self.links), self.settings.alternative
            log_null_counts = compute_log_null_counts(
                self.null, rows, degrees, alternative, alpha
            )
        n_tests = len(rows) * (len(rows) - 1) // 2
        return Correction(method, n_tests, alpha, log_null_counts)

    def add_copies(self, rows: Array | None = None) -> tuple[NullModel, Array]:
        """Return the null model with new copies of fitted `rows`, and their classes."""
        if rows is None:
            return self.null.with_rows(self.links, self.mask)
        return self.null.with_rows(self.links[rows], self.mask and self.mask.take(rows))


def hash_masked_rows(links: sp.csr_array, mask: Mask | None) -> Array:
    """Hash the links of each row together with its forbidden cells."""
    if mask is None:
        return hash_rows(links)
    all_cells = WindowMask.from_shape((1, links.shape[1])).hash_rows()
    return hash_rows(links) + GOLDEN_GAMMA * (all_cells - mask.hash_rows())
