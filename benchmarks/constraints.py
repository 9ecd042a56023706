"""Strata, forbidden cells and the discrete FDR: accuracy and speed."""

from functools import partial

import numpy as np
import scipy.sparse as sp
from sklearn.utils import Bunch

from benchmarks import data
from benchmarks.accuracy import MIN_HITS, compute_rms, move_links, score_planted_pairs
from benchmarks.exact import format_range
from benchmarks.harness import (
    compute_speedup,
    run_in_new_process,
    run_sections,
    select_data,
    start_table,
    time_call,
    track_memory,
)
from benchmarks.peers import time_backbone
from skbip import LeverageProjector
from skbip.null_models import sample_fdsm


def load_stratified_genes():
    genes = data.load_tcga("ten-types")
    return Bunch(data=genes.data, strata=genes.types, allowed=None)


LOADERS = {
    "Genes within tumour types": load_stratified_genes,
    "Users, films out in time": lambda: Bunch(**data.load_time_windows(), strata=None),
    "Likes given rated": lambda: Bunch(**data.load_likes("100k"), strata=None),
}
N_NULL_SAMPLES = dict(zip(LOADERS, (40, 10, 40), strict=True))
LEVELS = (1e-2, 1e-3, 1e-4)


def fit_case(case, X, **params):
    return LeverageProjector(strata=case.strata, **params).fit(X, allowed=case.allowed)


def sample_case(case, n_samples):
    constraints = {"strata": case.strata, "allowed": case.allowed}
    return sample_fdsm(case.data, n_samples, **constraints, random_state=0)


def compare_case(case, n_resamples, n_rows=120):
    """Return the solver's errors for the pairs of rows with degrees from 10 up."""
    degrees = np.diff(sp.csr_array(case.data).indptr)
    order = np.argsort(degrees, kind="stable")[np.sum(degrees < 10) :]
    rows = order[-np.unique(np.geomspace(1, len(order), n_rows).astype(int))]
    i, j = np.triu_indices(len(rows), 1)
    histograms = np.zeros((len(i), degrees.max() + 1), np.int32)
    for sample in sample_case(case, n_resamples):
        links = sample[rows].astype(np.float32).toarray()
        histograms[np.arange(len(i)), (links @ links.T)[i, j].astype(int)] += 1

    counts = np.arange(histograms.shape[1])
    mean = histograms @ counts / n_resamples
    std = np.sqrt(np.maximum(histograms @ counts**2 / n_resamples - mean**2, 0))
    varying = np.flatnonzero(std > 0.3)
    projector = fit_case(case, case.data, n_neighbors=1, solver="analytic")
    solved = projector.pair_statistics(rows[i[varying]], rows[j[varying]])
    tails = {-1: [], 1: []}  # expected and actual hits, in upper and in lower tails
    for pair in varying:
        pmf = projector.null_distribution(rows[i[pair]], rows[j[pair]])
        for step, side in tails.items():
            expected = n_resamples * pmf.probabilities[::step].cumsum()[::step]
            side.append(
                [expected, histograms[pair, ::step].cumsum()[::step][pmf.counts]]
            )
    sides = [np.hstack(side) for side in tails.values()]
    expected, hits = np.hstack(sides)
    return Bunch(
        mean_errors=(solved.expected - mean[varying]) / std[varying],
        std_ratios=solved.std / std[varying],
        tail_ratios=expected[hits >= MIN_HITS] / hits[hits >= MIN_HITS],
        pooled=[
            [_pool_tails(*side, p * n_resamples) for side in sides] for p in LEVELS
        ],
    )


def _pool_tails(expected, hits, target):
    is_near = (expected > target / 3) & (expected < 3 * target)
    return expected[is_near].sum() / max(hits[is_near].sum(), 1)


def compare_with_chains(n_resamples=5000):
    add_row = start_table(
        f"The solver against {n_resamples:,} samples (noise {n_resamples**-0.5:.3f})",
        *("Case", "Pairs", "Mean error", "Worst", "Median std ratio", "All"),
        *("Single tails", *(f"Pooled, p near {level:.0e}" for level in LEVELS)),
    )
    for name in select_data(LOADERS):
        result = compare_case(LOADERS[name](), n_resamples)
        errors, std_ratios = result.mean_errors, result.std_ratios
        figures = compute_rms(errors), np.abs(errors).max(), np.median(std_ratios)
        ranges = map(format_range, (std_ratios, result.tail_ratios, *result.pooled))
        add_row(name, len(errors), *(f"{x:.3f}" for x in figures), *ranges)


def plant_pairs(case, X, n_pairs, rng):
    """In disjoint pairs, move half of one row's links to the other's columns."""
    X, allowed = X.toarray() > 0, data.get_dense_mask(case)
    strata = np.zeros(X.shape[1]) if case.strata is None else case.strata
    rows = np.argsort(-X.sum(axis=1))[rng.permutation(6 * n_pairs)[: 2 * n_pairs]]
    for a, b in rows.reshape(-1, 2):
        for stratum in np.unique(strata):
            move_links(X, a, b, 0.5, rng, allowed[a] & (strata == stratum))
    return sp.csr_array(X), rows.reshape(-1, 2)


def measure_false_discoveries(alpha=0.05):
    add_row = start_table(
        f"Two-sided edges at an FDR of {alpha} in samples of the null model",
        *("Case", "Samples", "Plain FDSM: mean edges", "Fraction with an edge"),
        *("The same, fdr_discrete", "Planted pairs found", "False among the edges"),
    )
    test = {"alpha": alpha, "alternative": "two-sided"}
    for name in select_data(LOADERS):
        case, rng = LOADERS[name](), np.random.default_rng(0)
        n_plain_edges, has_edge, scores = [], [], []
        for index, X in enumerate(sample_case(case, N_NULL_SAMPLES[name])):
            fits = (
                fit_case(case, X, correction=c, **test)
                for c in ("fdr_bh", "fdr_discrete")
            )
            has_edge.append([fit.graph_.nnz > 0 for fit in fits])
            if index < 5:
                n_plain_edges.append(LeverageProjector(**test).fit(X).graph_.nnz / 2)
                planted, pairs = plant_pairs(case, X, 20, rng)
                scores.append(
                    score_planted_pairs(fit_case(case, planted, **test).graph_, pairs)
                )
        fractions = *np.mean(has_edge, axis=0), *np.mean(scores, axis=0)
        add_row(
            name,
            len(has_edge),
            f"{np.mean(n_plain_edges):,.0f}",
            *(f"{x:.3f}" for x in fractions),
        )


def measure_exclusivity(n_samples=300):
    genes = data.load_tcga("breast").data
    add_row = start_table(
        "Mutually exclusive genes in breast tumours, over all genes",
        *(
            "Correction",
            "FDR",
            "Pairs",
            f"Of {n_samples} null matrices, with any",
            "Seconds",
        ),
    )
    for correction, alpha in (
        ("fdr_bh", 0.01),
        ("fdr_discrete", 0.01),
        ("fdr_discrete", 0.05),
    ):
        model = LeverageProjector(
            alpha=alpha, correction=correction, alternative="less"
        )
        elapsed, n_pairs = time_call(partial(model.fit, genes)), model.graph_.nnz // 2
        samples = sample_fdsm(genes, n_samples, random_state=0)
        fraction = np.mean([model.fit(X).graph_.nnz > 0 for X in samples])
        add_row(correction, alpha, n_pairs, f"{fraction:.3f}", elapsed)


def _time_likes(version):
    likes, projector = data.load_likes(version), LeverageProjector(alpha=0.05)
    with track_memory() as usage:
        elapsed = time_call(
            partial(projector.fit, likes.data, allowed=likes.allowed), repeats=2
        )
    return elapsed, usage.peak / 1e9


def time_constraints():
    title = "All significant pairs, seconds"
    add_row = start_table(
        title, "Job", "Compared with", "That", "This", "This over that"
    )
    genes, films = load_stratified_genes(), data.load_movielens("1m").data.T
    strata, discrete = {"strata": genes.strata}, {"correction": "fdr_discrete"}
    breast, less = data.load_tcga("breast").data, {"alternative": "less"}
    for job, baseline, X, shared, added in [
        ("Genes within ten types", "Pooled", genes.data, {}, strata),
        ("Discrete FDR, genes", "fdr_bh", genes.data, {}, discrete),
        ("Discrete FDR, genes within types", "fdr_bh", genes.data, strata, discrete),
        ("Discrete FDR, exclusivity", "fdr_bh", breast, less, discrete),
        ("Discrete FDR, MovieLens 1M", "fdr_bh", films, {}, discrete),
    ]:
        before, after = (
            time_call(partial(LeverageProjector(alpha=0.05, **params).fit, X))
            for params in (shared, shared | added)
        )
        add_row(job, baseline, before, after, after / before)

    header = "Data", "backbone's SDSM, s", "skbip, s", "Ratio", "Peak, GB"
    add_row = start_table("Likes given rated", *header)
    for version in "100k", "1m":
        likes, peer = data.load_likes(version), None
        if version == "100k":
            peer = time_backbone(likes.data, "sdsm", likes.allowed)
        elapsed, peak = run_in_new_process(_time_likes, version)
        add_row(
            f"MovieLens {version.upper()}",
            peer or "not run",
            elapsed,
            compute_speedup(peer, elapsed) or "",
            peak,
        )


if __name__ == "__main__":
    run_sections(
        compare_with_chains,
        measure_false_discoveries,
        measure_exclusivity,
        time_constraints,
    )
