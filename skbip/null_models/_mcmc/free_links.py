"""The split of a matrix into the links that a chain can move and the fixed links."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from skbip._kernels import (
    compute_offsets,
    downcast_indices,
    expand_row_indices,
    filter_entries,
    transpose_csr,
)
from skbip._runtime import Array
from skbip.null_models._constrained.forced_cells import PooledCells
from skbip.null_models._constrained.masks import Mask, WindowMask
from skbip.null_models._constrained.stratified import split_by_stratum
from skbip.null_models._degree.margins import FIXED, Margins


class MaskArrays(NamedTuple):
    """A mask for kernels. Either the CSR and CSC arrays or the spans are empty."""

    block_offsets: Array  # int64 (n_blocks + 1,): the first column of each block
    row_indptr: Array = np.zeros(0, np.int32)
    columns: Array = np.zeros(0, np.int32)
    column_indptr: Array = np.zeros(0, np.int32)
    rows: Array = np.zeros(0, np.int32)
    row_spans: Array = np.zeros((2, 0), np.int64)  # starts and ends, as in WindowMask
    column_spans: Array = np.zeros((2, 0), np.int64)


@dataclass(frozen=True, eq=False)
class FreeLinks:
    """The free links, in blocks that exchange no links with each other.

    Chains see only these, so full and empty rows and columns cost nothing. With strata,
    a row of the data becomes one row in each stratum.
    """

    matrix: sp.csr_array  # rows sorted by block
    link_rows: Array  # the row of each entry of `matrix`
    rows: Array  # the index in the data of each row of `matrix`
    columns: Array
    block_offsets: Array  # the first row of each block
    mask: MaskArrays | None
    fixed: sp.csr_array  # all other links, in the shape of the data

    @classmethod
    def from_links(
        cls, links: sp.csr_array, mask: Mask | None = None, strata: Array | None = None
    ) -> Self:
        """Split the boolean matrix `links`, given the stratum of each column."""
        strata = np.zeros(links.shape[1], int) if strata is None else strata
        column_block, n_blocks = np.full(links.shape[1], FIXED), 0
        row_parts, block_parts = [], []
        for columns, part, part_mask in split_by_stratum(links, mask, strata):
            by_row, by_column = _find_blocks(part, part_mask)
            row_parts.append(np.flatnonzero(by_row != FIXED))
            block_parts.append(n_blocks + by_row[row_parts[-1]])
            column_block[columns] = by_column + n_blocks * (by_column != FIXED)
            n_blocks += by_row.max() + 1
        row_block = np.concatenate(block_parts)
        order = np.argsort(row_block, kind="stable")
        rows, row_block = np.concatenate(row_parts)[order], row_block[order]
        columns = np.flatnonzero(column_block != FIXED)
        if mask is not None:
            columns = columns[np.argsort(column_block[columns], kind="stable")]
        column_block = column_block[columns]

        def filter_to_blocks(cells: sp.csr_array) -> sp.csr_array:
            inside = row_block[expand_row_indices(cells)] == column_block[cells.indices]
            return downcast_indices(filter_entries(cells, inside).sorted_indices())

        arrays = None
        if mask is not None:
            mask = mask.take(rows, columns)
            arrays = MaskArrays(compute_offsets(np.bincount(column_block)))
            if isinstance(mask, WindowMask):
                arrays = MaskArrays(*arrays[:-2], mask.row_spans, mask.column_spans)
            else:
                csc = transpose_csr(csr := filter_to_blocks(mask.to_csr()))
                lists = csr.indptr, csr.indices, csc.indptr, csc.indices
                arrays = MaskArrays(arrays.block_offsets, *lists)
        matrix = filter_to_blocks(links[rows][:, columns])
        link_rows = expand_row_indices(matrix)
        coordinates = rows[link_rows], columns[matrix.indices]
        fixed = links > sp.csr_array((matrix.data, coordinates), links.shape)
        block_offsets = np.searchsorted(row_block, np.arange(n_blocks + 1))
        return cls(matrix, link_rows, rows, columns, block_offsets, arrays, fixed)

    def restore_matrix(self, sample: sp.csr_array) -> sp.csr_array:
        """Return the whole 0/1 matrix whose free links are `sample`."""
        cells = self.rows[self.link_rows], self.columns[sample.indices]
        moved = sp.csr_array((np.ones(sample.nnz, np.int64), cells), self.fixed.shape)
        return downcast_indices(moved + self.fixed)


def _find_blocks(links: sp.csr_array, mask: Mask | None) -> tuple[Array, Array]:
    """Return the block of each row and of each column, or FIXED."""
    if mask is None:
        margins = Margins.from_links(links)
        return margins.block[margins.row_class], margins.column_block
    pooled = PooledCells.from_links(links, mask)
    is_block = np.zeros(sum(pooled.mask.shape), bool)
    is_block[np.intersect1d(pooled.class_component, pooled.group_component)] = True
    block = np.where(is_block, is_block.cumsum() - 1, FIXED)
    row_block = block[pooled.class_component[pooled.row_class]]
    return row_block, block[pooled.group_component[pooled.column_group]]
