"""SIMD vectors and intrinsics, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from skbip._kernels.intrinsics import count_trailing_zeros, maximum, minimum, popcount
from skbip._kernels.simd import load_vector, pack_mask, store_vector
from skbip._runtime.jit import kernel


@kernel
def combine_vectors(left, right, out):
    a, b = load_vector(left, 1, 8), load_vector(right, 3, 8)
    store_vector(out, 2, a * b - a + 3)
    return pack_mask(a > b), pack_mask(a >= b)


@pytest.mark.parametrize("dtype", [np.uint16, np.int32, np.float32])
def test_vector_operators_equal_numpy(dtype):
    left, right = np.random.default_rng(0).integers(-300, 300, (2, 12)).astype(dtype)
    right[3], out = left[1], np.zeros(12, dtype)
    words = combine_vectors(left, right, out)
    a, b = left[1:9], right[3:11]
    assert_array_equal(out, np.pad(a * b - a + 3, 2))
    assert words == tuple(flags @ 2 ** np.arange(8) for flags in (a > b, a >= b))


@kernel
def apply_intrinsics(word, a, b, c):
    return (
        popcount(word),
        count_trailing_zeros(word),
        minimum(a, b, c),
        maximum(a, b, c),
    )


@pytest.mark.parametrize("numbers", [(3, -7, 0), (np.uint32(2**32 - 1), -1, 0.5)])
def test_intrinsics_equal_python(numbers):
    for word, bits in {0: (0, 64), 40: (2, 3), 2**63: (1, 63)}.items():
        actual = apply_intrinsics(np.uint64(word), *numbers)
        assert actual == (*bits, min(numbers), max(numbers))
