"""Completed requests, pooled and split the ways that benchmark authors publish them."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from statistics import median
from typing import Any, TypeVar

from llmtop.model.pace import Pace, covered_seconds
from llmtop.model.request import Request
from llmtop.model.server import Server
from llmtop.reports.stats import Ratio, ratio

_Key = TypeVar("_Key", bound=Hashable)
_SHALLOWEST = 1024


class Pool:
    """Rates are one sum over another, so that a ten-token reply weighs what it should."""

    def __init__(self, requests: Sequence[Request], paces: Iterable[Pace] | None = None) -> None:
        self.requests = requests
        self.paces = list((request.pace for request in requests if request.pace) if paces is None else paces)

    @cached_property
    def decode(self) -> Ratio | None:
        return ratio((pace.tokens, pace.stream_seconds) for pace in self.paces)

    @cached_property
    def steps(self) -> Ratio | None:
        return ratio((pace.steps, pace.stream_seconds) for pace in self.paces)

    @cached_property
    def per_step(self) -> Ratio | None:
        # Over the same samples as the two rates, so that the three multiply out.
        timed = [pace for pace in self.paces if pace.stream_seconds]
        return ratio((pace.tokens, pace.steps) for pace in timed or self.paces)

    @cached_property
    def acceptance(self) -> Ratio | None:
        return ratio((pace.accepted, pace.drafted) for pace in self.paces)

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
        pairs = ((amount(request) or 0, request.busy_seconds) for request in self.requests)
        return ratio(pairs) if self.busy_seconds else None

    @cached_property
    def aggregate(self) -> Ratio | None:
        if self.requests:
            return self.per_busy_second(lambda request: request.generated)
        busy = [pace for pace in self.paces if pace.peak_streams]
        found = ratio((pace.tokens, pace.end - pace.start) for pace in busy)
        # The stretches of several ranks overlap.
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


def _whole_life(server: Server) -> list[Pace]:
    """One reading of the counters is one stretch."""
    total = server.counters.total
    if total is None or not (tokens := total.timed_tokens or total.generated) or not total.decode_seconds:
        return []
    steps = total.timed_steps or (None if total.accepted is None else tokens - total.accepted)
    return [Pace(0, 0, tokens, total.decode_seconds, steps, total.drafted, total.accepted)]


def measured(server: Server, warmup: int) -> Pool:
    """What is left of the server's completed requests after the first `warmup`."""
    completed = sorted((r for r in server.requests if r.status == "completed"), key=lambda request: request.number)
    if not completed:
        return Pool([], list(server.stretches.paces)[warmup:] or ([] if warmup else _whole_life(server)))
    forgotten = server.log_totals.completed - len(completed)
    return Pool(completed[max(0, warmup - forgotten) :])


def _split(pool: Pool, key: Callable[[Request | Pace], _Key]) -> dict[_Key, Pool]:
    groups: dict[_Key, list[Any]] = defaultdict(list)
    for sample in pool.requests or pool.paces:
        groups[key(sample)].append(sample)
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
