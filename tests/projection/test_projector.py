import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils.estimator_checks import parametrize_with_checks

from skbip import LeverageProjector
from skbip.datasets import load_southern_women, make_bipartite

SOLVERS = [
    {"solver": "auto"},
    {"solver": "analytic"},
    {"solver": "curveball", "n_resamples": 50},
    {"solver": "swap", "n_resamples": 50},
    {"null_model": "sdsm"},
]


@pytest.fixture(scope="module")
def X():
    return make_bipartite(120, 90, 2000, random_state=0).data


def assert_identical(a, b):
    assert a.shape == b.shape
    assert (a != b).nnz == 0


@pytest.mark.filterwarnings("ignore:.*only padding")
@parametrize_with_checks(
    [
        LeverageProjector(),
        LeverageProjector(mode="distance"),
        LeverageProjector(3, alpha=0.3, statistic="significance", symmetrize="union"),
    ]
)
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("params", SOLVERS)
@pytest.mark.parametrize(
    "X",
    [
        [[1, 0, 1]],
        [[1, 1], [1, 0]],
        np.ones((4, 3)),
        np.zeros((3, 2)),
        [[1, 1, 1], [1, 1, 0], [1, 0, 0]],
        [[1, 0, 0], [0, 1, 1]],
    ],
)
def test_fit_with_constant_counts_gives_no_edges(X, params):
    if "null_model" in params and np.shape(X) == (2, 3):
        return  # the SDSM does let these vary
    projector = LeverageProjector(min_count=0, alternative="two-sided", **params)
    assert projector.fit(X).graph_.nnz == 0
    pairs = projector.pair_statistics(*np.triu_indices(len(X), 1))
    assert np.all((pairs.leverage == 0) & (pairs.zscore == 0) & (pairs.pvalue == 1))
    assert projector.set_params(alpha=0.05).fit_transform(X).diagonal().max() < 2


@pytest.mark.parametrize("params", SOLVERS)
def test_pair_statistics_with_added_forced_cells_are_unchanged(params):
    inner = load_southern_women().data.toarray()
    free = np.eye(2, 3, dtype=int)
    blocked = np.block([[inner, np.zeros((18, 3))], [np.ones((2, 14)), free]])
    padded = np.pad(np.pad(inner, (0, 1), constant_values=1), (0, 1))
    i, j = np.triu_indices(18, 1)

    def pairs(X):
        return LeverageProjector(random_state=0, **params).fit(X).pair_statistics(i, j)

    for name in "leverage", "std", "pvalue":
        assert_allclose(pairs(padded)[name], pairs(inner)[name], atol=1e-9)
    sampled = params.get("solver") in ("auto", "curveball", "swap")
    assert_allclose(
        pairs(blocked).leverage, pairs(inner).leverage, atol=0.5 if sampled else 1e-9
    )


def reverse_indices(X):
    order = np.lexsort((-X.indices, X.tocoo().row))
    return sp.csr_matrix((X.data[order], X.indices[order], X.indptr), X.shape)


def duplicate_entries(X):
    row, col = np.tile(X.nonzero(), 2)
    return sp.coo_array((np.full(len(row), 128, np.uint8), (row, col)), X.shape)


def store_zeros(X):
    full = sp.csr_array(np.ones(X.shape))
    full.data = X.toarray().ravel()
    return full


def make_readonly(X):
    X = X.copy()
    for array in X.data, X.indices, X.indptr:
        array.flags.writeable = False
    return X


@pytest.mark.parametrize(
    "convert",
    [
        reverse_indices,
        duplicate_entries,
        store_zeros,
        make_readonly,
        sp.csc_matrix,
        sp.lil_array,
        lambda X: reverse_indices(X.T.tocsr()).T,
        lambda X: sp.csr_array(
            (X.data, np.int64(X.indices), np.int64(X.indptr)), X.shape
        ),
        lambda X: X.astype(bool),
        lambda X: (3 * X).astype(np.int8).toarray(),
        lambda X: (0.01 * X).toarray().tolist(),
    ],
)
def test_fit_with_any_container_gives_same_graph_and_keeps_input(X, convert):
    input_matrix, original = convert(X), convert(X)
    projector = LeverageProjector()
    assert_identical(
        projector.fit_transform(input_matrix), LeverageProjector().fit_transform(X)
    )
    assert_identical(projector.transform(input_matrix), projector.transform(X))
    for name in "data", "indices", "indptr", "row", "col":
        if sp.issparse(input_matrix) and hasattr(input_matrix, name):
            assert_array_equal(getattr(input_matrix, name), getattr(original, name))


def test_fit_copies_input(X):
    links = X.astype(bool)
    projector = LeverageProjector().fit(links)
    before = projector.pair_statistics(0, np.arange(120)).count
    links.indices[:] = 0
    assert_array_equal(projector.pair_statistics(0, np.arange(120)).count, before)


@pytest.mark.parametrize("dtype", [bool, np.uint8])
def test_fit_with_degrees_above_uint16_counts_exactly(dtype):
    X = np.kron(np.eye(2), np.ones((20, 70_000))).astype(dtype)
    projector = LeverageProjector(1).fit(X)
    assert projector.pair_statistics(0, 1).count == 70_000
    assert projector.graph_[0, 1] == pytest.approx(70_000 * 20 / 39)


@pytest.mark.parametrize("value", [-1, np.nan, np.inf])
@pytest.mark.parametrize("container", [np.array, sp.csr_array])
def test_fit_with_invalid_entry_raises_value_error(value, container):
    with pytest.raises(ValueError, match=r"Negative|NaN|infinity"):
        LeverageProjector().fit(container(np.array([[1, value], [0, 1.0]])))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"plant": ["a", "b"], "bee": [1, 0]}, r"\['plant'\].*set_index.*to_matrix"),
        ({"fly": [1, np.nan], "bee": [1, 0]}, r"fillna\(0\)"),
        ({}, "separator"),
    ],
)
def test_fit_with_invalid_dataframe_names_remedy(columns, message):
    with pytest.raises(ValueError, match=message):
        LeverageProjector().fit(pd.DataFrame(columns, index=[0, 1]))


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
@pytest.mark.parametrize("index", [-1, 10**6])
def test_fit_with_index_out_of_range_raises_value_error(X, layout, index):
    corrupt = X.asformat(layout, copy=True)
    (corrupt.col if layout == "coo" else corrupt.indices)[5] = index
    with pytest.raises(ValueError, match="out of range"):
        LeverageProjector().fit(corrupt)


@pytest.mark.parametrize(
    "params",
    [
        {"n_neighbors": 0},
        {"statistic": "cosine"},
        {"alpha": 0},
        {"alpha": float("nan")},
        {"min_leverage": -1},
        {"burn_in": -1},
        {"symmetrize": True},
        {"alternative": "less", "mode": "distance"},
    ],
)
def test_fit_with_invalid_parameter_names_it(X, params):
    with pytest.raises(ValueError, match=next(iter(params))):
        LeverageProjector(**params).fit(X)


@pytest.mark.parametrize("positions", [[-1], [120], [0.5], ["a"]])
def test_pair_statistics_with_invalid_row_raises_value_error(X, positions):
    with pytest.raises(ValueError, match="cols"):
        LeverageProjector().fit(X).pair_statistics([0], positions)


@pytest.mark.parametrize("backend", ["threading", "loky", "multiprocessing"])
@pytest.mark.filterwarnings("ignore:.*fork")
def test_fit_with_seed_is_identical_on_every_backend(X, backend):
    projector = LeverageProjector(solver="curveball", n_resamples=40, random_state=7)
    serial = projector.fit(X).graph_
    with parallel_config(backend=backend, n_jobs=2):
        assert_identical(projector.fit(X).graph_, serial)
    assert (projector.set_params(random_state=8).fit(X).graph_ != serial).nnz


@pytest.mark.parametrize("make", [np.random.RandomState, np.random.default_rng])
def test_fit_with_equal_generators_gives_same_graph(X, make):
    first, second = (
        LeverageProjector(solver="swap", n_resamples=8, random_state=make(0))
        .fit(X)
        .graph_
        for _ in range(2)
    )
    assert_identical(first, second)


def test_fit_transform_returns_graph_with_self_edges(X):
    projector = LeverageProjector(5)
    result, rows = projector.fit_transform(X), np.arange(120)
    self_pairs = projector.pair_statistics(rows, rows)
    assert_allclose(result.diagonal(), self_pairs.leverage * (self_pairs.count >= 1))
    assert_identical(result - sp.diags_array(result.diagonal()), projector.graph_)
    assert not projector.graph_.diagonal().any()
    assert len(projector.get_feature_names_out()) == 120


def test_fit_transform_in_distance_mode_sorts_and_pads_with_next_best():
    X = make_bipartite(120, 90, 2000, row_skew=0.5, random_state=0).data
    strict = LeverageProjector(6, mode="distance", min_leverage=3)
    with pytest.warns(UserWarning, match=r"\d+ of 120 rows have no edge"):
        result = strict.fit_transform(X)
    distances, neighbours = result.data.reshape(120, 7), result.indices.reshape(120, 7)
    assert np.all(np.diff(distances) >= 0)
    assert not distances[:, 0].any()
    assert_array_equal(
        np.sum(distances[:, 1:] < 1, axis=1), np.diff(strict.graph_.indptr)
    )

    rows = np.arange(120)
    leverage = strict.pair_statistics(rows[:, None], rows).leverage
    leverage[rows, neighbours[:, 0]] = np.inf
    selected = np.take_along_axis(leverage, neighbours, axis=1)
    assert_allclose(selected, -np.sort(-leverage)[:, :7])
    assert_allclose(distances[distances < 1], 1 / (1 + selected[distances < 1]))


def test_transform_of_new_row_uses_null_mean_of_its_degree(X):
    projector = LeverageProjector(None, min_count=1).fit(X)
    query = np.roll(X[[4]].toarray(), 1)
    expected = projector.pair_statistics(4, np.arange(120)).expected
    assert_allclose(
        projector.transform(query).toarray()[0],
        (X @ query[0] - expected).clip(0),
        atol=1e-9,
    )


@pytest.mark.parametrize(
    ("statistic", "has_edges"),
    [("leverage", True), ("significance", True), ("zscore", False), ("lift", False)],
)
def test_fit_with_single_link_rows_applies_default_min_count(statistic, has_edges):
    X = np.eye(20)[np.arange(100) % 20]
    graph = LeverageProjector(statistic=statistic, solver="analytic").fit(X).graph_
    assert_array_equal(np.diff(graph.indptr), 4 * has_edges)


@pytest.mark.filterwarnings("error::UserWarning")
def test_fit_with_nearly_all_cells_positive_recommends_correlation():
    values = np.random.default_rng(0).random((40, 30))
    LeverageProjector().fit(values * (values > 0.15))
    with pytest.warns(UserWarning, match="CorrelationProjector"):
        LeverageProjector().fit(values * (values > 0.05))
