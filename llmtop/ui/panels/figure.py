"""The main figure of the Decode and Draft panels, and what it describes."""

from llmtop.snapshot import ServerView
from llmtop.ui.launches import place_of
from llmtop.ui.parts import BIG_ROOM, headline_figure
from llmtop.ui.state import Room
from llmtop_widgets.lines import Line


def last_corner(view: ServerView) -> Line:
    return [("last request" if view.per_request else "last seen", "dim")]


def basis_corner(view: ServerView) -> Line:
    if view.rates is None or view.basis == "now":
        return []
    if view.basis == "last request":
        return last_corner(view)
    place = place_of(view, view.launch)
    return [(f"launch {place}" if place else "whole log", "dim")]


def big_figure(figure: str, role: str, beside: list[Line], room: Room) -> list[Line]:
    """Draws the figure in large digits, with a blank row under it if there is room."""
    lines = headline_figure(figure, role, beside)
    return [*lines, []] if room.height > BIG_ROOM.height else lines
