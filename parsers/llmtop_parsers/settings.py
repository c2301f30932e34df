"""A server's settings: the flags that its table lists, and all others too, so that those that upstream adds count.

Of an unlisted flag, enough is kept to tell launches apart, and nothing that could be a secret.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from llmtop_parsers.flags import MAX_PRINTED_CHARS, OFF, ON, Flag, FlagTable, Values, with_members

SECRET_WORD = re.compile(
    r"\b(?:\w*key|api-keys|token|secret|pass(?:word|wd|phrase)?|pin|auth\w*|credentials?|bearer)\b"
)
# They say where a server listens and what it logs. None changes its work, and many change at each launch.
_ABOUT_ACCESS = re.compile(
    r"\b(?:hosts?|ports?|addr|address|socket|cert\w*|ssl|tls|cors|pid|logs?|logging|verbos\w+|metrics|(?:web)?ui)\b"
)
_NAME = re.compile(r"--[a-z][a-z0-9.-]{1,60}|-[a-zA-Z][a-zA-Z0-9-]{0,9}")
# A longer number may be a secret.
_PLAIN = re.compile(r"-?\d{1,6}(?:\.\d{1,6})?[kKmMgG]?|on|off|auto|none|all|#[0-9a-f]{4}", re.ASCII)
_SWITCH_PREFIXES = ("--no-", "--enable-", "--disable-")
_OTHERS = "--other-settings"
_TRUTH = {"true": ON, "false": OFF}
# Of a printed dict or dataclass: a quoted text, a bracket or a comma.
_PRINTED_SIGN = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|[][(){},]""")
_PRINTED_FIELD = re.compile(r"""\s*["']?(\w{1,60})["']?(?:=|: ?)(.*)""")
_OBJECT_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


def is_setting(name: str) -> bool:
    """Whether a flag that no table lists may be kept."""
    return _NAME.fullmatch(name) is not None and not SECRET_WORD.search(name) and not _ABOUT_ACCESS.search(name)


def digest(text: str) -> str:
    """Returns 16 bits of a text's hash: enough to tell a few values apart, and too few to find the text again."""
    return "#" + hashlib.sha256(text.encode(errors="replace")).hexdigest()[:4]


def is_plain(value: str) -> bool:
    """Whether a value is a small number, a switch's word or a digest."""
    return value.lower() in _TRUTH or _PLAIN.fullmatch(value) is not None


def kept_value(value: str) -> str:
    """Returns a plain value as it is, and the digest of any other."""
    return _TRUTH.get(value.lower(), value) if is_plain(value) else digest(value)


class GivenFlag(NamedTuple):
    """A flag on a command line, with all the words up to the next one."""

    spelling: str
    values: list[str]
    # Its place among the arguments.
    start: int
    # Its first value is in the same word, after `=`.
    is_joined: bool = False


class SettingsTable(FlagTable):
    """The settings of one engine.

    Every release of llmtop has read the flags in `always_read`, and new ones go in `later`. Those in `ignored` are no
    settings. A variable that starts with `variables` stands for a flag.
    """

    def __init__(
        self, always_read: Sequence[Flag], later: Sequence[Flag], *, ignored: Sequence[Flag], variables: str = ""
    ) -> None:
        super().__init__(*always_read, *later)
        self.always_read = frozenset(flag.name for flag in always_read)
        self._ignored = FlagTable(*ignored)
        self._ignored_switches = FlagTable(*(flag for flag in ignored if flag.is_switch))
        self._with_listed_members = {name.partition(".")[0] for name in self._by_spelling if "." in name}
        self._variables = variables

    def _flag(self, spelling: str) -> Flag | None:
        if self.lists(spelling) or self._ignored.lists(spelling) or not is_setting(spelling):
            return super()._flag(spelling)
        return Flag(spelling, kept_value, adds_up=True)

    def _pairs_of(self, spelling: str, value: str) -> list[tuple[str, str]]:
        has_members = spelling in self._with_listed_members and value.startswith("{")
        return list(with_members(spelling, value))[1:] if has_members else [(spelling, value)]

    def _argument_pairs(self, args: Sequence[str]) -> Iterator[tuple[str, str]]:
        for spelling, words, *_ in self.flags_in(args):
            if self.lists(spelling):
                yield from super()._argument_pairs([spelling, *words[:1]])
            elif spelling.startswith("--no-") and not words and not self._ignored.lists(spelling):
                yield "--" + spelling.removeprefix("--no-"), OFF
            else:
                yield from self._pairs_of(spelling, " ".join(words) or ON)

    def flags_in(self, args: Sequence[str]) -> list[GivenFlag]:
        found = [GivenFlag("", [], 0)]
        for index, word in enumerate(args):
            spelling, equals, value = word.partition("=")
            # Servers read `_` in a flag as `-`.
            spelling = spelling.replace("_", "-")
            last = found[-1]
            is_flag = _NAME.fullmatch(spelling) or (spelling.startswith("-") and self.lists(spelling))
            if is_flag and (last.values or not self._takes_as_value(last.spelling, spelling)):
                found.append(GivenFlag(spelling, [value] if equals else [], index, bool(equals)))
            else:
                last.values.append(word)
        return found[1:]

    def length_of(self, given: GivenFlag) -> int:
        """Returns how many words are a flag's own. One that follows a switch may be the name of vLLM's model."""
        if given.is_joined or not given.values:
            return 1
        if flag := self._by_spelling.get(given.spelling):
            return 1 if flag.is_switch and flag.check(given.values[0]) is None else 2
        return 1 if given.spelling.startswith(_SWITCH_PREFIXES) else 2

    def setting_of(self, spelling: str) -> str:
        """Returns the one name that all of a flag's spellings, negations and variables share."""
        if flag := self._by_spelling.get(spelling):
            return flag.name
        if self._variables and spelling.startswith(self._variables):
            return self.setting_of(self._flag_of_variable(spelling))
        return self.setting_of("--" + spelling.removeprefix("--no-")) if spelling.startswith("--no-") else spelling

    def _flag_of_variable(self, name: str) -> str:
        return "--" + name.removeprefix(self._variables).lower().replace("_", "-")

    def _takes_as_value(self, flag: str, word: str) -> bool:
        """Whether a word that looks like a flag is the value of the flag before it, as a key may be."""
        if self._ignored.lists(flag):
            return not self._ignored_switches.lists(flag)
        is_known = self.lists(word) or self._ignored.lists(word)
        return SECRET_WORD.search(flag) is not None and not is_known and not word.startswith("--")

    def read_environment(self, environment: Mapping[str, str]) -> Values:
        unlisted = (
            (self._flag_of_variable(name), value)
            for name, value in environment.items()
            if self._variables and name.startswith(self._variables)
            if not self.lists(name) and not self._ignored.lists(name)
        )
        return self.read_pairs(unlisted) | super().read_environment(environment)

    def read_printed(self, text: str) -> Values:
        pairs = (pair for name, value in printed_fields(text) for pair in self._pairs_of(f"--{name}", value))
        return self.read_pairs(pairs)

    def read_printed_with_defaults(self, text: str) -> Values:
        """Reads a line that prints hundreds of settings, given or not. One digest stands for all the unlisted ones."""
        values = self.read_printed(text)
        others = sorted(pair for pair in values.items() if pair[0] not in self.names)
        listed = {name: value for name, value in values.items() if name in self.names}
        return listed | ({_OTHERS: digest(repr(others))} if others else {})


def printed_fields(text: str) -> Iterator[tuple[str, str]]:
    """Yields the fields of a printed dict or dataclass, and none of those of the objects inside it."""
    for part in _outermost_parts(_OBJECT_ADDRESS.sub("", text[:MAX_PRINTED_CHARS]).removeprefix("{")):
        if (field := _PRINTED_FIELD.match(part)) and field[2] not in ("None", "null"):
            yield field[1].replace("_", "-"), field[2].strip("'\"")


def _outermost_parts(text: str) -> Iterator[str]:
    """Splits the inside of a pair of brackets at its own commas. A part that was cut short is left out."""
    start = 0
    depth = 0
    for sign in _PRINTED_SIGN.finditer(text):
        if sign[0] in ("(", "[", "{"):
            depth += 1
        elif depth and sign[0] in (")", "]", "}"):
            depth -= 1
        elif not depth and len(sign[0]) == 1:
            yield text[start : sign.start()]
            start = sign.end()
