"""Several watches of one launch, as one stream of records in the order of time.

Each line of the log is given once. Where watches overlap, each kind of reading comes from the one that began first.
`WATCH` statuses tell the model where a source is read by none.
"""

import heapq
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, islice
from operator import itemgetter

from llmtop import records as rec
from llmtop.history.cutting import Cut, end_of_launch
from llmtop.history.joined_log import JoinedLog, Span
from llmtop.history.log_copy import Line, LogCopy
from llmtop.history.watch_survey import Channel, WatchSurvey, channel_of
from llmtop.model.readers.counters import CounterHistory
from llmtop_parsers import events as ev
from llmtop_parsers.engines import ROUTES
from llmtop_parsers.stream import Entry

_ENTRIES_A_RECORD = 1000
# The order of records that have the same time.
_BEGINNING, _READING, _LINES, _ENDING = range(4)

_Placed = tuple[tuple[float, int], rec.Record]
_Progress = Callable[[int], None]


def _uncovered(spans: Iterable[Span], start: float, end: float) -> Iterator[Span]:
    """Yields the times from `start` to `end` that are in none of the spans."""
    reached = start
    for since, until in sorted(spans):
        if since > reached and reached < end:
            yield reached, min(since, end)
        reached = max(reached, until)
    if reached < end:
        yield reached, end


def _counters_in(record: rec.Record) -> ev.Counters | None:
    if not isinstance(record, rec.Reply):
        return None
    try:
        events = ROUTES[record.engine][record.path].parse(record.body)
    except (KeyError, ValueError):
        return None
    return next((event for event in events if isinstance(event, ev.Counters)), None)


class Union:
    def __init__(self, cuts: Sequence[Cut]) -> None:
        """Reads each watch through once. `cuts` are in the order of their runs."""
        self._key = cuts[0].key
        self._group = self._key[0]
        self._has_end = any(cut.has_end for cut in cuts)
        self._log = JoinedLog()
        surveys = [WatchSurvey(cut, self._key) for cut in cuts]
        surveys.sort(key=lambda survey: (not survey.is_live, survey.start))
        self._survey_of = {survey.log: survey for survey in surveys}
        for survey in surveys:
            if survey.has_log:
                self._log.add(survey.log)
        self._log.finish()
        self._live = [survey for survey in surveys if survey.is_live]
        self._start = surveys[0].start if self._live else max(survey.end for survey in surveys)
        last_due = [line.due for line in self._log.lines[-1:]]
        self._end = max([self._start, *(survey.end for survey in self._live), *last_due])

    def records(self, progress: _Progress) -> Iterator[rec.Record]:
        yield rec.Status(self._start, self._group, self._key[2], rec.WATCH, "ok", "launch")
        yield from (placement for survey in self._live[:1] for placement in survey.first_placements.values())
        lines = self._entries()
        yield from self._past_of_log(lines)
        later = self._line_records(lines)
        streams = (sorted(self._changes(), key=itemgetter(0)), later, self._readings(progress))
        yield from map(itemgetter(1), heapq.merge(*streams, key=itemgetter(0)))
        if self._has_end:
            yield end_of_launch(self._end, self._group)

    def _entries(self) -> Iterator[tuple[Line, Entry]]:
        """Yields the joined log's entries. A recording is open only from its first line that is used to its last."""
        left = Counter(line.copy for line in self._log.lines)
        readers: dict[LogCopy, Iterator[tuple[int, Entry]]] = {}
        for line in self._log.lines:
            if line.copy not in readers:
                readers[line.copy] = enumerate(self._survey_of[line.copy].entries())
            # It is missing if the recording has just been pruned.
            if entry := next((entry for index, entry in readers[line.copy] if index == line.index), None):
                yield line, entry._replace(time=line.time)
            left[line.copy] -= 1
            if not left[line.copy]:
                del readers[line.copy]

    def _log_record(self, time: float, entries: Iterable[Entry]) -> rec.LogEntries:
        ours = tuple(Entry(entry.time, "", self._key[2], entry.text, entry.event) for entry in entries)
        return rec.LogEntries(time, self._group, ours)

    def _past_of_log(self, lines: Iterator[tuple[Line, Entry]]) -> Iterator[rec.Record]:
        """Yields what the log held when the first watch began, and takes that from `lines`."""
        log = self._log
        start = self._start
        if not log.copies:
            return
        yield rec.Status(start, self._group, "", "log", "loading")
        # The times of the other copies were moved onto those of the first that has lines.
        leading = (line.copy for line in log.lines[:1])
        if axis := next((copy.axis for copy in (*leading, *log.copies) if copy.axis), None):
            yield axis._replace(time=start, group=self._group)
        yield self._log_record(start, log.opening())
        past = islice(lines, sum(line.due <= start for line in log.lines))
        while batch := list(islice(past, _ENTRIES_A_RECORD)):
            yield self._log_record(start, (entry for _, entry in batch))
        yield rec.Status(start, self._group, "", "log", "ok" if self._live else "saved")

    def _line_records(self, lines: Iterator[tuple[Line, Entry]]) -> Iterator[_Placed]:
        for due, together in groupby(lines, lambda pair: pair[0].due):
            yield (due, _LINES), self._log_record(due, (entry for _, entry in together))

    def _changes(self) -> Iterator[_Placed]:
        """Yields the statuses that say where watches begin and end, in no order of time."""

        def begins(time: float, source: str = rec.WATCH) -> _Placed:
            return (time, _BEGINNING), rec.Status(time, self._group, "", source, "ok")

        def ends(time: float, source: str = "") -> _Placed:
            return (time, _ENDING), rec.Status(time, self._group, "", rec.WATCH, "ended", source)

        for source in ("gpu", "http"):
            spans = [(one.start, one.end) for one in self._live if source in one.sources]
            first = spans[0][0] if spans else self._end
            yield from (ends(since, source) for since, _ in _uncovered(spans, first, self._end))
        if self._log.copies:
            spans = self._log.spans()
            for since, until in _uncovered(spans, self._start if self._live else min(spans)[0], self._end):
                yield ends(since, "log")
                if any(start == until for start, _ in spans):
                    yield begins(until, "log")
        reached = self._start
        for survey in self._live:
            if survey is not self._live[0]:
                yield begins(survey.start)
            if survey.start < reached < survey.end:
                # It takes over from one that ends.
                yield (reached, _ENDING), begins(reached)[1]
            reached = max(reached, survey.end)
        for since, until in _uncovered(((one.start, one.end) for one in self._live), self._start, self._end):
            yield ends(since)
            if until == self._end:
                yield (until, _ENDING), begins(until)[1]

    def _readings(self, progress: _Progress) -> Iterator[_Placed]:
        """Yields the live watches' other records. A recording is opened only when its turn has come."""
        taken_until: dict[Channel, float] = {}
        heap: list[tuple[float, int, rec.Record | None, Iterator[tuple[float, rec.Record]]]] = []
        for number, survey in enumerate(self._live):
            heap.append((survey.start, number, None, self._own_readings(survey, dict(taken_until), progress)))
            taken_until |= {one: max(survey.end, taken_until.get(one, -math.inf)) for one in survey.channels}
        counted = CounterHistory()
        counted_by = 0
        while heap:
            time, number, record, rest = heapq.heappop(heap)
            if following := next(rest, None):
                heapq.heappush(heap, (following[0], number, following[1], rest))
            if record is None:
                continue
            if counters := _counters_in(record):
                # Its reply may be older than the last of the watch that it follows, and would pass for a restart.
                if number != counted_by and counted.fell(counters):
                    continue
                counted.latest = counters
                counted_by = number
            yield (time, _READING), record

    def _own_readings(
        self, survey: WatchSurvey, taken_until: dict[Channel, float], progress: _Progress
    ) -> Iterator[tuple[float, rec.Record]]:
        """Yields the records of a watch that no earlier one speaks for, each with its place in time."""
        withheld: dict[Channel, rec.Record] = {}
        time = survey.start
        for record in survey.readings(progress):
            time = max(time, record.time)
            for channel in [one for one in withheld if taken_until[one] < time]:
                yield time, withheld.pop(channel)._replace(time=time)
            own_channel = channel_of(record)
            if isinstance(record, rec.Begin):
                if self._counts_from(survey, record):
                    yield time, record
            elif own_channel is None or taken_until.get(own_channel, -math.inf) < time:
                yield time, record
            elif isinstance(record, rec.Status | rec.Placement):
                withheld[own_channel] = record

    def _counts_from(self, survey: WatchSurvey, begin: rec.Begin) -> bool:
        """Whether the count starts here. It does not, if any watch holds what came before."""
        return survey is self._live[0] and not any(line.due < begin.time for line in self._log.lines[:1])
