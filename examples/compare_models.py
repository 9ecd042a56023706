"""Compare three recommenders on the same splits, with intervals paired by user."""

import matplotlib.pyplot as plt
from sklearn.model_selection import KFold

from skbip import DirectRecommender, PopularRecommender, TangentRecommender
from skbip.datasets import make_bipartite
from skbip.model_selection import compare_recommenders
from skbip.plotting import ComparisonDisplay

X = make_bipartite(900, 200, random_state=0).data
models = {
    "Popularity": PopularRecommender(),
    "Random walk": TangentRecommender(bridging=0),
    "Direct association": DirectRecommender(),
}
results = compare_recommenders(models, X, cv=KFold(3, shuffle=True, random_state=0))
print(results.round(3).to_string(index=False))

ComparisonDisplay.from_results(results)
plt.show()
