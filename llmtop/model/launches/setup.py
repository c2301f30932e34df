"""How one launch differs from another in its build and settings."""

from collections.abc import Mapping

from llmtop.units import UNKNOWN
from llmtop_parsers.events import Facts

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


def _text(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if value == "":
        return "on"
    return UNKNOWN if value is None else str(value)


def differences(
    old_facts: Facts, old_settings: Mapping[str, str], new_facts: Facts, new_settings: Mapping[str, str]
) -> list[str]:
    """A fact that is known of only one is no change. Nor is any flag, if none at all is known of the other."""
    flags = sorted(old_settings.keys() | new_settings.keys()) if old_settings and new_settings else []
    changed_flags = [flag for flag in flags if old_settings.get(flag) != new_settings.get(flag)]
    found = []
    for field, name, flag in _FACTS:
        old = getattr(old_facts, field)
        new = getattr(new_facts, field)
        if None not in (old, new) and old != new and flag not in changed_flags:
            found.append(f"{name} {_text(old)} → {_text(new)}")
    for flag in changed_flags:
        found.append(f"{flag} {_text(old_settings.get(flag))} → {_text(new_settings.get(flag))}")
    return found
