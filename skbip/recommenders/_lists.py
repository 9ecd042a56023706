"""The result type of every recommender."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from skbip._runtime import Array
from skbip._validation import Axis


@dataclass(frozen=True, eq=False)
class Recommendations:
    """One ranked list for each query, best first.

    Attributes
    ----------
    items : masked array of shape (n_queries, k)
        Indices. The end of a short list is masked, and the masked value is `n_items`,
        which is not a valid index.
    scores : masked array of shape (n_queries, k)
        The score of each entry. It is 0 for an entry that the fallback supplied.
    is_fallback : boolean array of shape (n_queries, k), or None
        The entries that the fallback supplied, if one was requested.
    query_labels, item_labels : ndarray or None
        The labels of the queries and the items, if any. `to_frame` shows them, and the
        metrics align other labelled input with them.
    because : masked array of shape (n_queries, k), or None
        With ``explain=True``, the index of the query's item that contributes most to
        each entry. It is masked where none contributes, as in the fallback's entries.

    See Also
    --------
    BaseRecommender.recommend : Returns these.

    Examples
    --------
    >>> from skbip import TangentRecommender
    >>> X = [[1, 1, 0], [0, 1, 1], [1, 1, 1]]
    >>> TangentRecommender().fit(X).recommend(X, k=2).items.tolist()
    [[2, None], [0, None], [None, None]]
    """

    items: np.ma.MaskedArray
    scores: np.ma.MaskedArray
    is_fallback: Array | None = None
    query_labels: Array | None = None
    item_labels: Array | None = None
    because: np.ma.MaskedArray | None = None

    @classmethod
    def from_arrays(
        cls, items: Array, scores: Array, n_items: int, **attributes: Any
    ) -> Self:
        """Build lists from plain arrays, in which `n_items` marks an empty entry.

        Parameters
        ----------
        items, scores : ndarray of shape (n_queries, k)
            The indices of the items, best first, and their scores.
        n_items : int
            The number of items.
        **attributes
            Any of the other attributes.

        Returns
        -------
        lists : Recommendations
            The lists, with their empty entries masked.
        """
        missing = items == n_items
        return cls(
            np.ma.MaskedArray(items, missing, fill_value=n_items),
            np.ma.MaskedArray(scores, missing.copy()),
            **attributes,
        )

    def to_frame(self, user_labels: Any = None, item_labels: Any = None) -> Any:
        """Return the lists as a pandas frame with a row for each entry.

        Parameters
        ----------
        user_labels : array-like of shape (n_queries,), Series or dict, default=None
            The value shown for each query. By default its label, or else its index.
        item_labels : array-like of shape (n_items,), Series or dict, default=None
            The value shown for each item. By default its label, or else its index.

        Returns
        -------
        frame : DataFrame
            The columns are `user`, `item`, `rank` (from 1), `score` and, if they
            were requested, `fallback` and `because`.
        """
        import pandas as pd

        rows, indices, columns = get_entries(self)
        users = Axis(len(self.items), "queries", self.query_labels)
        items = Axis(int(self.items.fill_value), "items", self.item_labels)
        item_names = _get_labels(items, item_labels, "item_labels")
        if (sources := columns.get("because")) is not None:
            names = pd.Series(item_names).convert_dtypes().array
            columns["because"] = names.take(np.ma.filled(sources, -1), allow_fill=True)
        ids = {
            "user": _get_labels(users, user_labels, "user_labels")[rows],
            "item": item_names[indices],
        }
        return pd.DataFrame(ids | columns)


def mask_sources(sources: Array, n_items: int) -> np.ma.MaskedArray:
    """Mask the entries -1 of `sources`, as `Recommendations.items` is masked."""
    is_missing = sources < 0
    filled = np.where(is_missing, n_items, sources)
    return np.ma.MaskedArray(filled, is_missing, fill_value=n_items)


def _get_labels(axis: Axis, labels: Any, name: str) -> Array:
    return axis.names if labels is None else axis.align_values(labels, name)


def get_entries(lists: Recommendations) -> tuple[Array, Array, dict[str, Array]]:
    """Return the query index, the item index and the other columns of each entry."""
    filled = np.nonzero(~np.ma.getmaskarray(lists.items))
    columns = {"rank": filled[1] + 1, "score": np.asarray(lists.scores)[filled]}
    if lists.is_fallback is not None:
        columns["fallback"] = lists.is_fallback[filled]
    if lists.because is not None:
        columns["because"] = lists.because[filled]
    return filled[0], np.asarray(lists.items)[filled], columns
