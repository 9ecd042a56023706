"""What the searches of both projectors share: tasks, buffers and memory checks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from skbip._kernels import (
    assemble_row_blocks,
    downcast_indices,
    expand_row_indices,
    filter_entries,
    unpack_csr,
)
from skbip._runtime import (
    Array,
    check_memory,
    compute_block_size,
    count_workers,
    map_tasks,
    raise_if_cancelled,
)
from skbip.projection._search.selection import EdgeBuffer, TopK, truncate_rows

#: The fixed cost of a query. The unit of cost is one posting, under a nanosecond.
QUERY_COST = 1000
_MIN_TASK_COST, _MAX_TASK_COST, _TASKS_PER_WORKER = 2**20, 2**27, 4
_EDGES_PER_CHUNK = 2**19
_PEAK_BYTES_PER_EDGE, _MAX_UNCHECKED_BYTES = 40, 2**27
_N_SAMPLED_ROWS = 100


class ParallelOptions(NamedTuple):
    n_jobs: int | None = None
    verbose: int = 0


class EdgeLists(NamedTuple):
    """The edges of some query rows."""

    rows: Array
    edges: sp.csr_array  # (len(rows), n_fitted)
    cutoffs: Array  # as in `EdgeBuffer`


@dataclass(frozen=True, eq=False, kw_only=True)
class Search(ABC):
    """One pass of the `rows` of `matrix` over all fitted rows."""

    matrix: sp.csr_array
    rows: Array
    n_fitted: int
    n_neighbors: int | None
    keep_ties: bool
    parallel: ParallelOptions
    is_fitted: bool = True  # `matrix` is the fitted one, so rows skip themselves
    # An edge is also kept if it reaches the cut-off of its target's list.
    target_cutoffs: Array | None = None

    @abstractmethod
    def iter_top_lists(self, rows: Array) -> Iterator[EdgeLists]:
        """Yield the `n_neighbors` strongest edges of `rows`, in chunks."""

    @abstractmethod
    def estimate_costs(self, rows: Array) -> Array:
        """Return the approximate cost of each row."""

    def sort_rows(self) -> Array:
        """Return `rows` in the order in which they are fastest to process."""
        return self.rows

    def remove_filters(self) -> Self:
        """Return the search for the next-best rows, which pad a list of distances."""
        return self

    @property
    def has_symmetric_weights(self) -> bool:
        """Whether both ends of a pair compute bit-identical weights."""
        return True

    def iter_lists(self, rows: Array) -> Iterator[EdgeLists]:
        """Yield the edges of `rows`. Each chunk overwrites the previous one."""
        if self.target_cutoffs is None:
            return self.iter_top_lists(rows)
        return map(self.truncate, replace(self, n_neighbors=None).iter_top_lists(rows))

    def collect_lists(self) -> EdgeLists:
        """Return the edges of every row of `matrix`. Those outside `rows` have none."""
        self.check_graph_memory()
        shape = self.matrix.shape[0], self.n_fitted
        cutoffs, blocks = np.zeros(shape[0]), []
        for chunks in self.map_blocks(_copy_lists, "Projecting"):
            for chunk in chunks:
                cutoffs[chunk.rows] = chunk.cutoffs
                blocks.append((chunk.rows, chunk.edges))
        graph = assemble_row_blocks(blocks, shape)
        return EdgeLists(np.arange(shape[0]), graph, cutoffs)

    def map_blocks[Result](
        self, function: Callable[..., Result], description: str, *shared: Any
    ) -> Iterator[Result]:
        """Yield `function(block, self, *shared)` for blocks that partition `rows`."""
        options: Any = {"description": description, **self.parallel._asdict()}
        return map_tasks(function, self._split_rows(), self, *shared, **options)

    def check_graph_memory(self, max_edges: float = np.inf) -> None:
        """Raise `MemoryError` if a sample of the rows predicts too many edges."""
        max_length = self.n_fitted if self.keep_ties else self.k or self.n_fitted
        max_edges = min(max_edges, len(self.rows) * max_length)
        if max_edges * _PEAK_BYTES_PER_EDGE <= _MAX_UNCHECKED_BYTES:
            return
        step = -(-len(self.rows) // _N_SAMPLED_ROWS)
        rows = self.sort_rows()[step // 2 :: step]
        sample = replace(self, rows=rows, parallel=self.parallel._replace(verbose=0))
        mean_length = sum(sample.map_blocks(_count_edges, "Sizing")) / len(rows)
        n_edges = min(max_edges, mean_length * len(self.rows))
        check_memory(
            n_edges * _PEAK_BYTES_PER_EDGE,
            f"A graph of about {n_edges:,.0f} edges",
            "Lower n_neighbors or n_edges, or drop symmetrize, which keeps all ties.",
        )

    @property
    def k(self) -> int:
        """`n_neighbors` in the form of `TopK.k`."""
        return int(min(self.n_neighbors or 0, self.n_fitted))

    def get_degrees(self, rows: Array) -> Array:
        indptr = self.matrix.indptr
        return np.subtract(indptr[rows + 1], indptr[rows], dtype=np.int64)

    def iter_chunks(
        self, rows: Array, fill: Callable[[slice, TopK, EdgeBuffer], int]
    ) -> Iterator[EdgeLists]:
        """Call a kernel until `rows` are done.

        `fill` receives a slice of `rows`, and returns how many of them it processed.
        """
        chunk_size = min(_EDGES_PER_CHUNK, len(rows) * (self.k or self.n_fitted) + 1)
        capacity = self.n_fitted + compute_block_size(48, chunk_size)
        entries = np.empty(capacity, np.int32), np.empty(capacity)
        top_k, start = TopK.allocate(self.k, self.keep_ties), 0
        while n_remaining := len(rows) - start:
            raise_if_cancelled()
            indptr = np.zeros(n_remaining + 1, np.int32)
            out = EdgeBuffer(indptr, *entries, np.zeros(n_remaining))
            stop = start + fill(slice(start, None), top_k, out)
            yield self._read_buffer(rows[start:stop], out)
            start = stop

    def truncate(self, lists: EdgeLists) -> EdgeLists:
        """Apply `n_neighbors` and `target_cutoffs` to complete lists."""
        if self.n_neighbors is None:
            return lists
        edges, n_rows = downcast_indices(lists.edges), len(lists.rows)
        entries = np.empty(edges.nnz, np.int32), np.empty(edges.nnz)
        out = EdgeBuffer(np.zeros(n_rows + 1, np.int32), *entries, np.zeros(n_rows))
        truncate_rows(unpack_csr(edges), TopK.allocate(self.k, self.keep_ties), out)
        if self.target_cutoffs is None:
            return self._read_buffer(lists.rows, out)
        cutoffs = np.minimum(
            out.cutoffs[expand_row_indices(edges)], self.target_cutoffs[edges.indices]
        )
        edges = filter_entries(edges, np.abs(edges.data) >= cutoffs)
        return EdgeLists(lists.rows, edges, out.cutoffs)

    def _read_buffer(self, rows: Array, out: EdgeBuffer) -> EdgeLists:
        indptr = out.indptr[: len(rows) + 1]
        arrays = out.weights[: indptr[-1]], out.targets[: indptr[-1]], indptr
        edges = sp.csr_array(arrays, (len(rows), self.n_fitted))
        return EdgeLists(rows, edges, out.cutoffs[: len(rows)])

    def _split_rows(self) -> list[Array]:
        """Split `rows` by cost. Rows are independent, so this changes no result."""
        if len(self.rows) <= 1:
            return [self.rows] * len(self.rows)
        rows = self.sort_rows()
        costs = np.cumsum(self.estimate_costs(rows))
        n_tasks = np.ceil(costs[-1] / compute_block_size(2, _MAX_TASK_COST))
        max_tasks = costs[-1] // _MIN_TASK_COST
        n_tasks = max(n_tasks, int(np.sqrt(max_tasks)))
        if (n_workers := count_workers(self.parallel.n_jobs)) > 1:
            n_tasks = max(n_tasks, min(_TASKS_PER_WORKER * n_workers, max_tasks))
        # Tasks shrink towards the end, so that all workers finish together.
        n_remaining = (n_tasks * np.sqrt(1 - costs / costs[-1])).astype(np.int64)
        return np.split(rows, np.flatnonzero(np.diff(n_remaining)) + 1)


def _copy_lists(rows: Array, search: Search) -> list[EdgeLists]:
    chunks = search.iter_lists(rows)
    return [chunk._replace(edges=chunk.edges.sorted_indices()) for chunk in chunks]


def _count_edges(rows: Array, search: Search) -> int:
    return sum(chunk.edges.nnz for chunk in search.iter_lists(rows))
