"""Ranked lists as 2-D int32 arrays in which `EMPTY_INDEX` marks an empty entry."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from skbip._runtime import Array, kernel
from skbip._validation import make_keys

EMPTY_INDEX = -1


def compute_max_codes(n_ids: int) -> int:
    """Return the largest lookup table that `n_ids` ids may index directly."""
    return 4 * n_ids + 2**16


def encode_ids(*arrays: Array) -> tuple[list[Array], int]:
    """Return integer codes for the ids of all `arrays`, and a bound on the codes.

    The bound is proportional to the input size, however large the ids are, so it can
    size a lookup table. Small non-negative integers are their own codes.
    """
    nonempty = [array for array in arrays if array.size]
    if nonempty and all(array.dtype.kind in "iu" for array in nonempty):
        n_codes = max(int(array.max()) for array in nonempty) + 1
        is_compact = n_codes <= compute_max_codes(sum(map(len, nonempty)))
        if is_compact and min(array.min() for array in nonempty) >= 0:
            return [array.astype(np.int32, copy=False) for array in arrays], n_codes
        if np.result_type(*nonempty).kind != "f":  # int64 with uint64 would round
            ids, codes = np.unique(np.concatenate(nonempty), return_inverse=True)
            return np.split(codes, np.cumsum(list(map(len, arrays)))[:-1]), len(ids)
    code_by_id: dict[Any, int] = {}
    encoded = [
        [code_by_id.setdefault(key, len(code_by_id)) for key in make_keys(array)]
        for array in arrays
    ]
    return [np.array(codes, np.int32) for codes in encoded], len(code_by_id)


def check_id_types(left: Array, right: Array, names: Sequence[str]) -> None:
    """Raise if only one of two id arrays holds strings, as no id could then match."""
    examples = [ids[:100].tolist() for ids in (left, right)]
    left_types, right_types = ({isinstance(x, str) for x in ids} for ids in examples)
    if left_types and right_types and left_types.isdisjoint(right_types):
        raise ValueError(
            f"{names[0]} has ids such as {examples[0][0]!r}, but {names[1]} has ids "
            f"such as {examples[1][0]!r}. Convert them to the same type."
        )


def pad_codes(codes: Array, is_filled: Array, n_codes: int) -> Array:
    """Scatter `codes` to the `is_filled` entries, and empty the repeats in a list."""
    if len(codes) == is_filled.size:
        lists = codes.reshape(is_filled.shape).astype(np.int32, order="C")
    else:
        lists = np.full(is_filled.shape, EMPTY_INDEX, np.int32)
        lists[is_filled] = codes
    _clear_repeats(lists, np.full(n_codes, -1, np.int32))
    return lists


def find_ranks(lists: Array, other_lists: Array, n_codes: int) -> Array:
    """Return each entry's index in the same row of `other_lists`, or `EMPTY_INDEX`."""
    ranks = np.full(lists.shape, EMPTY_INDEX, np.int32)
    _find_ranks(lists, other_lists, np.full(n_codes, EMPTY_INDEX, np.int32), ranks)
    return ranks


@kernel
def _clear_repeats(lists: Array, last_row: Array) -> None:
    """Keep only the first occurrence of each code in each row.

    lists : int32 (n_lists, width), modified in place.
    last_row : int32 (n_codes,), a workspace filled with -1.
    """
    for row in range(lists.shape[0]):
        for rank in range(lists.shape[1]):
            code = lists[row, rank]
            if code != EMPTY_INDEX:
                if last_row[code] == row:
                    lists[row, rank] = EMPTY_INDEX
                last_row[code] = row


@kernel
def _find_ranks(
    lists: Array, other_lists: Array, rank_by_code: Array, ranks: Array
) -> None:
    """Set ranks[i, j] = r where other_lists[i, r] == lists[i, j].

    lists, ranks : int32 (n_lists, width). `ranks` starts as `EMPTY_INDEX`.
    other_lists : int32 (n_lists, other_width), without repeats in a row.
    rank_by_code : int32 (n_codes,), a workspace filled with `EMPTY_INDEX`.
    """
    for row in range(lists.shape[0]):
        for rank in range(other_lists.shape[1]):
            if other_lists[row, rank] != EMPTY_INDEX:
                rank_by_code[other_lists[row, rank]] = rank
        for rank in range(lists.shape[1]):
            if lists[row, rank] != EMPTY_INDEX:
                ranks[row, rank] = rank_by_code[lists[row, rank]]
        for rank in range(other_lists.shape[1]):
            if other_lists[row, rank] != EMPTY_INDEX:
                rank_by_code[other_lists[row, rank]] = EMPTY_INDEX
