"""Where the time of a launch, or of several, went. Every part is a sum over requests."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from llmtop.model.launches.launch import Launch
from llmtop.model.queue.meter import QueueMeter
from llmtop.model.requests.totals import LogTotals, Totals
from llmtop.model.server import Server
from llmtop_parsers.events import Histogram

QueueSource = Literal["histogram", "polls", "log"]

# A wait is a trifle under this long, or under this share of the busy time.
_TRIFLE_S = 1.0
_TRIFLE_SHARE = 0.01


class TimeAccount(NamedTuple):
    """The busy seconds and their parts. The queue, loads and cache saves are beside the busy time, not in it."""

    busy_s: float | None = None
    decode_s: float | None = None
    prefill_new_s: float | None = None
    prefill_repeated_s: float | None = None
    queued_s: float | None = None
    # Both kinds of prefill together, which is all that counters tell.
    prefill_s: float | None = None
    # These three are about the busy time and its parts.
    period: Literal["log", "watched", "since start"] | None = None
    is_estimate: bool = False
    is_lower_bound: bool = False
    # All but a histogram give an estimate, which covers `queue_watched_s` of the clock. A histogram covers `period`.
    queue_source: QueueSource | None = None
    queue_watched_s: float | None = None
    # The wait, over the wait and the busy time of the same period together.
    queued_share: float | None = None
    # Means over that period: with the queue, loads and cache saves, and without them.
    felt_ttft_s: float | None = None
    server_ttft_s: float | None = None
    # The part of `felt_ttft_s` that went on loads and cache saves.
    held_ttft_s: float | None = None
    load_s: float | None = None
    cache_save_s: float | None = None
    cache_save_is_estimate: bool = False
    # The part of `decode_s` spent waiting for other requests' prompts. It is an estimate.
    stalled_s: float | None = None

    @property
    def wait_is_estimate(self) -> bool:
        return self.queue_source != "histogram"

    @property
    def mean_wait_s(self) -> float | None:
        """Returns a request's mean time in the queue."""
        if self.felt_ttft_s is None or self.server_ttft_s is None or self.queued_s is None:
            return None
        return max(0.0, self.felt_ttft_s - self.server_ttft_s - (self.held_ttft_s or 0.0))

    def is_trifle(self, seconds: float | None) -> bool:
        return is_trifle(seconds, self.busy_s)


def is_trifle(seconds: float | None, busy_s: float | None) -> bool:
    """Whether a wait is unknown, or too small beside the busy time to be worth showing."""
    return (seconds or 0.0) < max(_TRIFLE_S, _TRIFLE_SHARE * (busy_s or 0.0))


class _Wait(NamedTuple):
    """One launch's time in the queue, and its time at work over the same period."""

    source: QueueSource
    seconds: float
    served_s: float | None
    watched_s: float | None = None
    # The requests that the two means are over.
    requests: float = 0
    felt_ttft_s: float = 0.0
    server_ttft_s: float = 0.0
    held_ttft_s: float | None = None


def _mean(histogram: Histogram | None) -> float | None:
    return histogram.total / histogram.counts[-1] if histogram and histogram.counts[-1] > 0 else None


def _known_sum(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def _prefill_behind_first_token(launch: Launch, watched: bool) -> float | None:
    """Returns the time to first tokens less the wait, for an engine that does not time its prefill."""
    counters = launch.counters(watched=watched)
    if counters is None or counters.first_token is None or counters.queue_wait is None:
        return None
    return max(0.0, counters.first_token.total - counters.queue_wait.total)


def _counted_wait(launch: Launch, watched: bool) -> _Wait | None:
    counters = launch.counters(watched=watched)
    if counters is None or counters.queue_wait is None:
        return None
    prefill_s = counters.prompt_seconds
    if prefill_s is None:
        prefill_s = _prefill_behind_first_token(launch, watched)
    served_s = None if prefill_s is None or counters.decode_seconds is None else prefill_s + counters.decode_seconds
    wait = _Wait("histogram", counters.queue_wait.total, served_s)
    # These engines time the first token from the request's arrival.
    felt_s = _mean(counters.first_token)
    waited_s = _mean(counters.queue_wait)
    if felt_s is None or waited_s is None:
        return wait
    requests = counters.queue_wait.counts[-1]
    return wait._replace(requests=requests, felt_ttft_s=felt_s, server_ttft_s=max(0.0, felt_s - waited_s))


def _metered_busy_s(launch: Launch, meters: Iterable[QueueMeter]) -> float | None:
    """Returns the running count over time, or None where more work may lie between the counts than they show."""
    reader = launch.readers.interval_log
    busy_s = sum(meter.served_s for meter in meters) + reader.hidden_busy_s
    return busy_s if reader.unseen_work_s <= busy_s else None


def _metered_wait(launch: Launch) -> _Wait | None:
    polled = launch.polled_queue
    # The two never cover the same time.
    meters: list[QueueMeter] = [meter for meter in (polled, launch.logged_queue) if meter.watched_s]
    if not meters:
        return None
    wait = _Wait(
        "polls" if polled.watched_s else "log",
        sum(meter.waited_s for meter in meters),
        _metered_busy_s(launch, meters),
        sum(meter.watched_s for meter in meters),
    )
    if not polled.requests:
        return wait
    # Requests that are still in the server have done some of the waiting.
    present = polled.last.running + polled.last.queued if polled.last else 0
    own_s = polled.prefill_s / polled.requests
    held_s = polled.held_s / polled.requests
    felt_s = own_s + held_s + polled.waited_s / (polled.requests + present)
    return wait._replace(requests=polled.requests, felt_ttft_s=felt_s, server_ttft_s=own_s, held_ttft_s=held_s)


def _with_waits(account: TimeAccount, waits: Sequence[_Wait]) -> TimeAccount:
    if not waits:
        return account
    queued_s = sum(wait.seconds for wait in waits)
    in_server_s = queued_s + sum(wait.served_s or 0.0 for wait in waits)
    has_share = in_server_s > 0 and all(wait.served_s is not None for wait in waits)
    account = account._replace(
        queued_s=queued_s,
        queue_source=next((wait.source for wait in waits if wait.source != "histogram"), "histogram"),
        queue_watched_s=_known_sum(wait.watched_s for wait in waits),
        queued_share=queued_s / in_server_s if has_share else None,
    )
    if requests := sum(wait.requests for wait in waits):
        account = account._replace(
            felt_ttft_s=sum(wait.felt_ttft_s * wait.requests for wait in waits) / requests,
            server_ttft_s=sum(wait.server_ttft_s * wait.requests for wait in waits) / requests,
            held_ttft_s=sum((wait.held_ttft_s or 0.0) * wait.requests for wait in waits) / requests or None,
        )
    return account


def _with_held_first_tokens(account: TimeAccount, logs: Sequence[LogTotals]) -> TimeAccount:
    """Gives the felt TTFT where the queue is unknown, if loads and cache saves added to it. It is a lower bound."""
    held_s = sum(log.held_seconds for log in logs)
    requests = sum(log.completed - log.uncounted for log in logs)
    if account.queued_s is not None or not requests or account.is_trifle(held_s):
        return account
    own_s = sum(log.prompt_seconds for log in logs)
    return account._replace(
        felt_ttft_s=(own_s + held_s) / requests, server_ttft_s=own_s / requests, held_ttft_s=held_s / requests
    )


class Holdups(NamedTuple):
    """The seconds that a launch's clients waited for other work than their own. None is unknown."""

    load_s: float | None
    cache_save_s: float | None
    stalled_s: float | None


def _log_times_requests(launch: Launch) -> bool:
    log = launch.log_totals
    return log.completed > log.uncounted and not launch.readers.log_was_dropped


def holdups_of(launch: Launch) -> Holdups:
    is_timed = _log_times_requests(launch)
    saves = launch.cache_saves
    stalls = launch.speed.stalls
    # A log that tells of no save may only be hiding them.
    knows_saves = saves.count or (is_timed and launch.has_no_prompt_cache)
    knows_stalls = is_timed and stalls.is_known and not launch.is_mixed
    return Holdups(launch.load_s, saves.seconds if knows_saves else None, stalls.seconds if knows_stalls else None)


def with_holdups(account: TimeAccount, holdups: Sequence[Holdups]) -> TimeAccount:
    return account._replace(
        load_s=_known_sum(one.load_s for one in holdups),
        cache_save_s=_known_sum(one.cache_save_s for one in holdups),
        stalled_s=None if account.decode_s is None else _known_sum(one.stalled_s for one in holdups),
    )


def _busy_time(launches: Sequence[Launch], totals: Totals, repeated_s: float | None, watched: bool) -> TimeAccount:
    account = TimeAccount(decode_s=totals.decode_seconds, period=totals.period, is_lower_bound=totals.is_lower_bound)
    prefill_s = totals.prompt_seconds
    if prefill_s is None:
        prefill_s = _known_sum(_prefill_behind_first_token(launch, watched) for launch in launches)
        account = account._replace(is_estimate=prefill_s is not None)
    account = account._replace(prefill_s=prefill_s)
    if prefill_s is not None and repeated_s is not None:
        account = account._replace(prefill_new_s=max(0.0, prefill_s - repeated_s), prefill_repeated_s=repeated_s)
    if prefill_s is not None and totals.decode_seconds is not None:
        return account._replace(busy_s=prefill_s + totals.decode_seconds)
    if totals.source == "log":
        # A log of intervals tells how many requests ran, and not what they did.
        each_s = [_metered_busy_s(one, [one.logged_queue]) for one in launches if one.logged_queue.watched_s]
        busy_s = None if None in each_s else _known_sum(each_s)
        return account._replace(busy_s=busy_s, is_estimate=busy_s is not None)
    return account


def time_account(
    launches: Sequence[Launch], totals: Totals, repeated_s: float | None, *, watched: bool = False
) -> TimeAccount:
    """Returns the account of several launches together.

    `totals` are those of `launches`, with the same `watched`. `repeated_s` is known only from a log of requests.
    """
    waits = [wait for launch in launches if (wait := _counted_wait(launch, watched) or _metered_wait(launch))]
    account = _with_waits(_busy_time(launches, totals, repeated_s, watched), waits)
    account = _with_held_first_tokens(account, [one.log_totals for one in launches if _log_times_requests(one)])
    account = with_holdups(account, [holdups_of(launch) for launch in launches])
    return account._replace(cache_save_is_estimate=any(launch.cache_saves.is_estimate for launch in launches))


def account_of(server: Server, launch: Launch, *, watched: bool = False) -> TimeAccount:
    """Returns the account of a launch's whole life or, with `watched`, of the period that its report covers."""
    totals = launch.totals(watched=watched)
    repeated_s = launch.log_totals.missed_seconds if server.lists_requests and totals.source == "log" else None
    return time_account([launch], totals, repeated_s, watched=watched)
