"""Turns typed figures into JSON's dicts and lists at the edge, and back again. A field's name is its key."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from types import NoneType, UnionType
from typing import Any, NamedTuple, TypeVar, Union, get_args, get_origin, get_type_hints

Data = dict[str, Any]
_Record = TypeVar("_Record")
_Class = TypeVar("_Class", bound=type)

_SCALARS = frozenset({NoneType, bool, int, float, str})


class _Keys(NamedTuple):
    properties: Sequence[str] = ()
    optional: Sequence[str] = ()
    renamed: Mapping[str, str] = {}


_keys: dict[type, _Keys] = {}


def json_keys(
    *, properties: Sequence[str] = (), optional: Sequence[str] = (), renamed: Mapping[str, str] | None = None
) -> Callable[[_Class], _Class]:
    """Decorates a class whose keys are not just its fields. `optional` fields are left out while they are None."""

    def register(kind: _Class) -> _Class:
        _keys[kind] = _Keys(properties, optional, renamed or {})
        return kind

    return register


def _field_names(kind: type) -> tuple[str, ...]:
    if dataclasses.is_dataclass(kind):
        return tuple(kind.__dataclass_fields__)
    return getattr(kind, "_fields", ())


def members(record: object) -> Data:
    """Returns a dataclass's or a named tuple's keys and values, with the values not yet converted."""
    kind: type = type(record)
    names = _field_names(kind)
    found = (
        dict(zip(names, record, strict=True)) if isinstance(record, tuple) else {n: getattr(record, n) for n in names}
    )
    if keys := _keys.get(kind):
        found = {
            keys.renamed.get(name, name): value
            for name, value in found.items()
            if value is not None or name not in keys.optional
        }
        found |= {name: getattr(record, name) for name in keys.properties}
    return found


def is_record(value: object) -> bool:
    return bool(_field_names(type(value)))


def to_json(value: object) -> Any:
    if is_record(value):
        value = members(value)
        # The many rows of a long report are flat, and this spares a second dict for each.
        if _SCALARS.issuperset(map(type, value.values())):
            return value
    if isinstance(value, Mapping):
        return {key: item if type(item) in _SCALARS else to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(to_json, value))
    return value


_hints: Callable[[type], dict[str, Any]] = cache(get_type_hints)


def from_json(kind: type[_Record], data: Mapping[str, Any]) -> _Record:
    """Reads what `to_json` wrote, in any release: a missing key is unknown, and an unknown key is skipped."""
    renamed = _keys.get(kind, _Keys()).renamed
    hints = _hints(kind)
    return kind(**{name: _read(hints[name], data.get(renamed.get(name, name))) for name in _field_names(kind)})


def _read(hint: Any, value: Any) -> Any:
    if type(value) in _SCALARS:
        return value
    origin = get_origin(hint)
    if origin in (Union, UnionType):
        return _read(get_args(hint)[0], value)
    if origin is None:
        return from_json(hint, value) if _field_names(hint) else value
    if isinstance(value, Mapping):
        return {key: _read(get_args(hint)[1], item) for key, item in value.items()}
    return [_read(get_args(hint)[0], item) for item in value]
