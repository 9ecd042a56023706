"""Wide data frames: column types, sparse columns, and columns that hold ids."""

import re
from itertools import combinations, permutations
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse as sp

from skbip._runtime import Array, MatrixLike
from skbip._validation.ids import format_ids, get_column_names, get_index, read_ids

_LONG_TABLE_HINT = (
    "For a table with one row for each interaction, use skbip.to_matrix or "
    "TableRecommender."
)
_USERS = (
    "user|customer|client|member|visitor|account|session|order|basket|invoice|author|"
    "source|row|uid|person|reader|viewer|listener|buyer|player|student|patient"
)
_ITEMS = (
    "item|product|article|sku|movie|film|book|song|track|artist|paper|stock|target|"
    "col|column|iid|video|game|page|event|course"
)
_ID_SUFFIX = "( ?(id|idx|index|no|number|code|key))?"
# The patterns match column names as lower-case words, separated by single spaces.
#: A name that denotes ids, whatever the values: "user_id", "movieId", "Unnamed: 0".
_ID_NAME = re.compile(rf"(.* )?id|({_USERS}|{_ITEMS})id|index|unnamed \d+")
#: A name that denotes ids if the values are distinct: "ID Number", "Account No".
_POSSIBLE_ID_NAME = re.compile(
    rf"(\D* )?(id|index|idx)( \D*)?|(.* )?(number|no|nr|code|key|timestamp)|"
    rf"(index )?level \d+|{_USERS}|item|sku"
)
#: The names of the two key columns of a long table, joined by a comma.
_KEY_NAMES = re.compile(f"({_USERS}){_ID_SUFFIX},({_ITEMS}){_ID_SUFFIX}")
#: The number of distinct integers that are evidence of ids: with a second sign such as
#: the column's name, if they are consecutive, and if they are consecutive and repeat.
_MIN_DISTINCT_IDS, _MIN_CONSECUTIVE_IDS, _MIN_CODES = 5, 10, 20
_MAX_LONG_TABLE_COLUMNS = 8
#: Two columns are a table's key if no pair of values repeats where independent columns
#: would repeat this many. Counts do so with a probability of about exp(-15) = 3e-7.
_MIN_EXPECTED_REPEATS = 15


def check_frame_schema(frame: Any, *, allow_objects: bool = True) -> None:
    """Reject a lazy frame, and columns that NumPy would convert to arbitrary numbers.

    `allow_objects` accepts the pandas columns that may hold numbers: those of the
    object and categorical dtypes.
    """
    is_pandas = nw.dependencies.is_pandas_dataframe(frame)
    if not (is_pandas or nw.dependencies.is_into_dataframe(frame)):
        raise TypeError(
            f"X must be a matrix or a data frame in memory; got {type(frame).__name__}"
            f". Collect it first. {_LONG_TABLE_HINT}"
        )
    if not frame.shape[1]:
        raise ValueError("X has no columns. If it is from a file, check the separator.")
    if is_pandas:  # narwhals takes milliseconds for the schema of a wide pandas frame
        dtypes = frame.dtypes.tolist()
        invalid_dtypes = {
            dtype
            for dtype in set(dtypes)
            if dtype.kind not in "biuf"
            and not dtype.name.startswith("decimal")
            and not (allow_objects and dtype.name in ("object", "category"))
        }
    else:
        dtypes = nw.from_native(frame).schema.dtypes()
        invalid_dtypes = {
            t for t in set(dtypes) if not (t.is_numeric() or t == nw.Boolean)
        }
    if invalid_dtypes:
        names = read_ids(get_column_names(frame))[[t in invalid_dtypes for t in dtypes]]
        raise ValueError(
            f"X must hold numbers, but its columns [{format_ids(names)}] do not. Move "
            "row names out of the columns, with X.set_index(name) in pandas or "
            f"X.drop(name) in Polars. {_LONG_TABLE_HINT}"
        ) from None


def has_sparse_columns(frame: Any) -> bool:
    """Return whether `frame` is a pandas frame with at least one sparse column."""
    return get_index(frame) is not None and any(
        hasattr(dtype, "fill_value") for dtype in set(frame.dtypes.tolist())
    )


def convert_sparse_frame(frame: Any) -> sp.csc_array:
    """Convert a pandas frame with sparse columns to CSC.

    The result equals the dense frame for any fill value. At most one column is dense
    at a time.
    """
    indices, data = [], []
    for _, series in frame.items():
        column = series.array
        if str(getattr(column, "fill_value", None)) in ("0", "0.0", "False"):
            rows, values = column.sp_index.to_int_index().indices, column.sp_values
        else:
            values = series.to_numpy(dtype=float, na_value=np.nan)
            rows = np.flatnonzero(values).astype(np.int32)
            values = values[rows]
        indices.append(rows)
        data.append(values)
    indptr = np.cumsum([0, *map(len, indices)])
    indptr = indptr.astype(sp.get_index_dtype(maxval=indptr[-1]))
    arrays = np.concatenate(data), np.concatenate(indices), indptr
    return sp.csc_array(arrays, shape=frame.shape)


def check_no_id_columns(frame: Any, entries: MatrixLike) -> None:
    """Reject a frame with columns of ids, which would be fitted as weights.

    `entries` holds the values of `frame`, from `check_entries`.
    """
    labels = read_ids(get_column_names(frame))
    is_narrow = len(labels) <= _MAX_LONG_TABLE_COLUMNS
    if is_narrow and (keys := _find_key_columns(labels, entries)):
        problem = (
            f"X looks like a long table, with ids in the columns "
            f"{format_ids(labels[keys])}, which would be fitted as weights."
        )
    elif keys := _find_id_columns(labels, entries):
        problem = (
            f"The column {format_ids(labels[keys[:1]])} of X looks like ids, and would "
            "be fitted as weights. Make it the index, or drop it."
        )
    else:
        return
    raise ValueError(
        f"{problem} {_LONG_TABLE_HINT} If all columns do hold weights, pass "
        "X.to_numpy()."
    )


def _find_id_columns(labels: Array, entries: MatrixLike) -> list[int]:
    """Return the columns of a wide frame that hold ids, by name or by values."""
    n_rows, n_columns = entries.shape
    if sp.issparse(entries):
        maxima, n_nonzero = entries.max(axis=0).toarray(), entries.count_nonzero(axis=0)
    else:
        maxima, n_nonzero = entries.max(axis=0), np.count_nonzero(entries, axis=0)
    is_only_nonbinary = np.count_nonzero(maxima > 1) == 1 < n_columns - 1
    id_columns, consecutive_columns = [], []
    # A column that is mostly zero holds counts, even if it counts the word "id".
    for column in np.flatnonzero((maxima > 1) & (2 * n_nonzero > n_rows)).tolist():
        values, name = _get_column(entries, column), _normalize_name(labels[column])
        if _ID_NAME.fullmatch(name):
            id_columns += [column] if _is_integral(values) else []
        elif is_only_nonbinary or _POSSIBLE_ID_NAME.fullmatch(name):
            id_columns += [column] if _has_distinct_integers(values) else []
        elif np.ptp(values) + 1 == n_rows >= _MIN_CONSECUTIVE_IDS:
            consecutive_columns += [column] if _has_distinct_integers(values) else []
    return id_columns + (consecutive_columns if len(consecutive_columns) == 1 else [])


def _find_key_columns(labels: Array, entries: MatrixLike) -> list[int]:
    """Return the two columns that identify the pairs of a long table, or []."""
    columns = {index: _get_column(entries, index) for index in range(len(labels))}
    columns = {i: x for i, x in columns.items() if x.max() > 1 and _is_integral(x)}
    names = list(map(_normalize_name, labels))
    for a, b in permutations(columns, 2):
        if _KEY_NAMES.fullmatch(f"{names[a]},{names[b]}"):
            return [a, b]
    factors = {index: np.unique_all(values) for index, values in columns.items()}
    # Codes cover 0, 1, 2, ... or 1, 2, 3, ... without the gaps of a count's tail.
    code_columns = [
        index
        for index, (values, *_) in factors.items()
        if values[0] <= 1 and np.ptp(values) + 1 == len(values) >= _MIN_CODES
    ]
    if len(code_columns) == 2:
        return code_columns
    n_rows = entries.shape[0]
    for a, b in combinations(factors, 2):
        n_equal = [float(factors[i].counts @ (factors[i].counts - 1)) for i in (a, b)]
        if n_equal[0] * n_equal[1] > 2 * _MIN_EXPECTED_REPEATS * n_rows * (n_rows - 1):
            pairs = factors[a].inverse_indices * n_rows + factors[b].inverse_indices
            if len(np.unique(pairs)) == n_rows:
                return [a, b]
    return []


def _get_column(entries: MatrixLike, index: int) -> Array:
    return entries[:, index].toarray() if sp.issparse(entries) else entries[:, index]


def _is_integral(values: Array) -> bool:
    return not (values % 1).any()


def _has_distinct_integers(values: Array) -> bool:
    n_rows = len(values)
    return (
        _is_integral(values) and len(np.unique(values)) == n_rows >= _MIN_DISTINCT_IDS
    )


def _normalize_name(name: Any) -> str:
    """Split a name into lower-case words: "movieId" becomes "movie id"."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name).replace("#", " number "))
    return " ".join(re.findall(r"[^\W_]+", text.lower()))
