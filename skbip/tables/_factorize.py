"""Encoding a column of ids as integer codes."""

import warnings
from numbers import Number
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from skbip._kernels import factorize_integers
from skbip._runtime import Array
from skbip._validation import as_ids, read_ids
from skbip.tables._columns import check_complete


class Factors(NamedTuple):
    """An encoded column, in which row i holds `ids[ranks[codes[i]]]`."""

    codes: Array  # int64 (n_rows,)
    ranks: Array  # int32 (n_codes,)
    ids: Array  # the distinct ids, ascending
    backend: str  # "pandas", "polars" or "pyarrow"
    dtype: Any  # the column's dtype in that library

    @property
    def positions(self) -> Array:
        """The index of each row's id in `ids`."""
        return self.ranks[self.codes]


def factorize(column: nw.Series[Any], max_python_rows: int = 256) -> Factors:
    """Return the distinct ids of `column`, and a code for each row.

    Up to `max_python_rows` strings, as in one user's history, a dict is several times
    as fast as the calls into the library.
    """
    id_dtype = column.dtype
    check_id_dtype(column.name, id_dtype)
    native, backend = column.to_native(), column.implementation.value
    dtype = native.type if backend == "pyarrow" else native.dtype
    if id_dtype.is_integer() and id_dtype not in (nw.Int128, nw.UInt128):
        codes, ids = factorize_integers(check_complete(column).to_numpy())
        order = np.argsort(ids)
    elif (
        id_dtype == nw.String
        and len(column) <= max_python_rows
        and (strings := _factorize_strings(column.to_list()))
    ):
        codes, ids, order = strings
    elif backend == "polars":
        codes, ids, order = _factorize_polars(column)
    elif backend == "pyarrow" or hasattr(dtype, "pyarrow_dtype"):
        codes, ids, order = _factorize_arrow(column)
    else:
        codes, ids, order = _factorize_pandas(column)
    ranks = np.zeros(len(ids), dtype=np.int32)
    ranks[order] = np.arange(len(order))
    return Factors(
        codes.astype(np.int64, copy=False), ranks, ids[order], backend, dtype
    )


def check_id_dtype(name: Any, dtype: nw.dtypes.DType) -> None:
    """Raise ValueError if `dtype` is a list type."""
    if isinstance(dtype, nw.List | nw.Array):
        raise _make_list_error(name)


def _make_list_error(name: Any) -> ValueError:
    return ValueError(
        f"Column {name!r} holds lists, but each row needs one id. Give every "
        f"element a row of its own first, with table.explode({name!r})."
    )


def decode_arrow_type(arrow_type: Any) -> Any:
    """Return the Arrow type without dictionary encoding or a view layout.

    Arrow cannot sort or take from views, and a dictionary may hold unused values.
    """
    import pyarrow as pa

    if pa.types.is_dictionary(arrow_type):
        arrow_type = arrow_type.value_type
    views = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    return views.get(arrow_type, arrow_type)


# Each of the next four functions returns a code for each row, the id of each code,
# and the codes that are in use, in ascending order of id.


def _factorize_strings(values: list[Any]) -> tuple[Array, Array, Array] | None:
    if set(map(type, values)) != {str}:  # a null, or mixed Python objects
        return None
    code_by_id = {id_: code for code, id_ in enumerate(sorted(set(values)))}
    codes = np.array([code_by_id[id_] for id_ in values])
    return codes, as_ids(list(code_by_id)), np.arange(len(code_by_id))


def _factorize_arrow(column: nw.Series[Any]) -> tuple[Array, Array, Array]:
    import pyarrow as pa
    import pyarrow.compute as pc

    values = pa.chunked_array(check_complete(column).to_native())
    id_type = decode_arrow_type(values.type)
    # An extension type, such as uuid, is hashed and sorted through its storage.
    values = values.cast(getattr(id_type, "storage_type", id_type))
    encoded = values.dictionary_encode().combine_chunks()
    order = pc.sort_indices(encoded.dictionary).to_numpy()
    return encoded.indices.to_numpy(), read_ids(encoded.dictionary.cast(id_type)), order


def _factorize_polars(column: nw.Series[Any]) -> tuple[Array, Array, Array]:
    if column.dtype in (nw.Categorical, nw.Enum):
        column = column.cast(nw.String)
    if column.dtype == nw.Object:
        raise ValueError(
            f"Column {column.name!r} holds Python objects, which Polars cannot "
            "compare. Convert its ids to strings or numbers."
        )
    series = check_complete(column).to_native()
    # Factorizing hashes is several times as fast as Polars' unique and replace.
    codes, distinct = _factorize_by_keys(series, series.hash(0))
    if not distinct.gather(codes).equals(series):  # a hash collision
        codes, distinct = _factorize_by_keys(series, series.rank("dense"))
    return codes, read_ids(distinct), distinct.arg_sort().to_numpy()


def _factorize_pandas(column: nw.Series[Any]) -> tuple[Array, Array, Array]:
    series = column.to_native()
    is_categorical = series.dtype.name == "category"
    if is_categorical:
        codes, distinct = series.cat.codes.to_numpy(), series.cat.categories
    else:
        try:
            codes, distinct = series.factorize()
        except TypeError as error:
            raise _make_list_error(column.name) from error
    if codes.min(initial=0) < 0:  # much faster than a null check of Python objects
        check_complete(column)
    ids = np.asarray(distinct)
    if distinct.dtype == object:
        order = _argsort_objects(ids, set(map(type, series.to_numpy())), column.name)
    else:
        order = distinct.argsort()
    if is_categorical:
        order = order[np.bincount(codes, minlength=len(ids))[order] > 0]
    return codes, ids, order


def _factorize_by_keys(series: Any, keys: Any) -> tuple[Array, Any]:
    """Return the codes of integer `keys`, and one value of `series` for each code."""
    codes, distinct_keys = factorize_integers(keys.to_numpy())
    row_of_code = np.empty(len(distinct_keys), dtype=np.int64)
    row_of_code[codes] = np.arange(len(codes))
    return codes, series.gather(row_of_code)


def sort_ids(ids: Array, name: Any) -> Array:
    """Return distinct ids of the column `name`, in the order of `factorize`."""
    if ids.dtype != object:
        return np.sort(ids)
    return ids[_argsort_objects(ids, set(map(type, ids)), name)]


def _argsort_objects(ids: Array, id_types: set[type], name: Any) -> Array:
    """Sort Python objects, strings last. `id_types` are the types of all the rows."""
    type_names = " and ".join(sorted(id_type.__name__ for id_type in id_types))
    message = (
        f"Column {name!r} mixes ids of the types {type_names}, which cannot be "
        "ordered or distinguished. Convert them to one type, such as str."
    )
    boolean_types = id_types & {bool, np.bool_}
    if boolean_types and any(issubclass(t, Number) for t in id_types - boolean_types):
        raise ValueError(message)  # True == 1, so factorize has merged them
    keys = ids.tolist()
    if len(id_types) > 1:
        keys = [(isinstance(key, str), key) for key in keys]
    try:
        return np.array(sorted(range(len(keys)), key=keys.__getitem__), dtype=np.int64)
    except TypeError as error:
        raise ValueError(message) from error


def warn_if_padded(ids: Array, name: Any) -> None:
    """Warn if two ids differ only in leading or trailing whitespace."""
    if ids.dtype != object:
        return
    values = ids.tolist()
    padded = [id_ for id_ in values if isinstance(id_, str) and id_ != id_.strip()]
    distinct = set(values) if padded else set()
    if duplicate := next((id_ for id_ in padded if id_.strip() in distinct), None):
        warnings.warn(
            f"Column {name!r} holds both {duplicate!r} and {duplicate.strip()!r}, "
            "which count as two ids. If they are one id, strip the whitespace first.",
            stacklevel=3,
        )
