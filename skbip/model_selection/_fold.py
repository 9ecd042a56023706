"""A fitted model with its test fold, in one form for matrices and for tables."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from skbip._kernels import take_rows
from skbip._runtime import Array
from skbip._validation import (
    UNKNOWN_INDEX,
    Axis,
    as_ids,
    check_matrix,
    convert_like,
    format_ids,
    get_index,
    read_ids,
)
from skbip.metrics import (
    LabelsLike,
    check_labels,
    check_sample_weight,
    hide_entries,
    warn_if_fitted,
)
from skbip.model_selection._scorer import ListOptions
from skbip.recommenders import (
    ModelAdapter,
    PopularRecommender,
    attach_events,
    find_retained_links,
    recommend,
    select_held_out_links,
)
from skbip.tables import TableRecommender, drop_disliked, factorize, read_column

#: If more items than this fraction have no label, the ids probably do not match.
_MAX_UNLABELLED_FRACTION = 0.5


class Holdout(NamedTuple):
    """The links that the model receives, and those that its lists should contain."""

    visible: sp.csr_array
    relevant: sp.csr_array  # the weights; new items of a table have extra columns
    n_repeats: int


class Fold:
    """A fitted model, and the users that it is tested on.

    Attributes
    ----------
    table_model : TableRecommender or None
        The model that takes the table, if `X` is one.
    model : ModelAdapter
        The model that takes matrices.
    rows, history, queries : matrix of shape (n_users, n_items)
        The users' known links: in the container that `model` expects, as CSR, and as
        transformed for its final step.
    test_links, disliked : csr_array or None
        For a table, the users' liked test pairs, and their dislikes in the fit.
    train : csr_array or None
        The matrix that the final step was fitted on, if it is known.
    items : Axis
        The columns.
    """

    def __init__(self, estimator: Any, X: Any) -> None:
        self._estimator, self.X, self.rows = estimator, X, X
        self.model = ModelAdapter.from_estimator(estimator)
        self.table_model: Any = None
        self.test_links: Any = None
        self.disliked = self.train = None
        if isinstance(self.model.final, TableRecommender):
            self.table_model, self.X = self.model.final, self.model.transform(X)
            self.rows, self.disliked, test_links = self.table_model.held_out(self.X)
            self.test_links = drop_disliked(test_links, self.disliked)
            self.model = ModelAdapter.from_estimator(self.table_model.recommender_)
        self.history = check_matrix(self.rows)
        self.queries = self.model.transform(self.rows)
        self.items = Axis.from_columns(self.rows, self.history.shape[1], "items")
        if hasattr(self.model.final, "interactions_"):
            self.train = check_event_matrix(self.model.final.interactions_)
        if self.table_model is not None:
            self.items = Axis(self.items.size, "items", self.table_model.items_)
            if self.train is None:
                interactions = self.table_model.interactions_
                self.train = check_event_matrix(self.model.transform(interactions))

    @cached_property
    def user_column(self) -> Any:
        """The factorized user column of a table. Its `ids` label `history`."""
        return factorize(read_column(self.X, self.table_model.user))

    def compute_user_weights(self, sample_weight: Any) -> Array | None:
        """Return each user's weight: for a table, the mean over the user's rows."""
        if sample_weight is None:
            return None
        rows = Axis.from_rows(self.X, np.shape(self.X)[0])
        weights = check_sample_weight(sample_weight, rows)
        if self.table_model is None:
            return weights
        users = self.user_column.positions
        return np.bincount(users, weights) / np.bincount(users)

    def require_train(self, purpose: str, hint: str = "") -> sp.csr_array:
        """Return `train`, or raise an error that says what it is needed for."""
        if self.train is None:
            raise TypeError(
                f"{purpose} needs the training fold, which "
                f"{type(self.model.final).__name__} does not keep. Store X as "
                f"`interactions_` in its fit{hint}."
            )
        return self.train

    def find_liked_links(self) -> sp.csr_array:
        """Return the links that reach the final step. Warn if they were in its fit."""
        links = find_retained_links(self.model, self.rows)
        if self.table_model is None and self.train is not None:
            warn_if_fitted(self.train, links)
        return links

    def split_links(self, holdout: float, seed: int, repeats: bool = False) -> Holdout:
        """Hide part of each row of a matrix, or select the test pairs of a table."""
        if self.table_model is not None:
            is_relevant, n_repeats = select_held_out_links(
                self.model, self.history, self.test_links, repeats
            )
            relevant = check_matrix(self.test_links.multiply(is_relevant))
            return Holdout(self.history, relevant, n_repeats)
        if repeats:
            raise ValueError(
                "repeats=True needs a TableRecommender. A matrix holds each pair "
                "once, so a held-out pair is never a repeat."
            )
        visible, hidden = hide_entries(self.history, holdout, seed)
        return Holdout(
            visible, check_matrix(self.find_liked_links().multiply(hidden)), 0
        )

    def convert_rows(self, visible: sp.csr_array) -> Any:
        """Return a subset of `history` in the container of `rows`, with its times."""
        if visible is self.history:
            return self.rows
        return attach_events(convert_like(self.rows, visible), self.rows)

    def recommend_items(
        self, visible: sp.csr_array, k: int, options: ListOptions, repeats: bool = False
    ) -> np.ma.MaskedArray:
        """Return the item indices that the model serves to users with these links."""
        keywords = options.to_keywords()
        if (model := self.table_model) is None:
            rows = self.convert_rows(visible)
            return recommend(self._estimator, rows, k, **keywords).items
        users = Axis.from_labels(model.users_, "users").get_indexer(
            self.user_column.ids
        )
        return model._recommend_rows(
            users, k, exclude_seen=not repeats, **keywords
        ).items

    def recommend_popular(
        self, train: sp.csr_array, visible: sp.csr_array, k: int, repeats: bool = False
    ) -> np.ma.MaskedArray:
        """Return each user's most popular items in `train`, without dislikes."""
        model = PopularRecommender().fit(check_matrix(train, dtype=bool))
        options: Any = {"exclude_seen": not repeats, "exclude": self.disliked}
        return model.recommend(visible, k, **options).items

    def add_dislikes(self, links: sp.csr_array) -> sp.csr_array:
        """Return `links` with the dislikes, which are excluded from lists as well."""
        return links if self.disliked is None else links + self.disliked


def check_event_matrix(X: Any) -> sp.csr_array:
    """Return `X` as canonical CSR, with its event times if it has any."""
    return attach_events(check_matrix(X), X)


@dataclass(frozen=True, eq=False, repr=False)
class ItemLabels:
    """Label matrices with the same columns, and the item id of each of their rows."""

    matrices: list[sp.csr_array]
    ids: list[Array | None]
    by_id_only: list[bool]  # true for a dict, whose keys are never positions

    @classmethod
    def from_tables(cls, *tables: LabelsLike) -> ItemLabels:
        values, ids = [], []
        for table in tables:
            index = get_index(table)
            if isinstance(table, Mapping):
                index, table = as_ids(list(table)), list(table.values())
            values.append(table)
            ids.append(None if index is None else read_ids(index))
        matrices = [matrix.copy() for matrix in check_labels(*values)]
        return cls(matrices, ids, [isinstance(table, Mapping) for table in tables])

    def align_with(self, fold: Fold) -> list[sp.csr_array]:
        """Return the matrices with one row for each item of `fold`."""
        tables = zip(self.matrices, self.ids, self.by_id_only, strict=True)
        return [_align_labels(fold, *table) for table in tables]


def _align_labels(
    fold: Fold, labels: sp.csr_array, ids: Array | None, is_dict: bool
) -> sp.csr_array:
    items, is_table = fold.items, fold.table_model is not None
    if ids is None:
        if is_table:
            raise ValueError(
                "The items of a table change from fold to fold, so item_labels must be "
                "given by id: as a dict, or as a pandas object indexed by item."
            )
        if labels.shape[0] != items.size:
            raise ValueError(
                f"There are {items.size} items, but labels for {labels.shape[0]}. "
                "Pass one entry per item, in the order of the columns."
            )
        return labels
    if not (is_dict or is_table):
        return labels[items.match_labels(ids, "item_labels")]
    labelled = Axis.from_labels(ids, "labelled items")
    rows = labelled.get_indexer(items.names)
    is_missing = rows == UNKNOWN_INDEX
    if is_missing.mean() > _MAX_UNLABELLED_FRACTION:
        raise ValueError(
            f"{is_missing.sum()} of {items.size} items have no label: the item ids are "
            f"{format_ids(items.names)} and those of item_labels {format_ids(ids)}. "
            "Use the same ids, as with labels.set_index(item), and None for no label."
        )
    if labelled.labels is None and not is_dict and (is_missing.any() or 0 not in rows):
        raise ValueError(
            "item_labels has a default index, 0, 1, 2, ..., which need not be the "
            f"item ids {format_ids(items.names)}. Index it by item, as with "
            "labels.set_index(item), or pass a dict."
        )
    return take_rows(labels, rows)
