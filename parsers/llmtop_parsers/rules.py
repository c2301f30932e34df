"""A log rule, and the index that finds the one for a message."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from llmtop_parsers.events import Event

KEY_CHARS = 4
_MAX_KEYS = 4096
_FIELD = re.compile(r"(?:^|,)([^:,]{1,60}): +(\d{1,12}(?:\.\d{1,9})?)(?![\d.]*\d)")
_NUMBER = re.compile(r"\d{1,12}(?:[.,]\d{1,9})?")
_SHORTHAND = (
    ("  ", " "),  # padding that is among a rule's first letters
    (" ", " ++"),  # servers pad numbers, and pastes collapse the padding
    ("<n>", r" *+(\d{1,12})(?!\d)"),
    ("<f>", r" *+(\d{1,12}(?:[.,]\d{1,9})?)(?!\d)"),
    ("<fields>", r"([\w\s#:.,%/()-]{1,4000})"),
    ("<list>", r"\(?([\d., ]{1,2000}\d)\)?"),
)


def _compile(pattern: str) -> re.Pattern[str]:
    for short, long in _SHORTHAND:
        pattern = pattern.replace(short, long)
    return re.compile(pattern, re.ASCII)


class Rule(NamedTuple):
    """A line's pattern, and how to build its event.

    `build` takes the pattern's groups, after the slot and the task where the line names them.
    """

    pattern: str
    build: Callable[..., Event]
    sample: str

    def compile(self) -> re.Pattern[str]:
        return _compile(self.pattern)


class Rewrite(NamedTuple):
    """Replaces a line that cannot be kept as it is, because it holds paths or keys, or more than one event.

    `rewrite` takes the pattern's groups, and gives lines that rules read. Those are what is shown and stored.
    """

    pattern: str
    rewrite: Callable[..., list[str]]
    sample: str

    def compile(self) -> re.Pattern[str]:
        return _compile(self.pattern)


def says(event: Event) -> Callable[[], Event]:
    """The `build` of a rule with no groups."""
    return lambda: event


def number(text: str) -> float:
    """Reads a number with a decimal point or comma, since some builds print in the user's locale."""
    return float(text.replace(",", "."))


def numbers(text: str | None) -> tuple[float, ...]:
    return tuple(map(number, _NUMBER.findall(text or "")))


def fields(text: str) -> dict[str, float]:
    """The numbers of `key: number` pairs. Versions add, drop and reorder them, so they are read by key."""
    return {key.strip(): float(value) for key, value in _FIELD.findall(text)}


Compiled = tuple[tuple[re.Pattern[str], Callable[..., Event]], ...]


class RuleIndex(dict[str, Compiled]):
    """Rules filed under their first letters, so that most lines are dismissed by one look-up.

    A rule is compiled when a line first needs it: one log uses few of them, and all would delay the start.
    """

    def __init__(self, rules: Iterable[Rule]) -> None:
        self._rules: dict[str, list[Rule]] = {}
        for rule in rules:
            self._rules.setdefault(rule.pattern[:KEY_CHARS], []).append(rule)

    def __missing__(self, key: str) -> Compiled:
        compiled = tuple((rule.compile(), rule.build) for rule in self._rules.get(key, ()))
        if compiled or len(self) < _MAX_KEYS:
            self[key] = compiled
        return compiled

    def match(self, text: str, start: int, *ids: int) -> tuple[Event, int] | None:
        """The event that `text` holds from `start` on, and where the matched part ends."""
        for pattern, build in self[text[start : start + KEY_CHARS]]:
            if found := pattern.match(text, start):
                return build(*ids, *found.groups()), found.end()
        return None
