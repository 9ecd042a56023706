"""Agreement between rankings."""

from collections.abc import Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np

from skbip._runtime import Array, kernel
from skbip._validation import as_ids, check_real
from skbip.metrics._alignment import (
    ListsLike,
    RankedLists,
    encode_lists,
    is_recommendations,
)
from skbip.metrics._lists import EMPTY_INDEX, find_ranks

DEFAULT_PERSISTENCE = 0.9
#: After this many moves per object, a Fenwick tree replaces the insertion sort.
_MAX_MOVES_PER_OBJECT = 16


class KendallTau(NamedTuple):
    """Kendall's `tau`, and its distance `z` from 0 in standard deviations."""

    tau: Any
    z: Any


class _Rankings:
    """Several rankings, or several aligned batches, as padded lists of common codes."""

    def __init__(self, rankings: dict[str, ListsLike], k: int | None) -> None:
        is_batch = set(map(_is_batch, rankings.values()))
        if len(is_batch) != 1:
            raise ValueError("Pass single rankings or batches of rankings, not both.")
        self.is_batch = is_batch.pop()
        (name, first), *others = (
            (name, ranking if self.is_batch else _as_batch(ranking))
            for name, ranking in rankings.items()
        )
        first = RankedLists.from_input(first, k, name)
        self.batches = [first, *(first.align_lists(b, k, name) for name, b in others)]
        self.lists, self.n_codes = encode_lists(*self.batches)
        self.k = k or max(1, *(lists.shape[1] for lists in self.lists))

    def find_ranks(self, index: int = 1) -> Array:
        """Return the rank in the ranking `index` of each object of the first."""
        return find_ranks(self.lists[0], self.lists[index], self.n_codes)

    def format_result(self, values: Array) -> Any:
        return values if self.is_batch else float(values[0])


def _is_batch(ranking: ListsLike) -> bool:
    if hasattr(ranking, "__array__"):
        ranking = np.asanyarray(ranking)
    if isinstance(ranking, Mapping | Set):
        raise TypeError(
            f"A ranking must be a sequence; got a {type(ranking).__name__}. Convert a "
            "dict of rankings with pandas.Series to match it by label."
        )
    if is_recommendations(ranking) or getattr(ranking, "ndim", 1) == 2:
        return True
    first = next(iter(ranking), None)
    return first is not np.ma.masked and isinstance(first, list | range | np.ndarray)


def _as_batch(ranking: ListsLike) -> Array:
    if hasattr(ranking, "__array__"):
        return np.asanyarray(ranking)[None]
    return as_ids(list(ranking))[None]


def kendall_tau(
    ranking_a: ListsLike, ranking_b: ListsLike, *, shared_only: bool = False
) -> KendallTau:
    """Compute Kendall's rank correlation between two orderings of the same objects.

    Counting the D discordant pairs takes O(n + D) time, and never more than
    O(n log n). Unlike SciPy's `kendalltau`, this takes the objects in order, not
    their scores.

    Parameters
    ----------
    ranking_a, ranking_b : sequence, or batch of sequences
        Hashable objects, best first. A batch is a 2-D array, a masked array or a list
        of lists, and is compared row by row. A tuple inside a ranking is one object.
    shared_only : bool, default=False
        Compare the order of the objects that both rankings hold. Otherwise they must
        hold the same objects, once each.

    Returns
    -------
    tau, z : float, or ndarray for batches
        tau = 1 - 4 D / (n (n - 1)), and z is tau over its standard deviation for
        unrelated rankings, close to normal above n = 10. Both are NaN below n = 2.

    See Also
    --------
    top_k_overlap : Compare rankings that hold different objects.

    Examples
    --------
    >>> from skbip.metrics import kendall_tau
    >>> tau, z = kendall_tau([1, 2, 3, 4, 5], [5, 3, 4, 2, 1])
    >>> round(tau, 3), round(z, 3)
    (-0.8, -1.96)
    """
    rankings = _Rankings({"ranking_a": ranking_a, "ranking_b": ranking_b}, None)
    ranks = rankings.find_ranks()
    n_shared = np.count_nonzero(ranks != EMPTY_INDEX)
    size_a, size_b = (len(batch.entries) for batch in rankings.batches)
    if not (shared_only or size_a == size_b == n_shared):
        raise ValueError(
            f"Both rankings must hold the same objects, once each; they have {size_a} "
            f"and {size_b} entries and share {n_shared}. Pass shared_only=True to "
            "compare the shared ones."
        )
    return KendallTau(*map(rankings.format_result, compute_tau_from_ranks(ranks)))


def compute_tau_from_ranks(ranks: Array) -> KendallTau:
    """Correlate each row of `find_ranks` with its sorted order. Overwrites `ranks`."""
    n, n_discordant = np.zeros((2, len(ranks)))
    tree = np.empty(ranks.max(initial=0) + 2, dtype=np.int32)
    _count_inversions(ranks, tree, n, n_discordant)
    n[n < 2] = np.nan
    tau = 1 - 4 * n_discordant / (n * (n - 1))
    return KendallTau(tau, tau / np.sqrt(2 * (2 * n + 5) / (9 * n * (n - 1))))


@kernel
def _count_inversions(ranks: Array, tree: Array, sizes: Array, counts: Array) -> None:
    """Count the pairs i < j with ranks[row, i] > ranks[row, j], in each row.

    ranks : int32 (n_lists, width), overwritten. `EMPTY_INDEX` is skipped.
    tree : int32 (max rank + 2,), the workspace of the Fenwick tree.
    sizes, counts : float64 (n_lists,), receive the numbers of ranks and inversions.
    """
    for row in range(len(ranks)):
        values, size, count = ranks[row], 0, 0
        for value in values:
            if value != EMPTY_INDEX:
                values[size] = value
                size += 1
        # Each move of an insertion sort removes one inversion.
        for end in range(1, size):
            value, index = values[end], end
            while index and values[index - 1] > value:
                values[index] = values[index - 1]
                index -= 1
            values[index] = value
            count += end - index
            if count > _MAX_MOVES_PER_OBJECT * size:
                count += _count_inversions_by_tree(values[:size], tree)
                break
        sizes[row], counts[row] = size, count


@kernel
def _count_inversions_by_tree(values: Array, tree: Array) -> int:
    """Count the inversions of int32 `values` with a Fenwick tree."""
    tree[:] = 0
    count = 0
    for n_earlier, value in enumerate(values):
        count += n_earlier
        node = value + 1
        while node:
            count -= tree[node]
            node &= node - 1
        node = value + 1
        while node < len(tree):
            tree[node] += 1
            node += node & -node
    return count


def top_k_overlap(
    ranking_a: ListsLike, ranking_b: ListsLike, k: int | None = None
) -> Any:
    """Compute the number of objects in the top `k` of both rankings, divided by `k`.

    Parameters
    ----------
    ranking_a, ranking_b : sequence, or batch of sequences
        Hashable objects, best first. A batch is a 2-D array, a masked array or a list
        of lists, and is compared row by row. Empty entries and repeats never agree.
    k : int, default=None
        Only the first `k` entries count. By default, the greatest length.

    Returns
    -------
    float, or ndarray for batches
        From 0 to 1. Empty lists get 0.

    See Also
    --------
    rank_biased_overlap : Give the first ranks more weight.

    Examples
    --------
    >>> from skbip.metrics import top_k_overlap
    >>> top_k_overlap(["a", "b", "c", "d"], ["b", "e", "a", "f"])
    0.5
    """
    rankings = _Rankings({"ranking_a": ranking_a, "ranking_b": ranking_b}, k)
    n_shared = (rankings.find_ranks() != EMPTY_INDEX).sum(axis=1)
    return rankings.format_result(n_shared / rankings.k)


def rank_biased_overlap(
    ranking_a: ListsLike,
    ranking_b: ListsLike,
    k: int | None = None,
    *,
    persistence: float = DEFAULT_PERSISTENCE,
) -> Any:
    """Compute a mean of the top-d overlaps in which the first ranks weigh most.

    Depth d weighs (1 - p) p^(d - 1), and the overlap at `k` stands for all greater
    depths: the extrapolated measure of Webber, Moffat and Zobel (2010).

    Parameters
    ----------
    ranking_a, ranking_b : sequence, or batch of sequences
        Hashable objects, best first. A batch is a 2-D array, a masked array or a list
        of lists, and is compared row by row. Empty entries and repeats never agree.
    k : int, default=None
        Only the first `k` entries count. By default, the greatest length.
    persistence : float in (0, 1), default=0.9
        The p above. The mean depth is 1 / (1 - p).

    Returns
    -------
    float, or ndarray for batches
        From 0 to 1. Empty lists get 0.

    See Also
    --------
    top_k_overlap : Give all ranks equal weight.

    Examples
    --------
    >>> from skbip.metrics import rank_biased_overlap
    >>> rank_biased_overlap(["a", "b"], ["b", "a"], persistence=0.75)
    0.75
    """
    check_real(persistence, "persistence", 0, 1, closed="neither")
    rankings = _Rankings({"ranking_a": ranking_a, "ranking_b": ranking_b}, k)
    terms = compute_rbo_terms(rankings.find_ranks(), rankings.k, persistence)
    return rankings.format_result(np.minimum(terms.sum(axis=1), 1))


def compute_rbo_terms(
    ranks: Array, k: int, persistence: float = DEFAULT_PERSISTENCE
) -> Array:
    """Return what each entry of `find_ranks` adds to the rank-biased overlap."""
    depths = np.arange(1, k + 1)
    weights = persistence ** (depths - 1)
    weights[:-1] *= 1 - persistence
    # A shared object counts at every depth from the larger of its two ranks on.
    tail_sums = np.cumsum((weights / depths)[::-1])[::-1]
    first_depths = np.maximum(ranks, np.arange(ranks.shape[1]))
    return tail_sums[first_depths] * (ranks != EMPTY_INDEX)


def consensus(rankings: Sequence[ListsLike], k: int | None = None) -> Any:
    """Find the objects that are in the top `k` of every ranking.

    Parameters
    ----------
    rankings : sequence
        Rankings of hashable objects, best first, or equally long batches of them.
    k : int, default=None
        Only the first `k` entries count. By default, all of them.

    Returns
    -------
    ndarray, or list of ndarray for batches
        The objects, in the order of the first ranking.

    See Also
    --------
    top_k_overlap : The fraction that two rankings have in common.

    Examples
    --------
    >>> from skbip.metrics import consensus
    >>> consensus([[3, 1, 2], [1, 3, 4], [5, 1, 3]])
    array([3, 1])
    """
    if not len(rankings):
        raise ValueError("consensus needs at least one ranking; got none.")
    encoded = _Rankings({f"rankings[{i}]": r for i, r in enumerate(rankings)}, k)
    is_shared = encoded.lists[0] != EMPTY_INDEX
    for index in range(1, len(rankings)):
        is_shared &= encoded.find_ranks(index) != EMPTY_INDEX
    first = encoded.batches[0]
    objects = first.entries[is_shared[first.is_filled]]
    if not encoded.is_batch:
        return objects
    return np.split(objects, np.cumsum(is_shared.sum(axis=1)))[:-1]
