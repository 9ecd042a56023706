"""The non-personalised baseline."""

from typing import Self

import numpy as np
import scipy.sparse as sp

from skbip._persistence import reset_on_failure
from skbip._runtime import Array, MatrixLike
from skbip.recommenders._base import BaseRecommender


class PopularRecommender(BaseRecommender):
    """Recommend the items with the most users, to everyone.

    An item's score is the sum of its entries, each clipped at 1. On an `EventMatrix`,
    older entries count less, with the half-life that best predicts the end of the log.
    There is no decay unless it predicts significantly better.

    Attributes
    ----------
    interactions_ : csr_array of shape (n_users, n_items)
        A copy of the training matrix.
    popularity_ : ndarray of shape (n_items,)
        The number of users of each item.
    popularity_scores_ : ndarray of shape (n_items,)
        The score of each item.
    n_features_in_ : int
        The number of items.
    feature_names_in_ : ndarray of shape (n_items,)
        The column names, if `X` had any.

    See Also
    --------
    DirectRecommender : Personal lists.

    Examples
    --------
    >>> from skbip import PopularRecommender
    >>> model = PopularRecommender().fit([[1, 1, 0], [0, 1, 1], [0, 1, 1]])
    >>> model.recommend([[0, 0, 0], [0, 1, 0]], k=2).items.tolist()
    [[1, 2], [2, 0]]
    """

    clips_weights = True

    @reset_on_failure
    def fit(self, X: MatrixLike, y: None = None) -> Self:
        """Count the users of each item.

        Parameters
        ----------
        X : sparse matrix, array-like or data frame of shape (n_users, n_items)
            Non-negative weights; 0 is no link.
        y : None
            Ignored.

        Returns
        -------
        self : PopularRecommender
            The fitted recommender.
        """
        self.store_interactions(X)
        return self

    def score_block(self, X: sp.csr_array) -> Array:
        """Return `popularity_scores_`, once for each row of `X`."""
        return np.tile(self.popularity_scores_, (X.shape[0], 1))
