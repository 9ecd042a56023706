"""Migration of pickled state from older formats, one format at a time.

A migration is a function from a dict to a dict. It receives either the attributes of
an estimator or the fields of a record, in which nested records are still dicts.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

FORMAT = 3
#: The key under which a pickled record holds its record type.
RECORD_TYPE_KEY = "_skbip_kind"

type State = dict[str, Any]
type Migration = Callable[[State], State]

_MIGRATIONS: defaultdict[tuple[str, int], list[Migration]] = defaultdict(list)


def register_migration(
    target: str, *, source_format: int
) -> Callable[[Migration], Migration]:
    """Register a function that converts `source_format` to the next format.

    `target` is a record type, or the name of an skbip class. The migration of a class
    also applies to its subclasses, and runs before theirs.
    """

    def register(migration: Migration) -> Migration:
        _MIGRATIONS[target, source_format].append(migration)
        return migration

    return register


def register_renames(
    renames: Mapping[str, Mapping[str, str]], *, source_format: int
) -> None:
    """Register `{target: {old_name: new_name}}` as migrations of `source_format`."""
    for target, new_names in renames.items():

        def rename_keys(state: State, names: Mapping[str, str] = new_names) -> State:
            return {names.get(name, name): value for name, value in state.items()}

        register_migration(target, source_format=source_format)(rename_keys)


def migrate_state(cls: type, state: State, version: int) -> State:
    """Convert the attributes of an instance of `cls` from `version` to `FORMAT`.

    In each step, the migrations of nested records run before that of their container.
    """
    class_names = [
        base.__name__
        for base in reversed(cls.__mro__)
        if base.__module__.startswith("skbip.")
    ]
    for source_format in range(version, FORMAT):
        state = _apply_migrations(class_names, state, source_format)
    return state


def _apply_migrations(targets: list[str], state: State, source_format: int) -> State:
    state = {
        name: _migrate_value(value, source_format) for name, value in state.items()
    }
    for target in targets:
        for migration in _MIGRATIONS.get((target, source_format), ()):
            state = migration(state)
    return state


def _migrate_value(value: Any, source_format: int) -> Any:
    if type(value) is tuple:
        return tuple(_migrate_value(element, source_format) for element in value)
    if type(value) is dict and RECORD_TYPE_KEY in value:
        return _apply_migrations([value[RECORD_TYPE_KEY]], value, source_format)
    return value
