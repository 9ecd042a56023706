"""Bitset operations: positional population counts, and selection of a set bit.

A bitset is `n_words` uint16 words that fill whole cache lines. Its bit j is bit
j // n_words of word j % n_words, so that unpacking needs no shuffle within a vector.
"""

from typing import Any

import numpy as np

from skbip._kernels.intrinsics import minimum, popcount, prefetch
from skbip._kernels.simd import load_vector, store_vector
from skbip._runtime import ZERO, Array, subkernel

WORD_BITS = 16
WORDS_PER_LINE = 32
#: The carry-save adders keep one bit plane for each binary digit of a count.
N_PLANES = 32
#: The extra capacity that `sum_bitsets` needs in `offsets`.
N_PADDING_OFFSETS = 16

_BYTE_ONES = np.uint64(0x0101010101010101)
# Row b lists the indices of the set bits of the byte b first, in ascending order.
_SET_BITS_OF_BYTE = np.argsort(
    ~np.arange(256)[:, None] >> np.arange(8) & 1, kind="stable"
).astype(np.uint8)


@subkernel
def sum_bitsets(
    bitsets: Array,
    offsets: Array,
    n_selected: int,
    n_words: int,
    planes: Array,
    counts: Array,
) -> None:
    """Set `counts[j]` to the number of selected bitsets in which bit j is set.

    Parameters
    ----------
    bitsets : uint16 array of shape ((n_bitsets + 1) * n_words,)
        The concatenated bitsets, of which the last is empty.
    offsets : integer array of at least n_selected + N_PADDING_OFFSETS elements
        The offset of each selected bitset. The padding is overwritten.
    planes : uint16 array of shape (N_PLANES * n_words,)
        A workspace that is zero on entry and on return.
    counts : unsigned integer array of shape (WORD_BITS * n_words,)
        The output, which is zero on entry.
    """
    for i in range(N_PADDING_OFFSETS):
        offsets[n_selected + i] = len(bitsets) - n_words
    n_digits = ZERO
    for i in range(0, n_selected, 8):
        while minimum(i + 8, n_selected) >> n_digits:
            n_digits += 1
        _add_eight_bitsets(bitsets, offsets[i:], n_words, n_digits, planes)
    _unpack_planes(planes, n_words, n_digits, counts)


@subkernel(inline="always")
def _add_carry_save(a: Any, b: Any, c: Any) -> tuple[Any, Any]:
    """Return the sum bits and the carry bits of three vectors of words."""
    half_sum = b ^ c
    return half_sum ^ a, (b & c) | (half_sum & a)


@subkernel
def _add_eight_bitsets(
    bitsets: Array, offsets: Array, n_words: int, n_digits: int, planes: Array
) -> None:
    """Add the bitsets at `offsets[:8]` to `planes`, and prefetch the next eight."""
    width = WORDS_PER_LINE
    for word in range(0, n_words, width):
        base = word * N_PLANES
        ones = load_vector(planes, base, WORDS_PER_LINE)
        twos = load_vector(planes, base + width, WORDS_PER_LINE)
        previous_carry = carry = ones
        for i in range(0, 8, 4):
            a = load_vector(bitsets, offsets[i] + word, WORDS_PER_LINE)
            b = load_vector(bitsets, offsets[i + 1] + word, WORDS_PER_LINE)
            c = load_vector(bitsets, offsets[i + 2] + word, WORDS_PER_LINE)
            d = load_vector(bitsets, offsets[i + 3] + word, WORDS_PER_LINE)
            ones, carry_ab = _add_carry_save(ones, a, b)
            ones, carry_cd = _add_carry_save(ones, c, d)
            previous_carry = carry
            twos, carry = _add_carry_save(twos, carry_ab, carry_cd)
        fours = load_vector(planes, base + 2 * width, WORDS_PER_LINE)
        fours, carry = _add_carry_save(fours, previous_carry, carry)
        store_vector(planes, base, ones)
        store_vector(planes, base + width, twos)
        store_vector(planes, base + 2 * width, fours)
        for digit in range(3, n_digits):
            plane = load_vector(planes, base + digit * width, WORDS_PER_LINE)
            store_vector(planes, base + digit * width, plane ^ carry)
            carry = carry & plane
        for i in range(8, 16):
            prefetch(bitsets, offsets[i] + word)


@subkernel
def _unpack_planes(planes: Array, n_words: int, n_digits: int, counts: Array) -> None:
    """Convert the first `n_digits` bit planes to `counts`, and zero the planes."""
    width = WORDS_PER_LINE
    for word in range(0, n_words, width):
        base = word * N_PLANES
        for bit in range(WORD_BITS):
            total = load_vector(counts, bit * n_words + word, WORDS_PER_LINE)
            for digit in range(n_digits - 1, -1, -1):
                plane = load_vector(planes, base + digit * width, WORDS_PER_LINE)
                total = total + total + (plane >> bit & 1)
            store_vector(counts, bit * n_words + word, total)
        for digit in range(n_digits):
            zeros = load_vector(planes, base, WORDS_PER_LINE) & 0
            store_vector(planes, base + digit * width, zeros)


@subkernel
def select_set_bit(word: np.uint64, rank: int) -> np.uint64:
    """Return the mask of the set bit of `word` that has `rank` set bits below it."""
    # Byte i of prefix_counts is the population count of bytes 0 to i of `word`.
    counts = word - ((word >> np.uint64(1)) & np.uint64(0x55) * _BYTE_ONES)
    pairs, nibbles = np.uint64(0x33) * _BYTE_ONES, np.uint64(0x0F) * _BYTE_ONES
    counts = (counts & pairs) + ((counts >> np.uint64(2)) & pairs)
    prefix_counts = ((counts + (counts >> np.uint64(4))) & nibbles) * _BYTE_ONES
    # A byte keeps its top bit in this difference if the target is in a later byte.
    difference = np.uint64(rank | 0x80) * _BYTE_ONES - prefix_counts
    shift = np.uint64(8 * popcount(difference & np.uint64(0x80) * _BYTE_ONES))
    n_below = (prefix_counts << np.uint64(8) >> shift) & np.uint64(0xFF)
    byte = (word >> shift) & np.uint64(0xFF)
    return np.uint64(1) << (shift + _SET_BITS_OF_BYTE[byte, np.uint64(rank) - n_below])
