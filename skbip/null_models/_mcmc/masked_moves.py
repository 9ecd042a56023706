"""The moves of a chain under a mask, on unsorted CSR rows.

Trades and swaps alone may not connect the states: a 3 x 3 permutation matrix with a
forbidden diagonal has two states and no swap. Cycle reversals reach every state.
"""

import numpy as np

from skbip._kernels import GOLDEN_GAMMA, draw_below
from skbip._runtime import Array, kernel, subkernel
from skbip.null_models._mcmc.free_links import MaskArrays

_ROWS_PER_CYCLE = 4  # affects the mixing rate only: any value keeps the chain uniform
_ALLOWED, _LINKED = 1, 2


@kernel
def run_masked_rounds(
    indptr: Array,
    indices: Array,
    mask: MaskArrays,
    use_swaps: bool,
    block_offsets: Array,
    n_rounds: int,
    rng: Array,
) -> None:
    """Run rounds in place. `Chain` documents the arrays.

    In a round, each row trades once, or with `use_swaps` attempts one swap for each of
    its links. Then some cycles are reversed. A partner is drawn through a column that
    both rows may have, so the draw does not depend on the state.
    """
    n_rows, n_columns = len(indptr) - 1, mask.block_offsets[-1]
    flags, tradable = np.zeros(n_columns, np.uint8), np.empty(n_columns + 1, np.int64)
    visit_steps = np.full(n_rows + n_columns, -1, np.int64)
    path, links = np.empty((n_rows + 1, 2), np.int64), (indptr, indices)
    for _ in range(n_rounds):
        for block in range(len(block_offsets) - 1):
            start, stop = block_offsets[block], block_offsets[block + 1]
            for a in range(start, stop):
                for _ in range(indptr[a + 1] - indptr[a] if use_swaps else 1):
                    column = _draw_allowed_column(mask, a, block, rng)
                    b = _draw_allowed_row(mask, column, start, stop, rng)
                    n_b = _list_tradable(links, mask, b, a, flags, tradable)
                    n_a = _list_tradable(links, mask, a, b, flags, tradable[n_b:])
                    if n_a and n_b:
                        _exchange_columns(indices, tradable, n_b, n_a, use_swaps, rng)
            for _ in range(2 + 2 * (stop - start) // _ROWS_PER_CYCLE):
                if _draw_integer(rng, 0, 2):  # skipping half keeps the chain aperiodic
                    _reverse_cycle(links, mask, start, stop, visit_steps, path, rng)


@subkernel(inline="always")
def _draw_integer(rng: Array, start: int, stop: int) -> int:
    rng[0] += GOLDEN_GAMMA
    return start + draw_below(rng[0], stop - start)


@subkernel(forceinline=True)
def _is_in_window(mask: MaskArrays, row: int, column: int) -> bool:
    starts_in_time = mask.row_spans[0, row] <= mask.column_spans[1, column]
    return starts_in_time & (mask.column_spans[0, column] <= mask.row_spans[1, row])


@subkernel
def _draw_allowed_column(mask: MaskArrays, row: int, block: int, rng: Array) -> int:
    """Draw uniformly from the allowed columns of `row`, which lies in `block`."""
    indptr = mask.row_indptr
    if len(indptr):
        return mask.columns[_draw_integer(rng, indptr[row], indptr[row + 1])]
    start, stop = mask.block_offsets[block], mask.block_offsets[block + 1]
    while True:
        column = _draw_integer(rng, start, stop)
        if _is_in_window(mask, row, column):
            return column


@subkernel
def _draw_allowed_row(
    mask: MaskArrays, column: int, start: int, stop: int, rng: Array
) -> int:
    """Draw uniformly from the allowed rows of `column`, in the block start:stop."""
    indptr = mask.column_indptr
    if len(indptr):
        return mask.rows[_draw_integer(rng, indptr[column], indptr[column + 1])]
    while True:
        row = _draw_integer(rng, start, stop)
        if _is_in_window(mask, row, column):
            return row


@subkernel
def _list_tradable(
    links: tuple[Array, Array],
    mask: MaskArrays,
    source: int,
    target: int,
    flags: Array,
    out: Array,
) -> int:
    """List the entries of row `source` whose column row `target` may have and lacks.

    Return their number. `flags` (uint8, n_columns) is zero before and after the call.
    """
    (indptr, indices), offsets, n_tradable = links, mask.row_indptr, 0
    has_cells, allowed = len(offsets) > 0, mask.columns
    if has_cells:
        allowed = allowed[offsets[target] : offsets[target + 1]]
    linked = indices[indptr[target] : indptr[target + 1]]
    for column in allowed:
        flags[np.uint32(column)] = _ALLOWED
    for column in linked:
        flags[np.uint32(column)] = _LINKED
    for entry in range(indptr[source], indptr[source + 1]):
        out[n_tradable], column = entry, np.uint32(indices[entry])
        if has_cells:
            n_tradable += flags[column] == _ALLOWED
        else:
            n_tradable += (flags[column] == 0) & _is_in_window(mask, target, column)
    for column in allowed if has_cells else linked:
        flags[np.uint32(column)] = 0
    return n_tradable


@subkernel
def _exchange_columns(
    indices: Array, entries: Array, n_b: int, n_a: int, swap_once: bool, rng: Array
) -> None:
    """Shuffle the columns of `n_b` and then `n_a` entries, or swap one of each part."""
    n_entries = n_b + n_a
    for last in range(n_entries - 1, n_entries - 2 if swap_once else n_b - 1, -1):
        i = entries[_draw_integer(rng, n_b, n_entries) if swap_once else last]
        j = entries[_draw_integer(rng, 0, n_b if swap_once else last + 1)]
        indices[i], indices[j] = indices[j], indices[i]


@subkernel
def _reverse_cycle(
    links: tuple[Array, Array],
    mask: MaskArrays,
    start: int,
    stop: int,
    visit_steps: Array,
    path: Array,
    rng: Array,
) -> None:
    """Walk along links to columns and along empty cells to rows; reverse the cycle.

    The walk starts at one of the rows start:stop. A reversal keeps the out-degree of
    every node, so its inverse is equally likely. `path[step]` is a row and the entry by
    which the walk left it. `visit_steps` has an element for each row, then for each
    column, and is -1 before and after the call.
    """
    (indptr, indices), n_steps = links, 0
    n_rows, row = len(indptr) - 1, _draw_integer(rng, start, stop)
    while True:
        entry = _draw_integer(rng, indptr[row], indptr[row + 1])
        path[n_steps, 0], path[n_steps, 1], column = row, entry, indices[entry]
        visit_steps[row] = n_steps
        n_steps += 1
        cycle_start = visit_steps[n_rows + column] + 1
        if cycle_start > 0:
            break
        visit_steps[n_rows + column], is_link = n_steps - 1, True
        while is_link:
            row, is_link = _draw_allowed_row(mask, column, start, stop, rng), False
            for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                is_link |= indices[entry] == column
        cycle_start = visit_steps[row]
        if cycle_start >= 0:
            break
    for step in range(n_steps):
        visit_steps[path[step, 0]] = visit_steps[n_rows + indices[path[step, 1]]] = -1
    # Each row of the cycle replaces its outgoing column with its incoming column.
    for step in range(cycle_start, n_steps):
        column, indices[path[step, 1]] = indices[path[step, 1]], column
