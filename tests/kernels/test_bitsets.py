import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from skbip._kernels import bitsets, select_set_bit, sum_bitsets
from skbip._runtime import kernel


@kernel
def call_sum_bitsets(words, offsets, n_selected, n_words, planes, counts):
    sum_bitsets(words, offsets, n_selected, n_words, planes, counts)


@kernel
def call_select_set_bit(word, rank):
    return select_set_bit(word, rank)


@pytest.mark.parametrize("n_selected", [0, 1, 8, 9, 70_000])
def test_sum_bitsets_equals_column_sums(n_selected):
    rng, n_words = np.random.default_rng(0), 2 * bitsets.WORDS_PER_LINE
    bits = rng.random((6, 16, n_words)) < np.linspace(0, 1.2, n_words)
    bits[-1] = False
    words = (bits << np.arange(16)[:, None]).sum(axis=1).astype(np.uint16).ravel()
    selected = rng.integers(5, size=n_selected)
    offsets = np.pad(selected * n_words, (0, bitsets.N_PADDING_OFFSETS))
    planes = np.zeros(bitsets.N_PLANES * n_words, np.uint16)
    counts = np.zeros(16 * n_words, np.uint32)
    call_sum_bitsets(words, offsets, n_selected, n_words, planes, counts)
    assert_array_equal(counts, np.bincount(selected, minlength=6) @ bits.reshape(6, -1))
    assert not planes.any()


@given(st.integers(1, 2**64 - 1))
def test_select_set_bit_enumerates_bits_in_order(word):
    expected = [1 << bit for bit in range(64) if word >> bit & 1]
    ranks = range(len(expected))
    assert [call_select_set_bit(np.uint64(word), rank) for rank in ranks] == expected
