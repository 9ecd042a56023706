"""Pair sums by Hutchinson's estimator.

With the long paths factored as Y Z', a pair sum is linear in the columns of Y and Z. A
*probe* combines all columns with random signs, and gives an unbiased estimate.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from skbip._kernels import allocate_aligned, replace_data, scale_matrix
from skbip._random_walk.bridging.exact import sum_pair_products, sum_pairs_by_solves
from skbip._random_walk.bridging.push import estimate_push_cost, sum_pairs_by_push
from skbip._random_walk.bridging.short_paths import sum_short_paths
from skbip._random_walk.chebyshev import apply_step, solve_normwise
from skbip._random_walk.graph import Walk
from skbip._random_walk.relevance import choose_block_size
from skbip._runtime import Array, map_tasks

# Enough probes to estimate each standard error to about 10%.
_MIN_PROBES = 64
# A node whose relative standard error exceeds this multiple of `tol` uses forward push.
_MAX_ERROR_PER_TOL = 3
# More probes aim at this fraction of `tol`, so that one further round is enough.
_TARGET_FRACTION = 0.97
# The measured cost of a probe for each link of the graph, in links pushed.
_PROBE_COST = 2.0


def estimate_pair_sums(
    walk: Walk, side: int, seed: int, probe_cost: float = _PROBE_COST, **options: Any
) -> tuple[Array, Array]:
    """Return the pair sums and standard errors, with a mean relative error of `tol`.

    Short paths are summed exactly and long paths are probed. Noisy nodes get more
    probes or forward push, whichever is cheaper. `options` go to `map_tasks`.
    """
    links, width = walk.links[side], choose_block_size(walk)
    paths = _LongPaths.from_walk(walk, side)
    short_sums = sum_short_paths(paths.make_short_path_walk(), side, **options)
    exact_part = short_sums + paths.sum_probes(paths.eigenvector[:, None].copy())[0]
    rounding_errors = paths.bound_rounding_errors()
    has_pairs = (np.diff(links.indptr) > 1) & (short_sums > 0)
    moments, n_probes, n_planned = np.zeros((2, len(short_sums))), 0, _MIN_PROBES
    while n_probes < n_planned:
        tasks = range(n_probes // width, -(-n_planned // (2 * width)) * 2)
        moments += sum(map_tasks(_run_probes, tasks, paths, width, seed, **options))
        n_probes = tasks.stop * width
        mean, mean_square = moments / n_probes
        variance = np.maximum(mean_square - mean**2, 0) / (n_probes - 1)
        errors = np.sqrt(variance) + rounding_errors
        sums = np.maximum(exact_part + mean, short_sums)
        lower_bounds = np.maximum(sums - errors, short_sums)
        relative = np.divide(errors, lower_bounds, np.zeros(len(sums)), where=has_pairs)
        round_cost = probe_cost * links.nnz * n_probes
        cost, growth = _plan_probes(walk, side, short_sums, relative, round_cost)
        if cost > probe_cost * links.nnz * min(links.shape):
            return sum_pairs_by_solves(walk, side, **options), np.zeros(len(sums))
        n_planned = int(n_probes * growth)
    noisy = np.flatnonzero(relative > _MAX_ERROR_PER_TOL * walk.tol)
    sums[noisy] = sum_pairs_by_push(walk, side, noisy, short_sums[noisy], **options)
    errors[noisy] = short_sums[noisy] * walk.tol
    return sums, errors


def _plan_probes(
    walk: Walk, side: int, short_sums: Array, errors: Array, cost_so_far: float
) -> tuple[float, float]:
    """Return the least remaining cost, and its factor on the number of probes.

    `errors` are the relative standard errors after probes that cost `cost_so_far`.
    """
    links, max_error = walk.links[side], _MAX_ERROR_PER_TOL * walk.tol
    degrees, noisy = np.diff(links.indptr), np.flatnonzero(errors > max_error)
    push_cost = estimate_push_cost(walk, side, noisy, short_sums[noisy])
    # A push starts from each source that has a noisy neighbour.
    source_errors, noisy_errors = np.zeros(links.shape[1]), errors[noisy]
    sources = links[noisy].indices
    np.maximum.at(source_errors, sources, noisy_errors.repeat(degrees[noisy]))
    best_plan = np.inf, 1.0
    for growth in 1.25 ** np.arange(50):
        expected = errors[degrees > 1] / np.sqrt(growth)
        target = walk.tol * (1 if growth == 1 else _TARGET_FRACTION)
        if np.where(expected > max_error, walk.tol, expected).mean() <= target:
            probing_cost = cost_so_far * (growth - 1)
            n_sources = np.sum(source_errors > max_error * np.sqrt(growth))
            best_plan = min(best_plan, (probing_cost + push_cost * n_sources, growth))
            if probing_cost >= best_plan[0]:
                break
    return best_plan


@dataclass(frozen=True, eq=False)
class _LongPaths:
    """The paths between neighbours that are estimated. Arrays are by neighbour.

    In a bipartite graph, most of the variance would come from the diagonal of z T.
    With O the rest of z T, and S = (I - diag(z T))^-1, the inverse is
    M = S + S O S + M O S O S, and only the last term is probed.
    """

    walk: Walk
    side: int
    self_loops: Array  # the diagonal of z T
    self_loop_factors: Array  # the diagonal of S
    eigenvector: Array  # the dominant direction, which is summed exactly and deflated

    @classmethod
    def from_walk(cls, walk: Walk, side: int) -> Self:
        links = walk.links[1 - side]
        squares = replace_data(links, links.data**2)
        self_loops = squares.sum(axis=1) * walk.decay * walk.bipartite
        eigenvector = walk.compute_sqrt_degrees(1 - side) * np.sqrt(1 - self_loops)
        eigenvector /= eigenvector.max()  # the squares must not overflow
        eigenvector /= np.sqrt((eigenvector**2).sum())
        arrays = self_loops, 1 / (1 - self_loops), eigenvector
        return cls(walk, side, *(array.astype(links.dtype) for array in arrays))

    def make_short_path_walk(self) -> Walk:
        """Return a walk whose short paths are the terms that the probes omit."""
        if not self.walk.bipartite:
            return self.walk
        links, transposed = self.walk.links[self.side], self.walk.links[1 - self.side]
        ones = np.ones(links.shape[0])
        scaled = (
            scale_matrix(links, ones, self.self_loop_factors, links.dtype),
            scale_matrix(transposed, self.self_loop_factors, ones, links.dtype),
        )
        return replace(self.walk, links=scaled[::-1] if self.side else scaled)

    def bound_rounding_errors(self) -> Array:
        """Bound the rounding error of deflation, which the variance does not show."""
        vector, self_loops = self.eigenvector, self.self_loops
        epsilon = 10 * np.finfo(vector.dtype).eps
        is_absorbed = vector * (self.walk.decay - self_loops) < epsilon * self_loops
        errors = (vector * np.maximum(is_absorbed, epsilon)).astype(vector.dtype)
        columns = errors[:, None].copy(), vector[:, None].copy()
        return sum_pair_products(self.walk.links[self.side], *columns)[0]

    def sum_probes(self, probes: Array) -> Array:
        """Return each node's sum and sum of squares over `probes`, which is changed."""
        walk, other_side = self.walk, 1 - self.side
        decay = probes.dtype.type(walk.decay)
        if walk.bipartite:
            probes *= np.sqrt(self.self_loop_factors)[:, None]
            Y = apply_step(walk, other_side, probes)
            Y *= decay
            Z = probes * self.self_loops[:, None]
            Y -= Z
            np.multiply(Y, self.self_loop_factors[:, None], out=Z)
        else:  # paths of three or more links
            Z = apply_step(walk, other_side, probes)
            Y = apply_step(walk, other_side, Z)
            Y *= decay**3
        Y = solve_normwise(walk, other_side, Y, min(walk.tol, 1e-2))
        return sum_pair_products(walk.links[self.side], Y, Z)


def _run_probes(task: int, paths: _LongPaths, width: int, seed: int) -> Array:
    """Draw `width` vectors of random signs, deflate them, and return their moments."""
    vector, rng = paths.eigenvector, np.random.default_rng([seed, task])
    probes = allocate_aligned(len(vector), width, vector.dtype)
    probes[:] = 2 * rng.integers(2, size=probes.shape, dtype=np.int8) - 1
    projections = np.einsum("i,ij->j", vector, probes, dtype=np.float64)
    probes -= vector[:, None] * projections.astype(vector.dtype)
    return paths.sum_probes(probes)
