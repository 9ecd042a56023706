"""Holding out part of each row, and detecting rows that were in the fit."""

import warnings
from numbers import Integral

import numpy as np
import scipy.sparse as sp
from scipy.special import bdtrc

from skbip._kernels import filter_entries, hash_rows
from skbip._runtime import Array, MatrixLike, RandomStateLike, kernel
from skbip._validation import (
    check_count,
    check_data,
    check_matrix,
    check_real,
    draw_seed,
)

# `warn_if_fitted` warns if the estimated fraction of fitted rows exceeds the first
# constant, and a binomial test rejects coincidence. The test is less strict when every
# row matches, so that scoring a single fitted row warns too.
_MIN_FITTED_FRACTION = 0.1
_ALPHA, _ALPHA_IF_ALL_MATCH = 1e-3, 0.05


def hide_entries(
    X: MatrixLike, holdout: float = 0.2, random_state: RandomStateLike = None
) -> tuple[sp.csr_array, sp.csr_array]:
    """Split the links of every row at random into a visible and a hidden part.

    Parameters
    ----------
    X : sparse matrix or array-like of shape (n_users, n_items)
        Non-negative weights.
    holdout : float in (0, 1) or int, default=0.2
        The fraction of each row to hide, rounded, or the number of links. A row with
        two links or more hides at least one and keeps at least one. Others hide none.
    random_state : int, RandomState, Generator or None, default=None
        Fixes the split.

    Returns
    -------
    visible, hidden : csr_array
        Two new matrices that sum to `X`.

    See Also
    --------
    skbip.model_selection.UserHoldoutSplit : The same for the rows of a table.

    Examples
    --------
    >>> from skbip.metrics import hide_entries
    >>> visible, hidden = hide_entries([[1, 2, 3, 4, 5], [0, 1, 0, 0, 0]], 0.4, 0)
    >>> visible.nnz, hidden.nnz
    (4, 2)
    """
    X = check_data(X)
    is_hidden = draw_hidden_entries(np.diff(X.indptr), holdout, draw_seed(random_state))
    return filter_entries(X, ~is_hidden), filter_entries(X, is_hidden)


def check_holdout(holdout: float, name: str = "holdout") -> None:
    """Raise unless `holdout` is a fraction in (0, 1) or a positive count."""
    if isinstance(holdout, Integral):
        check_count(holdout, name)
    else:
        check_real(holdout, name, 0, 1, closed="neither")


def draw_hidden_entries(lengths: Array, holdout: float, seed: int) -> Array:
    """Return the mask of hidden entries, for concatenated rows of these `lengths`."""
    check_holdout(holdout)
    requested = holdout if isinstance(holdout, Integral) else lengths * holdout + 0.5
    counts = (
        np.minimum(np.maximum(requested, 1.0), lengths - 1).clip(0).astype(np.int64)
    )
    uniforms = np.random.default_rng(seed).random(counts.sum())
    is_hidden = np.zeros(lengths.sum(), dtype=bool)
    _sample_subsets(lengths.astype(np.int64), counts, uniforms, is_hidden)
    return is_hidden


@kernel
def _sample_subsets(
    lengths: Array, counts: Array, uniforms: Array, is_selected: Array
) -> None:
    """Select counts[i] of the lengths[i] entries of row i, by Floyd's algorithm.

    lengths, counts : int64 (n_rows,).
    uniforms : float64 (counts.sum(),), in [0, 1).
    is_selected : bool (lengths.sum(),), all False on entry.
    """
    start = n_drawn = 0
    for row in range(len(lengths)):
        for last in range(lengths[row] - counts[row], lengths[row]):
            index = start + int(uniforms[n_drawn] * (last + 1))
            is_selected[start + last if is_selected[index] else index] = True
            n_drawn += 1
        start += lengths[row]


def warn_if_fitted(train: sp.csr_array, X: MatrixLike) -> None:
    """Warn when more rows of `X` are rows of `train` than coincidence explains.

    Short baskets repeat by chance, so the probability of a coincidence is estimated
    from how often the rows of `train` repeat one another.
    """
    X = check_matrix(X, dtype=bool)
    if X.shape[1] != np.shape(train)[1]:
        return  # the estimator raises for this
    train_hashes = _hash_splittable_rows(check_matrix(train, dtype=bool))
    train_hashes, counts = np.unique(train_hashes, return_counts=True)
    is_match = np.isin(_hash_splittable_rows(X), train_hashes)
    n_matches, n_rows = is_match.sum(), len(is_match)
    if not n_matches:
        return
    probability = (counts[counts > 1].sum() + 1) / (counts.sum() + 2)
    fitted_fraction = (n_matches / n_rows - probability) / (1 - probability)
    pvalue = bdtrc(n_matches - 1, n_rows, probability)
    alpha = _ALPHA_IF_ALL_MATCH if n_matches == n_rows else _ALPHA
    if fitted_fraction > _MIN_FITTED_FRACTION and pvalue < alpha:
        warnings.warn(
            f"{n_matches} of the {n_rows} scored rows were in the fit, so the model "
            "has seen their hidden items and the score is inflated. Score held-out "
            "users, as cross_validate does.",
            stacklevel=3,
        )


def _hash_splittable_rows(X: sp.csr_array) -> Array:
    """Hash the column indices of each row that has two links or more."""
    return hash_rows(X)[np.diff(X.indptr) > 1]
