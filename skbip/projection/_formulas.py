"""The statistics of a pair of rows, for scalars in kernels and arrays elsewhere."""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

from skbip._runtime import Array


@register_jitable
def compute_leverage(count: Any, expected: Any) -> Any:
    """Return the co-occurrence count minus its null mean (Zweig, 2010)."""
    return count - expected


@register_jitable
def compute_zscore(leverage: Any, std: Any) -> Any:
    """Return the leverage in null standard deviations."""
    return leverage / std


@register_jitable
def compute_lift(leverage: Any, expected: Any) -> Any:
    """Return count / expected."""
    return leverage / expected + 1


@register_jitable
def compute_signed_lift(leverage: Any, expected: Any) -> Any:
    """Return the lift of a positive edge, and lift - 1 for a negative one."""
    return compute_lift(leverage, expected) - (leverage <= 0)


def compute_significance(leverage: Array, log_pvalue: Array) -> Array:
    """Return -log10 p, with the sign of the leverage."""
    return np.copysign(log_pvalue / math.log(10), leverage)


def compute_pvalue(log_pvalue: Array) -> Array:
    """Return exp(log_pvalue), clipped at the smallest normal float."""
    return np.maximum(np.exp(log_pvalue), np.finfo(float).tiny)
