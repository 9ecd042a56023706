import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks import data
from skbip import LeverageProjector, edge_table


def make_chain(n_columns=4000):
    """Row 1 follows row 0, and row 2 follows row 1. The other rows are noise."""
    rng = np.random.default_rng(0)
    X = rng.random((40, n_columns)) < 0.2
    for row in 1, 2:
        X[row] = np.where(rng.random(n_columns) < 0.7, X[row - 1], X[row])
    return X


def test_fit_with_mediated_pair_shrinks_its_weight():
    plain, direct = (
        LeverageProjector(statistic=statistic).fit(make_chain()).graph_
        for statistic in ("leverage", "direct")
    )
    assert plain[0, 2] > 0.6 * plain[0, 1]
    assert direct[0, 2] < 0.35 * direct[0, 1]


def test_fit_matches_partial_correlations_of_dense_inverse():
    X = make_chain(600)
    projector = LeverageProjector(None, statistic="direct").fit(X)
    rows, degrees = np.arange(len(X)), X.sum(axis=1)
    leverage = projector.pair_statistics(rows[:, None], rows).leverage
    ridge = projector._projection_.ridge
    ridges = ridge * (degrees * degrees.sum() / (degrees @ degrees)) ** (1 / 3)
    for row in 0, 1, 2:
        block = [row, *(j for j in rows if j != row and leverage[row, j] > 0)]
        P = np.linalg.inv((leverage + np.diag(ridges))[np.ix_(block, block)])
        partial = -P[0, 1:] / np.sqrt(P[0, 0] * P.diagonal()[1:])
        best = partial.argmax()
        actual = projector.graph_[row, block[1:][best]]
        assert actual == pytest.approx(partial[best], rel=0.05)


def test_transform_is_independent_of_batch_and_n_jobs():
    X, projector = make_chain(600), LeverageProjector(5, statistic="direct")
    batch = projector.fit(X[2:]).transform(X[:2]).toarray()
    assert batch[1].argmax() == 0
    projector.set_params(n_jobs=2).fit(X[2:])
    for row in 0, 1:
        assert_allclose(projector.transform(X[[row]]).toarray()[0], batch[row])


def test_fit_on_movielens_links_toy_story_to_sequel():
    films = data.load_movielens("1m")
    projector = LeverageProjector(3, statistic="direct", correction=None)
    edges = edge_table(projector.fit(films.data.T), films.titles)
    assert "Toy Story 2 (1999)" in set(edges.target[edges.source == "Toy Story (1995)"])
