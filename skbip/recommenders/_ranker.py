"""TANGENT on any weighted undirected graph."""

from typing import Any, Self

import scipy.sparse as sp
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skbip._persistence import VersionedEstimator, reset_on_failure
from skbip._random_walk import (
    COLUMNS,
    MAX_SMALL_SIDE,
    NodeScorer,
    compute_bipartite_bridging,
    compute_bridging,
    compute_node_weights,
    find_bipartition,
    make_walk,
)
from skbip._runtime import Array, MatrixLike, RandomStateLike
from skbip._validation import (
    Axis,
    check_fit_matrix,
    check_matrix,
    check_query_matrix,
    get_index,
)
from skbip.recommenders._lists import Recommendations
from skbip.recommenders._top_k import compute_all_scores
from skbip.recommenders._walking import WalkSettings, make_walk_scoring, rank_for_sets

# X[i, j] and X[j, i] may differ by this fraction, which covers rounding in float32.
_SYMMETRY_RTOL = 1e-5


class TangentRanker(VersionedEstimator):
    """Rank the nodes of a graph that are close to a query and bridge to other groups.

    A node's score is its relevance to the query nodes times its bridging score to the
    power `bridging`.

    Parameters
    ----------
    damping : float in (0, 1), default=0.5
        The probability that the walk follows a link instead of restarting.
    bridging : float >= 0, default=1.0
        The exponent of the bridging score. 0 gives the plain walk.
    tol : float in [0, 1), default=0.005
        On large graphs, the mean relative error allowed in the scores. 0 is exact at
        any size, in quadratic time.
    n_jobs : int, default=None
        The number of workers. None follows `joblib.parallel_config`, or else uses
        scikit-learn's default number of threads. It never changes the result.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the estimate of bridging scores on large graphs.
    verbose : int, default=0
        Show progress bars.

    Attributes
    ----------
    bridging_ : ndarray of shape (n_nodes,)
        One over the mean relevance among the node's neighbours; 0 below two links.
    bridging_error_ : ndarray of shape (n_nodes,)
        The relative standard error of each bridging score; 0 where it is exact.
    node_weights_ : ndarray of shape (n_nodes,)
        The factor by which each node's relevance is multiplied.
    solver_ : {"dense", "iterative"}
        Whether a dense inverse is kept.
    n_features_in_ : int
        The number of nodes.
    feature_names_in_ : ndarray of shape (n_nodes,)
        The column names, if `X` had any.

    See Also
    --------
    TangentRecommender : The same scores for users and items.

    References
    ----------
    Kensuke Onuma, Hanghang Tong and Christos Faloutsos, "TANGENT: A Novel,
    'Surprise-me', Recommendation Algorithm", KDD '09, Paris, 2009. ACM.

    Examples
    --------
    Two triangles share node 2.

    >>> import numpy as np
    >>> from skbip import TangentRanker
    >>> A = np.zeros((5, 5))
    >>> A[:3, :3] = A[2:, 2:] = 1
    >>> TangentRanker().fit(A).rank([0], k=2).items.tolist()
    [[2, 1]]
    """

    def __init__(
        self,
        *,
        damping: float = 0.5,
        bridging: float = 1.0,
        tol: float = 0.005,
        n_jobs: int | None = None,
        random_state: RandomStateLike = None,
        verbose: int = 0,
    ) -> None:
        self.damping = damping
        self.bridging = bridging
        self.tol = tol
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @reset_on_failure
    def fit(self, X: MatrixLike, y: None = None) -> Self:
        """Prepare the walk and compute the bridging scores.

        Parameters
        ----------
        X : sparse matrix or array-like of shape (n_nodes, n_nodes)
            Symmetric, non-negative edge weights. The diagonal is ignored. The rows of
            a data frame are matched to its columns by label.
        y : None
            Ignored.

        Returns
        -------
        self : TangentRanker
            The fitted ranker.
        """
        seed = WalkSettings.from_estimator(self).seed
        graph, self._nodes_ = check_fit_matrix(self, X, "nodes")
        graph = _check_adjacency(graph, get_index(X), self._nodes_)
        is_large = graph.shape[0] > MAX_SMALL_SIDE and graph.nnz
        is_row = find_bipartition(graph) if is_large else None
        options: Any = {"n_jobs": self.n_jobs, "verbose": self.verbose}
        parameters = options | {"damping": self.damping, "tol": self.tol}
        n_queries = graph.shape[0] if is_row is None else 0
        walk = make_walk(graph, bipartite=False, n_queries=n_queries, **parameters)
        self.solver_ = "iterative" if walk.inverse is None else "dense"
        self.bridging_, self.bridging_error_ = (
            compute_bridging(walk, COLUMNS, seed, **options)
            if is_row is None
            else compute_bipartite_bridging(graph, is_row, seed=seed, **parameters)
        )
        self.node_weights_ = weights = compute_node_weights(
            self.bridging_, self.bridging
        )
        self._scorer_ = NodeScorer.from_weights(walk, COLUMNS, weights, max_hubs=0)
        return self

    def rank(
        self,
        nodes: Any,
        k: int = 10,
        *,
        exclude_neighbors: bool = False,
        candidates: Any = None,
        exclude: Any = None,
    ) -> Recommendations:
        """Rank the other nodes for a set of query nodes, merged by OR.

        Parameters
        ----------
        nodes : int, array-like or sparse matrix
            One set of node indices, which gives one list. A sequence of sets, such as
            `[[0], [1], [2, 3]]`, or a sparse matrix with a row for each, gives a list
            for each.
        k : int, default=10
            The length of the lists. Nodes that score 0 are omitted.
        exclude_neighbors : bool, default=False
            Exclude the nodes linked to the query.
        candidates, exclude : indices or mask, for all queries or each, default=None
            The only nodes that may be listed, and nodes that may not.

        Returns
        -------
        lists : Recommendations
            Its `items` are nodes.
        """
        check_is_fitted(self)
        filters = self._scorer_.walk.links[:1], exclude_neighbors, candidates, exclude
        return rank_for_sets(self, self._scorer_, self._nodes_, nodes, k, *filters)

    def decision_function(self, X: MatrixLike) -> Array:
        """Score every node for every query.

        Parameters
        ----------
        X : sparse matrix or array-like of shape (n_queries, n_nodes)
            The positive entries of a row mark the nodes of one query.

        Returns
        -------
        scores : ndarray of shape (n_queries, n_nodes)
            Higher is better, and 0 means no evidence.
        """
        check_is_fitted(self)
        sets = check_query_matrix(self, X, self._nodes_, dtype=bool)
        return compute_all_scores(
            make_walk_scoring(self, self._scorer_, sets, as_sets=True)
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        tags.input_tags.pairwise = True
        return tags


def _check_adjacency(X: sp.csr_array, index: Any, nodes: Axis) -> sp.csr_array:
    """Return a symmetric copy without loops, with its rows in the order of `nodes`."""
    if X.shape[0] != X.shape[1]:
        raise ValueError(
            f"X must be a square adjacency matrix; got shape {X.shape}. For users and "
            "items, use TangentRecommender."
        )
    # A default index holds positions, unless the column labels are the same integers.
    if index is not None and (
        Axis.from_labels(index, "rows").labels is not None
        or set(index) == set(nodes.names)
    ):
        X = X[nodes.match_labels(index, "The index of X")]
    X = X - sp.diags_array(X.diagonal())
    transposed = X.T.tocsr()
    graph = X.maximum(transposed)
    excess = (abs(X - transposed) - _SYMMETRY_RTOL * graph).tocoo()
    if (excess.data > 0).any():
        i, j = (axis[excess.data.argmax()] for axis in excess.coords)
        raise ValueError(
            f"X must be symmetric; got X[{i}, {j}] = {X[i, j]:g} and X[{j}, {i}] = "
            f'{X[j, i]:g}. Build the graph with symmetrize="union", or pass '
            "X.maximum(X.T)."
        )
    return check_matrix(graph)
