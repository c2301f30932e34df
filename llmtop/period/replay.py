"""A run that covers only what came since some time.

A log's times can be dated only once all of its sources have been read. So the records are kept, and go through a second
run: of the earlier ones only those that say what was loaded, and then all of the later ones.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from llmtop import records as rec
from llmtop.errors import UserError
from llmtop.findings.settings import Settings
from llmtop.findings.tracker import Tracker
from llmtop.model.server import Retention, Server
from llmtop.period.cutoff import Cutoff, cutoff_of
from llmtop.run import Run
from llmtop_parsers import events as ev
from llmtop_parsers.engines import ROUTES
from llmtop_parsers.stream import Entry

_SETUP_EVENTS = (*ev.ABOUT_THE_SERVER, ev.Properties)
_WORK_EVENTS = (ev.Started, ev.DecodeTiming, ev.IntervalStats, ev.PrefillBatch)
# A report differs by whether these are in its period.
_ACCESS_EVENTS = (ev.Answered, ev.Responded, ev.Refusal)
_COUNTED_EVENTS = (*_WORK_EVENTS, *_ACCESS_EVENTS, ev.Failed, ev.Cancelled, ev.Fault, ev.PromptCut, ev.Preempted)


class Period(NamedTuple):
    since: float
    # Some log names no time zone.
    is_local: bool


class KeepingRun(Run):
    """The first reading, which serves only to date the records."""

    def __init__(self) -> None:
        super().__init__(Settings(), Retention(1, for_screen=False))
        self.records: list[rec.Record] = []

    def apply(self, record: rec.Record) -> None:
        super().apply(record)
        self.records.append(record)


class _EarlierLog:
    """One service's entries before the period. A request that runs into the period counts in it, whole."""

    def __init__(self) -> None:
        self._running: dict[int, list[Entry]] = {}
        self._has_served = False

    def take(self, entry: Entry) -> Entry | None:
        """Returns what the model needs to hear of it."""
        event = entry.event
        self._follow(entry)
        if type(event) in _SETUP_EVENTS:
            self._has_served = False
            return entry
        if isinstance(event, _WORK_EVENTS) and not self._has_served:
            # Without this, a restart would pass for more of the same start.
            self._has_served = True
            return entry._replace(event=ev.Lifecycle("ready"))
        return None

    def _follow(self, entry: Entry) -> None:
        event = entry.event
        if isinstance(event, ev.Started):
            self._running[event.slot] = [entry]
        elif isinstance(event, ev.DecodeTiming | ev.Released):
            self._running.pop(event.slot, None)
        elif isinstance(event, ev.RequestEvent):
            self._running.get(event.slot, []).append(entry)
        elif isinstance(event, ev.Failed):
            self._running = {slot: held for slot, held in self._running.items() if held[0].event[1] != event.task}  # type: ignore[misc]
        elif isinstance(event, ev.Idle | ev.Lifecycle | ev.ChildStopped):
            self._running.clear()

    def unfinished(self) -> list[Entry]:
        return [entry for held in self._running.values() for entry in held]


def _tells_of_work(reply: rec.Reply) -> bool:
    route = ROUTES.get(reply.engine, {}).get(reply.path)
    try:
        return route is None or any(isinstance(event, ev.Counters | ev.Slots) for event in route.parse(reply.body))
    except ValueError:
        return True


class _Split:
    """Sorts records into those that set the scene and those of the period."""

    def __init__(self, first: KeepingRun, since: float) -> None:
        self.earlier: list[rec.Record] = []
        self.later: list[rec.Record] = []
        groups = {server.group for server in first.session.servers}
        self.cutoffs = {group: cutoff_of(first.session, first.records, group, since) for group in groups}
        # The groups of which something is left out.
        self.cut: set[str] = set()
        self._since = since
        self._logs: dict[str, dict[tuple[str, str], _EarlierLog]] = defaultdict(lambda: defaultdict(_EarlierLog))
        self._begun: set[str] = set()

    def add(self, record: rec.Record) -> None:
        if isinstance(record, rec.LogEntries):
            self._add_log(record)
        elif record.time >= self._since:
            self.later.append(record)
        elif isinstance(record, rec.Reply) and _tells_of_work(record):
            self.cut.add(record.group)
        elif not isinstance(record, rec.GpuReading | rec.HostReading):
            self.earlier.append(record)

    def _add_log(self, record: rec.LogEntries) -> None:
        if record.group in self._begun:
            self.later.append(record)
            return
        cutoff = self.cutoffs[record.group]
        is_later = (entry.time is not None and entry.time >= cutoff.time for entry in record.entries)
        first = next((index for index, found in enumerate(is_later) if found), len(record.entries))
        logs = self._logs[record.group]
        if first:
            self._add_earlier(record._replace(entries=record.entries[:first]), cutoff)
        if first < len(record.entries):
            self._begun.add(record.group)
            held = [entry for log in logs.values() for entry in log.unfinished()]
            held.sort(key=lambda entry: entry.time or 0.0)
            self.later.append(record._replace(entries=(*held, *record.entries[first:])))

    def _add_earlier(self, record: rec.LogEntries, cutoff: Cutoff) -> None:
        if cutoff.doubt and any(isinstance(entry.event, _COUNTED_EVENTS) for entry in record.entries):
            raise UserError(f"cannot tell when the lines of {record.group} were written: {cutoff.doubt}")
        self.cut.add(record.group)
        self._move_scene(record.group)
        logs = self._logs[record.group]
        kept = filter(None, (logs[entry.service, entry.child].take(entry) for entry in record.entries))
        self.earlier.append(record._replace(entries=tuple(kept)))

    def _move_scene(self, group: str) -> None:
        """Moves a group's statuses, placements and axes ahead of its log's past, as in the first reading."""

        def sets_scene(record: rec.Record) -> bool:
            return isinstance(record, rec.Status | rec.Placement | rec.LogAxis) and record.group == group

        self.earlier += filter(sets_scene, self.later)
        self.later = [record for record in self.later if not sets_scene(record)]


def _set_scene(run: Run, records: Iterable[rec.Record]) -> None:
    tracker = run.tracker
    # What it finds here is of the time before.
    run.tracker = Tracker(Settings())
    for record in records:
        run.session.apply(record)
    run.tracker = tracker


def _begin_period(server: Server, cutoff: Cutoff) -> None:
    server.count_from_here()
    server.first_time = None if cutoff.doubt else cutoff.time
    if server.lifecycle.outage and server.lifecycle.outage.ended is not None:
        server.lifecycle.outage = None


def _check_counters(server: Server, since: float) -> None:
    for launch in server.launches:
        started = launch.started_at
        is_new = started is not None and started.zoned and started.seconds >= since
        if launch.totals(watched=True).period == "since start" and launch.has_work and not is_new:
            raise UserError(
                f"the counters of {server.name} cover its whole life; --since needs its log, or a recording of its work"
            )


def replay_since(first: KeepingRun, since: float, run: Run) -> Period:
    """Fills `run`, which is new, with what came from `since` on. That is in Unix seconds."""
    split = _Split(first, since)
    for record in first.records:
        split.add(record)
    _set_scene(run, split.earlier)
    for server in run.session.servers:
        if server.group in split.cut:
            _begin_period(server, split.cutoffs[server.group])
    for record in split.later:
        run.apply(record)
    run.finish()
    for server in run.session.servers:
        _check_counters(server, since)
    return Period(since, any(cutoff.is_local for cutoff in split.cutoffs.values()))
