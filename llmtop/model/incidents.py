"""Things that went wrong at one moment, tallied by kind so that a flood of one kind hides no other."""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from llmtop.model.readers.access_log import Failure
from llmtop.model.requests.request import NO_ROOM, Request
from llmtop_parsers import events as ev

IncidentEvent = ev.Fault | ev.CacheEvent | ev.Preempted | ev.PromptCut | Request | Failure
# One finding tells of each topic.
Topic = Literal["errors", "context", "cache"]
IncidentKind = Literal[
    "crash",
    "survived",
    "failed",
    "denied",
    "refused",
    "prompt_cut",
    "reply_cut",
    "shift",
    "kv_full",
    "purge",
    "preempted",
]

_MAX_LISTED = 256
_MAX_ERROR_KINDS = 50
# A series ends after this long with no incident. Its finding is open until then, so that it is seen.
_QUIET_S = 120.0
# A shift drops half of the context. Drafts put the counts out by a few tokens.
_HELD_SHARE = 0.9
# The statuses for a client that lacks the key.
_DENIED = (401, 403)
# The errors that are the cause of those around them.
_ROOT_CAUSES = ("out of memory", "GPU lost")
_FATAL_CAUSES = ("failed assertion", "GPU error", "GPU lost", "engine crashed")


class Incident(NamedTuple):
    time: float
    event: IncidentEvent


class When(NamedTuple):
    """A moment of a launch. In a log with no stamps, `time` stays 0 and the server's busy time is the only clock."""

    time: float
    busy_s: float
    launch: int


@dataclass(slots=True)
class Tally:
    # The one with the largest prompt, and of equals the latest.
    example: IncidentEvent
    count: int = 0
    # Spent on the requests that were lost or cut.
    seconds: float = 0.0
    # How many requests failed with each error.
    errors: Counter[str] = field(default_factory=Counter)


@dataclass(slots=True)
class IncidentSeries:
    """The incidents of one topic in one launch, since it was last quiet."""

    number: int
    launch: int
    began: float
    latest_at: When
    latest_kind: IncidentKind | None = None
    tallies: dict[IncidentKind, Tally] = field(default_factory=dict)

    def count(self, kind: IncidentKind) -> int:
        return self.tallies[kind].count if kind in self.tallies else 0

    @property
    def cost_s(self) -> float | None:
        return sum(tally.seconds for tally in self.tallies.values()) or None


class Incidents(deque[Incident]):
    """The latest incidents, oldest first. Their tallies cover those that no longer fit, too."""

    def __init__(self, incidents: Iterable[Incident] = (), maxlen: int = _MAX_LISTED) -> None:
        # A copy of a deque is made through these two arguments.
        super().__init__(incidents, maxlen)
        self.series: dict[Topic, IncidentSeries] = {}
        self._series_begun = 0
        # An error that the server may yet survive.
        self.pending: ev.Fault | None = None
        # Cut prompts whose requests have not been answered yet.
        self._unanswered_cuts = 0
        # The number of the request in each slot whose context was last shifted.
        self._shifted: dict[int | None, int] = {}

    def add(self, event: IncidentEvent, when: When) -> None:
        self.append(Incident(when.time, event))
        if isinstance(event, Request):
            self._add_request(event, when)
        elif isinstance(event, Failure):
            self._add_failure(event, when)
        elif isinstance(event, ev.Fault):
            self._add_fault(event, when)
        elif isinstance(event, ev.Preempted):
            self._tally("cache", "preempted", event, when, count=event.requests)
        elif isinstance(event, ev.PromptCut):
            self._unanswered_cuts += 1
            self._tally("context", "prompt_cut", event, when)
        elif event.action == "shift":
            self._tally("context", "shift", event, when)
        else:
            self._tally("cache", "purge" if event.action == "purge" else "kv_full", event, when)

    def end_quiet_series(self, when: When, *, has_clock: bool) -> None:
        """Ends each series that has long had no incident, so that the next incident begins another."""
        for topic, series in list(self.series.items()):
            latest = series.latest_at
            if (when.time - latest.time if has_clock else when.busy_s - latest.busy_s) > _QUIET_S:
                del self.series[topic]
            else:
                # A model that was loaded again on demand may have turned out to carry on its earlier launch.
                series.launch = min(series.launch, when.launch)

    def mark_shifted(self, request: Request) -> None:
        """Notes a context shift in a request, which will end as `truncated` though its reply is whole."""
        self._shifted[request.slot] = request.number

    def _was_shifted(self, request: Request) -> bool:
        """Whether its context was shifted. Without the shift's own line, the slot holds less than went into it."""
        went_in = (request.prompt_size or request.processed or 0) + (request.generated or 0)
        lost_tokens = request.context is not None and request.context < went_in * _HELD_SHARE
        return lost_tokens or self._shifted.get(request.slot) == request.number

    def _add_request(self, request: Request, when: When) -> None:
        seconds = seconds_spent(request, request.ended)
        if request.overflowed:
            self._tally("context", "refused" if request.error else "prompt_cut", request, when, seconds)
        elif request.error is None:
            if request.status == "completed" and not self._was_shifted(request):
                self._tally("context", "reply_cut", request, when, seconds)
        elif request.error.startswith(NO_ROOM):
            self._tally("cache", "failed", request, when, seconds)
            self._tally("errors", "failed", request, when)
        else:
            self._tally("errors", "failed", request, when, seconds)

    def _add_failure(self, failure: Failure, when: When) -> None:
        if failure.is_overflow:
            self._tally("context", "refused", failure, when)
        else:
            self._tally("errors", "denied" if failure.status in _DENIED else "failed", failure, when)

    def _add_fault(self, fault: ev.Fault, when: When) -> None:
        series = self._series_of("errors", when)
        cause = _root_cause(self.pending, fault)
        crash = series.tallies.get("crash")
        # A Python engine says that it has crashed, and only then prints the error.
        explains_crash = crash is not None and crash.example == ev.Fault("engine crashed")
        if fault.is_fatal or fault.cause in _FATAL_CAUSES or explains_crash:
            self.pending = None
            self._add_crash(cause, when)
        else:
            self.pending = cause
            series.latest_kind = None

    def _add_crash(self, fault: ev.Fault, when: When) -> None:
        earlier = self._series_of("errors", when).tallies.get("crash")
        if earlier and isinstance(earlier.example, ev.Fault):
            fault = _root_cause(earlier.example, fault)
        self._tally("errors", "crash", fault, when)

    def add_lost_work(self, seconds: float) -> None:
        """Adds the time of the requests that the latest crash took with it."""
        self.series["errors"].tallies["crash"].seconds += seconds

    def add_answer(self, seconds: float) -> None:
        """Adds an answer's time to the cost of a cut. The first answer after a cut is taken to be that prompt's."""
        if not self._unanswered_cuts:
            return
        self._unanswered_cuts -= 1
        series = self.series.get("context")
        if series and series.count("prompt_cut"):
            series.tallies["prompt_cut"].seconds += seconds

    def process_ended(self) -> None:
        series = self.series.get("errors")
        if self.pending and series:
            self._add_crash(self.pending, series.latest_at)
        self.pending = None

    def process_works(self, when: When) -> None:
        """Marks a pending error as survived. After a crash this is a new process, with a clean slate."""
        series = self.series.get("errors")
        if series and series.count("crash"):
            del self.series["errors"]
        elif self.pending:
            self._tally("errors", "survived", self.pending, when)
        self.pending = None

    def _series_of(self, topic: Topic, when: When) -> IncidentSeries:
        if topic not in self.series or self.series[topic].launch < when.launch:
            self._series_begun += 1
            self.series[topic] = IncidentSeries(self._series_begun, when.launch, when.time, when)
        series = self.series[topic]
        series.latest_at = when
        return series

    def _tally(
        self, topic: Topic, kind: IncidentKind, event: IncidentEvent, when: When, seconds: float = 0.0, count: int = 1
    ) -> None:
        series = self._series_of(topic, when)
        series.latest_kind = kind
        tally = series.tallies.setdefault(kind, Tally(event))
        if prompt_size(event) >= prompt_size(tally.example):
            tally.example = event
        error = event.error if isinstance(event, Request | Failure) else None
        if error is not None and (error in tally.errors or len(tally.errors) < _MAX_ERROR_KINDS):
            tally.errors[error] += 1
        tally.count += count
        tally.seconds += seconds


def prompt_size(event: IncidentEvent) -> int:
    """Returns the tokens of a prompt that did not fit, or 0 for any other incident."""
    if isinstance(event, ev.PromptCut):
        return event.tokens or 0
    if isinstance(event, Failure):
        refusal = event.refusal
        return refusal.prompt_tokens + refusal.reply_tokens if refusal and refusal.prompt_tokens else 0
    return (event.oversize or 0) if isinstance(event, Request) else 0


def _root_cause(earlier: ev.Fault | None, later: ev.Fault) -> ev.Fault:
    if earlier is None or (later.cause in _ROOT_CAUSES and later.cause != earlier.cause):
        return later
    return earlier


def seconds_spent(request: Request, until: float | None) -> float:
    """Returns how long a request was worked on, or 0 where the log does not tell."""
    if request.decode_seconds is not None:
        return (request.prompt_seconds or 0.0) + request.decode_seconds
    if request.started is None or until is None:
        return request.busy_seconds or 0.0
    return max(0.0, until - request.started)
