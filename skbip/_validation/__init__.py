"""Validation of parameters, matrices, ids and labels, once, at the public boundary."""

from skbip._validation.axis import Axis, NamedAxis
from skbip._validation.constraints import (
    read_allowed_cells,
    read_spans,
    read_strata,
    split_missing,
)
from skbip._validation.filters import (
    Filter,
    align_matrix,
    is_per_query,
    mark_known_cells,
    read_filter,
    read_per_query,
    read_sets,
)
from skbip._validation.ids import (
    UNKNOWN_INDEX,
    ByLabel,
    ByPosition,
    as_ids,
    as_objects,
    format_ids,
    get_column_names,
    get_index,
    is_collection,
    is_frame,
    is_missing,
    make_keys,
    materialize_iterator,
    read_ids,
)
from skbip._validation.matrices import (
    as_row,
    check_column_order,
    check_data,
    check_fit_matrix,
    check_matrix,
    check_query_matrix,
    convert_like,
)
from skbip._validation.parameters import (
    check_count,
    check_flag,
    check_option,
    check_real,
    draw_seed,
)
