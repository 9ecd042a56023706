from collections import Counter
from itertools import combinations
from typing import ClassVar

import numpy as np
import pytest
from sklearn.cluster import DBSCAN
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer

from skbip import (
    CorrelationProjector,
    LeverageProjector,
    LeverageRecommender,
    PopularRecommender,
    TangentRecommender,
)
from skbip.datasets import make_bipartite
from skbip.model_selection import make_stability_scorer, stability_study
from tests import naive
from tests.model_selection.models import CustomPopular, NoScores

X = make_bipartite(1200, 40, 9000, max_popularity=1, random_state=0).data
NOISE = make_bipartite(1200, 40, 9000, n_groups=1, random_state=0).data


def make_projector(**options):
    return LeverageProjector(solver="analytic", **options)


def count_cooccurrences(sample):
    return (sample @ sample.T).toarray()


def compute_naive_measures(lists, k):
    first, *others = lists = [each[:k] for each in lists]
    shared = [entry for entry in first if all(entry in other for other in others)]
    return {
        "length": np.mean(list(map(len, lists))),
        "overlap": np.mean(
            [naive.compute_overlap(*pair, k) for pair in combinations(lists, 2)]
        ),
        "consensus": len(shared) / k,
        "tau": np.mean([naive.compute_kendall_tau(shared, other) for other in others]),
    }


def test_stability_study_matches_naive():
    films = X[:150].T.tocsr()
    study = stability_study(
        count_cooccurrences, films, n_samples=3, k=[3, 50], n_edges=20, random_state=0
    )
    assert sorted(np.concatenate(study.samples)) == list(range(150))
    graphs = [count_cooccurrences(films[:, sample]) for sample in study.samples]
    pairs = [naive.find_top_pairs(graph, 20) for graph in graphs]
    for name, value in compute_naive_measures(pairs, 20).items():
        assert study.global_list[name] == pytest.approx(value)
    neighbors = [naive.find_top_neighbors(graph, 50) for graph in graphs]
    for row, lists in enumerate(zip(*neighbors, strict=True)):
        for index, k in enumerate(study.local_lists.k):
            for name, value in compute_naive_measures(lists, k).items():
                actual = study.local_lists[name][index, row]
                assert actual == pytest.approx(value, nan_ok=True)


def test_stability_study_global_list_ignores_n_neighbors_and_n_jobs():
    short, long = (
        stability_study(
            make_projector(n_neighbors=n),
            X.T,
            n_edges=60,
            n_jobs=n_jobs,
            random_state=0,
        )
        for n, n_jobs in ((1, 2), (None, 1))
    )
    for name in "overlap", "consensus", "tau":
        assert short.global_list[name] == long.global_list[name]
    assert short.global_list.length == 60


def test_stability_study_invalid_input_raises_value_error():
    with pytest.raises(ValueError, match="at least as many columns"):
        stability_study(cosine_similarity, np.ones((3, 2)))
    with pytest.raises(ValueError, match="k == 0"):
        stability_study(cosine_similarity, X.T, k=[5, 0])
    with pytest.raises(ValueError, match="must compare all 40 rows"):
        stability_study(lambda sample: sample, X.T)


@pytest.mark.parametrize("scope", ["local", "global"])
@pytest.mark.parametrize("measure", ["overlap", "rbo", "tau"])
def test_stability_scorer_ranks_structure_above_noise_and_empty_lists(scope, measure):
    scorer = make_stability_scorer(7, measure=measure, scope=scope)
    planted, noise = (
        scorer(make_projector().fit(each.T), each.T) for each in (X, NOISE)
    )
    assert 1 >= planted > noise + 0.1
    assert scorer(make_projector(min_leverage=1e9).fit(X.T), X.T) == 0
    assert scorer(NoScores().fit(X), X) == 0
    empty = LeverageRecommender(make_projector(min_leverage=1e9)).fit(X[:1000])
    assert scorer(empty, X[1000:]) == 0


@pytest.mark.parametrize("adjusted", [False, True])
def test_stability_scorer_equals_study_with_two_samples(adjusted):
    options = {"n_samples": 2, "n_edges": 10, "random_state": 0}
    study = stability_study(make_projector(), X.T, **options)
    name = "adjusted_overlap" if adjusted else "overlap"
    for scope, result in ("local", study.local_lists), ("global", study.global_list):
        scorer = make_stability_scorer(scope=scope, adjusted=adjusted)
        actual = scorer(make_projector().fit(X.T), X.T)
        assert actual == pytest.approx(np.mean(result[name]))


def test_stability_scorer_finds_projector_inside_pipeline():
    steps = Binarizer(), make_projector(mode="distance"), DBSCAN(metric="precomputed")
    scorer = make_stability_scorer()
    assert scorer(make_pipeline(*steps).fit(X.T), X.T) == scorer(
        make_projector().fit(X.T), X.T
    )


class FitRecorder(CustomPopular):
    fits: ClassVar = []

    def fit(self, X, y=None):
        self.interactions_ = X
        self.fits.append(set(X.data))
        return super().fit(X)


def test_stability_scorer_refits_recommender_on_disjoint_users():
    numbered = X[:100].multiply(np.arange(1, 101)[:, None]).tocsr()
    make_stability_scorer()(FitRecorder().fit(numbered), X[100:200] * 999)
    whole, first, second = FitRecorder.fits
    assert len(first) == len(second) == 50
    assert first | second == whole


def test_stability_scorer_increases_with_training_users():
    scorer = make_stability_scorer(5, adjusted=False)
    few, many = (TangentRecommender().fit(X[:n]) for n in (20, 1000))
    assert scorer(few, X[1000:]) + 0.1 < scorer(many, X[1000:])


def test_stability_study_adjusted_overlap_matches_naive():
    options = {"n_samples": 2, "k": 4, "n_edges": 15, "random_state": 0}
    study = stability_study(count_cooccurrences, X.T, **options)
    graphs = [count_cooccurrences(X[sample].T) for sample in study.samples]
    left, right = (naive.find_top_neighbors(graph, 4) for graph in graphs)
    counts = Counter(row for neighbors in left + right for row in neighbors)
    mean = counts.total() / 80

    def compute_weight(row):
        degree = counts[row] / 2
        return min(1, mean / (40 - mean) / (degree / (40 - degree))) if degree else 1

    pairs = zip(left, right, strict=True)
    expected = [sum(map(compute_weight, set(a) & set(b))) / 4 for a, b in pairs]
    assert study.local_lists.adjusted_overlap == pytest.approx(expected)
    assert np.mean(expected) < 0.9 * study.local_lists.overlap.mean()
    shared = set.intersection(
        *(set(naive.find_top_pairs(graph, 15)) for graph in graphs)
    )
    expected = sum(min(map(compute_weight, pair)) for pair in shared) / 15
    assert study.global_list.adjusted_overlap == pytest.approx(expected)


@pytest.mark.parametrize("scope", ["local", "global"])
@pytest.mark.parametrize("measure", ["overlap", "rbo", "tau"])
def test_stability_scorer_most_popular_list_scores_near_zero(scope, measure):
    users = make_bipartite(2200, 60, 20_000, random_state=0).data
    model, options = (
        PopularRecommender().fit(users[:2000]),
        {"measure": measure, "scope": scope},
    )
    assert make_stability_scorer(**options)(model, users[2000:]) < 0.02
    assert make_stability_scorer(**options, adjusted=False)(model, users[2000:]) > 0.6


@pytest.mark.parametrize("diffusion", [False, True])
def test_stability_scorer_correlation_projector_ranks_structure_above_noise(diffusion):
    model, scorer = CorrelationProjector(diffusion=diffusion), make_stability_scorer(7)
    planted, noise = (scorer(model.fit(each.T), each.T) for each in (X, NOISE))
    assert planted > noise + 0.1


def test_stability_study_correlation_global_list_ignores_n_neighbors():
    options = {"n_samples": 2, "n_edges": 30, "random_state": 0}
    short, long = (
        stability_study(CorrelationProjector(n), X.T, **options).global_list
        for n in (1, 39)
    )
    assert (short.length, short.overlap) == (30, long.overlap)
