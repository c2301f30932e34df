"""The figures that a comparison sets side by side, each with its gain over the first side."""

import math
from collections.abc import Callable, Sequence
from operator import attrgetter

from llmtop.comparison.sides import Side
from llmtop.figures.batches import MAX_BATCHES, Batches, Measure
from llmtop.figures.pool import Pool
from llmtop.figures.stats import Gain, Ratio, gain, ratio
from llmtop.model.requests.request import Request
from llmtop.reports.data import Data, value_of

FIGURES = {
    "decode_tps": "decode",
    "steps_per_s": "steps",
    "tokens_per_step": "per_step",
    "acceptance": "acceptance",
    "aggregate_tps": "aggregate",
    "prefill_tps": "prefill",
    "mean_ttft_s": "ttft",
}
# Two rates are level if the whole interval of their gain lies within this factor.
LEVEL = 1.05
# A difference of this many standard errors is found four times in five, with five batches a side.
_SETTLING_ERRORS = 3.2
# Prefill goes faster on more tokens, so its rates compare only where a request reads about as many.
_UNLIKE_PREFILL = 2.0


def measure_of(key: str) -> Measure:
    return attrgetter(FIGURES[key])


def gain_data(found: Gain | None) -> Data | None:
    if found is None:
        return None
    return {"gain": found.value, "low": found.low, "high": found.high, "within_noise": found.within_noise}


def figure(ratios: Sequence[Ratio | None]) -> Data:
    return {
        "values": [value_of(found) for found in ratios],
        "gains": [None, *(gain_data(gain(ratios[0], found)) for found in ratios[1:])],
    }


def _single(value: float | None, count: float | None = 1) -> Ratio | None:
    """A figure that is known only as a whole, and so has no interval."""
    return ratio([(value, count)])


def _per_request(amount: Callable[[Request], float | None]) -> Measure:
    return lambda pool: ratio((amount(request), 1) for request in pool.requests)


def _hit_rate(pool: Pool) -> Ratio | None:
    return ratio((request.cached, request.prompt_tokens) for request in pool.requests)


def _new_prefill_s(request: Request) -> float | None:
    return None if request.prompt_seconds is None else request.prompt_seconds - request.missed_seconds


def _repeated_prefill_s(request: Request) -> float | None:
    return None if request.prompt_seconds is None else request.missed_seconds


def _wait(side: Side) -> float | None:
    time = side.server["time"]
    return None if time["felt_ttft_s"] is None else time["felt_ttft_s"] - time["server_ttft_s"]


def _without_unlike_prefill(prefill: Data, sizes: Sequence[float | None]) -> Data:
    def is_alike(size: float | None) -> bool:
        return not (size and sizes[0]) or max(size, sizes[0]) <= _UNLIKE_PREFILL * min(size, sizes[0])

    alike = [is_alike(size) for size in sizes]
    gains = [found if fits else None for found, fits in zip(prefill["gains"], alike, strict=True)]
    return prefill | {"gains": gains, "comparable": alike}


def overall(sides: Sequence[Side], batches: Sequence[Batches]) -> Data:
    found = {key: figure([one.ratio(measure_of(key)) for one in batches]) for key in FIGURES}
    found["prefill_tokens"] = figure([one.ratio(_per_request(attrgetter("processed"))) for one in batches])
    found["prefill_tps"] = _without_unlike_prefill(found["prefill_tps"], found["prefill_tokens"]["values"])
    pairs = zip(sides, batches, strict=True)
    hit_rates = [one.ratio(_hit_rate) or _single(side.server["cache"]["hit_rate"]) for side, one in pairs]
    return found | {
        "cache_hit_rate": figure(hit_rates),
        "felt_ttft_s": figure([_single(side.server["time"]["felt_ttft_s"]) for side in sides]),
        "joules_per_token": figure([_single(side.server["overall"]["joules_per_token"]) for side in sides]),
    }


def time_per_request(sides: Sequence[Side], batches: Sequence[Batches]) -> Data:
    """Means, since one run may hold more requests than another. Counters give them where no log lists requests."""

    def part(side: Side, one: Batches, key: str, amount: Callable[[Request], float | None]) -> Ratio | None:
        if side.pool.requests:
            return one.ratio(_per_request(amount))
        return _single(side.server["time"][key], side.server["totals"]["completed"])

    amounts: dict[str, Callable[[Request], float | None]] = {
        "decode_s": attrgetter("decode_seconds"),
        "prefill_s": attrgetter("prompt_seconds"),
        "prefill_new_s": _new_prefill_s,
        "prefill_repeated_s": _repeated_prefill_s,
    }
    pairs = list(zip(sides, batches, strict=True))
    found = {key: figure([part(side, one, key, amount) for side, one in pairs]) for key, amount in amounts.items()}
    return found | {"queued_s": figure([_single(_wait(side)) for side in sides])}


def _rounded_up(number: float) -> int:
    step = 10 ** max(0, len(str(math.ceil(number))) - 2)
    return int(math.ceil(number / step) * step)


def growth_to_settle(first: Ratio, second: Ratio) -> float:
    """How many times the work it would take to show the gain that was seen, or one of 5% if that is larger."""
    # With few batches, much of an interval's width comes from how little they say of the scatter.
    for_batches = MAX_BATCHES / max(1, min(first.n, second.n))
    if first.variance is None or second.variance is None or not first.value:
        return for_batches
    sought = max(abs(math.log(second.value / first.value)), math.log(LEVEL))
    return max(for_batches, (first.variance + second.variance) * (_SETTLING_ERRORS / sought) ** 2)


def more_to_settle(first: Batches, second: Batches, key: str) -> Data | None:
    """About how much more work each needs. An engine that lists no requests is measured in seconds of load."""
    one = first.ratio(measure_of(key))
    two = second.ratio(measure_of(key))
    if one is None or two is None:
        return None
    extra = growth_to_settle(one, two) - 1
    pools = first.pool, second.pool
    if all(pool.requests for pool in pools):
        have = min(len(pool.requests) for pool in pools)
        return {"requests": _rounded_up(max(extra * have, have / MAX_BATCHES)), "seconds": None}
    seconds = min(sum(pace.end - pace.start for pace in pool.paces) for pool in pools)
    return {"requests": None, "seconds": _rounded_up(max(extra * seconds, seconds / MAX_BATCHES))} if seconds else None
