"""Timings of other libraries. Each prints a note and returns None for a missing peer.

R is the executable that the variable RSCRIPT names, or `Rscript` on the PATH.
"""

import contextlib
import io
import os
import shutil
import subprocess
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse as sp

from benchmarks.harness import has_peer, time_call


def run_r(script, matrices, *arguments):
    """Run an R script of this directory on Matrix Market files; return its output."""
    rscript = shutil.which(os.environ.get("RSCRIPT", "Rscript"))
    one_thread = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory) / f"{i}.mtx" for i in range(len(matrices))]
        for path, matrix in zip(paths, matrices, strict=True):
            scipy.io.mmwrite(path, matrix)
        command = [rscript, Path(__file__).with_name(script), *paths, *arguments]
        options = {"capture_output": True, "text": True, "env": one_thread}
        run = rscript and subprocess.run(command, **options)
    if not run or run.returncode == 3:
        print("missing peer: R backbone")
        return None
    run.check_returncode()
    return run.stdout


@contextlib.contextmanager
def suppress_output():
    """Discard what a peer prints, and its warnings."""
    with (
        contextlib.redirect_stdout(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        yield


def time_backbone(links, model, allowed=None):
    """Time all significant pairs for "sdsm", and one sample for "fdsm"."""
    cells = (links > 0).astype(int)
    if allowed is not None:  # backbone's code for a prohibited cell is 10
        cells = cells + sp.csr_array(10 * ~allowed.toarray())
    output = run_r("backbone.R", [cells], model)
    return output and float(output.split()[-1])


def time_bicm(links):
    """Time all significant pairs of rows."""
    if not has_peer("bicm"):
        return None
    from bicm import BipartiteGraph

    def project(dense):
        graph = BipartiteGraph(dense)
        graph.compute_projection(
            rows=True, alpha=0.05, threads_num=1, progress_bar=False
        )

    dense = (links > 0).toarray().astype(int)
    with suppress_output():
        project(dense[:60])  # compiles
        return time_call(partial(project, dense), repeats=1)


def time_implicit(X, threads=1, repeats=3):
    """Time the top 50 cosine neighbours of the columns of users x items `X`."""
    if not has_peer("implicit"):
        return None
    from implicit.nearest_neighbours import CosineRecommender

    model, X = CosineRecommender(K=50, num_threads=threads), sp.csr_matrix(X)
    with suppress_output():
        return time_call(partial(model.fit, X, show_progress=False), repeats, threads)


def time_similaripy(X, threads=1, repeats=3):
    """Time the top 50 cosine neighbours of the columns of users x items `X`."""
    if not has_peer("similaripy"):
        return None
    import similaripy

    items = sp.csr_array(X.T, dtype=np.float32)
    options = {"verbose": False, "format_output": "csr", "num_threads": threads}
    return time_call(
        partial(similaripy.cosine, items, k=50, **options), repeats, threads
    )


def time_igraph(X, n_users=20, repeats=2):
    """Time one personalised PageRank on the user-item graph, over a sample of users."""
    if not has_peer("igraph"):
        return None
    import igraph

    links = X.tocoo()
    graph = igraph.Graph(sum(X.shape), np.c_[links.row, links.col + X.shape[0]])
    weights = links.data.tolist() if (links.data != 1).any() else None
    if weights:
        graph.es["weight"], weights = weights, "weight"
    users = np.random.default_rng(0).choice(X.shape[0], n_users).tolist()
    query = partial(graph.personalized_pagerank, damping=0.5, weights=weights)
    total = time_call(lambda: [query(reset_vertices=user) for user in users], repeats)
    return total / n_users
