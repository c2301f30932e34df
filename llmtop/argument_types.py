"""Holds the arguments of the Python API to their annotations, so that a wrong type is a `UserError`."""

import functools
import inspect
import os
from collections.abc import Callable, Mapping
from datetime import date
from types import NoneType, UnionType
from typing import Any, ParamSpec, TypeVar, get_args, get_origin

from llmtop.errors import UserError

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_WORDS: dict[Any, str] = {
    str: "a string",
    int: "a whole number",
    float: "a number",
    bool: "True or False",
    date: "a date or datetime",
    os.PathLike: "a path",
    Mapping: "a dict of strings by name",
}


def _choices(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if isinstance(annotation, UnionType) else (annotation,)


def _fits(value: object, annotation: Any) -> bool:
    kind = get_origin(annotation) or annotation
    if kind is UnionType:
        return any(_fits(value, choice) for choice in get_args(annotation))
    if isinstance(value, bool):  # Python counts it as a number.
        return kind is bool
    if kind is float:
        return isinstance(value, int | float)
    if kind is os.PathLike and isinstance(value, os.PathLike):
        return isinstance(value.__fspath__(), str)
    if kind is Mapping and isinstance(value, Mapping):
        of_keys, of_items = get_args(annotation)
        return all(_fits(key, of_keys) and _fits(item, of_items) for key, item in value.items())
    return isinstance(value, kind)


def _type_name(value: object) -> str:
    """Names a value's type and never the value, which may be a key."""
    if isinstance(value, Mapping) and value:
        pairs = dict.fromkeys(f"{type(key).__name__} to {type(item).__name__}" for key, item in value.items())
        return f"a dict of {' and '.join(pairs)}"
    return "None" if value is None else type(value).__name__


def _check(name: str, value: object, annotation: Any, advice: str = "") -> None:
    if not _fits(value, annotation):
        wanted = [_WORDS[get_origin(choice) or choice] for choice in _choices(annotation) if choice is not NoneType]
        raise UserError(f"{name} must be {' or '.join(wanted)}, not {_type_name(value)}{advice}")


def checks_types(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    signature = inspect.signature(function)

    @functools.wraps(function)
    def checked(*values: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        # A name that the function lacks is left for the call to refuse.
        for name, parameter in signature.parameters.items():
            if parameter.kind is parameter.VAR_POSITIONAL:
                for value in values:
                    advice = "; give each as its own argument" if isinstance(value, list | tuple | set) else ""
                    _check(f"each of the {name}", value, parameter.annotation, advice)
            elif name in options:
                _check(name, options[name], parameter.annotation)
        return function(*values, **options)

    return checked
