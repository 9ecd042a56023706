"""A Markov chain over the matrices that have the margins of one matrix."""

import numpy as np
import scipy.sparse as sp

from skbip._runtime import Array, raise_if_cancelled, split_rows
from skbip.null_models._mcmc.curveball import trade_bitsets, trade_lists, unpack_bitsets
from skbip.null_models._mcmc.free_links import FreeLinks, MaskArrays
from skbip.null_models._mcmc.masked_moves import run_masked_rounds
from skbip.null_models._mcmc.sample_counts import count_shared, count_shared_bits
from skbip.null_models._mcmc.swap import swap_links

SAMPLERS = ("curveball", "swap")
# Limits on the work of one kernel call, during which Ctrl-C is not handled.
_MOVES_PER_CALL, _MASKED_MOVES_PER_CALL, _WORDS_PER_CALL = 2**22, 2**18, 2**28


class Chain:
    """The state of one chain. It copies its arrays, which a worker may get read-only.

    `use_bitsets` selects the row layout. By default, the density does.

    Attributes
    ----------
    indptr, indices : int32 arrays of shape (n_rows + 1,) and (n_links,)
        The free links as CSR with unsorted rows.
    bitsets : uint64 array of shape (n_rows, n_words)
        The same links as bits, or no rows. Bitset trades update only this array.
    block_offsets : int64 array of shape (n_blocks + 1,)
        The first row of each block. Links move only within their block.
    link_rows : int32 array of shape (n_links,)
        For swaps, the row of each link.
    block_ranges : int32 array of shape (n_rows, 2)
        For swaps, the start and stop in `indices` of each row's block.
    rng : uint64 array of shape (1,)
        The counter of a SplitMix64 generator.
    """

    def __init__(
        self,
        free: FreeLinks,
        solver: str,
        seed: np.random.SeedSequence,
        use_bitsets: bool | None = None,
    ) -> None:
        self.use_swaps, self.shape = solver == "swap", free.matrix.shape
        self.indptr, self.indices = (
            free.matrix.indptr.copy(),
            free.matrix.indices.copy(),
        )
        self.block_offsets = free.block_offsets.copy()
        self.mask = free.mask and MaskArrays(*map(np.array, free.mask))
        self.rng = seed.generate_state(1, np.uint64)
        n_rows, n_words = self.shape[0], -(-self.shape[1] // 64)
        if use_bitsets is None:  # a trade reads whole bitsets, a swap only four words
            max_words = len(self.indices) * (8 if self.use_swaps else 1)
            use_bitsets = not self.mask and n_rows * n_words <= max_words
        self.bitsets = np.zeros((n_rows if use_bitsets else 0, n_words), np.uint64)
        if use_bitsets:
            words, bits = np.divmod(self.indices.astype(np.uint64), 64)
            np.add.at(self.bitsets, (free.link_rows, words), 1 << bits)
        if self.use_swaps:
            self.link_rows, ends = (
                free.link_rows.copy(),
                self.indptr[free.block_offsets],
            )
            ranges = np.column_stack([ends[:-1], ends[1:]])
            self.block_ranges = ranges.repeat(np.diff(free.block_offsets), axis=0)

    def advance(self, n_rounds: int) -> None:
        """Run rounds. A round is one global trade, or one attempted swap per link."""
        if not (n_links := len(self.indices)):
            return
        if self.use_swaps and not self.mask:
            n_steps, steps_per_call = n_rounds * n_links, _MOVES_PER_CALL
        else:
            max_moves = _MASKED_MOVES_PER_CALL if self.mask else _MOVES_PER_CALL
            n_steps, steps_per_call = n_rounds, max(1, max_moves // n_links)
        links, blocks = (self.indptr, self.indices), self.block_offsets
        for start in range(0, n_steps, steps_per_call):
            raise_if_cancelled()
            steps = min(steps_per_call, n_steps - start), self.rng
            if self.mask:
                run_masked_rounds(*links, self.mask, self.use_swaps, blocks, *steps)
            elif self.use_swaps:
                swap_links(
                    *links, self.bitsets, self.link_rows, self.block_ranges, *steps
                )
            elif len(self.bitsets):
                trade_bitsets(self.bitsets, self.indptr, blocks, *steps)
            else:
                trade_lists(*links, self.shape[1], blocks, *steps)

    def get_matrix(self) -> sp.csr_array:
        """Return the current free links, as a view that the next round overwrites."""
        if len(self.bitsets) and not self.use_swaps:
            unpack_bitsets(self.bitsets, self.indices)
        data = np.ones(len(self.indices), np.int32)
        return sp.csr_array((data, self.indices, self.indptr), self.shape)

    def count_shared(self, rows_a: Array, rows_b: Array, out: Array) -> None:
        """Fill `out` with the current co-occurrence count of each pair of rows."""
        if not 0 < self.bitsets.size <= len(self.indices):
            count_shared(self.get_matrix(), rows_a, rows_b, out)
            return
        for pairs in split_rows(len(out), 1 + _WORDS_PER_CALL // self.bitsets.shape[1]):
            raise_if_cancelled()
            count_shared_bits(self.bitsets, rows_a[pairs], rows_b[pairs], out[pairs])
