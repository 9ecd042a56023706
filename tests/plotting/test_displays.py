from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.stats import hypergeom
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer

from skbip import (
    ByLabel,
    CorrelationProjector,
    LeverageProjector,
    LeverageRecommender,
    PopularRecommender,
    TableRecommender,
    TangentRecommender,
)
from skbip.datasets import load_southern_women, make_bipartite
from skbip.model_selection import compare_recommenders, stability_study
from skbip.plotting import (
    ComparisonDisplay,
    MixingDisplay,
    NullDistributionDisplay,
    PairHeatmapDisplay,
    ProjectionDisplay,
    RankShiftDisplay,
    RelevanceBridgingDisplay,
    StabilityDisplay,
    TradeOffDisplay,
)
from skbip.plotting._base import symmetrize_graph
from tests import naive

WOMEN = load_southern_women()
DATASET = make_bipartite(600, 40, 4000, n_groups=3, ratings=True, random_state=0)
# Drawing this string raises an error if matplotlib parses it as mathtext.
INVALID_MATHTEXT = r"_$5 \nothing^^ $10"
NAMES = [f"{INVALID_MATHTEXT} {i}" for i in range(40)]
RESULTS = {
    "params": [{"walk__b": INVALID_MATHTEXT + str(i), "same": 1} for i in range(4)],
    "mean_test_ndcg": [0.3, 0.2, 0.1, np.nan],
    "mean_test_surprise": [0.0, 0.4, 0.3, 9.0],
}

COMPARISON = pd.DataFrame(
    [
        (INVALID_MATHTEXT, 0.2, 0.0, 0.0, 0.0),
        ("better", 0.3, 0.1, 0.05, 0.15),
        ("unclear", 0.21, 0.01, -0.02, 0.04),
        ("worse", 0.1, -0.1, -0.12, -0.08),
    ],
    columns=["model", "score", "difference", "ci_low", "ci_high"],
)


def fit_projector(**options):
    return LeverageProjector(4, random_state=0, **options).fit(DATASET.data.T)


def draw_query(display, **options):
    model = TangentRecommender().fit(DATASET.data)
    return display.from_estimator(model, DATASET.data[[0]], NAMES, k=5, **options)


DRAW = {
    "graph": lambda **o: ProjectionDisplay.from_estimator(
        fit_projector(), NAMES, communities=[INVALID_MATHTEXT] * 40, **o
    ),
    "null": lambda **o: NullDistributionDisplay.from_estimator(
        fit_projector(), 0, 1, **o
    ),
    "pairs": lambda **o: PairHeatmapDisplay.from_estimator(
        fit_projector(), labels=NAMES, **o
    ),
    "mixing": lambda **o: MixingDisplay.from_estimator(
        fit_projector(solver="curveball", n_resamples=8), **o
    ),
    "stability": lambda **o: StabilityDisplay.from_estimator(
        LeverageProjector(), DATASET.data.T, k=[5, 20], n_samples=2, **o
    ),
    "comparison": lambda **o: ComparisonDisplay.from_results(COMPARISON, **o),
    "trade-off": lambda **o: TradeOffDisplay.from_cv_results(RESULTS, **o),
    "factors": lambda **o: draw_query(RelevanceBridgingDisplay, **o),
    "shifts": lambda **o: draw_query(RankShiftDisplay, **o),
}


@pytest.mark.parametrize("draw", DRAW.values(), ids=DRAW)
@pytest.mark.parametrize("in_subfigure", [False, True])
def test_display_on_given_axes_draws_literal_text(draw, in_subfigure):
    figure = plt.figure()
    ax = (figure.subfigures(1, 2)[0] if in_subfigure else figure).subplots()
    display = draw(ax=ax, title=INVALID_MATHTEXT)
    figure.draw_without_rendering()
    assert (display.ax_, display.figure_, ax.get_title()) == (
        ax,
        ax.figure,
        INVALID_MATHTEXT,
    )
    assert display.plot().figure_ is not figure


def test_projection_display_shows_planted_groups_without_label_overlap():
    display = ProjectionDisplay.from_estimator(fit_projector(), NAMES)
    expected = DATASET.column_groups[display.nodes]
    assert adjusted_rand_score(expected, display.communities) > 0.8
    assert display.labels == [NAMES[node] for node in display.nodes]
    display.figure_.draw_without_rendering()
    # The text alone, without its leader line.
    boxes = [plt.Text.get_window_extent(text) for text in display.ax_.texts]
    assert len(boxes) > 15
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def test_projection_display_handles_empty_truncated_and_negative_graphs():
    empty = ProjectionDisplay.from_estimator(fit_projector(min_leverage=1e6))
    assert "No edges" in [text.get_text() for text in empty.ax_.texts]
    short = ProjectionDisplay.from_estimator(
        fit_projector(), max_nodes=12, max_labels=0
    )
    assert [text.get_text() for text in short.ax_.texts] == [
        f"Not drawn: {40 - len(short.nodes)} of 40 rows"
    ]
    assert 0 < len(short.nodes) <= 12
    assert (
        ProjectionDisplay.from_estimator(fit_projector(alternative="less")).graph.max()
        == 0
    )


def test_null_display_independence_equals_hypergeometric():
    projector = LeverageProjector(null_model="independence").fit(WOMEN.data)
    display = NullDistributionDisplay.from_estimator(projector, 0, 2, WOMEN.rows)
    assert_allclose(display.probabilities, hypergeom.pmf(display.counts, 14, 8, 8))
    assert (display.observed, display.ax_.get_title()) == (
        7,
        "Evelyn Jefferson and Theresa Anderson",
    )


def test_null_display_constant_count_has_one_bar():
    projector = LeverageProjector().fit(np.ones((3, 4)))
    display = NullDistributionDisplay.from_estimator(projector, 0, 1)
    assert_array_equal(display.probabilities, display.counts == 4)


def test_mixing_display_without_chain_raises():
    with pytest.raises(ValueError, match="no pilot chain"):
        MixingDisplay.from_estimator(fit_projector())


def test_stability_display_equals_stability_study():
    options = {"n_samples": 2, "random_state": 0, "k": [2, 4]}
    films = LeverageProjector(), DATASET.data.T
    display = StabilityDisplay.from_estimator(*films, scope="local", **options)
    study = stability_study(*films, **options)
    for name in "overlap", "adjusted_overlap":
        expected = np.nanmean(study.local_lists[name], axis=1)
        assert_allclose(getattr(display, name), expected)


def test_trade_off_display_labels_varying_parameters_and_skips_failed_fits():
    display = TradeOffDisplay.from_cv_results(pd.DataFrame(RESULTS))
    assert display.frontier.tolist() == [1, 0]
    assert display.labels[0] == f"b={INVALID_MATHTEXT}0"
    with pytest.raises(ValueError, match="'ndcg', 'surprise'"):
        TradeOffDisplay.from_cv_results(RESULTS, accuracy="recall")


def test_relevance_display_pipeline_equals_naive_scores():
    model = make_pipeline(Binarizer(threshold=2), TangentRecommender())
    X = DATASET.data[:150]
    display = RelevanceBridgingDisplay.from_estimator(model.fit(X), X[[1]])
    liked = X > 2
    for actual, exponent in (
        (display.relevance, 0),
        (display.relevance * display.bridging, 1),
    ):
        expected = naive.compute_user_item_scores(liked, exponent=exponent)[
            1, display.items
        ]
        assert_allclose(actual, expected)
    assert not set(display.items) & set(X[[1]].indices)


def test_rank_shift_display_invalid_query_raises():
    model = TangentRecommender().fit(DATASET.data)
    with pytest.raises(ValueError, match="one user"):
        RankShiftDisplay.from_estimator(model, DATASET.data[:2])
    with pytest.raises(ValueError, match="nothing to recommend"):
        RankShiftDisplay.from_estimator(model, np.zeros((1, 40)))
    with pytest.raises(TypeError, match="TangentRecommender"):
        RankShiftDisplay.from_estimator(LeverageRecommender(), DATASET.data[[0]])


def test_rank_shift_display_series_query_uses_its_labels():
    frame = pd.DataFrame(WOMEN.data.toarray(), columns=WOMEN.columns)
    display = RankShiftDisplay.from_estimator(
        TangentRecommender().fit(frame), frame.iloc[0]
    )
    assert set(display.labels) == set(frame.columns[frame.iloc[0] == 0])


def test_rank_shift_display_array_query_uses_fitted_labels():
    frame = pd.DataFrame(WOMEN.data.toarray(), columns=range(1, 15))
    model = TangentRecommender().fit(frame)
    display = RankShiftDisplay.from_estimator(model, frame.to_numpy()[0])
    assert display.labels == [str(item + 1) for item in display.items]


def test_projection_display_aligns_options_by_label():
    frame = pd.DataFrame(WOMEN.data.toarray(), WOMEN.rows)
    projector = LeverageProjector(3, solver="analytic").fit(frame)
    coordinates = pd.DataFrame({"x": range(18), "y": np.arange(18) ** 2}, WOMEN.rows)[
        ::-1
    ]
    display = ProjectionDisplay.from_estimator(
        projector,
        communities=coordinates.x < 9,
        colors={True: "red", False: "blue"},
        positions=coordinates,
    )
    assert_array_equal(display.positions.T, [display.nodes, display.nodes**2])
    assert display.colors == ["red" if node < 9 else "blue" for node in display.nodes]


def test_projection_display_negative_edges_avoid_other_nodes():
    projector = fit_projector(alternative="less", n_edges=25)
    display = ProjectionDisplay.from_estimator(projector)
    points = display.positions
    for a, b in zip(*display.graph.nonzero(), strict=True):
        line = np.linspace(points[a], points[b], 200)
        others = np.delete(points, [a, b], axis=0)
        assert cdist(line, others).min() > 0.015 * np.ptp(points)


def test_projection_display_many_communities_truncates_legend():
    many = ProjectionDisplay.from_estimator(fit_projector(), communities=np.arange(40))
    assert len(many.ax_.get_legend().get_texts()) == 10


def test_rank_shift_display_long_labels_stay_inside_figure():
    model = TangentRecommender().fit(DATASET.data)
    titles = [f"{'A Very Long Title ' * 6}{i}" for i in range(40)]
    display = RankShiftDisplay.from_estimator(model, DATASET.data[[0]], titles)
    display.figure_.draw_without_rendering()
    bounds = display.figure_.bbox
    for box in (text.get_window_extent() for text in display.ax_.texts):
        assert bounds.x0 <= box.x0 < box.x1 <= bounds.x1


def test_heatmap_display_equals_pair_statistics():
    projector = fit_projector()
    display = PairHeatmapDisplay.from_estimator(projector, [3, 1, 7], cluster=False)
    assert display.labels == ["3", "1", "7"]
    assert_allclose(display.values[0, 1:], projector.pair_statistics(3, [1, 7]).zscore)


def test_rank_shift_display_table_recommender_takes_user_id():
    users, items = DATASET.data.nonzero()
    table = pd.DataFrame({"user": users + 100, "item": np.array(NAMES)[items]})
    model = TableRecommender(TangentRecommender(), user="user", item="item").fit(table)
    display = RankShiftDisplay.from_estimator(model, 100)
    best = [display.labels[index] for index in np.argsort(display.rank)[:10]]
    assert best == list(model.recommend(100).item)


def test_displays_integer_row_labels_need_explicit_mode():
    frame = pd.DataFrame(WOMEN.data.toarray(), index=range(1, 19))
    projector = LeverageProjector(null_model="independence").fit(frame)
    with pytest.raises(ValueError, match="labels or positions"):
        NullDistributionDisplay.from_estimator(projector, 1, 3)
    pair = NullDistributionDisplay.from_estimator(projector, ByLabel(1), ByLabel(3))
    assert (pair.observed, pair.ax_.get_title()) == (7, "1 and 3")
    heatmap = PairHeatmapDisplay.from_estimator(projector, [1, 3], by="label")
    assert set(heatmap.rows) == {0, 2}


def test_heatmap_display_clustering_makes_planted_groups_contiguous():
    groups = np.arange(12) % 3
    projector = LeverageProjector(null_model="independence")
    projector.fit(groups[:, None] == np.arange(30) % 3)
    display = PairHeatmapDisplay.from_estimator(projector, range(12))
    assert np.count_nonzero(np.diff(groups[display.rows])) == 2


def test_symmetrize_graph_keeps_weight_of_greater_magnitude():
    graph = sp.csr_array([[0, 1, -2], [3, 0, 0], [0, 0, 0]])
    expected = [[0, 3, -2], [3, 0, 0], [-2, 0, 0]]
    assert_array_equal(symmetrize_graph(graph).toarray(), expected)


@pytest.mark.parametrize("diffusion", [False, True])
def test_displays_accept_correlation_projector(diffusion):
    projector = CorrelationProjector(4, diffusion=diffusion).fit(DATASET.data.T)
    graph = ProjectionDisplay.from_estimator(projector, max_labels=0)
    weights = projector.graph_.toarray()[np.ix_(graph.nodes, graph.nodes)]
    assert len(graph.nodes) == 40
    assert_array_equal(graph.graph.toarray(), np.maximum(weights, weights.T))
    heatmap = PairHeatmapDisplay.from_estimator(projector, [3, 1, 7], cluster=False)
    expected = projector.pair_statistics(3, [1, 7]).correlation
    assert_allclose(heatmap.values[0, 1:], expected)
    stability = StabilityDisplay.from_estimator(projector, DATASET.data.T, k=[100])
    assert 0 < stability.overlap[0] < 1


def test_displays_of_null_model_reject_correlation_projector():
    projector = CorrelationProjector().fit(WOMEN.data)
    with pytest.raises(TypeError, match="must be a LeverageProjector"):
        NullDistributionDisplay.from_estimator(projector, 0, 1)
    with pytest.raises(TypeError, match="must be a LeverageProjector"):
        MixingDisplay.from_estimator(projector)
    with pytest.raises(ValueError, match="'correlation'; got 'zscore'"):
        PairHeatmapDisplay.from_estimator(projector, statistic="zscore")


def test_comparison_display_sorted_results_draws_each_interval_beside_its_name():
    ax = ComparisonDisplay.from_results(COMPARISON.sort_values("score")).ax_
    intervals, markers = ax.collections
    names = [label.get_text() for label in ax.get_yticklabels()]
    assert names == ["worse", INVALID_MATHTEXT, "unclear", "better"]
    assert_allclose(intervals.get_segments()[3], [[0.05, 3], [0.15, 3]])
    assert_allclose(markers.get_offsets(), [[-0.1, 0], [0, 1], [0.01, 2], [0.1, 3]])
    is_hollow = (markers.get_facecolors() == 1).all(axis=1)
    assert is_hollow.tolist() == [False, True, True, False]
    assert ax.get_xlabel().endswith(INVALID_MATHTEXT)


def test_comparison_display_from_estimators_equals_compare_recommenders():
    models = {"popular": PopularRecommender(), "walk": TangentRecommender()}
    options = {"cv": 2, "k": 5, "confidence": 0.9}
    display = ComparisonDisplay.from_estimators(models, DATASET.data, **options)
    assert display.results.equals(compare_recommenders(models, DATASET.data, **options))
    assert "ndcg@5 from popular\nwith 90%" in display.ax_.get_xlabel()


@pytest.mark.parametrize("results", [COMPARISON[:0], COMPARISON[["model"]], RESULTS])
def test_comparison_display_invalid_results_raises(results):
    with pytest.raises(ValueError, match="compare_recommenders"):
        ComparisonDisplay.from_results(results)
