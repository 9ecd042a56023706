"""Hash-based factorization of integer ids, and hashes of sparse rows."""

import numpy as np
import scipy.sparse as sp

from skbip._kernels.random import GOLDEN_GAMMA, mix_bits
from skbip._runtime import Array, kernel

_EMPTY_BUCKET = -1


def factorize_integers(values: Array) -> tuple[Array, Array]:
    """Return `(codes, uniques)`, with `uniques` in order of first appearance."""
    keys = np.ascontiguousarray(values, np.int64)
    codes, uniques = np.empty((2, len(keys)), dtype=np.int64)
    n_encoded, n_uniques, log2_size = 0, 0, 8
    while n_encoded < len(keys):
        table = np.full((1 << log2_size, 2), _EMPTY_BUCKET, dtype=np.int64)
        n_encoded, n_uniques = _encode_keys(
            keys, n_encoded, n_uniques, table, log2_size, codes, uniques
        )
        log2_size += 2
    return codes, uniques[:n_uniques].astype(values.dtype)


@kernel(inline="always")
def _find_bucket(key: int, table: Array, log2_size: int) -> int:
    """Return the bucket that holds `key`, or else the empty bucket where it belongs."""
    # Fibonacci hashing spreads consecutive ids evenly. Collisions probe linearly.
    bucket = int(np.int64(np.uint64(key) * GOLDEN_GAMMA >> np.uint64(64 - log2_size)))
    while table[bucket, 0] != key and table[bucket, 1] != _EMPTY_BUCKET:
        bucket = (bucket + 1) & (len(table) - 1)
    return bucket


@kernel
def _encode_keys(
    keys: Array,
    start: int,
    n_uniques: int,
    table: Array,
    log2_size: int,
    codes: Array,
    uniques: Array,
) -> tuple[int, int]:
    """Encode `keys[start:]` until `table` is half full. Return `(stop, n_uniques)`.

    Parameters
    ----------
    keys, codes, uniques : int64 arrays of shape (n_keys,)
        The input and the two outputs. `uniques[:n_uniques]` is already filled.
    table : int64 array of shape (2**log2_size, 2)
        An empty hash table of (key, code).
    """
    for code in range(n_uniques):
        bucket = _find_bucket(uniques[code], table, log2_size)
        table[bucket, 0], table[bucket, 1] = uniques[code], code
    for index in range(start, len(keys)):
        bucket = _find_bucket(keys[index], table, log2_size)
        if table[bucket, 1] == _EMPTY_BUCKET:
            if 2 * n_uniques == len(table):
                return index, n_uniques
            table[bucket, 0], table[bucket, 1] = keys[index], n_uniques
            uniques[n_uniques] = keys[index]
            n_uniques += 1
        codes[index] = table[bucket, 1]
    return len(keys), n_uniques


def hash_rows(X: sp.csr_array) -> Array:
    """Hash the column indices of each row. The formula is part of the pickle format."""
    hashes = np.zeros(X.shape[0], np.uint64)
    _sum_column_hashes(X.indptr, X.indices, hashes)
    return hashes


@kernel
def _sum_column_hashes(indptr: Array, indices: Array, hashes: Array) -> None:
    """Fill the uint64 `hashes` (n_rows,) with the sums of each row's index hashes."""
    for row in range(len(hashes)):
        total = np.uint64(0)
        for offset in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            total += mix_bits(GOLDEN_GAMMA * np.uint64(indices[offset] + 1))
        hashes[row] = total
