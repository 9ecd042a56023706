"""The default FDSM against exact distributions and long chains, and its error rates."""

import numpy as np
from sklearn.utils import Bunch

from benchmarks import data
from benchmarks.exact import (
    compare_one_link_case,
    format_range,
    format_ratios_by_level,
    generate_skewed_cases,
)
from benchmarks.harness import run_sections, select_data, start_table
from skbip import LeverageProjector
from skbip.datasets import make_bipartite
from skbip.null_models import sample_fdsm

LOADERS = {
    "MovieLens 100K films": lambda: data.load_movielens("100k").data.T,
    "Groceries products": lambda: data.load_groceries().data.T,
    "Senators": lambda: data.load_senate().data,
    "DBLP authors": lambda: data.load_dblp().data.T,
    "Pollinated plants": lambda: (
        data.load_labelled_matrix("pollinators-memmott1999").data
    ),
    "Finches": lambda: data.load_labelled_matrix("finches").data,
    "Southern Women": lambda: data.load_labelled_matrix("southern-women").data,
}
N_RESAMPLES = dict(
    zip(LOADERS, [20_000, 20_000, 100_000, 10_000, *[400_000] * 3], strict=True)
)
LARGE = list(LOADERS)[:4]
CORRECTIONS = ("bonferroni", "holm", "fdr_bh", "fdr_by")
# A sampled tail is compared if it has this many hits: a relative error of 5%, or 10%.
MIN_HITS, MIN_POOLED_HITS = 400, 100
SHAPES = [  # rows, columns, links
    *[(8, 10, 32), (12, 14, 60), (18, 24, 140), (30, 40, 400), (5, 200, 400)],
    *[(200, 4, 350), (200, 8, 500), (200, 16, 800), (3000, 6, 6000)],
]
SIDES, LEVELS = ("less", "greater"), (1e-3, 1e-4, 1e-5)


def fit_null(X, **params):
    return LeverageProjector(1, **params).fit(X)._projection_.null


def sample_null(X, n_resamples):
    return fit_null(X, solver="curveball", n_resamples=n_resamples, random_state=0)


def compare_tails(null, sampled, side):
    """Return the sampled hits and the model's tail for the counts on one side."""
    a, b = np.nonzero(np.triu(sampled.histograms.variances))
    step, (mean, variance) = (
        1 if side == "greater" else -1,
        sampled.compute_moments(a, b),
    )
    nearest = step * (np.floor(step * mean).astype(int) + 1)
    n_possible = 1 + (sampled.degrees[a] - nearest if side == "greater" else nearest)
    pair = np.arange(len(a)).repeat(
        n_possible.clip(0, 6 * np.sqrt(variance).astype(int) + 10)
    )
    count = nearest[pair] + step * (np.arange(len(pair)) - np.searchsorted(pair, pair))
    tests, n_draws = (
        (a[pair], b[pair], count, side),
        sampled.histograms.n_draws[a, b][pair],
    )
    return Bunch(
        degree=sampled.degrees[a[pair]],
        hits=np.rint(np.exp(sampled.compute_log_pvalue(*tests)) * (n_draws + 1) - 1),
        n_draws=n_draws,
        # Not the p-value, which gives an impossible count the last possible tail.
        pvalues=np.exp(null.compute_log_tail(*tests[:3], np.full(len(pair), step > 0))),
    )


def compute_single_ratios(tails):
    is_resolved = tails.hits >= MIN_HITS
    return (tails.pvalues * tails.n_draws)[is_resolved] / tails.hits[is_resolved]


def compute_pooled_ratios(tails, level):
    """Return model over sampled tail near `level`, by log2 bin of the smaller degree.

    No single pair of classes has enough draws to check p = 1e-5, but together they do.
    """
    is_near = (tails.pvalues > level / 3) & (tails.pvalues < 3 * level)
    bins = np.log2(tails.degree[is_near]).astype(int)
    expected = np.bincount(bins, (tails.pvalues * tails.n_draws)[is_near])
    hits = np.bincount(bins, tails.hits[is_near])
    is_resolved = np.maximum(expected, hits) >= MIN_POOLED_HITS
    return expected[is_resolved] / np.maximum(hits[is_resolved], 1)


def compare_moments(null, sampled):
    """Return the means' errors in standard deviations, and the ratios of the latter."""
    pairs = np.nonzero(np.triu(sampled.histograms.variances))
    actual, (mean, variance) = (
        null.compute_moments(*pairs),
        sampled.compute_moments(*pairs),
    )
    return [(actual[0] - mean) / np.sqrt(variance), np.sqrt(actual[1] / variance)]


def compute_rms(values):
    return np.sqrt(np.mean(values**2))


def compare_with_exact(n_cases=150):
    results = [
        compare_one_link_case(*c) for c in generate_skewed_cases(n_cases, seed=1)
    ]
    add_row = start_table(
        f"{n_cases} skewed matrices against their exact distribution",
        *("Mean error", "Std ratio", "p over 1e-3", "To 1e-6", "To 1e-10"),
    )
    moments = ([r[key] for r in results] for key in ("mean_error", "std_ratio"))
    add_row(*map(format_range, moments), *format_ratios_by_level(results))


def compare_with_chains():
    add_row = start_table(
        "Moments",
        *("Data", "Samples", "Mean error", "Worst", "Std ratio", "All"),
        *("SDSM: mean error", "SDSM: std ratio"),
    )
    tails = {}
    for name in select_data(LOADERS):
        X = LOADERS[name]()
        null, sampled = fit_null(X), sample_null(X, N_RESAMPLES[name])
        errors, ratios = compare_moments(null, sampled)
        sdsm_errors, sdsm_ratios = compare_moments(
            fit_null(X, null_model="sdsm"), sampled
        )
        figures = compute_rms(errors), np.abs(errors).max(), np.median(ratios)
        add_row(
            *(name, f"{N_RESAMPLES[name]:,}", *(f"{x:.3f}" for x in figures)),
            format_range(ratios),
            *(f"{compute_rms(sdsm_errors):.3f}", f"{np.median(sdsm_ratios):.3f}"),
        )
        tails[name] = [compare_tails(null, sampled, side) for side in SIDES]
    levels = (f"Pooled, p near {level:.0e}" for level in LEVELS)
    add_row = start_table("Model over sampled tails", "Data", "Lower", "Upper", *levels)
    for name, sides in tails.items():
        pooled = [
            np.hstack([compute_pooled_ratios(t, p) for t in sides]) for p in LEVELS
        ]
        add_row(name, *map(format_range, [*map(compute_single_ratios, sides), *pooled]))


def compare_by_shape():
    add_row = start_table(
        "The approximation's worst pair in 10 matrices, against 40,000 samples",
        *("Shape", "Links", "Mean error", "Std ratio", "Tails"),
    )
    for shape in SHAPES:
        moments, tails = [], []
        for seed in range(10):
            X = make_bipartite(
                *shape, n_groups=1, max_popularity=1, random_state=seed
            ).data
            null, sampled = fit_null(X, solver="analytic"), sample_null(X, 40_000)
            if sampled.histograms.variances.any():
                moments.append(compare_moments(null, sampled))
                tails += [compare_tails(null, sampled, side) for side in SIDES]
        errors, std_ratios = np.hstack(moments)
        tail_ratios = np.hstack([compute_single_ratios(t) for t in tails])
        add_row(
            *(f"{shape[0]} x {shape[1]}", shape[2], f"{np.abs(errors).max():.3f}"),
            *map(format_range, (std_ratios, tail_ratios)),
        )


def measure_false_discoveries(alpha=0.05, n_samples=400):
    """In a null sample every edge is false, so this fraction is the FDR."""
    title = f"Fraction of null matrices with an edge at alpha = {alpha}"
    add_row = start_table(title, "Margins", *CORRECTIONS)
    margins = {name: LOADERS[name]() for name in (*LARGE[1:], "Finches")}
    margins["Generated, 30 x 16"] = make_bipartite(30, 16, 220, random_state=0).data
    projectors = [LeverageProjector(1, alpha=alpha, correction=c) for c in CORRECTIONS]
    for name in select_data(margins):
        has_edge = [
            [projector.fit(sample).graph_.nnz > 0 for projector in projectors]
            for sample in sample_fdsm(margins[name], n_samples, random_state=0)
        ]
        add_row(name, *(f"{fraction:.3f}" for fraction in np.mean(has_edge, axis=0)))


def move_links(X, row_a, row_b, fraction, rng, allowed=True):
    """Move a fraction of row a's own links to allowed columns of row b, in place."""
    sources = np.flatnonzero(X[row_a] & ~X[row_b] & allowed)
    targets = np.flatnonzero(X[row_b] & ~X[row_a] & allowed)
    n_moved = round(fraction * min(len(sources), len(targets)))
    X[row_a, rng.choice(sources, n_moved, replace=False)] = False
    X[row_a, rng.choice(targets, n_moved, replace=False)] = True


def score_planted_pairs(graph, pairs):
    """Return the recall of the pairs, and the fraction of other edges."""
    n_true, n_edges = np.count_nonzero(graph[pairs[:, 0], pairs[:, 1]]), graph.nnz / 2
    return n_true / len(pairs), (n_edges - n_true) / max(n_edges, 1)


def estimate_power(X, fraction, null_model, n_samples=20, n_pairs=20):
    rng, scores = np.random.default_rng(0), []
    projector = LeverageProjector(None, alpha=0.05, null_model=null_model)
    for sample in sample_fdsm(X, n_samples, random_state=0):
        links = sample.toarray() > 0
        rows = rng.permutation(np.flatnonzero(links.sum(axis=1) >= 20))
        for a, b in (pairs := rows[: 2 * n_pairs].reshape(-1, 2)):
            move_links(links, a, b, fraction, rng)
        scores.append(score_planted_pairs(projector.fit(links).graph_, pairs))
    return np.mean(scores, axis=0)


def measure_power():
    add_row = start_table(
        "Twenty planted pairs, fdr_bh at 0.05, 20 matrices",
        *("Margins", "Links moved", "FDSM: found", "FDSM: false"),
        *("SDSM: found", "SDSM: false"),
    )
    for name in LARGE[:3]:
        for fraction in 0.1, 0.2, 0.3:
            scores = [
                estimate_power(LOADERS[name](), fraction, m) for m in ("fdsm", "sdsm")
            ]
            add_row(name, f"{fraction:.0%}", *(f"{x:.2f}" for x in np.ravel(scores)))


if __name__ == "__main__":
    run_sections(
        compare_with_exact,
        compare_with_chains,
        compare_by_shape,
        measure_false_discoveries,
        measure_power,
    )
