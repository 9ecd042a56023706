"""Graphs and walks for the tests of `_random_walk`."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp
from hypothesis import strategies as st

from skbip._random_walk import Walk
from skbip._random_walk.dense_inverse import compute_inverse

DAMPINGS = st.sampled_from([0.05, 0.5, 0.99])


def make_random_weights(n_rows, n_columns, density, max_weight, seed):
    rng, shape = np.random.default_rng(seed), (n_rows, n_columns)
    return (rng.random(shape) < density) * rng.choice([1.0, max_weight], shape)


SMALL_MATRICES = st.builds(
    make_random_weights,
    st.integers(1, 25),
    st.integers(1, 25),
    st.sampled_from([0.05, 0.2, 0.9]),
    st.sampled_from([1, 1e6]),
    st.integers(0, 2**16),
)


def symmetrize_upper_triangle(X):
    upper = sp.triu(sp.csr_array(X)[: min(X.shape), : min(X.shape)], 1)
    return sp.csr_array(upper + upper.T)


def assign_weights(X, distribution):
    rng, X = np.random.default_rng(0), X.copy()
    X.data = {
        "equal": np.ones(X.nnz),
        "lognormal": rng.lognormal(0, 2, X.nnz),
        "wide_lognormal": rng.lognormal(0, 5, X.nnz),
        "decayed": 0.5 ** (rng.uniform(0, 730, X.nnz) / 7),
        "extreme": np.exp(-rng.uniform(0, 200, X.nnz)),
    }[distribution]
    return X


def build_walk(X, *, dense=False, bipartite=True, damping=0.5, tol=0.0):
    """Return a walk with the given solver, in float32 where `tol` allows."""
    dtype = np.float32 if tol >= 0.005 else np.float64
    walk = Walk.from_weights(sp.csr_array(X), bipartite, damping, tol, dtype)
    return replace(walk, inverse=compute_inverse(walk)) if dense else walk
