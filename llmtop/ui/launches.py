"""What the screen says of launches: which one is shown, and how each differs from the one before."""

from itertools import pairwise

from llmtop.model.launches.setup import differences
from llmtop.model.notes import PHASE_WORDS, Note
from llmtop.snapshot import LaunchView, ServerView


def place_of(view: ServerView, number: int) -> int | None:
    """Returns a launch's place among those kept, from 1. None if there is only one, or this one is no longer kept."""
    if len(view.launches) < 2 or number < view.launches[0].number:
        return None
    return number - view.launches[0].number + 1


def changes(before: LaunchView, after: LaunchView) -> list[str]:
    return differences(before.setup, after.setup)


def restart_words(view: ServerView, number: int) -> str:
    """How the launch with that number began."""
    place = place_of(view, number)
    if place is None or place < 2:
        return "restart"
    changed = ", ".join(changes(view.launches[place - 2], view.launches[place - 1]))
    return f"restarted as launch {place}" + (f": {changed}" if changed else "")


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
