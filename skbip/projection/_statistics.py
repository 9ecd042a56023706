"""The statistics of selected pairs of fitted rows under the null model."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import scipy.sparse as sp
from sklearn.utils import Bunch

from skbip._kernels import find_run_offsets
from skbip._runtime import Array, map_tasks, split_rows
from skbip.null_models import NullModel
from skbip.projection._formulas import (
    compute_leverage,
    compute_lift,
    compute_pvalue,
    compute_zscore,
)
from skbip.projection._output import Columns
from skbip.projection._search.counting import multiply_row_pairs
from skbip.projection._search.search import ParallelOptions
from skbip.projection._significance.pair_tests import run_tests
from skbip.projection._significance.triples import Triples
from skbip.projection._state import Projection

_PAIRS_PER_TASK, _MIN_PREPARED_PAIRS = 2**15, 2000
_MAX_LISTED_ZSCORE = 6


def describe_pairs(
    projection: Projection,
    rows_a: Array,
    rows_b: Array,
    n_jobs: int | None,
    counts: Array | None = None,
    adjust: Callable[[Array], Array] | None = None,
) -> Columns:
    """Describe pairs of fitted rows. A row paired with itself meets a new copy.

    `adjust` maps log p-values to log adjusted p-values, for one more column.
    """
    if counts is None:
        counts = multiply_row_pairs(projection.links, rows_a, rows_b, n_jobs)
    null, classes = projection.null, projection.null.row_class.astype(np.int32)
    if len(counts) > _MIN_PREPARED_PAIRS:
        null = null.precompute_tables(n_jobs)
    triples = Triples(classes[rows_a], classes[rows_b], counts).sort_classes()
    columns = _describe_triples(triples, null, projection, n_jobs, adjust)
    if len(loops := np.flatnonzero(rows_a == rows_b)):
        null, copy_classes = projection.add_copies(rows_a[loops])
        triples = triples.take(loops)._replace(class_a=copy_classes)
        for name, values in _describe_triples(
            triples, null, projection, n_jobs
        ).items():
            columns[name][loops] = values
    return {"count": counts} | columns


def _describe_triples(
    triples: Triples,
    null: NullModel,
    projection: Projection,
    n_jobs: int | None,
    adjust: Callable[[Array], Array] | None = None,
) -> Columns:
    distinct, inverse = triples.deduplicate()
    blocks = split_rows(len(distinct.counts), _PAIRS_PER_TASK) or [slice(0)]
    tasks = [distinct.take(block) for block in blocks]
    shared = null, projection.settings.alternative, projection.n_full_columns
    parts = list(map_tasks(_describe_block, tasks, *shared, n_jobs=n_jobs))
    columns = {name: np.concatenate([p[name] for p in parts]) for name in parts[0]}
    if adjust is not None:
        columns["adjusted_pvalue"] = compute_pvalue(adjust(columns["log_pvalue"]))
    return {name: values[inverse] for name, values in columns.items()}


def _describe_block(
    triples: Triples, null: NullModel, alternative: str, n_full_columns: int
) -> Columns:
    expected, variance = null.compute_moments(triples.class_a, triples.class_b)
    leverage = compute_leverage(triples.counts, expected)
    log_pvalue = null.compute_log_pvalue(*triples, alternative)
    return {
        "expected": expected,
        "std": np.sqrt(variance),
        "leverage": leverage,
        "zscore": compute_zscore(leverage, np.sqrt(null.get_divisor(variance))),
        "lift": compute_lift(leverage, null.get_divisor(expected - n_full_columns)),
        "pvalue": compute_pvalue(log_pvalue),
        "log_pvalue": log_pvalue,
    }


def describe_edges(
    projection: Projection, edges: sp.coo_array, order: Array, parallel: ParallelOptions
) -> Columns:
    """Describe `edges` in the `order` of their magnitude, adjusted over all pairs."""
    adjust, n_jobs = partial(_adjust_pvalues, projection, parallel), parallel.n_jobs
    sources, targets = edges.row.take(order), edges.col.take(order)
    if projection.settings.statistic != "leverage":
        counts = multiply_row_pairs(projection.links, edges.row, edges.col, n_jobs)
        return describe_pairs(
            projection, sources, targets, n_jobs, counts[order], adjust
        )

    # A leverage and two classes determine all statistics, and such edges are adjacent.
    classes = projection.null.row_class.astype(np.int32)
    triples = Triples(classes.take(sources), classes.take(targets), edges.data[order])
    offsets = find_run_offsets(*triples.sort_classes())
    firsts, lengths = offsets[:-1], np.diff(offsets)
    class_a, class_b, leverage = triples.take(firsts)
    counts = np.rint(leverage + projection.null.compute_mean(class_a, class_b)).astype(
        np.int64
    )
    pairs = sources[firsts], targets[firsts]
    columns = describe_pairs(projection, *pairs, n_jobs, counts, adjust)
    return {name: values.repeat(lengths) for name, values in columns.items()}


def _adjust_pvalues(
    projection: Projection, parallel: ParallelOptions, log_pvalues: Array
) -> Array:
    settings = projection.settings
    if settings.correction is None or not len(log_pvalues):
        return log_pvalues
    family = projection.significant_tests
    if family is None or settings.correction == "fdr_discrete":
        projection = replace(
            projection, null=projection.null.precompute_tables(parallel.n_jobs)
        )
    correction = projection.create_correction(projection.index.rows)
    if settings.correction == "bonferroni":  # the others depend on all p-values
        family = log_pvalues, np.ones(len(log_pvalues), np.int64)
    elif family is None:
        search = projection.create_search(parallel)
        tests = run_tests(search, correction, settings.alpha or 1.0)
        family = tests.log_pvalues, tests.frequencies
    return correction.adjust_pvalues(*family)(log_pvalues)


def compute_null_distribution(projection: Projection, row_a: int, row_b: int) -> Bunch:
    """Return the likely counts of a pair under the null model, with probabilities."""
    null, classes = projection.null, projection.null.row_class
    class_a, class_b = classes[[row_a]], classes[[row_b]]
    if row_a == row_b:
        null, class_a = projection.add_copies(np.array([row_a]))
    (mean,), (variance,) = null.compute_moments(class_a, class_b)
    probabilities = np.exp(null.compute_log_pmfs(class_a, class_b)[1])
    deviations = np.abs(np.arange(len(probabilities)) - mean)
    counts = np.flatnonzero(deviations <= _MAX_LISTED_ZSCORE * np.sqrt(variance) + 2)
    return Bunch(counts=counts, probabilities=probabilities[counts])
