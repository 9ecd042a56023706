"""Selection of the ridge by the squared error on held-out columns."""

import numpy as np

from skbip._kernels import count_per_row, encode_one_hot, expand_row_indices
from skbip._regression.blocks import Blocks, gather_blocks, sort_by_rank
from skbip._regression.gram import Gram
from skbip._regression.neighbors import find_neighbors
from skbip._regression.solver import solve_blocks
from skbip._runtime import Array, kernel, map_tasks

# The error is flat near its minimum, so a sample of small regressions locates it.
_N_TARGETS, _MAX_NEIGHBORS = 160, 200
_TEST_FRACTION = 0.25
# With fewer regressors in total, the solves take less time than starting threads.
_MIN_THREADED_SIZE = 10_000
# The search for log2(ridge) starts on a grid, and is then refined in halving steps.
_LOG_RIDGE_GRID, _LOG_RIDGE_STEPS = (2, 6, 10, 14), (2, 1, 0.5)


def select_ridge(
    gram: Gram,
    n_neighbors: int,
    seed: int,
    n_jobs: int | None,
    n_samples: int | None = None,
) -> float:
    """Return the ridge, at least 1, with the least error on a sample of the rows.

    Only the first `n_samples` input columns, by default all, can be held out.
    """
    degrees = count_per_row(gram.matrix)
    is_test = np.random.default_rng(seed).random(len(gram.weights)) < _TEST_FRACTION
    is_test &= gram.columns < (n_samples or len(is_test))
    train, test = gram.mask_columns(~is_test), gram.mask_columns(is_test)
    # Rows are sampled in proportion to their degree, and the error is per link.
    links = (np.arange(_N_TARGETS) + 0.5) * degrees.sum() / _N_TARGETS
    ranks, n_draws = np.unique(degrees.cumsum().searchsorted(links), return_counts=True)
    rows = gram.rows[ranks]
    neighbors = find_neighbors(train, rows, min(n_neighbors, _MAX_NEIGHBORS), n_jobs)
    if not neighbors.nnz:
        return 1.0
    sets = sort_by_rank(gram, neighbors, n_jobs)
    # With the target as a member of weight -1, the squared error is w' G w.
    test_sets = sort_by_rank(
        gram, neighbors + encode_one_hot(rows, len(gram.rows)), n_jobs
    )
    is_neighbor = test_sets.indices != ranks[expand_row_indices(test_sets)]
    train_batches = [
        (blocks, neighbors.data[sets[batch].data])
        for batch, blocks in gather_blocks(train, sets, n_jobs)
    ]
    test_batches = list(gather_blocks(test, test_sets, n_jobs))
    ridge_scales = gram.compute_ridge_scales(degrees)

    def compute_error(log_ridge: float) -> float:
        ridges, errors = ridge_scales * 2.0**log_ridge, np.empty(len(ranks))
        weights = np.full(test_sets.nnz, -1.0)
        weights[is_neighbor] = np.concatenate([
            solve_blocks(slice(0, len(b.indptr) - 1), b, targets, ridges, np.zeros(0))
            for b, targets in train_batches
        ])  # fmt: skip
        for batch, blocks in test_batches:
            start = test_sets.indptr[batch.start]
            _compute_quadratic_forms(blocks, weights[start:], errors[batch])
        return float(errors @ (n_draws / np.maximum(degrees[ranks], 1)))

    n_threads = n_jobs if neighbors.nnz >= _MIN_THREADED_SIZE else 1
    errors: dict[float, float] = {}
    candidates: list[float] = list(_LOG_RIDGE_GRID)
    for step in *_LOG_RIDGE_STEPS, 0:
        results = map_tasks(
            compute_error, candidates, n_jobs=n_threads, shared_memory=True
        )
        errors |= zip(candidates, results, strict=True)
        best = min(errors, key=errors.__getitem__)
        candidates = [max(best - step, 0), best + step]
    return 2.0**best


@kernel(allocates=False)
def _compute_quadratic_forms(blocks: Blocks, weights: Array, out: Array) -> None:
    """Fill `out`, float64 (n_sets,), with w' G[N, N] w; `weights` is by member."""
    for i in range(len(out)):
        first, out[i] = blocks.indptr[i], 0
        for j in range(first, blocks.indptr[i + 1]):
            row, off_diagonal = blocks.products[blocks.offsets[j] :], 0.0
            for k in range(j - first):
                off_diagonal += row[k] * weights[first + k]
            out[i] += weights[j] * (2 * off_diagonal + row[j - first] * weights[j])
