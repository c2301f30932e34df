"""Zooms the timeline, and moves its cursor."""

from llmtop.snapshot import ServerView
from llmtop.ui.panels import timeline
from llmtop.ui.state import ZOOMS, ViewState
from llmtop_widgets.chart import LABEL_WIDTH


def zoom(view: ServerView, state: ViewState, steps: int) -> None:
    first, last = timeline.extent(view)
    level = timeline.zoom_of(view, state)
    if steps < 0 and ZOOMS[level] is None:
        # From the whole run, go straight to the first span that shows less.
        level = 1 + max((index for index, span in enumerate(ZOOMS) if span and span < last - first), default=0)
    state.zoom = min(len(ZOOMS) - 1, max(0, level + steps))


def _put_cursor(view: ServerView, state: ViewState, time: float) -> None:
    first, last = timeline.extent(view)
    state.cursor = max(first, time) if time < last else None


def move_cursor(view: ServerView, state: ViewState, width: int, columns: int) -> None:
    window = timeline.window_of(view, state, width)
    step = max(window.step, 1.0 if view.clock.axis == "requests" else 0.0)
    _put_cursor(view, state, (window.end if state.cursor is None else state.cursor) + columns * step)


def point_at(view: ServerView, state: ViewState, width: int, x: int) -> None:
    if x >= LABEL_WIDTH:
        _put_cursor(view, state, timeline.window_of(view, state, width).time(x - LABEL_WIDTH))
