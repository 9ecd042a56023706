import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skbip.datasets import make_bipartite
from skbip.datasets._synthetic import _UNFILLED, _draw_columns


@given(
    st.integers(3, 20),
    st.integers(3, 20),
    st.floats(0, 1),
    st.integers(1, 3),
    st.floats(0, 4),
)
def test_make_bipartite_any_shape_has_exactly_n_links(
    n_rows, n_columns, density, n_groups, skew
):
    n_links = round(density * n_rows * n_columns)
    X = make_bipartite(
        n_rows,
        n_columns,
        n_links,
        n_groups=n_groups,
        row_skew=skew,
        column_skew=skew,
        random_state=0,
    ).data
    X.check_format()
    assert X.shape == (n_rows, n_columns)
    assert np.count_nonzero(X.toarray()) == X.sum() == n_links


@pytest.mark.parametrize("max_popularity", [0.3, 0.5])
def test_make_bipartite_degrees_are_skewed_and_positive(max_popularity):
    X = make_bipartite(
        3000, 2000, 200_000, max_popularity=max_popularity, random_state=0
    ).data
    for degrees in X.sum(axis=0), X.sum(axis=1):
        assert degrees.min() >= 1
        assert degrees.max() > 10 * np.median(degrees)
    assert X.sum(axis=0).max() / 3000 == pytest.approx(max_popularity, abs=0.06)
    assert X.indices.dtype == X.indptr.dtype == np.int32


def test_make_bipartite_without_mixing_groups_share_only_bridges():
    dataset = make_bipartite(400, 200, mixing=0, bridge_fraction=0.1, random_state=0)
    rows, columns = dataset.data.nonzero()
    assert dataset.labels[columns, dataset.row_groups[rows]].all()
    crossing = columns[dataset.row_groups[rows] != dataset.column_groups[columns]]
    assert len(set(crossing)) > 10
    assert set(crossing) <= set(dataset.bridges)
    assert np.array_equal(
        np.flatnonzero(dataset.labels.sum(axis=1) == 2), dataset.bridges
    )


def test_make_bipartite_ratings_are_higher_within_group():
    dataset = make_bipartite(ratings=True, dtype=np.float32, random_state=0)
    links = dataset.data.tocoo()
    is_in_group = dataset.labels[links.col, dataset.row_groups[links.row]]
    assert set(links.data) == {1, 2, 3, 4, 5}
    assert links.dtype == np.float32
    assert links.data[is_in_group].mean() > links.data[~is_in_group].mean() + 0.5


def test_make_bipartite_same_seed_gives_same_result():
    first, repeated, other = (
        make_bipartite(random_state=seed).data for seed in (0, 0, 1)
    )
    assert (first != repeated).nnz == 0 < (first != other).nnz


def test_make_bipartite_infeasible_parameters_raise():
    with pytest.raises(ValueError, match="more than the 100 cells"):
        make_bipartite(10, 10, 101)
    with pytest.raises(ValueError, match="Lower n_groups"):
        make_bipartite(3, 10)
    with pytest.raises(MemoryError, match="fewer links"):
        make_bipartite(10**8, 10**8, 10**14)


def test_draw_columns_after_rejections_follows_weights():
    # Column 0 absorbs nearly all draws, so the second column comes from the keys.
    weights, n_rows = np.array([1 - 4e-9, 3e-9, 1e-9]), 2000
    indices = np.full(2 * n_rows, _UNFILLED, np.int32)
    _draw_columns(
        np.arange(n_rows),
        weights,
        np.cumsum(weights),
        np.zeros(3, np.int64),
        np.full(3, -1),
        2 * np.arange(n_rows + 1),
        indices,
        np.random.default_rng(0),
    )
    assert np.bincount(indices) / n_rows == pytest.approx([1, 0.75, 0.25], abs=0.04)
