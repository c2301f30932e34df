"""What has happened, newest first."""

import functools
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate

from rich.cells import cell_len

from llmtop.findings.registry import ROWS
from llmtop.model.notes import Note
from llmtop.snapshot import ServerView
from llmtop.ui.launches import notes_with_launches
from llmtop.ui.listings.text import hanging, paragraph
from llmtop.ui.parts import title
from llmtop.ui.state import EVENT_FILTERS, ViewState
from llmtop_widgets.lines import Line, Span
from llmtop_widgets.listing import ByIndex, Listing

_TOPIC_ROLES = {"error": "bad", "finding": "warn", "cache": "draft", "mark": "bold text"}
_TIME_WIDTH = 10
_TOPIC_WIDTH = 9
# In less room than this, a dot in the topic's colour stands for its name.
_WIDE = 70


def _raised(view: ServerView) -> Iterator[Note]:
    for finding in view.findings:
        worst = finding.worst
        is_routine = worst.severity == "info"
        name = ROWS[worst.kind].title
        *earlier, (latest, _) = finding.spans
        # Only the worst episode's figures are kept, and they must not pass for those of another.
        text = f"{name}, {finding.times:,} times so far. At its worst: {worst.short}" if earlier else worst.short
        if view.clock.axis != "requests":
            yield from (Note(start, "finding", name, is_routine) for start, _ in earlier)
        yield Note(latest, "finding", text, is_routine)


def chosen_notes(view: ServerView, chosen: str, search: str = "") -> list[Note]:
    """Returns the notes that pass `chosen`, one of `EVENT_FILTERS`, newest first. A search finds routine ones too."""
    notes = [
        note
        for note in (*notes_with_launches(view), *_raised(view))
        if chosen in ("all", note.topic) or (chosen == "notable" and (search or not note.routine))
        if not search or search.casefold() in note.text.casefold()
    ]
    return sorted(notes, key=lambda note: note.time or 0.0)[::-1]


def _lead(note: Note, time: str | None, width: int) -> list[Span]:
    role = "dim" if note.routine else _TOPIC_ROLES.get(note.topic, "dim")
    topic = (note.topic.ljust(_TOPIC_WIDTH) if width >= _WIDE else "• ", role)
    return [topic] if time is None else [(f"{time:>8}  ", "dim"), topic]


@functools.lru_cache(maxsize=8192)
def _wrapped(note: Note, time: str | None, width: int) -> list[Line]:
    return hanging(_lead(note, time, width), note.text, "text", width)


def note_lines(note: Note, view: ServerView, width: int) -> list[Line]:
    return _wrapped(note, None if view.clock.axis == "requests" else view.clock.text(note.time), width)


def _height(note: Note, view: ServerView, width: int) -> int:
    surely_fits = cell_len(note.text) <= width - _TIME_WIDTH - _TOPIC_WIDTH
    return 1 if surely_fits else len(note_lines(note, view, width))


def events(view: ServerView, width: int, state: ViewState) -> Listing:
    chosen = EVENT_FILTERS[state.event_filter]
    notes = chosen_notes(view, chosen, state.search)
    corner = [(f"{chosen} · {len(notes):,}", "dim")]
    if state.search:
        corner.append((f" matching “{state.search}”", "text"))
    if not notes:
        return Listing(paragraph("Nothing to show.", "dim", width), title("", "Events"), corner)
    starts = [0, *accumulate(_height(note, view, width) for note in notes)]

    def line(y: int) -> Line:
        index = bisect_right(starts, y) - 1
        return note_lines(notes[index], view, width)[y - starts[index]]

    return Listing(ByIndex(starts[-1], line), title("", "Events"), corner)
