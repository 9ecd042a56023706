"""Matrices whose FDSM is known exactly at any size, including the far tails.

Two rows have any degrees, and every other row has one link. The numbers of completions
of a column of degree k are then in the ratio 1 : k : k (k - 1), if it has neither of
the two rows, a given one, or both.
"""

from itertools import pairwise

import numpy as np
import scipy.sparse as sp
from sklearn.utils import Bunch

from skbip import LeverageProjector


def make_one_link_matrix(degree_a, degree_b, column_degrees):
    """Return such a matrix, with the two rows first. Column degrees are at least 2."""
    pair = np.arange(len(column_degrees)) < np.array([[degree_a], [degree_b]])
    columns = np.arange(len(column_degrees)).repeat(column_degrees - pair.sum(axis=0))
    entries = np.ones(len(columns)), columns, np.arange(len(columns) + 1)
    others = sp.csr_array(entries, (len(columns), len(column_degrees)))
    return sp.vstack([sp.csr_array(pair.astype(float)), others], format="csr")


def compute_one_link_pmf(degree_a, degree_b, column_degrees):
    """Return the pmf of the pair's count, by adding one column at a time."""
    weights = np.zeros((degree_a + 1, degree_b + 1, min(degree_a, degree_b) + 1))
    weights[0, 0, 0] = 1
    scale = (degree_a + degree_b) / column_degrees.sum()  # prevents overflow
    for k in column_degrees:
        previous = weights.copy()
        weights[1:] += k * scale * previous[:-1]
        weights[:, 1:] += k * scale * previous[:, :-1]
        weights[1:, 1:, 1:] += k * (k - 1) * scale**2 * previous[:-1, :-1, :-1]
    return weights[-1, -1] / weights[-1, -1].sum()


def generate_skewed_cases(n_cases, seed=0):
    """Yield two row degrees, and column degrees that are log-normal or have hubs."""
    rng = np.random.default_rng(seed)
    for case in range(n_cases):
        n_columns = rng.integers(20, 300)
        if case % 2:
            degrees = rng.lognormal(1, rng.uniform(1, 3), n_columns).clip(2, 5000)
        else:
            hubs = [rng.integers(100, 3000)] * rng.integers(1, 25)
            degrees = np.array(hubs + [rng.integers(2, 5)] * n_columns)
        yield *rng.integers(2, min(n_columns // 2, 40), 2), degrees.astype(int)


def compare_pair(projector, row_a, row_b, pmf):
    """Compare a fitted pair with its true `pmf`.

    Return the mean's error in standard deviations, the ratio of those,
    all true `pvalues` (lower tails, then upper), and the model's `ratios` to them.
    """
    null, counts = projector._projection_.null, np.flatnonzero(pmf > 1e-250)
    classes = [null.row_class[row].repeat(len(counts)) for row in (row_a, row_b)]
    pmf, pair = pmf[counts], projector.pair_statistics(row_a, row_b)
    pvalues = np.append(pmf.cumsum(), pmf[::-1].cumsum()[::-1])
    actual = [null.compute_log_pvalue(*classes, counts, s) for s in ("less", "greater")]
    std = np.sqrt(max(pmf @ (counts - pmf @ counts) ** 2, 1e-12))
    return Bunch(
        mean_error=float(pair.expected - pmf @ counts) / std,
        std_ratio=float(pair.std) / std,
        pvalues=pvalues,
        ratios=np.exp(np.concatenate(actual)) / pvalues,
    )


def compare_one_link_case(*case):
    projector = LeverageProjector(1, solver="analytic").fit(make_one_link_matrix(*case))
    return compare_pair(projector, 0, 1, compute_one_link_pmf(*case))


def format_range(values):
    return f"{min(values):.2f} to {max(values):.2f}" if len(values) else "no values"


def format_ratios_by_level(results, levels=(1.1, 1e-3, 1e-6, 1e-10)):
    """Return the range of the `ratios` between each two successive true p-values."""
    pvalues, ratios = (
        np.hstack([r[key] for r in results]) for key in ("pvalues", "ratios")
    )
    return [
        format_range(ratios[(pvalues <= high) & (pvalues > low)])
        for high, low in pairwise(levels)
    ]
