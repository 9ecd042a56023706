"""Coverage, novelty, diversity, serendipity and hits on unpopular items."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.preprocessing import normalize
from sklearn.utils import check_array
from sklearn.utils.extmath import row_norms

from skbip._kernels import compute_offsets, count_per_column
from skbip._runtime import Array, MatrixLike, compute_block_size, split_rows
from skbip._validation import check_count, check_real, get_index
from skbip.metrics._alignment import ListsLike, RankedLists, check_lists, encode_lists
from skbip.metrics._hits import are_item_sets, average_scores, find_hits
from skbip.metrics._lists import EMPTY_INDEX, check_id_types, encode_ids, find_ranks


def coverage(items: ListsLike, n_items: int, k: int | None = None) -> float:
    """Compute the fraction of the `n_items` items that appear in some list.

    Parameters
    ----------
    items : array-like of shape (n_users, list_length)
        Each user's item indices, best first.
    n_items : int
        The number of items.
    k : int, default=None
        Only the first `k` entries count. By default, all of them.

    Returns
    -------
    float
        From 0 to 1.

    See Also
    --------
    novelty : How rare the listed items are.

    Examples
    --------
    >>> from skbip.metrics import coverage
    >>> coverage([[0, 1], [1, 2]], n_items=10)
    0.3
    """
    check_count(n_items, "n_items")
    lists = check_lists(items, k, n_items)
    (codes,), _ = encode_ids(lists[lists != EMPTY_INDEX])
    return float(np.count_nonzero(np.bincount(codes)) / n_items)


def novelty(
    items: ListsLike, train: MatrixLike, k: int | None = None, *, average: bool = True
) -> Any:
    """Compute the mean of -log2(fraction of users who have the item) over each list.

    Parameters
    ----------
    items : array-like of shape (n_users, list_length)
        Each user's item indices, best first.
    train : sparse matrix or array-like of shape (n_train_users, n_items)
        Gives the fractions. An item without users counts as having one.
    k : int, default=None
        Only the first `k` entries count. By default, all of them.
    average : bool, default=True
        Return the mean over the lists that are not empty, not each value.

    Returns
    -------
    float, or ndarray of shape (n_users,)
        In bits. An empty list gets NaN.

    See Also
    --------
    tail_hits : Count the hits on unpopular items.

    Examples
    --------
    >>> from skbip.metrics import novelty
    >>> novelty([[0, 1]], train=[[1, 1], [1, 0], [1, 0], [1, 0]])
    1.0
    """
    lists = RankedLists.from_input(items, k)
    train = lists.align_matrix(train, "train")
    n_users, n_items = train.shape
    indicator, lengths = _build_indicator(lists.to_indices(n_items), n_items)
    scores = indicator @ np.log2(n_users / count_per_column(train).clip(1)) / lengths
    return average_scores(scores) if average else scores


def intra_list_diversity(
    items: ListsLike,
    item_features: MatrixLike,
    k: int | None = None,
    *,
    average: bool = True,
) -> Any:
    """Compute the mean cosine distance between the items of each list.

    Parameters
    ----------
    items : array-like of shape (n_users, list_length)
        Each user's item indices, best first.
    item_features : sparse matrix or array-like of shape (n_items, n_features)
        Genres or embeddings. A row of zeros is at distance 1 from any other.
    k : int, default=None
        Only the first `k` entries count. By default, all of them.
    average : bool, default=True
        Return the mean over the lists that are not empty, not each value.

    Returns
    -------
    float, or ndarray of shape (n_users,)
        A list of one item gets 0, and an empty one NaN.

    See Also
    --------
    coverage : The fraction of items in any list.

    Examples
    --------
    >>> from skbip.metrics import intra_list_diversity
    >>> round(intra_list_diversity([[0, 1, 2]], [[1, 0], [1, 0], [0, 1]]), 3)
    0.667
    """
    lists = RankedLists.from_input(items, k)
    features = check_array(item_features, "csr", dtype=np.float64, copy=True)
    if sp.issparse(features):
        features.sum_duplicates()
    rows = lists.align_items(get_index(item_features), "item_features", is_index=True)
    features = normalize(features, copy=False)[rows]
    n_items, n_features = features.shape
    indicator, lengths = _build_indicator(lists.to_indices(n_items), n_items)
    # The sum of x_i . x_j over i != j is |sum of x_i|^2 - sum of |x_i|^2.
    cosines = -(indicator @ row_norms(features, squared=True))
    for block in split_rows(len(cosines), compute_block_size(16 * n_features, 2**16)):
        cosines[block] += row_norms(indicator[block] @ features, squared=True)
    n_pairs = lengths * (lengths - 1)
    scores = (n_pairs - cosines).clip(0) / n_pairs.clip(1) * (lengths != 1)
    return average_scores(scores) if average else scores


def serendipity(
    items: ListsLike,
    relevant: MatrixLike,
    obvious_items: ListsLike,
    k: int | None = None,
    *,
    average: bool = True,
) -> Any:
    """Compute the fraction of the `k` entries with a hit that an obvious list lacks.

    Parameters
    ----------
    items : array-like of shape (n_users, list_length)
        Each user's item indices, best first.
    relevant : matrix of shape (n_users, n_items), or one set of items per user
        The held-out items.
    obvious_items : array-like of shape (n_users, list_length)
        Each user's list from a baseline, such as the most popular items.
    k : int, default=None
        Only the first `k` entries count. By default, all of them.
    average : bool, default=True
        Return the mean over the users who have a relevant item, not each value.

    Returns
    -------
    float, or ndarray of shape (n_users,)
        From 0 to 1. A user without a relevant item gets NaN.

    See Also
    --------
    tail_hits : Hits outside the popular items.

    Examples
    --------
    >>> from skbip.metrics import serendipity
    >>> serendipity([[0, 3]], [[1, 0, 0, 1]], obvious_items=[[0, 1]])
    0.5
    """
    lists = RankedLists.from_input(items, k)
    hits = find_hits(lists, relevant, k)
    obvious = lists.align_lists(obvious_items, None, "obvious_items")
    check_id_types(lists.entries, obvious.entries, ("items", "obvious_items"))
    (list_codes, obvious_codes), n_codes = encode_lists(lists, obvious)
    is_unexpected = find_ranks(list_codes, obvious_codes, n_codes) == EMPTY_INDEX
    scores = hits.mask_unscored((hits.is_hit & is_unexpected).sum(axis=1) / hits.k)
    return average_scores(scores) if average else scores


def tail_hits(
    items: ListsLike,
    relevant: MatrixLike,
    train: MatrixLike,
    k: int | None = None,
    *,
    head: float = 0.1,
) -> int:
    """Count the hits, over all users, on items outside the most popular ones.

    Parameters
    ----------
    items : array-like of shape (n_users, list_length)
        Each user's item indices, best first.
    relevant : matrix of shape (n_users, n_items), or one set of items per user
        The held-out items.
    train : sparse matrix or array-like of shape (n_train_users, n_items)
        An item's popularity is its number of users here.
    k : int, default=None
        Only the first `k` entries count. By default, all of them.
    head : float in [0, 1], default=0.1
        The fraction of the items that counts as popular. Ties go to the lower index.

    Returns
    -------
    int
        The number of such hits.

    See Also
    --------
    serendipity : Hits that an obvious list lacks.

    Examples
    --------
    >>> from skbip.metrics import tail_hits
    >>> tail_hits([[0, 3]], [[1, 0, 0, 1]], [[1, 1, 0, 0], [1, 0, 1, 1]], head=0.25)
    1
    """
    return int(count_tail_hits(items, relevant, train, k, head).sum())


def count_tail_hits(
    items: ListsLike,
    relevant: Any,
    train: MatrixLike,
    k: int | None = None,
    head: float = 0.1,
) -> Array:
    """Return `tail_hits` for each user."""
    check_real(head, "head", 0, 1)
    lists = RankedLists.from_input(items, k)
    hits = find_hits(lists, relevant, k)
    popularity = count_per_column(lists.align_matrix(train, "train"))
    n_items = len(popularity)
    if not are_item_sets(relevant) and n_items != hits.relevant.shape[1]:
        raise ValueError(
            f"train has {n_items} items and relevant has {hits.relevant.shape[1]}. "
            "Both need one column per item."
        )
    is_tail = np.ones(n_items, dtype=bool)
    is_tail[np.argsort(-popularity, kind="stable")[: round(head * n_items)]] = False
    return (hits.is_hit & is_tail[lists.to_indices(n_items)]).sum(axis=1)


def _build_indicator(lists: Array, n_items: int) -> tuple[sp.csr_array, Array]:
    """Return the 0/1 matrix of lists by items, and each length, or NaN if empty."""
    is_filled = lists != EMPTY_INDEX
    lengths = is_filled.sum(axis=1)
    entries = np.ones(lengths.sum()), lists[is_filled], compute_offsets(lengths)
    indicator = sp.csr_array(entries, shape=(len(lists), n_items))
    return indicator, np.where(lengths > 0, lengths, np.nan)
