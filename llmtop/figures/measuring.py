"""Works out the figures of a server's launches from the model. Outputs name a launch only by its index."""

from collections.abc import Sequence
from functools import cached_property
from itertools import zip_longest

from llmtop.figures import efficiency
from llmtop.figures.catalogue import SAMPLE_FIGURES
from llmtop.figures.ceiling import Ceiling, ceiling_of, loads_of
from llmtop.figures.context_room import fit_of
from llmtop.figures.dates import start_of
from llmtop.figures.host import disturbance_of, host_figures
from llmtop.figures.latency import Latency, latencies
from llmtop.figures.launch import (
    AtConcurrency,
    AtDepth,
    AtPowerLimit,
    CacheUse,
    DeviceMemory,
    LaunchFigures,
    ModelSizes,
    Overall,
    Rig,
    SetupFigures,
    UnderMark,
)
from llmtop.figures.pool import (
    Pool,
    by_concurrency,
    by_depth,
    by_launch,
    by_mark,
    by_power_limit,
    has_drafted,
    joined,
    setups,
)
from llmtop.figures.power_limits import rate_kept
from llmtop.figures.requests import pooled
from llmtop.figures.stats import ratio, spread, value_of
from llmtop.figures.time_account import time_account
from llmtop.model.host.usage import summed
from llmtop.model.launches.launch import Launch
from llmtop.model.launches.setup import are_alike
from llmtop.model.requests.totals import Totals, sum_of
from llmtop.model.server import Server
from llmtop.model.session import Session
from llmtop.records import Disturbance
from llmtop_parsers.events import Histogram

_NO_CEILING = Ceiling(None, None, None, None, None, False, None, None)


class MeasuredServer:
    """A server's launches as they are now, each with its samples after the first `warmup`."""

    def __init__(self, session: Session, server: Server, warmup: int = 0) -> None:
        self.session = session
        self.server = server
        self.warmup = warmup
        self.gpus = session.gpus_of(server)
        self.launches = list(server.launches)
        # By the launch's number. Requests may be kept for longer than their launch is.
        self.pools = by_launch(server, warmup)
        self._figures: dict[tuple[int, ...], LaunchFigures] = {}

    @cached_property
    def setups(self) -> list[list[int]]:
        """The launches that did work, with like ones together."""
        first = self.launches[0].number
        return [[launch.number - first for launch in setup] for setup in setups(self.launches)]

    @property
    def has_forgotten_launches(self) -> bool:
        return len(self.pools) > len(self.launches)

    def pool(self, indices: Sequence[int]) -> Pool:
        return joined([self.pools[self.launches[index].number] for index in indices])

    def disturbance_under(self, indices: Sequence[int], mark: str | None) -> Disturbance | None:
        under_mark = (self.launches[index].host.work_by_mark.get(mark) for index in indices)
        return summed(filter(None, under_mark)).disturbance

    def started_at(self, index: int) -> float | None:
        start = self.launches[index].started_at
        return start.seconds if start else None

    def figures(self, indices: Sequence[int]) -> LaunchFigures:
        key = tuple(indices)
        if key not in self._figures:
            launches = [self.launches[index] for index in indices]
            totals = sum_of([launch.totals(watched=True) for launch in launches])
            self._figures[key] = _Scope(self, launches, totals, self.pool(indices)).figures()
        return self._figures[key]

    def setup_figures(self, indices: Sequence[int]) -> SetupFigures:
        return SetupFigures(**vars(self.figures(indices)), launches=indices)

    def whole(self) -> LaunchFigures:
        """Returns the figures of all its launches, like or unlike, including those that are no longer kept."""
        if len(self.launches) == 1:
            return self.figures([0])
        pool = joined(list(self.pools.values()))
        return _Scope(self, self.launches, self.server.totals(watched=True), pool, is_whole=True).figures()


def reported_servers(session: Session) -> list[Server]:
    return [server for server in session.servers if server.engine and not server.is_router]


def measured_servers(session: Session, warmup: int = 0) -> list[MeasuredServer]:
    return [MeasuredServer(session, server, warmup) for server in reported_servers(session)]


class _Scope:
    """Some of a server's launches, oldest first, with their totals and their samples."""

    def __init__(
        self, measured: MeasuredServer, launches: Sequence[Launch], totals: Totals, pool: Pool, is_whole: bool = False
    ) -> None:
        self._server = measured.server
        self._gpus = measured.gpus
        self._uses_no_gpu = measured.session.uses_no_gpu(measured.server)
        self._pools = measured.pools
        self._launches = launches
        self._last = launches[-1]
        self._totals = totals
        self._pool = pool
        self._is_whole = is_whole

    def figures(self) -> LaunchFigures:
        last = self._last
        pool = self._pool
        shape = last.shape
        setup = last.setup
        start = start_of(self._launches[0].started_at)
        cache = self._cache()
        ceiling = self._ceiling()
        return LaunchFigures(
            engine=self._server.engine,
            model=last.facts.model,
            started_at=start.started_at,
            time_of_day=start.time_of_day,
            settings=setup.settings,
            given_flags=None if setup.given_flags is None else list(setup.given_flags),
            all_flags_read=setup.all_flags_read,
            rig=self._rig(),
            has_work=any(launch.has_work for launch in self._launches),
            running=len(self._server.ledger.running) if last is self._server.launch else 0,
            totals=self._totals,
            time=time_account(self._launches, self._totals, cache.seconds_lost, watched=True),
            statistics={one.key: spread(one.each(pool)) for one in SAMPLE_FIGURES if one.of_pace or one.of_request},
            overall=self._overall(ceiling),
            latency_s=_latencies(self._launches),
            acceptance_by_position=_acceptance_by_position(self._launches),
            cache=cache,
            by_depth=_by_depth(pool),
            by_concurrency=[
                AtConcurrency(**vars(pooled(group)), streams=level) for level, group in by_concurrency(pool).items()
            ],
            by_power_limit=self._by_power_limit(),
            by_mark=[UnderMark(**vars(pooled(group)), mark=mark) for mark, group in by_mark(pool).items()],
            memory=[
                DeviceMemory(device, uses.get("weights"), uses.get("kv"), uses.get("compute"))
                for device, uses in last.loaded.memory().items()
            ],
            model_file=ModelSizes(
                weights_bytes=shape.weights_bytes if shape else None,
                bytes_per_step=ceiling.bytes_per_step if ceiling else None,
                kv_bytes_per_token=shape.kv_bytes_per_token() if shape else None,
                source=shape.source if shape else None,
            ),
            ceiling=ceiling or _NO_CEILING,
            fits=fit_of(self._server, last, self._gpus),
            host=host_figures(self._launches, uses_no_gpu=self._uses_no_gpu),
            disturbance=disturbance_of(self._launches),
        )

    def _rig(self) -> Rig:
        facts = self._last.facts
        return Rig(
            build=facts.build,
            slots=facts.slots,
            slot_context=facts.slot_context,
            speculative=True if has_drafted(self._last) else facts.speculative,
            drafter=facts.drafter,
            draft_length=self._last.draft_length,
            weights_bytes=facts.weights_bytes,
            offload=self._last.loaded.offload,
            gpus=[gpu.sample.index for gpu in self._gpus],
            gpu_url=next((gpu.rig for gpu in self._gpus), "") or None,
        )

    def _cache(self) -> CacheUse:
        hit_rate = self._totals.cache_hit_rate
        if hit_rate is None:
            # A log that gives no counts states the rate itself.
            hit_rate = self._last.cache_hit_rate
        if self._totals.source != "log" or not self._server.lists_requests:
            return CacheUse(hit_rate)
        logged = [self._server.log_totals] if self._is_whole else [launch.log_totals for launch in self._launches]
        return CacheUse(hit_rate, sum(one.missed_tokens for one in logged), sum(one.missed_seconds for one in logged))

    def _ceiling(self) -> Ceiling | None:
        """Returns the last launch's ceiling, against the requests of the launches that are like it."""
        last = self._last
        if last.shape is None:
            return None
        pool = self._pool
        if len(self._launches) > 1:
            setup = last.setup
            pool = joined([self._pools[one.number] for one in self._launches if are_alike(one.setup, setup)])
        return ceiling_of(last, [gpu.sample for gpu in self._gpus], loads_of(pool.requests), value_of(pool.steps))

    def _overall(self, ceiling: Ceiling | None) -> Overall:
        pool = self._pool
        has_exact_source = self._totals.source == "metrics" or self._server.lists_requests
        steps_per_s = value_of(self._since_gpus_were_read(pool).steps)
        samples = [gpu.sample for gpu in self._gpus]
        watts = self._mean_power_w(None)
        return Overall(
            **vars(pooled(pool)),
            is_estimate=not has_exact_source or pool.is_estimate,
            busy_s=pool.busy_seconds,
            aggregate_prefill_tps=value_of(pool.per_busy_second(lambda request: request.processed)),
            requests_per_s=value_of(pool.per_busy_second(lambda _: 1)),
            bandwidth_share=efficiency.share_of_peak(ceiling, self._last.loaded, samples, steps_per_s),
            mean_power_w=watts,
            joules_per_token=self._joules_per_token(watts, pool),
        )

    def _by_power_limit(self) -> list[AtPowerLimit]:
        groups = by_power_limit(self._pool)
        rows = []
        for limit, group in groups.items():
            watts = self._mean_power_w(limit)
            kept = rate_kept(group, groups[max(groups)])
            rows.append(
                AtPowerLimit(
                    **vars(pooled(group)),
                    power_limit_w=limit,
                    mean_power_w=watts,
                    joules_per_token=self._joules_per_token(watts, group),
                    rate_kept=kept.value if kept else None,
                )
            )
        return rows

    def _since_gpus_were_read(self, pool: Pool) -> Pool:
        pool = pool.since(min(filter(None, (launch.energy.since for launch in self._launches)), default=None))
        unwatched = self._last.unwatched
        if unwatched.gaps and pool.requests:
            return Pool([one for one in pool.requests if not unwatched.overlaps(one.started or 0.0, one.ended or 0.0)])
        return pool

    def _mean_power_w(self, limit: int | None) -> float | None:
        """Returns the mean draw while the server was busy, at one limit or at any."""
        limits = None if limit is None else [limit]
        drawn = [(one, watts) for one in self._launches if (watts := one.energy.mean_power_w(limits)) is not None]
        if len(drawn) == 1:
            return drawn[0][1]
        weighed = []
        for launch, watts in drawn:
            seconds = _busy_seconds_at(self._pools[launch.number].since(launch.energy.since), limit)
            weighed.append((watts * seconds, seconds))
        return value_of(ratio(weighed))

    def _joules_per_token(self, watts: float | None, pool: Pool) -> float | None:
        return efficiency.joules_per_token([watts], value_of(self._since_gpus_were_read(pool).aggregate))


def _busy_seconds_at(pool: Pool, limit: int | None) -> float:
    at_limit = pool if limit is None else by_power_limit(pool).get(limit, Pool([]))
    return sum(at_limit.aggregate.bottoms) if at_limit.aggregate else 0.0


def _by_depth(pool: Pool) -> list[AtDepth]:
    streams, groups = by_depth(pool)
    shallowest = value_of(groups[min(groups)].decode) if groups else None
    return [
        AtDepth(
            **vars(pooled(group)),
            depth=band,
            median_prompt_tokens=group.median(lambda request: request.prompt_tokens),
            streams=streams,
            rate_kept=group.decode.value / shallowest if group.decode and shallowest else None,
        )
        for band, group in groups.items()
    ]


def _acceptance_by_position(launches: Sequence[Launch]) -> list[float]:
    """Pools the launches' shares. Each weighs as many drafts as it made, at the positions that its drafts reach."""
    measured = [launch.drafting.overall() for launch in launches]
    if len(measured) == 1:
        return list(measured[0][1])
    weighed = [[(share * drafts, drafts) for share in shares] for drafts, shares in measured]
    return [value_of(ratio(position)) or 0.0 for position in zip_longest(*weighed, fillvalue=(0.0, 0.0))]


def _summed(histograms: Sequence[Histogram | None]) -> Histogram | None:
    """Adds histograms up, unless their buckets differ."""
    known = [histogram for histogram in histograms if histogram]
    if len({histogram.bounds for histogram in known}) != 1:
        return None
    counts = tuple(map(sum, zip(*(histogram.counts for histogram in known), strict=True)))
    return Histogram(known[0].bounds, counts, sum(histogram.total for histogram in known))


def _latencies(launches: Sequence[Launch]) -> dict[str, Latency]:
    counters = [found for launch in launches if (found := launch.counters(watched=True))]
    if not counters:
        return {}
    together = counters[-1]._replace(
        first_token=_summed([one.first_token for one in counters]),
        between_tokens=_summed([one.between_tokens for one in counters]),
    )
    return latencies(together)
