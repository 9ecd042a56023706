"""The estimator that tests pairs of rows against a null model."""

import warnings
from functools import partial
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.utils import Bunch

from skbip._kernels import downcast_indices
from skbip._persistence import reset_on_failure
from skbip._runtime import Array, MatrixLike, RandomStateLike
from skbip._validation import (
    Axis,
    check_fit_matrix,
    check_query_matrix,
    draw_seed,
    split_missing,
)
from skbip.null_models import (
    ChainLength,
    ChainSettings,
    ConstrainedMatrix,
    read_allowed,
    read_strata,
)
from skbip.projection._base import BaseProjector, check_fitted_projector
from skbip.projection._distances import check_distance_memory
from skbip.projection._fit import fit_graph, prepare_projection
from skbip.projection._formulas import compute_pvalue
from skbip.projection._output import Columns
from skbip.projection._state import Projection, Settings, hash_masked_rows
from skbip.projection._statistics import (
    compute_null_distribution,
    describe_edges,
    describe_pairs,
)

# Above this fraction of positive cells, the links keep little of the information in X.
_MAX_DENSITY = 0.9


class LeverageProjector(BaseProjector):
    """Link the rows that share more columns than their degrees explain.

    A pair's leverage is its co-occurrence minus the mean over all 0/1 matrices with the
    same row and column sums (Zweig, 2010). Rows are samples, so a graph of films comes
    from ``ratings.T``. Any positive entry is a link.

    Parameters
    ----------
    n_neighbors : int, None or "auto", default="auto"
        The longest list of a row. None keeps every edge that passes the filters. "auto"
        is 10, or None where `alpha` or `n_edges` chooses the edges, except in distance
        mode.
    statistic : {"leverage", "zscore", "lift", "significance", "direct"}, \
            default="leverage"
        What ranks and weights edges. "significance" is -log10 p. "direct" is the
        partial correlation, given the row's 200 best pairs by z-score, or `n_neighbors`
        if that is more. Negative edges have negative weights: for "lift", lift - 1.
    n_edges : int, default=None
        Keep only edges among the best `n_edges` unordered pairs of the whole graph,
        with all ties. This is the paper's global list.
    min_leverage : float, default=0.0
        An edge's leverage must exceed this in magnitude. The paper uses 10.
    min_count : int, default=None
        The columns that an edge must share or, if negative, be expected to share. By
        default 1 for "leverage" and "significance", 2 for the other statistics, and 0
        with `alpha`. A column that every row has counts neither here nor in the lift.
    min_degree : int, default=0
        Rows with fewer links shape the null model, but get no edges and are not tested.
    alpha : float, default=None
        Keep only edges that are significant at this level.
    correction : {"fdr_bh", "fdr_by", "fdr_discrete", "holm", "bonferroni", None}, \
            default="fdr_bh"
        The multiple-testing correction, over all n (n - 1) / 2 pairs. "fdr_discrete"
        discounts the pairs that are too rare to reach a small p-value.
    alternative : {"greater", "less", "two-sided"}, default="greater"
        Look for attraction, avoidance or both. The last two visit every pair of rows.
    null_model : {"fdsm", "sdsm", "independence"}, default="fdsm"
        Fix both sides' degrees exactly, fix them on average, or fix only the rows'.
    strata : array-like of shape (n_features,), Series or dict, default=None
        A label for each column. Every row keeps its degree within every stratum.
    solver : {"auto", "analytic", "curveball", "swap"}, default="auto"
        "auto" counts small tables and strata, and approximates large ones; it is
        deterministic. "analytic" always approximates. "curveball" and "swap" sample.
    n_resamples : int, default=1000
        Matrices that a sampler draws.
    n_chains : int, default=8
        Independent chains among which the samples are divided.
    burn_in, thinning : int or "auto", default="auto"
        Rounds before a chain starts, and before each sample. "auto" measures mixing.
    mode : {"similarity", "connectivity", "distance"}, default="similarity"
        What `transform` stores: the statistic, its sign, or 1 / (1 + statistic) in the
        form of `KNeighborsTransformer`, with short rows padded at distance 1.
    symmetrize : {None, "union", "mutual"}, default=None
        Keep an edge that either end lists, or that both do, with all ties.
    n_jobs : int, default=None
        Workers, through joblib. None follows `joblib.parallel_config`, or else uses
        scikit-learn's default number of threads. It does not change the result.
    random_state : int, RandomState, Generator or None, default=None
        Fixes the samples.
    verbose : int, default=0
        Show progress bars.

    Attributes
    ----------
    graph_ : csr_array of shape (n_samples_fit_, n_samples_fit_)
        The statistic of each edge, with no diagonal.
    solver_ : str
        The solver that ran: "counting" if any part of the matrix was counted.
    diagnostics_ : Bunch
        `monte_carlo_error` of the means, in null standard deviations, and the
        `smallest_pvalue` that every pair can reach; both are 0 without sampling. With
        `alpha`, the corrected `pvalue_threshold`. From fitted weights, their
        `residual`. From a sampler, `burn_in`, `thinning`, the pilot chain's
        `mixing_rounds` and `mixing_overlap`, and `equal_degree_ratio`: the spread of
        the means of pairs with equal degrees, which is near 1 for independent samples.
    links_ : csr_array of shape (n_samples_fit_, n_features_in_)
        The fitted links, as booleans.
    row_labels_ : ndarray of shape (n_samples_fit_,)
        The index of the fitted frame, or else the positions of the rows.
    has_forbidden_cells_ : bool
        Whether `allowed` ruled out any cell.
    n_samples_fit_ : int
        The number of rows.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only when `X` has column names.

    See Also
    --------
    CorrelationProjector : The nearest rows, also for counts and other weights.
    edge_table : The edges with their statistics, as a data frame.
    to_networkx : The edges as a networkx graph.
    pair_table : Every pair among some rows, edge or not.
    skbip.null_models.null_test : Test any other statistic under the same null model.

    References
    ----------
    Katharina A. Zweig's paper of 2010 on the one-mode projection of bipartite graphs by
    leverage, extended in K. A. Zweig and M. Kaufmann, "A systematic approach to the
    one-mode projection of bipartite graphs", Social Network Analysis and Mining 1,
    187-218, 2011.

    Examples
    --------
    >>> from skbip import LeverageProjector
    >>> from skbip.datasets import load_southern_women
    >>> X = load_southern_women().data
    >>> projector = LeverageProjector(3, random_state=0).fit(X)
    >>> projector.graph_.shape
    (18, 18)
    >>> pair = projector.pair_statistics(11, 12)
    >>> print(pair.count, pair.expected.round(), pair.pvalue < 0.05)
    6 3.0 True
    """

    _projection_: Projection

    def __init__(
        self,
        n_neighbors: int | str | None = "auto",
        *,
        statistic: str = "leverage",
        n_edges: int | None = None,
        min_leverage: float = 0.0,
        min_count: int | None = None,
        min_degree: int = 0,
        alpha: float | None = None,
        correction: str | None = "fdr_bh",
        alternative: str = "greater",
        null_model: str = "fdsm",
        strata: Any = None,
        solver: str = "auto",
        n_resamples: int = 1000,
        n_chains: int = 8,
        burn_in: ChainLength = "auto",
        thinning: ChainLength = "auto",
        mode: str = "similarity",
        symmetrize: str | None = None,
        n_jobs: int | None = None,
        random_state: RandomStateLike = None,
        verbose: int = 0,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.statistic = statistic
        self.n_edges = n_edges
        self.min_leverage = min_leverage
        self.min_count = min_count
        self.min_degree = min_degree
        self.alpha = alpha
        self.correction = correction
        self.alternative = alternative
        self.null_model = null_model
        self.strata = strata
        self.solver = solver
        self.n_resamples = n_resamples
        self.n_chains = n_chains
        self.burn_in = burn_in
        self.thinning = thinning
        self.mode = mode
        self.symmetrize = symmetrize
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: MatrixLike, y: Any = None, allowed: Any = None) -> Self:
        """Fit the null model and build `graph_`.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (n_samples, n_features)
            Any positive entry is a link. A frame's index names the rows from now on.
        y : None
            Ignored.
        allowed : boolean matrix of the shape of `X`, or Windows, default=None
            The cells that could have been links. `X` may be NaN outside them.

        Returns
        -------
        self : LeverageProjector
            The fitted projector.
        """
        self._fit(X, allowed)
        return self

    def transform(self, X: MatrixLike, allowed: Any = None) -> sp.csr_array:
        """Return each row's edges to the fitted rows.

        A row that equals a fitted row gets that row's list, and that row as one extra
        neighbour. Any other row is tested against the cut-offs that `fit` learned.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (n_queries, n_features)
            Rows with the fitted columns.
        allowed : boolean matrix of the shape of `X`, or Windows, default=None
            The cells that could have been links. `X` may be NaN outside them.
            It is required if the fit had forbidden cells.

        Returns
        -------
        graph : csr_array of shape (n_queries, n_samples_fit_)
            The edges, with the entries that `mode` asks for.
        """
        check_fitted_projector(self)
        projection = self._projection_
        if allowed is None and projection.mask is not None:
            raise ValueError(
                "The fit had forbidden cells, so these rows need `allowed` too. If "
                "they could have had any column, pass "
                "allowed=skbip.null_models.Windows()."
            )
        X, missing = split_missing(X, allowed)
        links = check_query_matrix(self, X, projection.columns, dtype=bool)
        rows = Axis.from_rows(X, links.shape[0])
        mask = read_allowed(allowed, links, rows, projection.columns, missing)
        return self._transform_queries(
            hash_masked_rows(links, mask),
            partial(projection.create_query_search, links, mask, self._parallel),
        )

    def fit_transform(
        self, X: MatrixLike, y: Any = None, allowed: Any = None
    ) -> sp.csr_array:
        """Fit, and return the edges of the fitted rows as `transform` does.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (n_samples, n_features)
            Any positive entry is a link. A frame's index names the rows from now on.
        y : None
            Ignored.
        allowed : boolean matrix of the shape of `X`, or Windows, default=None
            The cells that could have been links. `X` may be NaN outside them.

        Returns
        -------
        graph : csr_array of shape (n_samples, n_samples)
            `graph_` with each row as its own neighbour, in the form of `mode`.
        """
        self._fit(X, allowed, will_transform=True)
        return self._transform_fitted()

    def null_distribution(
        self, row: Any, col: Any, *, labels: Any = None, by: str | None = None
    ) -> Bunch:
        """Return the distribution of one pair's count under the null model.

        Parameters
        ----------
        row, col : label or position
            Two fitted rows.
        labels : array-like of shape (n_samples_fit_,), Series or dict, default=None
            Names of all fitted rows, in place of the index of the fitted frame.
        by : {None, "label", "position"}, default=None
            How to read integers when the row labels are integers too. With None, an
            ambiguous integer raises an error.

        Returns
        -------
        distribution : Bunch
            The `counts` within six standard deviations of the mean, and their
            `probabilities`.
        """
        row_a = self._find_rows(row, "row", labels, by)
        row_b = self._find_rows(col, "col", labels, by)
        if row_a.size != 1 or row_b.size != 1:
            raise ValueError(
                "row and col must be one pair of rows; got "
                f"{row_a.size} and {row_b.size} rows. For many, use pair_statistics."
            )
        return compute_null_distribution(self._projection_, row_a.item(), row_b.item())

    @property
    def has_forbidden_cells_(self) -> bool:
        return self._projection_.mask is not None

    @reset_on_failure
    def _fit(self, X: MatrixLike, allowed: Any, will_transform: bool = False) -> None:
        settings, seed = (
            Settings.from_parameters(vars(self)),
            draw_seed(self.random_state),
        )
        chains = ChainSettings(
            self.n_resamples, self.n_chains, self.burn_in, self.thinning, seed
        )
        X, missing = split_missing(X, allowed)
        links, columns = check_fit_matrix(self, X, "columns", dtype=bool, keep_csc=True)
        if allowed is not None or self.strata is not None:
            links = downcast_indices(links.tocsr())
        rows = Axis.from_rows(X, links.shape[0])
        if (density := links.nnz / (rows.size * columns.size)) > _MAX_DENSITY:
            warnings.warn(
                f"{density:.0%} of the cells of X are positive. LeverageProjector "
                "reads each as one link, whatever its value, so all rows are similar. "
                "Use CorrelationProjector, which reads values, or threshold X.",
                UserWarning,
                stacklevel=2,
            )
        if will_transform or settings.symmetrize:
            check_distance_memory(settings, rows.size, rows.size)
        strata = read_strata(self.strata, columns)
        mask = read_allowed(allowed, links, rows, columns, missing)
        data = ConstrainedMatrix(links, strata, mask)
        projection, self.solver_, diagnostics = prepare_projection(
            data, (rows, columns), settings, self.solver, chains, self._parallel
        )
        del links, data  # `projection` has its own copy
        self._store_fit(*fit_graph(projection, self._parallel))
        self.diagnostics_ = Bunch(**diagnostics)
        if (log_threshold := self._projection_.max_log_pvalue) is not None:
            self.diagnostics_.pvalue_threshold = np.exp(log_threshold)

    def _describe_pairs(self, rows_a: Array, rows_b: Array) -> Columns:
        return describe_pairs(self._projection_, rows_a, rows_b, self.n_jobs)

    def _describe_edges(self, edges: sp.coo_array, order: Array) -> Columns:
        return describe_edges(self._projection_, edges, order, self._parallel)

    def _describe_family(
        self, rows: Array, sources: Array, targets: Array
    ) -> tuple[Columns, Array, Array]:
        columns = self._describe_pairs(sources, targets)
        log_pvalues, frequencies = (
            columns["log_pvalue"],
            np.ones(len(sources), np.int64),
        )
        correction = self._projection_.create_correction(rows)
        adjust = correction.adjust_pvalues(log_pvalues, frequencies)
        columns["adjusted_pvalue"] = compute_pvalue(adjust(log_pvalues))
        return columns, columns["leverage"], log_pvalues
