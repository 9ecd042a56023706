"""Skewed bipartite data with planted groups and bridge items."""

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike
from scipy.optimize import brentq
from scipy.special import ndtri
from sklearn.utils import Bunch

from skbip._kernels import MAX_INT32, push_to_heap
from skbip._runtime import ZERO, Array, RandomStateLike, check_memory, kernel
from skbip._validation import check_count, check_real, draw_seed

_LINKS_PER_CALL = 2**21
_UNFILLED = -1
# Probabilities of the ratings 1 to 5, outside and inside a row's own group.
_RATING_PROBABILITIES = ((0.11, 0.19, 0.35, 0.24, 0.11), (0.03, 0.07, 0.22, 0.39, 0.29))


def make_bipartite(
    n_rows: int = 1000,
    n_columns: int = 500,
    n_links: int | None = None,
    *,
    n_groups: int = 5,
    mixing: float = 0.3,
    bridge_fraction: float = 0.05,
    row_skew: float = 1.1,
    column_skew: float = 1.8,
    max_popularity: float = 0.5,
    ratings: bool = False,
    dtype: DTypeLike = np.float64,
    random_state: RandomStateLike = None,
) -> Bunch:
    """Generate users x items data with skewed degrees and planted groups.

    Every row and column belongs to one group, and a bridge column to two. Each row
    gets a log-normal degree and draws that many distinct columns by their log-normal
    popularity, mostly from its own group.

    Parameters
    ----------
    n_rows, n_columns : int, default=1000, 500
        The shape.
    n_links : int, default=None
        The exact number of links; by default 20 a row, or a quarter of the cells if
        that is less. No row or column is empty unless there are too few links.
    n_groups : int, default=5
        The number of groups. With 1 there is no structure beyond the degrees.
    mixing : float in [0, 1], default=0.3
        The fraction of draws that ignore the groups. With 0, groups meet only in the
        bridge columns.
    bridge_fraction : float in [0, 1], default=0.05
        The fraction of columns that belong to a second group.
    row_skew, column_skew : float in [0, 4], default=1.1, 1.8
        The standard deviations of log degree and log popularity.
    max_popularity : float in (0, 1], default=0.5
        The approximate upper limit on the fraction of rows that link to one column, as
        far as the density allows.
    ratings : bool, default=False
        Give ratings from 1 to 5, higher within a row's group, in place of ones.
    dtype : dtype, default=float64
        The type of the entries.
    random_state : int, RandomState, Generator or None, default=None
        The seed.

    Returns
    -------
    Bunch
        `data` is the CSR matrix. `row_groups` and `column_groups` give each node's
        main group. `labels` is the (n_columns, n_groups) boolean table of the groups
        each column belongs to, and `bridges` lists the columns that have two.

    See Also
    --------
    load_southern_women : A small table of real_degrees data.
    fetch_movielens : Real film ratings.

    Examples
    --------
    >>> from skbip.datasets import make_bipartite
    >>> shop = make_bipartite(300, 100, 3000, n_groups=4, random_state=0)
    >>> shop.data.shape, shop.data.nnz, shop.labels.shape, len(shop.bridges)
    ((300, 100), 3000, (100, 4), 5)
    """
    check_count(n_rows, "n_rows")
    check_count(n_columns, "n_columns")
    check_count(n_groups, "n_groups")
    check_real(mixing, "mixing", 0, 1)
    check_real(bridge_fraction, "bridge_fraction", 0, 1)
    check_real(row_skew, "row_skew", 0, 4)
    check_real(column_skew, "column_skew", 0, 4)
    check_real(max_popularity, "max_popularity", 0, 1, closed="right")
    if n_groups > min(n_rows, n_columns):
        raise ValueError(
            f"n_groups={n_groups} needs at least as many rows and columns; got "
            f"{n_rows} x {n_columns}. Lower n_groups."
        )
    if n_links is None:
        n_links = int(n_rows * min(20, n_columns / 4))
    check_count(n_links, "n_links", 0)
    check_memory(
        n_links * (4.0 + np.dtype(dtype).itemsize) + n_columns * n_groups + 48 * n_rows,
        f"A matrix with {n_links:,} links",
        "Ask for fewer links or a smaller dtype.",
    )
    rng = np.random.default_rng(draw_seed(random_state))

    # Round-robin assignment by popularity rank gives the groups equal weight.
    ranks = rng.permutation(n_columns)
    column_groups, row_groups = ranks % n_groups, rng.permutation(n_rows) % n_groups
    labels, bridges = _draw_labels(column_groups, n_groups, bridge_fraction, rng)
    n_reachable = np.full(n_groups, n_columns) if mixing else labels.sum(axis=0)
    degrees = _draw_row_degrees(n_links, n_reachable[row_groups], row_skew, rng)
    quantiles = _compute_lognormal_quantiles(n_columns, column_skew)
    popularity = _cap_popularity(quantiles, degrees, n_groups, mixing, max_popularity)
    popularity = popularity[ranks]

    indptr = np.concatenate([[0], np.cumsum(degrees)])
    indices = np.full(n_links, _UNFILLED, dtype=np.int32)
    last_row = np.full(n_columns, -1)
    for group, is_member in enumerate(labels.T):
        rows = np.flatnonzero(row_groups == group)
        columns = np.flatnonzero(column_groups == group)
        _assign_first_links(columns, rows, indptr, indices, rng)
        in_group = popularity * is_member
        weights = mixing * popularity + (1 - mixing) * in_group / in_group.sum()
        cdf = np.cumsum(weights)
        cdf /= cdf[-1]
        guide_table = np.searchsorted(cdf, np.arange(n_columns) / n_columns)
        n_calls = 1 + degrees[rows].sum() // _LINKS_PER_CALL
        for block in np.array_split(rows, n_calls):
            _draw_columns(
                block, weights, cdf, guide_table, last_row, indptr, indices, rng
            )

    if n_links <= MAX_INT32:
        indptr = indptr.astype(np.int32)
    data = sp.csr_array((np.ones(n_links, dtype), indices, indptr), (n_rows, n_columns))
    data.sort_indices()
    if ratings:
        _draw_ratings(data, row_groups, labels, rng)
    return Bunch(
        data=data,
        row_groups=row_groups,
        column_groups=column_groups,
        labels=labels,
        bridges=bridges,
    )


def _draw_labels(
    groups: Array, n_groups: int, bridge_fraction: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    labels = groups[:, None] == np.arange(n_groups)
    n_bridges = round(bridge_fraction * len(groups)) if n_groups > 1 else 0
    bridges = np.sort(rng.choice(len(groups), n_bridges, replace=False))
    steps = rng.integers(1, max(n_groups, 2), n_bridges)
    labels[bridges, (groups[bridges] + steps) % n_groups] = True
    return labels, bridges


def _compute_lognormal_quantiles(n: int, skew: float) -> Array:
    """Return evenly spaced quantiles of a log-normal, largest first."""
    return np.exp(-skew * ndtri((np.arange(n) + 0.5) / n))


def _draw_row_degrees(
    n_links: int, max_degrees: Array, skew: float, rng: np.random.Generator
) -> Array:
    """Return log-normal degrees within `max_degrees` that sum to `n_links`."""
    if n_links > (n_cells := max_degrees.sum()):
        raise ValueError(
            f"n_links={n_links:,} is more than the {n_cells:,} cells the rows can "
            "reach. Lower it, or raise mixing above 0 if it is 0."
        )
    # Even the rows of highest degree omit some columns, unless the matrix is full.
    max_fraction = 0.6 + 0.4 * n_links / n_cells
    max_degrees = np.minimum(np.ceil(max_degrees * max_fraction), max_degrees)
    propensities = rng.permutation(_compute_lognormal_quantiles(len(max_degrees), skew))
    min_degree = min(1, n_links // len(max_degrees))

    def scale_degrees(log_scale: float) -> Array:
        return np.clip(propensities * np.exp(log_scale), min_degree, max_degrees)

    log_scale = brentq(lambda x: np.rint(scale_degrees(x).sum()) - n_links, -100, 100)
    real_degrees = scale_degrees(log_scale)
    degrees = real_degrees.astype(np.int64)
    largest_remainders = np.argsort(degrees - real_degrees, kind="stable")
    degrees[largest_remainders[: n_links - degrees.sum()]] += 1
    return degrees


def _cap_popularity(
    popularity: Array,
    degrees: Array,
    n_groups: int,
    mixing: float,
    max_popularity: float,
) -> Array:
    """Lower the largest weights until `max_popularity` of the rows link to the top."""
    edges = np.unique(np.geomspace(1, len(popularity) + 1, 64).round().astype(int)) - 1
    sizes = np.diff(edges)
    bin_popularity = np.add.reduceat(popularity, edges[:-1]) / sizes
    typical_degrees = np.quantile(degrees, np.linspace(0.005, 0.995, 100))
    group_factors = np.array([mixing + (1 - mixing) * n_groups, mixing])
    group_fractions = np.array([1, n_groups - 1]) / n_groups

    def compute_excess(log_cap: float) -> float:
        # After t draws a row links to column j with probability 1 - exp(-t w_j).
        weights = 1 / (1 / bin_popularity + np.exp(-log_cap))
        n_draws = np.geomspace(0.1, 1e4 * len(popularity), 96) / (weights @ sizes)
        link_probabilities = group_fractions @ -np.expm1(
            -n_draws[:, None, None] * np.outer(group_factors, weights)
        )
        return (
            np.interp(
                typical_degrees, link_probabilities @ sizes, link_probabilities[:, 0]
            ).mean()
            - max_popularity
        )

    low, high = np.log(popularity[-1]) - 5, np.log(popularity[0]) + 5
    if compute_excess(high) > 0:
        log_cap = brentq(compute_excess, low, high) if compute_excess(low) < 0 else low
        popularity = 1 / (1 / popularity + np.exp(-log_cap))
    return popularity / popularity.sum()


def _assign_first_links(
    columns: Array, rows: Array, indptr: Array, indices: Array, rng: np.random.Generator
) -> None:
    """Give each of `columns` one link among `rows`, so that none stays empty."""
    ends = np.cumsum(indptr[rows + 1] - indptr[rows])
    offsets = rng.choice(ends[-1], min(len(columns), ends[-1]), replace=False)
    row_indices = np.searchsorted(ends, offsets, side="right")
    offsets += indptr[rows[row_indices] + 1] - ends[row_indices]
    indices[offsets] = columns[: len(offsets)]


@kernel
def _draw_columns(
    rows: Array,
    weights: Array,
    cdf: Array,
    guide_table: Array,
    last_row: Array,
    indptr: Array,
    indices: Array,
    rng: np.random.Generator,
) -> None:
    """Fill each of `rows` with distinct columns, drawn in proportion to `weights`.

    Parameters
    ----------
    rows : int64 (n_block_rows,)
    weights, cdf : float64 (n_columns,)
        The probability of each column, and its cumulative sum.
    guide_table : int64 (n_columns,)
        Element i is the first column with `cdf >= i / n_columns`.
    last_row : int64 (n_columns,)
        Workspace: the last row that drew each column.
    indptr, indices : int64 (n_rows + 1,), int32 (n_links,)
        The CSR structure. Elements of `indices` that are `_UNFILLED` are written.
    """
    n_columns = len(weights)
    for row in rows:
        columns = indices[indptr[row] : indptr[row + 1]]
        n_filled = 0
        for column in columns:
            if column != _UNFILLED:
                columns[n_filled], last_row[column] = column, row
                n_filled += 1
        for _ in range(2 * n_columns):
            if n_filled == len(columns):
                break
            uniform = rng.random()
            column = guide_table[int(uniform * n_columns)]
            while cdf[column] <= uniform:
                column += 1
            if last_row[column] != row:
                columns[n_filled], last_row[column] = column, row
                n_filled += 1
        if n_filled < len(columns):
            # Most draws are now rejected. The columns with the largest keys
            # log(uniform) / weight have the same distribution.
            remaining, heap_size = columns[n_filled:], ZERO
            keys = np.empty(len(remaining))
            for column in range(n_columns):
                if last_row[column] != row:
                    key = np.log(rng.random()) / weights[column]
                    heap_size = push_to_heap(keys, remaining, heap_size, key, column)


def _draw_ratings(
    data: sp.csr_array, row_groups: Array, labels: Array, rng: np.random.Generator
) -> None:
    entries, indices, indptr = data.data, data.indices, data.indptr
    outside, inside = np.cumsum(_RATING_PROBABILITIES, axis=1)[:, :-1]
    for start in range(0, len(entries), _LINKS_PER_CALL):
        links = np.arange(start, min(start + _LINKS_PER_CALL, len(entries)))
        rows = np.searchsorted(indptr, links, side="right") - 1
        uniforms = rng.random(len(links))
        entries[links] = 1 + np.where(
            labels[indices[links], row_groups[rows]],
            np.searchsorted(inside, uniforms),
            np.searchsorted(outside, uniforms),
        )
