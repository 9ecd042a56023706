"""Compiled and vectorized building blocks on plain arrays."""

from skbip._kernels.bitsets import (
    N_PADDING_OFFSETS,
    N_PLANES,
    WORD_BITS,
    WORDS_PER_LINE,
    select_set_bit,
    sum_bitsets,
)
from skbip._kernels.hashing import factorize_integers, hash_rows
from skbip._kernels.intrinsics import (
    count_trailing_zeros,
    maximum,
    minimum,
    popcount,
    prefetch,
)
from skbip._kernels.random import GOLDEN_GAMMA, draw_below, mix_bits
from skbip._kernels.scatter import (
    ENTRIES_PER_CALL,
    convert_to_csr,
    find_column_range,
    scatter_in_threads,
)
from skbip._kernels.simd import load_vector, pack_mask, store_vector
from skbip._kernels.sparse import (
    MAX_INT32,
    as_int32_arrays,
    assemble_row_blocks,
    build_indicator,
    compute_offsets,
    count_per_column,
    count_per_row,
    downcast_indices,
    encode_one_hot,
    enumerate_runs,
    expand_row_indices,
    factorize_counts,
    filter_entries,
    find_run_offsets,
    take_rows,
    transpose_csr,
)
from skbip._kernels.sparse_product import (
    TASK_COST,
    CsrArrays,
    allocate_aligned,
    allocate_aligned_zeros,
    compute_product_cost,
    multiply_dense,
    multiply_to_dense,
    replace_data,
    scale_matrix,
    search_row,
    split_by_cost,
    to_dense_columns,
    unpack_csr,
)
from skbip._kernels.top_k import push_to_heap, select_top_k, sort_heap
