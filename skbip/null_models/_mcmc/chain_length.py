"""The burn-in and thinning of the chains, as given or as measured on pilot chains."""

import warnings
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from typing import Literal

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from skbip._kernels import TASK_COST, split_by_cost
from skbip._runtime import Array
from skbip._validation import check_count
from skbip.null_models._mcmc.chain import Chain
from skbip.null_models._mcmc.free_links import FreeLinks

type ChainLength = int | Literal["auto"]

# A shorter pilot cannot tell a slow decay from none. A longer one ends with a warning.
MIN_BURN_IN, MAX_BURN_IN = 32, 2**14
# Small matrices get several pilot chains, so that the decay exceeds the noise.
_PILOT_LINKS, _MAX_PILOTS = 20_000, 32
# The overlap has converged if doubling the rounds lowers it by less than this fraction
# of the moved links, plus so many standard deviations of noise.
_DECAY_TOLERANCE, _NOISE_STDS = 0.01, 3
# The autocorrelation of a link between consecutive samples. A shared column needs two
# links, so the autocorrelation of a count is much lower.
LINK_AUTOCORRELATION = 0.1


@dataclass(frozen=True)
class ChainSettings:
    """The validated sampling parameters."""

    n_resamples: int
    n_chains: int
    burn_in: ChainLength
    thinning: ChainLength
    seed: int

    def __post_init__(self) -> None:
        check_count(self.n_resamples, "n_resamples")
        check_count(self.n_chains, "n_chains")
        for name, minimum in ("burn_in", 0), ("thinning", 1):
            if not isinstance(value := getattr(self, name), str):
                check_count(value, name, minimum)
            elif value != "auto":
                raise ValueError(
                    f"{name} must be 'auto' or an int >= {minimum}; got {value!r}."
                )


@dataclass
class SamplingPlan:
    """All that determines the samples. Sample i comes from chain i % n_chains."""

    free: FreeLinks
    solver: str
    n_resamples: int
    n_chains: int
    burn_in: int
    thinning: int
    seed: int
    mixing_rounds: Array  # empty if no pilot chain ran
    mixing_overlap: Array  # the fraction of free links in their initial cell by then

    def start_chain(self, chain_index: int) -> Chain:
        """Return a new chain after its burn-in."""
        seed = np.random.SeedSequence(self.seed, spawn_key=(0, chain_index))
        chain = Chain(self.free, self.solver, seed)
        chain.advance(self.burn_in)
        return chain

    def iterate_samples(self, chain_index: int) -> Iterator[Chain]:
        """Yield one chain at each of its samples."""
        chain = self.start_chain(chain_index)
        for _ in range(chain_index, self.n_resamples, self.n_chains):
            chain.advance(self.thinning)
            yield chain


def make_plan(free: FreeLinks, solver: str, settings: ChainSettings) -> SamplingPlan:
    """Return a plan in which "auto" lengths are replaced by numbers of rounds."""
    n_resamples, n_chains, burn_in, thinning, seed = astuple(settings)
    rounds, overlap = np.zeros(0, int), np.zeros(0)
    if not free.matrix.nnz:
        burn_in, thinning = 0, 1
    if "auto" in (burn_in, thinning):
        rounds, overlap = _measure_overlap_decay(free, solver, seed)
    if burn_in == "auto":
        burn_in = int(rounds[-1])
    if thinning == "auto":
        stationary = overlap[-2:].mean()
        excess = np.minimum.accumulate(overlap) - stationary
        target = LINK_AUTOCORRELATION * (1 - stationary)
        thinning = max(1, int(np.ceil(np.interp(-target, -excess, rounds))))
    n_chains = min(n_chains, n_resamples)
    return SamplingPlan(
        free, solver, n_resamples, n_chains, burn_in, thinning, seed, rounds, overlap
    )


def _measure_overlap_decay(
    free: FreeLinks, solver: str, seed: int
) -> tuple[Array, Array]:
    """Return rounds 0, 1, 2, 4, ... and the overlap with the initial links after each.

    The overlap must converge in each log2 bin of row degree, because a few rows of high
    degree mix far more slowly than the rest.
    """
    n_pilots = int(np.clip(_PILOT_LINKS // free.matrix.nnz, 1, _MAX_PILOTS))
    seeds = np.random.SeedSequence(seed, spawn_key=(1,)).spawn(n_pilots)
    pilots = [Chain(free, solver, pilot_seed) for pilot_seed in seeds]
    degrees = np.diff(free.matrix.indptr)
    log2_bin = np.log2(degrees).astype(int)
    n_links = np.bincount(log2_bin, degrees) * n_pilots
    rounds, overlaps, converged = [0], [n_links], False
    while rounds[-1] < (MIN_BURN_IN if converged else MAX_BURN_IN):
        rounds.append(max(1, 2 * rounds[-1]))
        row_overlap = np.zeros(len(degrees))
        for pilot in pilots:
            pilot.advance(rounds[-1] - rounds[-2])
            sample = pilot.get_matrix()
            for rows in split_by_cost(sample.indptr, TASK_COST / 10):
                unmoved = free.matrix[rows].multiply(sample[rows])
                row_overlap[rows] += np.diff(unmoved.indptr)
        overlaps.append(np.bincount(log2_bin, row_overlap))
        n_moved = n_links - overlaps[-1]
        noise = np.sqrt(2 * np.minimum(n_moved, overlaps[-2]))
        tolerance = _DECAY_TOLERANCE * n_moved + _NOISE_STDS * noise
        converged = all(overlaps[-2] - overlaps[-1] <= tolerance) and any(n_moved)
    if not converged:
        warnings.warn(
            f"The {solver} chain was still mixing after {rounds[-1]} rounds. Set "
            "burn_in and thinning to numbers of rounds, or try another solver.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return np.array(rounds), np.sum(overlaps, axis=1) / n_links.sum()
