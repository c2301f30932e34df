"""The part of the run that the timeline shows."""

import math
from typing import NamedTuple

from llmtop.snapshot import ServerView
from llmtop.ui.state import ZOOMS, ViewState
from llmtop_widgets.chart import plot_width

# Until the user zooms, a live timeline steps through the first ZOOMS, each once the run fills this much of it.
_AUTO_ZOOMS = 3
_AUTO_FILL = 0.75


class Window(NamedTuple):
    """The span in view, and its columns. It is in seconds or, for a log with no times, in the places of `BusyAxis`."""

    start: float
    end: float
    columns: int

    @property
    def step(self) -> float:
        return (self.end - self.start) / self.columns

    def column(self, time: float) -> int:
        return min(self.columns - 1, math.floor((time - self.start) / self.step))

    def time(self, column: int) -> float:
        return self.start + (column + 0.5) * self.step


def extent(view: ServerView) -> tuple[float, float]:
    if view.clock.axis == "requests":
        return 0, len(view.requests)
    end = view.now or 0.0
    return end if view.first_time is None else view.first_time, end


def zoom_of(view: ServerView, state: ViewState) -> int:
    if state.zoom is not None:
        return state.zoom
    first, last = extent(view)
    if view.clock.axis != "live":
        return len(ZOOMS) - 1
    return max((i for i in range(_AUTO_ZOOMS) if last - first >= _AUTO_FILL * (ZOOMS[i] or 0)), default=0)


def window_of(view: ServerView, state: ViewState, width: int) -> Window:
    first, last = extent(view)
    columns = plot_width(width)
    span = ZOOMS[zoom_of(view, state)] or max(last - first, 60.0 if view.clock.axis == "live" else 1.0)
    if view.clock.axis == "live":
        # Ending on a whole second or column keeps each column's value the same from one refresh to the next.
        step = span / columns
        last = math.floor(last) if step <= 1 or ZOOMS[zoom_of(view, state)] is None else math.ceil(last / step) * step
    if state.cursor is not None and state.cursor < last - span:
        last -= math.ceil((last - span - state.cursor) / (span / 2)) * span / 2
    return Window(last - span, last, columns)
