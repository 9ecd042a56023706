"""The dense solver: (I - z T)^-1, which gives the matrix R of Equation 4."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from skbip._kernels import compute_product_cost, multiply_to_dense, split_by_cost
from skbip._random_walk.graph import Walk
from skbip._runtime import (
    Array,
    limit_process_blas,
    limit_thread_blas,
    map_tasks,
    show_progress,
    split_rows,
)

_PANEL_WIDTH, _MIN_PANEL_WIDTH = 256, 64
# The cost of an output cell in multiply-adds. It limits a task's output to about 30 MB.
_CELL_COST = 12


def compute_inverse(walk: Walk, **task_options: Any) -> Array:
    """Return (I - z T)^-1 on `walk.inverse_side`, in the dtype of the links."""
    links, transposed = walk.links[walk.inverse_side], walk.links[1 - walk.inverse_side]
    n_nodes = links.shape[0]
    if walk.bipartite:
        matrix = np.empty((n_nodes, n_nodes), links.dtype)
        cell_costs = _CELL_COST * n_nodes * np.arange(n_nodes + 1)
        blocks = split_by_cost(compute_product_cost(links, transposed) + cell_costs)
        options: Any = task_options | {"description": "Counting paths"}
        products = map_tasks(_multiply_rows, blocks, links, transposed, **options)
        for rows, product in zip(blocks, products, strict=True):
            np.multiply(product, -walk.decay, out=matrix[rows])
    else:
        matrix = (links * -walk.decay).toarray()
    matrix.flat[:: n_nodes + 1] += 1
    with limit_process_blas(), limit_thread_blas():
        invert_in_place(matrix, **task_options)
    return matrix


def _multiply_rows(rows: slice, left: sp.csr_array, right: sp.csr_array) -> Array:
    """Return `rows` of `left @ right`. Only the upper triangle is computed."""
    product = multiply_to_dense(left[rows], right, rows.start)
    return product.astype(left.dtype, copy=False)


def invert_in_place(
    matrix: Array,
    n_jobs: int | None = None,
    verbose: int = 0,
    panel_width: int = _PANEL_WIDTH,
) -> None:
    """Invert a symmetric positive definite matrix, reading its upper triangle only.

    Block Gauss-Jordan elimination takes the n**3 operations of LAPACK's Cholesky
    inversion, but can be interrupted and gives the same bits for any `n_jobs`.
    """
    if len(matrix) <= _MIN_PANEL_WIDTH:
        matrix[:] = np.linalg.inv(np.triu(matrix) + np.triu(matrix, 1).T)
        return
    panels = split_rows(len(matrix), panel_width)
    options: Any = {"n_jobs": n_jobs, "shared_memory": True}
    for pivot in show_progress(iter(panels), len(panels), verbose, "Inverting"):
        rows = np.hstack([matrix[: pivot.start, pivot].T, matrix[pivot, pivot.start :]])
        pivot_inverse = rows[:, pivot].copy()
        invert_in_place(pivot_inverse, 1, panel_width=_MIN_PANEL_WIDTH)
        others = [panel for panel in panels if panel != pivot]
        shared = matrix, pivot, rows, pivot_inverse
        list(map_tasks(_eliminate_pivot, others, *shared, **options))
        matrix[pivot, pivot] = -pivot_inverse
    # The upper triangle now holds minus the inverse.
    list(map_tasks(_negate_and_mirror, panels, matrix, **options))


def _eliminate_pivot(
    panel: slice, matrix: Array, pivot: slice, pivot_rows: Array, pivot_inverse: Array
) -> None:
    """Update the rows `panel` of the upper triangle by their Schur complement."""
    multipliers = pivot_inverse @ pivot_rows[:, panel]
    if panel.start < pivot.start:
        matrix[panel, pivot] = multipliers.T
        column_ranges = [slice(panel.start, pivot.start), slice(pivot.stop, None)]
    else:
        matrix[pivot, panel] = multipliers
        column_ranges = [slice(panel.start, None)]
    for columns in column_ranges:
        matrix[panel, columns] -= multipliers.T @ pivot_rows[:, columns]


def _negate_and_mirror(panel: slice, matrix: Array) -> None:
    matrix[panel, panel.start :] *= -1
    matrix[panel.stop :, panel] = matrix[panel, panel.stop :].T
