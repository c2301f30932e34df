"""What the screen says of launches: which one is shown, and how each differs from the one before."""

from itertools import pairwise

from llmtop import units
from llmtop.model.notes import PHASE_WORDS, Note
from llmtop.snapshot import LaunchView, ServerView

# Facts that tell launches apart: the field, its name on the screen, and the flag that says the same, if any.
_FACTS = (
    ("model", "model", None),
    ("build", "build", None),
    ("speculative", "speculation", None),
    ("drafter", "drafter", "--spec-type"),
    ("draft_length", "draft length", "--spec-draft-n-max"),
    ("slots", "slots", "--parallel"),
    ("slot_context", "context per slot", "--ctx-size"),
)


def place_of(view: ServerView, number: int) -> int | None:
    """Counted from 1. None if there is only one launch, or if this one is too old to be kept."""
    if len(view.launches) < 2 or number < view.launches[0].number:
        return None
    return number - view.launches[0].number + 1


def _text(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return units.UNKNOWN if value is None else str(value)


def changes(before: LaunchView, after: LaunchView) -> list[str]:
    """A fact that is known of only one is no change. Nor is any flag, if none at all is known of the other."""
    flags = sorted(before.settings.keys() | after.settings.keys()) if before.settings and after.settings else []
    changed_flags = [flag for flag in flags if before.settings.get(flag) != after.settings.get(flag)]
    found = []
    for field, name, flag in _FACTS:
        old = getattr(before.facts, field)
        new = getattr(after.facts, field)
        if None not in (old, new) and old != new and flag not in changed_flags:
            found.append(f"{name} {_text(old)} → {_text(new)}")
    for flag in changed_flags:
        found.append(f"{flag} {_text(before.settings.get(flag))} → {_text(after.settings.get(flag))}")
    return found


def notes_with_launches(view: ServerView) -> list[Note]:
    """The server's notes, oldest first, with what changed in place of each bare "restarted"."""
    notes = list(view.notes)
    restarts = [index for index, note in enumerate(notes) if note[1:3] == ("server", PHASE_WORDS["restarted"])]
    described: dict[int, list[Note]] = {}
    unmatched: list[Note] = []
    # Newest first, since old notes are dropped and a log with no times can be matched only by order.
    for place, (before, after) in reversed(list(enumerate(pairwise(view.launches), 2))):
        first, *others = changes(before, after) or ["no change is known"]
        texts = [f"restarted as launch {place}: {first}", *(f"launch {place}: {other}" for other in others)]
        launch_notes = [Note(after.began, "server", text) for text in reversed(texts)]
        index = next((index for index in reversed(restarts) if notes[index].time == after.began), None)
        if index is None:
            unmatched += launch_notes
        else:
            restarts.remove(index)
            described[index] = launch_notes
    return [*unmatched, *(one for index, note in enumerate(notes) for one in described.get(index, [note]))]
