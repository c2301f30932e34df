"""Panels as text, without a screen."""

from llmtop.snapshot import snapshot_of
from llmtop.ui.state import Room, ViewState
from llmtop_widgets.lines import fit


def view_in(run):
    return snapshot_of(run).servers[0]


def text_of(frame, width):
    lines = [frame.corner, *frame.lines, frame.footer]
    return "\n".join("".join(text for text, _ in fit(line, width)).rstrip() for line in lines)


def drawn(panel, view, width=44, height=6):
    return text_of(panel(view, Room(width, height), ViewState()), width)


def enlarged(panel, view, width=136, height=37):
    return text_of(panel(view, Room(width, height), ViewState(page=panel.__name__)), width)


def row_with(text, words):
    return next(row for row in text.splitlines() if words in row)
