"""The swap chain of Zweig's paper: (a, x) and (b, y) become (a, y) and (b, x)."""

import numpy as np

from skbip._kernels import GOLDEN_GAMMA, draw_below, minimum
from skbip._runtime import Array, kernel, subkernel

_BATCH_SIZE = 256


@kernel
def swap_links(
    indptr: Array,
    indices: Array,
    bitsets: Array,
    link_rows: Array,
    block_ranges: Array,
    n_attempts: int,
    rng: Array,
) -> None:
    """Attempt swaps in place. `Chain` documents the arrays.

    A swap that would duplicate a link is rejected, but counts as a step. Otherwise the
    chain would favour the matrices that allow more swaps.
    """
    counter, draws = rng[0], np.empty((_BATCH_SIZE, 4), np.uint32)
    for n_left in range(n_attempts, 0, -_BATCH_SIZE):
        # The draws do not depend on the state. In a batch, their cache misses overlap.
        for k in range(minimum(n_left, _BATCH_SIZE)):
            i = np.uint32(draw_below(counter + GOLDEN_GAMMA, len(indices)))
            counter += GOLDEN_GAMMA + GOLDEN_GAMMA
            a = np.uint32(link_rows[i])
            start, stop = block_ranges[a, 0], block_ranges[a, 1]
            j = np.uint32(start + draw_below(counter, stop - start))
            draws[k, 0], draws[k, 1], draws[k, 2], draws[k, 3] = i, j, a, link_rows[j]
        for k in range(minimum(n_left, _BATCH_SIZE)):
            i, j, a, b = draws[k, 0], draws[k, 1], draws[k, 2], draws[k, 3]
            _attempt_swap(indptr, indices, bitsets, i, j, a, b)
    rng[0] = counter


@subkernel(forceinline=True)
def _attempt_swap(
    indptr: Array, indices: Array, bitsets: Array, i: int, j: int, a: int, b: int
) -> None:
    """Exchange the columns of entry i in row a and entry j in row b, if possible."""
    x, y, is_rejected = indices[i], indices[j], False
    if len(bitsets):
        x_word, x_bit = np.uint32(x >> 6), np.uint64(1) << np.uint64(x & 63)
        y_word, y_bit = np.uint32(y >> 6), np.uint64(1) << np.uint64(y & 63)
        is_rejected = (bitsets[a, y_word] & y_bit) | (bitsets[b, x_word] & x_bit) != 0
        for row in a, b:
            bitsets[row, x_word] ^= x_bit * np.uint64(not is_rejected)
            bitsets[row, y_word] ^= y_bit * np.uint64(not is_rejected)
    else:
        for entry in range(np.uint64(indptr[a]), np.uint64(indptr[a + 1])):
            is_rejected |= indices[entry] == y
        for entry in range(np.uint64(indptr[b]), np.uint64(indptr[b + 1])):
            is_rejected |= indices[entry] == x
    change = (x ^ y) * (not is_rejected)
    indices[i], indices[j] = x ^ change, y ^ change
