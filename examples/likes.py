"""Which films are liked by the same people, beyond being watched by the same people?"""

import numpy as np

from skbip import LeverageProjector, edge_table
from skbip.datasets import make_bipartite

# Generated viewers watch films of their own genre, and like them at random. The only
# real association is between films 0 and 1, about which each viewer has one opinion.
rng = np.random.default_rng(0)
dataset = make_bipartite(2000, 60, 30_000, n_groups=3, random_state=0)
rated = dataset.data.T.toarray() > 0
rated[:2] |= rng.random(2000) < 0.2
would_like = rng.random(rated.shape) < 0.5
would_like[1] = would_like[0]
liked = rated & would_like

for name, allowed in ("The plain null model", None), ("Given who rated what", rated):
    edges = edge_table(LeverageProjector(alpha=0.01).fit(liked, allowed=allowed))
    print(f"{name}: {len(edges)} significant pairs")
print(edges[["source", "target", "count", "expected"]].round().to_string(index=False))
