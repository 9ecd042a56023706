"""Direct association: a ridge regression of each row on its nearest rows."""

from skbip._regression.gram import Gram, sort_canonically
from skbip._regression.neighbors import find_neighbors
from skbip._regression.ridge_selection import select_ridge
from skbip._regression.solver import solve_regressions
