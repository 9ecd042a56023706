"""The vectors whose cosines are the weights of a `CorrelationProjector`."""

import math

import numpy as np
import scipy.sparse as sp

from skbip._kernels import (
    GOLDEN_GAMMA,
    CsrArrays,
    count_per_row,
    downcast_indices,
    mix_bits,
    replace_data,
    split_by_cost,
    unpack_csr,
)
from skbip._runtime import Array, kernel
from skbip.projection._search.product_search import UnitVectors
from skbip.projection._search.search import EdgeLists

# A squared residual below this fraction of the squared row is cancellation error. Above
# it, a correlation is accurate to about 1e-6.
_MIN_RESIDUAL_FRACTION = 1e-10
# Subtracting this fraction of a list's last correlation tapers its weights, so that the
# exact length of the list matters little. Below 1, tied neighbours keep some weight.
_TAPER = 0.95


def compute_column_profile(roots: sp.csr_array) -> Array:
    """Return p: the column sums of the square roots of X, divided by their total."""
    sums = np.ones(roots.shape[0]) @ roots
    return sums / (sums.sum() or 1.0)


def normalize_residuals(
    roots: sp.csr_array, profile: Array, lengths: Array | float = 1.0
) -> tuple[UnitVectors, Array]:
    """Return the residuals at these `lengths`, and row hashes. Overwrites `roots`."""
    terms, hashes = np.zeros((roots.shape[0], 2)), np.empty(roots.shape[0], np.uint64)
    terms[:, 0] = lengths
    arguments = unpack_csr(roots), profile, np.sum(profile * profile), terms, hashes
    for block in split_by_cost(roots.indptr):
        _normalize_rows(block.start, block.stop, *arguments)
    return UnitVectors(roots, terms), hashes


@kernel(allocates=False)
def _normalize_rows(
    start: int,
    stop: int,
    roots: CsrArrays,
    profile: Array,
    profile_square: float,
    terms: Array,
    hashes: Array,
) -> None:
    """Convert the rows start:stop of float64 `roots` to `UnitVectors`, in place.

    Let z be a row divided by its sum, p the `profile`, float64 (n_columns,), and
    u = z . p - p . p / 2. The residuals z - p have the product z_a . z_b - u_a - u_b.

    terms : float64 (n_rows, 2), from (length, 0) to length (1, u) / |z - p|
    hashes : uint64 (n_rows,), output. Pickles hold them, so their formula is fixed
    """
    indptr, indices, data = roots
    for row in range(start, stop):
        offsets = range(np.uint64(indptr[row]), np.uint64(indptr[row + 1]))
        total, square, u, row_hash = 0.0, 0.0, -profile_square / 2, np.uint64(0)
        for offset in offsets:
            total += data[offset]
            bits = np.float64(data[offset]).view(np.uint64)
            row_hash += mix_bits(mix_bits(bits) + GOLDEN_GAMMA * indices[offset])
        hashes[row] = row_hash
        for offset in offsets:
            data[offset] = z = data[offset] / total
            square, u = square + z * z, u + z * profile[indices[offset]]
        scale = 0.0
        if total and square - 2 * u > _MIN_RESIDUAL_FRACTION * square:
            scale = terms[row, 0] / math.sqrt(square - 2 * u)
        terms[row, 0], terms[row, 1] = scale, scale * u
        for offset in offsets:
            data[offset] *= scale


def normalize_neighbor_lists(lists: EdgeLists, is_fitted: bool) -> UnitVectors:
    """Return each list of correlations as a unit vector over the fitted rows.

    A neighbour weighs sqrt(correlation - _TAPER x the last correlation of a full list).
    A fitted row is on its own list, with the weight of its nearest neighbour.
    """
    edges, n_rows = lists.edges, len(lists.rows)
    floors = (_TAPER * lists.cutoffs).repeat(count_per_row(edges))
    squares = replace_data(edges, edges.data - floors)
    if is_fitted:
        squares = squares + sp.diags_array(squares.max(axis=1).toarray(), format="csr")
    squares.data /= squares.sum(axis=1).repeat(count_per_row(squares))
    return UnitVectors(downcast_indices(squares.sqrt()), np.zeros((n_rows, 2)))
