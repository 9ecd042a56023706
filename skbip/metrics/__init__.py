"""Plain functions on ranked lists: accuracy, beyond accuracy, surprise, agreement."""

from skbip.metrics._accuracy import (
    ACCURACY_METRICS,
    hit_rate,
    mean_average_precision,
    mean_reciprocal_rank,
    ndcg,
    precision,
    ranking_report,
    recall,
)
from skbip.metrics._agreement import (
    KendallTau,
    compute_rbo_terms,
    compute_tau_from_ranks,
    consensus,
    kendall_tau,
    rank_biased_overlap,
    top_k_overlap,
)
from skbip.metrics._alignment import check_lists
from skbip.metrics._beyond_accuracy import (
    count_tail_hits,
    coverage,
    intra_list_diversity,
    novelty,
    serendipity,
    tail_hits,
)
from skbip.metrics._frames import evaluate_lists
from skbip.metrics._hits import Hits, average_scores, check_sample_weight
from skbip.metrics._holdout import (
    check_holdout,
    draw_hidden_entries,
    hide_entries,
    warn_if_fitted,
)
from skbip.metrics._labels import LabelsLike, check_labels, core_labels
from skbip.metrics._lists import EMPTY_INDEX, encode_ids, find_ranks
from skbip.metrics._surprise import (
    Rule,
    check_multi_label,
    check_rule,
    compute_gain,
    is_surprising,
    surprising_gain,
)

__all__ = [
    "KendallTau",
    "consensus",
    "core_labels",
    "coverage",
    "evaluate_lists",
    "hide_entries",
    "hit_rate",
    "intra_list_diversity",
    "is_surprising",
    "kendall_tau",
    "mean_average_precision",
    "mean_reciprocal_rank",
    "ndcg",
    "novelty",
    "precision",
    "rank_biased_overlap",
    "ranking_report",
    "recall",
    "serendipity",
    "surprising_gain",
    "tail_hits",
    "top_k_overlap",
]
