"""Applies a fix to a server's arguments and variables, however they spell its flags."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from llmtop_parsers.engines import ENGINES, LLAMA_CPP
from llmtop_parsers.events import EngineName
from llmtop_parsers.fix import Fix
from llmtop_parsers.settings import SettingsTable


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
    return [flag] if value is None else [flag, value]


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
        if setting not in changed:
            continue
        end = given.start + table.length_of(given)
        words = flag_words(*to_set.pop(setting)) if setting in to_set else []
        to_drop.pop(setting, None)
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
