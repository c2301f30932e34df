"""A run's report as plain data. This is the JSON report, and the other formats are drawn from it."""

from collections.abc import Iterator, Sequence

from llmtop import input_problems
from llmtop.figures import pool as groups
from llmtop.figures.dates import start_of
from llmtop.figures.json_form import to_json
from llmtop.model.launches.launch import Launch
from llmtop.model.requests.request import Request
from llmtop.model.requests.totals import sum_of
from llmtop.model.server import Server
from llmtop.model.session import Session
from llmtop.records import Status
from llmtop.reports.conversation_data import conversation_data, turn_data
from llmtop.reports.figures import Data as Data
from llmtop.reports.figures import Scope, figures, time_data
from llmtop.reports.figures import value_of as value_of
from llmtop.reports.findings import reported_findings
from llmtop.reports.llama_bench.report import with_bench
from llmtop.reports.tables.gpus import gpu_data as gpu_data
from llmtop.run import Run

SCHEMA = 1
_STATES_TO_TELL = ("disabled", "asleep", *input_problems.TROUBLED)


def request_row(request: Request) -> Data:
    done = request.status == "completed"
    return {
        "slot": request.slot,
        "task": request.task,
        "status": request.status,
        "prompt_tokens_processed": request.processed if done else None,
        "prompt_tokens_cached": request.cached if done else None,
        "prompt_tokens_cached_is_estimate": request.cached_is_estimate,
        "generated_tokens": request.generated,
        "decode_tps": request.decode_tps,
        "steps_per_s": request.steps_per_s,
        "tokens_per_step": request.tokens_per_step,
        "acceptance": request.acceptance,
        "draft_accepted": request.accepted,
        "draft_generated": request.drafted,
        "prefill_tps": request.prefill_tps,
        "ttft_s": request.prompt_seconds,
        "decode_s": request.decode_seconds,
        "streams": request.peak_streams,
        "power_limit_w": request.power_limit_w,
        "mark": request.mark,
        "error": request.error,
    }


def listed_requests(server: Server) -> list[Request]:
    """A request that ended with no timings and no reason is counted in the totals, but gets no row."""
    return [request for request in (*server.requests, *server.ledger.running.values()) if request.status != "ended"]


def _request_rows(server: Server) -> list[Data]:
    """A request whose launch is no longer kept has no launch and no model."""
    origins = {
        launch.number: {"launch": index, "model": launch.facts.model} for index, launch in enumerate(server.launches)
    }
    unknown = {"launch": None, "model": None}
    return [
        {
            **request_row(request),
            **turn_data(request),
            **origins.get(request.launch, unknown),
            **start_of(server.moment(request.launch, request.started))._asdict(),
        }
        for request in listed_requests(server)
    ]


def _is_worth_telling(server: Server, status: Status) -> bool:
    """A server that answered and then stopped needs no advice on its address. A finding tells of the stop."""
    return status.state in _STATES_TO_TELL and not (status.state == "down" and server.answered)


def _server_notices(scope: Scope, warmup: int) -> Iterator[str]:
    server = scope.server
    for status in input_problems.main_sources(server.sources):
        if _is_worth_telling(server, status):
            yield input_problems.describe(status)
    yield from input_problems.lower_bound(scope.totals)
    yield from input_problems.skipped_lines(server)
    kept = len(server.requests)
    if server.log_totals.requests > kept:
        yield f"The totals cover every request, and all else the last {kept:,}; --max-requests 0 keeps them all."
    if warmup and not (scope.pool.requests or scope.pool.paces):
        yield "No request is left after the warm-up, so there are no statistics."


def server_data(session: Session, server: Server, warmup: int) -> Data:
    gpus = session.gpus_of(server)
    launches = list(server.launches)
    pools = groups.by_launch(server, warmup)
    indices = {launch.number: index for index, launch in enumerate(launches)}

    def figures_of(some: Sequence[Launch]) -> Data:
        totals = sum_of([launch.totals(watched=True) for launch in some])
        pool = groups.joined([pools[launch.number] for launch in some])
        return figures(Scope(server, gpus, some, totals, pool, pools))

    def setup_data(setup: Sequence[Launch]) -> Data:
        members = [indices[launch.number] for launch in setup]
        return {"launches": members, **(each_launch[members[0]] if len(members) == 1 else figures_of(setup))}

    each_launch = [figures_of([launch]) for launch in launches]
    setups = [setup_data(setup) for setup in groups.setups(launches)]
    left_out = server.launches.left_out
    whole = Scope(server, gpus, launches, server.totals(watched=True), groups.joined(list(pools.values())), pools)
    pooled = figures(whole) if len(launches) > 1 else each_launch[0]
    # Launches that are no longer kept cannot be shown to be like the others.
    unlike = len(setups) > 1 or len(pools) > len(launches)
    cache = pooled["cache"] | {"events": dict(server.cache_actions)}
    if cache["missed_tokens"] is not None:
        # The server's own count includes the launches that were left out.
        cache |= {"missed_tokens": server.log_totals.missed_tokens, "seconds_lost": server.log_totals.missed_seconds}
    return {
        "name": server.name,
        **pooled,
        "overall": pooled["overall"] | {"pools_unlike_launches": unlike},
        "time": time_data(whole, cache),
        "cache": cache,
        "conversations": conversation_data(server),
        "warmup": warmup,
        "errors": dict(server.errors),
        "unrecognised_lines": server.unreadable["timing"],
        "notices": list(_server_notices(whole, warmup)),
        "launches": each_launch,
        "launches_left_out": left_out,
        "setups": setups,
        "requests": _request_rows(server),
    }


def gpus_used(server: Data, all_gpus: Sequence[Data]) -> list[Data]:
    rig = server["rig"]
    return [gpu for gpu in all_gpus if gpu["index"] in rig["gpus"] and gpu["gpu_url"] == rig["gpu_url"]]


def reported_servers(session: Session) -> list[Server]:
    return [server for server in session.servers if server.engine and not server.is_router]


def summarise(run: Run, warmup: int = 0, extra_notices: Sequence[str] = ()) -> Data:
    session = run.session
    failing = [
        input_problems.describe(status)
        for status in session.gpu_status.values()
        if status.state in input_problems.TROUBLED
    ]
    summary = {
        "schema": SCHEMA,
        "since": None,
        "servers": [server_data(session, server, warmup) for server in reported_servers(session)],
        "gpus": [gpu_data(gpu) for gpu in session.gpus.values()],
        "findings": to_json(reported_findings(run)),
        "notices": [*extra_notices, *failing, *input_problems.skipped_servers(session)],
    }
    return with_bench(summary, run) if run.bench else summary
