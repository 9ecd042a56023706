import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from skbip._kernels import convert_to_csr


@pytest.mark.parametrize(
    ("shape", "n_threads"), [((9, 7), 1), ((1, 30), 2), ((3500, 3000), 3)]
)
def test_convert_to_csr_equals_scipy(shape, n_threads):
    """The largest shape needs several threads, and two kernel calls in each."""
    rng = np.random.default_rng(0)
    links = sp.csr_array(rng.random(shape, np.float32) < 0.85)
    actual = convert_to_csr(links.tocsc(), np.diff(links.indptr), n_threads)
    assert_array_equal(actual.indptr, links.indptr)
    assert_array_equal(actual.indices, links.indices)
