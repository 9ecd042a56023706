"""The estimator that finds each row's nearest rows by the correlation of residuals."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from skbip._kernels import count_per_row, downcast_indices, replace_data
from skbip._persistence import register_record, reset_on_failure
from skbip._runtime import Array, MatrixLike
from skbip._validation import Axis, check_fit_matrix, check_flag, check_query_matrix
from skbip.projection._base import BaseProjector, check_fitted_projector
from skbip.projection._distances import check_distance_memory
from skbip.projection._output import (
    BaseProjection,
    Columns,
    OutputSettings,
    group_duplicates,
    symmetrize_graph,
)
from skbip.projection._residuals import (
    compute_column_profile,
    normalize_neighbor_lists,
    normalize_residuals,
)
from skbip.projection._search.counting import multiply_row_pairs
from skbip.projection._search.product_search import (
    ProductIndex,
    ProductSearch,
    UnitVectors,
)
from skbip.projection._search.search import ParallelOptions

# Diffusion compares lists of this length. Purity rises slowly with the length, and time
# with its square. The cap at a fraction of the rows keeps small inputs from blurring.
_DIFFUSION_LENGTH, _MAX_DIFFUSION_FRACTION = 30, 1 / 3
# The correlations of a row with few links are noisy. For those lists they are shrunk by
# sqrt(degree / (degree + this)). Values from 20 to 50 give the same purity.
_SHRINKAGE_DEGREE = 50


@register_record("correlation_projection")
@dataclass(frozen=True, eq=False, kw_only=True)
class CorrelationProjection(BaseProjection):
    """One stage of vectors for correlation; diffusion adds one of neighbour lists."""

    column_profile: Array
    residual_lengths: Array  # in the first stage; 1 without diffusion
    stages: tuple[ProductIndex, ...]
    diffusion_length: int

    def create_search(self, parallel: ParallelOptions) -> ProductSearch:
        return self._create_stage_search(-1, self.stages[-1].vectors, parallel)

    def create_query_search(
        self, residuals: UnitVectors, parallel: ParallelOptions, rows: Array
    ) -> ProductSearch:
        """Return the search of the `rows` of `residuals`, which are not fitted rows."""
        queries = {"rows": rows, "is_fitted": False}
        search = self._create_stage_search(0, residuals, parallel, **queries)
        if len(self.stages) == 1:
            return search
        lists = self._find_neighbor_lists(search)
        return self._create_stage_search(1, lists, parallel, **queries)

    def add_diffusion(self, parallel: ParallelOptions) -> Self:
        """Return the projection with the stage of neighbour lists."""
        lists = self._find_neighbor_lists(self.create_search(parallel))
        stage = ProductIndex.from_vectors(lists, is_binary=False)
        return replace(self, stages=(*self.stages, stage))

    def _find_neighbor_lists(self, search: ProductSearch) -> UnitVectors:
        search = replace(search, n_neighbors=self.diffusion_length, keep_ties=False)
        return normalize_neighbor_lists(search.collect_lists(), search.is_fitted)

    def _create_stage_search(
        self,
        stage: int,
        queries: UnitVectors,
        parallel: ParallelOptions,
        **changes: Any,
    ) -> ProductSearch:
        search_fields: Any = self.get_search_fields(parallel) | {
            "rows": np.arange(len(queries.terms)),
            "index": self.stages[stage],
        }
        return ProductSearch(**search_fields | queries._asdict() | changes)


class CorrelationProjector(BaseProjector):
    """Link each row to its nearest rows, after removing what the totals explain.

    The entries of `X` are replaced by their square roots. A row's *residual* is that
    row minus its sum times the column profile of the whole matrix. The correlation of
    two rows is the cosine of their residuals. It suits binary data, counts and any
    other non-negative weights. An edge needs a shared column and a positive weight.

    Parameters
    ----------
    n_neighbors : int or None, default=10
        The longest list of a row. None keeps every edge.
    diffusion : bool, default=False
        Weigh an edge by the cosine of the two rows' lists of their 30 most correlated
        rows. This favours neighbours of the same group, for clustering and embedding,
        and can link rows that share no column.
    mode : {"similarity", "connectivity", "distance"}, default="similarity"
        What `transform` stores: the weight, 1, or 1 / (1 + weight) in the form of
        `KNeighborsTransformer`, with short rows padded at distance 1.
    symmetrize : {None, "union", "mutual"}, default=None
        Keep an edge that either end lists, or that both do, with all ties.
    n_jobs : int, default=None
        Workers, through joblib. None follows `joblib.parallel_config`, or else uses
        scikit-learn's default number of threads. It does not change the result.
    verbose : int, default=0
        Show progress bars.

    Attributes
    ----------
    graph_ : csr_array of shape (n_samples_fit_, n_samples_fit_)
        The weight of each edge, in (0, 1], with no diagonal.
    links_ : csr_array of shape (n_samples_fit_, n_features_in_)
        The positive cells of the fitted matrix, as booleans.
    row_labels_ : ndarray of shape (n_samples_fit_,)
        The index of the fitted frame, or else the positions of the rows.
    n_samples_fit_ : int
        The number of rows.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only when `X` has column names.

    See Also
    --------
    LeverageProjector : Tests whether two rows share more columns than chance explains.
    edge_table : The edges as a data frame.
    to_networkx : The edges as a networkx graph.

    Examples
    --------
    >>> from skbip import CorrelationProjector
    >>> counts = [[9, 4, 0, 1], [16, 9, 1, 0], [1, 0, 4, 9], [0, 1, 9, 9]]
    >>> CorrelationProjector(1).fit(counts).graph_.toarray().round(1)
    array([[0. , 0.8, 0. , 0. ],
           [0.8, 0. , 0. , 0. ],
           [0. , 0. , 0. , 0.8],
           [0. , 0. , 0.8, 0. ]])
    """

    _projection_: CorrelationProjection

    def __init__(
        self,
        n_neighbors: int | None = 10,
        *,
        diffusion: bool = False,
        mode: str = "similarity",
        symmetrize: str | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.diffusion = diffusion
        self.mode = mode
        self.symmetrize = symmetrize
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: MatrixLike, y: Any = None) -> Self:
        """Build `graph_`.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (n_samples, n_features)
            Non-negative weights. A frame's index names the rows from now on.
        y : None
            Ignored.

        Returns
        -------
        self : CorrelationProjector
            The fitted projector.
        """
        self._fit(X)
        return self

    def transform(self, X: MatrixLike) -> sp.csr_array:
        """Return each row's edges to the fitted rows.

        A row that equals a fitted row gets that row's list, and that row as one extra
        neighbour. The residual of any other row uses the fitted column profile.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (n_queries, n_features)
            Rows with the fitted columns.

        Returns
        -------
        graph : csr_array of shape (n_queries, n_samples_fit_)
            The edges, with the entries that `mode` asks for.
        """
        check_fitted_projector(self)
        projection = self._projection_
        matrix = check_query_matrix(self, X, projection.columns)
        roots = replace_data(matrix, np.sqrt(matrix.data))
        residuals, hashes = normalize_residuals(roots, projection.column_profile)
        return self._transform_queries(
            hashes, partial(projection.create_query_search, residuals, self._parallel)
        )

    def fit_transform(self, X: MatrixLike, y: Any = None) -> sp.csr_array:
        """Fit, and return the edges of the fitted rows as `transform` does.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (n_samples, n_features)
            Non-negative weights. A frame's index names the rows from now on.
        y : None
            Ignored.

        Returns
        -------
        graph : csr_array of shape (n_samples, n_samples)
            `graph_` with each row as its own neighbour, in the form of `mode`.
        """
        self._fit(X, will_transform=True)
        return self._transform_fitted()

    @reset_on_failure
    def _fit(self, X: MatrixLike, will_transform: bool = False) -> None:
        settings = OutputSettings(self.n_neighbors, self.mode, self.symmetrize)
        check_flag(self.diffusion, "diffusion")
        matrix, columns = check_fit_matrix(self, X, "columns")
        rows = Axis.from_rows(X, matrix.shape[0])
        if will_transform or settings.symmetrize:
            check_distance_memory(settings, rows.size, rows.size)
        roots = downcast_indices(matrix.sqrt())
        del matrix  # `roots` shares no memory with it
        is_binary = bool(np.all(roots.data == roots.data[:1]))
        profile = compute_column_profile(roots)
        degrees = count_per_row(roots).clip(1)
        lengths = np.sqrt(degrees / (degrees + _SHRINKAGE_DEGREE * self.diffusion))
        residuals, row_hashes = normalize_residuals(roots, profile, lengths)
        max_length = max(1, int(_MAX_DIFFUSION_FRACTION * rows.size))
        projection = CorrelationProjection(
            settings=settings,
            links=replace_data(roots, np.ones(roots.nnz, bool)),
            rows=rows,
            columns=columns,
            **group_duplicates(row_hashes),
            self_weights=np.sign(residuals.terms[:, 0]),
            column_profile=profile,
            residual_lengths=lengths,
            stages=(ProductIndex.from_vectors(residuals, is_binary),),
            diffusion_length=min(_DIFFUSION_LENGTH, max_length),
        )
        if self.diffusion:
            projection = projection.add_diffusion(self._parallel)
        _, graph, cutoffs = projection.create_search(self._parallel).collect_lists()
        if settings.symmetrize:
            graph = symmetrize_graph(graph, settings.symmetrize)
        self._store_fit(replace(projection, list_cutoffs=cutoffs), graph)

    def _describe_pairs(self, rows_a: Array, rows_b: Array) -> Columns:
        (matrix, terms), pairs = self._projection_.stages[0].vectors, (rows_a, rows_b)
        shifts = (terms[rows_a] * terms[rows_b, ::-1]).sum(axis=1)
        correlations = multiply_row_pairs(matrix, *pairs, self.n_jobs) - shifts
        correlations /= self._projection_.residual_lengths[[*pairs]].prod(axis=0)
        counts = multiply_row_pairs(self.links_, *pairs, self.n_jobs)
        return {"count": counts, "correlation": correlations.clip(-1, 1)}

    def _describe_edges(self, edges: sp.coo_array, order: Array) -> Columns:
        columns = self._describe_pairs(edges.row, edges.col)
        return {name: values[order] for name, values in columns.items()}

    def _describe_family(
        self, rows: Array, sources: Array, targets: Array
    ) -> tuple[Columns, Array, Array]:
        columns = self._describe_pairs(sources, targets)
        return columns, columns["correlation"], -columns["correlation"]
