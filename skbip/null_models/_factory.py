"""Choosing a solver for each part of the data, and fitting the null model."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import scipy.sparse as sp

from skbip._runtime import Array
from skbip.null_models._base import NullModel
from skbip.null_models._constrained.forced_cells import PooledCells
from skbip.null_models._constrained.masked import MaskedNull
from skbip.null_models._constrained.masks import Mask
from skbip.null_models._constrained.stratified import StratifiedNull, split_by_stratum
from skbip.null_models._counting.counted import CountedFDSM, CountedOverlay
from skbip.null_models._counting.new_rows import extract_tiny_table
from skbip.null_models._counting.small_tables import (
    CountedTable,
    count_tables,
    find_small_tables,
)
from skbip.null_models._degree.fdsm import AnalyticFDSM
from skbip.null_models._degree.independence import Independence
from skbip.null_models._degree.margins import Degrees, Margins
from skbip.null_models._degree.sdsm import SDSM
from skbip.null_models._mcmc.chain import SAMPLERS
from skbip.null_models._mcmc.chain_length import ChainSettings, make_plan
from skbip.null_models._mcmc.free_links import FreeLinks
from skbip.null_models._mcmc.sampled import SampledByClass, SampledFDSM
from skbip.null_models._weights.newton import ConvergenceError

NULL_MODELS = ("fdsm", "sdsm", "independence")
SOLVERS = ("auto", "analytic", *SAMPLERS)


@dataclass(frozen=True, eq=False)
class ConstrainedMatrix:
    """Links, and the constraints that a null model keeps besides their degrees."""

    links: sp.csr_array  # or CSC, if `is_plain`
    strata: Array  # (n_columns,), numbered from 0
    mask: Mask | None = None
    degrees: Degrees | None = None  # if they are already computed

    @property
    def is_plain(self) -> bool:
        return self.mask is None and not self.strata.any()

    def find_free_links(self) -> FreeLinks:
        return FreeLinks.from_links(self.links.tocsr(), self.mask, self.strata)


class FittedNull(NamedTuple):
    model: NullModel
    solver: str
    diagnostics: dict[str, Any]


def fit_null_model(
    data: ConstrainedMatrix,
    null_model: str,
    solver: str,
    chains: ChainSettings,
    n_jobs: int | None,
    verbose: int,
) -> FittedNull:
    """Solve the null model. Sample it on request, or if "auto" does not converge."""
    if solver not in SAMPLERS:
        coarse = replace(data, mask=data.mask and data.mask.coarsen(data.links))
        try:
            return _describe_solution(solve_null_model(coarse, null_model, solver))
        except ConvergenceError:
            if solver == "analytic" or null_model != "fdsm" or not data.is_plain:
                raise
            solver = "curveball"
    options = make_plan(data.find_free_links(), solver, chains), n_jobs, verbose
    model: NullModel
    if data.is_plain:
        margins = Margins.from_links(data.links, data.degrees)
        model, diagnostics = SampledFDSM.sample(margins, *options)
    else:
        solved = solve_null_model(data, null_model)
        model, diagnostics = SampledByClass.sample(solved, data.links, *options)
    return FittedNull(model, solver, diagnostics)


def solve_null_model(
    data: ConstrainedMatrix, null_model: str, solver: str = "auto"
) -> NullModel:
    """Return the null model without running a Markov chain.

    `solver="auto"` counts the small parts of an FDSM, and "analytic" approximates them.
    """
    strata = [s[1:] for s in split_by_stratum(data.links, data.mask, data.strata)]
    uses_counting = solver == "auto" and null_model == "fdsm"
    models: list[NullModel]
    if null_model == "independence" and data.mask is None:
        models = [Independence.fit(links) for links, _ in strata]
    else:
        degrees = data.degrees if len(strata) == 1 else None
        summaries = [
            PooledCells.from_links(links, mask)
            if mask
            else Margins.from_links(links, degrees)
            for links, mask in strata
        ]
        small = [find_small_tables(s) if uses_counting else [] for s in summaries]
        models = [
            _solve_stratum(*stratum, summary, tables, null_model, len(strata))
            for stratum, summary, tables in zip(
                strata, summaries, count_tables(small), strict=True
            )
        ]
    if len(models) == 1:
        return models[0]
    tiny_tables = [
        extract_tiny_table(*stratum, model.row_class) if uses_counting else None
        for stratum, model in zip(strata, models, strict=True)
    ]
    return StratifiedNull.from_models(data.strata, models, tiny_tables)


def _solve_stratum(
    links: sp.csr_array,
    mask: Mask | None,
    summary: Margins | PooledCells,
    tables: list[CountedTable],
    null_model: str,
    n_strata: int,
) -> NullModel:
    """Return a model that uses the counted `tables`, and approximates the rest."""
    model: NullModel
    if isinstance(summary, PooledCells):
        model = MaskedNull.fit(summary, null_model, links.nnz)
    elif null_model == "sdsm":
        model = SDSM.fit(summary)
    elif tables and len(tables) == summary.n_blocks:
        return CountedFDSM.from_tables(summary, tables)
    else:
        model = AnalyticFDSM.fit(summary, n_strata)
        tables = [t.add_links(summary.n_forced[t.class_a[0]]) for t in tables]
    return CountedOverlay.from_tables(model, tables, links, mask) if tables else model


def _describe_solution(model: NullModel) -> FittedNull:
    """Return the model with the name of its solver, and its largest errors."""
    errors, residuals = [], []
    for part in model.models if isinstance(model, StratifiedNull) else (model,):
        if isinstance(part, CountedFDSM | CountedOverlay):
            errors.append(part.pairs.relative_error)
        solved = part.approximation if isinstance(part, CountedOverlay) else part
        if isinstance(solved, AnalyticFDSM | SDSM | MaskedNull):
            residuals.append(solved.residual)
    diagnostics = {
        "monte_carlo_error": max(errors, default=0.0),
        "smallest_pvalue": 0.0,
    }
    if residuals:
        diagnostics["residual"] = max(residuals)
    return FittedNull(model, "counting" if errors else "analytic", diagnostics)
