"""How well each similarity graph recovers known groups."""

import random
from functools import partial

import numpy as np
import scipy.sparse as sp
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import normalized_mutual_info_score
from sklearn.preprocessing import normalize
from sklearn.utils import gen_batches

from benchmarks import data, labelled
from benchmarks.harness import has_peer, run_sections, start_table
from skbip import CorrelationProjector, LeverageProjector


def select_neighbors(compute_block, n_rows, k):
    """Return the top `k` positive entries of each row of a dense similarity."""
    blocks = []
    for rows in gen_batches(n_rows, 500):
        scores = compute_block(rows)
        np.fill_diagonal(scores[:, rows.start :], 0)
        targets = np.argsort(-scores, axis=1, stable=True)[:, :k]
        weights = np.take_along_axis(scores, targets, axis=1).clip(0)
        indptr = targets.shape[1] * np.arange(len(scores) + 1)
        arrays = weights.ravel(), targets.ravel(), indptr
        blocks.append(sp.csr_array(arrays, scores.shape))
    graph = sp.vstack(blocks, format="csr")
    graph.eliminate_zeros()
    return graph


def build_cosine_graph(X, k):
    unit = normalize(X)
    return select_neighbors(lambda rows: (unit[rows] @ unit.T).toarray(), X.shape[0], k)


def build_jaccard_graph(X, k):
    links, degrees = X.sign(), np.diff(X.indptr)

    def compute_block(rows):
        counts = (links[rows] @ links.T).toarray()
        return counts / np.maximum(degrees[rows, None] + degrees - counts, 1)

    return select_neighbors(compute_block, X.shape[0], k)


def build_svd_graph(X, k):
    svd = TruncatedSVD(min(50, X.shape[1] - 1), random_state=0)
    unit = normalize(svd.fit_transform(TfidfTransformer().fit_transform(X)))
    return select_neighbors(lambda rows: unit[rows] @ unit.T, X.shape[0], k)


def build_projection(projector, X, k, **params):
    return projector(k, **params).fit(X).graph_


GRAPHS = {
    "Jaccard": build_jaccard_graph,
    "Cosine": build_cosine_graph,
    "TF-IDF, SVD, cosine": build_svd_graph,
    **{
        name.title(): partial(build_projection, LeverageProjector, statistic=name)
        for name in ("leverage", "significance", "direct")
    },
    "Correlation": partial(build_projection, CorrelationProjector),
    "Diffusion": partial(build_projection, CorrelationProjector, diffusion=True),
}


def compute_purity(graph, labels, k=10):
    """Return the fraction of a labelled row's `k` entries that have its label.

    An empty or unlabelled entry counts at the base rate of that label.
    """
    is_labelled = labels >= 0
    sizes = np.bincount(labels[is_labelled])
    base_rates = (sizes[labels] - 1) / (sizes.sum() - 1)
    sources, targets = graph.nonzero()
    n_known = np.bincount(sources, is_labelled[targets], len(labels))
    n_hits = np.bincount(sources, labels[sources] == labels[targets], len(labels))
    return float(np.mean((n_hits + (k - n_known) * base_rates)[is_labelled]) / k)


def compute_leiden_nmi(graph, labels):
    """Return the NMI of Leiden's modularity clusters of the union graph."""
    import igraph

    edges = sp.triu(graph.maximum(graph.T), format="coo")
    random.seed(0)  # igraph draws from Python's generator
    network = igraph.Graph(len(labels), np.c_[edges.row, edges.col])
    clusters = network.community_leiden("modularity", weights=edges.data.tolist())
    membership = np.array(clusters.membership)[labels >= 0]
    return normalized_mutual_info_score(labels[labels >= 0], membership)


def measure_groups():
    measures = {"Top-10 purity": compute_purity}
    if has_peer("igraph"):
        measures["NMI of Leiden"] = compute_leiden_nmi
    suites = {"development": labelled.DEVELOPMENT, "held-out": labelled.HELD_OUT}
    for suite, loaders in suites.items():
        datasets = [load() for load in loaders.values()]
        graphs = {name: [f(X, 10) for X, _ in datasets] for name, f in GRAPHS.items()}
        for title, measure in measures.items():
            print_row = start_table(f"{title}, {suite} sets", "Graph", *loaders, "Mean")
            for name, by_dataset in graphs.items():
                pairs = zip(by_dataset, datasets, strict=True)
                scores = [measure(graph, labels) for graph, (_, labels) in pairs]
                print_row(
                    name, *(f"{score:.3f}" for score in [*scores, np.mean(scores)])
                )


def measure_series():
    from benchmarks.zweig import assign_series

    films = data.load_movielens("1m")
    X, film_series = (
        sp.csr_array(films.data.T > 0, dtype=float),
        assign_series(films.titles),
    )
    members = np.flatnonzero(film_series >= 0)
    print_row = start_table(
        f"The other parts of {len(members)} films", "Graph", "Precision"
    )
    for name, build_graph in GRAPHS.items():
        graph, precisions = build_graph(X, 10)[members].toarray(), []
        for film, weights in zip(members, graph, strict=True):
            is_part = film_series == film_series[film]
            best = np.argsort(-weights, stable=True)[: is_part.sum() - 1]
            precisions.append(np.mean(is_part[best] & (weights[best] > 0)))
        print_row(name, f"{np.mean(precisions):.2f}")


if __name__ == "__main__":
    run_sections(measure_groups, measure_series)
