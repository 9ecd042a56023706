"""Under a mask: the equivalent rows and columns, and the cells that can vary."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from skbip._kernels import (
    build_indicator,
    count_per_column,
    count_per_row,
    expand_row_indices,
    filter_entries,
)
from skbip._runtime import Array, check_memory
from skbip.null_models._constrained.masks import Mask

# A pass over so many cells takes minutes, and a fit needs dozens of passes.
_MAX_CELLS = 10**9
_BYTES_PER_GROUP = 1500


def factorize_rows(*keys: Array) -> tuple[Array, Array]:
    """Return the first row with each combination of keys, and each row's code."""
    order = np.lexsort(keys[::-1])
    is_first = np.arange(len(order)) == 0
    for key in keys:
        is_first[1:] |= key[order[1:]] != key[order[:-1]]
    codes = np.empty(len(order), np.int64)
    codes[order] = is_first.cumsum() - 1
    return order[is_first], codes


@dataclass(frozen=True, eq=False)
class PooledCells:
    """A masked matrix by *classes* of rows and *groups* of columns.

    The members of each have the same degree and the same allowed cells. An allowed cell
    is *free*, and can vary, if its class and its group are in the same component.
    """

    row_class: Array
    column_group: Array
    class_sizes: Array
    group_sizes: Array
    class_degrees: Array
    group_degrees: Array
    mask: Mask  # (n_classes, n_groups)
    class_component: Array
    group_component: Array
    forced: sp.csr_array  # (n_classes, n_groups): the links of every matrix

    @classmethod
    def from_links(cls, links: sp.csr_array, mask: Mask) -> Self:
        row_degrees, column_degrees = count_per_row(links), count_per_column(links)
        rows, row_class = factorize_rows(row_degrees, mask.hash_rows())
        columns, group = factorize_rows(column_degrees, mask.transpose().hash_rows())
        mask = mask.take(rows, columns)
        _check_size(mask)
        sizes = np.bincount(row_class), np.bincount(group)
        cells = row_class[expand_row_indices(links)], group[links.indices]
        n_links = sp.coo_array((np.ones(links.nnz), cells), mask.shape).tocsr()
        n_cells = sizes[0][expand_row_indices(n_links)] * sizes[1][n_links.indices]
        full = filter_entries(n_links, n_links.data == n_cells).astype(bool)
        components = np.split(_find_components(n_links, full, mask), [len(rows)])
        ends = components[0][expand_row_indices(full)], components[1][full.indices]
        forced = filter_entries(full, ends[0] != ends[1])
        degrees = row_degrees[rows], column_degrees[columns]
        return cls(
            row_class,
            group,
            *sizes,
            *degrees,
            mask,
            components[0],
            components[1],
            forced,
        )


def _check_size(mask: Mask) -> None:
    hint = (
        "Rows or columns with the same degree and the same allowed cells count once, "
        "so use coarser windows, drop rare rows, or use strata."
    )
    if (n_cells := int(mask.count_per_row().sum())) > _MAX_CELLS:
        raise ValueError(
            f"allowed is too large to solve: it has {n_cells:,} distinct cells, and "
            f"the limit is {_MAX_CELLS:,}. {hint}"
        )
    check_memory(_BYTES_PER_GROUP * mask.shape[1], "Solving this mask", hint)


def _find_components(linked: sp.csr_array, full: sp.csr_array, mask: Mask) -> Array:
    """Return the strong component of each class, and then of each group.

    A link is an edge to its column, and an allowed cell without a link (a *gap*) is an
    edge to its row. Links and gaps can be exchanged only along cycles. The gaps are
    read in blocks, after each of which the components are contracted.
    """
    n_rows, n_nodes = mask.shape[0], sum(mask.shape)
    component = np.arange(n_nodes)
    sources, targets = expand_row_indices(linked), n_rows + linked.indices
    for rows, cells in mask.iterate_blocks():
        gaps = cells > full[rows]
        gap_sources = component[n_rows + gaps.indices]
        gap_targets = component[rows.start + expand_row_indices(gaps)]
        sources = np.append(
            sources, gap_sources[is_between := gap_sources != gap_targets]
        )
        targets = np.append(targets, gap_targets[is_between])
        graph = build_indicator(sources, targets, (n_nodes, n_nodes))
        merged = connected_components(graph, connection="strong")[1]
        component = merged[component]
        sources, targets = merged[expand_row_indices(graph)], merged[graph.indices]
        sources, targets = sources[sources != targets], targets[sources != targets]
    return component
