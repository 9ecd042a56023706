"""Anderson acceleration of a fixed-point iteration on log weights."""

from collections.abc import Callable

import numpy as np

from skbip._runtime import Array

# These affect how fast the iteration converges, and not its fixed point.
_MAX_ITERATIONS, _HISTORY_LENGTH, _DAMPING, _MAX_STEP = 200, 6, 0.7, 2


def solve_fixed_point(
    compute_step: Callable[[Array], tuple[Array, float]], start: Array, tolerance: float
) -> tuple[Array, float]:
    """Return the last point passed to `compute_step`, and its error.

    `compute_step(point)` returns an update and the error of `point`. SciPy's `anderson`
    cannot bound the step size, and log weights diverge without a bound.
    """
    points: list[Array] = []
    steps: list[Array] = []
    point, min_error = start, np.inf
    for n_left in range(_MAX_ITERATIONS, -1, -1):
        step, error = compute_step(point)
        if error <= tolerance or not n_left:
            break
        if error > 2 * min_error:  # restart
            points, steps, min_error = [], [], error
        min_error = min(min_error, error)
        step = step.clip(-_MAX_STEP, _MAX_STEP) * _DAMPING
        points = [*points[-_HISTORY_LENGTH:], point]
        steps = [*steps[-_HISTORY_LENGTH:], step]
        if len(points) > 1:
            point_diffs, step_diffs = np.diff(points, axis=0), np.diff(steps, axis=0)
            gram = np.einsum("in,jn->ij", step_diffs, step_diffs)
            gram += np.eye(len(gram)) * (1e-8 * gram.trace() + 1e-300)
            mix = np.linalg.solve(gram, np.einsum("in,n->i", step_diffs, step))
            step = step - np.einsum("i,in->n", mix, point_diffs + step_diffs)
        point = point + step / max(1, np.abs(step).max() / _MAX_STEP)
    return point, error
