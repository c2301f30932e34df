"""Reads a table of flags from a command line, an environment or an INI file, under their long names.

A value that does not look as it should is passed over. That is what keeps keys, prompts and folders out of a launch's
settings. A flag that the table does not list is passed over too, except by a `SettingsTable`.
"""

import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from llmtop_parsers.events import LaunchSettings
from llmtop_parsers.text import model_name

ON = "on"
OFF = "off"

_MAX_PATTERN_CHARS = 500
MAX_PRINTED_CHARS = 1 << 16
_TRUTH = {
    **dict.fromkeys(("on", "1", "true", "enabled"), ON),
    **dict.fromkeys(("off", "0", "false", "disabled"), OFF),
}
# `name=value`, `'name': value` or `"name": value`. A quoted value is taken whole, so nothing in it passes for a name.
_PRINTED_PAIR = r"""\b(\w{1,60})["']?(?:=|: ?)("(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|\{[^{}]*+\}|[\w.+-]++)"""

# The value as it is kept, or None for one that may not be kept.
Check = Callable[[str], str | None]
Values = dict[str, str]


def _matching(pattern: str) -> Check:
    return lambda value: value if re.fullmatch(pattern, value, re.ASCII) else None


numeric = _matching(r"-?\d{1,15}(?:\.\d{1,9})?[kKmMgG]?|auto|all")
keyword = _matching(r"\w[\w,.:+-]{0,119}")


def any_text(value: str) -> str | None:
    return value or None


def truth(value: str) -> str | None:
    return _TRUTH.get(value.lower())


def truth_or_auto(value: str) -> str | None:
    return "auto" if value.lower() in ("auto", "-1") else truth(value)


def proportions(value: str) -> str | None:
    """Checks a split such as `3,1`, which may also be written `3/1`, and returns it with commas."""
    return value.replace("/", ",") if re.fullmatch(r"\d[\d.,/]{0,119}", value, re.ASCII) else None


def bare_name(value: str) -> str | None:
    # A model in Hugging Face's cache has its owner in its name, and the second call takes that off.
    return model_name("/" + model_name("/" + value)) or None


def tensor_patterns(value: str) -> str | None:
    is_pattern = "=" in value and "/" not in value and value.isprintable()
    return value[:_MAX_PATTERN_CHARS] if is_pattern else None


class Flag(NamedTuple):
    """One setting of a server. `spellings` has its long name first, then its other names and environment variables."""

    spellings: str
    check: Check = numeric
    # It may stand with no value, and is then on.
    is_switch: bool = False
    # The spellings that turn a switch off.
    negations: str = ""
    # Given twice, it has both values. Of any other flag, the last value counts.
    adds_up: bool = False

    @property
    def name(self) -> str:
        return self.spellings.partition(" ")[0]


def switch(spellings: str, negations: str = "") -> Flag:
    return Flag(spellings, truth, is_switch=True, negations=negations)


def python_switch(name: str) -> Flag:
    return switch(name, "--no-" + name.removeprefix("--"))


HOST = Flag("--host", any_text)
PORT = Flag("--port")
API_KEY = Flag("--api-key", any_text)


class FlagTable:
    def __init__(self, *flags: Flag) -> None:
        self.flags = flags
        self.names = frozenset(flag.name for flag in flags)
        # Those that every release of llmtop has read.
        self.always_read = self.names
        self._by_spelling = {name: flag for flag in flags for name in f"{flag.spellings} {flag.negations}".split()}

    def lists(self, spelling: str) -> bool:
        return spelling in self._by_spelling

    def _flag(self, spelling: str) -> Flag | None:
        return self._by_spelling.get(spelling)

    def read_pairs(self, pairs: Iterable[tuple[str, str]]) -> Values:
        """Reads values from pairs of any spelling of a flag, and its value."""
        values: Values = {}
        for spelling, given in pairs:
            flag = self._flag(spelling)
            if flag is None or (value := flag.check(given)) is None:
                continue
            if spelling in flag.negations.split():
                value = OFF if value == ON else ON
            if flag.adds_up and flag.name in values:
                value = flag.check(f"{values[flag.name]},{value}") or value
            values[flag.name] = value
        return values

    def read_arguments(self, args: Sequence[str]) -> Values:
        return self.read_pairs(self._argument_pairs(args))

    def _argument_pairs(self, args: Sequence[str]) -> Iterator[tuple[str, str]]:
        for index, word in enumerate(args):
            if not word.startswith("-"):
                continue
            spelling, equals, value = word.partition("=")
            # Servers read `_` in a flag as `-`.
            spelling = spelling.replace("_", "-")
            if not equals and index + 1 < len(args):
                value = args[index + 1]
            flag = self._by_spelling.get(spelling)
            if flag and flag.is_switch and not equals and flag.check(value) is None:
                value = ON
            yield from with_members(spelling, value)

    def read_environment(self, environment: Mapping[str, str]) -> Values:
        # Reversed, so that of a flag's variables the first listed wins.
        names = (name for name in reversed(self._by_spelling) if not name.startswith("-"))
        return self.read_pairs((name, environment[name]) for name in names if name in environment)

    def read_ini(self, text: str, sections: Container[str] | None = None) -> Values:
        """Reads values from INI text.

        A key is a flag without its dashes, or a variable. The lines above any header are in the section "".
        """
        pairs = []
        section = ""
        for line in text.removeprefix("\ufeff").splitlines():
            content = re.split("[;#]", line, maxsplit=1)[0].strip()
            if content.startswith("["):
                section = content.strip("[] \t")
            elif sections is None or section in sections:
                key, _, value = content.partition("=")
                spellings = [dashes + key.strip() for dashes in ("--", "-", "")]
                pairs.append((next(filter(self.lists, spellings), spellings[0]), value.strip()))
        return self.read_pairs(pairs)


def _members(text: str) -> Iterator[tuple[str, str]]:
    for name, value in re.findall(_PRINTED_PAIR, text[:MAX_PRINTED_CHARS]):
        if value not in ("None", "null"):
            yield name.replace("_", "-"), value.strip("'\"")


def with_members(spelling: str, value: str) -> Iterator[tuple[str, str]]:
    """Yields a flag's pair, and one for each member: `--config {"size": 2}` is also `--config.size 2`."""
    yield spelling, value
    if value.startswith("{"):
        yield from ((f"{spelling}.{name}", member) for name, member in _members(value))


def as_arguments(values: Values) -> list[str]:
    """A command line from which `read_arguments` reads these values again."""
    return [word for pair in values.items() for word in pair]


def as_settings(values: Values) -> LaunchSettings:
    return tuple(sorted(values.items()))


def whole_number(value: str | None) -> int | None:
    return int(value) if value and re.fullmatch(r"\d{1,9}", value) else None
