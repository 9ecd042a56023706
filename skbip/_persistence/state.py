"""Fitted state: typed records in memory, and plain, versioned values in pickles."""

from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from typing import Any, cast

from sklearn.base import BaseEstimator

from skbip._persistence.migration import FORMAT, RECORD_TYPE_KEY, migrate_state
from skbip._runtime import FitCallbackMixin

_FORMAT_KEY = "_skbip_format"
_CLASS_BY_RECORD_TYPE: dict[str, type] = {}
_RECORD_TYPE_BY_CLASS: dict[type, str] = {}


def register_record[Record: type](record_type: str) -> Callable[[Record], Record]:
    """Register a dataclass or NamedTuple, to be pickled as a dict of its fields."""

    def register_class(cls: Record) -> Record:
        _CLASS_BY_RECORD_TYPE[record_type] = cls
        _RECORD_TYPE_BY_CLASS[cls] = record_type
        return cls

    return register_class


class VersionedEstimator(FitCallbackMixin, BaseEstimator):
    """An estimator whose pickles name no private class, and open in later releases."""

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        state = {name: _encode_records(value) for name, value in state.items()}
        return state | {_FORMAT_KEY: FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if (version := state.get(_FORMAT_KEY, 1)) > FORMAT:
            raise ValueError(
                f"This {type(self).__name__} was stored in format {version}, and this "
                f"skbip reads formats up to {FORMAT}. Upgrade skbip."
            )
        state = {name: value for name, value in state.items() if name != _FORMAT_KEY}
        state = migrate_state(type(self), state, version)
        state = {name: _decode_records(value) for name, value in state.items()}
        super().__setstate__(state)


def _encode_records(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_encode_records, value))
    if record_type := _RECORD_TYPE_BY_CLASS.get(type(value)):
        names = getattr(value, "_fields", ())
        names = names or [field.name for field in fields(value) if field.init]
        state = {name: _encode_records(getattr(value, name)) for name in names}
        return state | {RECORD_TYPE_KEY: record_type}
    return value


def _decode_records(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_decode_records, value))
    if type(value) is dict and RECORD_TYPE_KEY in value:
        state = {name: _decode_records(field) for name, field in value.items()}
        return _CLASS_BY_RECORD_TYPE[state.pop(RECORD_TYPE_KEY)](**state)
    return value


def reset_on_failure[Fit: Callable[..., Any]](fit: Fit) -> Fit:
    """Delete the fitted attributes before `fit`, and again if `fit` raises."""

    def clear_fitted_attributes(estimator: BaseEstimator) -> None:
        for name in [name for name in vars(estimator) if name.endswith("_")]:
            delattr(estimator, name)

    @wraps(fit)
    def wrapper(self: BaseEstimator, *args: Any, **kwargs: Any) -> Any:
        clear_fitted_attributes(self)
        try:
            return fit(self, *args, **kwargs)
        except BaseException:
            clear_fitted_attributes(self)
            raise

    return cast(Fit, wrapper)
