"""When one watch of a launch ran and what it read, learnt from a first pass over its records."""

import math
from collections.abc import Callable, Iterator

from llmtop import records as rec
from llmtop.history.cutting import Cut
from llmtop.history.entry import ServerKey
from llmtop.history.log_copy import LogCopy
from llmtop.history.preamble import subject_of
from llmtop_parsers.stream import Entry

# A kind of record that one watch at a time may give: one route's replies, say, or one machine's GPU readings.
Channel = tuple[str, ...]


def channel_of(record: rec.Record) -> Channel | None:
    """Returns None for a record that counts whichever watch gave it."""
    if isinstance(record, rec.Tick):
        return ("tick",)
    if isinstance(record, rec.GpuReading):
        return "gpu", record.group
    if isinstance(record, rec.HostReading):
        return "host", record.child
    return None if isinstance(record, rec.Mark) else subject_of(record)


def _doubts_log(status: rec.Status) -> bool:
    """Whether it says that the log is shared, or may have lost lines. The union works out its other states anew."""
    return status.state == "disabled" or status.detail in (rec.OVERWRITTEN, rec.LINES_ARE_GONE)


class WatchSurvey:
    """`key` is the one that the union gives the server. Each watch may have known it by another."""

    def __init__(self, cut: Cut, key: ServerKey) -> None:
        self.start = math.inf
        self.end = -math.inf
        # False for a watch that came after the launch's end, and holds only its lines.
        self.is_live = False
        self.log = LogCopy()
        self.channels: set[Channel] = set()
        # Which of "gpu" and "http" it read.
        self.sources: set[str] = set()
        # By the child that they are of.
        self.first_placements: dict[str, rec.Placement] = {}
        self._cut = cut
        self._key = key
        for record in cut.records():
            self.start = min(self.start, record.time)
            self.end = max(self.end, record.time)
            self.log.take(record)
            if reading := self._reading(record):
                self._take(reading)
        self.is_live = self.is_live or self.log.followed_from is not None
        if self.is_live and not cut.has_end_of_log:
            self.log.followed_until = self.end

    @property
    def has_log(self) -> bool:
        return bool(self.log.lines or self.log.setup or self.log.followed_from is not None)

    def _take(self, reading: rec.Record) -> None:
        if channel := channel_of(reading):
            self.channels.add(channel)
        if isinstance(reading, rec.Tick) or (isinstance(reading, rec.Reply) and reading.child == self._key[2]):
            self.is_live = True
        if isinstance(reading, rec.GpuReading):
            self.sources.add("gpu")
        elif isinstance(reading, rec.Reply) or (isinstance(reading, rec.Status) and reading.source == "http"):
            self.sources.add("http")
        elif isinstance(reading, rec.Placement):
            self.first_placements.setdefault(reading.child, reading._replace(time=self.start))

    def entries(self) -> Iterator[Entry]:
        for record in self._cut.records():
            if isinstance(record, rec.LogEntries):
                yield from record.entries

    def readings(self, progress: Callable[[int], None]) -> Iterator[rec.Record]:
        """Yields the records that are not of its log, under the union's key."""
        return filter(None, map(self._reading, self._cut.records(progress)))

    def _reading(self, record: rec.Record) -> rec.Record | None:
        if isinstance(record, rec.LogEntries | rec.LogAxis):
            return None
        if not isinstance(record, rec.OfOneServer):
            return record
        if isinstance(record, rec.Status) and record.source == "gpu":
            return record
        if isinstance(record, rec.Status) and record.source in ("log", rec.WATCH) and not _doubts_log(record):
            return None
        group, _, child = self._key
        own_child = self._cut.key[2]
        if record.child == own_child:
            return record._replace(group=group, child=child)
        # It is the router's, and the union has one only if its first watch had.
        return record._replace(group=group) if child == own_child else None
