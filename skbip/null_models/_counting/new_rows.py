"""New rows in a stratum with very few cells.

Two fitted rows share the column degrees, and a new row does not. In a tiny table the
distribution of a fitted pair is therefore wrong for a new row, and many strata add up
that error. So each new row is tested in the table to which it alone has been added.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
import scipy.sparse as sp

from skbip._kernels import count_per_column, count_per_row
from skbip._runtime import Array
from skbip.null_models._base import NullModel
from skbip.null_models._constrained.masks import Mask
from skbip.null_models._counting.counted import CountedPairs
from skbip.null_models._counting.forward import PairProblem, fill_log_masses
from skbip.null_models._counting.small_tables import (
    MAX_RELATIVE_ERROR,
    CountedTable,
    SmallTable,
)

# A pair then takes well under a millisecond.
_MAX_CELLS = 64


def extract_tiny_table(
    links: sp.csr_array, mask: Mask | None, row_class: Array
) -> SmallTable | None:
    """Return the rows that have links, or None if one more row exceeds _MAX_CELLS."""
    degrees = count_per_row(links).astype(np.int64)
    rows = np.flatnonzero(degrees)
    if (len(rows) + 1) * links.shape[1] > _MAX_CELLS:
        return None
    rows = rows[np.argsort(row_class[rows], kind="stable")]
    allowed = _to_dense(mask and mask.take(rows), (len(rows), links.shape[1]))
    column_degrees = count_per_column(links).astype(np.int64)
    return SmallTable(
        allowed, np.zeros_like(allowed), degrees[rows], column_degrees, row_class[rows]
    )


def _to_dense(mask: Mask | None, shape: tuple[int, int]) -> Array:
    return mask.to_csr().toarray() if mask else np.ones(shape, bool)


@dataclass(frozen=True, eq=False, kw_only=True)
class AugmentedStratum(NullModel):
    """A tiny stratum with new rows, whose classes are their distinct cells."""

    fitted: NullModel
    table: SmallTable
    new_links: Array  # bool (n_new_classes, n_columns)
    new_allowed: Array

    @classmethod
    def from_rows(
        cls,
        fitted: NullModel,
        table: SmallTable,
        links: sp.csr_array,
        mask: Mask | None,
    ) -> tuple[Self, Array]:
        """Return the model, and the class of each new row."""
        cells = np.hstack([links.toarray() > 0, _to_dense(mask, links.shape)])
        cells, classes = np.unique(cells, axis=0, return_inverse=True)
        new_links, new_allowed = np.hsplit(cells, 2)
        model = cls(
            row_class=fitted.row_class,
            fitted=fitted,
            table=table,
            new_links=new_links,
            new_allowed=new_allowed,
        )
        return model, classes + fitted.n_classes

    def with_rows(
        self, links: sp.csr_array, allowed: Mask | None
    ) -> tuple[Self, Array]:
        return self.from_rows(self.fitted, self.table, links, allowed)

    def compute_max_count(self, class_a: Array, class_b: Array) -> Array:
        return self.fitted.compute_max_count(class_b, class_b)

    def compute_moments(
        self, class_a: Array, class_b: Array, n_moments: int = 2
    ) -> Array:
        if not (pairs := self._count_new_pairs(class_a, class_b)):
            return self.fitted.compute_moments(class_a, class_b, n_moments)
        return pairs.get_moments(class_a, class_b, n_moments, self.fitted)

    def compute_log_tail(
        self, class_a: Array, class_b: Array, count: Array, upper: Array
    ) -> Array:
        if not (pairs := self._count_new_pairs(class_a, class_b)):
            return self.fitted.compute_log_tail(class_a, class_b, count, upper)
        return pairs.get_log_tail(class_a, class_b, count, upper, self.fitted)

    def _count_new_pairs(self, class_a: Array, class_b: Array) -> CountedPairs | None:
        n, is_new = self.n_classes, class_a >= self.n_classes
        if not is_new.any():
            return None
        a, b = np.divmod(np.unique(class_a[is_new] * np.int64(n) + class_b[is_new]), n)
        log_pmfs = list(map(self._compute_log_pmf, a - n, b, strict=True))
        return CountedPairs.from_tables([CountedTable(a, b, log_pmfs, 0.0)])

    def _compute_log_pmf(self, new: int, fitted_class: int) -> Array:
        table, links = self.table, self.new_links[new]
        is_other = table.row_class != fitted_class
        if is_other.all() or not links.any():
            return np.zeros(1)
        rows = np.argsort(is_other, kind="stable")
        allowed = np.vstack([self.new_allowed[new], table.is_free[rows]])
        row_degrees = np.append(links.sum(), table.row_degrees[rows])
        column_degrees = table.column_degrees + links
        columns = np.lexsort((column_degrees, *allowed))  # so that equal tables recur
        return _count_first_pair(
            allowed[:, columns].tobytes(),
            tuple(row_degrees.tolist()),
            tuple(column_degrees[columns].tolist()),
        )


@lru_cache(maxsize=2**14)
def _count_first_pair(
    allowed: bytes, row_degrees: tuple[int, ...], column_degrees: tuple[int, ...]
) -> Array:
    """Return the log pmf of the count of a table's first two rows."""
    is_free = np.frombuffer(allowed, bool).reshape(len(row_degrees), -1).copy()
    starts_group = np.append(False, (is_free[:, 1:] != is_free[:, :-1]).any(axis=0))
    problem = PairProblem(
        is_free,
        np.zeros_like(is_free[:2]),
        np.array(row_degrees),
        np.ones(len(row_degrees)),
        np.ones(len(row_degrees)),
        np.array(column_degrees),
        starts_group.cumsum(),
    )
    out, random_state = np.empty((2, min(row_degrees[:2]) + 1)), np.zeros(1, np.uint64)
    fill_log_masses(problem, 512, MAX_RELATIVE_ERROR / 4, 2**13, random_state, out)
    return out[0] - np.logaddexp.reduce(out[0])
