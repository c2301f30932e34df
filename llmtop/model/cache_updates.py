"""Gives each update of the prompt cache to its launch, and to the request that waited for it."""

from llmtop.model.requests.request import Request
from llmtop.model.server import Server
from llmtop_parsers import events as ev

# Newer builds time an update only at -lv 4. It lies between a slot's choice and its start, which are otherwise a
# millisecond apart. A shorter gap than this may come from coarse stamps, or from when we read the lines.
_LEAST_INFERRED_S = 2.0


def slot_chosen(server: Server, event: ev.SlotChosen, text: str) -> None:
    server.ledger.choose(event, text)
    server.ledger.chosen_at = server.time


def cache_updated(server: Server, event: ev.CacheUpdated, text: str) -> None:
    _count(server, event.seconds, is_estimate=False)


def request_starts(server: Server, request: Request | None) -> None:
    ledger = server.ledger
    if ledger.chosen_at is not None and server.time is not None and server.time - ledger.chosen_at >= _LEAST_INFERRED_S:
        launch = server.launches.of_log
        logs_updates = launch.cache_saves.count and not launch.cache_saves.is_estimate
        if not (logs_updates or ledger.cache_save_s is not None or launch.has_no_prompt_cache or launch.is_mixed):
            _count(server, server.time - ledger.chosen_at, is_estimate=True)
    if request:
        request.cache_save_s = ledger.cache_save_s
    ledger.chosen_at = None
    ledger.cache_save_s = None


def _count(server: Server, seconds: float, *, is_estimate: bool) -> None:
    launch = server.launches.of_log
    launch.cache_saves.add(seconds, launch.log_totals.requests, is_estimate=is_estimate)
    server.ledger.cache_save_s = seconds
    server.active_at = server.now
