"""Results of skbip and of R's backbone and vegan, bicm and implicit on equal data."""

import numpy as np
import scipy.sparse as sp

from benchmarks import data
from benchmarks.harness import has_peer, run_sections, start_table
from benchmarks.peers import run_r, suppress_output
from skbip import LeverageProjector, metrics
from skbip.null_models import null_test, sdsm_probabilities


def count_exact_sdsm_edges(X, alpha=0.05):
    """Count the signed edges under Holm's correction, by exact convolution."""
    probabilities, (a, b) = sdsm_probabilities(X), np.triu_indices(X.shape[0], 1)
    counts = (X @ X.T).toarray()[a, b].astype(int)
    pmf = np.zeros((counts.max() + 1, len(a)))
    pmf[0] = 1
    for column in probabilities.T:
        shifted = pmf * (column[a] * column[b])
        pmf -= shifted
        pmf[1:] += shifted[:-1]
    lower = pmf.cumsum(axis=0)[counts, np.arange(len(a))]
    upper = 1 - lower + pmf[counts, np.arange(len(a))]
    order = np.argsort(pvalues := 2 * np.minimum(lower, upper))
    is_significant = (
        np.maximum.accumulate(pvalues[order] * np.arange(len(a), 0, -1)) <= alpha
    )
    is_positive = (upper < lower)[order[is_significant]]
    return f"{is_positive.sum()} {(~is_positive).sum()}"


def compare_r_packages():
    senate, finches = data.load_senate().data, data.load_labelled_matrix("finches").data
    if (output := run_r("migrating.R", [senate, finches])) is None:
        return
    *edges, moments = output.splitlines()
    print_row = start_table(
        "Positive and negative Senate edges", "Test", "backbone", "skbip"
    )
    tests = [
        ("SDSM, Holm", "sdsm", "holm"),
        ("SDSM, uncorrected", "sdsm", None),
        ("The same, without missing_as_zero", "sdsm", None),
        ("Fixed rows, Holm", "independence", "holm"),
    ]
    for (name, null_model, correction), peer_result in zip(tests, edges, strict=True):
        projector = LeverageProjector(
            alpha=0.05,
            alternative="two-sided",
            null_model=null_model,
            correction=correction,
        )
        with suppress_output():  # the SDSM warns of its bias
            signs = np.sign(projector.fit(senate).graph_.data)
        print_row(
            name, peer_result, f"{np.sum(signs > 0) // 2} {np.sum(signs < 0) // 2}"
        )

    print_row("SDSM, Holm, by exact convolution", "", count_exact_sdsm_edges(senate))

    test = null_test(finches, lambda m: (m @ m.T).power(2).sum(), random_state=0)
    print_row = start_table(
        "Null mean and std of the finches' squared counts", "vegan", "skbip"
    )
    print_row(
        moments,
        f"{test.null_distribution.mean():.2f} {test.null_distribution.std():.2f}",
    )


def compare_bicm():
    if not has_peer("bicm"):
        return
    from bicm import BipartiteGraph

    links = data.load_senate().data.toarray().astype(int)
    ratings = data.load_movielens("100k").data[:30, :100].toarray().astype(int)
    print_row = start_table(
        "bicm's matrix beside sdsm_probabilities", "Data", "Largest difference"
    )
    for name, X in (
        ("Senate", links),
        ("Ratings", ratings),
        ("Rated", 1 * (ratings > 0)),
    ):
        with suppress_output():
            peer_result = BipartiteGraph(X).get_bicm_matrix()
        print_row(name, np.abs(peer_result - sdsm_probabilities(X)).max())


def compare_implicit():
    if not has_peer("implicit"):
        return
    from implicit.als import AlternatingLeastSquares
    from implicit.evaluation import ranking_metrics_at_k
    from implicit.nearest_neighbours import CosineRecommender

    parts = metrics.hide_entries((data.load_movielens("100k").data >= 4) * 1.0, 0.2, 0)
    train, test = map(sp.csr_matrix, parts)
    knn, als = CosineRecommender(K=5), AlternatingLeastSquares(16, random_state=0)
    with suppress_output():
        for model in knn, als:
            model.fit(train, show_progress=False)
    print_row = start_table("implicit", "Question", "Answer")
    print_row(
        "Neighbours of item 0 with K=5", sorted(knn.similarity[0].indices.tolist())
    )
    print_row(
        "Shape of similar_items([0, 1], N=3)", als.similar_items([0, 1], N=3)[0].shape
    )
    peer_result = ranking_metrics_at_k(als, train, test, show_progress=False)
    lists = als.recommend(np.arange(train.shape[0]), train)[0]
    report = metrics.ranking_report(lists, test)
    for name in "ndcg", "map", "precision":
        print_row(
            f"{name}: implicit, skbip", f"{peer_result[name]:.4f}, {report[name]:.4f}"
        )
    n_hits = 10 * np.nansum(metrics.precision(lists, test, average=False))
    print_row(
        "Hits over possible hits", n_hits / np.minimum(test.getnnz(axis=1), 10).sum()
    )


if __name__ == "__main__":
    run_sections(compare_r_packages, compare_bicm, compare_implicit)
