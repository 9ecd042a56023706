"""Random walks with restart, and TANGENT (Onuma, Tong and Faloutsos, 2009).

| Module | In the paper |
|---|---|
| `graph` | The normalised adjacency matrix of Equation 2 |
| `chebyshev`, `forward_push` | Iterative solutions of Equation 2 |
| `relevance` | Relevance to a node (Equation 3) and to a set of nodes (Equation 5) |
| `dense_inverse` | The precomputed matrix R of Equation 4 |
| `bridging` | The bridging score (Algorithm 1) |
| `tangent_score` | Relevance times bridging (Section 3.6) |

`solver_selection` chooses among the solvers. `scorer` and `top_k` answer queries, and
`attribution` explains the answers.
"""

from skbip._random_walk.attribution import find_top_sources
from skbip._random_walk.bridging.scores import (
    compute_bipartite_bridging,
    compute_bridging,
)
from skbip._random_walk.graph import (
    COLUMNS,
    ROWS,
    Walk,
    compute_inverse_sqrt,
    find_bipartition,
)
from skbip._random_walk.relevance import compute_node_relevance
from skbip._random_walk.scorer import NodeScorer
from skbip._random_walk.solver_selection import MAX_SMALL_SIDE, make_walk
from skbip._random_walk.tangent_score import compute_node_weights
