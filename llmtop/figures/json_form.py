"""Turns typed figures into JSON's dicts and lists at the edge, and back again. A field's name is its key."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

Data = dict[str, Any]
_Record = TypeVar("_Record")
_Class = TypeVar("_Class", bound=type)

_SCALARS = frozenset({NoneType, bool, int, float, str})
_properties: dict[type, Sequence[str]] = {}
_optional: dict[type, Sequence[str]] = {}


def json_keys(*, properties: Sequence[str] = (), optional: Sequence[str] = ()) -> Callable[[_Class], _Class]:
    """Decorates a class whose JSON also has these `properties`, or leaves `optional` fields out while they are None."""

    def register(kind: _Class) -> _Class:
        _properties[kind] = properties
        _optional[kind] = optional
        return kind

    return register


@cache
def _field_names(kind: type) -> tuple[str, ...]:
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    return getattr(kind, "_fields", ())


def members(record: object) -> Data:
    """Returns a dataclass's or a named tuple's keys and values, with the values not yet converted."""
    kind: type = type(record)
    names = _field_names(kind)
    found = (
        dict(zip(names, record, strict=True)) if isinstance(record, tuple) else {n: getattr(record, n) for n in names}
    )
    for name in _properties.get(kind, ()):
        found[name] = getattr(record, name)
    for name in _optional.get(kind, ()):
        if found[name] is None:
            del found[name]
    return found


def is_record(value: object) -> bool:
    kind: type = type(value)
    return bool(_field_names(kind))


def to_json(value: object) -> Any:
    if is_record(value):
        value = members(value)
    if isinstance(value, Mapping):
        return {key: item if type(item) in _SCALARS else to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(to_json, value))
    return value


_hints = cache(get_type_hints)


def from_json(kind: type[_Record], data: Mapping[str, Any]) -> _Record:
    """Reads what `to_json` wrote, in any release: a missing key is unknown, and an unknown key is skipped."""
    hints = _hints(kind)  # type: ignore[arg-type]
    return kind(**{name: _read(hints[name], data.get(name)) for name in _field_names(kind)})  # type: ignore[arg-type]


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
