"""Applies a fix to a server's arguments and variables, however they spell its flags."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from llmtop_parsers.engines import ENGINES, LLAMA_CPP
from llmtop_parsers.events import EngineName
from llmtop_parsers.fix import Fix
from llmtop_parsers.settings import GivenFlag, SettingsTable


class Edited(NamedTuple):
    arguments: list[str]
    environment: dict[str, str]
    # The words that were replaced or dropped, as they stood.
    old_arguments: list[str]
    # The variables that stood for a flag of the fix.
    dropped_variables: list[str]
    # The flags to drop that neither an argument nor a variable gave. A config file may have.
    not_found: list[str]


def table_of(engine: EngineName | None) -> SettingsTable:
    """Returns the table that splits an engine's command line. One that lists no flags has an empty table."""
    known = ENGINES[engine or LLAMA_CPP]
    if isinstance(known.settings, SettingsTable):
        return known.settings
    return SettingsTable((), (), ignored=known.options.flags)


def flag_words(flag: str, value: str | None) -> list[str]:
    # vLLM takes what follows a dot for the name of a Python field.
    name, dot, member = flag.partition(".")
    spelling = name + dot + member.replace("-", "_")
    return [spelling] if value is None else [spelling, value]


def edited(engine: EngineName | None, arguments: Sequence[str], environment: Mapping[str, str], fix: Fix) -> Edited:
    """A flag that is set takes the place of its first spelling, or else goes at the end. Its other spellings go."""
    table = table_of(engine)
    to_set = {table.setting_of(flag): (flag, value) for flag, value in fix.set.items()}
    to_drop = {table.setting_of(flag): flag for flag in fix.unset}
    changed = to_set.keys() | to_drop.keys()
    # Each argument's place holds the words that will stand there.
    places = [[word] for word in arguments]
    old_arguments: list[str] = []
    for given in table.flags_in(arguments):
        setting = table.setting_of(given.spelling)
        if setting in changed:
            end = given.start + table.length_of(given)
            words = flag_words(*to_set.pop(setting)) if setting in to_set else []
            to_drop.pop(setting, None)
        elif value := _with_members_set(table, given, to_set):
            end = given.start + (1 if given.is_joined else 2)
            words = [given.spelling, value]
        else:
            continue
        if given.is_joined and words:
            words = ["=".join(words)]
        old_arguments += arguments[given.start : end]
        places[given.start : end] = [words, *([] for _ in range(given.start + 1, end))]
    places += [flag_words(*pair) for pair in to_set.values()]
    dropped = [name for name in environment if table.setting_of(name) in changed]
    for name in dropped:
        to_drop.pop(table.setting_of(name), None)
    return Edited(
        arguments=[word for words in places for word in words],
        environment={name: value for name, value in environment.items() if name not in dropped} | dict(fix.env),
        old_arguments=old_arguments,
        dropped_variables=dropped,
        not_found=list(to_drop.values()),
    )


def _with_members_set(table: SettingsTable, given: GivenFlag, to_set: dict[str, tuple[str, str | None]]) -> str | None:
    """Returns a flag's JSON with the members that `to_set` has for it, which are taken out of `to_set`.

    To add `--config.size 2` beside `--config {…}` would not do: the later of the two replaces the earlier whole.
    """
    members = {
        setting: member
        for setting in to_set
        if (member := setting.partition(".")[2]) and table.setting_of(f"{given.spelling}.{member}") == setting
    }
    fields = _from_json(given.values[0]) if members and given.values else None
    if not isinstance(fields, dict):
        return None
    for setting, member in members.items():
        _, value = to_set.pop(setting)
        fields[member.replace("-", "_")] = True if value is None else _from_json(value)
    return json.dumps(fields)


def _from_json(text: str) -> object:
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text)
    return text
