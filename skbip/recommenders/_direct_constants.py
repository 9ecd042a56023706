"""The tuned constants of `DirectRecommender`."""

from typing import NamedTuple


class DirectConstants(NamedTuple):
    """Values chosen on validation splits of the data sets in docs/quality.md."""

    #: A user counts in the Gram matrix with their degree to minus this power, so that
    #: long histories do not dominate it.
    user_damping: float = 0.35
    #: The minimum link strength in the fit, so that a decayed item keeps neighbours.
    min_strength: float = 0.01
    #: Ranking needs more ridge than prediction where popularity is informative. This
    #: mean fraction of users per item, and this mean history length, each double it.
    common_item_fraction: float = 0.055
    short_history_length: float = 6
    #: The automatic popularity penalty in the limit of a large ridge.
    max_penalty: float = 0.55
    #: Items that a smaller fraction of the users have are hardly penalised.
    penalty_user_fraction: float = 0.01
    #: The weight of an edge that only the source's regression contains.
    reverse_weight: float = 0.5
    #: The weight of paths of two edges, which follow each item's strongest edges.
    two_step_weight: float = 0.5
    n_strongest_edges: int = 12
    #: The weight of the item features in the Gram matrix, in users.
    feature_weight: float = 1.5
    #: An item without events inherits incoming edges from this many nearest items. It
    #: keeps the strongest, at this multiple of the norm of its regression weights.
    n_cold_neighbors: int = 50
    n_inherited_edges: int = 200
    inherited_weight: float = 2.0
    #: Items without events get the weight norm of this quantile of the other items.
    cold_item_quantile: float = 0.5
    #: Added to an item's recent and all-time counts, so that rare items have no trend.
    trend_prior: tuple[float, float] = (10, 30)
    #: The half-life that ranks best over the one that forecasts popularity best.
    trend_half_life_factor: float = 0.5
    #: The candidates for each time strength, besides 0.
    order: float = 0.5
    direction: float = 0.5
    recency_values: tuple[float, ...] = (0.5, 1.0)
    sequential_recency_values: tuple[float, ...] = (0.75, 1.5)
    trend_values: tuple[float, ...] = (0.5, 1.0)
    repeat_values: tuple[float, ...] = (1 / 64, 1 / 16, 1 / 4, 1.0)
    #: The paired z-score of the gain in nDCG at which a time strength is used.
    min_z_score: float = 2.0
    #: The ratio of nDCG with and without recency above which a log is sequential.
    sequential_gain: float = 1.15
    #: In the selection of the trend, the age at which a held-out event counts half.
    trend_validation_half_life: float = 0.1


TUNED = DirectConstants()
