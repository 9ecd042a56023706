"""Onuma, Tong and Faloutsos (2009): Figure 8, and the surprising gain of TANGENT.

python -m benchmarks.onuma [reproduce_figure_8] [measure_surprising_gain]
"""

import networkx as nx
import numpy as np
import pandas as pd
import scipy.sparse as sp

from benchmarks import data
from benchmarks.harness import run_sections, start_table
from skbip import TangentRanker, TangentRecommender, metrics, to_matrix

#: The films each fan likes, then the paper's top ten by relevance and by TANGENT.
FANS = {
    "Slapstick": (
        [395, 208, 384, 579],
        [383, 407, 1078, 409, 585, 364, 944, 542, 731, 1030],
        [50, 181, 173, 1, 168, 407, 174, 172, 409, 257],
    ),
    "Horror": (
        [219, 200, 234],
        [98, 185, 56, 436, 53, 447, 183, 7, 201, 288],
        [98, 288, 56, 50, 100, 7, 185, 127, 258, 183],
    ),
}
LENGTHS = 1, 3, 5, 10


def build_rating_graph():
    """The paper's MovieLens graph: a rating of 4 weighs 1, and one of 5 weighs 4."""
    ratings = data.load_movielens("100k").data.toarray()
    return sp.csr_array((ratings >= 4) * 4 ** (ratings - 4))


def rank_for_fan(liked, bridging):
    """Append the fan to the graph, and return the ids of the films, best first."""
    ids = data.load_movielens("100k").columns
    fan = sp.csr_array(4.0 * np.isin(ids, liked)[None])
    model = TangentRecommender(bridging=bridging).fit(
        sp.vstack([build_rating_graph(), fan])
    )
    return ids[model.recommend(fan, len(ids)).items.compressed()].tolist()


def reproduce_figure_8():
    films = data.load_movielens("100k")
    titles = dict(zip(films.columns, films.titles, strict=True))
    for name, (liked, by_relevance, by_tangent) in FANS.items():
        relevant, surprising = rank_for_fan(liked, 0), rank_for_fan(liked, 1)
        print_row = start_table(name, "Film", "Paper", "skbip", "skbip, by relevance")
        for rank, film in enumerate(by_tangent, 1):
            ranks = surprising.index(film) + 1, relevant.index(film) + 1
            print_row(titles[film], rank, *ranks)
        print("Same top ten by relevance, in order:", relevant[:10] == by_relevance)


def rank_grouped_graph(model, graph, groups):
    """Return query labels, item labels, lists and options for `surprising_gain`."""
    graph = nx.to_scipy_sparse_array(graph, range(len(groups)))
    labels = np.eye(max(groups) + 1)[groups]
    lists = model.fit(graph).rank(np.arange(len(groups))[:, None], max(LENGTHS))
    rule = {"rule": "cross_group", "linked_labels": graph @ labels}
    return labels, labels, lists, rule


def rank_figure_5(model):
    """Two cliques of four, and a node that is linked to two of each."""
    graph = nx.union(nx.complete_graph(4), nx.complete_graph(range(5, 9)))
    graph.add_edges_from((4, node) for node in (2, 3, 5, 6))
    return rank_grouped_graph(model, graph, [0, 0, 0, 0, 1, 2, 2, 2, 2])


def rank_planted_groups(model):
    """Dense groups of 20 nodes, with a few edges between them."""
    graph = nx.planted_partition_graph(50, 20, 0.6, 0.0003, seed=0)
    return rank_grouped_graph(model, graph, np.arange(1000) // 20)


def rank_movielens(model):
    graph, genres = build_rating_graph(), data.load_movielens("100k").genres
    rated = np.unique(graph.indices)
    lists = model.fit(graph).similar_items(rated[:, None], max(LENGTHS))
    return genres[rated], genres, lists, {}


def rank_dblp(model):
    """Authors for each author of one venue only, leaving out co-authors."""
    venues = data.load_dblp_table("conf").set_index(0)[1]
    links = data.load_dblp_table("paper_author").set_axis(["paper", "author"], axis=1)
    links["venue"] = links.paper.map(data.load_dblp_table("paper_conf").set_index(0)[1])
    links["venue"] = links.venue.map(venues)
    links = links[links.venue.isin(["KDD", "SIGMOD"])]
    X = to_matrix(links, "author", "paper")[0]
    labels = pd.crosstab(links.author, links.venue).to_numpy() > 0
    queries = np.flatnonzero(labels.sum(axis=1) == 1)
    lists = model.fit(X).similar_users(
        queries[:, None], max(LENGTHS), exclude_neighbors=True
    )
    return labels[queries], labels, lists, {"rule": "both_communities"}


def measure_surprising_gain():
    cases = {
        "Figure 5, left": (TangentRanker, rank_figure_5),
        "50 planted groups": (TangentRanker, rank_planted_groups),
        "MovieLens 100K": (TangentRecommender, rank_movielens),
        "KDD and SIGMOD": (TangentRecommender, rank_dblp),
    }
    print_row = start_table("Surprising gain", "Data", *(f"k = {k}" for k in LENGTHS))
    for name, (estimator_class, rank) in cases.items():
        *labels, lists, rule = rank(estimator_class(tol=0))
        baseline = rank(estimator_class(bridging=0, tol=0))[2]
        gains = (
            metrics.surprising_gain(*labels, lists, baseline, k, **rule)
            for k in LENGTHS
        )
        print_row(name, *(f"{value:.2f}" for value in gains))


if __name__ == "__main__":
    run_sections(reproduce_figure_8, measure_surprising_gain)
