"""One small ridge regression for each row: w = (G[N, N] + ridge)^-1 G[N, i].

The method is related to fsSLIM (Ning and Karypis, 2011), and to the sparse Markov
random fields of Steck (2019).
"""

import math
from typing import Any

import numpy as np
import scipy.sparse as sp

from skbip._kernels import (
    allocate_aligned_zeros,
    compute_offsets,
    count_per_row,
    load_vector,
    maximum,
    prefetch,
    split_by_cost,
    store_vector,
)
from skbip._regression.blocks import Blocks, gather_blocks, sort_by_rank
from skbip._regression.gram import Gram
from skbip._runtime import Array, check_memory, kernel, map_tasks, subkernel

_TASK_COST = 4e8
_VECTOR_WIDTH = 64
#: A positive semi-definite block has pivots of at least the ridge. A matrix of
#: leverages can be indefinite: below this fraction of the ridge, the ridge is divided
#: by it and the factorisation restarts.
MIN_PIVOT_FRACTION = 0.25
#: The lower bound on a target's unexplained variance, as a fraction of its variance.
#: It keeps the partial correlations of an indefinite block inside (-1, 1).
MIN_RESIDUAL_FRACTION = 0.05


def solve_regressions(
    gram: Gram,
    neighbors: sp.csr_array,
    ridge: float,
    variances: Array | None,
    n_jobs: int | None,
    verbose: int = 0,
) -> Array:
    """Regress targets on their neighbours, and return a value for each neighbour.

    A row of `neighbors` holds a target's products with its neighbours. The values are
    the weights or, given the targets' `variances`, the partial correlations.
    """
    max_size = int(count_per_row(neighbors).max(initial=0))
    description = f"A regression on {max_size:,} neighbours"
    check_memory(24 * max_size**2, description, "Lower n_neighbors.")
    sets, values = sort_by_rank(gram, neighbors, n_jobs), np.empty(neighbors.nnz)
    ridges = ridge * gram.compute_ridge_scales(count_per_row(gram.matrix))
    if variances is None:
        variances = np.zeros(0)
    variances = variances + ridge * gram.compute_ridge_scales(variances)
    options: Any = {"n_jobs": n_jobs, "verbose": verbose, "description": "Regressing"}
    for batch, blocks in gather_blocks(gram, sets, n_jobs):
        entries = sets.data[sets.indptr[batch.start] : sets.indptr[batch.stop]]
        costs = (np.diff(blocks.indptr) + 20) ** 3
        tasks = split_by_cost(compute_offsets(costs), _TASK_COST)
        shared = blocks, neighbors.data[entries], ridges, variances[batch]
        results = map_tasks(solve_blocks, tasks, *shared, **options)
        for task, result in zip(tasks, results, strict=True):
            values[entries[blocks.indptr[task.start] : blocks.indptr[task.stop]]] = (
                result
            )
    return values


def solve_blocks(
    sets: slice, blocks: Blocks, targets: Array, ridges: Array, variances: Array
) -> Array:
    """Return the weights, or the partial correlations, of a range of the sets."""
    indptr = blocks.indptr[sets.start : sets.stop + 1]
    values = targets[indptr[0] : indptr[-1]].astype(np.float32)
    max_size = np.diff(indptr).max(initial=0)
    # An odd number of cache lines in a row spreads a column over the cache sets.
    width = (max_size // _VECTOR_WIDTH + 2) * _VECTOR_WIDTH + 16
    factor = allocate_aligned_zeros((max_size + 2) * width, np.float32)
    _solve_systems(
        blocks, indptr, ridges, variances[sets], factor.reshape(-1, width), values
    )
    return values


@kernel(allocates=False)
def _solve_systems(
    blocks: Blocks,
    indptr: Array,
    ridges: Array,
    variances: Array,
    factor: Array,
    values: Array,
) -> None:
    """Solve (G[N, N] + diag(ridges[N])) w = g for each set N.

    indptr : int64 (n_sets + 1,), a slice of `blocks.indptr`.
    ridges : float64 (n_rows,), by rank.
    variances : float64 (n_sets,), each target's G[i, i] + ridge; or empty. If given,
        the output is -P[i, j] / sqrt(P[i, i] P[j, j]), where P inverts G on N and i.
    factor : float32 (max_size + 2, width), workspace.
    values : float32 (n_members,), g on entry and the output on return.
    """
    row, inverse_diagonal = factor[-1], factor[-2]
    for i in range(len(indptr) - 1):
        first, size = indptr[i], indptr[i + 1] - indptr[i]
        weights, ridge_scale = values[first - indptr[0] :][:size], 1.0
        while not _factorize_block(
            blocks, first, size, ridges, ridge_scale, factor, row
        ):
            ridge_scale /= MIN_PIVOT_FRACTION
        explained = _solve_triangular(factor, weights)
        if len(variances):
            residual = maximum(
                variances[i] - explained, MIN_RESIDUAL_FRACTION * variances[i]
            )
            _compute_inverse_diagonal(factor, size, row, inverse_diagonal)
            for j in range(size):
                weights[j] /= math.sqrt(
                    inverse_diagonal[j] * residual + weights[j] * weights[j]
                )


@subkernel
def _factorize_block(
    blocks: Blocks,
    first: int,
    size: int,
    ridges: Array,
    ridge_scale: float,
    factor: Array,
    row: Array,
) -> bool:
    """Compute the lower triangular F with F' F = block + ridge, from its last row up.

    The set is `blocks.members[first : first + size]`. Return False at a small pivot.
    LAPACK's sposv takes 1.5 times as long on blocks of 100 rows.
    """
    products = blocks.products
    for j in range(size - 1, -1, -1):
        start = blocks.offsets[first + j]
        ridge = ridges[blocks.members[first + j]] * ridge_scale
        for line in range(0, j, 16):
            prefetch(products, blocks.offsets[maximum(first + j - 3, 0)] + line)
        for k in range(_VECTOR_WIDTH):
            row[np.uint64(j + k)] = 0
        for k in range(j + 1):
            row[k] = products[np.uint64(start + k)]
        for k in range(0, j + 1, _VECTOR_WIDTH):
            store_vector(
                row, k, _subtract_rows(row, factor, factor[:, j], k, j + 1, size)
            )
        pivot = row[j] + ridge
        if not pivot > MIN_PIVOT_FRACTION * ridge:
            return False
        scale = np.float32(1 / math.sqrt(pivot))
        for k in range(0, j + 1, _VECTOR_WIDTH):
            store_vector(factor[j], k, load_vector(row, k, _VECTOR_WIDTH) * scale)
        factor[j, j] = math.sqrt(pivot)
    return True


@subkernel
def _solve_triangular(factor: Array, x: Array) -> float:
    """Solve F' F x = b, where `x` holds b on entry, and return b' x."""
    explained = 0.0
    for j in range(len(x) - 1, -1, -1):
        x[j] = value = x[j] / factor[j, j]
        explained += value * value
        for k in range(j):
            x[k] -= value * factor[j, k]
    for j in range(len(x)):
        x[j] = value = x[j] / factor[j, j]
        for k in range(j + 1, len(x)):
            x[k] -= value * factor[k, j]
    return explained


@subkernel
def _compute_inverse_diagonal(factor: Array, size: int, row: Array, out: Array) -> None:
    """Fill `out` with the diagonal of (F' F)^-1. This overwrites F with its inverse."""
    for j in range(size):
        for k in range(j + _VECTOR_WIDTH):
            row[k] = k == j
        scale = np.float32(1) / factor[j, j]
        squares = load_vector(row, j, _VECTOR_WIDTH) * 0
        for k in range(0, j + 1, _VECTOR_WIDTH):
            vector = _subtract_rows(row, factor, factor[j], k, k, j) * scale
            store_vector(factor[j], k, vector)
            squares = squares + vector * vector
        store_vector(row, 0, squares)
        out[j] = 0
        for k in range(_VECTOR_WIDTH):
            out[j] += row[k]


@subkernel(forceinline=True)
def _subtract_rows(
    row: Array, factor: Array, weights: Array, column: int, start: int, stop: int
) -> Any:
    """Return row - weights[start:stop] @ factor[start:stop], from `column` on."""
    vector = load_vector(row, column, _VECTOR_WIDTH)
    for i in range(np.uint64(start), np.uint64(stop)):
        vector = vector - load_vector(factor[i], column, _VECTOR_WIDTH) * weights[i]
    return vector
