"""Every Python name of a release still works from its old path, with its old arguments and attributes."""

import importlib
import inspect
import re
import subprocess
import sys

import pytest

from llmtop_compat.table import MOVED
from tests.released.releases import FIRST, FOLDERS, offered, pinned
from tests.support.tools import REPOSITORY

# Each module's constants, functions and classes, and each class's members. A function has its parameters.
NAMES = pinned(FIRST, "names.json")


def assert_takes(function, old_parameters):
    """The old parameters keep their places, and a caller need give no new one."""
    parameters = inspect.signature(function).parameters
    by_place = [name for name, one in parameters.items() if one.kind is not one.KEYWORD_ONLY]
    old_by_place = [name for name in old_parameters if name in by_place]
    assert set(old_parameters) <= parameters.keys(), function
    assert by_place[: len(old_by_place)] == old_by_place, function
    for name in parameters.keys() - set(old_parameters):
        assert parameters[name].default is not inspect.Parameter.empty, (function, name)


def has_member(owner, name):
    if hasattr(owner, name) or name in getattr(owner, "__dataclass_fields__", ()):
        return True
    own_classes = [one for one in owner.__mro__ if one.__module__.startswith("llmtop")]
    return any(re.search(rf"self\.{name}\b[^=\n(]* = ", inspect.getsource(one)) for one in own_classes)


@pytest.mark.parametrize("module_name", NAMES)
def test_a_module_keeps_its_names(module_name):
    module = importlib.import_module(module_name)
    for path, parameters in NAMES[module_name].items():
        name, _, member = path.partition(".")
        found = getattr(module, name)
        if member:
            assert has_member(found, member), path
        if parameters is not None:
            assert_takes(getattr(found, member) if member else found, parameters)


@pytest.mark.parametrize("release", FOLDERS)
def test_each_function_and_class_takes_its_old_arguments(release):
    for path, parameters in offered(release, "python").items():
        module, name = path.split(":")
        found = getattr(importlib.import_module(module), name)
        if parameters or not (isinstance(found, type) and issubclass(found, Exception)):
            assert_takes(found, parameters)


def in_new_process(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()


def test_an_old_path_works_as_the_first_import_and_in_each_form():
    code = """if True:
        from llmtop_parsers.events import Summary
        from llmtop.sources import log_file
        from llmtop.feeds import *
        import llmtop.reports.summary
        print(Summary.__name__, log_file.LogFile.__module__, LiveFeed.__name__, llmtop.reports.summary.SCHEMA)
    """
    assert in_new_process(code) == ["IntervalStats", "llmtop.sources.logs.file", "LivePlayback", "1"]


def test_a_name_that_never_existed_is_still_an_error():
    with pytest.raises(ImportError):
        from llmtop.feeds import Nothing  # noqa: F401
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("llmtop.nothing")


def test_starting_loads_nothing_for_the_sake_of_old_paths():
    loaded = set(in_new_process("import sys, llmtop.commands.report, llmtop.ui.app; print(*sys.modules)"))
    # Some old modules' names are now those of packages.
    assert {name for name in loaded & MOVED.keys() if not (REPOSITORY / name.replace(".", "/")).is_dir()} == set()
    assert {name for name in loaded if name.startswith("llmtop_compat.")} == {"llmtop_compat.table"}
