"""A recommender that is fitted on a table and answers in its ids."""

from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags

from skbip._kernels import count_per_row, take_rows
from skbip._persistence import VersionedEstimator, reset_on_failure
from skbip._runtime import Array
from skbip._validation import Axis, check_option
from skbip.metrics import ndcg
from skbip.recommenders import (
    BaseRecommender,
    DirectRecommender,
    attach_events,
    encode_item_features,
    has_events,
    select_held_out_links,
    warn_if_cold,
)
from skbip.tables._columns import Table
from skbip.tables._feedback import TableReader, drop_disliked
from skbip.tables._id_column import IdColumn
from skbip.tables._item_features import read_item_features
from skbip.tables._lazy import read_event_log
from skbip.tables._serving import ServingMixin

_RESULT_COLUMNS = {"rank", "score", "fallback"}


class HeldOut(NamedTuple):
    """The users of a test table: their fitted rows, and the pairs that they like."""

    history: sp.csr_array  # empty for a new user
    disliked: sp.csr_array
    later: sp.csr_array  # new items have extra columns at the end


class TableRecommender(ServingMixin, MetaEstimatorMixin, VersionedEstimator):
    """Fit a recommender on a table of interactions, and answer in the table's ids.

    The samples are the rows of the table, so cross-validation can split by
    interaction or by time.

    Parameters
    ----------
    recommender : estimator, default=None
        The model to fit on the users x items matrix: a recommender, a Pipeline or
        search that ends in one, or any model that `skbip.recommend` takes. None means
        `DirectRecommender()`.
    user, item : str
        The columns that hold the ids.
    weight : str, default=None
        The column of ratings or counts. By default every row weighs 1. A pair with the
        weight 0 is seen but not liked: it is no link and no hit, and is never
        recommended back.
    min_weight : float, default=None
        Pairs that weigh less are seen but not liked too.
    time : str, default=None
        The column of event times: numbers, dates or datetimes. The default model then
        uses the order of the events, their recency and each item's trend, and the
        fallback follows the trend. Events with equal times are unordered.
    half_life : float, timedelta or str, default=None
        The age at which a row counts half, whatever its weight. Give a number for a
        column of numbers, and a duration such as ``"30D"`` for dates. Ages are measured
        from the table's latest time, ignoring a few outliers far beyond the others.
    duplicates : {"max", "min", "sum", "mean", "first", "last", "error"}, default="max"
        How the weights of a repeated (user, item) pair are aggregated. "first" and
        "last" follow `time` if it is given, and otherwise the row order.
    item_features : dict, data frame, tuple or list, default=None
        The catalogue, in one of these forms or a list of several:

        - a dict from item id to a list of labels;
        - a frame with the item column, and columns of categories, label lists, numbers
          or embeddings;
        - a tuple ``(ids, matrix)``, for the output of a scikit-learn transformer.

        An item that has features but no events is added to `items_`, and can be
        recommended. An item may have no features.

    Attributes
    ----------
    recommender_ : estimator
        The fitted copy of `recommender`.
    users_, items_ : ndarray
        The id of each row and column of the matrix, in ascending order.
    interactions_ : csr_array of shape (n_users, n_items)
        The weights of the liked pairs. With `time`, it is an `EventMatrix`.
    dislikes_ : boolean csr_array of shape (n_users, n_items)
        The pairs that were seen but not liked.

    See Also
    --------
    to_matrix : Turn a table into a matrix yourself.
    skbip.model_selection.TimeSplit : Cross-validate as production would run.

    Examples
    --------
    >>> import pandas as pd
    >>> from skbip import TableRecommender
    >>> plays = pd.DataFrame(
    ...     {"who": ["ann", "ann", "bo", "bo"], "song": ["air", "jig", "jig", "reel"]}
    ... )
    >>> model = TableRecommender(user="who", item="song")
    >>> model.fit(plays).recommend(["ann", "bo"])[["who", "song", "rank"]]
       who  song  rank
    0  ann  reel     1
    1   bo   air     1
    """

    def __init__(
        self,
        recommender: Any = None,
        *,
        user: Any,
        item: Any,
        weight: Any = None,
        min_weight: float | None = None,
        time: Any = None,
        half_life: Any = None,
        duplicates: str = "max",
        item_features: Any = None,
    ) -> None:
        self.recommender = recommender
        self.user = user
        self.item = item
        self.weight = weight
        self.min_weight = min_weight
        self.time = time
        self.half_life = half_life
        self.duplicates = duplicates
        self.item_features = item_features

    @property
    def users_(self) -> Array:
        """The id of each row of `interactions_`."""
        return self._users_.axis.names

    @property
    def items_(self) -> Array:
        """The id of each column of `interactions_`."""
        return self._items_.axis.names

    def set_params(self, **params: Any) -> Self:
        """Set parameters, including those of the default model as `recommender__name`.

        Parameters
        ----------
        **params
            Parameter names and their new values.

        Returns
        -------
        self : TableRecommender
            This estimator.
        """
        is_nested = any(name.startswith("recommender__") for name in params)
        if is_nested and params.get("recommender", self.recommender) is None:
            params["recommender"] = DirectRecommender()
        return super().set_params(**params)

    @reset_on_failure
    def fit(self, X: Table, y: None = None) -> Self:
        """Build the matrix and fit a copy of `recommender` on it.

        Parameters
        ----------
        X : data frame
            A row for each interaction: a pandas, Polars, Arrow or Dask frame, or a
            DuckDB relation. A lazy table is aggregated by its own engine, and only the
            distinct pairs are collected. Other columns are ignored.
        y : None
            Ignored.

        Returns
        -------
        self : TableRecommender
            The fitted model.
        """
        recommender = (
            DirectRecommender() if self.recommender is None else clone(self.recommender)
        )
        features = self._read_training_data(X, _clips_input_weights(recommender))
        names = [] if features is None else _find_feature_parameters(recommender)
        if names:
            recommender.set_params(**dict.fromkeys(names, features))
        # Pass a copy, because a step such as Binarizer(copy=False) writes to its input.
        self.recommender_ = recommender.fit(self.interactions_.copy(), None)
        self._restore_dropped_times()
        if features is not None and not names:
            self._attach_features(features)
        if self.half_life is not None:
            self._check_steps_keep_decay()
        else:
            self._fallback_scores_ = self._get_fallback_scores()
        return self

    def score(self, X: Table, y: None = None, sample_weight: None = None) -> float:
        """Return nDCG@10 on later or held-out interactions.

        Users and items that were not in the fit count as misses. Pairs that were in
        the fit are not relevant, since they are never recommended.

        Parameters
        ----------
        X : data frame
            Rows that were not in the fit.
        y : None
            Ignored.
        sample_weight : None
            Not supported, as the score is a mean over users, not over rows.

        Returns
        -------
        ndcg : float
            From 0 to 1.
        """
        check_option(sample_weight, "sample_weight", (None,))
        history, disliked, later = self.held_out(X)
        relevant, _ = select_held_out_links(
            self._get_model(), history, drop_disliked(later, disliked)
        )
        is_scored = count_per_row(relevant) > 0
        is_cold = is_scored & (count_per_row(history) == 0)
        warn_if_cold(int(is_cold.sum()), int(is_scored.sum()))
        filters = self._read_filters(Axis(history.shape[0], "users"), None, None, None)
        lists = self._compute_lists(
            history, disliked if disliked.nnz else None, 10, filters
        )
        return float(ndcg(lists.items, relevant))

    def held_out(self, table: Table) -> HeldOut:
        """Return the matrices by which later or held-out rows are scored.

        Parameters
        ----------
        table : data frame
            Rows that were not in the fit.

        Returns
        -------
        history, disliked, later : csr_array
            Each has a row for each user of `table`. The first two are that user's rows
            of `interactions_` and `dislikes_`, which are empty for a new user. `later`
            holds the liked pairs of `table`, with extra columns for new items.
        """
        self._check_fitted()
        liked, _, users = self._reader_.read_test(table, self._items_.axis)
        rows = self._users_.axis.find_indices(users.axis.names, "table", None)
        return HeldOut(
            self._take_histories(rows), take_rows(self.dislikes_, rows), liked
        )

    def _read_training_data(self, X: Table, clips_weights: bool) -> sp.csr_array | None:
        """Set the attributes that describe the table, and return the item features."""
        reader = TableReader(
            self.user,
            self.item,
            self.weight,
            self.min_weight,
            self.time,
            self.duplicates,
            clips_weights,
        )
        log = read_event_log(X, reader.columns, self.duplicates)
        if reserved_names := {self.user, self.item} & _RESULT_COLUMNS:
            raise ValueError(
                f"Results have their own column {reserved_names.pop()!r}. Rename the "
                "id column."
            )
        self._reader_ = reader = reader.fit_times(log, self.half_life)
        items, features = (
            IdColumn.from_factors(log.index.columns, self.item, "items"),
            None,
        )
        if self.item_features is not None:
            items, features = read_item_features(self.item_features, items)
        feedback = reader.read_training(log, items)
        if not feedback.liked.nnz:
            raise ValueError(
                f"No row of the table is liked: every {self.weight!r} is 0, or under "
                "min_weight."
            )
        self.interactions_, self.dislikes_, users = feedback
        self._users_, self._items_ = users.compact(), items.compact()
        self._fallback_scores_ = (
            None
            if self.half_life is None
            else reader.compute_recent_popularity(log, items.axis)
        )

        return features

    def _restore_dropped_times(self) -> None:
        """Fit a Pipeline's final model again if an earlier step dropped the times."""
        model = self._get_model()
        if (
            model.steps
            and isinstance(model.final, DirectRecommender)
            and has_events(self.interactions_)
            and not has_events(model.final.interactions_)
        ):
            parts = self.recommender_, *self.recommender_.get_params().values()
            if not any(isinstance(part, FrozenEstimator) for part in parts):
                weights = model.transform(self.interactions_)
                model.final.fit(attach_events(weights, self.interactions_))

    def _attach_features(self, features: sp.csr_array) -> None:
        """Give a model that is not fitted on features those that `diversity` uses."""
        final = self._get_model().final
        if not isinstance(final, BaseRecommender) or isinstance(
            self.recommender_, FrozenEstimator
        ):
            raise TypeError(
                f"{type(self.recommender_).__name__} cannot use item_features. Omit "
                "them, or use DirectRecommender."
            )
        final.item_features_ = encode_item_features(
            features, Axis(self._items_.axis.size, "items")
        )

    def _check_steps_keep_decay(self) -> None:
        """Raise ValueError if a Pipeline binarizes or clips the decayed weights."""
        model = self._get_model()
        if not (model.steps and sp.issparse(X := model.transform(self.interactions_))):
            return
        weights = X.data[X.data > 0]
        is_binary = np.all(weights == 1) and np.any(self.interactions_.data != 1)
        is_clipped = (
            self.weight is not None
            and getattr(model.final, "clips_weights", False)
            and np.any(weights > 1)
        )
        if is_binary or is_clipped:
            raise ValueError(
                f"half_life={self.half_life!r} would be lost: the Pipeline "
                f"{'binarizes' if is_binary else 'clips'} the weights after the decay. "
                "Remove its transformers, and use min_weight as the threshold or "
                "transform the weight column instead."
            )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False  # columns are selected by name
        tags.input_tags.string = tags.input_tags.categorical = True
        return tags


def _find_feature_parameters(estimator: Any) -> list[str]:
    """Return the nested names of the `item_features` parameters, which are unset."""
    parameters = {
        name: value
        for name, value in estimator.get_params().items()
        if name.rpartition("__")[2] == "item_features"
    }
    if any(value is not None for value in parameters.values()):
        raise ValueError(
            "item_features is set on both TableRecommender and its recommender. Pass "
            "it to TableRecommender only, which aligns it by id."
        )
    return list(parameters)


def _clips_input_weights(estimator: Any) -> bool:
    """Return whether the input of an unfitted model, or search, is clipped at 1."""
    if isinstance(estimator, Pipeline):
        return len(estimator) == 1 and _clips_input_weights(estimator[0])
    if hasattr(estimator, "clips_weights") or not hasattr(estimator, "estimator"):
        return getattr(estimator, "clips_weights", False)
    return _clips_input_weights(estimator.estimator)
