"""The stages of fitting a `LeverageProjector`, in order."""

import operator
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from skbip._kernels import (
    convert_to_csr,
    count_per_row,
    factorize_counts,
    filter_entries,
)
from skbip._runtime import Array, count_workers, map_tasks
from skbip._validation import Axis
from skbip.null_models import (
    SAMPLERS,
    ChainSettings,
    ConstrainedMatrix,
    Degrees,
    fit_null_model,
    solve_null_model,
)
from skbip.projection._direct import select_graph_ridge
from skbip.projection._output import group_duplicates, symmetrize_graph
from skbip.projection._search.inverted_index import build_index
from skbip.projection._search.leverage_search import LeverageSearch
from skbip.projection._search.search import EdgeLists, ParallelOptions
from skbip.projection._search.selection import TIE_FACTOR
from skbip.projection._significance.corrections import Correction
from skbip.projection._significance.pair_tests import (
    check_resolution,
    check_sdsm_bias,
    find_critical_counts,
    run_tests,
)
from skbip.projection._significance.triples import Triples
from skbip.projection._state import Projection, Settings, hash_masked_rows

_MIN_THREADED_LINKS = 200_000  # fewer are indexed in the time that a thread starts


def prepare_projection(
    data: ConstrainedMatrix,
    axes: tuple[Axis, Axis],
    settings: Settings,
    solver: str,
    chains: ChainSettings,
    parallel: ParallelOptions,
) -> tuple[Projection, str, dict[str, Any]]:
    """Fit the null model to `data`, and copy and index its links.

    Also return the solver that ran and its diagnostics.
    """
    degrees = Degrees.from_links(data.links)
    data = replace(data, degrees=degrees)
    is_large = data.links.nnz > _MIN_THREADED_LINKS
    n_threads = count_workers(parallel.n_jobs) if is_large else 1
    null_options = settings.null_model, solver, chains, *parallel
    stages: Any = [
        partial(fit_null_model, data, *null_options),
        partial(_index_links, data, degrees, settings.min_degree, n_threads),
    ]
    # A sampler stays on the calling thread, where the joblib backend is configured.
    n_jobs = n_threads if data.is_plain and solver not in SAMPLERS else 1
    results: Any = map_tasks(operator.call, stages, n_jobs=n_jobs, shared_memory=True)
    (null, solver, diagnostics), link_fields = results
    if settings.alpha is not None or settings.statistic not in ("leverage", "lift"):
        null = null.precompute_tables(parallel.n_jobs)
    # Under independence the column degrees are free, so a full column is evidence.
    has_column_degrees = settings.null_model != "independence"
    projection = Projection(
        settings=settings,
        rows=axes[0],
        columns=axes[1],
        strata=data.strata,
        mask=data.mask,
        null=null,
        **link_fields,
        n_full_columns=_count_full_columns(*degrees) if has_column_degrees else 0,
    )
    return projection, solver, diagnostics


def fit_graph(
    projection: Projection, parallel: ParallelOptions
) -> tuple[Projection, sp.csr_array]:
    """Return a prepared projection with its cut-offs, and the graph of its rows."""
    settings, search = projection.settings, projection.create_search(parallel)
    if settings.statistic == "direct":
        ridge = select_graph_ridge(projection.links, parallel.n_jobs)
        projection = replace(projection, ridge=ridge)
    if settings.alpha is not None:
        projection, search = _apply_alpha(projection, search, settings.alpha)
    if settings.n_edges is None:
        min_weight, lists = 0.0, projection.collect_lists(search)
    else:
        min_weight, lists = _select_best_pairs(projection, search, settings.n_edges)
    graph = lists.edges
    is_uncapped = settings.n_neighbors is None
    if settings.symmetrize or (is_uncapped and not search.has_symmetric_weights):
        graph = symmetrize_graph(graph, settings.symmetrize)
    projection = replace(projection, min_weight=min_weight, list_cutoffs=lists.cutoffs)
    return replace(projection, self_weights=_compute_self_weights(projection)), graph


def _index_links(
    data: ConstrainedMatrix, degrees: Degrees, min_degree: int, n_threads: int
) -> dict[str, Any]:
    """Return the fields of `Projection` that do not depend on the null model."""
    links, index = convert_to_csr(data.links, degrees.rows, n_threads), None
    if data.is_plain:  # the classes are then the degrees, before the model is fitted
        row_class = factorize_counts(degrees.rows)[1]
        index = build_index(links, degrees.columns, row_class, min_degree, n_threads)
    duplicates = group_duplicates(hash_masked_rows(links, data.mask))
    return {"links": links, "index": index} | duplicates


def _count_full_columns(row_degrees: Array, column_degrees: Array) -> int:
    """Count the columns that every row has, ignoring rows with no other column."""
    n_full = 0
    while n_rows := np.count_nonzero(row_degrees > n_full):
        n_candidates = int(np.count_nonzero(column_degrees >= n_rows))
        if n_candidates <= n_full or np.sort(column_degrees)[-n_full - 1] != n_rows:
            break
        n_full = n_candidates
    return n_full


def _compute_min_threshold(settings: Settings, n_rows: int) -> float:
    """Return a log p-value that passes `alpha` regardless of the other pairs."""
    if settings.alpha is None:
        return 0.0
    n_tests = n_rows * (n_rows - 1) // 2
    return Correction(settings.correction, n_tests, settings.alpha).compute_threshold(0)


def _apply_alpha(
    projection: Projection, search: LeverageSearch, alpha: float
) -> tuple[Projection, LeverageSearch]:
    """Test all pairs. Return the threshold, and a search of the significant pairs."""
    settings, null = projection.settings, projection.null
    if settings.n_edges is None and settings.statistic != "direct":
        # Fail before the slow tests if even the surely significant edges cannot fit.
        threshold = _compute_min_threshold(settings, len(search.rows))
        strictest = replace(projection, max_log_pvalue=threshold)
        strictest.create_search(search.parallel).check_graph_memory()
    correction = projection.create_correction(search.rows)
    # `check_resolution` needs a sampler's smallest two-sided p-value, even above alpha.
    max_pvalue = max(alpha, 2.001 / settings.n_resamples * null.is_sampled)
    tests = run_tests(search, correction, max_pvalue)
    threshold = correction.find_threshold(tests.log_pvalues, tests.frequencies)
    if null.is_sampled:
        check_resolution(tests, search, correction, threshold, settings.n_resamples)
    is_significant = (tests.log_pvalues <= threshold) & (tests.log_pvalues < 0)
    significant = tests.take(np.flatnonzero(is_significant))
    critical = find_critical_counts(significant, null, settings.alternative)
    if settings.null_model == "sdsm" and critical.lower.nnz:
        data = ConstrainedMatrix(projection.links, projection.strata, projection.mask)
        fdsm = solve_null_model(data, "fdsm")
        check_sdsm_bias(significant, search, fdsm, threshold, alpha)

    family = significant.log_pvalues, significant.frequencies
    has_edges = count_per_row(critical.upper) + count_per_row(critical.lower) > 0
    rows = search.rows[has_edges[search.classes[search.rows]]]
    return (
        replace(projection, max_log_pvalue=threshold, significant_tests=family),
        replace(search.replace_filter(critical_counts=critical), rows=rows),
    )


def _select_best_pairs(
    projection: Projection, search: LeverageSearch, n_edges: int
) -> tuple[float, EdgeLists]:
    """Return the minimum magnitude of the best `n_edges` pairs, and the lists."""
    n_entries = 2 * int(n_edges)  # each pair is found from both ends
    if search.edge_filter.statistic == "direct":
        # The two ends of a pair disagree, and the larger magnitude counts.
        lists = projection.collect_lists(replace(search, n_neighbors=None))
        magnitudes = symmetrize_graph(abs(lists.edges), "union").data
        min_weight = _find_min_weight([magnitudes], n_entries)
        edges = filter_entries(lists.edges, np.abs(lists.edges.data) >= min_weight)
        return min_weight, search.truncate(lists._replace(edges=edges))
    ranking = replace(search, n_neighbors=n_edges, keep_ties=False)
    ranking.check_graph_memory(n_entries)
    blocks = ranking.map_blocks(_find_block_magnitudes, "Ranking pairs", n_entries)
    min_weight = _find_min_weight(blocks, n_entries)
    return min_weight, search.replace_filter(min_weight=min_weight).collect_lists()


def _find_block_magnitudes(rows: Array, search: LeverageSearch, n_kept: int) -> Array:
    magnitudes = (np.abs(chunk.edges.data) for chunk in search.iter_lists(rows))
    return _keep_largest(magnitudes, n_kept)


def _keep_largest(blocks: Iterable[Array], n_kept: int) -> Array:
    """Return the `n_kept` largest values of all `blocks`, in linear time."""
    buffer, n_buffered = [np.zeros(0)], 0
    for block in blocks:
        buffer.append(block)
        if (n_buffered := n_buffered + len(block)) > 2 * n_kept:
            largest = np.partition(np.concatenate(buffer), -n_kept)[-n_kept:]
            buffer, n_buffered = [largest.copy()], n_kept
    values = np.concatenate(buffer)
    return np.partition(values, -n_kept)[-n_kept:] if n_buffered > n_kept else values


def _find_min_weight(blocks: Iterable[Array], n_kept: int) -> float:
    """Return the threshold that keeps the `n_kept` largest values with their ties."""
    largest = _keep_largest(blocks, n_kept)
    return float(largest.min()) * TIE_FACTOR if len(largest) == n_kept else 0.0


def _compute_self_weights(projection: Projection) -> Array:
    """Return the weight of each row with a new copy of itself, or 0 for no edge."""
    edge_filter = projection.create_search(ParallelOptions()).edge_filter
    if is_direct := edge_filter.statistic == "direct":
        edge_filter = replace(edge_filter, statistic="leverage", min_weight=0.0)
    row_class = projection.null.row_class
    examples = np.empty(projection.null.n_classes, np.int64)
    examples[row_class] = np.arange(len(row_class))
    null, copy_classes = projection.add_copies()
    degrees = count_per_row(projection.links)[examples]
    triples = Triples(copy_classes[examples], np.arange(len(examples)), degrees)
    weights = edge_filter.compute_weights(null, triples)
    weights[degrees < projection.settings.min_degree] = 0
    return (np.sign(weights) if is_direct else weights)[row_class]
