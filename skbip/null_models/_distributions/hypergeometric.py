"""The hypergeometric distribution: the overlap of two uniform subsets of n columns."""

import math
from typing import Any

import numpy as np

from skbip._kernels import minimum
from skbip._runtime import Array, kernel
from skbip.null_models._distributions.tail_sums import (
    compute_log_tail_from_outer,
    compute_log_tail_ratio,
    make_table,
)


def compute_hypergeometric_mean(degree_a: Array, degree_b: Array, n: Any) -> Array:
    """Return d_a d_b / n."""
    return degree_a * degree_b / np.maximum(n, 1)


def compute_hypergeometric_variance(degree_a: Array, degree_b: Array, n: Any) -> Array:
    """Return d_a d_b (n - d_a) (n - d_b) / (n^2 (n - 1))."""
    factor = (n - degree_a) * (n - degree_b) / np.maximum(n * (n - 1), 1)
    return compute_hypergeometric_mean(degree_a, degree_b, n) * factor


def compute_hypergeometric_log_tail(
    degree_a: Array, degree_b: Array, n: Any, count: Array, upper: Array
) -> Array:
    """Return log P(>= count) where `upper`, and log P(<= count) elsewhere."""
    margins, out = np.empty((3, len(count))), np.empty(len(count))
    margins[:2], margins[2] = np.sort([degree_a, degree_b], axis=0), n

    def compute_outer(count: Array, upward: Array) -> Array:
        _fill_outer_tails(count, upward, margins, out)
        return out

    mean = compute_hypergeometric_mean(degree_a, degree_b, n)
    return compute_log_tail_from_outer(compute_outer, count, mean, upper)


@kernel
def _fill_outer_tails(count: Array, upward: Array, margins: Array, out: Array) -> None:
    """`margins` is float64 of shape (3, n_pairs), with both degrees and n."""
    for i in range(len(out)):
        degree_a, degree_b, n = margins[0, i], margins[1, i], margins[2, i]
        table = make_table(float(count[i]), degree_a, degree_b, n)
        if minimum(*table) < 0:
            out[i] = -math.inf
            continue
        log_pmf = -math.lgamma(n + 1.0)
        for margin in degree_a, n - degree_a, degree_b, n - degree_b:
            log_pmf += math.lgamma(margin + 1)
        for cell in table:
            log_pmf -= math.lgamma(cell + 1)
        odds = table[1] * table[2] / (table[0] * table[3])
        out[i] = log_pmf + compute_log_tail_ratio(table, odds, 1.0, upward[i])
