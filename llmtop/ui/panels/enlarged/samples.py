"""The shown launch's samples, pooled as its report pools them. Each is worked out again only when a request ends."""

from collections import defaultdict
from functools import lru_cache

from llmtop import units
from llmtop.figures import pool as pools
from llmtop.figures.catalogue import SampleFigure
from llmtop.figures.pool import Pool
from llmtop.model.requests.request import Request
from llmtop.model.speed.decode_pace import Pace
from llmtop.snapshot import ServerView


@lru_cache(maxsize=1)
def _by_launch(requests: tuple[Request, ...]) -> dict[int, Pool]:
    found: dict[int, list[Request]] = defaultdict(list)
    for request in requests:
        found[request.launch].append(request)
    return {launch: Pool(members) for launch, members in found.items()}


@lru_cache(maxsize=1)
def _of_intervals(intervals: tuple[Pace, ...]) -> Pool:
    return Pool([], reversed(intervals))


def by_launch(view: ServerView) -> dict[int, Pool]:
    return _by_launch(tuple(request for request in view.requests if request.status == "completed"))


def pool_of(view: ServerView) -> Pool:
    pool = by_launch(view).get(view.launch)
    return pool if pool and pool.paces else _of_intervals(view.intervals)


@lru_cache(maxsize=1)
def by_streams(pool: Pool) -> dict[str, Pool]:
    return {units.plural(streams, "stream"): group for streams, group in pools.by_concurrency(pool).items()}


@lru_cache(maxsize=1)
def by_depth(pool: Pool) -> tuple[str, dict[str, Pool]]:
    """The number of streams that they all ran at, in words, and a pool for each band of prompt sizes."""
    streams, bands = pools.by_depth(pool)
    labelled = {f"{'≤' if band <= 1024 else '~'}{band // 1024}k": group for band, group in bands.items()}
    return f"at {units.plural(streams or 1, 'stream')}", labelled


def size_of(pool: Pool) -> str:
    return units.plural(len(pool.paces), "request" if pool.requests else "interval")


def latest(pool: Pool, count: int, figure: SampleFigure) -> tuple[list[float | None], str]:
    """A value for each of the last `count` samples, and words for which those are."""
    values = [figure.in_pace(pace) for pace in pool.paces[-count:]]
    noun = "request" if pool.requests else "interval"
    return values, f"the last {units.plural(len(values), noun)}, oldest first"
