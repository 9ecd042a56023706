"""The queries that a fitted `TableRecommender` answers."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from skbip._kernels import take_rows
from skbip._runtime import Array
from skbip._validation import (
    UNKNOWN_INDEX,
    Axis,
    as_ids,
    check_flag,
    check_option,
    is_frame,
    make_keys,
    read_ids,
)
from skbip.recommenders import (
    FALLBACKS,
    EventMatrix,
    Filters,
    LeverageRecommender,
    ModelAdapter,
    PopularRecommender,
    Recommendations,
    fill_with_popular,
    get_entries,
    make_reranking,
)
from skbip.tables._columns import Table, read_column
from skbip.tables._factorize import factorize
from skbip.tables._feedback import TableReader
from skbip.tables._filters import (
    find_distinct_indices,
    get_unknown_hint,
    read_id_filter,
    read_id_sets,
)
from skbip.tables._id_column import IdColumn, build_frame
from skbip.tables._item_features import read_item_groups


class ServingMixin:
    """Translate each query from ids to indices, and its result back."""

    recommender_: Any
    interactions_: sp.csr_array
    dislikes_: sp.csr_array
    _users_: IdColumn
    _items_: IdColumn
    _reader_: TableReader
    _fallback_scores_: Array | None  # None means those of `recommender_`

    def recommend(
        self,
        users: Any = None,
        k: int = 10,
        *,
        exclude_seen: bool = True,
        candidates: Any = None,
        exclude: Any = None,
        fallback: str | None = None,
        unknown: str = "error",
        diversity: float = 0.0,
        item_groups: Any = None,
        max_per_group: int | None = None,
        explain: bool = False,
    ) -> Table:
        """Return the `k` best items of fitted users.

        Parameters
        ----------
        users : id or collection of ids, default=None
            By default, every fitted user. A repeated id counts once.
        k : int, default=10
            The maximum length of a list. A user with little evidence gets fewer rows.
        exclude_seen : bool, default=True
            Leave out the items that the user likes. Dislikes are always left out.
        candidates, exclude : collection of item ids, dict or DataFrame, default=None
            The only items that may be listed, and items that may not. Ids apply to
            every user. A dict by user, or a frame with the user column and the item
            column, gives each user their own; a user who is not in it has none.
        fallback : {None, "popular"}, default=None
            Fill short lists with the most popular items that the filters allow.
        unknown : {"error", "skip"}, default="error"
            What to do with an id that was not in the fitted table. With a `fallback`,
            an unknown user gets its list instead.
        diversity : float in [0, 1), default=0.0
            The strength of a penalty on items that resemble earlier entries of the
            list, by `item_features` if fitted and otherwise by the interactions. 0
            ranks by score, and 0.5 is a moderate penalty.
        item_groups : dict, Series or data frame, default=None
            The group of each item id, such as its series or brand. A frame has the item
            column and one other. An item without a group is not capped.
        max_per_group : int, default=None
            The maximum number of items of one group in a list.
        explain : bool, default=False
            Add the column `because`: the user's item that contributes most to each
            entry. It is null if none contributes, as in the fallback's entries.

        Returns
        -------
        DataFrame
            The user column, the item column, `rank` (from 1), `score` and, if they
            were requested, `fallback`, which marks the rows that it supplied, and
            `because`. The frame is in the order of `users`, and in the library of the
            fitted table. With `diversity`, the scores need not descend.
        """
        self._check_fitted()
        column, hint = self._users_, get_unknown_hint(unknown)
        if fallback is None or users is None:
            rows = indices = find_distinct_indices(users, "users", column.axis, hint)
        else:
            ids = _drop_repeated_ids(read_ids(users, "users"))
            rows = indices = column.axis.find_indices(ids, "users", None)
            if (rows == UNKNOWN_INDEX).any():
                column, indices = column.with_ids(ids), np.arange(len(ids))
        queries = Axis(len(indices), "users", column.axis.take_names(indices))
        filters = self._read_filters(queries, candidates, exclude, hint)
        lists = self._recommend_rows(
            rows,
            k,
            filters,
            exclude_seen=exclude_seen,
            fallback=fallback,
            diversity=diversity,
            item_groups=item_groups,
            max_per_group=max_per_group,
            explain=explain,
        )
        return _build_result(lists, column, indices, self._items_)

    def recommend_from(
        self,
        history: Table,
        k: int = 10,
        *,
        exclude_seen: bool = True,
        candidates: Any = None,
        exclude: Any = None,
        fallback: str | None = None,
        unknown: str = "error",
        diversity: float = 0.0,
        item_groups: Any = None,
        max_per_group: int | None = None,
        explain: bool = False,
    ) -> Table:
        """Return the `k` best items of users, new or not, without a refit.

        Parameters
        ----------
        history : data frame
            Their interactions, in the form of the fitted table. Only these count.
        k, exclude_seen, candidates, exclude, fallback
            As in `recommend`.
        unknown : {"error", "skip"}, default="error"
            What to do with an item that is not in `items_`.
        diversity, item_groups, max_per_group, explain
            As in `recommend`.

        Returns
        -------
        DataFrame
            The columns of `recommend`, in ascending order of user.
        """
        self._check_fitted()
        hint = get_unknown_hint(unknown)
        liked, disliked, users = self._reader_.read_history(
            history, self._items_.axis, hint
        )
        if users.backend != self._items_.backend:
            users = replace(users, backend=self._items_.backend, dtype=None)
            users = users.with_ids(users.axis.names)
        lists = self._compute_lists(
            liked,
            disliked if disliked.nnz else None,
            k,
            self._read_filters(users.axis, candidates, exclude, hint),
            exclude_seen=exclude_seen,
            fallback=fallback,
            diversity=diversity,
            item_groups=item_groups,
            max_per_group=max_per_group,
            explain=explain,
        )
        return _build_result(lists, users, np.arange(users.axis.size), self._items_)

    def similar_items(
        self,
        items: Any = None,
        k: int = 10,
        *,
        together: bool = False,
        candidates: Any = None,
        exclude: Any = None,
        unknown: str = "error",
        diversity: float = 0.0,
        item_groups: Any = None,
        max_per_group: int | None = None,
    ) -> Table:
        """Return the `k` best other items for single items, or for sets such as carts.

        Parameters
        ----------
        items : id, collection of ids, list of lists or dict, default=None
            Each id gets a list of its own; by default, every item does. A list of
            lists, or a dict from a name to some ids, gets one list for each set.
        k : int, default=10
            The length of the lists.
        together : bool, default=False
            Read `items` as one set.
        candidates, exclude : collection of ids, or dict, default=None
            The only items that may be listed, and items that may not. A dict gives each
            query its own.
        unknown : {"error", "skip"}, default="error"
            What to do with an id that was not in the fitted table.
        diversity, item_groups, max_per_group
            As in `recommend`.

        Returns
        -------
        DataFrame
            The column `<item>_query` holds the query's id, or the name or position of
            its set. Then come the item column, `rank` and `score`.
        """
        self._check_fitted()
        rank = partial(
            self._get_model().similar_items,
            self.interactions_[:1],
            k=k,
            diversity=diversity,
            item_groups=read_item_groups(item_groups, self._items_),
            max_per_group=max_per_group,
        )
        filters = {"candidates": candidates, "exclude": exclude}
        return _find_similar(
            rank, items, "items", self._items_, together, filters, unknown
        )

    def similar_users(
        self,
        users: Any = None,
        k: int = 10,
        *,
        together: bool = False,
        candidates: Any = None,
        exclude: Any = None,
        unknown: str = "error",
    ) -> Table:
        """Return the `k` most similar other users, for single users or for sets.

        Parameters
        ----------
        users, k, together, candidates, exclude, unknown
            As in `similar_items`, with user ids in place of item ids.

        Returns
        -------
        DataFrame
            The query in the column `<user>_query`, the user column, `rank` and `score`.
        """
        self._check_fitted()
        rank = partial(self._get_model_method("similar_users"), k=k)
        filters = {"candidates": candidates, "exclude": exclude}
        return _find_similar(
            rank, users, "users", self._users_, together, filters, unknown
        )

    def explain(self, user: Any, item: Any) -> Bunch:
        """Return the contribution of each of a user's items to one item's score.

        Parameters
        ----------
        user : id, or DataFrame
            A fitted user, or a visitor's interactions in the form of the fitted table.
        item : id
            The item to explain.

        Returns
        -------
        explanation : Bunch
            `sources` are the ids of the user's items, the most important first, and
            `contributions` their parts of `score`. `popularity` is the item's number of
            users.
        """
        row = self.user_row(user)
        (item_index,) = self._items_.axis.find_indices(
            as_ids([item]), "item", "Only fitted ids can be explained."
        )
        explain = self._get_model_method("explain")
        explanation = explain(self._get_model().transform(row), item_index)
        explanation.sources = self._items_.axis.take_names(explanation.sources)
        return explanation

    def item_table(self) -> Table:
        """Return the model's item-to-item weights, to serve lists from a database.

        A user's score for a target is the sum of `weight` over the sources that the
        user likes, each multiplied by its strength in that user's history.

        Returns
        -------
        DataFrame
            The columns `source` and `target` hold item ids, and `weight` can be
            negative. The rows are ordered by source, and then by descending weight.
        """
        self._check_fitted()
        final = self._get_model().final
        is_leverage = isinstance(final, LeverageRecommender)
        graph = (
            final.projector_.graph_ if is_leverage else getattr(final, "weights_", None)
        )
        if getattr(graph, "shape", None) != (self._items_.axis.size,) * 2:
            raise TypeError(
                f"{type(final).__name__} has no item-to-item `weights_`. Use "
                "similar_items() for a table of each item's neighbours."
            )
        edges = sp.coo_array(graph)
        order = np.lexsort((edges.col, -edges.data, edges.row))
        order = order[edges.data[order] != 0]
        columns = {
            "source": self._items_.take(edges.row[order]),
            "target": self._items_.take(edges.col[order]),
            "weight": edges.data[order].astype(float),
        }
        return build_frame(columns, self._items_.backend)

    def user_row(self, user: Any, *, dislikes: bool = False) -> sp.csr_array:
        """Return the row of item weights that `recommender_` is given for one user.

        Parameters
        ----------
        user : id, or DataFrame
            A fitted user, or a visitor's interactions in the form of the fitted table.
        dislikes : bool, default=False
            Add the items that were seen but not liked, with the weight 1.

        Returns
        -------
        row : csr_array of shape (1, n_items)
            Its columns are `items_`.
        """
        self._check_fitted()
        hint = "Leave such ids out."
        if is_frame(user):
            liked, disliked, _ = self._reader_.read_history(
                user, self._items_.axis, hint
            )
        else:
            row = self._users_.axis.find_indices(as_ids([user]), "user", hint)
            liked = self._take_histories(row)
            disliked = take_rows(self.dislikes_, row)
        if liked.shape[0] != 1:
            raise ValueError(
                f"user must hold the rows of one user; got those of {liked.shape[0]}."
            )
        return liked + disliked if dislikes else liked

    def score_pairs(self, table: Table, *, unknown: str = "error") -> Array:
        """Return the score of each (user, item) row of a table, seen or not.

        Parameters
        ----------
        table : data frame
            It needs the user column and the item column.
        unknown : {"error", "skip"}, default="error"
            With "skip", a pair with an id that was not in the fit gets NaN.

        Returns
        -------
        scores : ndarray of shape (n_rows,)
            In the order of the table. Higher is better, and 0 means no evidence.
        """
        self._check_fitted()
        hint = get_unknown_hint(unknown)

        def find_indices(column: IdColumn) -> Array:
            factors = factorize(read_column(table, column.name))
            return column.axis.find_indices(factors.ids, "table", hint)[
                factors.positions
            ]

        users, items = find_indices(self._users_), find_indices(self._items_)
        is_known = (users != UNKNOWN_INDEX) & (items != UNKNOWN_INDEX)
        scores = np.full(len(users), np.nan)
        distinct_users, rows = np.unique(users[is_known], return_inverse=True)
        if len(distinct_users):
            scores[is_known] = self._get_model().score_pairs(
                self._take_histories(distinct_users), rows, items[is_known]
            )
        return scores

    def _check_fitted(self) -> None:
        if not hasattr(self, "recommender_"):  # check_is_fitted alone is slower
            check_is_fitted(self, "recommender_")

    def _get_model(self) -> ModelAdapter:
        return ModelAdapter.from_estimator(self.recommender_)

    def _get_model_method(self, name: str) -> Any:
        final = self._get_model().final
        if not hasattr(final, name):
            raise TypeError(f"{type(final).__name__} has no {name}.")
        return getattr(final, name)

    def _take_histories(self, rows: Array) -> sp.csr_array:
        """Return rows of `interactions_`, with their times if it has any."""
        if isinstance(self.interactions_, EventMatrix):
            return self.interactions_.take_rows(rows)
        return take_rows(self.interactions_, rows)

    def _get_fallback_scores(self) -> Array:
        if self._fallback_scores_ is not None:
            return self._fallback_scores_
        model = self._get_model()
        if hasattr(model.final, "interactions_"):
            return model.get_fallback_scores()
        return PopularRecommender().fit(self.interactions_).popularity_scores_

    def _read_filters(
        self, queries: Axis, candidates: Any, exclude: Any, hint: str | None
    ) -> Filters:
        context = self._users_, queries, self._items_, hint
        return Filters(
            Axis(queries.size, "queries"),
            Axis(self._items_.axis.size, "items"),
            read_id_filter(candidates, "candidates", *context),
            (read_id_filter(exclude, "exclude", *context),),
        )

    def _recommend_rows(
        self, rows: Array, k: int, filters: Filters | None = None, **options: Any
    ) -> Recommendations:
        """Return the lists of indices into `users_`. `UNKNOWN_INDEX` is a new user."""
        return self._compute_lists(
            self._take_histories(rows),
            take_rows(self.dislikes_, rows) if self.dislikes_.nnz else None,
            k,
            filters or self._read_filters(Axis(len(rows), "users"), None, None, None),
            **options,
        )

    def _compute_lists(
        self,
        liked: sp.csr_array,
        disliked: sp.csr_array | None,
        k: int,
        filters: Filters,
        *,
        exclude_seen: bool = True,
        fallback: str | None = None,
        diversity: float = 0.0,
        item_groups: Any = None,
        max_per_group: int | None = None,
        explain: bool = False,
    ) -> Recommendations:
        check_flag(exclude_seen, "exclude_seen")
        check_flag(explain, "explain")
        check_option(fallback, "fallback", FALLBACKS)
        if explain and "because" in (self._users_.name, self._items_.name):
            raise ValueError(
                "explain=True adds the column 'because'. Rename the id column."
            )
        model = self._get_model()
        options = diversity, read_item_groups(item_groups, self._items_), max_per_group
        seen = liked if exclude_seen else None
        filters = replace(filters, exclusions=(seen, disliked, *filters.exclusions))
        if liked.shape[0]:
            lists = model.compute_lists(liked, k, filters, *options, explain)
        else:
            lists = _make_empty_lists()
            lists = replace(lists, because=lists.items if explain else None)
        if fallback is None:
            return lists
        reranking = make_reranking(model.final, filters.items, *options)
        return fill_with_popular(lists, self._get_fallback_scores(), filters, reranking)


def _drop_repeated_ids(ids: Array) -> Array:
    first_indices: dict[Any, int] = {}
    for index, key in enumerate(make_keys(ids)):
        first_indices.setdefault(key, index)
    return ids[list(first_indices.values())]


def _find_similar(
    rank: Callable[..., Recommendations],
    ids: Any,
    name: str,
    column: IdColumn,
    together: bool,
    filters: dict[str, Any],
    unknown: str,
) -> Table:
    """Call `rank(sets, **filters)` for `ids` of `column`, and return the frame."""
    check_flag(together, "together")
    hint = get_unknown_hint(unknown)
    sets, set_names = read_id_sets(ids, name, column.axis, hint, together)
    query_column, indices = column, sets.indices
    if set_names is not None:
        query_column = replace(column, dtype=None).with_ids(set_names)
        indices = np.arange(len(set_names))
    query_name = f"{column.name}_query"
    queries = Axis(len(indices), "queries", query_column.axis.take_names(indices))
    filters = {
        option: read_id_filter(
            selection,
            option,
            replace(query_column, name=query_name),
            queries,
            column,
            hint,
        )
        for option, selection in filters.items()
        if selection is not None
    }
    lists = rank(sets, **filters) if queries.size else _make_empty_lists()
    return _build_result(lists, query_column, indices, column, query_name)


def _make_empty_lists() -> Recommendations:
    return Recommendations.from_arrays(np.zeros((0, 0), int), np.zeros((0, 0)), 1)


def _build_result(
    lists: Recommendations,
    queries: IdColumn,
    query_indices: Array,
    items: IdColumn,
    query_name: Any = None,
) -> Table:
    """Return the frame of `lists`, whose row i belongs to `query_indices[i]`."""
    rows, item_indices, other_columns = get_entries(lists)
    id_columns = {
        query_name or queries.name: queries.take(query_indices[rows]),
        items.name: items.take(item_indices),
    }
    if "because" in other_columns:
        other_columns["because"] = items.take_nullable(
            np.ma.asarray(other_columns["because"])
        )
    return build_frame(id_columns | other_columns, items.backend)
