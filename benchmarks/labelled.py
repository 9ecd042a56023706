"""Matrices whose rows have class labels, for measuring the quality of a graph.

Each loader returns `(X, labels)`. An unlabelled row has the label -1: it is part of
the graph, but not of the score.
"""

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.datasets import load_digits
from sklearn.feature_extraction.text import CountVectorizer

from benchmarks import data

MAX_ROWS = 3000


def prepare(X, labels, max_rows=MAX_ROWS):
    """Drop the empty rows, and take a seeded sample of at most `max_rows`."""
    X = sp.csr_array(X, dtype=float)
    rows = np.flatnonzero(np.diff(X.indptr))
    if len(rows) > max_rows:
        rows = np.sort(np.random.default_rng(0).choice(rows, max_rows, replace=False))
    return X[rows], pd.factorize(np.asarray(labels))[0][rows]


def count_pairs(rows, columns):
    """Return the matrix of how often each (row, column) occurs, and its row ids."""
    row_codes, row_ids = pd.factorize(rows)
    cells = row_codes, pd.factorize(columns)[0]
    return sp.coo_array((np.ones(len(rows)), cells)).tocsr(), row_ids


def load_counts(name):
    counts = pd.read_csv(data.get_directory(name) / "counts.csv.gz")
    labels = pd.read_csv(data.get_directory(name) / "labels.csv").label
    return prepare(sp.coo_array((counts["count"], (counts.row, counts.column))), labels)


def load_tumours():
    genes = data.load_tcga("ten-types")
    return prepare(genes.data.T, genes.types)


def load_senate():
    senate = data.load_senate()
    return prepare(senate.data, senate.party)


def load_groceries():
    baskets = data.load_groceries()
    return prepare(baskets.data.T, baskets.categories.level1)


def load_authors(by):
    """Return DBLP's labelled authors x their "venues" or title "words"."""
    authors = data.load_dblp_table("paper_author").set_axis(["paper", "author"], axis=1)
    areas = data.load_dblp_table("author_label").set_index(0)[1]
    authors = authors[authors.author.isin(areas.index)]
    if by == "venues":
        columns = data.load_dblp_table("paper_conf").set_index(0)[1]
    else:
        tokenize = CountVectorizer(stop_words="english").build_analyzer()
        columns = data.load_dblp_table("paper").set_index(0)[1].map(tokenize).explode()
    pairs = authors.join(columns.rename("column"), on="paper").dropna()
    X, author_ids = count_pairs(pairs.author, pairs.column)
    return prepare(X, areas[author_ids])


def load_films():
    """Return MovieLens 1M's films x ratings. A film of one genre has that label."""
    films = data.load_movielens("1m")
    path = data.get_directory("ml-1m") / "movies.dat"
    table = pd.read_csv(path, sep="::", engine="python", header=None, encoding="latin1")
    genres = table.set_index(1)[2].reindex(films.titles)
    return prepare(films.data.T, genres.mask(genres.str.contains("|", regex=False)))


def load_products(name):
    """Return Amazon's products x buyers, labelled by their rarest large category."""
    events = pd.read_csv(data.get_directory(name) / "events.csv.gz")
    attributes = pd.read_csv(data.get_directory(name) / "attributes.csv.gz")
    sizes = attributes.groupby("attribute").item.transform("size")
    large = attributes.assign(size=sizes)[sizes.between(300, 3000)]
    categories = large.sort_values("size").groupby("item").attribute.first()
    X, item_ids = count_pairs(events.item, events.user)
    return prepare(X, categories.reindex(item_ids), max_rows=len(item_ids))


#: The method and its constants were chosen on these.
DEVELOPMENT = {
    "Cora": lambda: load_counts("cora"),
    "BBC": lambda: load_counts("bbc-news"),
    "Worm": lambda: load_counts("worm-neurons"),
    "Digits": lambda: prepare(*load_digits(return_X_y=True)),
    "Tumours": load_tumours,
    "Senate": load_senate,
    "Groceries": load_groceries,
}
#: These played no part in that choice.
HELD_OUT = {
    "Venues": lambda: load_authors("venues"),
    "Titles": lambda: load_authors("words"),
    "Films": load_films,
    "Beauty": lambda: load_products("amazon-beauty"),
    "Toys": lambda: load_products("amazon-toys"),
}
