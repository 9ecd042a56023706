import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skbip import LeverageProjector, edge_table, to_networkx
from skbip.datasets import load_southern_women, make_bipartite
from skbip.null_models import sample_fdsm

# R backbone 3.0.3, FDSM, upper tail, 80,297 trials.
WOMEN = {
    ("Katherina", "Sylvia"): 0.0085,
    ("Olivia", "Flora"): 0.0345,
    ("Evelyn", "Theresa"): 0.0357,
    ("Laura", "Brenda"): 0.0378,
    ("Myra", "Katherina"): 0.0460,
}


def make_blocks(seed=0):
    inside = np.kron(np.eye(4), np.ones((10, 50))) > 0
    X = np.random.default_rng(seed).random(inside.shape) < np.where(inside, 0.8, 0.05)
    return X, np.kron(np.eye(4), np.ones((10, 10))) - np.eye(40)


def make_noise(seed):
    return np.random.default_rng(seed).random((100, 200)) < 0.3


@pytest.mark.parametrize("solver", ["curveball", "auto"])
def test_fit_on_southern_women_matches_backbone(solver):
    women = load_southern_women()
    projector = LeverageProjector(
        None,
        alpha=0.05,
        correction=None,
        solver=solver,
        n_resamples=1000 if solver == "auto" else 40_000,
        random_state=0,
    )
    edges = edge_table(
        projector.fit(women.data), [name.split()[0] for name in women.rows]
    )
    actual = dict(
        zip(zip(edges.source, edges.target, strict=True), edges.pvalue, strict=True)
    )
    assert actual == pytest.approx(WOMEN, rel=0.12)
    assert (
        projector.set_params(null_model="sdsm", solver="auto")
        .fit(women.data)
        .graph_.nnz
        == 0
    )


@pytest.mark.parametrize("correction", ["bonferroni", "holm", "fdr_bh", "fdr_by"])
def test_fit_with_planted_blocks_finds_only_blocks(correction):
    X, inside = make_blocks()
    projector = LeverageProjector(None, alpha=0.01, correction=correction).fit(X)
    assert_array_equal(projector.graph_.toarray() > 0, inside)


def test_fit_two_sided_puts_negative_edges_between_blocks():
    X, inside = make_blocks()
    projector = LeverageProjector(
        None, alpha=0.01, alternative="two-sided", mode="connectivity"
    )
    signs = projector.fit_transform(X).toarray()
    assert_array_equal(signs > 0, inside + np.eye(40))
    assert np.all((signs < 0).any(axis=1))
    only_negative = projector.set_params(alternative="less").fit(X).graph_
    assert only_negative.nnz
    assert only_negative.max() == 0
    assert not only_negative.multiply(inside).count_nonzero()


def test_fit_on_null_samples_holds_alpha():
    """Any edge under Bonferroni, Holm or Benjamini-Yekutieli implies one under BH."""
    X, alpha, n = make_bipartite(60, 150, 1500, random_state=0).data, 0.1, 100
    projector = LeverageProjector(None, alpha=alpha)
    samples = list(sample_fdsm(X, n, random_state=0))
    assert sum(projector.fit(s).graph_.nnz > 0 for s in samples) <= alpha * n
    # The same check fails a null model that ignores the columns' degrees.
    projector.set_params(null_model="independence")
    assert all(projector.fit(s).graph_.nnz for s in samples[:11])


def test_fit_on_noise_gives_no_edges_or_names_n_resamples():
    projector = LeverageProjector(None, alpha=0.05, n_resamples=100, random_state=0)
    assert (
        sum(projector.fit(make_noise(seed)).graph_.nnz > 0 for seed in range(40)) <= 3
    )
    with pytest.raises(ValueError, match=r"n_resamples=\d+ or more"):
        projector.set_params(solver="curveball").fit(make_noise(0))


def test_fit_with_suggested_n_resamples_resolves_all_pairs():
    X, inside = make_blocks()
    projector = LeverageProjector(None, alpha=0.001, solver="curveball", random_state=0)
    with pytest.raises(ValueError, match="cannot reach") as error:
        projector.set_params(n_resamples=10).fit(X)
    n_required = int(re.search(r"n_resamples=(\d+)", str(error.value))[1])
    with pytest.warns(UserWarning, match="cannot reach"):
        projector.set_params(n_resamples=n_required // 4).fit(X)
    projector.set_params(n_resamples=n_required).fit(X)
    assert_array_equal(projector.graph_.toarray() > 0, inside)
    assert edge_table(projector).pvalue.min() > 0


def test_auto_solver_on_tiny_matrix_resolves_threshold():
    X = np.kron(np.eye(3), np.ones((3, 9)))
    projector = LeverageProjector(None, alpha=0.01, correction="bonferroni").fit(X)
    assert (projector.solver_, projector.graph_.nnz) == ("counting", 18)


def test_significance_below_smallest_float_still_ranks():
    rng = np.random.default_rng(0)
    X = rng.random((30, 6000)) < 0.4
    X[1], X[2] = (np.where(np.arange(6000) < n, X[0], X[3]) for n in (5000, 5500))
    projector = LeverageProjector(2, statistic="significance").fit(X)
    assert projector.graph_[0, 2] > projector.graph_[0, 1] > 400
    assert projector.pair_statistics(0, 2).pvalue > 0


def test_refit_uses_new_alpha():
    X = make_bipartite(80, 150, 2500, random_state=0).data
    projector = LeverageProjector(None, alpha=0.1)
    n_loose = projector.fit(X).graph_.nnz
    strict = projector.set_params(alpha=1e-4).fit(X).graph_
    assert 0 < strict.nnz < n_loose
    assert_allclose(strict.data, LeverageProjector(None, alpha=1e-4).fit(X).graph_.data)


def test_exports_of_empty_graph_are_empty():
    projector = LeverageProjector(None, alpha=1e-6).fit(make_noise(0))
    assert (projector.graph_.shape, projector.graph_.nnz) == ((100, 100), 0)
    assert projector.transform(make_noise(1)).nnz == 0
    assert edge_table(projector).shape == (0, 13)
    assert projector.pair_statistics([], []).pvalue.shape == (0,)
    graph = to_networkx(projector)
    assert (len(graph), graph.size()) == (100, 0)
