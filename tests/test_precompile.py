import gc

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numba.core.registry import CPUDispatcher

import skbip
from skbip.precompile import compile_kernels
from tests.utils import run_python


def get_loaded_signatures():
    """Return the kernels' signatures, whether compiled or loaded from the cache."""
    return {
        f"{dispatcher.py_func.__name__}{signature}"
        for dispatcher in gc.get_objects()
        if issubclass(type(dispatcher), CPUDispatcher)
        for signature in dispatcher.signatures
    }


def run_defaults(X):
    for projector in skbip.LeverageProjector(), skbip.CorrelationProjector():
        projector.fit(X.T).transform(X.T[:5])
    skbip.LeverageProjector(alpha=0.01).fit(X)
    for name in "Direct", "Leverage", "Popular", "Tangent":
        model = getattr(skbip, f"{name}Recommender")().fit(X)
        model.recommend(X[:200], 5)
        model.recommend(X[:1])
        model.similar_items([[1], [2]])
    skbip.TangentRanker().fit(sp.csr_array(X.T @ X)[:300, :300]).rank([1, 2])
    users, items = X.nonzero()
    times = pd.to_datetime(np.arange(len(users)) * 7919 % 1000, unit="D")
    table = pd.DataFrame({"u": users.astype(str), "i": items, "t": times})
    for time in None, "t":
        model = skbip.TableRecommender(user="u", item="i", time=time).fit(table)
        model.recommend(table.u[0])


def print_new_signatures(matrices):
    compile_kernels()
    precompiled = get_loaded_signatures()
    assert len(precompiled) > 20
    for X in matrices:
        run_defaults(X)
    print(*sorted(get_loaded_signatures() - precompiled), sep="\n")


def generate_other_matrices():
    yield skbip.datasets.load_southern_women().data
    yield np.random.default_rng(1).poisson(0.4, (150, 40)).astype(np.float32)
    yield skbip.datasets.make_bipartite(700, 3000, 60_000, random_state=1).data


def test_compile_kernels_covers_default_calls_on_other_data():
    code = f"from {__name__} import *; print_new_signatures(generate_other_matrices())"
    assert not run_python(code).strip()
