"""What each line about a request adds to it."""

import math
from collections.abc import Callable
from typing import Any

from llmtop.model.requests.request import Request
from llmtop_parsers import events as ev

# A mean length is printed to two decimals.
_LENGTH_ROUNDING = 0.0051


def _prompt_size(request: Request, event: ev.PromptSize) -> None:
    if event.truncated:
        request.overflowed = True
        request.oversize = request.prompt_size
    request.prompt_size = event.tokens


def _prompt_shared(request: Request, event: ev.PromptShared) -> None:
    request.shared = event.tokens


def _prompt_position(request: Request, event: ev.PromptPosition) -> None:
    # In a log that starts in mid-prefill, the first position seen is not the request's first.
    if request.cached is None and request.prefill_progress is None and request.prompt_size is not None:
        request.cached = event.tokens


def _prefill_progress(request: Request, event: ev.PrefillProgress) -> None:
    request.prefill_progress = event.progress
    request.prefill_rate = event.rate or request.prefill_rate
    if event.tokens is not None:
        request.processed = event.tokens


def _prompt_timing(request: Request, event: ev.PromptTiming) -> None:
    request.processed = event.tokens
    request.prompt_seconds = event.seconds


def _decode_timing(request: Request, event: ev.DecodeTiming) -> None:
    request.generated = event.tokens
    request.decode_seconds = event.seconds
    request.decode_tps = event.rate


def _acceptance(request: Request, event: ev.Acceptance) -> None:
    if event.accepted <= event.drafted:
        request.accepted = event.accepted
        request.drafted = event.drafted
        request.by_position = event.by_position
        request.least_drafts = _least_drafts(event)


def _least_drafts(event: ev.Acceptance) -> int | None:
    """Returns the fewest drafts that fit the printed mean length, so that its rounding never adds a step."""
    if event.mean_length is None or event.mean_length < 1:
        return None
    return math.ceil(event.accepted / (event.mean_length - 1 + _LENGTH_ROUNDING))


def _position_rates(request: Request, event: ev.PositionRates) -> None:
    request.by_position = event.by_position


def _released(request: Request, event: ev.Released) -> None:
    request.context = event.tokens
    request.truncated = event.truncated


def _cache_event(request: Request, event: ev.CacheEvent) -> None:
    if event.action == "reprocess":
        request.reprocessed = True
        request.cached = 0


# Lines that a long request prints without end.
REPEATING = (ev.DecodeProgress, ev.PrefillProgress, ev.PromptPosition, ev.CacheEvent)
READERS: dict[type, Callable[[Request, Any], None]] = {
    ev.PromptSize: _prompt_size,
    ev.PromptShared: _prompt_shared,
    ev.PromptPosition: _prompt_position,
    ev.PrefillProgress: _prefill_progress,
    ev.PromptTiming: _prompt_timing,
    ev.DecodeTiming: _decode_timing,
    ev.Acceptance: _acceptance,
    ev.PositionRates: _position_rates,
    ev.Released: _released,
    ev.CacheEvent: _cache_event,
}
