"""One user's list from three recommenders, with the reason for each entry."""

import matplotlib.pyplot as plt
import numpy as np

from skbip import DirectRecommender, TangentRecommender
from skbip.datasets import fetch_movielens, make_bipartite
from skbip.plotting import RankShiftDisplay, RelevanceBridgingDisplay

try:
    dataset = fetch_movielens("100k", download_if_missing=False)
    titles = dataset.titles
    is_liked = np.isin(dataset.columns, [219, 200, 234])  # three horror films
    print("Found MovieLens 100K, by GroupLens Research.")
except OSError:
    dataset = make_bipartite(1000, 300, ratings=True, random_state=0)
    titles = np.array([f"film {film}" for film in range(300)])
    is_liked = np.isin(np.arange(300), np.flatnonzero(dataset.column_groups == 0)[:3])
    print("MovieLens 100K is not on this machine, so the ratings are generated.")

liked, query = dataset.data >= 4, is_liked[None]
print("The user likes:", "; ".join(titles[is_liked]))
models = {
    "The plain walk": TangentRecommender(bridging=0),
    "TANGENT as published": TangentRecommender(),
    "Direct association": DirectRecommender(),
}
for name, model in models.items():
    print(f"\n{name}")
    for film in model.fit(liked).recommend(query, k=5).items.compressed():
        explanation = model.explain(query, film)
        source = titles[explanation.sources[0]]
        print(f"  {titles[film]}: {explanation.popularity} likes, via {source}")

tangent = models["TANGENT as published"]
RelevanceBridgingDisplay.from_estimator(tangent, query, titles, title="The two factors")
RankShiftDisplay.from_estimator(tangent, query, titles, title="What bridging changes")
plt.show()
