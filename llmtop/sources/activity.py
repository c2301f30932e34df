"""What the sleep guard needs to know of a server's log: whether it shows work, and whether the server has slept."""

import json
from dataclasses import dataclass, field

from llmtop.records import LogEntries, Placement, Record, Reply, Status
from llmtop_parsers import events as ev

# A request is over at its timings or its release. Builds print those in either order, and these among them.
_CLOSING_EVENTS = frozenset(
    {ev.TimingHeader, ev.PromptTiming, ev.DecodeTiming, ev.Acceptance, ev.PositionRates, ev.Released}
)
_FATAL_FAULTS = ("failed assertion", "GPU error")
# A request that /slots has not shown for this long is over, although the log never said so.
_LOG_SILENT_S = 5.0
_MAX_SLOTS = 1024
_MAX_CHILDREN = 1024


@dataclass
class LogActivity:
    """What the log shows of one server, or of one model of a router."""

    has_slept: bool = False
    # The task that each busy slot is working on.
    tasks: dict[int, int] = field(default_factory=dict)
    _missing_since: dict[int, float] = field(default_factory=dict)
    # As /props gives it, for a server whose command line names no file.
    model_path: str | None = None

    def read_slots(self, time: float, slots: ev.Slots) -> None:
        busy = {slot.task for slot in slots.slots if slot.busy}
        missing = {task: self._missing_since.get(task, time) for task in self.tasks.values() if task not in busy}
        self._missing_since = missing
        over = {task for task, since in missing.items() if time - since > _LOG_SILENT_S}
        self.tasks = {slot: task for slot, task in self.tasks.items() if task not in over}

    def read(self, event: ev.Event) -> None:
        if type(event) in ev.OF_A_REQUEST:
            self._read_request(event)  # type: ignore[arg-type]
        elif isinstance(event, ev.Failed):
            self.tasks = {slot: task for slot, task in self.tasks.items() if task != event.task}
        elif _ends_all_work(event):
            self.tasks.clear()

    def _read_request(self, event: ev.RequestEvent) -> None:
        if type(event) in _CLOSING_EVENTS:
            self.tasks.pop(event.slot, None)
        # A cache line may be about an idle slot. Any other line shows a request at work, even if we missed its start.
        elif event.task >= 0 and not isinstance(event, ev.CacheEvent) and len(self.tasks) < _MAX_SLOTS:
            self.tasks[event.slot] = event.task


def _ends_all_work(event: ev.Event) -> bool:
    if isinstance(event, ev.Lifecycle):
        return event.phase in ("loading", "restarted", "stopping")
    if isinstance(event, ev.Fault):
        return event.cause in _FATAL_FAULTS
    return isinstance(event, ev.Idle | ev.ChildStarted | ev.ChildStopped)


class Activity:
    """Follows each server's work and sleep in the sources' records. Only groups passed to `track` cost any time."""

    def __init__(self) -> None:
        self._groups: dict[str, dict[str, LogActivity]] = {}
        self._first_service: dict[str, str] = {}

    def track(self, group: str) -> None:
        self._groups.setdefault(group, {})

    def of(self, group: str, child: str) -> LogActivity:
        children = self._groups.setdefault(group, {})
        if child not in children:
            if len(children) >= _MAX_CHILDREN:
                del children[next(filter(None, children))]
            children[child] = LogActivity()
        return children[child]

    def of_model(self, group: str, child: str, port: int | None) -> list[LogActivity]:
        """Returns a model's activity under its name and its port. A log that starts late knows only the port."""
        return [self.of(group, name) for name in ([child, str(port)] if port else [child])]

    def read(self, record: Record, *, is_current: bool = True) -> None:
        """Learns from a record. Of one that is not current, and so older than others, only the sleeps count."""
        if isinstance(record, LogEntries):
            if record.group in self._groups:
                self._read_entries(record, is_current)
        elif isinstance(record, Reply) and record.path == "/props":
            self.of(record.group, record.child).model_path = json.loads(record.body).get("model_path")
        elif isinstance(record, Status) and record.source == "http" and record.state == "down":
            self._end_work(record.group, record.child)

    def lose_process(self, placement: Placement) -> None:
        """Ends a server's requests when its process goes, since a killed server logs no end to them."""
        self._end_work(placement.group, placement.child)

    def _read_entries(self, record: LogEntries, is_current: bool) -> None:
        for _, service, child, _, event in record.entries:
            # Where several services share a log, its URL belongs to the first.
            if isinstance(event, ev.Unreadable) or self._first_service.setdefault(record.group, service) != service:
                continue
            activity = self.of(record.group, child)
            if isinstance(event, ev.Lifecycle) and event.phase == "sleeping":
                activity.has_slept = True
            elif is_current:
                activity.read(event)

    def _end_work(self, group: str, child: str) -> None:
        for name, activity in self._groups.get(group, {}).items():
            if not child or name == child:
                activity.tasks.clear()
