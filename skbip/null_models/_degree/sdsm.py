"""The stochastic degree sequence model: independent cells, degrees fixed on average."""

import math
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import scipy.sparse as sp

from skbip._persistence import register_record
from skbip._runtime import Array, MatrixLike, check_memory, kernel
from skbip._validation import check_data
from skbip.null_models._base import snap_to_integers
from skbip.null_models._degree.columns import Columns, fit_columns
from skbip.null_models._degree.margin_null import MarginNull
from skbip.null_models._degree.margins import Margins
from skbip.null_models._distributions.poisson_binomial import (
    compute_log_poisson_binomial_tail,
)
from skbip.null_models._distributions.tail_sums import compute_log_tail_from_outer
from skbip.null_models._weights.newton import fit_sdsm


def sdsm_probabilities(X: MatrixLike) -> Array:
    """Return the probability of each link under the SDSM.

    This is the bipartite configuration model: the independent cells of greatest
    entropy whose expected row and column sums are those of `X`.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_rows, n_columns)
        Any positive entry is a link.

    Returns
    -------
    probabilities : ndarray of shape (n_rows, n_columns)
        The probability that each cell is a link.

    See Also
    --------
    skbip.LeverageProjector : Its `null_model="sdsm"` tests pairs against this model.

    Examples
    --------
    >>> from skbip.null_models import sdsm_probabilities
    >>> sdsm_probabilities([[1, 1, 0], [1, 0, 1]]).round(2)
    array([[1. , 0.5, 0.5],
           [1. , 0.5, 0.5]])
    """
    links: sp.csr_array = check_data(X, dtype=bool)
    check_memory(
        17 * math.prod(links.shape),
        f"A dense array of shape {links.shape}",
        "LeverageProjector(null_model='sdsm') works without it.",
    )
    margins = Margins.from_links(links)
    inclusion = fit_columns(margins, fit_sdsm)[0].inclusion
    probabilities = links.toarray().astype(float)
    for block in range(margins.n_blocks):
        rows = margins.block[margins.row_class] == block
        columns = margins.column_block == block
        degrees, _ = margins.count_column_degrees(block)
        groups = np.searchsorted(degrees, margins.column_free_degrees[columns])
        cells = np.ix_(margins.row_class[rows], groups)
        probabilities[np.ix_(rows, columns)] = inclusion[cells]
    return probabilities


def bound_sdsm_count(degree: Array) -> Array:
    """Return a count above which a row of this mean degree has a mass under 1e-8.

    Its degree has a lighter tail than a Poisson variable, whose tail beyond
    2 * mean + 12 is at most 8e-9.
    """
    return 2 * degree + 12


@register_record("sdsm")
@dataclass(frozen=True, eq=False, kw_only=True)
class SDSM(MarginNull):
    """A count is a sum of independent Bernoulli variables, one for each column."""

    has_exact_degrees: ClassVar[bool] = False
    columns: Columns
    residual: float

    @classmethod
    def fit(cls, margins: Margins) -> Self:
        columns, residual = fit_columns(margins, fit_sdsm)
        return cls.from_margins(margins, columns=columns, residual=residual)

    def compute_max_count(self, class_a: Array, class_b: Array) -> Array:
        degree = super().compute_max_count(class_a, class_b)
        return np.minimum(bound_sdsm_count(degree), self.n_columns)

    def _compute_free_moments(self, a: Array, b: Array, n_moments: int) -> Array:
        moments, columns = np.empty((n_moments, len(a))), self.columns
        for out, values in zip(
            moments, (columns.inclusion, columns.joint_inclusion), strict=False
        ):
            _sum_products(values, columns.group_sizes, a, b, out)
        moments[0] = snap_to_integers(moments[0])
        moments[1:] = np.maximum(moments[0] - moments[1:], 0)  # sum(p) - sum(p ** 2)
        return moments

    def _compute_free_log_tail(
        self, a: Array, b: Array, count: Array, upper: Array
    ) -> Array:
        def compute_outer(count: Array, upward: Array) -> Array:
            out, columns = np.empty(len(count)), self.columns
            _fill_tails(
                columns.inclusion, columns.group_sizes, a, b, count, upward, out
            )
            return out

        mean = self._compute_free_moments(a, b, 1)[0]
        return compute_log_tail_from_outer(compute_outer, count, mean, upper)

    def compute_matched_tail(
        self, degrees: Array, moments: Array, count: Array, upward: Array
    ) -> Array:
        # A binomial, because the count may exceed the degrees.
        mean, variance = moments
        p = (1 - variance / mean).clip(
            mean / self.n_columns, mean / degrees.min(axis=0)
        )
        one_group = np.sqrt(p)[:, None], (mean / p + 1e-9)[:, None]
        pairs, out = np.arange(len(count)), np.empty(len(count))
        _fill_tails(*one_group, pairs, pairs, count, upward, out)
        return out


@kernel
def _sum_products(values: Array, sizes: Array, a: Array, b: Array, out: Array) -> None:
    """Set out[i] = sum over g of sizes[a[i], g] * values[a[i], g] * values[b[i], g]."""
    for i in range(len(out)):
        total = 0.0
        for group in range(values.shape[1]):
            total += sizes[a[i], group] * (values[a[i], group] * values[b[i], group])
        out[i] = total


@kernel
def _fill_tails(
    inclusion: Array,
    sizes: Array,
    a: Array,
    b: Array,
    count: Array,
    upward: Array,
    out: Array,
) -> None:
    """Fill `out`, float64 (n_pairs,), with the log outer tails of the classes a and b.

    `inclusion` and `sizes` are float64 (n_classes, n_groups).
    """
    probabilities = np.empty(inclusion.shape[1])
    for i in range(len(out)):
        for group in range(len(probabilities)):
            probabilities[group] = inclusion[a[i], group] * inclusion[b[i], group]
        out[i] = compute_log_poisson_binomial_tail(
            probabilities, sizes[a[i]], count[i], upward[i]
        )
