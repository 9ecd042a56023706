"""What all scorers share: metadata routing, and the options of `recommend`."""

from copy import deepcopy
from dataclasses import dataclass, field, fields
from typing import Any, Self

from sklearn.utils.metadata_routing import MetadataRequest

from skbip._validation import check_count, check_option, check_real
from skbip.recommenders import FALLBACKS


class Scorer:
    """The base of the scorers, which request `sample_weight` by default.

    Pickled searches name the scorer classes and their fields. A new field needs a
    default that gives the earlier behaviour, because older pickles lack it.
    """

    _sample_weight_request: bool | str | None = True

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Set whether metadata routing passes `sample_weight`, or under which alias."""
        self._sample_weight_request = sample_weight
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        """Return the metadata that this scorer requests."""
        request = MetadataRequest(owner=self)
        request.score.add_request(
            param="sample_weight", alias=self._sample_weight_request
        )
        return request

    def _accept_sample_weight(self) -> bool:
        """Without routing, a multi-metric search calls this on each of its scorers."""
        return True


@dataclass(frozen=True)
class ListOptions:
    """The query-time options that a scorer passes to `recommend`."""

    fallback: str | None = None
    diversity: float = 0.0
    item_groups: Any = field(default=None, repr=False, compare=False)
    max_per_group: int | None = None

    @classmethod
    def from_arguments(
        cls,
        fallback: str | None,
        diversity: float,
        item_groups: Any,
        max_per_group: int | None,
    ) -> Self:
        """Check the options now, because a search turns a scorer's error into NaN."""
        check_option(fallback, "fallback", FALLBACKS)
        check_real(diversity, "diversity", 0, 1, closed="left")
        if (item_groups is None) != (max_per_group is None):
            raise ValueError("Pass both item_groups and max_per_group, or neither.")
        if max_per_group is not None:
            check_count(max_per_group, "max_per_group")
        return cls(fallback, diversity, deepcopy(item_groups), max_per_group)

    def to_keywords(self) -> dict[str, Any]:
        """Return the options that are set. A custom model may not accept the others."""
        options = {option.name: getattr(self, option.name) for option in fields(self)}
        options["diversity"] = self.diversity or None
        return {name: value for name, value in options.items() if value is not None}


NO_LIST_OPTIONS = ListOptions()
