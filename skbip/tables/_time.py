"""Durations, and the reference time from which ages are measured."""

import re
from datetime import timedelta
from numbers import Real
from typing import Any

import numpy as np

from skbip._runtime import Array
from skbip._validation import check_real

_SECONDS_PER_UNIT = {
    unit: seconds
    for units, seconds in {
        "w week weeks": 604800,
        "d day days": 86400,
        "h hr hour hours": 3600,
        "min minute minutes": 60,
        "s sec second seconds": 1,
        "ms": 1e-3,
        "us": 1e-6,
        "ns": 1e-9,
    }.items()
    for unit in units.split()
}
_DURATION_TERM = re.compile(r"(\d+\.?\d*|\.\d+)\s*([a-z]+)\s*")

# A gap in the times is compared with the span of this many earlier distinct times, or
# of the preceding tenth of the pairs if that is longer. Among evenly random times, a
# gap exceeds the span of 20 others with a probability near 1e-6.
_MIN_DISTINCT_TIMES = 20
#: A gap of this many half-lives divides all earlier weights by 256.
MAX_GAP_IN_HALF_LIVES = 8


def parse_duration(duration: Any, name: str) -> float:
    """Return a timedelta, or a string such as "30D", "1d 12h" or "PT6H", in seconds."""
    if isinstance(duration, timedelta):
        return duration.total_seconds()
    if isinstance(duration, np.timedelta64):
        if np.datetime_data(duration.dtype)[0] not in ("Y", "M", "generic"):
            return float(duration / np.timedelta64(1, "s"))
    elif isinstance(duration, str):
        text = re.sub(
            r"(\d+):(\d+):([\d.]+)$", r"\1h\2min\3s", duration.strip().lower()
        )
        if text.startswith("p"):  # ISO 8601, in which M means minutes only after T
            date_part, _, time_part = text[1:].partition("t")
            text = date_part + time_part.replace("m", "min")
        terms = _DURATION_TERM.findall(text)
        if amounts := [amount for amount, unit in terms if unit == "m"]:
            raise ValueError(
                f"{name}={duration!r} could mean minutes or months. Write "
                f"'{amounts[0]}min' for minutes, or '{30 * float(amounts[0]):g}D' for "
                "months of 30 days."
            )
        is_parsed = terms and not _DURATION_TERM.sub("", text)
        if is_parsed and all(unit in _SECONDS_PER_UNIT for _, unit in terms):
            return sum(float(n) * _SECONDS_PER_UNIT[unit] for n, unit in terms)
    raise ValueError(
        f"{name} must be a duration of fixed length, such as '30D', '12h', '2W' or "
        f"timedelta(days=30); got {duration!r}. Write months and years in days."
    )


def parse_half_life(half_life: Any, is_dated: bool, time_name: Any) -> float:
    """Return `half_life` in the unit of `as_float_times`."""
    is_number = isinstance(half_life, Real) and not isinstance(
        half_life, np.timedelta64
    )
    if is_number == is_dated:
        content, expected = (
            ("dates", "a duration such as '30D'")
            if is_dated
            else ("numbers", "a number in their unit")
        )
        raise ValueError(
            f"Column {time_name!r} holds {content}, so half_life must be {expected}; "
            f"got {half_life!r}."
        )
    if is_dated:
        half_life = parse_duration(half_life, "half_life")
    check_real(half_life, "half_life", 0, closed="neither")
    return float(half_life)


def as_float_times(times: Array, name: Any) -> Array:
    """Return numbers as float64, and dates as float64 seconds since 1970."""
    if times.dtype.kind in "mM":
        return (times - np.zeros((), times.dtype)) / np.timedelta64(1, "s")
    if not (isinstance(times[0], Real) or hasattr(times[0], "as_integer_ratio")):
        raise ValueError(
            f"Column {name!r} holds times of day, which do not order the events of "
            "different days. Combine them with their dates."
        )
    times = times.astype(float)
    if not np.isfinite(times).all():
        raise ValueError(f"Column {name!r} holds infinite times. Drop those rows.")
    return times


def find_reference_time(times: Array, half_life: float | None) -> float:
    """Return the latest of `times` that is not an outlier.

    Outliers are the few latest times, if a long gap separates them from the rest. "Few"
    is at most sqrt(n) or n / 100 of the n times, and never over n / 5. A gap is long if
    it exceeds the span of the times just before it. Where those are too few to measure
    a span, the gap must also exceed `MAX_GAP_IN_HALF_LIVES`.
    """
    distinct, counts = np.unique(times, return_counts=True)
    n_times, n_up_to = len(times), counts.cumsum()
    max_outliers = min(max(n_times**0.5, n_times / 100), n_times / 5)
    # The distinct times that only a few others follow.
    ends = np.flatnonzero(n_times - n_up_to[:-1] <= max_outliers)
    starts = np.minimum(
        np.searchsorted(n_up_to, n_up_to[ends] - n_times / 10),
        ends - _MIN_DISTINCT_TIMES,
    )
    gaps = distinct[ends + 1] - distinct[ends]
    is_long = (gaps > distinct[ends] - distinct[starts.clip(0)]) & (
        (starts >= 0) | (gaps > MAX_GAP_IN_HALF_LIVES * (half_life or np.inf))
    )
    return float(distinct[ends[is_long][0] if is_long.any() else -1])


def compute_decay(times: Array, reference_time: Any, half_life: float) -> Array:
    """Return 0.5 ** (age / half_life). Times after `reference_time` have the age 0."""
    return np.exp2(((times - reference_time) / half_life).clip(-1000, 0))
