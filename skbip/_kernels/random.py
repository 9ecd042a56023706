"""A counter-based random number generator (SplitMix64) for kernels."""

import numpy as np

from skbip._runtime import subkernel

#: The counter's increment, 2**64 divided by the golden ratio.
GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)


@subkernel
def mix_bits(word: np.uint64) -> np.uint64:
    """Apply the output function of SplitMix64, a bijective hash of a uint64."""
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@subkernel
def draw_below(counter: np.uint64, bound: int) -> int:
    """Return the uniform integer in [0, bound) that the uint64 `counter` determines."""
    return int(np.int64(mix_bits(counter) >> np.uint64(11)) * (bound * 2.0**-53))
