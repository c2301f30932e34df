"""A run's report as plain data. This is the JSON report, and the other formats are drawn from it."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from llmtop import input_problems
from llmtop.findings.finding import Finding
from llmtop.model import efficiency
from llmtop.model.gpu import Gpu
from llmtop.model.latency import latencies
from llmtop.model.request import Request
from llmtop.model.server import Server
from llmtop.model.session import Session
from llmtop.reports import groups
from llmtop.reports.groups import Pool
from llmtop.reports.stats import Ratio, spread
from llmtop.run import Run

SCHEMA = 1
_ALL_WARM_UP = "No request is left after the warm-up, so there are no statistics."
Data = dict[str, Any]


def value_of(ratio: Ratio | None) -> float | None:
    return ratio.value if ratio else None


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
    """One that ended with no timings and no reason has no status to give, and is only counted."""
    return [request for request in (*server.requests, *server.ledger.running.values()) if request.status != "ended"]


def _statistics(pool: Pool) -> Data:
    paces, requests = pool.paces, pool.requests
    timed = [pace for pace in paces if pace.stream_seconds]
    columns = {
        "decode_tps": (pace.tokens / pace.stream_seconds for pace in timed),
        "steps_per_s": (pace.steps and pace.steps / pace.stream_seconds for pace in timed),
        "tokens_per_step": (pace.tokens / pace.steps for pace in paces if pace.steps),
        "acceptance": ((pace.accepted or 0) / pace.drafted for pace in paces if pace.drafted),
        "prefill_tps": (request.prefill_tps for request in requests),
        "ttft_s": (request.prompt_seconds for request in requests),
        "tpot_s": (pace.stream_seconds / pace.tokens for pace in timed if pace.tokens),
    }
    return {name: found._asdict() if (found := spread(values)) else None for name, values in columns.items()}


def _pooled(pool: Pool) -> Data:
    return {
        "requests": len(pool.requests),
        "samples": len(pool.requests or pool.paces),
        "decode_tps": value_of(pool.decode),
        "aggregate_tps": value_of(pool.aggregate),
        "steps_per_s": value_of(pool.steps),
        "tokens_per_step": value_of(pool.per_step),
        "acceptance": value_of(pool.acceptance),
        "prefill_tps": value_of(pool.prefill),
        "median_ttft_s": pool.median(lambda request: request.prompt_seconds),
    }


def _with_rate_kept(rows: list[Data], against: int) -> list[Data]:
    best = rows[against]["decode_tps"] if rows else None
    return [row | {"rate_kept": row["decode_tps"] / best if best and row["decode_tps"] else None} for row in rows]


def _energy(server: Server, pool: Pool, limits: Sequence[float] | None = None) -> Data:
    """The mean draw while the server was busy, over its tokens per busy second."""
    watts, rate = server.energy.mean_power_w(limits), value_of(pool.since(server.energy.since).aggregate)
    return {"mean_power_w": watts, "joules_per_token": efficiency.joules_per_token([watts], rate)}


def _breakdowns(server: Server, pool: Pool) -> Data:
    streams, depths = groups.by_depth(pool)
    by_depth = [
        {
            "depth": band,
            "median_prompt_tokens": group.median(lambda r: r.prompt_tokens),
            "streams": streams,
            **_pooled(group),
        }
        for band, group in depths.items()
    ]
    by_limit = [
        {"power_limit_w": limit, **_pooled(group), **_energy(server, group, [limit])}
        for limit, group in groups.by_power_limit(pool).items()
    ]
    return {
        "by_depth": _with_rate_kept(by_depth, 0),
        "by_concurrency": [
            {"streams": level, **_pooled(group)} for level, group in groups.by_concurrency(pool).items()
        ],
        "by_power_limit": _with_rate_kept(by_limit, -1),
        "by_mark": [{"mark": mark, **_pooled(group)} for mark, group in groups.by_mark(pool).items()],
    }


def _memory(server: Server) -> list[Data]:
    return [
        {"device": device, **{f"{use}_bytes": uses.get(use) for use in ("weights", "kv", "compute")}}
        for device, uses in server.rig.memory().items()
    ]


def _server_notices(server: Server) -> list[str]:
    told = ("disabled", "asleep", *input_problems.TROUBLED)
    failing = [input_problems.describe(s) for s in input_problems.main_sources(server.sources) if s.state in told]
    kept = len(server.requests)
    dropped = server.log_totals.requests - kept
    partial = f"The totals cover every request, and all else the last {kept:,}; --max-requests 0 keeps them all."
    return [*failing, *input_problems.skipped_lines(server), *[partial] * (dropped > 0)]


def server_data(session: Session, server: Server, warmup: int) -> Data:
    pool, facts, totals, offload = (
        groups.measured(server, warmup),
        server.drafting_facts,
        server.totals(),
        server.rig.offload,
    )
    gpus, by_log = session.gpus_of(server), totals.source == "log" and server.per_request
    watched = pool.since(server.energy.since)
    return {
        "name": server.name,
        "engine": server.engine,
        "model": facts.model,
        "rig": {
            "build": facts.build,
            "slots": facts.slots,
            "slot_context": facts.slot_context,
            "speculative": True if totals.draft_generated or server.speed.live.drafts else facts.speculative,
            "drafter": facts.drafter,
            "draft_length": server.draft_length,
            "weights_bytes": facts.weights_bytes,
            "offload": offload._asdict() if offload else None,
            "gpus": [gpu.sample.index for gpu in gpus],
            "gpu_url": next((gpu.rig for gpu in gpus), "") or None,
        },
        "totals": dataclasses.asdict(totals),
        "warmup": warmup,
        "statistics": _statistics(pool),
        "overall": _pooled(pool)
        | {
            "is_estimate": any(pace.estimated for pace in pool.paces)
            or not (totals.source == "metrics" or server.per_request),
            "busy_s": pool.busy_seconds,
            "aggregate_prefill_tps": value_of(pool.per_busy_second(lambda request: request.processed)),
            "requests_per_s": value_of(pool.per_busy_second(lambda _: 1)),
            "bandwidth_share": efficiency.bandwidth_share(
                facts, offload, [g.sample for g in gpus], value_of(watched.steps)
            ),
        }
        | _energy(server, pool),
        "latency_s": {name: found._asdict() for name, found in latencies(server.counters.total).items()},
        "errors": dict(server.errors),
        "acceptance_by_position": list(server.drafting.overall()[1]),
        "cache": {
            "hit_rate": server.cache_hit_rate,
            "missed_tokens": server.log_totals.missed_tokens if by_log else None,
            "seconds_lost": server.log_totals.missed_seconds if by_log else None,
            "events": dict(server.cache_actions),
        },
        **_breakdowns(server, pool),
        "memory": _memory(server),
        "unrecognised_lines": server.unreadable["timing"],
        "notices": _server_notices(server) + [_ALL_WARM_UP] * bool(warmup and not (pool.requests or pool.paces)),
        "requests": [request_row(request) for request in listed_requests(server)],
    }


def gpu_data(gpu: Gpu) -> Data:
    sample = gpu.sample
    return {
        "index": sample.index,
        "gpu_url": gpu.rig or None,
        "name": sample.name,
        "vendor": sample.vendor,
        "driver": sample.driver,
        "lost": sample.lost,
        "power_w": sample.power_w,
        "power_limit_w": sample.limit_w,
        "power_default_limit_w": sample.default_limit_w,
        "temperature_c": sample.temperature_c,
        "memory_used_bytes": sample.memory_used,
        "memory_total_bytes": sample.memory_total,
        "unified_memory": sample.unified,
        "peak_memory_used_bytes": gpu.peak_memory,
        "peak_temperature_c": gpu.peak_temperature,
        "busy_s": None if sample.lost and not gpu.busy_seconds else gpu.busy_seconds,
        "throttled_s": dict(gpu.restrained_seconds),
    }


def _finding(finding: Finding, origin: float | None) -> Data:
    def since_start(time: float | None) -> float | None:
        return None if time is None or origin is None else round(max(0.0, time - origin), 3)

    verdict = finding.worst
    return {
        "kind": verdict.kind,
        "severity": verdict.severity,
        "message": verdict.message,
        "next_step": verdict.next_step,
        "subject": finding.subject,
        "open": finding.is_open,
        "start_s": since_start(finding.spans[0][0]),
        "end_s": since_start(finding.spans[-1][1]),
        "times": finding.times,
        "evidence": verdict.evidence,
    }


def gpus_used(server: Data, all_gpus: Sequence[Data]) -> list[Data]:
    rig = server["rig"]
    return [gpu for gpu in all_gpus if gpu["index"] in rig["gpus"] and gpu["gpu_url"] == rig["gpu_url"]]


def reported_servers(session: Session) -> list[Server]:
    return [server for server in session.servers if server.engine and not server.is_router]


def summarise(run: Run, warmup: int = 0, extra_notices: Sequence[str] = ()) -> Data:
    session = run.session
    starts = [server.first_time for server in session.servers] + [gpu.first_time for gpu in session.gpus.values()]
    origin = min((start for start in starts if start is not None), default=None)
    failing = [
        input_problems.describe(status)
        for status in session.gpu_status.values()
        if status.state in input_problems.TROUBLED
    ]
    return {
        "schema": SCHEMA,
        "servers": [server_data(session, server, warmup) for server in reported_servers(session)],
        "gpus": [gpu_data(gpu) for gpu in session.gpus.values()],
        "findings": [_finding(finding, origin) for finding in run.tracker.findings()],
        "notices": [*extra_notices, *failing, *input_problems.skipped_servers(session)],
    }
