"""Item-based nearest neighbours on a projected graph."""

from typing import Any, Self

import scipy.sparse as sp

from skbip._persistence import reset_on_failure
from skbip._runtime import MatrixLike, RandomStateLike
from skbip.projection import LeverageProjector
from skbip.recommenders._graph_recommender import GraphRecommender
from skbip.recommenders._projected import fit_item_projector

_DEFAULT_NEIGHBORS = 100


class LeverageRecommender(GraphRecommender):
    """Recommend the neighbours of a user's items in a projected graph.

    The scores are `X @ projector_.graph_`. Negative edges count against an item.

    Parameters
    ----------
    projector : LeverageProjector, default=None
        Builds each item's list of neighbours. None means `LeverageProjector(100)`.
    n_jobs : int, default=None
        The number of workers. None follows `joblib.parallel_config`, or else uses
        scikit-learn's default number of threads. It never changes the result.
    random_state : int, RandomState, Generator or None, default=None
        Seeds a projector that has no seed of its own.
    verbose : int, default=0
        Show progress bars.

    Attributes
    ----------
    projector_ : LeverageProjector
        The projector, fitted to the items.
    interactions_ : csr_array of shape (n_users, n_items)
        A copy of the training matrix.
    popularity_ : ndarray of shape (n_items,)
        The number of users of each item.
    n_features_in_ : int
        The number of items.
    feature_names_in_ : ndarray of shape (n_items,)
        The column names, if `X` had any.

    See Also
    --------
    DirectRecommender : More accurate, as it discounts what other items explain.

    Examples
    --------
    >>> from skbip import LeverageRecommender
    >>> X = 3 * [[1, 1, 0, 0], [0, 0, 1, 1]]
    >>> model = LeverageRecommender(random_state=0).fit(X)
    >>> model.recommend([[1, 0, 0, 0]], k=2).items.tolist()
    [[1, None]]
    """

    def __init__(
        self,
        projector: Any = None,
        *,
        n_jobs: int | None = None,
        random_state: RandomStateLike = None,
        verbose: int = 0,
    ) -> None:
        self.projector = projector
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @reset_on_failure
    def fit(self, X: MatrixLike, y: None = None) -> Self:
        """Project the matrix onto its items.

        Parameters
        ----------
        X : sparse matrix, array-like or data frame of shape (n_users, n_items)
            Any positive entry is a link.
        y : None
            Ignored.

        Returns
        -------
        self : LeverageRecommender
            The fitted recommender.
        """
        self.store_interactions(X)
        projector = self.projector
        if projector is None:
            projector = LeverageProjector(_DEFAULT_NEIGHBORS)
        self.projector_ = fit_item_projector(self, projector, positive_only=False)
        return self

    def _get_factors(self, X: sp.csr_array) -> tuple[sp.csr_array, sp.csr_array]:
        return self.projector_.graph_, X
