"""Which pairs are tested together, and the discrete FDR over them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from benchmarks import data
from skbip import LeverageProjector, edge_table, pair_table
from skbip.datasets import make_bipartite
from skbip.null_models import sample_fdsm
from skbip.projection._significance.corrections import Correction
from tests import naive

X = make_bipartite(400, 120, 5000, n_groups=3, random_state=0).data.T.tocsr()
DEGREES = np.diff(X.indptr)


def get_edges(projector):
    first, second = projector.graph_.nonzero()
    return {(a, b) for a, b in zip(first, second, strict=True) if a < b}


def select_pairs(rows, pvalues, level):
    pairs = np.array(rows)[np.transpose(np.triu_indices(len(rows), 1))]
    return set(map(tuple, pairs[pvalues <= level]))


def compute_pvalues(projector, rows):
    first, second = np.triu_indices(len(rows), 1)
    return projector.pair_statistics(rows[first], rows[second]).pvalue


@pytest.mark.parametrize("alpha", [0.02, 0.1, 0.15, 0.3])
@pytest.mark.parametrize("alternative", ["greater", "less", "two-sided"])
@pytest.mark.parametrize("strata", [None, np.arange(400) % 2], ids=["plain", "strata"])
def test_fit_with_pvalue_bounds_keeps_every_significant_pair(
    alpha, alternative, strata
):
    options = {"alternative": alternative, "strata": strata, "correction": None}
    projector, rows = LeverageProjector(alpha=alpha, **options).fit(X), np.arange(120)
    assert get_edges(projector) == select_pairs(
        rows, compute_pvalues(projector, rows), alpha
    )


def test_fit_with_alpha_or_n_edges_has_no_default_cap():
    for options in {"alpha": 0.05}, {"n_edges": 1500}:
        default, uncapped = (
            LeverageProjector(k, **options).fit(X) for k in ("auto", None)
        )
        assert np.diff(default.graph_.indptr).max() > 10
        assert get_edges(default) == get_edges(uncapped)
    assert np.diff(LeverageProjector().fit(X).graph_.indptr).max() == 10


def test_fit_with_min_degree_keeps_null_model_and_shrinks_family():
    projector = LeverageProjector(alpha=0.05, min_degree=20).fit(X)
    rows = np.flatnonzero(DEGREES >= 20)
    pvalues = compute_pvalues(LeverageProjector().fit(X), rows)
    assert get_edges(projector) == select_pairs(
        rows, stats.false_discovery_control(pvalues), 0.05
    )


@pytest.mark.parametrize("correction", ["fdr_bh", "fdr_by", "holm", "bonferroni"])
def test_pair_table_adjusts_over_selected_rows(correction):
    projector, rows = LeverageProjector(correction=correction).fit(X), np.arange(5, 35)
    table = pair_table(projector, rows).sort_values(["source", "target"])
    pvalues = compute_pvalues(projector, rows)
    assert_array_equal(table["count"], (X @ X.T)[table.source, table.target])
    assert_allclose(table.adjusted_pvalue, naive.adjust_pvalues(pvalues, correction))


def run_discrete_fdr(links, alpha):
    """Step up over the summed exact null laws of all the hypergeometric p-values."""
    first, second = np.triu_indices(len(links), 1)
    n, degrees = links.shape[1], links.sum(axis=1)
    distributions = stats.hypergeom(n, degrees[first], degrees[second])
    attainable = distributions.sf(np.arange(-1, degrees.max())[:, None])
    pvalues = distributions.sf((links @ links.T)[first, second] - 1)
    threshold = -1
    for t in np.unique(pvalues[pvalues <= alpha]) * (1 + 1e-9):
        n_expected = np.where(attainable <= t, attainable, 0).max(axis=0).sum()
        if n_expected / (1 - alpha) <= alpha * np.sum(pvalues <= t):
            threshold = t
    return select_pairs(range(len(links)), pvalues, threshold)


@pytest.mark.parametrize("seed", range(3))
def test_discrete_fdr_matches_reference_and_exceeds_bh(seed):
    links = make_bipartite(90, 70, 600, mixing=0.1, random_state=seed).data.T.toarray()
    discrete, plain = (
        get_edges(
            LeverageProjector(alpha=0.1, correction=c, null_model="independence").fit(
                links
            )
        )
        for c in ("fdr_discrete", "fdr_bh")
    )
    assert discrete == run_discrete_fdr(links.astype(int), 0.1)
    assert discrete > plain


def test_discrete_fdr_on_null_samples_holds_alpha():
    projector = LeverageProjector(alpha=0.1, correction="fdr_discrete")
    samples = sample_fdsm(X[:60], 80, random_state=0)
    n_false = sum(projector.fit(sample).graph_.nnz > 0 for sample in samples)
    assert stats.binomtest(n_false, 80, 0.1, "greater").pvalue > 0.01
    assert n_false > 0


def test_discrete_fdr_with_one_forbidden_cell_keeps_threshold():
    allowed = np.ones(X.shape, bool)
    allowed[0, (X[[0]].toarray() == 0).argmax()] = False
    projector = LeverageProjector(alpha=0.05, correction="fdr_discrete")
    plain, masked = (
        projector.fit(X, allowed=a).diagnostics_.pvalue_threshold
        for a in (None, allowed)
    )
    assert 1 / 1.3 < plain / masked < 1.3


def test_discrete_fdr_adjusted_pvalues_agree_with_edges():
    projector = LeverageProjector(alpha=0.05, correction="fdr_discrete").fit(X)
    table = pair_table(projector)
    assert_array_equal(table.adjusted_pvalue <= 0.05, table.weight > 0)
    assert edge_table(projector).adjusted_pvalue.max() <= 0.05


def test_discrete_fdr_on_breast_tumours_finds_exclusive_genes():
    genes = data.load_tcga("breast")
    projector = LeverageProjector(
        alpha=0.01, correction="fdr_discrete", alternative="less"
    )
    edges = edge_table(projector.fit(genes.data), genes.rows)
    assert len(edges) >= 48
    assert ((edges.source == "CDH1") & (edges.target == "TP53")).any()


@pytest.mark.parametrize("method", ["fdr_bh", "fdr_by", "holm", "bonferroni", None])
def test_find_threshold_with_frequencies_matches_reference(method):
    rng = np.random.default_rng(0)
    for power in np.linspace(1, 12, 40):
        pvalues, frequencies = rng.random(60) ** power, rng.integers(1, 4, 60)
        correction = Correction(method, frequencies.sum(), 0.2)
        threshold = correction.find_threshold(np.log(pvalues), frequencies)
        pvalues = pvalues.repeat(frequencies)
        expected = naive.adjust_pvalues(pvalues, method) <= 0.2
        assert_array_equal(np.log(pvalues) <= threshold, expected)


@pytest.mark.parametrize("correction", ["fdr_bh", "holm"])
@pytest.mark.parametrize("alternative", ["greater", "two-sided"])
def test_fit_with_strata_and_correction_matches_reference(correction, alternative):
    options = {"alternative": alternative, "strata": np.arange(400) % 2}
    projector = LeverageProjector(alpha=0.05, correction=correction, **options).fit(X)
    rows = np.arange(120)
    adjusted = pair_table(projector).sort_values(["source", "target"]).adjusted_pvalue
    assert (
        get_edges(projector) == select_pairs(rows, adjusted.to_numpy(), 0.05) != set()
    )
