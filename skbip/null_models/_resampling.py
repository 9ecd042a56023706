"""Random matrices with given margins, and tests of any statistic against them."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from itertools import islice
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from sklearn.utils import Bunch

from skbip._runtime import (
    Array,
    MatrixLike,
    RandomStateLike,
    check_memory,
    compute_block_size,
    map_tasks,
    show_progress,
)
from skbip._validation import check_option, draw_seed
from skbip.null_models._base import ALTERNATIVES
from skbip.null_models._constraints import read_constrained_matrix
from skbip.null_models._mcmc.chain import SAMPLERS, Chain
from skbip.null_models._mcmc.chain_length import (
    ChainLength,
    ChainSettings,
    SamplingPlan,
    make_plan,
)

# Each chain buffers samples with this many links in total. A matrix's fixed overhead
# counts as `_OVERHEAD_LINKS`.
_BUFFERED_LINKS, _OVERHEAD_LINKS = 2**19, 1000
# Values this close, relatively, are ties: the order of a sum changes its rounding.
TIE_TOLERANCE = 1e-12


def sample_fdsm(
    X: MatrixLike,
    n_resamples: int = 1000,
    *,
    strata: Any = None,
    allowed: Any = None,
    solver: str = "curveball",
    n_chains: int = 8,
    burn_in: ChainLength = "auto",
    thinning: ChainLength = "auto",
    n_jobs: int | None = None,
    random_state: RandomStateLike = None,
    verbose: int = 0,
) -> Iterator[sp.csr_array]:
    """Yield uniform random 0/1 matrices with the row and column sums of `X`.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_rows, n_columns)
        Any positive entry is a link.
    n_resamples : int, default=1000
        How many matrices to yield. Only a few are in memory at a time.
    strata : array-like of shape (n_columns,), default=None
        A label for each column. Every row keeps its degree within every stratum.
    allowed : boolean matrix of the shape of `X`, or Windows, default=None
        The cells that could have been links. All others stay empty.
    solver : {"curveball", "swap"}, default="curveball"
        Global curveball trades, or the slower edge swaps of Zweig's paper.
    n_chains : int, default=8
        The number of independent chains. Sample i comes from chain ``i % n_chains``.
    burn_in, thinning : int or "auto", default="auto"
        Rounds before a chain starts, and before each sample. "auto" measures how fast
        the overlap of a pilot chain with `X` decays.
    n_jobs : int, default=None
        The number of chains that run at once. It does not change the result.
    random_state : int, RandomState, Generator or None, default=None
        Fixes the samples.
    verbose : int, default=0
        Show a progress bar.

    Returns
    -------
    iterator of csr_array of shape (n_rows, n_columns)
        The matrices, with entries of 0 and 1.

    See Also
    --------
    null_test : Compare any statistic with its values on these matrices.

    Examples
    --------
    >>> from skbip.null_models import sample_fdsm
    >>> X = [[1, 1, 0], [0, 1, 1], [1, 0, 0]]
    >>> for sample in sample_fdsm(X, 2, random_state=0):
    ...     print(sample.sum(axis=1), sample.sum(axis=0))
    [2 2 1] [2 2 1]
    [2 2 1] [2 2 1]
    """
    check_option(solver, "solver", SAMPLERS)
    settings = ChainSettings(
        n_resamples, n_chains, burn_in, thinning, draw_seed(random_state)
    )
    data = read_constrained_matrix(X, strata, allowed)
    plan = make_plan(data.find_free_links(), solver, settings)
    samples = islice(_interleave_chains(plan, n_jobs), n_resamples)
    return show_progress(samples, n_resamples, verbose, "Sampling")


def null_test(
    X: MatrixLike,
    statistic: Callable[[sp.csr_array], ArrayLike],
    *,
    strata: Any = None,
    allowed: Any = None,
    n_resamples: int = 9999,
    alternative: str = "greater",
    solver: str = "curveball",
    n_chains: int = 8,
    burn_in: ChainLength = "auto",
    thinning: ChainLength = "auto",
    n_jobs: int | None = None,
    random_state: RandomStateLike = None,
    verbose: int = 0,
) -> Bunch:
    """Test a statistic of `X` against matrices with the same row and column sums.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_rows, n_columns)
        Any positive entry is a link.
    statistic : callable
        Takes a 0/1 `csr_array` of integers, and returns a number, an array or a
        sparse matrix.
    strata : array-like of shape (n_columns,), default=None
        A label for each column. Every row keeps its degree within every stratum.
    allowed : boolean matrix of the shape of `X`, or Windows, default=None
        The cells that could have been links. All others stay empty.
    n_resamples : int, default=9999
        The smallest one-sided p-value is ``1 / (n_resamples + 1)``.
    alternative : {"greater", "less", "two-sided"}, default="greater"
        The tail. A two-sided p-value is twice the smaller one-sided one.
    solver : {"curveball", "swap"}, default="curveball"
        Global curveball trades, or the slower edge swaps of Zweig's paper.
    n_chains : int, default=8
        The number of independent chains.
    burn_in, thinning : int or "auto", default="auto"
        Rounds before a chain starts, and before each sample. "auto" measures how fast
        the overlap of a pilot chain with `X` decays.
    n_jobs : int, default=None
        The number of chains that run at once. It does not change the result.
    random_state : int, RandomState, Generator or None, default=None
        Fixes the samples, which are those that `sample_fdsm` yields.
    verbose : int, default=0
        Show a progress bar.

    Returns
    -------
    Bunch
        The observed `statistic`, its `pvalue`, and the `null_distribution`, whose
        first axis runs over the samples. `effect_size` is the standardised effect
        size: the statistic minus its mean on the samples, divided by their standard
        deviation. It is NaN where the statistic never varies. An element that is NaN
        for `X` or for any sample has a NaN `pvalue` and `effect_size`. If all
        elements do, a ValueError is raised.

    See Also
    --------
    sample_fdsm : Yield the random matrices themselves.
    skbip.LeverageProjector : Test the co-occurrence of every pair without sampling.

    Examples
    --------
    >>> import numpy as np
    >>> from skbip.null_models import null_test
    >>> X = np.kron(np.eye(2), np.ones((4, 4)))
    >>> result = null_test(
    ...     X, lambda m: (m @ m.T).power(2).sum(), n_resamples=99, random_state=0
    ... )
    >>> print(result.statistic, result.pvalue)
    512.0 0.01
    """
    check_option(alternative, "alternative", ALTERNATIVES)
    check_option(solver, "solver", SAMPLERS)
    settings = ChainSettings(
        n_resamples, n_chains, burn_in, thinning, draw_seed(random_state)
    )
    data = read_constrained_matrix(X, strata, allowed)
    try:
        observed = _as_float_array(statistic(data.links.astype(np.int64)))
    except Exception as error:
        raise ValueError(
            f"statistic failed on X, with {type(error).__name__}: {error}. Its input "
            "is a sparse matrix, a scipy.sparse.csr_array. If it needs a dense one, "
            "call toarray() first."
        ) from error
    _check_any_defined(np.isnan(observed), "X")
    check_memory(
        26.0 * n_resamples * observed.size,
        f"{n_resamples:,} samples of {observed.size:,} values",
        "Return fewer values, or lower n_resamples.",
    )
    plan = make_plan(data.find_free_links(), solver, settings)
    null = np.empty((n_resamples, *observed.shape))
    results = map_tasks(
        _evaluate_chain,
        range(plan.n_chains),
        plan,
        statistic,
        n_jobs=n_jobs,
        verbose=verbose,
        description="Sampling chains",
    )
    for chain_index, values in enumerate(results):
        null[chain_index :: plan.n_chains] = np.asarray(values)
    is_undefined = np.isnan(observed) | np.isnan(null).any(axis=0)
    _check_any_defined(is_undefined, "a sample")

    tolerance = TIE_TOLERANCE * np.abs(np.nan_to_num(observed))
    greater = (1 + np.sum(null >= observed - tolerance, axis=0)) / (1 + n_resamples)
    less = (1 + np.sum(null <= observed + tolerance, axis=0)) / (1 + n_resamples)
    two_sided = np.minimum(2 * np.minimum(greater, less), 1)
    pvalue = {"greater": greater, "less": less, "two-sided": two_sided}[alternative]
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = null.mean(axis=0)
        std = np.sqrt(((null - mean) ** 2).sum(axis=0) / (n_resamples - 1))
        varies = std > TIE_TOLERANCE * np.abs(mean)
        effect_size = np.where(varies, (observed - mean) / std, np.nan)
    return Bunch(
        statistic=observed[()],
        pvalue=np.where(is_undefined, np.nan, pvalue)[()],
        effect_size=effect_size[()],
        null_distribution=null,
    )


def _as_float_array(result: Any) -> Array:
    if np.ma.isMA(result):
        return np.ma.filled(result.astype(float), np.nan)
    return np.asarray(result.toarray() if sp.issparse(result) else result, dtype=float)


def _check_any_defined(is_undefined: Array, source: str) -> None:
    if is_undefined.size and is_undefined.all():
        raise ValueError(
            f"statistic returned NaN for {source}, and no element has a p-value. "
            "Return a number for every matrix, as with numpy.nan_to_num."
        )


def _evaluate_chain(
    chain_index: int, plan: SamplingPlan, statistic: Callable[[sp.csr_array], ArrayLike]
) -> list[Array]:
    return [
        _as_float_array(statistic(plan.free.restore_matrix(chain.get_matrix())))
        for chain in plan.iterate_samples(chain_index)
    ]


def _interleave_chains(
    plan: SamplingPlan, n_jobs: int | None
) -> Iterator[sp.csr_array]:
    """Yield the samples in order, drawing one bounded batch per chain at a time."""
    n_links = plan.free.matrix.nnz + plan.free.fixed.nnz
    batch_size = compute_block_size(
        12 * (n_links + 1) * plan.n_chains,
        _BUFFERED_LINKS // (n_links + _OVERHEAD_LINKS),
    )
    states: Any = range(plan.n_chains)
    for n_left in range(-(-plan.n_resamples // plan.n_chains), 0, -batch_size):
        n_samples = min(batch_size, n_left)
        results = map_tasks(_draw_batch, states, plan, n_samples, n_jobs=n_jobs)
        states, batches = zip(*results, strict=True)
        for samples in zip(*batches, strict=True):
            yield from samples


def _draw_batch(
    state: int | Chain, plan: SamplingPlan, n_samples: int
) -> tuple[Chain, list[sp.csr_array]]:
    """Continue a chain, or start the one with this index. Return it and its samples."""
    # A task's input may be read-only, or be needed again for a retry.
    chain = deepcopy(state) if isinstance(state, Chain) else plan.start_chain(state)
    samples = []
    for _ in range(n_samples):
        chain.advance(plan.thinning)
        samples.append(plan.free.restore_matrix(chain.get_matrix()))
    return chain, samples
