"""Degree classes, and the cells that the margins alone determine."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from skbip._kernels import count_per_column, count_per_row, factorize_counts
from skbip._runtime import Array

FIXED = -1


class Degrees(NamedTuple):
    rows: Array
    columns: Array

    @classmethod
    def from_links(cls, links: sp.csr_array | sp.csc_array) -> Degrees:
        return cls(count_per_row(links), count_per_column(links))


class Margins(NamedTuple):
    """The degrees of a matrix, split into blocks that vary independently.

    A cell is *free* if its row and its column are in the same block. Rows and columns
    without a free cell, such as full and empty ones, are in block `FIXED`.
    """

    degrees: Array  # (n_classes,): the distinct row degrees, ascending
    class_sizes: Array
    block: Array  # (n_classes,)
    n_forced: Array  # (n_classes,): the links that all rows of the block have in common
    row_class: Array
    column_block: Array
    column_free_degrees: Array
    n_columns: int  # with at least one link
    n_shareable: int  # columns with at least two links

    @classmethod
    def from_links(cls, links: sp.csr_array, known: Degrees | None = None) -> Margins:
        """Split the margins wherever a Gale-Ryser inequality holds with equality.

        There the r largest rows have every link that the columns can give them: a
        column of degree r or more has all of them, and a smaller one has no other row.
        """
        n_rows = links.shape[0]
        row_degrees, column_degrees = known or Degrees.from_links(links)
        degrees, row_class, sizes = factorize_counts(row_degrees)
        histogram = np.bincount(column_degrees, minlength=n_rows + 1)
        n_at_least = histogram[::-1].cumsum()[::-1]
        surplus = np.cumsum(n_at_least[1:] - np.repeat(degrees, sizes)[::-1])
        cuts = np.flatnonzero(np.append(0, surplus) == 0)

        is_free = np.append(np.diff(cuts) > 1, False)
        block_after_cut = np.where(is_free, is_free.cumsum() - 1, FIXED)
        class_cut = np.searchsorted(cuts, n_rows - sizes.cumsum(), side="right") - 1
        all_degrees = np.arange(column_degrees.max() + 1)
        column_cut = np.searchsorted(cuts, all_degrees, side="right") - 1
        free_degree = all_degrees - cuts[column_cut]
        column_block = np.where(free_degree, block_after_cut[column_cut], FIXED)
        return cls(
            degrees=degrees,
            class_sizes=sizes,
            block=block_after_cut[class_cut],
            n_forced=n_at_least[cuts[class_cut + 1]],
            row_class=row_class,
            column_block=column_block[column_degrees],
            column_free_degrees=free_degree[column_degrees],
            n_columns=int(n_at_least[1]),
            n_shareable=int(n_at_least[2:3].sum()),
        )

    @property
    def n_blocks(self) -> int:
        return int(self.block.max()) + 1

    def count_column_degrees(self, block: int) -> tuple[Array, Array]:
        """Return the distinct free column degrees of a block, and their frequencies."""
        sizes = np.bincount(self.column_free_degrees[self.column_block == block])
        (degrees,) = sizes.nonzero()
        return degrees, sizes[degrees]
