"""The newest notable events."""

from itertools import islice

from llmtop.snapshot import ServerView
from llmtop.ui.listings import events as event_listing
from llmtop.ui.parts import explanation, title
from llmtop.ui.state import Room, ViewState
from llmtop_widgets.panel import Frame


def events(view: ServerView, room: Room, state: ViewState) -> Frame:
    notes = event_listing.chosen_notes(view, "notable")
    wrapped = (line for note in notes for line in event_listing.note_lines(note, view, room.width))
    lines = list(islice(wrapped, room.height)) or explanation("Nothing notable has happened.", room)
    return Frame(lines, title("", "Events"))
