"""Where samples become rates: completed requests or intervals, pooled and split as benchmark authors do."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from operator import attrgetter
from statistics import median
from typing import Any, NamedTuple, TypeVar

from llmtop.figures.stats import Ratio, ratio
from llmtop.model.launches.launch import Launch
from llmtop.model.launches.setup import Setup, are_alike
from llmtop.model.requests.request import Request
from llmtop.model.server import Server
from llmtop.model.speed.decode_pace import Pace, counted_steps, covered_seconds

_Key = TypeVar("_Key", bound=Hashable)
_SHALLOWEST = 1024
# How far back to look for a setup to join. Comparing every pair of a thousand would take seconds.
_MAX_SETUPS_TRIED = 30


class Pool:
    """Samples and their rates. A rate is one sum over another, so that a ten-token reply weighs what it should."""

    def __init__(self, requests: Sequence[Request], paces: Iterable[Pace] | None = None) -> None:
        self.requests = requests
        if paces is None:
            paces = (request.pace for request in requests if request.pace)
        self.paces = list(paces)

    @property
    def samples(self) -> Sequence[Request] | Sequence[Pace]:
        return self.requests or self.paces

    @cached_property
    def decode(self) -> Ratio | None:
        return ratio((pace.tokens, pace.stream_seconds) for pace in self.paces)

    @cached_property
    def steps(self) -> Ratio | None:
        found = ratio((pace.steps, pace.stream_seconds) for pace in self.paces)
        if not (found and self.decode and self.per_step):
            return None
        # Some samples may not know their steps, and tok/s = steps/s × tokens/step must still hold.
        return found._replace(value=self.decode.value / self.per_step.value)

    @cached_property
    def _exceeds_its_drafts(self) -> bool:
        """Whether more seems accepted than was drafted. It can, as tokens and steps are polled a moment apart."""
        return sum((pace.accepted or 0) - pace.drafted for pace in self.paces if pace.drafted) > 0

    @cached_property
    def per_step(self) -> Ratio | None:
        timed = [pace for pace in self.paces if pace.stream_seconds and pace.steps]
        found = ratio((pace.tokens, pace.steps) for pace in timed or self.paces)
        if not (found and found.value) or self._exceeds_its_drafts:
            return None
        # Polls can also count a step before its token. Every step yields one, so that much is known.
        return found._replace(value=max(1.0, found.value))

    @cached_property
    def acceptance(self) -> Ratio | None:
        found = ratio((pace.accepted or 0, pace.drafted) for pace in self.paces)
        if found is None or self._exceeds_its_drafts:
            return None
        return found._replace(value=max(0.0, found.value))

    @property
    def is_estimate(self) -> bool:
        return any(pace.estimated for pace in self.paces)

    @cached_property
    def prefill(self) -> Ratio | None:
        return ratio((request.processed, request.prompt_seconds) for request in self.requests)

    @cached_property
    def ttft(self) -> Ratio | None:
        return self.mean(lambda request: request.prompt_seconds)

    @cached_property
    def cache_hit_rate(self) -> Ratio | None:
        """The share of prompt tokens that were reused.

        As in the totals, a request that does not say what it reused counts as reusing nothing.
        """
        if all(request.cached is None for request in self.requests):
            return None
        return ratio((one.cached or 0, (one.cached or 0) + (one.processed or 0)) for one in self.requests)

    def mean(self, amount: Callable[[Request], float | None]) -> Ratio | None:
        return ratio((amount(request), 1) for request in self.requests)

    @cached_property
    def busy_seconds(self) -> float | None:
        """The time in which any request ran. It is unknown where requests overlapped in a log that has no times."""
        shares = [request.busy_seconds for request in self.requests if request.started or request.busy_seconds]
        known = sum(filter(None, shares))
        return known if known and None not in shares and len(shares) >= 0.9 * len(self.requests) else None

    def per_busy_second(self, amount: Callable[[Request], float | None]) -> Ratio | None:
        pairs = ((amount(request), request.busy_seconds) for request in self.requests)
        return ratio(pairs) if self.busy_seconds else None

    @cached_property
    def aggregate(self) -> Ratio | None:
        if self.requests:
            return self.per_busy_second(lambda request: request.generated)
        busy = [pace for pace in self.paces if pace.peak_streams]
        found = ratio((pace.tokens, pace.end - pace.start) for pace in busy)
        # Data-parallel ranks work at the same time, so seconds that they share count once.
        return found and found._replace(value=sum(pace.tokens for pace in busy) / covered_seconds(busy))

    def since(self, time: float | None) -> "Pool":
        if time is None:
            return Pool([])
        if self.requests:
            return Pool([request for request in self.requests if (request.started or 0) >= time])
        return Pool([], (pace for pace in self.paces if pace.start >= time))

    def median(self, value: Callable[[Request], float | None]) -> float | None:
        known = [found for request in self.requests if (found := value(request)) is not None]
        return median(known) if known else None


def _from_one_reading(launch: Launch) -> list[Pace]:
    """Returns the single sample of counters that were read once: all the work since the server started."""
    total = launch.counters(watched=True)
    if total is None:
        return []
    tokens = total.timed_tokens or total.generated
    # `timed_tokens` is a difference of two counts, and may have dipped since the watch began.
    if tokens is None or tokens <= 0 or not total.decode_seconds:
        return []
    steps = total.timed_steps or None
    if steps is None and total.accepted is not None:
        steps = counted_steps(tokens, total.accepted, total.drafts)
    return [Pace(0, 0, tokens, total.decode_seconds, steps, total.drafted, total.accepted)]


def _after_warmup(launch: Launch, completed: Sequence[Request], warmup: int) -> Pool:
    if completed:
        forgotten = launch.log_totals.completed - len(completed)
        return Pool(completed[max(0, warmup - forgotten) :])
    if launch.intervals.paces or warmup:
        return Pool([], list(launch.intervals.paces)[warmup:])
    return Pool([], _from_one_reading(launch))


def by_launch(server: Server, warmup: int) -> dict[int, Pool]:
    """Each launch's samples after its first `warmup`, by the launch's number, oldest first."""
    completed: dict[int, list[Request]] = defaultdict(list)
    for request in sorted(server.requests, key=attrgetter("number")):
        if request.status == "completed":
            completed[request.launch].append(request)
    kept = {launch.number: _after_warmup(launch, completed[launch.number], warmup) for launch in server.launches}
    # Requests may be kept for longer than their launch is.
    older = {number: Pool(requests[warmup:]) for number, requests in completed.items() if number not in kept}
    return older | kept


def joined(pools: Sequence[Pool]) -> Pool:
    """Returns the pools as one. Intervals are not samples of one kind with requests, so they count only without any."""
    if len(pools) == 1:
        return pools[0]
    if requests := [request for pool in pools for request in pool.requests]:
        return Pool(requests)
    return Pool([], (pace for pool in pools for pace in pool.paces))


def measured(server: Server, warmup: int) -> Pool:
    """The samples of all the server's launches, like or unlike, after the first `warmup` of each."""
    return joined(list(by_launch(server, warmup).values()))


def has_drafted(launch: Launch) -> bool:
    return bool(launch.totals().draft_generated or launch.speed.live.drafts)


def setups(launches: Sequence[Launch]) -> list[list[Launch]]:
    """Returns the launches that did work, with like ones together, in the order of their first."""
    worked = [(launch, launch.setup) for launch in launches if launch.has_work]
    groups: list[_Group] = []
    # Those whose flags are known go first, to show whether the others could be any of several.
    for launch, setup in sorted(worked, key=lambda pair: pair[1].given_flags is None):
        work = setup.facts.model, has_drafted(launch)
        admitting = (one for one in reversed(groups[-_MAX_SETUPS_TRIED:]) if one.admits(work, setup))
        group = next(admitting, None)
        if group and setup.given_flags is None and group.has_flags and any(one.has_flags for one in admitting):
            group = None
        if group is None:
            group = _Group(work, [], [])
            groups.append(group)
        group.launches.append(launch)
        if setup not in group.setups:
            group.setups.append(setup)
    by_number = attrgetter("number")
    return sorted((sorted(group.launches, key=by_number) for group in groups), key=lambda alike: alike[0].number)


class _Group(NamedTuple):
    """Launches whose samples may be pooled."""

    # Their model, and whether they drafted: a quiet log shows a drafter only by the drafts that it made.
    work: tuple[str | None, bool]
    setups: list[Setup]
    launches: list[Launch]

    @property
    def has_flags(self) -> bool:
        return self.setups[0].given_flags is not None

    def admits(self, work: tuple[str | None, bool], setup: Setup) -> bool:
        # Like all of them, because a launch of which little is known is like two that are unlike each other.
        return work == self.work and (setup in self.setups or all(are_alike(setup, one) for one in self.setups))


def _split(pool: Pool, key: Callable[[Request | Pace], _Key]) -> dict[_Key, Pool]:
    groups: dict[_Key, list[Any]] = defaultdict(list)
    for sample in pool.samples:
        groups[key(sample)].append(sample)
    if len(groups) == 1:
        # The pool itself keeps the rates that it has worked out already.
        return dict.fromkeys(groups, pool)
    return {name: Pool(members) if pool.requests else Pool([], members) for name, members in groups.items()}


def _in_order(pool: Pool, key: Callable[[Request | Pace], float | None]) -> dict[int, Pool]:
    groups = _split(pool, key)
    return {round(name): groups[name] for name in sorted(name for name in groups if name is not None)}


def _depth_band(sample: Request | Pace) -> int | None:
    """Returns the power of two nearest the prompt's size, since a sweep's prompts land to either side of one."""
    prompt = sample.prompt_tokens if isinstance(sample, Request) else None
    return None if prompt is None else 1 << round(math.log2(max(prompt, _SHALLOWEST)))


def by_concurrency(pool: Pool) -> dict[int, Pool]:
    return _in_order(pool, lambda sample: sample.peak_streams)


def by_depth(pool: Pool, streams: int | None = None) -> tuple[int | None, dict[int, Pool]]:
    """Splits by prompt size at one concurrency, or more streams would pass for more depth; by default the widest."""
    levels = {level: _in_order(group, _depth_band) for level, group in by_concurrency(pool).items()}
    if streams is None and levels:
        streams = max(levels, key=lambda level: (len(levels[level]), -level))
    return streams, levels.get(streams or 0, {})


def by_power_limit(pool: Pool) -> dict[int, Pool]:
    """Splits by the GPUs' summed limit. A request during which that changed is in no group."""
    return _in_order(pool, lambda sample: sample.power_limit_w)


def by_mark(pool: Pool) -> dict[str | None, Pool]:
    groups = _split(pool, lambda sample: sample.mark)
    return groups if set(groups) - {None} else {}
