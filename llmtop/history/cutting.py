"""Cuts one launch out of a run's records. Only the model knows where a launch ends, so they pass through one first."""

import contextlib
import json
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path

from llmtop import records as rec
from llmtop.history.entry import ServerKey
from llmtop.history.parts import JoinedParts
from llmtop.history.preamble import subject_of
from llmtop.model.launches.launch import Launch
from llmtop.model.server import Retention, Server
from llmtop.model.session import Session
from llmtop_parsers import events as ev
from llmtop_parsers.engines import ROUTES
from llmtop_parsers.stream import Entry

_Owner = Launch | None


def _process_of(placement: rec.Placement | None) -> tuple[int, float | None] | None:
    return (placement.pids[0], placement.started_at) if placement and placement.pids else None


def _listing_only(reply: rec.Reply, child: str) -> rec.Reply:
    """Returns a router's reply, with no other model in its list."""

    def names_another(key: str, item: object) -> bool:
        events = ROUTES[reply.engine][reply.path].parse(json.dumps({key: [item]}))
        return any(one.name != child for event in events if isinstance(event, ev.Children) for one in event.models)

    try:
        body = json.loads(reply.body)
        for key, value in body.items():
            if isinstance(value, list):
                body[key] = [item for item in value if not names_another(key, item)]
    except (ValueError, KeyError, AttributeError):
        return reply
    return reply._replace(body=json.dumps(body))


def _start_of_counters(launch: Launch) -> tuple[bool, float | None]:
    return launch.routes.history.from_zero, launch.routes.zero_at


def end_of_launch(time: float, group: str) -> rec.Status:
    return rec.Status(time, group, "", rec.WATCH, "ended", "launch")


class LaunchAssignment:
    """Learns which of one server's launches each record, and each entry of its log, belongs to."""

    def __init__(self, key: ServerKey) -> None:
        self.key = key
        self.session = Session(Retention(0, for_screen=False), lambda _: None)
        self.owners: list[_Owner | list[_Owner]] = []
        self.launches: dict[int, Launch] = {}
        # A load on demand that turned out to carry on an earlier launch.
        self._resumed: dict[Launch, Launch] = {}
        self._current: Launch | None = None
        # For each launch whose counters were read: whether they began from zero, and when that was known.
        self._first_readings: dict[Launch, tuple[bool, float | None]] = {}

    def take(self, record: rec.Record) -> None:
        if isinstance(record, rec.LogEntries) and record.group == self.key[0]:
            self.owners.append([self._take_entry(record._replace(entries=(entry,))) for entry in record.entries])
            return
        if not isinstance(record, rec.LogEntries | rec.BenchResult):
            self.session.apply(record)
        server = self._server()
        self.owners.append(server.launch if server else None)
        if server and isinstance(record, rec.Reply) and server.launch.routes.history.total is not None:
            self._first_readings.setdefault(server.launch, _start_of_counters(server.launch))

    def _take_entry(self, record: rec.LogEntries) -> _Owner:
        self.session.apply(record)
        server = self._server()
        entry = record.entries[0]
        is_ours = server is self.session.server_in_log(record.group, entry.service, entry.child)
        return server.launches.of_log if server and is_ours else None

    def _server(self) -> Server | None:
        server = self.session.by_key.get(self.key)
        if server and server.launch is not self._current:
            if self._current and server.launch.number < self._current.number:
                self._resumed[self._current] = server.launch
                del self.launches[self._current.number]
            self._current = server.launch
            self.launches[server.launch.number] = server.launch
        return server

    def start_of_counters(self, launch: Launch) -> tuple[bool, float | None]:
        """Returns it as it was at their first reading, since a stop or a load on demand changes it."""
        return self._first_readings.get(launch) or _start_of_counters(launch)

    def loads_of(self, launch: Launch) -> set[Launch]:
        return {launch, *(load for load, resumed in self._resumed.items() if resumed is launch)}


class Stretch(JoinedParts):
    """An unbroken row of a run's parts, from which one server's launches are cut."""

    def __init__(self, parts: Sequence[Path], key: ServerKey, *, is_being_written: bool) -> None:
        super().__init__(parts)
        self.is_being_written = is_being_written
        # Its records are read once, and then kept in memory.
        self.is_held = False
        self._key = key
        self._records: list[rec.Record] | None = None

    @cached_property
    def size(self) -> int:
        size = 0
        for path in self.parts:
            with contextlib.suppress(OSError):  # It has just been pruned.
                size += path.stat().st_size
        return size

    def starts_within(self, number: int) -> bool:
        """Whether the launch of this number was under way before the first part."""
        return self.header.launches.get(self._key) == number

    def records(self, progress: Callable[[int], None] = lambda _: None) -> Iterator[rec.Record]:
        if not self.is_held:
            return super().records(progress)
        if self._records is None:
            self._records = list(super().records(progress))
        return iter(self._records)

    @cached_property
    def _assigned(self) -> tuple[LaunchAssignment, int]:
        """The assignment, and what to add to its numbers to get the run's."""
        assignment = LaunchAssignment(self._key)
        whole = self.records()
        for record in islice(whole, self.header.preamble):
            assignment.take(record)
        offset = self.number_offsets(assignment.session).get(self._key, 0)
        for record in whole:
            assignment.take(record)
        return assignment, offset

    def cut_out(self, number: int) -> "Cut | None":
        """Returns the run's launch of this number, or None if the recording ends before it."""
        assignment, offset = self._assigned
        launch = assignment.launches.get(number - offset)
        return Cut(self, assignment, launch) if launch else None


class Cut:
    """One watch's records of one launch."""

    def __init__(self, stretch: Stretch, assignment: LaunchAssignment, launch: Launch) -> None:
        self.stretch = stretch
        self.key = assignment.key
        self.is_last = launch.number == max(assignment.launches)
        self.has_end = launch.ended is not None
        self.has_end_of_log = assignment.session.by_key[self.key].launches.log_has_left(launch)
        self._assignment = assignment
        self._launch = launch
        self._loads = assignment.loads_of(launch)
        self._group, self._service, self._child = assignment.key
        others = (one for one in assignment.launches.values() if one is not launch)
        self._other_processes = {_process_of(one.process) for one in others} - {None, _process_of(launch.process)}

    def records(self, progress: Callable[[int], None] = lambda _: None) -> Iterator[rec.Record]:
        return iter(self._held_records) if self.stretch.is_held else self._records(progress)

    @cached_property
    def _held_records(self) -> list[rec.Record]:
        return list(self._records(lambda _: None))

    def _records(self, progress: Callable[[int], None]) -> Iterator[rec.Record]:
        before: dict[tuple[str, ...], rec.Record] = {}
        last: rec.Record | None = None
        log_is_loading = False
        # A recording that is still written may have grown since the assignment.
        for found, owner in zip(self.stretch.records(progress), self._assignment.owners, strict=False):
            record = self._our_part(found, owner)
            if record is None:
                continue
            is_within = isinstance(owner, list) or owner in self._loads
            if isinstance(record, rec.Status) and record.source == "log" and (is_within or last is None):
                log_is_loading = record.state == "loading"
            if is_within and not (log_is_loading and isinstance(record, rec.Periodic)):
                if last is None:
                    yield from self._opening(list(before.values()), record.time)
                last = record
                yield record
            elif last is None and (subject := subject_of(record)) and not self._is_own_reply(record):
                before[subject] = record
        if last and log_is_loading:
            yield rec.Status(last.time, self._group, "", "log", "saved")
        if last and self.has_end:
            yield end_of_launch(last.time, self._group)

    def _is_own_reply(self, record: rec.Record) -> bool:
        return isinstance(record, rec.Reply) and record.child == self._child

    def _opening(self, before: list[rec.Record], time: float) -> Iterator[rec.Record]:
        """Yields the records that set up the state that the launch began in."""
        from_zero, zero_at = self._assignment.start_of_counters(self._launch)
        was_asked = any(isinstance(one, rec.Status) and one.source == "http" for one in before)
        if was_asked and from_zero:
            # This is how the model knows that the launch's counters start from zero.
            yield rec.Status(min(zero_at or time, time), self._group, self._child, "http", "down")
            yield rec.Status(time, self._group, self._child, "http", "ok")
        for record in before:
            yield record._replace(time=time)
        server = self._assignment.session.by_key[self._assignment.key]
        if server.engine and (server.log_totals.requests or "log" in server.sources):
            # A log names its engine only once, which may have been in an earlier launch.
            entry = Entry(None, self._service, self._child, "", ev.Facts(server.engine))
            yield rec.LogEntries(time, self._group, (entry,))

    def _our_part(self, record: rec.Record, owner: _Owner | list[_Owner]) -> rec.Record | None:
        """Leaves out what is about another server, or another launch's process or lines."""
        if isinstance(record, rec.LogEntries):
            owned = zip(record.entries, owner if isinstance(owner, list) else (), strict=False)
            entries = tuple(entry._replace(child=self._child) for entry, one in owned if one in self._loads)
            return record._replace(entries=entries) if entries else None
        if isinstance(record, rec.LogAxis):
            return record if record.group == self._group else None
        if not isinstance(record, rec.OfOneServer):
            return record
        if isinstance(record, rec.Status) and record.source in ("gpu", "log"):
            is_ours = record.group == self._group and record.child in ("", self._child)
            return record if is_ours or record.source == "gpu" else None
        if record.group != self._group or record.child not in ("", self._child) or self._service:
            return None
        if isinstance(record, rec.Placement) and _process_of(record) in self._other_processes:
            return None
        if isinstance(record, rec.Reply) and record.child != self._child:
            return _listing_only(record, self._child)
        return record
