"""Which rates the screen shows, and what they describe."""

from itertools import islice
from typing import Literal

from llmtop.figures.ceiling import StreamDepth, loads_of
from llmtop.figures.pool import Pool
from llmtop.figures.rates import Rates, last_finished_rates, launch_prefill, launch_rates, recent_rates
from llmtop.figures.time_account import is_trifle
from llmtop.model.launches.launch import Launch
from llmtop.model.server import Server
from llmtop.snapshot.prefill import batch_seconds

# The log reports progress every 3 s. A rate older than this is no longer the present.
FRESH_S = 4.5
_TOTAL_WINDOW_S = 3
_RECENT_PROMPTS = 8


def is_unloaded(server: Server) -> bool:
    http = server.sources.get("http")
    return server.is_live and (server.residents == () or (http is not None and http.state == "absent"))


def last_finished(server: Server, launch: Launch) -> Rates | None:
    """Returns the rates of the launch's last request. The server's last request may be an earlier launch's."""
    if is_unloaded(server):
        return None
    has_finished_one = launch.log_totals.decode_seconds or launch.intervals.paces
    return last_finished_rates(server.timeline) if has_finished_one or launch.number == 0 else None


def decoding_streams(server: Server) -> int:
    running = server.ledger.running.values()
    if not running or not server.lists_requests:
        return server.running or 0
    all_known = all(request.in_slots or request.seen_tokens or request.prefill_progress for request in running)
    if not all_known and batch_seconds(server) is None:
        # A log alone says nothing for the first seconds of a request, which may well be decoding.
        return len(running)
    return sum(1 for request in running if request.seen_tokens)


def rate_over_streams(rates: Rates | None, streams: int) -> float | None:
    if rates is None:
        return None
    return rates.total if streams > 1 or rates.per_stream is None else rates.per_stream


def shown_rates(server: Server, launch: Launch) -> tuple[Literal["now", "last request", "whole log"], Rates | None]:
    timeline = server.timeline
    if not server.is_live and (whole := launch_rates(launch)):
        return "whole log", whole
    if is_unloaded(server):
        return "last request", None
    latest = timeline.recent.latest
    rates = recent_rates(timeline.recent)
    fresh = latest and (server.now or 0.0) - latest.end <= max(FRESH_S, 1.5 * min(10.0, latest.end - latest.start))
    if not (decoding_streams(server) and fresh and rates):
        return "last request", last_finished(server, launch)
    if decoding_streams(server) > 1 and (until := timeline.known_until) is not None:
        # Paces miss the streams that began or ended between two polls, and the timeline has them all.
        total = timeline.tokens.columns(int(until) - _TOTAL_WINDOW_S, int(until), 1, until)[0]
        rates = rates._replace(total=total or rates.total)
    return "now", rates


def shown_loads(server: Server, launch: Launch, basis: str) -> list[StreamDepth]:
    """The depths and streams behind the rates that are shown."""
    if basis == "now":
        decoding = [request for request in server.ledger.running.values() if request.seen_tokens]
        return [StreamDepth(request.fill, len(decoding)) for request in decoding if request.fill]
    done = (request for request in reversed(server.requests) if request.launch == launch.number and request.pace)
    return loads_of(done if basis == "whole log" else islice(done, 1))


def prefill_speed(server: Server, launch: Launch, basis: str = "now") -> tuple[float | None, float | None]:
    """The rate and the time to the first token: the latest or, for a whole log, the means."""
    whole_tps, mean_ttft_s = launch_prefill(launch)
    if basis == "whole log" and whole_tps:
        return whole_tps, mean_ttft_s
    own = (request for request in reversed(server.requests) if request.launch == launch.number)
    recent = Pool([request for request in islice(own, _RECENT_PROMPTS) if request.processed and request.prompt_seconds])
    live = next((request.prefill_rate for request in server.ledger.running.values() if not request.seen_tokens), None)
    if recent.prefill:
        return live or recent.prefill.value, recent.requests[0].prompt_seconds
    counters = launch.counters()
    has_timed_one = counters and counters.first_token and counters.first_token.counts[-1] > 0
    ttft_s = server.latest_first_token_s if has_timed_one else None
    return live or whole_tps, ttft_s


def _held_s(server: Server, launch: Launch, basis: str) -> float:
    """Returns the wait for a load and the prompt cache before the TTFT that is shown, unless that is a trifle."""
    log = launch.log_totals
    if basis == "whole log":
        return 0.0 if is_trifle(log.held_seconds, log.busy_seconds) else log.held_seconds / log.completed
    own = (request for request in reversed(server.requests) if request.launch == launch.number)
    last = next((request for request in islice(own, _RECENT_PROMPTS) if request.prompt_seconds), None)
    return 0.0 if last is None or is_trifle(last.held_s, last.prompt_seconds) else last.held_s


def felt_ttft(server: Server, launch: Launch, basis: str, ttft_s: float | None) -> tuple[float | None, float | None]:
    """Returns the TTFT with the wait and without, while requests queue or wait for a load or the prompt cache.

    A log leaves the wait out, and an engine's histogram has it in.
    """
    buildup = server.queue.current_buildup(launch, server.now)
    if ttft_s is None:
        return None, None
    if not server.lists_requests:
        wait_s = server.latest_queue_wait_s if buildup else None
        return (ttft_s, ttft_s - wait_s) if wait_s and wait_s < ttft_s else (None, None)
    wait_s = _held_s(server, launch, basis) + ((buildup.mean_wait_s if buildup else None) or 0.0)
    return (ttft_s + wait_s, ttft_s) if wait_s else (None, None)
