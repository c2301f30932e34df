"""What one watch holds of a launch's log, cut down to what is needed to lay it beside another watch's."""

import math
from dataclasses import dataclass

from llmtop import records as rec
from llmtop_parsers import events as ev
from llmtop_parsers.stream import Entry
from llmtop_parsers.turnover import shows_start


@dataclass(slots=True, eq=False)
class Line:
    """One entry of the log. Its text stays in the recording, since a launch may have millions."""

    copy: "LogCopy"
    # Its place among the copy's entries.
    index: int
    text_hash: int
    # Its figures are so fine that no other line is likely to have them.
    is_telling: bool
    is_of_request: bool
    # It was read as it was written. Otherwise it is of the log's past, whose times are only worked out.
    is_live: bool
    time: float | None
    read_at: float
    # When the joined stream gives it.
    due: float = -math.inf
    # A watch that holds it went on reading until then.
    followed_until: float = -math.inf


def _is_telling(event: ev.Event) -> bool:
    if isinstance(event, ev.IntervalStats):
        return event.tokens_per_s > 0
    return isinstance(event, ev.PromptTiming | ev.DecodeTiming | ev.Answered)


class LogCopy:
    """Takes a watch's records. Its lines are one unbroken stretch of the log, up to where the watch ended."""

    def __init__(self) -> None:
        self.lines: list[Line] = []
        self.axis: rec.LogAxis | None = None
        # Entries with no line behind them, which name the engine.
        self.hints: list[Entry] = []
        # What the server said of itself, where the watch left out the requests that followed.
        self.setup: list[Entry] = []
        self.followed_from: float | None = None
        self.followed_until = math.inf
        self._opening: list[Entry] = []
        self._count = 0
        self._is_loading = False

    @property
    def has_start(self) -> bool:
        return any(shows_start(entry.event) or isinstance(entry.event, ev.ChildStarted) for entry in self._opening)

    def take(self, record: rec.Record) -> None:
        if isinstance(record, rec.LogEntries):
            for entry in record.entries:
                self._take_entry(entry, record.time)
        elif isinstance(record, rec.LogAxis):
            self.axis = record
        elif isinstance(record, rec.Status) and record.source == "log":
            self._is_loading = record.state == "loading"
            if self.followed_from is None and record.state in ("ok", "waiting"):
                self.followed_from = record.time
        elif isinstance(record, rec.Begin):
            del self.lines[: len(self._opening)]
            self.setup += self._opening
            self._opening = []

    def _take_entry(self, entry: Entry, read_at: float) -> None:
        event = entry.event
        if not entry.text:
            self.hints.append(entry)
        else:
            if len(self.lines) == len(self._opening) and type(event) in ev.ABOUT_THE_SERVER:
                self._opening.append(entry)
            line = Line(
                copy=self,
                index=self._count,
                text_hash=hash(entry.text),
                is_telling=_is_telling(event),
                is_of_request=type(event) in ev.OF_A_REQUEST,
                is_live=not self._is_loading,
                time=entry.time,
                read_at=read_at,
            )
            self.lines.append(line)
        self._count += 1
