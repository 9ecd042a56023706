"""From a table of sales with ids to product pairs and basket completions."""

import numpy as np
import pandas as pd

from skbip import LeverageProjector, TableRecommender, edge_table, to_matrix
from skbip.datasets import make_bipartite

# Generated sales. With your own: sales = pd.read_csv("sales.csv")
dataset = make_bipartite(5000, 60, 25_000, n_groups=3, row_skew=0.6, random_state=0)
aisles = np.array(["baking", "picnic", "pets"])[dataset.column_groups]
names = np.array([f"{aisle}-{code}" for code, aisle in enumerate(aisles)])
baskets, items = dataset.data.nonzero()
sales = pd.DataFrame({"basket": baskets + 1000, "product": names[items]})

X, products, _ = to_matrix(sales, "product", "basket")
projector = LeverageProjector(alpha=0.01, statistic="lift").fit(X)
edges = edge_table(projector, products)
print(f"{len(edges)} validated pairs. Those with the greatest lift:")
print(
    edges[["source", "target", "count", "expected", "lift", "adjusted_pvalue"]].head()
)

model = TableRecommender(user="basket", item="product").fit(sales)
cart = pd.DataFrame({"basket": "new basket", "product": names[:2]})
print(f"\nWith {names[0]} and {names[1]} in the cart:")
print(model.recommend_from(cart, k=3))
