"""Loaders of the public data sets in the directory that SKBIP_DATA names.

Each returns a Bunch whose `data` is a sparse matrix. Tests use them too.
"""

import csv
import os
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.utils import Bunch

from skbip.datasets import fetch_movielens
from skbip.null_models import Windows


class MissingDataError(FileNotFoundError):
    """A data set is not in the directory that SKBIP_DATA names."""


def get_directory(name):
    """Return the directory of a data set."""
    root = os.environ.get("SKBIP_DATA")
    if not root or not (Path(root) / name).is_dir():
        raise MissingDataError(f"The directory SKBIP_DATA has no data set {name!r}.")
    return Path(root) / name


def _build_bunch(rows, columns):
    row_codes, row_labels = pd.factorize(rows, sort=True)
    column_codes, column_labels = pd.factorize(columns, sort=True)
    weights = np.ones(len(rows))
    data = sp.csr_array((weights, (np.int32(row_codes), np.int32(column_codes))))
    return Bunch(data=data, rows=np.array(row_labels), columns=np.array(column_labels))


@cache
def load_movielens(version):
    """Users x films, as `fetch_movielens` gives them, but never downloaded."""
    home = get_directory(f"ml-{version}").parent
    return fetch_movielens(version, data_home=home, download_if_missing=False)


@cache
def load_gowalla():
    """Users x places, whole and in the standard `train`, `valid` and `test` parts."""
    edges = {}
    for part in "train", "valid", "test":
        lines = (get_directory("gowalla") / f"{part}.txt").read_text().splitlines()
        fields = [line.split() for line in lines]
        pairs = [(user, place) for user, *places in fields for place in places]
        edges[part] = np.array(pairs, dtype=np.int32).T
    shape = tuple(np.hstack(list(edges.values())).max(axis=1) + 1)
    parts = {
        part: sp.csr_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=shape)
        for part, pairs in edges.items()
    }
    return Bunch(data=sum(parts.values()), **parts)


@cache
def load_groceries():
    """Baskets x products, with each product's `categories` at two levels."""
    edges = pd.read_csv(get_directory("groceries") / "edges.csv")
    bunch = _build_bunch(edges.basket, edges.item)
    items = pd.read_csv(get_directory("groceries") / "items.csv", index_col="item")
    return Bunch(**bunch, table=edges, categories=items.loc[bunch.columns])


@cache
def load_senate():
    """Senators x bills, with each senator's `party`."""
    edges = pd.read_csv(get_directory("senate108") / "edges.csv")
    bunch = _build_bunch(edges.senator, edges.bill)
    senators = pd.read_csv(
        get_directory("senate108") / "senators.csv", index_col="name"
    )
    return Bunch(**bunch, party=senators.party[bunch.rows].to_numpy())


def load_dblp_table(name):
    """One of the files of DBLP, as a frame with numbered columns."""
    path = get_directory("dblp-four-area") / f"{name}.txt"
    options = {"encoding": "latin-1", "quoting": csv.QUOTE_NONE, "header": None}
    return pd.read_csv(path, sep="\t", **options)


@cache
def load_dblp():
    """Papers x authors."""
    edges = load_dblp_table("paper_author")
    return _build_bunch(edges[0], edges[1])


@cache
def load_tcga(name):
    """Genes x tumours of "breast" or "ten-types", the latter with tumour types."""
    edges = pd.read_csv(
        get_directory(f"tcga-{name}") / "edges.csv.gz", keep_default_na=False
    )
    bunch = _build_bunch(edges.gene, edges.tumour)
    if name == "ten-types":
        tumours = pd.read_csv(
            get_directory(f"tcga-{name}") / "tumours.csv", index_col="tumour"
        )
        bunch.types = tumours.type[bunch.columns].to_numpy()
    return bunch


def load_likes(version):
    """Films x users of MovieLens: ratings of 4 and 5, with rated cells `allowed`."""
    ratings = sp.csr_array(load_movielens(version).data.T)
    return Bunch(data=ratings >= 4, allowed=ratings > 0)


def load_time_windows():
    """Users x films of MovieLens 100K, with time windows as `allowed`.

    A user may rate a film if its first rating is no later than the user's last.
    """
    films = load_movielens("100k")
    table = pd.DataFrame(films.table)
    windows = Windows(
        row_end=table.groupby("user").timestamp.max().to_numpy(),
        column_start=table.groupby("item").timestamp.min().to_numpy(),
    )
    return Bunch(data=films.data > 0, allowed=windows)


def get_dense_mask(case):
    """Return the `allowed` of a constrained data set as a boolean array."""
    if isinstance(case.allowed, Windows):
        return case.allowed.row_end[:, None] >= case.allowed.column_start
    if case.allowed is None:
        return np.ones(case.data.shape, bool)
    return case.allowed.toarray()


def load_labelled_matrix(name):
    """One of "finches", "southern-women" and "pollinators-memmott1999"."""
    table = pd.read_csv(get_directory(name) / "matrix.csv", index_col=0)
    data = sp.csr_array(table.to_numpy())
    return Bunch(data=data, rows=np.array(table.index), columns=np.array(table.columns))
