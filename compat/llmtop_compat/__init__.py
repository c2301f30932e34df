"""Keeps released names working from their old paths. `table.py` lists them.

Nothing is imported on their behalf until someone asks for one.
"""

import importlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from operator import attrgetter
from types import ModuleType
from typing import Any

from llmtop_compat.table import MOVED


def _look_up(path: str) -> Any:
    module, _, name = path.partition(":")
    return attrgetter(name)(importlib.import_module(module))


def _name_finder(module: str) -> Callable[[str], Any]:
    """A module's `__getattr__`, which Python calls only for a name that the module lacks."""

    def find(name: str) -> Any:
        if f"{module}:{name}" in MOVED:
            return _look_up(MOVED[f"{module}:{name}"])
        if module in MOVED and name == "__all__":
            renamed = [old.partition(":")[2] for old in MOVED if old.startswith(f"{module}:")]
            names = [*renamed, *vars(importlib.import_module(MOVED[module]))]
            return [one for one in names if not one.startswith("_") and "." not in one]
        if module in MOVED and not name.startswith("__"):
            return _look_up(f"{MOVED[module]}:{name}")
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return find


class _Forward:
    """An old attribute, which reads and writes the one at `path` on the same object."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __get__(self, instance: object, owner: type) -> Any:
        if instance is None:
            return getattr(owner, self._path, self)
        return attrgetter(self._path)(instance)

    def __set__(self, instance: object, value: object) -> None:
        holder, _, name = self._path.rpartition(".")
        setattr(attrgetter(holder)(instance) if holder else instance, name, value)


class _Method:
    """An old method, which is now the function at `path`."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __get__(self, instance: object, owner: type) -> Any:
        return _look_up(self._path).__get__(instance, owner)


def keep_old_names(module: str) -> None:
    """Makes a module's lost names, and its classes' lost attributes, work again. Call it last in that module."""
    namespace = vars(sys.modules[module])
    namespace["__getattr__"] = _name_finder(module)
    for old, new in MOVED.items():
        home, _, name = old.partition(":")
        if home == module and "." in name:
            owner, attribute = name.split(".")
            setattr(namespace[owner], attribute, _Forward(new[1:]) if new.startswith(".") else _Method(new))


class _OldModules:
    """Imports modules by their old paths.

    It stands last among Python's finders, so it is asked only about modules that do not exist.
    """

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """None asks Python for a plain, empty module."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = _name_finder(module.__name__)


sys.meta_path.append(_OldModules())
