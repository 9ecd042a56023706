"""Global curveball trades (Carstens, Berger and Strona, 2016), for two row layouts.

A round pairs the rows of each block at random. Each pair then redistributes the columns
that only one of its rows has, uniformly and with both degrees unchanged.
"""

import numpy as np

from skbip._kernels import (
    GOLDEN_GAMMA,
    count_trailing_zeros,
    draw_below,
    minimum,
    mix_bits,
    popcount,
    select_set_bit,
)
from skbip._runtime import Array, kernel, subkernel

_ONE = np.uint64(1)
_DRAWS_PER_BATCH = 64


@subkernel
def _pair_rows(block_offsets: Array, order: Array, pairs: Array, rng: Array) -> int:
    """Shuffle each block's rows into `order`, fill `pairs`, and return their number."""
    n_pairs, counter = 0, rng[0]
    for block in range(len(block_offsets) - 1):
        start, stop = block_offsets[block], block_offsets[block + 1]
        for row in range(start, stop):
            counter += GOLDEN_GAMMA
            index = start + draw_below(counter, row - start + 1)
            order[row] = order[index]
            order[index] = row
        for index in range(start, stop - 1, 2):
            pairs[n_pairs, 0], pairs[n_pairs, 1] = order[index], order[index + 1]
            n_pairs += 1
    rng[0] = counter
    return n_pairs


@kernel
def trade_lists(
    indptr: Array,
    indices: Array,
    n_columns: int,
    block_offsets: Array,
    n_rounds: int,
    rng: Array,
) -> None:
    """Run rounds in place on unsorted CSR rows. `Chain` documents the arrays."""
    n_rows = len(indptr) - 1
    order, pairs = np.zeros(n_rows, np.int64), np.empty((n_rows // 2, 2), np.int64)
    is_in_a, tradable = np.zeros(n_columns, np.bool_), np.empty(n_columns + 1, np.int64)
    for _ in range(n_rounds):
        n_pairs = _pair_rows(block_offsets, order, pairs, rng)
        counter = rng[0]
        for pair in range(n_pairs):
            a, b = pairs[pair, 0], pairs[pair, 1]
            if indptr[a + 1] - indptr[a] > indptr[b + 1] - indptr[b]:
                a, b = b, a
            # List the entries whose column only one row has: first b's, then a's.
            for entry in range(indptr[a], indptr[a + 1]):
                is_in_a[indices[entry]] = True
            n_only_b = 0
            for entry in range(indptr[b], indptr[b + 1]):
                tradable[n_only_b] = entry
                n_only_b += not is_in_a[indices[entry]]
                is_in_a[indices[entry]] = False
            n_tradable = n_only_b
            for entry in range(indptr[a], indptr[a + 1]):
                tradable[n_tradable] = entry
                n_tradable += is_in_a[indices[entry]]
                is_in_a[indices[entry]] = False
            # A partial Fisher-Yates shuffle gives a a uniform sample of these columns.
            for last in range(n_tradable - 1, n_only_b - 1, -1):
                counter += GOLDEN_GAMMA
                i, j = tradable[last], tradable[draw_below(counter, last + 1)]
                indices[i], indices[j] = indices[j], indices[i]
        rng[0] = counter


@kernel
def trade_bitsets(
    bitsets: Array, indptr: Array, block_offsets: Array, n_rounds: int, rng: Array
) -> None:
    """Run rounds in place on rows stored as bitsets. `Chain` documents the arrays.

    The row of lower degree selects each tradable column by a Bernoulli trial, 64 at a
    time. Random columns are then added or removed until its degree is restored. Both
    steps treat all columns alike, so the selection is exactly uniform.
    """
    n_rows, n_words = bitsets.shape
    order, pairs = np.zeros(n_rows, np.int64), np.empty((n_rows // 2, 2), np.int64)
    selected, pool = np.empty(n_words, np.uint64), np.empty(n_words, np.uint64)
    pool_offsets = np.empty(n_words, np.int64)
    draws = np.empty((_DRAWS_PER_BATCH, 2), np.uint64)
    for _ in range(n_rounds):
        for pair in range(_pair_rows(block_offsets, order, pairs, rng)):
            a, b = pairs[pair, 0], pairs[pair, 1]
            degree_gap = (indptr[b + 1] - indptr[b]) - (indptr[a + 1] - indptr[a])
            if degree_gap < 0:
                a, b, degree_gap = b, a, -degree_gap
            n_tradable = 0
            for w in range(n_words):
                n_tradable += popcount(bitsets[a, w] ^ bitsets[b, w])
                selected[w] = 0
            n_only_a = (n_tradable - degree_gap) >> 1
            if n_only_a == 0:
                continue
            if 4 * n_only_a > n_words:  # fewer columns are faster to draw one by one
                _draw_bernoulli_bits(n_only_a / n_tradable, selected, rng)
            surplus = -n_only_a
            for w in range(n_words):
                selected[w] &= bitsets[a, w] ^ bitsets[b, w]
                surplus += popcount(selected[w])
            # The pool holds the selected columns if there is a surplus, else the rest.
            invert, pool_size = ~np.uint64(0) if surplus < 0 else np.uint64(0), 0
            for w in range(n_words):
                pool[w] = selected[w] ^ ((bitsets[a, w] ^ bitsets[b, w]) & invert)
                pool_offsets[w] = pool_size
                pool_size += popcount(pool[w])
            n_flips = abs(surplus)
            while n_flips:
                n_draws = minimum(n_flips, _DRAWS_PER_BATCH)
                _draw_set_bits(pool, pool_offsets, pool_size, n_draws, draws, rng)
                for draw in range(n_draws):
                    word = draws[draw, 0]
                    bit = draws[draw, 1] & (selected[word] ^ invert)  # 0 for a repeat
                    selected[word] ^= bit
                    n_flips -= bit != 0
            for w in range(n_words):
                change = (bitsets[a, w] & ~bitsets[b, w]) ^ selected[w]
                bitsets[a, w] ^= change
                bitsets[b, w] ^= change


@subkernel(forceinline=True)
def _draw_bernoulli_bits(probability: float, out: Array, rng: Array) -> None:
    """Set each bit of the zeroed words `out` with about this `probability` <= 1/2.

    It is rounded to three significant bits, as digits / 2 ** n_digits. From the last
    digit on, a 1 ORs and a 0 ANDs a random word into each word of `out`.
    """
    rounded = (np.float64(probability).view(np.int64) + (1 << 49)) >> 50
    digits, n_digits, counter = 4 + (rounded & 3), 1025 - (rounded >> 2), rng[0]
    for digit in range(count_trailing_zeros(np.uint64(digits)), n_digits):
        is_one = ~np.uint64(0) if digits >> digit & 1 else np.uint64(0)
        for w in range(len(out)):
            counter += GOLDEN_GAMMA
            random_word = mix_bits(counter)
            out[w] = (out[w] & random_word) | ((out[w] | random_word) & is_one)
    rng[0] = counter


@subkernel(forceinline=True)
def _draw_set_bits(
    words: Array, offsets: Array, n_set: int, n_draws: int, out: Array, rng: Array
) -> None:
    """Draw with replacement from the `n_set` set bits, as rows (word index, bit mask).

    `offsets[w]` is the number of set bits in `words[:w]`.
    """
    counter = rng[0]
    for draw in range(n_draws):
        counter += GOLDEN_GAMMA
        rank = draw_below(counter, n_set)
        word, span = np.uint64(0), np.uint64(len(words))
        while span > 1:  # a binary search without branches
            half = span >> _ONE
            word += half & np.uint64((offsets[word + half] - rank - 1) >> 63)
            span -= half
        out[draw, 0] = word
        out[draw, 1] = select_set_bit(words[word], rank - offsets[word])
    rng[0] = counter


@kernel
def unpack_bitsets(bitsets: Array, indices: Array) -> None:
    """Write the sorted columns of each row of `bitsets` into the CSR `indices`."""
    entry = 0
    for row in range(bitsets.shape[0]):
        for w in range(bitsets.shape[1]):
            word = bitsets[row, w]
            while word:
                indices[entry] = 64 * w + count_trailing_zeros(word)
                word &= word - _ONE
                entry += 1
