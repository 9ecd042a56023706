import numpy as np
import pytest

from skbip import LeverageProjector
from skbip.datasets import make_bipartite
from skbip.projection._significance.pvalue_bounds import bound_pvalues
from skbip.projection._significance.triples import Triples


@pytest.mark.parametrize("alternative", ["greater", "less", "two-sided"])
@pytest.mark.parametrize("n_strata", [1, 3])
def test_bound_pvalues_never_exceeds_pvalue(alternative, n_strata):
    X = make_bipartite(150, 300, 7000, n_groups=3, mixing=0.1, random_state=0).data
    null = LeverageProjector(strata=np.arange(300) % n_strata).fit(X)._projection_.null
    a, b = np.triu_indices(150, 1)
    counts = (X @ X.T).toarray()[a, b].astype(np.int32)
    triples = Triples(null.row_class[a], null.row_class[b], counts)
    bounds = bound_pvalues(null, triples, alternative, 0.0)
    assert len(bounds.indices) == bounds.histogram.sum() == len(counts)
    assert np.all(bounds.log_bounds <= null.compute_log_pvalue(*triples, alternative))
    assert np.mean(bounds.log_bounds > np.log(0.01)) > 0.5
