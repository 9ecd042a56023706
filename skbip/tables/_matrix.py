"""Conversion of a table of interactions to a sparse matrix."""

from typing import Any

import scipy.sparse as sp

from skbip._runtime import Array
from skbip.tables._columns import Table
from skbip.tables._lazy import read_event_log
from skbip.tables._pairs import EventColumns


def to_matrix(
    table: Table,
    rows: Any,
    columns: Any,
    weights: Any = None,
    duplicates: str = "max",
    *,
    time: Any = None,
) -> tuple[sp.csr_array, Array, Array]:
    """Turn a table with a row for each interaction into a sparse matrix and its labels.

    Parameters
    ----------
    table : data frame
        The interactions: a pandas, Polars, Arrow or Dask frame, or a DuckDB relation.
        A lazy table is aggregated by its own engine, and only the distinct pairs are
        collected.
    rows, columns : str
        The columns that hold the ids of the two sides. The sides are separate, even
        where they use the same ids.
    weights : str, default=None
        The column of non-negative weights; by default every row weighs 1. A weight of
        0 is no link, but its ids still get their row and column.
    duplicates : {"max", "min", "sum", "mean", "first", "last", "error"}, default="max"
        How the weights of a repeated pair are aggregated. With the default, a repeated
        row changes nothing. Choose "sum" for counts and quantities.
    time : str, default=None
        The column that orders the rows for "first" and "last". Among rows of equal
        time, the largest weight counts. By default the row order is used, which a lazy
        table does not have.

    Returns
    -------
    matrix : csr_array of shape (n_row_ids, n_column_ids)
        The weights, as float64.
    row_labels, column_labels : ndarray
        The id of each row and column, in ascending order.

    See Also
    --------
    TableRecommender : Fit a recommender on the table, and get answers in its ids.
    LeverageProjector : Link the rows of the matrix.

    Examples
    --------
    >>> import pandas as pd
    >>> from skbip import to_matrix
    >>> sales = pd.DataFrame({"basket": [7, 7, 3], "product": ["tea", "jam", "tea"]})
    >>> matrix, baskets, products = to_matrix(sales, "basket", "product")
    >>> matrix.toarray()
    array([[0., 1.],
           [1., 1.]])
    >>> baskets.tolist(), products.tolist()
    ([3, 7], ['jam', 'tea'])
    """
    if time is not None and duplicates not in ("first", "last"):
        raise ValueError(
            f"time={time!r} has no effect with duplicates={duplicates!r}. Pass "
            "duplicates='first' or 'last', or omit `time`."
        )
    log = read_event_log(table, EventColumns(rows, columns, weights, time), duplicates)
    matrix = log.index.build_matrix(log.weights)
    if not log.weights.all():
        matrix.eliminate_zeros()
    return matrix, log.index.rows.ids, log.index.columns.ids
