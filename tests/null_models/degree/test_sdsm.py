"""The SDSM and the independence model, against their exact distributions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from benchmarks import data
from benchmarks.accuracy import fit_null
from skbip import LeverageProjector
from skbip.datasets import make_bipartite
from skbip.null_models import sdsm_probabilities
from skbip.null_models._degree.sdsm import bound_sdsm_count


@pytest.mark.parametrize("upper", [True, False])
def test_independence_tail_equals_hypergeometric(upper):
    null = fit_null(np.arange(5000) < [[700], [2000]], null_model="independence")
    count, reference = np.arange(0, 701, 7), stats.hypergeom(5000, 700, 2000)
    classes = np.full((2, len(count)), null.row_class[:, None])
    actual = null.compute_log_tail(*classes, count, np.full(len(count), upper))
    expected = reference.logsf(count - 1) if upper else reference.logcdf(count)
    assert_allclose(actual, expected, 1e-7, 1e-8)
    assert_allclose(null.compute_moments(*classes)[:, 0], reference.stats())


def test_sdsm_tails_match_exact_poisson_binomial():
    X = make_bipartite(40, 150, 1500, random_state=0).data
    probabilities, degrees = sdsm_probabilities(X), np.diff(X.indptr)
    null, order = fit_null(X, null_model="sdsm"), np.argsort(degrees)
    for a, b in order[[[0, 1], [0, 39], [20, 30], [38, 39]]]:
        pmf = np.ones(1)
        for p in probabilities[a] * probabilities[b]:
            pmf = np.convolve(pmf, [1 - p, p])
        count = np.arange(min(degrees[[a, b]]) + 1)
        classes = np.full((2, len(count)), null.row_class[[[a], [b]]])
        for upper, tails in (True, pmf[::-1].cumsum()[::-1]), (False, pmf.cumsum()):
            actual = null.compute_log_tail(*classes, count, np.full(len(count), upper))
            assert_allclose(actual, np.log(tails[count]), atol=0.08)
        reference = stats.rv_discrete(values=(np.arange(len(pmf)), pmf))
        assert_allclose(null.compute_moments(*classes)[:, 0], reference.stats())


def test_bound_sdsm_count_leaves_negligible_poisson_tail():
    degrees = np.arange(1, 1000)
    assert stats.poisson.sf(bound_sdsm_count(degrees), degrees).max() < 1e-8


def test_sdsm_probabilities_with_forced_cells_keep_margins():
    X = data.load_labelled_matrix(
        "finches"
    ).data.toarray()  # one finch is on every island
    probabilities = sdsm_probabilities(X)
    assert_allclose(probabilities.sum(axis=0), X.sum(axis=0), 1e-6)
    assert_allclose(probabilities.sum(axis=1), X.sum(axis=1), 1e-6)


@pytest.mark.filterwarnings("ignore")
def test_sdsm_probabilities_match_bicm():
    bicm = pytest.importorskip("bicm")
    X = make_bipartite(40, 70, 600, random_state=0).data.toarray().astype(int)
    expected = bicm.BipartiteGraph(X).get_bicm_matrix()
    assert_allclose(sdsm_probabilities(X), expected, atol=1e-6)


def test_fit_with_edges_from_sdsm_bias_warns():
    noise = np.random.default_rng(0).random((10, 1000)) < 0.3
    test = {"alpha": 0.05, "alternative": "two-sided"}
    with pytest.warns(UserWarning, match="SDSM"):
        LeverageProjector(null_model="sdsm", **test).fit(noise)
    assert LeverageProjector(**test).fit(noise).graph_.nnz == 0


@pytest.mark.parametrize("null_model", ["sdsm", "independence"])
def test_fit_with_sampler_for_other_model_raises_value_error(null_model):
    with pytest.raises(ValueError, match="samples the FDSM"):
        LeverageProjector(null_model=null_model, solver="swap").fit(np.eye(4))
