"""The figures of one launch, or of several together, as plain data."""

import dataclasses
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from llmtop.figures import efficiency
from llmtop.figures import pool as groups
from llmtop.figures.ceiling import Ceiling, ceiling_of, loads_of
from llmtop.figures.context_room import fit_of
from llmtop.figures.dates import start_of
from llmtop.figures.latency import latencies
from llmtop.figures.pool import Pool
from llmtop.figures.stats import Ratio, ratio, spread
from llmtop.figures.time_account import time_account
from llmtop.model.gpu.card import Gpu
from llmtop.model.launches.launch import Launch
from llmtop.model.requests.totals import Totals
from llmtop.model.server import Server
from llmtop.reports.tables.ceiling import ceiling_data
from llmtop_parsers.events import Histogram

Data = dict[str, Any]
_TOTALS_KEYS = [field.name for field in dataclasses.fields(Totals)]


class Scope(NamedTuple):
    """Some of a server's launches, oldest first, with their totals and their samples."""

    server: Server
    gpus: Sequence[Gpu]
    launches: Sequence[Launch]
    totals: Totals
    pool: Pool
    # The samples of each launch, by its number.
    pools: Mapping[int, Pool]


def value_of(ratio: Ratio | None) -> float | None:
    return ratio.value if ratio else None


def _statistics(pool: Pool) -> Data:
    paces = pool.paces
    requests = pool.requests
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


def _since_gpus_were_read(scope: Scope, pool: Pool) -> Pool:
    return pool.since(min(filter(None, (launch.energy.since for launch in scope.launches)), default=None))


def _busy_seconds_at(pool: Pool, limit: int | None) -> float:
    at_limit = pool if limit is None else groups.by_power_limit(pool).get(limit, Pool([]))
    return sum(at_limit.aggregate.bottoms) if at_limit.aggregate else 0.0


def _mean_power_w(scope: Scope, limit: int | None) -> float | None:
    limits = None if limit is None else [limit]
    drawn = [(launch, watts) for launch in scope.launches if (watts := launch.energy.mean_power_w(limits)) is not None]
    if len(drawn) == 1:
        return drawn[0][1]
    weighed = []
    for launch, watts in drawn:
        seconds = _busy_seconds_at(scope.pools[launch.number].since(launch.energy.since), limit)
        weighed.append((watts * seconds, seconds))
    return value_of(ratio(weighed))


def _energy(scope: Scope, pool: Pool, limit: int | None = None) -> Data:
    """The mean draw while the server was busy, over its tokens per busy second."""
    watts = _mean_power_w(scope, limit)
    rate = value_of(_since_gpus_were_read(scope, pool).aggregate)
    return {"mean_power_w": watts, "joules_per_token": efficiency.joules_per_token([watts], rate)}


def _breakdowns(scope: Scope) -> Data:
    pool = scope.pool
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
        {"power_limit_w": limit, **_pooled(group), **_energy(scope, group, limit)}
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


def _memory(launch: Launch) -> list[Data]:
    return [
        {"device": device, **{f"{use}_bytes": uses.get(use) for use in ("weights", "kv", "compute")}}
        for device, uses in launch.loaded.memory().items()
    ]


def _rig(scope: Scope) -> Data:
    launch = scope.launches[-1]
    facts = launch.facts
    offload = launch.loaded.offload
    return {
        "build": facts.build,
        "slots": facts.slots,
        "slot_context": facts.slot_context,
        "speculative": True if groups.has_drafted(launch) else facts.speculative,
        "drafter": facts.drafter,
        "draft_length": launch.draft_length,
        "weights_bytes": facts.weights_bytes,
        "offload": offload._asdict() if offload else None,
        "gpus": [gpu.sample.index for gpu in scope.gpus],
        "gpu_url": next((gpu.rig for gpu in scope.gpus), "") or None,
    }


def _ceiling(scope: Scope) -> Ceiling | None:
    """The last launch's, against the requests of those that are like it."""
    last = scope.launches[-1]
    pool = scope.pool
    if len(scope.launches) > 1 or len(scope.pools) > len(scope.server.launches):
        pool = groups.joined([scope.pools[launch.number] for launch in scope.launches if launch.is_like(last)])
    loads = loads_of(pool.requests) if last.shape else []
    return ceiling_of(last, [gpu.sample for gpu in scope.gpus], loads, value_of(pool.steps))


def _overall(scope: Scope, ceiling: Ceiling | None) -> Data:
    pool = scope.pool
    launch = scope.launches[-1]
    has_exact_source = scope.totals.source == "metrics" or scope.server.lists_requests
    steps_per_s = value_of(_since_gpus_were_read(scope, pool).steps)
    samples = [gpu.sample for gpu in scope.gpus]
    return {
        **_pooled(pool),
        "is_estimate": not has_exact_source or any(pace.estimated for pace in pool.paces),
        "busy_s": pool.busy_seconds,
        "aggregate_prefill_tps": value_of(pool.per_busy_second(lambda request: request.processed)),
        "requests_per_s": value_of(pool.per_busy_second(lambda _: 1)),
        "bandwidth_share": efficiency.share_of_peak(ceiling, launch.loaded, samples, steps_per_s),
        **_energy(scope, pool),
    }


def _acceptance_by_position(launches: Sequence[Launch]) -> list[float]:
    """Each launch weighs as many drafts as it made, at the positions that its drafts reach."""
    measured = [launch.drafting.overall() for launch in launches]
    if len(measured) == 1:
        return list(measured[0][1])
    weighed = [[(share * drafts, drafts) for share in shares] for drafts, shares in measured]
    return [value_of(ratio(position)) or 0.0 for position in zip_longest(*weighed, fillvalue=(0.0, 0.0))]


def _summed(histograms: Sequence[Histogram | None]) -> Histogram | None:
    """Histograms with different buckets have no sum."""
    known = [histogram for histogram in histograms if histogram]
    if len({histogram.bounds for histogram in known}) != 1:
        return None
    counts = tuple(map(sum, zip(*(histogram.counts for histogram in known), strict=True)))
    return Histogram(known[0].bounds, counts, sum(histogram.total for histogram in known))


def _latencies(launches: Sequence[Launch]) -> Data:
    counters = [found for launch in launches if (found := launch.counters(watched=True))]
    if not counters:
        return {}
    together = counters[-1]._replace(
        first_token=_summed([one.first_token for one in counters]),
        between_tokens=_summed([one.between_tokens for one in counters]),
    )
    return {name: found._asdict() for name, found in latencies(together).items()}


def _cache(scope: Scope) -> Data:
    hit_rate = scope.totals.cache_hit_rate
    if hit_rate is None:
        # A log that gives no counts states the rate itself.
        hit_rate = scope.launches[-1].cache_hit_rate
    if scope.totals.source != "log" or not scope.server.lists_requests:
        return {"hit_rate": hit_rate, "missed_tokens": None, "seconds_lost": None}
    return {
        "hit_rate": hit_rate,
        "missed_tokens": sum(launch.log_totals.missed_tokens for launch in scope.launches),
        "seconds_lost": sum(launch.log_totals.missed_seconds for launch in scope.launches),
    }


def time_data(scope: Scope, cache: Data) -> Data:
    return time_account(scope.launches, scope.totals, cache["seconds_lost"], watched=True)._asdict()


def figures(scope: Scope) -> Data:
    """The model, the settings and the rig are the last launch's, and the start is the first's."""
    last = scope.launches[-1]
    running = scope.server.ledger.running if last is scope.server.launch else ()
    cache = _cache(scope)
    ceiling = _ceiling(scope)
    return {
        "engine": scope.server.engine,
        "model": last.facts.model,
        **start_of(scope.launches[0].started_at)._asdict(),
        "settings": dict(last.settings),
        "rig": _rig(scope),
        "has_work": any(launch.has_work for launch in scope.launches),
        "running": len(running),
        "totals": {key: getattr(scope.totals, key) for key in _TOTALS_KEYS},
        "time": time_data(scope, cache),
        "statistics": _statistics(scope.pool),
        "overall": _overall(scope, ceiling),
        "latency_s": _latencies(scope.launches),
        "acceptance_by_position": _acceptance_by_position(scope.launches),
        "cache": cache,
        **_breakdowns(scope),
        "memory": _memory(last),
        **ceiling_data(last.shape, ceiling, fit_of(scope.server, last, scope.gpus)),
    }
