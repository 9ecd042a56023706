"""The default FDSM on small tables and small strata, against complete enumeration."""

import time
from collections import Counter
from functools import cache
from itertools import combinations

import numpy as np
import scipy.sparse as sp
from scipy.special import expit, logit
from sklearn.utils import Bunch

from benchmarks.exact import compare_pair, format_range, format_ratios_by_level
from benchmarks.harness import run_sections, start_table
from skbip import LeverageProjector
from skbip.null_models._constrained.forced_cells import PooledCells
from skbip.null_models._constrained.masks import CellMask
from skbip.null_models._counting.small_tables import SmallTable, count_pairs


def enumerate_pmf(X, allowed, row_a, row_b):
    """Return the pmf of a pair's count over all tables with the margins of `X`.

    Every choice of the two rows is listed, and its completions are counted in integers.
    """
    others = [row for row in range(len(X)) if row not in (row_a, row_b)]

    def iterate_choices(row, remaining):
        available = [j for j in np.flatnonzero(allowed[row]).tolist() if remaining[j]]
        for columns in combinations(available, X[row].sum()):
            yield (
                set(columns),
                tuple(n - (j in columns) for j, n in enumerate(remaining)),
            )

    @cache
    def count_completions(index, remaining):
        if index == len(others):
            return 1
        if max(remaining) > len(others) - index:
            return 0
        choices = iterate_choices(others[index], remaining)
        normalize = sorted if is_unmasked else tuple
        return sum(
            count_completions(index + 1, tuple(normalize(r))) for _, r in choices
        )

    is_unmasked, n_tables = allowed.all(), Counter()
    for columns_a, after_a in iterate_choices(row_a, tuple(X.sum(axis=0).tolist())):
        for columns_b, after_b in iterate_choices(row_b, after_a):
            n_tables[len(columns_a & columns_b)] += count_completions(0, after_b)
    return np.array([n_tables[k] / n_tables.total() for k in range(X.shape[1] + 1)])


def enumerate_stratified_pmf(case, row_a, row_b):
    pmf = np.ones(1)
    for stratum in np.unique(case.strata):
        X, allowed = (m[:, case.strata == stratum] for m in (case.X, case.allowed))
        pmf = np.convolve(pmf, enumerate_pmf(X, allowed, row_a, row_b))
    return pmf


def make_case(rng, sizes, is_masked, n_strata=1):
    """Return a table with uneven margins, whose rows and strata have one of `sizes`."""
    n_rows, widths = rng.choice(sizes), rng.choice(sizes, n_strata)
    shape = n_rows, widths.sum()
    logits = rng.normal(size=(n_rows, 1)) + rng.normal(size=shape[1])
    links = rng.random(shape) < expit(
        rng.uniform(0, 1) * logits + rng.uniform(-0.7, 0.3)
    )
    allowed = rng.random(shape) < (rng.uniform(0.55, 0.9) if is_masked else 1)
    return Bunch(
        X=links & allowed, allowed=allowed, strata=np.arange(n_strata).repeat(widths)
    )


def fit_case(case, solver="auto"):
    projector = LeverageProjector(1, strata=case.strata, solver=solver)
    return projector.fit(case.X, allowed=case.allowed)


def compare_cases(cases, rng, solvers=("auto",), n_pairs=3):
    """Return for each solver the errors of `compare_pair`, and each fit's CPU time."""
    results = {solver: Bunch(errors=[], ratios=[], seconds=[]) for solver in solvers}
    for case in cases:
        pairs = [np.argsort(-case.X.sum(axis=1))[:2]]
        pairs += [rng.choice(len(case.X), 2, replace=False) for _ in range(n_pairs - 1)]
        pmfs = [enumerate_stratified_pmf(case, *pair) for pair in pairs]
        for solver, result in results.items():
            start = time.process_time()
            projector = fit_case(case, solver)
            result.seconds.append(time.process_time() - start)
            for pair, pmf in zip(pairs, pmfs, strict=True):
                comparison = compare_pair(projector, *pair, pmf)
                result.errors.append(comparison.mean_error)
                result.ratios.extend(comparison.ratios)
    return results


#: The number of tables, and the arguments of `make_case`.
FAMILIES = {
    "3 to 7 rows and columns": (200, range(3, 8), False),
    "The same, masked": (200, range(3, 8), True),
    "Three strata of 2 to 6": (100, range(2, 7), False, 3),
    "Three masked strata": (100, range(3, 7), True, 3),
    "8 or 9 rows and columns": (20, range(8, 10), False),
    "8 x 8, masked": (20, [8], True),
}


def measure_pvalues():
    add_row = start_table(
        "Every p-value of three pairs in each table, over the enumerated one",
        *("Tables", "Number", "Default", "Worst mean error", "Median seconds"),
        "solver='analytic'",
    )
    for name, (n_cases, *arguments) in FAMILIES.items():
        rng = np.random.default_rng(0)
        cases = [make_case(rng, *arguments) for _ in range(n_cases)]
        default, analytic = compare_cases(cases, rng, ("auto", "analytic")).values()
        add_row(
            *(name, n_cases, format_range(default.ratios)),
            *(
                f"{np.abs(default.errors).max():.3f}",
                f"{np.median(default.seconds):.3f}",
            ),
            format_range(analytic.ratios),
        )


def tile_case(case, n_copies):
    """Return `n_copies` of an unstratified case, each in its own stratum."""
    X, allowed = (np.tile(matrix, n_copies) for matrix in (case.X, case.allowed))
    return Bunch(
        X=X, allowed=allowed, strata=np.arange(n_copies).repeat(case.X.shape[1])
    )


def measure_strata_bias(n_strata=300, n_cases=3):
    add_row = start_table(
        f"Worst bias over {n_strata} equal strata, in standard deviations",
        *("Stratum", "Default", "solver='analytic'"),
    )
    for name, (_, sizes, is_masked, *stratified) in FAMILIES.items():
        rng, biases = np.random.default_rng(1), []
        for _ in range(0 if stratified else n_cases):
            case = make_case(rng, sizes, is_masked)
            pmf = enumerate_pmf(case.X, case.allowed, 0, 1)
            counts = np.arange(len(pmf))
            mean = pmf @ counts
            std = np.sqrt(max(n_strata * pmf @ (counts - mean) ** 2, 1e-12))
            fits = (
                fit_case(tile_case(case, n_strata), s) for s in ("auto", "analytic")
            )
            means = np.array([fit.pair_statistics(0, 1).expected for fit in fits])
            biases.append(np.abs(means - n_strata * mean) / std)
        if biases:
            add_row(name, *(f"{bias:.3f}" for bias in np.max(biases, axis=0)))


def compare_with_counting(n_rows, n_columns, allowed_fraction, seed, n_pairs=4):
    """Compare the default with counting beyond its budget, on a masked table."""
    rng = np.random.default_rng(seed)
    allowed, X = (
        rng.logistic(size=(n_rows, n_columns))
        < offset + 0.75 * (rng.normal(size=(n_rows, 1)) + rng.normal(size=n_columns))
        for offset in (logit(allowed_fraction), 0)
    )
    X &= allowed
    pooled = PooledCells.from_links(sp.csr_array(X), CellMask(sp.csr_array(allowed)))
    row_component = pooled.class_component[pooled.row_class, None]
    is_free = allowed & (row_component == pooled.group_component[pooled.column_group])
    degrees = (X & is_free).sum(axis=1), (X & is_free).sum(axis=0)
    pairs = np.argsort(-X.sum(axis=1))[: 2 * n_pairs].reshape(2, -1)
    log_pmfs, _ = count_pairs(
        SmallTable(is_free, X & ~is_free, *degrees, pooled.row_class),
        *pairs,
        min_states=64,
        max_states=512,
        max_error=0.04,
    )
    projector = LeverageProjector(1).fit(X, allowed=allowed)
    return [
        compare_pair(projector, *pair, np.exp(log_pmf))
        for pair, log_pmf in zip(pairs.T, log_pmfs, strict=True)
    ]


def measure_masked_tails():
    add_row = start_table(
        "The default over counting, for the eight largest rows of two masked tables",
        *("Shape", "Allowed", "p over 1e-3", "To 1e-6", "To 1e-10", "To 1e-20"),
    )
    for shape in (
        (20, 20, 0.5),
        (30, 30, 0.2),
        (30, 30, 0.7),
        (60, 60, 0.25),
        (8, 100, 0.7),
    ):
        results = [r for seed in (0, 1) for r in compare_with_counting(*shape, seed)]
        ratios = format_ratios_by_level(results, (1.1, 1e-3, 1e-6, 1e-10, 1e-20))
        add_row(f"{shape[0]} x {shape[1]}", f"{shape[2]:.0%}", *ratios)


if __name__ == "__main__":
    run_sections(measure_pvalues, measure_strata_bias, measure_masked_tails)
