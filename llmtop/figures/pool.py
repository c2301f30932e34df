"""Completed requests, pooled and split the ways that benchmark authors publish them."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from operator import attrgetter
from statistics import median
from typing import Any, NamedTuple, TypeVar

from llmtop.figures.stats import Ratio, ratio
from llmtop.model.launches.launch import Launch
from llmtop.model.requests.request import Request
from llmtop.model.server import Server
from llmtop.model.speed.decode_pace import Pace, covered_seconds
from llmtop_parsers.events import Facts

_Key = TypeVar("_Key", bound=Hashable)
_SHALLOWEST = 1024
# How far back to look for a setup to join. Comparing every pair of a thousand would take seconds.
_MAX_SETUPS_TRIED = 30


class Pool:
    """Rates are one sum over another, so that a ten-token reply weighs what it should."""

    def __init__(self, requests: Sequence[Request], paces: Iterable[Pace] | None = None) -> None:
        self.requests = requests
        if paces is None:
            paces = (request.pace for request in requests if request.pace)
        self.paces = list(paces)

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
    def per_step(self) -> Ratio | None:
        timed = [pace for pace in self.paces if pace.stream_seconds and pace.steps]
        found = ratio((pace.tokens, pace.steps) for pace in timed or self.paces)
        if not (found and found.value):
            return None
        # Tokens and steps are polled a moment apart, so a short span can seem to have under one token a step.
        return found._replace(value=max(1.0, found.value))

    @cached_property
    def acceptance(self) -> Ratio | None:
        found = ratio((pace.accepted or 0, pace.drafted) for pace in self.paces)
        # The same goes for the tokens drafted and accepted.
        return found and found._replace(value=min(1.0, max(0.0, found.value)))

    @property
    def is_estimate(self) -> bool:
        return any(pace.estimated for pace in self.paces)

    @cached_property
    def prefill(self) -> Ratio | None:
        return ratio((request.processed, request.prompt_seconds) for request in self.requests)

    @cached_property
    def ttft(self) -> Ratio | None:
        return ratio((request.prompt_seconds, 1) for request in self.requests)

    @cached_property
    def busy_seconds(self) -> float | None:
        """Unknown where requests overlapped in a log that has no times."""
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
    """Counters that were read once give a single sample: all the work since the server started."""
    total = launch.counters(watched=True)
    if total is None:
        return []
    tokens = total.timed_tokens or total.generated
    if not tokens or not total.decode_seconds:
        return []
    steps = total.timed_steps or None
    if steps is None and total.accepted is not None:
        steps = tokens - total.accepted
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
    """Requests and stretches of time are not samples of one kind, so stretches count only where there is no request."""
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


class _Kind(NamedTuple):
    """All that is known of how a launch was set up. A quiet log shows a drafter only by the drafts that it made."""

    facts: Facts
    settings: tuple[tuple[str, str], ...]
    drafted: bool
    draft_length: int | None

    def may_match(self, other: "_Kind") -> bool:
        lengths = {self.draft_length, other.draft_length} - {None}
        return self.facts.model == other.facts.model and self.drafted == other.drafted and len(lengths) <= 1


def setups(launches: Sequence[Launch]) -> list[list[Launch]]:
    """The launches that did work, with like ones together, in the order of their first."""
    by_kind: dict[_Kind, list[Launch]] = defaultdict(list)
    for launch in launches:
        if launch.has_work:
            kind = _Kind(launch.facts, tuple(launch.settings.items()), has_drafted(launch), launch.draft_length)
            by_kind[kind].append(launch)

    def is_like_all(kind: _Kind, others: Sequence[_Kind]) -> bool:
        # All, because a launch of which little is known is like two that are unlike each other.
        return all(kind.may_match(other) and by_kind[kind][0].is_like(by_kind[other][0]) for other in others)

    found: list[list[_Kind]] = []
    for kind in by_kind:
        like = next((kinds for kinds in reversed(found[-_MAX_SETUPS_TRIED:]) if is_like_all(kind, kinds)), None)
        if like is None:
            found.append([kind])
        else:
            like.append(kind)
    return [sorted((one for kind in kinds for one in by_kind[kind]), key=attrgetter("number")) for kinds in found]


def _split(pool: Pool, key: Callable[[Request | Pace], _Key]) -> dict[_Key, Pool]:
    groups: dict[_Key, list[Any]] = defaultdict(list)
    for sample in pool.requests or pool.paces:
        groups[key(sample)].append(sample)
    if len(groups) == 1:
        # The pool itself keeps the rates that it has worked out already.
        return dict.fromkeys(groups, pool)
    return {name: Pool(members) if pool.requests else Pool([], members) for name, members in groups.items()}


def _in_order(pool: Pool, key: Callable[[Request | Pace], float | None]) -> dict[int, Pool]:
    groups = _split(pool, key)
    return {round(name): groups[name] for name in sorted(name for name in groups if name is not None)}


def _depth_band(sample: Request | Pace) -> int | None:
    """The nearest power of two, since a sweep's prompts land a little to either side of one."""
    prompt = sample.prompt_tokens if isinstance(sample, Request) else None
    return None if prompt is None else 1 << round(math.log2(max(prompt, _SHALLOWEST)))


def by_concurrency(pool: Pool) -> dict[int, Pool]:
    return _in_order(pool, lambda sample: sample.peak_streams)


def by_depth(pool: Pool, streams: int | None = None) -> tuple[int | None, dict[int, Pool]]:
    """At one concurrency, or more streams would pass for more depth. By default, the one that spans most."""
    levels = {level: _in_order(group, _depth_band) for level, group in by_concurrency(pool).items()}
    if streams is None and levels:
        streams = max(levels, key=lambda level: (len(levels[level]), -level))
    return streams, levels.get(streams or 0, {})


def by_power_limit(pool: Pool) -> dict[int, Pool]:
    """A request during which the limit changed is in no group."""
    return _in_order(pool, lambda sample: sample.power_limit_w)


def by_mark(pool: Pool) -> dict[str | None, Pool]:
    groups = _split(pool, lambda sample: sample.mark)
    return groups if set(groups) - {None} else {}
