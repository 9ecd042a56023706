"""Validation of scalar parameters."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state, check_scalar

from skbip._runtime import RandomStateLike


def check_option(value: Any, name: str, options: Collection[Any]) -> None:
    """Reject a value that is not one of `options`."""
    if not (isinstance(value, str | None) and value in options):
        choices = ", ".join(map(repr, options))
        raise ValueError(f"{name} must be one of {choices}; got {value!r}.")


def check_count(value: Any, name: str, minimum: int = 1) -> None:
    """Reject a value that is not an integer of at least `minimum`."""
    _check_not_bool(value, name)
    if type(value) is not int or value < minimum:
        check_scalar(value, name, Integral, min_val=minimum)


def check_flag(value: Any, name: str) -> None:
    """Reject a value that is not a boolean. The string "False" would be truthy."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False; got {value!r}.")


def _check_not_bool(value: Any, name: str) -> None:
    if isinstance(value, bool):
        raise TypeError(f"{name} must be a number; got {value!r}.")


def check_real(
    value: Any,
    name: str,
    low: float | None = None,
    high: float | None = None,
    closed: str = "both",
) -> None:
    """Reject a value that is not a finite number between `low` and `high`."""
    _check_not_bool(value, name)
    check_scalar(value, name, Real)
    if not np.isfinite(value):
        raise ValueError(f"{name} must be finite; got {value!r}.")
    check_scalar(
        value,
        name,
        Real,
        min_val=-np.inf if low is None else low,
        max_val=np.inf if high is None else high,
        include_boundaries=closed,
    )


def draw_seed(random_state: RandomStateLike) -> int:
    """Convert any `random_state` to an integer seed. An integer is returned as is."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**32))
    if isinstance(random_state, int | np.integer):
        check_count(random_state, "random_state", 0)
        return int(random_state)
    return int(check_random_state(random_state).randint(2**32, dtype=np.int64))
