"""Tune a recommender for accuracy, surprise and stability in one grid search."""

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.model_selection import GridSearchCV, KFold

from skbip import DirectRecommender, LeverageProjector
from skbip.datasets import make_bipartite
from skbip.model_selection import (
    make_ranking_scorer,
    make_stability_scorer,
    make_surprising_gain_scorer,
)
from skbip.plotting import StabilityDisplay, TradeOffDisplay

dataset = make_bipartite(1500, 200, mixing=0.05, column_skew=0.7, random_state=0)
scoring = {
    "ndcg": make_ranking_scorer("ndcg"),
    "surprise": make_surprising_gain_scorer(dataset.labels),
    "stability": make_stability_scorer(),
}
search = GridSearchCV(
    DirectRecommender(),
    {"n_neighbors": [10, 100], "popularity_penalty": [0, 0.3, 0.6]},
    scoring=scoring,
    refit="ndcg",
    cv=KFold(3, shuffle=True, random_state=0),
).fit(dataset.data)

scores = {name: search.cv_results_[f"mean_test_{name}"] for name in scoring}
print(pd.DataFrame(search.cv_results_["params"]).assign(**scores).round(3))

TradeOffDisplay.from_estimator(search, title="Accuracy against surprise")
StabilityDisplay.from_estimator(
    LeverageProjector(), dataset.data.T, n_samples=3, title="The best pairs of products"
)
plt.show()
