"""A launch's build and settings, and the one definition of what differs between launches and which are alike."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from llmtop_parsers.engines import ENGINES
from llmtop_parsers.events import Facts

# The value of a flag that is known to have been left out.
DEFAULT = "default"

# Facts that tell launches apart: the field, its name in a sentence, and the flag that says the same, if any.
_FACTS = (
    ("model", "model", None),
    ("build", "build", None),
    ("speculative", "speculation", None),
    ("drafter", "drafter", "--spec-type"),
    ("draft_length", "draft length", "--spec-draft-n-max"),
    ("slots", "slots", "--parallel"),
    ("slot_context", "context per slot", "--ctx-size"),
)
TELLING_FACTS = tuple(field for field, _, _ in _FACTS)

_ALWAYS_READ = frozenset(flag for engine in ENGINES.values() for flag in engine.settings.always_read)

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class Setup(NamedTuple):
    facts: Facts
    settings: Mapping[str, str]
    # The settings that it was started with, where all of those are known. The others are what its log stated.
    given_flags: Collection[str] | None = None
    # False for a launch that an earlier release kept: that read only the flags in its own list.
    all_flags_read: bool = True

    @property
    def given_settings(self) -> dict[str, str] | None:
        given = self.given_flags
        return None if given is None else {flag: value for flag, value in self.settings.items() if flag in given}


def differing(rows: Sequence[Mapping[_Key, _Value | None]]) -> dict[_Key, list[_Value | None]]:
    """Returns each row's value for the keys with two known values. What is known of only one is no difference."""
    keys = dict.fromkeys(key for row in rows for key in row)
    columns = {key: [row.get(key) for row in rows] for key in keys}
    return {key: values for key, values in columns.items() if len(set(values) - {None}) > 1}


def differing_flags(setups: Sequence[Setup]) -> dict[str, list[str | None]]:
    """Returns the flags that differ. Leaving one out counts only against a launch that was given it."""
    flags = sorted({flag for setup in setups for flag in setup.settings})
    # What only a log states may be the default itself.
    given = {flag for setup in setups for flag in setup.given_flags or ()}
    if len({setup.facts.engine for setup in setups} - {None}) > 1:
        # One engine's flag has no default in another.
        given.clear()

    def value(setup: Setup, flag: str) -> str | None:
        if flag in setup.settings:
            return setup.settings[flag] or "on"
        was_looked_for = setup.all_flags_read or flag in _ALWAYS_READ
        return DEFAULT if setup.given_flags is not None and flag in given and was_looked_for else None

    return differing([{flag: value(setup, flag) for flag in flags} for setup in setups])


def _fact_text(value: object) -> str | None:
    if isinstance(value, bool):
        return "on" if value else "off"
    return None if value is None else str(value)


def differences(old: Setup, new: Setup) -> list[str]:
    """Returns each change in words, as in `--parallel 1 → 4`."""
    flags = differing_flags([old, new])
    facts = differing(
        [
            {name: _fact_text(getattr(setup.facts, field)) for field, name, flag in _FACTS if flag not in flags}
            for setup in (old, new)
        ]
    )
    return [f"{name} {before} → {after}" for name, (before, after) in (facts | flags).items()]


def are_alike(one: Setup, other: Setup) -> bool:
    return not differences(one, other)


def shared_settings(settings: Iterable[Mapping[str, str]]) -> dict[str, str]:
    """Returns the settings that every launch is known to have had."""
    first, *others = settings
    return {flag: value for flag, value in first.items() if all(other.get(flag) == value for other in others)}


def as_flags(settings: Mapping[str, str]) -> str:
    return " ".join(f"{flag} {value}".rstrip() for flag, value in settings.items())
