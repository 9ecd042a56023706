"""Conversion of a matrix in any container to the canonical CSR that kernels take."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from skbip._kernels import MAX_INT32, downcast_indices
from skbip._runtime import Array, MatrixLike
from skbip._validation.axis import Axis
from skbip._validation.frames import (
    check_frame_schema,
    check_no_id_columns,
    convert_sparse_frame,
    has_sparse_columns,
)
from skbip._validation.ids import format_ids, get_column_names, is_frame

_CONTAINERS = {"csr": sp.csr_array, "csc": sp.csc_array}


def check_matrix(
    X: MatrixLike, *, dtype: type = np.float64, keep_csc: bool = False
) -> sp.csr_array:
    """Return non-negative `X` as CSR with sorted, unique, positive entries.

    `dtype=bool` discards the weights, and `keep_csc` leaves canonical CSC unconverted.
    The result may be `X` or share its memory: never modify it, and copy it to store it.
    """
    if not _is_canonical_matrix(X):
        return _convert_entries(check_entries(X), dtype)
    if isinstance(X, sp.csr_array) and X.dtype == dtype:
        return X
    data = np.ones(X.nnz, bool) if dtype is bool else X.data.astype(dtype)
    X = _CONTAINERS[X.format]((data, X.indices, X.indptr), shape=X.shape)
    return X if keep_csc else X.tocsr()


def check_data(
    X: MatrixLike, *, dtype: type = np.float64, keep_csc: bool = False
) -> sp.csr_array:
    """Apply `check_matrix` to training data, in which no column may hold ids."""
    if not is_frame(X):
        return check_matrix(X, dtype=dtype, keep_csc=keep_csc)
    entries = check_entries(X)
    check_no_id_columns(X, entries)
    return _convert_entries(entries, dtype)


def check_fit_matrix(
    estimator: BaseEstimator, X: MatrixLike, axis_name: str, **options: Any
) -> tuple[sp.csr_array, Axis]:
    """Return `check_data(X)` and its columns, and set the estimator's feature names."""
    matrix = check_data(X, **options)
    validate_data(estimator, X if is_frame(X) else matrix, skip_check_array=True)
    return matrix, Axis.from_columns(X, matrix.shape[1], axis_name)


def check_query_matrix(
    estimator: BaseEstimator, X: MatrixLike, columns: Axis | None, **options: Any
) -> sp.csr_array:
    """Apply `check_matrix` to rows that must have the fitted `columns`."""
    if is_frame(X):  # scikit-learn's checks expect errors about names to come first
        validate_data(estimator, X, reset=False, skip_check_array=True)
        check_column_order(X, columns)
        return check_matrix(X, **options)
    matrix = check_matrix(X, **options)
    n_columns = getattr(estimator, "n_features_in_", matrix.shape[1])
    if n_columns != matrix.shape[1] or hasattr(estimator, "feature_names_in_"):
        validate_data(estimator, matrix, reset=False, skip_check_array=True)
    return matrix


def check_column_order(X: Any, fitted: Axis | None) -> None:
    """Reject a frame that does not have the `fitted` columns in their order.

    scikit-learn compares only names that are strings.
    """
    columns = Axis.from_labels(get_column_names(X), "columns")
    if fitted is not None and fitted.labels is not None:
        if not fitted.has_same_labels(columns):
            raise ValueError(
                f"X has the columns {format_ids(columns.names)}, but the fit had "
                f"{format_ids(fitted.names)}. Give it the fitted columns in their "
                "order, as with X.reindex(columns=train.columns, fill_value=0)."
            )
    elif not (
        all(isinstance(name, str) for name in columns.names)
        or X.columns.is_monotonic_increasing
    ):
        raise ValueError(
            f"The columns of X, {format_ids(columns.names)}, are not in ascending "
            "order, and the fit had no labels to match them with. Put them in the "
            "order of the fit, and pass X.to_numpy()."
        )


def check_entries(X: MatrixLike, *, allow_nan: bool = False) -> MatrixLike:
    """Return `X` as a dense or sparse matrix of finite, non-negative numbers or NaN.

    NaN is an error unless `allow_nan` is True.
    """
    if hasattr(X, "adj") and hasattr(X, "nodes"):
        raise TypeError(
            "X must be a matrix, not a networkx graph. Convert a bipartite graph with "
            "networkx.bipartite.biadjacency_matrix(graph, rows), and any other with "
            "networkx.to_scipy_sparse_array(graph)."
        )
    if sp.issparse(X):
        X = _make_sparse_view(X, full_check=True)
    elif is_frame(X):
        check_frame_schema(X)
        X = convert_sparse_frame(X) if has_sparse_columns(X) else X
    elif isinstance(X, np.ndarray) and X.dtype.kind in "mM":
        raise ValueError(f"X must hold numbers; got the dtype {X.dtype}.")
    elif np.ma.is_masked(X):
        X = X.astype(float).filled(np.nan)
    try:
        entries = check_array(
            X,
            accept_sparse=("csr", "csc", "coo"),
            ensure_non_negative=True,
            ensure_all_finite="allow-nan" if allow_nan else True,
            input_name="X",
        )
    except (TypeError, ValueError) as error:
        if "contains NaN" in str(error):  # scikit-learn's message advises imputation
            raise ValueError(
                "X contains NaN. If a missing value means no link, replace it with 0, "
                "as with X.fillna(0). If the cell could not have been a link, pass "
                "`allowed` to a projector."
            ) from None
        if is_frame(X) and "Negative values" not in str(error):
            check_frame_schema(X, allow_objects=False)
        raise
    if max(entries.shape) > MAX_INT32:
        raise ValueError(f"X has shape {X.shape}; the limit is {MAX_INT32} per axis.")
    return entries


def as_row(x: MatrixLike) -> MatrixLike:
    """Reshape a 1-D row to (1, n_columns). A pandas Series keeps its labels."""
    if np.ndim(x) != 1:
        return x
    if hasattr(x, "iloc"):
        return x.to_frame().T
    return x.reshape(1, -1) if sp.issparse(x) else np.reshape(x, (1, -1))


def convert_like(template: MatrixLike, matrix: sp.csr_array) -> MatrixLike:
    """Convert `matrix` to the container type of `template`, with its column names."""
    if sp.issparse(template):
        return matrix if isinstance(template, sp.sparray) else sp.csr_matrix(matrix)
    if not is_frame(template):
        return matrix.toarray()
    names, backend = get_column_names(template), nw.get_native_namespace(template)
    if has_sparse_columns(template):
        return backend.DataFrame.sparse.from_spmatrix(matrix, columns=names)
    columns = dict(zip(names, matrix.T.toarray(), strict=True))
    return nw.from_dict(columns, backend=backend).to_native()


def _convert_entries(entries: MatrixLike, dtype: type) -> sp.csr_array:
    """Convert the result of `check_entries` to canonical CSR, without modifying it."""
    if not sp.issparse(entries):
        return sp.csr_array(entries.astype(dtype, copy=False))
    matrix = _make_sparse_view(entries, full_check=False)
    # Small integers would overflow when duplicates are summed, so cast them first.
    if matrix.dtype != bool:
        matrix.data = matrix.data.astype(dtype, copy=False)
    matrix = matrix.tocsr(copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    matrix.data = matrix.data.astype(dtype, copy=False)
    return downcast_indices(matrix)


def _is_canonical_matrix(X: MatrixLike) -> bool:
    """Return whether `X` is valid CSR or CSC that needs no conversion."""
    if not sp.issparse(X) or X.format not in _CONTAINERS:
        return False
    if X.ndim != 2 or not 0 < min(X.shape) <= max(X.shape) <= MAX_INT32:
        return False
    n_major, n_minor = X.shape if X.format == "csr" else X.shape[::-1]
    data, indices, indptr = X.data, X.indices, X.indptr
    return (
        indptr.dtype == indices.dtype == np.int32
        and data.dtype.kind in "biuf"
        and len(indptr) == n_major + 1
        and indptr[-1] == len(indices) == len(data)
        and _is_canonical(indptr, indices, n_minor)
        and (not len(data) or 0 < data.min() <= data.max() < np.inf)
    )


def _is_canonical(indptr: Array, indices: Array, n_minor: int) -> bool:
    """Return whether the indices of each row increase strictly within [0, n_minor).

    SciPy's `has_canonical_format` is a cached flag that may be stale, and does not
    check bounds. Recomputed, and with `check_format`, it takes 2.5 times as long.
    """
    if len(indptr) == 2 and len(indices):  # one query, where each NumPy call counts
        is_in_bounds = indptr[0] == 0 <= indices[0] and indices[-1] < n_minor
        return is_in_bounds and not np.count_nonzero(indices[1:] <= indices[:-1])
    if indptr[0] != 0 or np.count_nonzero(indptr[1:] < indptr[:-1]):
        return False
    is_unsorted = np.empty(len(indices) + 1, bool)
    np.less_equal(indices[1:], indices[:-1], out=is_unsorted[1:-1])
    is_unsorted[indptr] = False
    # A negative index is large as an unsigned integer.
    max_index = np.maximum.reduce(indices.view(np.uint32), initial=0)
    return bool(max_index < n_minor) and not np.count_nonzero(is_unsorted)


def _make_sparse_view(X: Any, *, full_check: bool) -> Any:
    """Wrap the arrays of `X` in a new object, so that SciPy never modifies `X`."""
    if X.ndim != 2 or X.format not in ("csr", "csc", "coo"):
        return X
    try:
        if X.format == "coo":
            return sp.coo_array((X.data, (X.row, X.col)), shape=X.shape)
        view = _CONTAINERS[X.format]((X.data, X.indices, X.indptr), shape=X.shape)
        view.check_format(full_check=full_check)
    except ValueError as error:
        raise ValueError(
            f"X is a corrupt sparse matrix of shape {X.shape}, with indices that are "
            f"out of range or inconsistent ({error}). Rebuild it from its entries."
        ) from error
    return view
