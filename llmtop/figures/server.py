"""The figures of one server over a report's period: all its launches together, each one, and each request."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

from llmtop import input_problems
from llmtop.figures.dates import start_of
from llmtop.figures.gaps import gap_notices
from llmtop.figures.launch import LaunchFigures, SetupFigures
from llmtop.figures.measuring import MeasuredServer
from llmtop.figures.requests import RequestFigures, request_figures
from llmtop.missing_flags import missing_flags
from llmtop.model.cache.turn import Cause, CauseTotals
from llmtop.model.requests.request import Request
from llmtop.model.server import Server
from llmtop.records import Status
from llmtop_parsers.events import EngineName

_STATES_TO_TELL = ("disabled", "asleep", *input_problems.TROUBLED)
_MAX_RANGES = 4

# Gives the next step against one cause of a prompt that is read again.
RereadAdvice = Callable[[Cause, EngineName | None], str]


class RereadCause(NamedTuple):
    cause: Cause
    requests: int
    reread_tokens: int
    reread_s: float
    fix: str
    is_stated: bool = False
    other_cause: Cause | None = None


@dataclass(frozen=True, kw_only=True)
class ConversationFigures:
    count: int
    # The costliest first.
    causes: Sequence[RereadCause]
    requests_in_doubt: int
    seconds_in_doubt: float


@dataclass(frozen=True, kw_only=True)
class ServerFigures(LaunchFigures):
    name: str
    conversations: ConversationFigures | None
    warmup: int
    errors: Mapping[str, int]
    unrecognised_lines: int
    notices: Sequence[str]
    launches: Sequence[LaunchFigures]
    launches_left_out: int
    setups: Sequence[SetupFigures]
    requests: Sequence[RequestFigures]

    def launch_numbers(self, indices: Sequence[int]) -> str:
        """Names some of its launches, as in `1–3, 7`. People count them from 1."""
        first = self.launches_left_out + 1
        ranges = []
        for _, run in groupby(enumerate(indices), key=lambda pair: pair[1] - pair[0]):
            members = [first + index for _, index in run]
            ranges.append(f"{members[0]}–{members[-1]}" if len(members) > 1 else str(members[0]))
        if len(ranges) > _MAX_RANGES:
            return f"{ranges[0]}, {ranges[1]} … {ranges[-1]} ({len(indices):,} in all)"
        return ", ".join(ranges)


def server_figures(measured: MeasuredServer, advice: RereadAdvice) -> ServerFigures:
    server = measured.server
    whole = measured.whole()
    # Launches that are no longer kept cannot be shown to be like the others.
    pools_unlike = len(measured.setups) > 1 or measured.has_forgotten_launches
    whole = replace(
        whole,
        overall=replace(whole.overall, pools_unlike_launches=pools_unlike),
        cache=whole.cache._replace(events=dict(server.cache_actions)),
    )
    return ServerFigures(
        **vars(whole),
        name=server.name,
        conversations=_conversations(server, advice),
        warmup=measured.warmup,
        errors=dict(server.errors),
        unrecognised_lines=server.unreadable["timing"],
        notices=list(_notices(server, whole, measured.warmup)),
        launches=[measured.figures([index]) for index in range(len(measured.launches))],
        launches_left_out=server.launches.left_out,
        setups=[measured.setup_figures(setup) for setup in measured.setups],
        requests=_requests(server),
    )


def listed_requests(server: Server) -> list[Request]:
    """Returns the requests that get a row. One that ended with no timings and no reason is only in the totals."""
    return [request for request in (*server.requests, *server.ledger.running.values()) if request.status != "ended"]


def _requests(server: Server) -> list[RequestFigures]:
    origins = {launch.number: (index, launch.facts.model) for index, launch in enumerate(server.launches)}
    rows = []
    for request in listed_requests(server):
        index, model = origins.get(request.launch, (None, None))
        rows.append(request_figures(request, index, model, start_of(server.moment(request.launch, request.started))))
    return rows


def _reread_cause(cause: Cause, sums: CauseTotals, fix: str) -> RereadCause:
    reason = sums.reason(cause)
    return RereadCause(cause, sums.requests, sums.tokens, sums.seconds, fix, reason.is_stated, reason.other)


def _conversations(server: Server, advice: RereadAdvice) -> ConversationFigures | None:
    """Returns the conversations' figures, or None where no log says how much of each prompt was reused."""
    totals = server.log_totals
    if totals.completed == totals.cached_unknown:
        return None
    trackers = [launch.conversations for launch in server.launches]
    causes = sorted(totals.causes.items(), key=lambda item: -item[1].seconds)
    return ConversationFigures(
        count=sum(tracker.count for tracker in trackers),
        causes=[_reread_cause(cause, sums, advice(cause, server.engine)) for cause, sums in causes],
        requests_in_doubt=sum(tracker.doubtful_requests for tracker in trackers),
        seconds_in_doubt=sum(tracker.doubtful_s for tracker in trackers),
    )


def _is_worth_telling(server: Server, status: Status) -> bool:
    """Whether a source's state needs a notice.

    A server that answered and then stopped needs no advice on its address. A finding tells of the stop. The
    routes that are off have one notice together.
    """
    if status.state == "disabled" and status.source in ("metrics", "slots"):
        return missing_flags(server) is None
    return status.state in _STATES_TO_TELL and not (status.state == "down" and server.answered)


def _notices(server: Server, whole: LaunchFigures, warmup: int) -> Iterator[str]:
    for status in input_problems.main_sources(server.sources):
        if _is_worth_telling(server, status):
            yield input_problems.describe(status)
    if (missing := missing_flags(server)) and missing.figures:
        yield missing.sentence
    yield from gap_notices(server)
    yield from input_problems.lower_bound(whole.totals, server)
    yield from input_problems.synthetic_acceptance(server.launches)
    yield from input_problems.skipped_lines(server)
    yield from input_problems.repeated_lines(server)
    kept = len(server.requests)
    if server.log_totals.requests > kept:
        yield f"The totals cover every request, and all else the last {kept:,}; --max-requests 0 keeps them all."
    if warmup and not whole.overall.samples:
        yield "No request is left after the warm-up, so there are no statistics."
