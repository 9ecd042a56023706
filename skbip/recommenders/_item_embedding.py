"""Item vectors whose dot products measure similarity, for diversified lists."""

import weakref
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, eigsh
from sklearn.preprocessing import normalize

from skbip._kernels import count_per_column, count_per_row, scale_matrix
from skbip._runtime import limit_process_blas, limit_thread_blas
from skbip._validation import check_matrix

# On a validation split of MovieLens 1M, 64 components were no better than 32.
_N_COMPONENTS = 32
# This multiple of the mean degree is added to each item's degree. Without it, the
# leading components of a sparse matrix are those of small isolated groups.
_DEGREE_REGULARIZATION = 2.0
# The eigensolver's tolerance. Eigenvalues and squared norms below it are noise.
_TOLERANCE = 1e-8

# By the id of a model's matrix, so that a query does not change the model.
_cached_vectors: dict[int, sp.csr_array] = {}


def get_item_vectors(model: Any) -> sp.csr_array:
    """Return a unit or empty float64 row for each item, from features or interactions.

    The result is cached until the model's matrix is garbage collected.
    """
    features = getattr(model, "item_features_", None)
    source = getattr(model, "interactions_", None) if features is None else features
    if source is None:
        raise TypeError(
            "diversity compares items by `item_features_` or `interactions_`, and "
            f"{type(model).__name__} has neither. Store X as `interactions_` in fit."
        )
    if (vectors := _cached_vectors.get(id(source))) is None:
        if features is None:
            vectors = embed_items(check_matrix(source, dtype=bool))
        else:
            vectors = sp.csr_array(features, dtype=np.float64)
            # The Hellinger kernel keeps one rare label from dominating the cosine.
            vectors = normalize(vectors if (vectors.data < 0).any() else vectors.sqrt())
        weakref.finalize(source, _cached_vectors.pop, id(source), None)
        _cached_vectors[id(source)] = vectors
    return vectors


def embed_items(links: sp.csr_array) -> sp.csr_array:
    """Return the items' unit vectors in a regularised correspondence analysis.

    With the degrees r and d, the residuals `links - r d' / sum(r)` are scaled by
    r ** -0.5 and (d + regularization) ** -0.5. An item's vector is its row of V S in
    their truncated SVD.
    """
    n_items = links.shape[1]
    if n_items == 1 or not links.nnz:
        return sp.csr_array((n_items, 1))
    user_degrees, item_degrees = count_per_row(links), count_per_column(links)
    regularization = _DEGREE_REGULARIZATION * links.nnz / np.count_nonzero(item_degrees)
    user_scales = np.maximum(user_degrees, 1) ** -0.5
    item_scales = (item_degrees + regularization) ** -0.5
    scaled = scale_matrix(links, user_scales, item_scales, np.float64)
    transposed = scaled.T
    left, right = user_degrees * user_scales / links.nnz, item_degrees * item_scales

    def multiply_shifted_gram(vector: Any) -> Any:
        # Adding the identity keeps the operator nonzero, which ARPACK requires.
        image = scaled @ vector - left * (right @ vector)
        return transposed @ image - right * (left @ image) + vector

    gram = LinearOperator((n_items, n_items), multiply_shifted_gram, dtype=np.float64)
    with limit_process_blas(), limit_thread_blas():
        rank = min(_N_COMPONENTS, n_items - 1)
        values, vectors = eigsh(gram, rank, tol=_TOLERANCE, rng=0)
    vectors *= np.sqrt(np.where(values - 1 > _TOLERANCE, values - 1, 0))
    vectors[(vectors**2).sum(axis=1) < _TOLERANCE**2] = 0
    return sp.csr_array(normalize(vectors))
