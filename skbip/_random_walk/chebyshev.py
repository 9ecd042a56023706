"""The iterative solver of Equation 2: Chebyshev iteration on (I - z T) x = b."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import scipy.sparse as sp

from skbip._kernels import maximum, multiply_dense, to_dense_columns
from skbip._random_walk.graph import Walk
from skbip._runtime import Array, kernel

# Smaller values are flushed to zero, because arithmetic on subnormal numbers is slow.
_FLUSH_THRESHOLD = {"float32": 1e-33, "float64": 1e-295}
# Flushing leaves a value accurate if it is this factor above the threshold.
_FLUSH_MARGIN = 1e8


def apply_step(walk: Walk, side: int, block: Array) -> Array:
    """Return `T @ block`."""
    if walk.bipartite:
        block = multiply_dense(walk.links[1 - side], block)
    return multiply_dense(walk.links[side], block)


def count_iterations(walk: Walk, rtol: float) -> int:
    """Return the number of iterations that reduce the error's norm by `rtol`."""
    center, radius = _bound_spectrum(walk)
    degree = np.arccosh(1 / rtol) / np.arccosh(center / max(radius, 1e-300))
    return max(2, int(np.ceil(degree)) - 1)


def solve_normwise(walk: Walk, side: int, block: Array, rtol: float) -> Array:
    """Return `(I - z T)^-1 @ block`, with the error `rtol` relative to its norm."""
    iterates = _iterate(walk, side, block, apply_step(walk, side, block))
    return next(islice(iterates, count_iterations(walk, rtol) - 1, None))


def solve_entrywise(walk: Walk, side: int, queries: sp.csr_array) -> Array:
    """Return `(I - z T)^-1 @ queries.T`, with a small relative error in every entry.

    Each query stops when it has converged, so its result is independent of its batch.
    """
    center, radius = _bound_spectrum(walk)
    rate = radius / (center + np.sqrt(center**2 - radius**2))
    # At this convergence rate, the error is rate / (1 - rate) times the last change.
    rtol = walk.relevance_rtol * min((1 - rate) / max(rate, 1e-9), 4)
    rtol = max(rtol, 30 * np.finfo(queries.dtype).eps)
    min_accurate = _FLUSH_THRESHOLD[queries.dtype.name] * _FLUSH_MARGIN
    tolerances = np.array([rtol, min_accurate], queries.dtype)

    # The first product is cheaper while the queries are sparse.
    stepped = to_dense_columns(queries @ walk.links[side])
    if walk.bipartite:
        stepped = multiply_dense(walk.links[side], stepped)
    iterates = _iterate(walk, side, to_dense_columns(queries), stepped)
    min_iterations = count_iterations(walk, walk.relevance_rtol)
    previous = next(islice(iterates, min_iterations - 1, None))
    solution, is_active = np.empty_like(previous), np.ones(queries.shape[0], bool)
    while is_active.any():
        current, excess = next(iterates), np.zeros(len(is_active), previous.dtype)
        _find_excess_change(previous, current, *tolerances, excess)
        np.copyto(solution, current, where=is_active & (excess == 0))
        previous, is_active = current, is_active & (excess > 0)

    if solution.dtype == np.float32:
        underflows = ((solution != 0) & (solution < min_accurate)).any(axis=0)
        if underflows.any():
            solution = solution.astype(float)
            solution[:, underflows] = solve_entrywise(
                walk.to_float64(), side, queries[underflows].astype(float)
            )
    return solution


def _bound_spectrum(walk: Walk) -> tuple[float, float]:
    """Return the center and radius of an interval with all eigenvalues of I - z T."""
    radius = walk.decay / 2 if walk.bipartite else walk.decay
    return 1 - walk.decay + radius, radius


def _iterate(walk: Walk, side: int, block: Array, stepped: Array) -> Iterator[Array]:
    """Yield the iterates for b = `block`. `stepped` is `T @ b`, and is overwritten.

    x_next = w x + (1 - w) x_previous + w (b - x + z T x) / center, with momentum w.
    """
    center, radius = _bound_spectrum(walk)
    flush_threshold = _FLUSH_THRESHOLD[block.dtype.name]
    previous, current, momentum = block, block, 2.0
    # The first two iterates are 0 and b / center. These factors avoid storing them.
    scales = np.array([1 / center, 1 / center, 1 / center, 0])
    while True:
        momentum = 1 / (1 - (radius / center) ** 2 * momentum / 4)
        gain = momentum / center
        weights = scales * [gain * walk.decay, momentum, momentum - gain, 1 - momentum]
        coefficients = np.append(weights, flush_threshold).astype(block.dtype)
        terms = (term.ravel() for term in (stepped, block, current, previous))
        _combine_linearly(coefficients, *terms)
        previous, current = current, stepped
        scales = np.array([1, 1 / center, 1, scales[2]])
        yield current
        stepped = apply_step(walk, side, current)


@kernel
def _combine_linearly(
    coefficients: Array, out: Array, x: Array, y: Array, z: Array
) -> None:
    """Set out = a out + b x + c y + d z, and flush small values to zero.

    coefficients : float (5,), which are a, b, c, d and the flush threshold
    out, x, y, z : float (n,), of the same dtype
    """
    a, b, c, d = coefficients[0], coefficients[1], coefficients[2], coefficients[3]
    flush_threshold = coefficients[4]
    for i in range(len(out)):
        value = a * out[i] + b * x[i] + c * y[i] + d * z[i]
        out[i] = value if abs(value) > flush_threshold else 0


@kernel
def _find_excess_change(
    previous: Array, current: Array, rtol: float, offset: float, out: Array
) -> None:
    """Find each column's maximum of |current - previous| - rtol (current + offset).

    previous, current : float (n_nodes, n_queries)
    out : float (n_queries,), zero on entry. It stays zero for a converged column.
    """
    for node in range(current.shape[0]):
        for query in range(current.shape[1]):
            value = current[node, query]
            excess = abs(value - previous[node, query]) - rtol * (value + offset)
            out[query] = maximum(out[query], excess)
