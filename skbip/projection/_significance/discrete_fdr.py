"""The expected number of null p-values up to each threshold, for integer counts.

Most pairs of rare rows cannot reach a small p-value at all (Heyse, 2011).
"""

import numpy as np

from skbip._kernels import enumerate_runs
from skbip._runtime import Array
from skbip.null_models import NullModel
from skbip.projection._significance.corrections import StepFunction

# Above this many pairs of classes, a stratified sample replaces the exact sum. The two
# limits take similar time, with tabulated tails and without.
_MAX_TABULATED_PAIRS, _MAX_PAIRWISE_PAIRS = 30_000, 8000
_N_DEGREE_BINS, _COUNTS_PER_STEP = 24, 4
# A tail below this fraction of the Bonferroni threshold is counted at p = 0. That is
# conservative, and adds at most this fraction of alpha to the expected number.
_NEGLIGIBLE_FRACTION = 1e-3
# For a larger alpha, the lower tail of the count just above the mean may pass.
_MAX_OUTER_ALPHA = 0.3
_DIRECTIONS = {"greater": [1], "less": [-1], "two-sided": [1, -1]}


def compute_log_null_counts(
    null: NullModel, rows: Array, degrees: Array, alternative: str, alpha: float
) -> StepFunction:
    """Return the log of the sum, over all pairs of `rows`, of P(p-value <= t)."""
    class_a, class_b, weights = _sample_class_pairs(null, rows, degrees[rows])
    log_floor = np.log(_NEGLIGIBLE_FRACTION * alpha / max(weights.sum(), 1))
    mean, max_counts = (
        null.compute_mean(class_a, class_b),
        null.compute_max_count(class_a, class_b),
    )
    log_n_sides = np.log(len(_DIRECTIONS[alternative]))
    starts, increments = [np.array([-np.inf])], [np.zeros(1)]
    for direction in _DIRECTIONS[alternative]:
        # Step away from the mean. At a count's p-value, the sum rises by its mass.
        active, first_counts = np.arange(len(mean)), np.floor(mean).astype(np.int64)
        first_counts += direction < 0 and alpha > _MAX_OUTER_ALPHA
        steps = direction * np.arange(_COUNTS_PER_STEP + 1)
        while len(active):
            counts = first_counts[active, None] + steps
            is_possible = (counts >= 0) & (counts <= max_counts[active, None])
            pairs = active[np.nonzero(is_possible)[0]]
            is_upper = np.full(len(pairs), direction > 0)
            tails = np.full(counts.shape, -np.inf)
            tails[is_possible] = null.compute_log_tail(
                class_a[pairs], class_b[pairs], counts[is_possible], is_upper
            )
            tails = np.minimum.accumulate(tails, axis=1)
            has_mass = tails[:, :-1] > -np.inf
            masses = -np.diff(np.exp(tails))
            starts.append(np.minimum(tails[:, :-1] + log_n_sides, 0)[has_mass])
            increments.append((weights[active, None] * masses)[has_mass])
            is_done = tails[:, -1] <= log_floor
            increments[0] += weights[active[is_done]] @ np.exp(tails[is_done, -1])
            active, first_counts = active[~is_done], first_counts + steps[-1]
    log_pvalues = np.concatenate(starts)
    order = np.argsort(log_pvalues)
    totals = np.concatenate(increments)[order].cumsum()
    return StepFunction(log_pvalues[order], np.log(totals + 1e-300))


def _sample_class_pairs(
    null: NullModel, rows: Array, degrees: Array
) -> tuple[Array, Array, Array]:
    """Return pairs of classes, and the number of pairs of `rows` that each represents.

    If they are too many, the classes are binned by log degree, and each pair of bins
    is sampled on a golden-ratio lattice.
    """
    classes, examples, sizes = np.unique(
        null.row_class[rows], return_index=True, return_counts=True
    )
    order = np.argsort(degrees[examples], kind="stable")
    classes, sizes = classes[order], sizes[order]
    max_pairs = _MAX_TABULATED_PAIRS if null.has_few_classes else _MAX_PAIRWISE_PAIRS
    if len(classes) * (len(classes) + 1) <= 2 * max_pairs:
        a, b = np.triu_indices(len(classes))
        weights = _count_row_pairs(sizes, a, b).astype(float)
    else:
        log_degrees = np.log1p(degrees[examples][order])
        bins = (log_degrees * (_N_DEGREE_BINS / (log_degrees[-1] + 1e-9))).astype(int)
        _, offsets, lengths = np.unique(bins, return_index=True, return_counts=True)
        bin_a, bin_b = np.triu_indices(len(offsets))
        n_pairs = lengths[bin_a] * lengths[bin_b]
        n_draws = np.minimum(n_pairs, max_pairs // len(bin_a))
        cells, draws = np.arange(len(bin_a)).repeat(n_draws), enumerate_runs(n_draws)
        position_a = (draws + 0.5) / n_draws[cells] * lengths[bin_a][cells]
        is_sampled = (n_draws < n_pairs)[cells]
        fraction_b = np.where(is_sampled, draws * 0.6180339887 + 0.3, position_a) % 1
        a = offsets[bin_a][cells] + position_a.astype(int)
        b = offsets[bin_b][cells] + (fraction_b * lengths[bin_b][cells]).astype(int)
        weights = sizes[a] * (sizes[b] - (a == b)).astype(float)
        totals = _count_row_pairs(np.add.reduceat(sizes, offsets), bin_a, bin_b)
        weights *= (totals / np.maximum(np.bincount(cells, weights), 1))[cells]
    return classes[a[weights > 0]], classes[b[weights > 0]], weights[weights > 0]


def _count_row_pairs(sizes: Array, a: Array, b: Array) -> Array:
    return np.where(a == b, sizes[a] * (sizes[a] - 1) // 2, sizes[a] * sizes[b])
