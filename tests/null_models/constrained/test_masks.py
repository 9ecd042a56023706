import numpy as np
import scipy.sparse as sp
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal

from skbip._kernels import hash_rows
from skbip.null_models._constrained.forced_cells import PooledCells
from skbip.null_models._constrained.masked_weights import MaskedWeights
from skbip.null_models._constrained.masks import CellMask, WindowMask
from tests.utils import seeds, sizes


@given(n_rows=sizes, n_columns=sizes, seed=seeds)
def test_mask_methods_equal_dense_reference(n_rows, n_columns, seed):
    rng = np.random.default_rng(seed)
    rows, columns = (
        np.sort(rng.integers(9, size=(2, n)), 0) for n in (n_rows, n_columns)
    )
    dense = np.maximum.outer(rows[0], columns[0]) <= np.minimum.outer(
        rows[1], columns[1]
    )
    links, csr = sp.csr_array(rng.random(dense.shape) < 0.3), sp.csr_array(dense)
    selected = rng.permutation(n_rows)[:5], rng.permutation(n_columns)[:5]
    for mask in WindowMask(rows, columns), CellMask(csr):
        assert_array_equal(mask.to_csr().toarray(), dense)
        assert_array_equal(mask.transpose().to_csr().toarray(), dense.T)
        assert_array_equal(mask.count_per_row(), dense.sum(axis=1))
        assert_array_equal(mask.hash_rows(), hash_rows(csr))
        assert_array_equal(mask.allows(links), dense[links.nonzero()])
        actual = mask.take(*selected).to_csr().toarray()
        assert_array_equal(actual, dense[np.ix_(*selected)])


def test_masked_weights_reproduce_degrees_within_tolerance():
    rng = np.random.default_rng(0)
    allowed = rng.random((40, 25)) < 0.6
    X = allowed & (rng.random((40, 25)) < rng.random((40, 1)) * rng.random(25) ** 0.3)
    pooled = PooledCells.from_links(sp.csr_array(X), CellMask(sp.csr_array(allowed)))
    for exact_degrees, column_tolerance in (True, 0.03), (False, 1e-6):
        weights, _ = MaskedWeights.solve(pooled, exact_degrees)
        cells = weights.compute_cells(pooled.row_class)
        entries = cells.probabilities, cells.groups, cells.indptr
        p = sp.csr_array(entries, (40, 25)).toarray()[:, pooled.column_group]
        assert not p[~allowed].any()
        assert_allclose(p.sum(axis=1), X.sum(axis=1), atol=1e-6)
        assert_allclose(p.sum(axis=0), X.sum(axis=0), atol=column_tolerance)
