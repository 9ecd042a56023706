"""The stability study of Zweig (2010), sections III and IV."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
from sklearn.utils import Bunch

from skbip._runtime import Array, MatrixLike, RandomStateLike, check_memory, map_tasks
from skbip._validation import check_count, draw_seed
from skbip.metrics import EMPTY_INDEX, compute_tau_from_ranks, find_ranks
from skbip.model_selection._refits import (
    ProjectorInput,
    clone_with_seed,
    compute_hub_weights,
    draw_disjoint_samples,
    encode_pairs,
    rank_sample,
)


def stability_study(
    projector: Any,
    X: MatrixLike,
    *,
    allowed: Any = None,
    n_samples: int = 5,
    k: int | Sequence[int] = 10,
    n_edges: int | Sequence[int] = 100,
    n_jobs: int | None = None,
    random_state: RandomStateLike = None,
    verbose: int = 0,
) -> Bunch:
    """Project disjoint samples of the columns, and compare their rankings.

    Parameters
    ----------
    projector : estimator or callable
        A projector, of which copies are fitted, or a function from a sparse matrix to
        the (n_rows, n_rows) similarities of its rows, such as `cosine_similarity`. A
        projector's `n_neighbors` does not limit the global list.
    X : sparse matrix or array-like of shape (n_rows, n_columns)
        The rows are ranked, and the columns are split at random into the samples.
    allowed : boolean matrix of the shape of `X`, or Windows, default=None
        For a projector, the cells that could have been links.
    n_samples : int, default=5
        The number of samples, at least 2.
    k, n_edges : int or sequence of int, default=10, 100
        The length of each row's local list, and of the global list of pairs. A
        sequence adds a leading axis to the results, for a curve over the lengths.
    n_jobs : int, default=None
        The number of samples that are projected at once, by default scikit-learn's
        thread count. It never changes the result.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the samples, and a projector that has no seed of its own.
    verbose : int, default=0
        Show a progress bar.

    Returns
    -------
    Bunch
        `global_list` holds one value of each measure, and `local_lists` one per row.

        - `k`: the requested length. `length`: the mean actual length.
        - `overlap`: the entries that two samples share, over `k`, averaged over all
          pairs of samples.
        - `adjusted_overlap`: the same with hubs discounted, as in
          `make_stability_scorer`. For the global list, the local lists of the largest
          `k` define the hubs.
        - `consensus`: the entries that every sample lists, over `k`.
        - `tau`, `z`: Kendall's tau of the consensus entries between the first sample
          and each other, averaged, and its z value. NaN below two such entries.

        `samples` holds the columns of each sample.

    See Also
    --------
    make_stability_scorer : One score, for a search.
    skbip.plotting.StabilityDisplay : Draw the measures against the length.

    Examples
    --------
    >>> from skbip import LeverageProjector
    >>> from skbip.datasets import make_bipartite
    >>> from skbip.model_selection import stability_study
    >>> films = make_bipartite(3000, 100, random_state=0).data.T
    >>> study = stability_study(LeverageProjector(), films, n_samples=3, random_state=0)
    >>> bool(study.global_list.overlap > 0.5), study.local_lists.overlap.shape
    (True, (100,))
    """
    check_count(n_samples, "n_samples", 2)
    for name, lengths in ("k", k), ("n_edges", n_edges):
        for length in np.ravel(lengths).tolist() or [0]:
            check_count(length, name)
    seed = draw_seed(random_state)
    projector = clone_with_seed(projector, seed)
    data = ProjectorInput.from_matrix(X, projector, allowed)
    n_rows, n_columns = data.X.shape
    samples = draw_disjoint_samples(n_columns, n_samples, seed, "columns")
    width = min(int(np.max(k)), n_rows)
    check_memory(
        12 * (n_samples + 2) * n_rows * width,
        f"{n_samples} x {n_rows:,} lists of {width:,} rows",
        "Lower k or n_samples.",
    )
    shared = projector, data, width, int(np.max(n_edges))
    options: Any = {"n_jobs": n_jobs, "verbose": verbose, "description": "Samples"}
    results = map_tasks(rank_sample, samples, *shared, **options)
    neighbors, pairs = zip(*results, strict=True)

    pair_lists, pair_weights = encode_pairs(
        pairs, compute_hub_weights(neighbors, n_rows)
    )
    global_results = [
        _compare_lists(
            [lists[:, :length] for lists in pair_lists], pair_weights, length
        )
        for length in np.ravel(n_edges)
    ]
    local_results = []
    for length in np.ravel(k):
        prefixes = [np.ascontiguousarray(lists[:, :length]) for lists in neighbors]
        hub_weights = compute_hub_weights(prefixes, n_rows)
        local_results.append(_compare_lists(prefixes, hub_weights, length))
    return Bunch(
        global_list=_stack_results(global_results, n_edges, rows=0),
        local_lists=_stack_results(local_results, k, rows=slice(None)),
        samples=samples,
    )


def _compare_lists(
    samples: list[Array], hub_weights: Array, k: int
) -> dict[str, Array]:
    """Return each measure for each row, given one (n_lists, k) array per sample."""
    n_codes, (first, *others) = len(hub_weights), samples
    n_entries = k * len(samples) * len(others) / 2
    overlaps = np.zeros((2, len(first)))
    for left, right in combinations(samples, 2):
        is_shared = find_ranks(left, right, n_codes) != EMPTY_INDEX
        overlaps += is_shared.sum(axis=1), (is_shared * hub_weights[left]).sum(axis=1)
    ranks = np.array([find_ranks(first, other, n_codes) for other in others])
    is_consensus = (ranks != EMPTY_INDEX).all(axis=0)
    ranks[:, ~is_consensus] = EMPTY_INDEX
    tau, z = np.mean(list(map(compute_tau_from_ranks, ranks)), axis=0)
    return {
        "length": np.mean([(s != EMPTY_INDEX).sum(axis=1) for s in samples], axis=0),
        "overlap": overlaps[0] / n_entries,
        "adjusted_overlap": overlaps[1] / n_entries,
        "consensus": is_consensus.sum(axis=1) / k,
        "tau": tau,
        "z": z,
    }


def _stack_results(results: list[dict[str, Array]], lengths: Any, rows: Any) -> Bunch:
    """Stack one result per length. A scalar length gets no leading axis."""
    index = slice(None) if np.ndim(lengths) else 0
    measures = {
        name: np.array([result[name] for result in results])[index, rows]
        for name in results[0]
    }
    return Bunch(k=np.ravel(lengths)[index], **measures)
