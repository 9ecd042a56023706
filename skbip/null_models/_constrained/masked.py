"""Null models in which only the allowed cells can be links."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import scipy.sparse as sp
from scipy.special import logit

from skbip._kernels import compute_offsets, count_per_row, encode_one_hot, split_by_cost
from skbip._persistence import register_record
from skbip._runtime import Array, raise_if_cancelled, split_rows
from skbip.null_models._base import NullModel, select_pairs
from skbip.null_models._constrained.forced_cells import PooledCells, factorize_rows
from skbip.null_models._constrained.masked_pairs import MaskedPairs, fill_masked_moments
from skbip.null_models._constrained.masked_tails import fill_masked_tails
from skbip.null_models._constrained.masked_weights import (
    FreeColumns,
    MaskedWeights,
    RowCells,
    compute_new_row_cells,
)
from skbip.null_models._constrained.masks import (
    CELLS_PER_BLOCK,
    CellMask,
    Mask,
    WindowMask,
)
from skbip.null_models._degree.sdsm import bound_sdsm_count
from skbip.null_models._distributions.tail_sums import compute_log_tail_from_outer

# The cells of a WindowMask are cached up to the larger of these limits.
_MAX_CACHED_CELLS_PER_LINK, _MAX_CACHED_CELLS = 16, 2**22
# The work of one kernel call, and how much more a tail costs than the moments.
_CELLS_PER_CALL, _TAIL_COST = 2**24, 16


@register_record("masked")
@dataclass(frozen=True, eq=False, kw_only=True)
class MaskedNull(NullModel):
    """The FDSM, the SDSM or independent rows under a mask, by `PooledCells` classes."""

    null_model: str
    degrees: Array
    mask: Mask  # (n_classes, n_groups)
    column_group: Array
    weights: MaskedWeights | None  # None for independent rows
    has_one_link: Array  # these three are as in `MaskedPairs`
    has_one_gap: Array
    coupling: Array
    column_logits: Array  # (n_groups,): the log odds with which a new row draws
    #: False in models of skbip 0.2, whose stored thresholds come from coarser tails.
    refines_tails: bool = True
    cached_cells: RowCells | None = None  # of all fitted classes
    new_degrees: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    new_mask: Mask | None = None  # (n_new_classes, n_columns)

    @classmethod
    def fit(cls, pooled: PooledCells, null_model: str, n_links: int) -> Self:
        weights, mask, n_groups = None, pooled.mask, len(pooled.group_sizes)
        coupling, logits = np.zeros((2, n_groups))
        has_one_link = has_one_gap = np.zeros(n_groups, bool)
        if null_model != "independence":
            weights, columns = MaskedWeights.solve(pooled, null_model == "fdsm")
            has_one_link = columns.degrees == 1
            has_one_gap = columns.degrees == columns.n_rows - 1
            coupling = 1 / (columns.variances + 1)
            logits = _compute_column_logits(pooled, weights, columns)
        model = cls(
            row_class=pooled.row_class,
            null_model=null_model,
            degrees=pooled.class_degrees,
            mask=mask,
            column_group=pooled.column_group,
            weights=weights,
            has_one_link=has_one_link,
            has_one_gap=has_one_gap,
            coupling=coupling,
            column_logits=logits,
        )
        max_cells = max(_MAX_CACHED_CELLS_PER_LINK * n_links, _MAX_CACHED_CELLS)
        if not isinstance(mask, CellMask) and mask.count_per_row().sum() > max_cells:
            return model
        blocks = [np.arange(rows.start, rows.stop) for rows in mask.split_rows()]
        indptrs, *arrays = zip(*map(model._compute_cells, blocks), strict=True)
        indptr = compute_offsets(np.concatenate(list(map(np.diff, indptrs))))
        return replace(
            model, cached_cells=RowCells(indptr, *map(np.concatenate, arrays))
        )

    @property
    def has_few_classes(self) -> bool:
        return False

    @property
    def residual(self) -> float:
        return self.weights.residual if self.weights else 0.0

    def with_rows(
        self, links: sp.csr_array, allowed: Mask | None
    ) -> tuple[Self, Array]:
        allowed, degrees = (
            allowed or WindowMask.from_shape(links.shape),
            count_per_row(links),
        )
        rows, classes = factorize_rows(degrees, allowed.hash_rows())
        model = replace(self, new_degrees=degrees[rows], new_mask=allowed.take(rows))
        return model, classes + self.n_classes

    def compute_max_count(self, class_a: Array, class_b: Array) -> Array:
        degrees = np.append(self.degrees, self.new_degrees)
        smaller = np.minimum(degrees[class_a], degrees[class_b])
        return bound_sdsm_count(smaller) if self.null_model == "sdsm" else smaller

    def compute_moments(
        self, class_a: Array, class_b: Array, n_moments: int = 2
    ) -> Array:
        distinct, inverse = factorize_rows(class_a, class_b)
        a, b = class_a[distinct], class_b[distinct]
        moments = np.empty((n_moments, len(a)))
        for index, pairs in self._iterate_batches(a, b, cost=1):
            out = np.empty((n_moments, len(index)))
            fill_masked_moments(pairs, out[0], out[1:].ravel())
            for row, values in zip(moments, out, strict=True):
                row[index] = values
        return moments[:, inverse]

    def compute_log_tail(
        self, class_a: Array, class_b: Array, count: Array, upper: Array
    ) -> Array:
        means, variances = self.compute_moments(class_a, class_b)
        varying = np.flatnonzero(variances)
        classes = class_a[varying], class_b[varying]

        def compute_outer(count: Array, upward: Array) -> Array:
            tails = np.full(len(count), -np.inf)
            for index, pairs in self._iterate_batches(*classes, cost=_TAIL_COST):
                mean, k, up = select_pairs(varying[index], means, count, upward)
                out = np.empty(len(index))
                fill_masked_tails(
                    pairs, self.refines_tails, mean, k.astype(int), up, out
                )
                tails[varying[index]] = out
            return tails

        centers = np.where(variances, means, means.round())
        return compute_log_tail_from_outer(compute_outer, count, centers, upper)

    def _compute_cells(self, classes: Array | RowCells) -> RowCells:
        """Return the cells of a tile: of fitted classes, of new ones, or the cache."""
        if isinstance(classes, RowCells):
            return classes
        if self.new_mask and classes[0] >= self.n_classes:
            rows = classes - self.n_classes
            to_groups = encode_one_hot(self.column_group, len(self.coupling))
            n_allowed = self.new_mask.take(rows).to_csr() @ to_groups
            degrees = self.new_degrees[rows]
        elif self.weights is None:
            cells, degrees = self.mask.take(classes).to_csr(), self.degrees[classes]
            n_allowed = cells.multiply(np.bincount(self.column_group)).tocsr()
        else:
            return self.weights.compute_cells(classes)
        return compute_new_row_cells(
            n_allowed.sorted_indices(),
            degrees,
            self.column_logits,
            self.null_model != "sdsm",
        )

    def _split_into_tiles(
        self, classes: Array
    ) -> tuple[Array, Array, list[Array] | list[RowCells]]:
        """Return the tile of each element, its row there, and the classes of each tile.

        A *tile* is a set of classes whose cells fit in memory together.
        """
        if self.cached_cells and classes.max() < self.n_classes:
            return np.zeros(len(classes), np.int64), classes, [self.cached_cells]
        distinct, inverse = np.unique(classes, return_inverse=True)
        masks = filter(None, (self.mask, self.new_mask))
        sizes = np.concatenate([mask.count_per_row() for mask in masks])
        blocks = split_by_cost(compute_offsets(sizes[distinct]), CELLS_PER_BLOCK)
        first_new = np.searchsorted(distinct, self.n_classes) % len(distinct)
        starts = np.union1d([block.start for block in blocks], first_new)
        tile = np.searchsorted(starts, inverse, "right") - 1
        return tile, inverse - starts[tile], np.split(distinct, starts[1:])

    def _iterate_batches(
        self, a: Array, b: Array, cost: int
    ) -> Iterator[tuple[Array, MaskedPairs]]:
        """Yield the indices of some pairs of classes, and those pairs for a kernel."""
        if not len(a):
            return
        # A kernel reads all of row b for every pair, so b gets the smaller degree. A
        # new row is always row a.
        n = self.n_classes
        rank = np.append(
            self.degrees * np.int64(n) + np.arange(n), self.new_degrees + 2**62
        )
        swap = rank[a] < rank[b]
        a, b = np.where(swap, b, a), np.where(swap, a, b)
        tile_a, rows_a, tiles_a = self._split_into_tiles(a)
        tile_b, rows_b, tiles_b = self._split_into_tiles(b)
        tile_pair = tile_a * len(tiles_b) + tile_b
        order = np.lexsort((a.astype(np.min_scalar_type(len(rank))), tile_pair))
        columns = self.has_one_link, self.has_one_gap, self.coupling
        exact, loaded_tile = (self.null_model != "sdsm", self.null_model == "fdsm"), -1
        for index in np.split(order, np.flatnonzero(np.diff(tile_pair[order])) + 1):
            if tile_a[index[0]] != loaded_tile:
                left = self._compute_cells(tiles_a[loaded_tile := tile_a[index[0]]])
            right = self._compute_cells(tiles_b[tile_b[index[0]]])
            pair_cost = cost * (16 + 4 * len(right.groups) // len(right.log_weights))
            for block in split_rows(len(index), 1 + _CELLS_PER_CALL // pair_cost):
                raise_if_cancelled()
                rows = (
                    rows_a[index[block]].astype(int),
                    rows_b[index[block]].astype(int),
                )
                yield index[block], MaskedPairs(left, right, *rows, *columns, *exact)


def _compute_column_logits(
    pooled: PooledCells, weights: MaskedWeights, columns: FreeColumns
) -> Array:
    """Return the log odds with which each group draws a row, on a common scale.

    Weights are comparable only within a component. Each component is therefore shifted
    to agree on average with the fraction of the allowed cells that are links.
    """
    blocks, sizes = columns.mask.iterate_blocks(), pooled.group_sizes
    n_allowed = np.concatenate([cells @ pooled.class_sizes for _, cells in blocks])
    observed = logit((pooled.group_degrees + 0.5) / (n_allowed + 1))
    fitted, component = weights.tilts + weights.row_tilts, pooled.group_component
    shift = np.bincount(component, sizes * (observed - fitted))[component]
    return fitted + shift / np.bincount(component, sizes)[component]
