"""Type aliases shared by the whole package."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
#: Anything scikit-learn reads as a matrix: sparse, dense, a data frame, nested lists.
type MatrixLike = Any
type RandomStateLike = int | np.random.RandomState | np.random.Generator | None
