"""The tests of all pairs of fitted rows, which determine the significant counts."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from skbip._kernels import (
    CsrArrays,
    compute_offsets,
    count_per_column,
    count_per_row,
    downcast_indices,
    find_run_offsets,
    unpack_csr,
)
from skbip._runtime import Array, check_memory, kernel, map_tasks, split_rows
from skbip.null_models import NullModel
from skbip.projection._search.edge_filter import CriticalCounts, EdgeFilter
from skbip.projection._search.leverage_search import LeverageSearch, TabulatedSearch
from skbip.projection._significance.corrections import Correction
from skbip.projection._significance.pvalue_bounds import (
    LOG_BIN_EDGES,
    bound_pvalues,
    get_min_zscore,
)

_PEAK_BYTES_PER_TRIPLE = 80
_MIN_TAILS_PER_TASK, _MAX_TASKS = 2**13, 64


class PairTests(NamedTuple):
    """(class, class, count) triples, each with its number of pairs of rows."""

    class_a: Array
    class_b: Array
    counts: Array
    frequencies: Array
    log_pvalues: Array

    def take(self, selection: Array | slice) -> PairTests:
        return PairTests(*(values[selection] for values in self))


def run_tests(
    search: LeverageSearch, correction: Correction, max_pvalue: float
) -> PairTests:
    """Test the fitted pairs. The result includes all that `correction` may reject.

    With `max_pvalue=1` it includes every pair with p < 1.
    """
    alternative, min_zscore = search.edge_filter.alternative, get_min_zscore(max_pvalue)
    min_leverage = 0.0 if min_zscore else -np.inf
    edge_filter = EdgeFilter("count", alternative, min_leverage, min_zscore=min_zscore)
    search = replace(search, edge_filter=edge_filter, each_pair_once=True)
    threshold = float(np.log(max_pvalue)) + 1e-9
    if isinstance(search, TabulatedSearch):
        return _concatenate(search.map_blocks(_test_block, "Testing pairs", threshold))

    # Tails are expensive here. Lower bounds on the p-values give an upper bound on the
    # corrected threshold, and only the pairs below that are evaluated.
    if max_pvalue < 1:
        degrees = count_per_column(search.matrix).astype(float)
        n_overlapping = degrees @ (degrees - 1) / 2
        max_rejected = n_overlapping if alternative == "greater" else correction.n_tests
        threshold = min(threshold, correction.compute_threshold(int(max_rejected)))
    histogram = np.zeros(len(LOG_BIN_EDGES), np.int64)

    def iter_candidates() -> Iterator[PairTests]:
        for tests, counts in search.map_blocks(_bound_block, "Bounding", threshold):
            histogram[:] += counts
            yield tests

    candidates = _concatenate(iter_candidates())
    if max_pvalue < 1:
        bounds = LOG_BIN_EDGES[histogram > 0], histogram[histogram > 0]
        threshold = min(threshold, correction.find_threshold(*bounds))
        candidates = candidates.take(candidates.log_pvalues <= threshold)
    n_candidates = len(candidates.counts)
    task_size = max(_MIN_TAILS_PER_TASK, n_candidates // _MAX_TASKS)
    tasks = [candidates.take(block) for block in split_rows(n_candidates, task_size)]
    options: Any = {"description": "Testing pairs", **search.parallel._asdict()}
    shared = search.null, alternative, threshold
    return _concatenate(map_tasks(_evaluate_tests, tasks, *shared, **options))


def _concatenate(blocks: Iterable[PairTests]) -> PairTests:
    dtypes = np.int32, np.int32, np.int32, np.int64, np.float64
    collected, n_triples = [PairTests._make(np.zeros(0, dtype) for dtype in dtypes)], 0
    n_checked = 0
    for block in blocks:
        collected.append(block)
        n_triples += len(block.counts)
        if n_triples <= n_checked:
            continue
        n_checked = n_triples * 3 // 2  # reading the available memory is slow
        check_memory(
            n_checked * _PEAK_BYTES_PER_TRIPLE,
            f"Testing over {n_triples:,} distinct counts",
            "Rank by statistic='zscore' without alpha, or exclude rare rows with "
            "min_degree.",
        )
    return PairTests._make(map(np.concatenate, zip(*collected, strict=True)))


def _evaluate_tests(
    tests: PairTests, null: NullModel, alternative: str, log_threshold: float
) -> PairTests:
    log_pvalues = null.compute_log_pvalue(*tests[:3], alternative)
    passing = np.flatnonzero(log_pvalues <= log_threshold)
    return tests._replace(log_pvalues=log_pvalues).take(passing)


def _test_block(rows: Array, search: LeverageSearch, log_threshold: float) -> PairTests:
    null, blocks = search.null, []
    class_sizes = np.zeros(null.n_classes, np.int64)
    class_sizes[null.row_class] = count_per_row(search.matrix) + 1
    class_offsets = compute_offsets(class_sizes)
    row_offsets = class_offsets[null.row_class]
    for counts in search.iter_counts(rows):
        edges = downcast_indices(counts.edges)
        triples = np.empty((3, edges.nnz), np.int32)
        frequencies = np.empty(edges.nnz, np.int64)
        classes = search.classes[counts.rows], null.row_class, row_offsets
        lookup = np.zeros(class_offsets[-1], np.int32)
        n = _count_triples(unpack_csr(edges), *classes, lookup, triples, frequencies)
        tests = PairTests._make([*triples[:, :n], frequencies[:n], np.zeros(n)])
        alternative = search.edge_filter.alternative
        blocks.append(_evaluate_tests(tests, null, alternative, log_threshold))
    return _concatenate(blocks)


@kernel(allocates=False)
def _count_triples(
    counts: CsrArrays,
    query_classes: Array,
    row_classes: Array,
    row_offsets: Array,
    lookup: Array,
    triples: Array,
    frequencies: Array,
) -> int:
    """List the distinct triples of float64 `counts`, and return their number.

    query_classes : int (n_queries,), with equal classes adjacent
    row_classes, row_offsets : int (n_fitted,); the offset of the class in `lookup`
    lookup : int32 zeros; holds 1 + the output index of each (class, count)
    triples, frequencies : int32 (3, nnz) and int64 (nnz,), output
    """
    indptr, targets, values = counts
    n_triples = n_earlier = 0
    for query in range(len(query_classes)):
        if query and query_classes[query] != query_classes[query - 1]:
            n_earlier = n_triples
        for offset in range(np.uint64(indptr[query]), np.uint64(indptr[query + 1])):
            target, count = targets[offset], int(values[offset])
            cell = np.uint64(row_offsets[target] + count)
            if lookup[cell] <= n_earlier:
                triples[0, n_triples] = query_classes[query]
                triples[1, n_triples] = row_classes[target]
                triples[2, n_triples], frequencies[n_triples] = count, 0
                lookup[cell] = n_triples = n_triples + 1
            frequencies[np.uint32(lookup[cell] - 1)] += 1
    return n_triples


def _bound_block(
    rows: Array, search: LeverageSearch, log_threshold: float
) -> tuple[PairTests, Array]:
    """Return the pairs whose bound passes, and the histogram of all bounds."""
    histogram, blocks = np.zeros(len(LOG_BIN_EDGES), np.int64), []
    for counts in search.iter_counts(rows):
        triples, alternative = (
            search.get_triples(counts),
            search.edge_filter.alternative,
        )
        bounds = bound_pvalues(search.null, triples, alternative, log_threshold)
        histogram += bounds.histogram
        ones = np.ones(len(bounds.indices), np.int64)
        blocks.append(PairTests(*triples.take(bounds.indices), ones, bounds.log_bounds))
    return _concatenate(blocks), histogram


def find_critical_counts(
    tests: PairTests, null: NullModel, alternative: str
) -> CriticalCounts:
    """Return the least extreme count of each pair of classes among `tests`."""
    n_classes, n_bits = null.n_classes, int(tests.counts.max(initial=0)).bit_length()
    is_upper = np.full(len(tests.counts), alternative == "greater")
    if alternative == "two-sided":
        is_upper = tests.counts > null.compute_mean(tests.class_a, tests.class_b)
    sides = []
    for is_selected, takes_minimum in (is_upper, True), (~is_upper, False):
        a, b, counts = (values[is_selected] for values in tests[:3])
        pairs = np.maximum(a, b).astype(np.int64) * n_classes + np.minimum(a, b)
        keys = np.sort(pairs << n_bits | counts)
        offsets = find_run_offsets(keys >> n_bits)
        keys = keys[offsets[:-1] if takes_minimum else offsets[1:] - 1]
        cells = np.divmod(keys >> n_bits, n_classes)
        values = (keys % 2**n_bits + 1).astype(np.int32)
        triangle = sp.csr_array((values, cells), (n_classes, n_classes))
        sides.append(triangle.maximum(triangle.T))
    return CriticalCounts(*sides)


def check_resolution(
    tests: PairTests,
    search: LeverageSearch,
    correction: Correction,
    log_threshold: float,
    n_resamples: int,
) -> None:
    """Report the required `n_resamples` if pairs beyond every sample do not pass."""
    n_sides = 1 + (search.edge_filter.alternative == "two-sided")
    min_pvalues = n_sides * search.null.get_min_pvalue(tests.class_a, tests.class_b)
    passes = tests.log_pvalues <= log_threshold
    is_unresolved = (np.exp(tests.log_pvalues) <= min_pvalues * (1 + 1e-9)) & ~passes
    if not is_unresolved.any():
        return
    best_case = np.where(is_unresolved, -np.inf, tests.log_pvalues)
    threshold = np.exp(correction.find_threshold(best_case, tests.frequencies))
    n_required = (n_resamples + 1) * min_pvalues[is_unresolved].max() / threshold
    message = (
        f"{n_resamples:,} resamples cannot reach the corrected threshold "
        f"p <= {threshold:.3g}: {tests.frequencies[is_unresolved].sum():,} pairs are "
        "more extreme than every sample, but not significant. Use "
        f"n_resamples={np.ceil(n_required):.0f} or more, or solver='analytic'."
    )
    if not passes.any():
        raise ValueError(message)
    warnings.warn(message, UserWarning, stacklevel=2)


def check_sdsm_bias(
    significant: PairTests,
    search: LeverageSearch,
    fdsm: NullModel,
    log_threshold: float,
    alpha: float,
) -> None:
    """Warn if over `alpha` of the SDSM's negative edges fail under the FDSM."""
    sdsm, alternative = search.null, search.edge_filter.alternative
    negative = significant.take(
        significant.counts < sdsm.compute_mean(*significant[:2])
    )
    fdsm_classes = np.empty(sdsm.n_classes, np.int64)
    fdsm_classes[sdsm.row_class] = fdsm.row_class
    classes = fdsm_classes[negative.class_a], fdsm_classes[negative.class_b]
    fails = (
        fdsm.compute_log_pvalue(*classes, negative.counts, alternative) > log_threshold
    )
    n_failing, n_negative = negative.frequencies @ fails, negative.frequencies.sum()
    if n_failing > alpha * n_negative:
        warnings.warn(
            f"{n_failing:,} of the {n_negative:,} negative edges may be the SDSM's own "
            "bias: under the FDSM they are not significant. The SDSM expects too much "
            "overlap where columns have few links. Use null_model='fdsm', the default.",
            UserWarning,
            stacklevel=2,
        )
