"""Pairs of rows, reduced to the three numbers that determine all their statistics."""

import math
from typing import NamedTuple

import numpy as np

from skbip._kernels import factorize_integers
from skbip._runtime import Array

_MIN_DEDUPLICATED_PAIRS = 1000


class Triples(NamedTuple):
    """Integer arrays (n_pairs,). Only `class_a` may hold the classes of new rows."""

    class_a: Array
    class_b: Array
    counts: Array

    def take(self, selection: Array | slice) -> Triples:
        return Triples(*(values[selection] for values in self))

    def sort_classes(self) -> Triples:
        """Order each pair, so that both directions give bit-identical statistics.

        New rows have the highest classes, so they stay in `class_a`.
        """
        a, b, counts = self
        return Triples(np.maximum(a, b), np.minimum(a, b), counts)

    def deduplicate(self) -> tuple[Triples, Array | slice]:
        """Return the distinct triples, and the index of each triple among them."""
        sizes = [int(values.max(initial=0)) + 1 for values in self]
        if len(self.counts) < _MIN_DEDUPLICATED_PAIRS or math.prod(sizes) >= 2**63:
            return self, slice(None)
        pairs = self.class_a.astype(np.int64) * sizes[1] + self.class_b
        inverse, keys = factorize_integers(pairs * sizes[2] + self.counts)
        pairs, counts = np.divmod(keys, sizes[2])
        class_a, class_b = np.divmod(pairs, sizes[1])
        return Triples(class_a, class_b, counts), inverse
