import os
import random
from collections import Counter

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import stats

from skbip.null_models import Windows, sample_fdsm
from skbip.null_models._constraints import read_constrained_matrix
from skbip.null_models._mcmc.chain import SAMPLERS, Chain
from tests import naive
from tests.null_models.mcmc.matrices import SKEWED, TWO_BLOCKS
from tests.utils import run_python


def make_chain(X, solver, use_bitsets=None, strata=None, allowed=None):
    free = read_constrained_matrix(X, strata, allowed).find_free_links()
    return free, Chain(free, solver, np.random.SeedSequence(0), use_bitsets)


def draw_states(chain, n_states, thinning):
    """Return an array of shape (n_states, n_rows, n_columns)."""
    states = np.zeros((n_states, *chain.shape), int)
    for state in states:
        chain.advance(thinning)
        state[:] = chain.get_matrix().toarray()
    return states


def compute_uniformity_pvalue(states, X, **constraints):
    frequencies = Counter(np.asarray(state).tobytes() for state in states)
    assert len(frequencies) == len(naive.enumerate_matrices(X, **constraints))
    return stats.chisquare(list(frequencies.values())).pvalue


@pytest.mark.parametrize("X", [SKEWED, TWO_BLOCKS, np.eye(2, dtype=int)])
@pytest.mark.parametrize("use_bitsets", [True, False])
@pytest.mark.parametrize("solver", SAMPLERS)
def test_advance_samples_all_matrices_uniformly(X, solver, use_bitsets):
    _, chain = make_chain(X, solver, use_bitsets)
    assert compute_uniformity_pvalue(draw_states(chain, 4000, 30), X) > 0.001


@pytest.mark.parametrize("solver", SAMPLERS)
def test_advance_without_any_allowed_swap_reaches_both_states(solver):
    X, allowed = np.eye(3, dtype=int)[[1, 2, 0]], ~np.eye(3, dtype=bool)
    _, chain = make_chain(X, solver, allowed=allowed)
    states = draw_states(chain, 500, 10)
    assert compute_uniformity_pvalue(states, X, allowed=allowed) > 0.001


def test_uniformity_check_rejects_chain_that_skips_rejected_swaps():
    rng, X, states = random.Random(0), SKEWED.tolist(), []
    while len(states) < 4000 * 5:
        (a, b), (x, y) = rng.choices(X, k=2), rng.choices(range(5), k=2)
        if a[x] and b[y] and not a[y] and not b[x]:
            a[x], a[y], b[x], b[y] = 0, 1, 1, 0
            states.append(np.array(X))
    assert compute_uniformity_pvalue(states[::5], SKEWED) < 0.001


@pytest.mark.parametrize("use_bitsets", [True, False])
@pytest.mark.parametrize("degree", [1, 9, 40, 95])
def test_advance_one_trade_of_wide_rows_is_uniform(use_bitsets, degree):
    row = np.arange(200) < degree
    _, chain = make_chain(np.stack([row, ~row]), "curveball", use_bitsets)
    rows = draw_states(chain, 3000, 1)[:, 0]
    assert stats.chisquare(rows.sum(axis=0)).pvalue > 0.001
    overlap = (rows[1:] * rows[:-1]).sum(axis=1)
    expected = stats.hypergeom(200, degree, degree)
    assert abs(overlap.mean() - expected.mean()) < 4 * expected.std() / np.sqrt(3000)


@given(
    shape=st.tuples(st.integers(1, 9), st.sampled_from([1, 2, 7, 63, 64, 65, 130])),
    density=st.floats(0, 1),
    solver=st.sampled_from(SAMPLERS),
    use_bitsets=st.booleans(),
)
def test_advance_keeps_margins_and_counts(shape, density, solver, use_bitsets):
    X = np.random.default_rng(0).random(shape) < density
    free, chain = make_chain(X, solver, use_bitsets)
    if not free.matrix.nnz:
        assert_array_equal(next(sample_fdsm(X, 1, solver=solver)).toarray(), X)
        return
    chain.advance(3)
    sample = free.restore_matrix(chain.get_matrix()).toarray()
    assert sample.max() == 1
    assert_array_equal(sample.sum(axis=0), X.sum(axis=0))
    assert_array_equal(sample.sum(axis=1), X.sum(axis=1))
    links = chain.get_matrix().toarray()
    rows_a, rows_b = np.int32(np.triu_indices(len(links), 1))
    counts = np.empty(len(rows_a), np.int32)
    chain.count_shared(rows_a, rows_b, counts)
    assert_array_equal(counts, (links @ links.T)[rows_a, rows_b])


@given(seed=st.integers(0, 10**6), density=st.floats(0.2, 0.8))
def test_free_links_fixes_exactly_the_links_of_every_matrix(seed, density):
    X = np.random.default_rng(seed).random((4, 5)) < density
    free, _ = make_chain(X, "curveball")
    assert_array_equal(free.fixed.toarray(), naive.enumerate_matrices(X).all(axis=0))


def run_every_kernel():
    """Return chain states and counts, for rows of more than 256 tradable links."""
    rng = np.random.default_rng(0)
    X, is_late = rng.random((4, 1300)) < 0.5, np.arange(1300) > 1200
    X[0, is_late] = False
    windows = Windows(row_end=[0, 1, 1, 1], column_start=is_late * 1)
    results = []
    for solver in SAMPLERS:
        for options in (
            {"use_bitsets": True},
            {"use_bitsets": False, "strata": is_late},
            {"allowed": windows},
            {"allowed": sp.csr_array(X | (rng.random(X.shape) < 0.9))},
        ):
            # Each masked swap scans two rows, which is slow in plain Python.
            if solver == "swap" and "allowed" in options:
                options = {"allowed": ~np.eye(4, 9, 1, dtype=bool)}
                _, chain = make_chain(X[:, :9] & options["allowed"], solver, **options)
            else:
                _, chain = make_chain(X, solver, **options)
            chain.advance(2)
            counts = np.empty(2, np.int32)
            chain.count_shared(np.int32([0, 1]), np.int32([2, 3]), counts)
            results += [*chain.get_matrix().indices.tolist(), *counts.tolist()]
    return results


def test_advance_without_jit_equals_compiled_result():
    code = "from tests.null_models.mcmc.test_chain import *; print(run_every_kernel())"
    output = run_python(code, env=os.environ | {"NUMBA_DISABLE_JIT": "1"})
    assert output.strip() == str(run_every_kernel())
