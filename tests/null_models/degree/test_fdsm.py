"""The analytic FDSM, against exact distributions and long chains."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks import accuracy, exact
from skbip import LeverageProjector
from skbip.datasets import make_bipartite
from skbip.null_models import ConvergenceError, sample_fdsm
from skbip.null_models._weights import newton
from tests import naive

HUB_CASES = [
    (5, 5, np.array([1000] * 5 + [2] * 60)),
    (20, 20, np.array([2000] * 20 + [2] * 200)),
]
GENERATED = make_bipartite(150, 400, 5000, random_state=0).data


@settings(max_examples=120)
@given(
    seed=st.integers(0, 10**6),
    shape=st.tuples(st.integers(1, 40), st.integers(1, 40)),
    steepness=st.sampled_from([0, 2, 8, 40]),
    shift=st.floats(-4, 4),
    null_model=st.sampled_from(["fdsm", "sdsm"]),
)
def test_fit_from_uniform_to_nested_gives_finite_statistics(
    seed, shape, steepness, shift, null_model
):
    rng = np.random.default_rng(seed)
    logits = steepness * (rng.normal(size=(shape[0], 1)) + rng.normal(size=shape[1]))
    X = logits + shift > rng.logistic(size=shape)
    projector = LeverageProjector(
        solver="analytic", null_model=null_model, alternative="two-sided"
    ).fit(X)
    rows = np.arange(len(X))
    pairs = projector.pair_statistics(rows[:, None], rows)
    assert all(np.isfinite(values).all() for values in pairs.values())
    assert np.all((pairs.pvalue > 0) & (pairs.pvalue <= 1))
    if null_model == "fdsm":  # the column degrees fix the total of all counts
        np.fill_diagonal(pairs.expected, 0)
        degrees = X.sum(axis=0)
        assert_allclose(pairs.expected.sum(), degrees @ (degrees - 1), 1e-6, 1e-6)
    assert np.isfinite(projector.transform(rng.random(shape) < 0.5).data).all()


def test_fit_on_triangle_with_one_free_diagonal_converges():
    X = np.tri(300, dtype=bool)
    X[np.arange(299), np.arange(1, 300)] = True
    X[np.arange(1, 299), np.arange(1, 299)] = False
    assert LeverageProjector(solver="analytic").fit(X).diagnostics_.residual < 1e-7


def test_fit_with_row_in_most_of_90000_columns_gives_standard_zscores():
    rng = np.random.default_rng(0)
    degrees = np.r_[54_000, 20_000 // np.arange(1, 4000), np.ones(6000, int)]
    columns = np.concatenate([rng.choice(90_000, d, replace=False) for d in degrees])
    X = sp.csr_array((np.ones(len(columns)), columns, np.r_[0, degrees.cumsum()]))
    for matrix in X.T, X:
        projector = LeverageProjector(1, min_count=5).fit(matrix)
        assert projector.solver_ == "analytic"
        assert projector.diagnostics_.residual < 1e-7
    zscores = projector.pair_statistics(0, np.arange(1, 1000)).zscore
    assert abs(zscores.mean()) < 0.3
    assert zscores.std() == pytest.approx(1, abs=0.15)


def test_fit_without_convergence_raises_for_analytic_and_samples_for_auto(monkeypatch):
    monkeypatch.setattr(newton, "_MAX_ITERATIONS", 1)  # no known input fails
    X = make_bipartite(60, 80, 900, random_state=0).data
    with pytest.raises(ConvergenceError, match="curveball"):
        LeverageProjector(solver="analytic").fit(X)
    assert LeverageProjector(n_resamples=16).fit(X).solver_ == "curveball"


def compare_with_chain(X, n_resamples, **params):
    """Return the mean's RMS error, the median std ratio, and all tail ratios."""
    null, sampled = accuracy.fit_null(X, **params), accuracy.sample_null(X, n_resamples)
    errors, std_ratios = accuracy.compare_moments(null, sampled)
    tails = [accuracy.compare_tails(null, sampled, side) for side in accuracy.SIDES]
    tail_ratios = np.hstack([accuracy.compute_single_ratios(side) for side in tails])
    return accuracy.compute_rms(errors), np.median(std_ratios), tail_ratios


@pytest.mark.parametrize("name", ["generated", *accuracy.LARGE])
def test_fit_matches_long_chain(name):
    arguments = (
        (GENERATED, 3000) if name == "generated" else (accuracy.LOADERS[name](), 1600)
    )
    mean_error, std_ratio, tail_ratios = compare_with_chain(*arguments)
    assert mean_error < 0.03
    assert std_ratio == pytest.approx(1, abs=0.02)
    assert 1 / 1.5 < tail_ratios.min() <= tail_ratios.max() < 1.5


def test_compare_with_chain_rejects_sdsm():
    _, std_ratio, tail_ratios = compare_with_chain(GENERATED, 1000, null_model="sdsm")
    assert std_ratio > 1.05
    assert tail_ratios.max() > 1.5


def test_compute_one_link_pmf_equals_enumeration():
    case = 2, 3, np.array([3, 2, 2, 2])
    counts = naive.enumerate_counts(exact.make_one_link_matrix(*case).toarray())[
        :, 0, 1
    ]
    assert_allclose(
        exact.compute_one_link_pmf(*case), np.bincount(counts) / len(counts)
    )


@pytest.mark.parametrize("case", [*HUB_CASES, *exact.generate_skewed_cases(24)])
def test_fit_with_skewed_columns_matches_exact_distribution(case):
    result = exact.compare_one_link_case(*case)
    assert abs(result.mean_error) < 0.05
    assert result.std_ratio == pytest.approx(1, abs=0.05)
    assert np.abs(np.log(result.ratios[result.pvalues > 1e-10])).max() < np.log(1.3)


def test_fit_with_pair_sharing_only_hubs_gives_exact_leverage():
    projector = LeverageProjector().fit(exact.make_one_link_matrix(*HUB_CASES[0]))
    assert projector.pair_statistics(0, 1).leverage == pytest.approx(0.853, abs=0.02)


def test_fit_with_two_nearly_full_columns_matches_sampled_std():
    X = np.random.default_rng(0).random((30_000, 6)) < [0.9, 0.9, *[0.05] * 4]
    has_one, has_three = (X.sum(axis=1) == degree for degree in (1, 3))
    # The count of such a pair is a Bernoulli variable with this probability.
    p = np.mean(
        [
            sample[has_one].mean(axis=0) @ sample[has_three].mean(axis=0)
            for sample in sample_fdsm(X, 4, n_chains=1, random_state=0)
        ]
    )
    pair = (
        LeverageProjector(1)
        .fit(X)
        .pair_statistics(has_one.argmax(), has_three.argmax())
    )
    assert pair.std == pytest.approx(np.sqrt(p * (1 - p)), rel=0.1)


@pytest.mark.parametrize("statistic", ["leverage", "lift", "zscore"])
@pytest.mark.parametrize("n_full", [1, 3])
def test_fit_with_full_columns_gives_same_graph(statistic, n_full):
    X = make_bipartite(200, 300, 1200, random_state=0).data
    expected, actual = (
        LeverageProjector(None, statistic=statistic).fit(matrix).graph_.toarray()
        for matrix in (X, sp.hstack([X, np.ones((200, n_full))]))
    )
    assert_array_equal(actual != 0, expected != 0)
    assert_allclose(actual, expected, rtol=1e-6)


def test_interpolation_between_nodes_changes_tails_by_under_6_percent():
    null = accuracy.fit_null(make_bipartite(400, 600, 20_000, random_state=0).data)
    all_nodes = replace(null, nodes=np.arange(null.n_classes), shifts=np.zeros((0, 0)))
    thinned = replace(null, shifts=all_nodes.shifts)
    a = np.setdiff1d(all_nodes.nodes, null.nodes)
    assert len(a) > 10
    mean, variance = all_nodes.compute_moments(a, a[::-1])
    tests = a, a[::-1], np.ceil(mean + 3 * np.sqrt(variance)).astype(int), "greater"
    assert_allclose(
        thinned.compute_log_pvalue(*tests),
        all_nodes.compute_log_pvalue(*tests),
        atol=0.06,
    )
