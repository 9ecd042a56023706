"""The forward algorithm that counts tables by the co-occurrence count of two rows.

Let every column draw its degree from its free cells, independently of the others and
with a probability proportional to the product of the drawn rows' weights. Given that
all rows get their degrees, the table is uniform for any positive weights. Therefore

    P_FDSM(count = k)  is proportional to  P(all rows get their degrees, count = k).

The right side is summed one *stage* at a time: first the pair, then each other row. A
*state* is the remaining degree of every column. States that differ by a permutation of
columns with equal free cells are merged. The sum is exact while there are at most
`max_states` states. Beyond that, improbable states are resampled in proportion to
their mass, which leaves the sum unbiased. Every k has its own sum, so a far tail
has the same relative error as the centre.
"""

import math
from typing import NamedTuple

import numpy as np

from skbip._kernels import GOLDEN_GAMMA, mix_bits
from skbip._runtime import Array, kernel, subkernel


class PairProblem(NamedTuple):
    """A table whose first two rows are the pair. Degrees exclude forced links."""

    is_free: Array  # bool (n_rows, n_columns)
    is_forced: Array  # bool (2, n_columns): the pair's links in every table
    row_degrees: Array  # int64 (n_rows,)
    row_weights: Array  # float64 (n_rows,)
    row_variances: Array  # float64 (n_rows,): of its degree, under independent columns
    column_degrees: Array  # int64 (n_columns,)
    column_group: Array  # int64 (n_columns,), ascending: equal for equal free cells


class Stage(NamedTuple):
    """The choices of every column in one stage, for each state at its start.

    Bit 0 of a choice links the stage's first row, and bit 1 its second row. The
    *demand* is what the remaining columns must supply: a row's degree, or for the pair
    both degrees and the count, as the digits of one number.
    """

    probabilities: Array  # float64 (n_states, n_columns, n_choices)
    supplies: Array  # int64 (n_columns, n_choices): how much a choice lowers the demand
    #: float64 (n_states, n_columns + 1, n_demands): the probability that the columns
    #: from this one on supply exactly this demand.
    completions: Array


@kernel
def fill_log_masses(
    problem: PairProblem,
    min_states: int,
    max_error: float,
    max_states: int,
    random_state: Array,
    out: Array,
) -> None:
    """Compute the unnormalised log mass of each count of the pair.

    Parameters
    ----------
    problem : PairProblem
    min_states : int
        The initial limit on the number of states.
    max_error : float
        A sum whose estimated relative standard error is larger is repeated with four
        times as many states, up to `max_states`.
    max_states : int
    random_state : uint64 array of shape (1,)
        Advanced in place.
    out : float64 array of shape (2, n_counts)
        Receives the log masses, and their relative standard errors (0 if exact).
    """
    choice_weights = _compute_choice_weights(problem)
    pair_stage, demand = _build_pair_stage(problem, choice_weights, out.shape[1])
    for count in range(out.shape[1]):
        limit = min_states
        while True:
            out[0, count], out[1, count] = _sum_stages(
                problem, choice_weights, pair_stage, demand + count, limit, random_state
            )
            if out[1, count] <= max_error or limit >= max_states:
                break
            limit = min(4 * limit, max_states)


@subkernel(allocates=True)
def _compute_choice_weights(problem: PairProblem) -> Array:
    """Return at [i, j, d, x] the weight of x links in cell (i, j), with d left.

    Let E_i[d] be the weight of all draws of d rows from i on, and R = E_(i+1)[d] /
    E_(i+1)[d - 1]. Row i is then drawn with probability p = w_i / (w_i + R). The
    recursion is E_i[d] = (E_(i+1)[d] + w_i E_(i+1)[d - 1]) / s, with the weights
    (1 - p) s and p s. The factors s = exp(p (1 - p) / (2 variance_i)) cancel over a
    column. They anticipate that a row is more likely to get its degree if its cells
    have less variance, which divides the resampling error by up to ten.
    """
    n_rows, n_columns = problem.is_free.shape
    n_degrees = 1
    for degree in problem.column_degrees:
        n_degrees = max(n_degrees, degree + 1)
    out, ratios = np.empty((n_rows, n_columns, n_degrees, 2)), np.empty(n_degrees)
    for j in range(n_columns):
        for d in range(n_degrees):
            ratios[d] = 0.0 if d else math.inf
        for i in range(n_rows - 1, -1, -1):
            weight, previous = problem.row_weights[i], 1.0
            for d in range(n_degrees):
                p = weight / (weight + ratios[d]) if problem.is_free[i, j] else 0.0
                scale = math.exp(p * (1 - p) / (2 * problem.row_variances[i]))
                out[i, j, d, 0], out[i, j, d, 1] = (1 - p) * scale, p * scale
                if problem.is_free[i, j]:
                    ratios[d] = (ratios[d] + weight) * previous / scale
                previous = out[i, j, d, 0]
    return out


@subkernel(allocates=True)
def _build_pair_stage(
    problem: PairProblem, choice_weights: Array, n_counts: int
) -> tuple[Stage, int]:
    """Return the first stage, and its demand for a count of 0.

    The two lower digits of a demand have one invalid value each, at which a subtraction
    that borrows arrives.
    """
    n_columns = len(problem.column_degrees)
    degree_a, degree_b = problem.row_degrees[0], problem.row_degrees[1]
    stride_b = n_counts + 1
    stride_a = stride_b * (degree_b + 2)
    is_valid = np.empty(stride_a * (degree_a + 1))
    for demand in range(len(is_valid)):
        is_valid[demand] = (
            demand % stride_b < n_counts and demand % stride_a < stride_a - stride_b
        )
    stage = _allocate_stage(np.int64(1), n_columns, np.int64(4), len(is_valid))
    for j, degree in enumerate(problem.column_degrees):
        for choice in range(4):
            has_a, has_b = choice & 1, choice >> 1
            stage.probabilities[0, j, choice] = (
                choice_weights[0, j, degree, has_a]
                * choice_weights[1, j, max(degree - has_a, 0), has_b]
            )
            is_shared = (has_a | problem.is_forced[0, j]) & (
                has_b | problem.is_forced[1, j]
            )
            stage.supplies[j, choice] = has_a * stride_a + has_b * stride_b + is_shared
    _fill_completions(stage, is_valid)
    return stage, degree_a * stride_a + degree_b * stride_b


@subkernel(allocates=True)
def _build_row_stage(choice_weights: Array, degree: int, states: Array) -> Stage:
    """Return the stage of one row, given its [column, remaining degree] table."""
    n_states, n_columns = states.shape
    stage = _allocate_stage(n_states, n_columns, np.int64(2), degree + 1)
    for j in range(n_columns):
        for choice in range(2):
            stage.supplies[j, choice] = choice
            for state in range(n_states):
                stage.probabilities[state, j, choice] = choice_weights[
                    j, states[state, j], choice
                ]
    _fill_completions(stage, np.empty(0))
    return stage


@subkernel(allocates=True)
def _allocate_stage(
    n_states: int, n_columns: int, n_choices: int, n_demands: int
) -> Stage:
    return Stage(
        np.empty((n_states, n_columns, n_choices)),
        np.empty((n_columns, n_choices), np.int64),
        np.zeros((n_states, n_columns + 1, n_demands)),
    )


@subkernel
def _fill_completions(stage: Stage, is_valid: Array) -> None:
    """Fill in C[j, s] = sum over choices of P(choice) * C[j + 1, s - supply]."""
    probabilities, supplies, completions = stage
    n_states, n_columns, n_choices = probabilities.shape
    for state in range(n_states):
        completions[state, n_columns, 0] = 1
        for j in range(n_columns - 1, -1, -1):
            later = completions[state, j + 1]
            for choice in range(n_choices):
                probability = probabilities[state, j, choice]
                shifted = completions[state, j, supplies[j, choice] :]
                for demand in range(len(shifted)):
                    shifted[demand] += probability * later[demand]
            for demand in range(len(is_valid)):
                completions[state, j, demand] *= is_valid[demand]


@subkernel(allocates=True)
def _sum_stages(
    problem: PairProblem,
    choice_weights: Array,
    stage: Stage,
    demand: int,
    max_states: int,
    random_state: Array,
) -> tuple[float, float]:
    """Return log P(all rows get their degrees, count), and its relative error.

    Once states have been resampled, each stage adds to the squared error the relative
    variance of the states' probabilities of meeting its demand, over `max_states`.
    """
    states, masses = np.empty((1, len(problem.column_degrees)), np.int64), np.empty(1)
    masses[0], log_mass, variance, is_resampled = 1.0, 0.0, 0.0, False
    for j, degree in enumerate(problem.column_degrees):
        states[0, j] = degree
    for row in range(1, len(problem.row_degrees)):
        if row > 1:
            demand = problem.row_degrees[row]
            stage = _build_row_stage(choice_weights[row], demand, states)
        total = mean = mean_square = 0.0
        for state in range(len(states)):
            success = stage.completions[state, 0, demand]
            total += masses[state]
            masses[state] *= success
            mean += masses[state]
            mean_square += masses[state] * success
        if mean == 0:
            return -math.inf, math.inf if is_resampled else 0.0
        log_mass += math.log(mean)
        if is_resampled:
            variance += max(mean_square * total / mean**2 - 1, 1e-6) / max_states
        for state in range(len(states)):
            masses[state] /= mean
        states, masses, resamples = _advance_stage(
            stage,
            demand,
            states,
            masses,
            problem.is_free[row],
            problem.column_group,
            max_states,
            random_state,
        )
        is_resampled |= resamples
    return log_mass + math.log(masses[0]), math.sqrt(variance)


@subkernel(inline="always")
def _hash_column(group: int, degree: int, has_chosen: int) -> np.uint64:
    """Return one term of a state's hash. Their sum ignores the order in a group."""
    return mix_bits(np.uint64((group << 32) + 2 * degree + has_chosen) + GOLDEN_GAMMA)


@subkernel(allocates=True)
def _advance_stage(
    stage: Stage,
    demand: int,
    states: Array,
    state_masses: Array,
    is_free: Array,
    column_group: Array,
    max_states: int,
    random_state: Array,
) -> tuple[Array, Array, bool]:
    """Let each column choose in turn. Return the new states and their masses.

    A *path* is a state with the choices so far. It splits its mass between the next
    column's choices, given that the demand is met. The third result says whether paths
    were resampled.
    """
    probabilities, supplies, completions = stage
    n_paths, n_columns, n_choices = probabilities.shape
    capacity = n_choices * (max_states + 2)
    # Index 0 holds the current paths, and index 1 their extensions by one column.
    masses, hashes = np.empty((2, capacity)), np.empty((2, capacity), np.uint64)
    origins = np.empty((2, capacity), np.int64)
    demands = np.empty((2, capacity), np.int64)
    # previous path * 4 + choice; the last row is for the extensions
    history = np.empty((n_columns + 1, capacity), np.int32)
    buckets = np.empty(4 * capacity, np.int32)
    for path in range(n_paths):
        masses[0, path], origins[0, path], demands[0, path] = (
            state_masses[path],
            path,
            demand,
        )
        hashes[0, path] = 0
        for j in range(n_columns):
            hashes[0, path] += _hash_column(column_group[j], states[path, j], 0)

    is_resampled = False
    for j in range(n_columns):
        if not is_free[j] and n_choices == 2:
            for path in range(n_paths):
                history[j, path] = 4 * path
            continue
        n_buckets, n_extended, total = 4, 0, 0.0
        while n_buckets < 2 * n_choices * n_paths:
            n_buckets *= 2
        for bucket in range(n_buckets):
            buckets[bucket] = -1
        for path in range(n_paths):
            origin, group = origins[0, path], column_group[j]
            degree = states[origin, j]
            other_columns = hashes[0, path] - _hash_column(group, degree, 0)
            scale = masses[0, path] / completions[origin, j, demands[0, path]]
            for choice in range(n_choices):
                remaining = demands[0, path] - supplies[j, choice]
                if remaining < 0:
                    continue
                mass = scale * probabilities[origin, j, choice]
                mass *= completions[origin, j + 1, remaining]
                if not mass > 0:
                    continue
                total += mass
                key = other_columns + _hash_column(group, degree - (choice + 1) // 2, 1)
                bucket = int(np.int64(key + np.uint64(remaining)) & (n_buckets - 1))
                match = buckets[bucket]
                while match >= 0:
                    if hashes[1, match] == key and demands[1, match] == remaining:
                        break
                    bucket = (bucket + 1) & (n_buckets - 1)
                    match = buckets[bucket]
                if match >= 0:
                    masses[1, match] += mass
                    continue
                buckets[bucket] = n_extended
                masses[1, n_extended], hashes[1, n_extended] = mass, key
                origins[1, n_extended], demands[1, n_extended] = origin, remaining
                history[n_columns, n_extended] = 4 * path + choice
                n_extended += 1
        if n_extended > max_states:
            threshold = total / max_states
            _resample(
                masses[1, :n_extended], history[n_columns], threshold, random_state
            )
            is_resampled = True
        n_paths = 0
        for index in range(n_extended):
            masses[0, n_paths], hashes[0, n_paths] = masses[1, index], hashes[1, index]
            origins[0, n_paths] = origins[1, index]
            demands[0, n_paths] = demands[1, index]
            history[j, n_paths] = history[n_columns, index]
            n_paths += masses[1, index] > 0
    new_states = _trace_states(states, origins[0, :n_paths], history, column_group)
    return new_states, masses[0, :n_paths], is_resampled


@subkernel
def _resample(
    masses: Array, history: Array, threshold: float, random_state: Array
) -> None:
    """Round the masses below `threshold` to it or to 0, and keep their expectations.

    This is pivotal sampling. It runs first among the
    extensions of one path, so that few paths lose all of theirs, and then among all.
    """
    for among_all in range(2):
        previous = -1
        for index in range(len(masses)):
            if not 0 < masses[index] < threshold:
                continue
            if previous < 0 or not (
                among_all or history[previous] >> 2 == history[index] >> 2
            ):
                previous = index
                continue
            total = masses[previous] + masses[index]
            larger = min(total, threshold)
            smaller = total - larger
            random_state[0] += GOLDEN_GAMMA
            uniform = np.int64(mix_bits(random_state[0]) >> np.uint64(11)) * 2.0**-53
            wins = uniform * (larger - smaller) < masses[index] - smaller
            winner, loser = (index, previous) if wins else (previous, index)
            masses[winner], masses[loser] = larger, smaller
            previous = winner if total < threshold else loser if smaller else -1


@subkernel(allocates=True)
def _trace_states(
    states: Array, origins: Array, history: Array, column_group: Array
) -> Array:
    """Apply each path's choices to its origin, and sort each group's degrees."""
    n_columns = len(column_group)
    out = np.empty((len(origins), n_columns), np.int64)
    for path, origin in enumerate(origins):
        previous = path
        for j in range(n_columns - 1, -1, -1):
            previous, choice = history[j, previous] >> 2, history[j, previous] & 3
            degree, k = states[origin, j] - (choice + 1) // 2, j
            while (
                k + 1 < n_columns
                and column_group[k + 1] == column_group[j]
                and out[path, k + 1] > degree
            ):
                out[path, k] = out[path, k + 1]
                k += 1
            out[path, k] = degree
    return out
