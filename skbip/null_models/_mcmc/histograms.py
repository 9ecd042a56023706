"""Histograms of the sampled co-occurrence counts, one for each pair of row classes."""

from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from skbip._kernels import (
    MAX_INT32,
    compute_offsets,
    downcast_indices,
    find_run_offsets,
    maximum,
    minimum,
)
from skbip._persistence import register_record
from skbip._runtime import Array, check_memory, kernel, map_tasks
from skbip.null_models._mcmc.chain_length import SamplingPlan
from skbip.null_models._mcmc.sample_counts import count_shared

# Up to this many rows, every pair is tracked, which costs little beside the moves.
MIN_TRACKED_ROWS = 128
_COUNTS_PER_BATCH = 2**22


@register_record("histograms")
@dataclass(frozen=True, eq=False)
class Histograms:
    """One histogram for each pair of classes, pooled over its tracked pairs of rows."""

    n_resamples: int
    width: int  # greater than any count
    means: Array  # (n_classes, n_classes), as are the next two
    variances: Array
    n_draws: Array
    keys: Array  # (lower class * n_classes + higher class) * width + count, ascending
    n_draws_before: Array  # the number of draws with a smaller key

    def get_divisor(self, moment: Array) -> Array:
        """Replace 0 by the smallest mean or variance that the samples can resolve."""
        resolution = 1 / (1 + max(self.n_draws.max(), self.n_resamples))
        return np.where(moment > 0, moment, resolution)

    def get_min_pvalue(self, a: Array, b: Array) -> Array:
        """Return the smallest one-sided p-value of each pair of classes."""
        return np.where(self.n_draws[a, b], 1 / (1 + self.n_draws[a, b]), 0)

    def compute_log_tail(self, a: Array, b: Array, count: Array, upper: Array) -> Array:
        """Return log((1 + draws in the tail) / (1 + draws)). The 1 is the data."""
        pair = np.minimum(a, b).astype(np.int64) * len(self.means) + np.maximum(a, b)
        ends = np.where(upper, count, 0), np.where(upper, self.width, count + 1)
        keys = pair * self.width + np.clip(ends, 0, self.width)
        start, stop = self.n_draws_before[np.searchsorted(self.keys, keys)]
        return np.log((1 + stop - start) / (1 + self.n_draws[a, b]))


class _TrackedPairs(NamedTuple):
    """The pairs of rows that represent their classes, sorted by pair of classes."""

    rows_a: Array
    rows_b: Array
    offsets: Array  # the first pair of rows of each pair of classes
    class_pairs: Array  # lower class * n_classes + higher class


def sample_histograms(
    plan: SamplingPlan,
    row_class: Array,
    class_block: Array,
    width: int,
    whole_rows: bool,
    n_jobs: int | None,
    verbose: int,
) -> tuple[Histograms, dict[str, Any]]:
    """Run the chains, and return the histograms of counts < `width` with diagnostics.

    `row_class` refers to the rows of the data if `whole_rows`, and otherwise to those
    of the free links. Only classes with equal `class_block` are paired.
    """
    n_classes = len(class_block)
    check_memory(
        600 * n_classes**2,
        f"Histograms for all pairs of {n_classes:,} row classes",
        "Use solver='analytic', which stores no histograms.",
    )
    pairs = _select_pairs(row_class, class_block, plan.free.matrix.nnz)
    frequencies = sp.csr_array((len(pairs.class_pairs), width), dtype=np.int32)
    totals = np.zeros(len(pairs.rows_a))
    for chain_frequencies, chain_totals in map_tasks(
        _sample_chain,
        range(plan.n_chains if len(totals) else 0),
        *(plan, pairs, width, whole_rows),
        n_jobs=n_jobs,
        verbose=verbose,
        description="Sampling chains",
    ):
        frequencies += chain_frequencies
        totals += chain_totals

    n_draws, sums, squares = (frequencies @ np.vander(np.arange(width), 3, True)).T
    mean = sums / n_draws
    variance = (squares - sums * mean) / np.maximum(n_draws - 1, 1)
    tables = np.zeros((3, n_classes, n_classes))
    a, b = np.divmod(pairs.class_pairs, n_classes)
    tables[:, a, b] = tables[:, b, a] = mean, variance, n_draws
    keys = (pairs.class_pairs * width).repeat(np.diff(frequencies.indptr))
    keys += frequencies.indices
    cumulative = compute_offsets(frequencies.data, frequencies.dtype)
    histograms = Histograms(
        plan.n_resamples, width, tables[0], tables[1], tables[2], keys, cumulative
    )
    ratio = _compute_equal_degree_ratio(
        totals / plan.n_resamples, pairs.offsets, mean, variance / plan.n_resamples
    )
    return histograms, {
        "burn_in": plan.burn_in,
        "thinning": plan.thinning,
        "mixing_rounds": plan.mixing_rounds,
        "mixing_overlap": plan.mixing_overlap,
        "equal_degree_ratio": ratio,
        "monte_carlo_error": max(ratio, 1) / plan.n_resamples**0.5,
        "smallest_pvalue": 1 / (1 + float(n_draws.min())) if len(n_draws) else 1.0,
    }


def _select_pairs(row_class: Array, class_block: Array, n_links: int) -> _TrackedPairs:
    """Track two rows of each class, and more while there are fewer pairs than links."""
    order = np.argsort(row_class, kind="stable")
    rank = np.arange(len(order)) - np.searchsorted(row_class[order], row_class[order])
    max_rows = max(MIN_TRACKED_ROWS, np.sqrt(2 * n_links))
    rows_per_class = max(2, int(np.sum(np.bincount(rank).cumsum() <= max_rows)))
    rows = order[rank < rows_per_class].astype(np.int32)

    rows_a, rows_b = (rows[side] for side in np.triu_indices(len(rows), 1))
    a, b = row_class[rows_a], row_class[rows_b]
    class_pair = a * len(class_block) + b
    kept = np.flatnonzero(class_block[a] == class_block[b])
    kept = kept[np.argsort(class_pair[kept], kind="stable")]
    offsets = find_run_offsets(class_pair[kept])
    class_pairs = class_pair[kept[offsets[:-1]]]
    return _TrackedPairs(rows_a[kept], rows_b[kept], offsets, class_pairs)


def _sample_chain(
    index: int, plan: SamplingPlan, pairs: _TrackedPairs, width: int, whole_rows: bool
) -> tuple[sp.csr_array, Array]:
    """Return one chain's histograms as rows, and each tracked pair's summed count."""
    n_pairs = len(pairs.rows_a)
    batch_size = int(np.clip(_COUNTS_PER_BATCH // n_pairs, 16, 128))
    counts, totals = np.empty((batch_size, n_pairs), np.int32), np.zeros(n_pairs)
    dtype = np.int32 if n_pairs * int(plan.n_resamples) < MAX_INT32 else np.int64
    frequencies = sp.csr_array((len(pairs.class_pairs), width), dtype=dtype)
    samples = plan.iterate_samples(index)
    for n_left in range(
        len(range(index, plan.n_resamples, plan.n_chains)), 0, -batch_size
    ):
        batch = counts[:n_left]
        for out, chain in zip(batch, islice(samples, batch_size), strict=True):
            if whole_rows:
                matrix = plan.free.restore_matrix(chain.get_matrix())
                count_shared(matrix, pairs.rows_a, pairs.rows_b, out)
            else:
                chain.count_shared(pairs.rows_a, pairs.rows_b, out)
        frequencies += count_values(batch, pairs.offsets, width)
        totals += batch.sum(axis=0)
    return frequencies, totals


def count_values(values: Array, offsets: Array, width: int) -> sp.csr_array:
    """Return the histogram of `values[:, offsets[i] : offsets[i + 1]]` as row i.

    `values` is int32 of shape (n_samples, n_pairs), and lies in [0, width).
    """
    indptr = np.zeros(len(offsets), np.int64)
    data, indices = (np.empty(values.size + 1, np.int32) for _ in range(2))
    _count_values(values, offsets, np.zeros(width, np.int32), data, indices, indptr)
    for array in data, indices:
        array.resize(indptr[-1], refcheck=False)
    shape = len(offsets) - 1, width
    return downcast_indices(sp.csr_array((data, indices, indptr), shape))


@kernel(allocates=False)
def _count_values(
    values: Array,
    offsets: Array,
    bins: Array,
    data: Array,
    indices: Array,
    indptr: Array,
) -> None:
    """Fill the CSR arrays of `count_values`. `bins` is zeroed scratch space."""
    n_entries = np.uint64(0)
    for row in range(len(offsets) - 1):
        low, high = len(bins), 0
        for pair in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            for sample in range(len(values)):
                value = values[sample, pair]
                bins[np.uint32(value)] += 1
                low, high = minimum(low, value), maximum(high, value)
        for index in range(np.uint64(low), np.uint64(high + 1)):
            data[n_entries], indices[n_entries] = bins[index], index
            n_entries += np.uint64(bins[index] > 0)
            bins[index] = 0
        indptr[row + 1] = n_entries


def _compute_equal_degree_ratio(
    pair_means: Array, offsets: Array, class_means: Array, squared_errors: Array
) -> float:
    """Return Zweig's check that pairs of rows with equal degrees have equal means.

    It is the spread of `pair_means` around their `class_means`, in standard errors of
    independent samples. A chain that has mixed gives about 1.
    """
    n_pairs = np.diff(offsets)
    if not (usable := (n_pairs > 1) & (squared_errors > 0)).any():
        return 0.0
    squares = np.add.reduceat(
        (pair_means - class_means.repeat(n_pairs)) ** 2, offsets[:-1]
    )
    chi_squared = np.sum(squares[usable] / squared_errors[usable])
    return float(np.sqrt(chi_squared / (n_pairs[usable] - 1).sum()))
