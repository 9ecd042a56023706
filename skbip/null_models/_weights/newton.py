"""Row weights under which the expected degree of every row is its observed degree.

In the SDSM, a column has row a with probability expit(log_weights[a] + tilt), where the
tilt gives the column its mean degree. The analytic FDSM also conditions each column on
its exact degree. One Newton iteration fits both.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from skbip._kernels import find_run_offsets
from skbip._runtime import Array
from skbip.null_models._weights.conditional_poisson import (
    TILT_TOLERANCE,
    compute_odds,
    condition_rows,
    tilt_rows,
)

_MAX_ITERATIONS = 300
# Columns are pooled in bins of this width in logit(degree / n_rows). The mean count
# stays exact, and the relative error of the variance is about width ** 2 / 12.
_GROUP_WIDTH = 0.12


class ConvergenceError(RuntimeError):
    """No weights were found that reproduce the row degrees."""

    @classmethod
    def from_residual(cls, residual: float) -> ConvergenceError:
        """Return the error for a degree that is `residual` standard deviations off."""
        return cls(
            "The null model's weights did not converge: an expected row degree is "
            f"still {residual:.2g} standard deviations off. Sample the FDSM instead, "
            "with solver='curveball'."
        )


class DegreeCounts(NamedTuple):
    """Distinct degrees, and the number of rows or columns with each."""

    degrees: Array
    sizes: Array


class FittedWeights(NamedTuple):
    """The weight of each row class, and the probabilities for each column group."""

    log_weights: Array
    groups: DegreeCounts
    inclusion: Array  # (n_groups, n_classes): a column has a given row of the class
    joint_inclusion: Array  # it has two given rows of the class
    residual: float  # the largest error of an expected degree, in standard deviations


def fit_sdsm(
    rows: DegreeCounts, columns: DegreeCounts, tolerance: float = 1e-8
) -> FittedWeights:
    """Fit the model that fixes the degrees of both sides in expectation."""
    tilts = np.zeros(len(columns.degrees))

    def compute_inclusions(odds: Array) -> tuple[Array, Array]:
        p = tilt_rows(odds, rows.sizes, columns.degrees, tolerance / 1e3, tilts)
        return p, p * p

    start = logit(rows.degrees / columns.sizes.sum())
    return _run_newton(compute_inclusions, start, rows, columns, tolerance, False)


def fit_fdsm(rows: DegreeCounts, columns: DegreeCounts) -> FittedWeights:
    """Fit the model that fixes column degrees exactly, and row degrees on average."""
    offsets = find_run_offsets(
        logit(columns.degrees / rows.sizes.sum()) // _GROUP_WIDTH
    )
    sdsm = fit_sdsm(rows, _pool_columns(columns, offsets), tolerance=1e-2)

    # A group has one tilt, under which each of its degrees must be likely.
    std = np.sqrt((sdsm.inclusion - sdsm.joint_inclusion) @ rows.sizes)
    max_range = np.repeat(np.maximum(1, 4 * std), np.diff(offsets))
    offsets = np.union1d(offsets, find_run_offsets(columns.degrees // max_range))
    groups = _pool_columns(columns, offsets)
    tilts = np.zeros(len(groups.degrees))

    def compute_inclusions(odds: Array) -> Array:
        p = tilt_rows(odds, rows.sizes, groups.degrees, TILT_TOLERANCE, tilts)
        return condition_rows(p, rows.sizes, *columns, offsets)

    return _run_newton(compute_inclusions, sdsm.log_weights, rows, groups, 1e-8, True)


def _pool_columns(columns: DegreeCounts, offsets: Array) -> DegreeCounts:
    sizes = np.add.reduceat(columns.sizes, offsets[:-1])
    n_links = np.add.reduceat(columns.sizes * columns.degrees, offsets[:-1])
    return DegreeCounts(n_links / sizes, sizes)


def _run_newton(
    compute_inclusions: Callable[[Array], tuple[Array, Array] | Array],
    log_weights: Array,
    rows: DegreeCounts,
    groups: DegreeCounts,
    tolerance: float,
    is_conditional: bool,
) -> FittedWeights:
    """Maximize the likelihood from the start `log_weights`, with backtracking."""
    scale = np.sqrt(np.minimum(rows.degrees, groups.sizes.sum() - rows.degrees))
    step, slope = np.zeros_like(log_weights), np.inf
    for _ in range(_MAX_ITERATIONS):
        inclusion, joint = compute_inclusions(compute_odds(log_weights + step)[None])
        error = rows.degrees - groups.sizes @ inclusion
        if (residual := float(np.abs(error / scale).max())) <= tolerance:
            return FittedWeights(log_weights + step, groups, inclusion, joint, residual)
        gradient = rows.sizes * error
        if not gradient @ step >= -0.5 * slope:  # the step went far past the maximum
            step, slope = step / 2, slope / 2
            continue
        log_weights = log_weights + step
        step = _solve_hessian(gradient, inclusion, rows, groups, is_conditional)
        step /= max(1, np.abs(np.diff(step)).max(initial=0) / 2)
        slope = gradient @ step
    raise ConvergenceError.from_residual(residual)


def _solve_hessian(
    gradient: Array, p: Array, rows: DegreeCounts, groups: DegreeCounts, rescale: bool
) -> Array:
    """Solve with the covariance diag(u) - u u' / sum(u) of a column, u = p (1 - p).

    That is the SDSM's exact Hessian. With `rescale`, it has the trace of the
    conditional model's. Woodbury's identity leaves one equation for each group.
    """
    variance = np.maximum(p * (1 - p), 1e-30)
    coupling = variance * rows.sizes
    total, weight = coupling.sum(axis=1), groups.sizes.astype(float)
    if rescale:
        weight /= np.maximum(1 - (coupling * variance).sum(axis=1) / total**2, 0.5)
    root = np.sqrt(weight @ coupling)
    coupling *= np.sqrt(weight / total)[:, None] / root
    # Without the ridge it is singular, as a common shift of the weights has no effect.
    system = np.eye(len(total)) * (1 + 1e-10) - coupling @ coupling.T
    scaled = gradient / root
    step = (scaled + np.linalg.solve(system, coupling @ scaled) @ coupling) / root
    return step - step.mean()
