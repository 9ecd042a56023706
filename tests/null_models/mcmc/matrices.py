"""Matrices that are small enough to enumerate."""

import numpy as np

SKEWED = np.array([[1, 1, 1, 0, 0], [1, 1, 0, 1, 0], [1, 0, 0, 0, 1], [0, 1, 0, 0, 0]])
# Two blocks that vary independently, and a corner of fixed links.
TWO_BLOCKS = np.array(
    [
        [1, 1, 1, 1, 0, 1],
        [1, 1, 1, 0, 1, 0],
        [1, 0, 0, 0, 0, 0],
        [0, 1, 0, 0, 0, 0],
        [0, 0, 1, 0, 0, 0],
        [1, 1, 0, 0, 0, 0],
    ]
)
