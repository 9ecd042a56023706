"""Pairs of a new row and a fitted row, in a `MarginNull`.

The new row has the distribution of a fitted row of its degree. Without one, the moments
are interpolated from the nearest degrees. A *table* is the pair's 2 x 2 table of
columns, as four arrays: both, only a, only b, neither.
"""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from skbip._runtime import Array
from skbip.null_models._base import select_pairs, snap_to_integers
from skbip.null_models._degree.margins import FIXED
from skbip.null_models._distributions.hypergeometric import (
    compute_hypergeometric_log_tail,
    compute_hypergeometric_mean,
    compute_hypergeometric_variance,
)
from skbip.null_models._distributions.tail_sums import compute_log_tail_from_outer

if TYPE_CHECKING:
    from skbip.null_models._degree.margin_null import MarginNull


def compute_new_moments(
    model: MarginNull, class_a: Array, class_b: Array, n_moments: int
) -> Array:
    moments = _compute_moments_by_degree(model, class_a, class_b, n_moments)
    uniform, margins, n_forced = _find_uniform_draws(model, class_a, class_b)
    moments[0, uniform] = n_forced + compute_hypergeometric_mean(*margins)
    moments[1:, uniform] = compute_hypergeometric_variance(*margins)
    return moments


def compute_new_log_tail(
    model: MarginNull, class_a: Array, class_b: Array, count: Array, upper: Array
) -> Array:
    degree, nearest, unseen = _match_degrees(model, class_a, class_b)
    log_tail = model.compute_log_tail(nearest, class_b, count, upper)
    if len(unseen):
        pairs = select_pairs(unseen, degree, class_b, count, upper)
        log_tail[unseen] = _interpolate_log_tail(model, *pairs)
    uniform, margins, n_forced = _find_uniform_draws(model, class_a, class_b)
    if len(uniform):
        log_tail[uniform] = compute_hypergeometric_log_tail(
            *margins, count[uniform] - n_forced, upper[uniform]
        )
    return log_tail


def _match_degrees(
    model: MarginNull, class_a: Array, b: Array
) -> tuple[Array, Array, Array]:
    """Return the degree, a fitted class near it, and the pairs to interpolate."""
    degree = model.get_degrees(class_a)
    a = np.searchsorted(model.degrees, degree).clip(max=model.n_classes - 1)
    is_only_member = (a == b) & (model.class_sizes[b] == 1) & (model.block[b] != FIXED)
    return degree, a, np.flatnonzero((model.degrees[a] != degree) | is_only_member)


def _compute_moments_by_degree(
    model: MarginNull, class_a: Array, b: Array, n_moments: int
) -> Array:
    degree, nearest, unseen = _match_degrees(model, class_a, b)
    moments = model.compute_moments(nearest, b, n_moments)
    if len(unseen):
        moments[:, unseen] = _interpolate_moments(
            model, degree[unseen], b[unseen], n_moments
        )
    return moments


def _find_uniform_draws(
    model: MarginNull, class_a: Array, class_b: Array
) -> tuple[Array, tuple[Array, Array, Array], Array]:
    """Find the pairs in which a uniformly drawn new row shares more than fitted rows.

    A new row can have columns that no two fitted rows share, which is impossible under
    the fitted distribution. Return the pairs' indices, their two degrees and number of
    columns without the forced links, and the number of those.
    """
    exceeds = model.compute_max_count(class_a, class_b) > model.n_shareable
    is_new = (class_a >= model.n_classes) & model.has_exact_degrees
    a, b = select_pairs(index := np.flatnonzero(exceeds & is_new), class_a, class_b)
    degree = np.minimum(model.get_degrees(a), model.n_columns)
    n_forced = np.minimum(model.n_forced[b] * (model.block[b] != FIXED), degree)
    margins = (
        np.stack([degree, model.degrees[b], np.full(len(b), model.n_columns)])
        - n_forced
    )
    mean = n_forced + compute_hypergeometric_mean(*margins)
    is_larger = (
        mean > _compute_moments_by_degree(model, a, b, 1)[0] if len(b) else b > 0
    )
    degree_a, degree_b, n_columns = margins[:, is_larger]
    return index[is_larger], (degree_a, degree_b, n_columns), n_forced[is_larger]


def _find_neighbors(model: MarginNull, degree: Array, b: Array) -> tuple[Array, Array]:
    """Return the classes below and above `degree`, and their weights, as (2, n_pairs).

    Outside the range of the fitted degrees, the nearest class has the weight 1.
    """
    usable = np.flatnonzero((model.degrees > 0) & (model.degrees < model.n_columns))
    if not len(usable):
        return np.stack([b, b]), np.zeros((2, len(b)))
    above = np.searchsorted(model.degrees[usable], degree)
    index = np.stack([above - 1, above])
    is_row_b = (usable.take(index, mode="clip") == b) & (model.class_sizes[b] == 1)
    index += is_row_b * np.array([[-1], [1]])
    classes = usable.take(index, mode="clip")
    exists = (index >= 0) & (index < len(usable))
    weights = exists / np.maximum(np.abs(model.degrees[classes] - degree), 1)
    return classes, _divide_or_zero(weights, weights.sum(axis=0))


def _interpolate_moments(
    model: MarginNull, degree: Array, b: Array, n_moments: int
) -> Array:
    """Interpolate two quantities that barely depend on the degree.

    These are Yule's Q of the expected table, and the variance over that of the table.
    """
    classes, weights = _find_neighbors(model, degree, b)
    known = np.stack([model.compute_moments(a, b, n_moments) for a in classes], axis=1)
    degree_a, degree_b, n = (
        np.minimum(degree, model.n_columns),
        model.degrees[b],
        model.n_columns,
    )
    tables = make_expected_table(known[0], model.degrees[classes], degree_b, n)
    concordant, discordant = tables[0] * tables[3], tables[1] * tables[2]
    q = _divide_or_zero(concordant - discordant, concordant + discordant)
    q = (weights * q).sum(axis=0)

    # Solve (1 - q) * both * neither = (1 + q) * only_a * only_b for both.
    linear = (1 - q) * n + 2 * q * (degree_a + degree_b)
    constant = (1 + q) * degree_a * degree_b
    root = np.sqrt(np.maximum(linear**2 - 8 * q * constant, 0))
    bounds = np.maximum(degree_a + degree_b - n, 0), np.minimum(degree_a, degree_b)
    mean = snap_to_integers(_divide_or_zero(2 * constant, linear + root).clip(*bounds))
    if n_moments == 1:
        return mean[None]
    ratio = _divide_or_zero(known[1], compute_table_variance(*tables))
    ratio = np.where(weights.any(axis=0), (weights * ratio).sum(axis=0), 1)
    table = make_expected_table(mean, degree_a, degree_b, n)
    return np.stack([mean, ratio * compute_table_variance(*table)])


def _interpolate_log_tail(
    model: MarginNull, degree: Array, b: Array, count: Array, upper: Array
) -> Array:
    moments = _interpolate_moments(model, degree, b, 2)
    log_tail = compute_constant_tail(np.rint(moments[0]), count, upper)
    varies = moments[1] > 0
    degrees = np.stack([np.minimum(degree, model.n_columns), model.degrees[b]]) * 1.0
    degrees, moments = (
        degrees.compress(varies, axis=1),
        moments.compress(varies, axis=1),
    )
    compute_outer = partial(model.compute_matched_tail, degrees, moments)
    log_tail[varies] = compute_log_tail_from_outer(
        compute_outer, count[varies], moments[0], upper[varies]
    )
    return log_tail


def _divide_or_zero(numerator: Array, denominator: Array) -> Array:
    return numerator / np.where(denominator > 0, denominator, np.inf)


def compute_constant_tail(value: Array, count: Array, upper: Array) -> Array:
    """Return the log tails of a count that always equals `value`."""
    return np.where(np.where(upper, count <= value, count >= value), 0, -np.inf)


def make_expected_table(mean: Array, degree_a: Array, degree_b: Array, n: Any) -> Array:
    """Return the table of two rows with this mean count, among `n` columns."""
    neither = n - degree_a - degree_b + mean
    return np.array([mean, degree_a - mean, degree_b - mean, neither]).clip(min=0)


def compute_table_variance(both: Any, only_a: Any, only_b: Any, neither: Any) -> Any:
    """Return 1 / sum(1 / cell), the count's variance if all columns were equal.

    The cells are arrays, or scalars in the compiled version.
    """
    concordant, discordant = both * neither, only_a * only_b
    denominator = discordant * (both + neither) + concordant * (only_a + only_b)
    return concordant * discordant / (denominator + 1e-300)
