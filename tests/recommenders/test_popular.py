"""PopularRecommender and the fallback, with and without decay."""

import numpy as np
import pytest

from skbip import DirectRecommender, PopularRecommender
from skbip.recommenders import EventMatrix


def test_recommend_ranks_unseen_items_by_user_count():
    model = PopularRecommender().fit([[1, 9, 0], [1, 0, 1], [1, 0, 1]])
    lists = model.recommend([[0, 0, 0], [1, 0, 0]], 3)
    assert lists.items.tolist() == [[0, 2, 1], [2, 1, None]]


@pytest.mark.parametrize("model", [PopularRecommender(), DirectRecommender()])
def test_recommend_decayed_weights_rank_recent_item_first(model):
    model.fit(3 * [[0.25, 0]] + 2 * [[0, 1]])
    assert model.popularity_scores_.tolist() == [0.75, 2]
    assert model.recommend([[0, 0]], 2, fallback="popular").items.tolist() == [[1, 0]]


def test_fit_events_decays_only_where_popularity_drifts():
    rng, users = np.random.default_rng(0), np.arange(3000)
    items = np.where(users < 2400, rng.integers(0, 3, 3000), rng.integers(3, 6, 3000))
    times = users * 1.0
    times[0] = 1e12  # a stray time must not move the present
    model = PopularRecommender().fit(EventMatrix.from_events(users, items, times))
    assert set(model.recommend([[0] * 6], 3).items[0]) == {3, 4, 5}
    model.fit(EventMatrix.from_events(users, items, rng.permutation(times)))
    assert model.popularity_scores_.tolist() == np.bincount(items).tolist()
