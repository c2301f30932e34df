"""Decoding that stood still for other requests' prompts.

llama.cpp puts prompts and the streams' next tokens in one batch, so a stream gets one step for each batch of a prompt.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from llmtop.model.requests.request import Request, prefill_span
from llmtop.model.speed.decode_pace import time_in

# A reply is starved when this much of its time stood still, for long enough to see, at a pace that a reader outruns.
_STARVED_SHARE = 0.75
_STARVED_S = 2.0
_STARVED_S_A_TOKEN = 0.1
# A benchmark asks for replies of one length, or draws them from a range narrower than this factor.
_UNLIKE_LENGTHS = 1.75


class Stall(NamedTuple):
    seconds: float
    # The most that it can be: a request that left without timings may have read its prompt all along.
    most_s: float


def stall_of(request: Request, neighbours: Sequence[Request]) -> Stall:
    """Returns how long a completed request's decoding waited for the prompts of those that ran beside it."""
    start = request.decode_started
    end = request.ended
    if start is None or end is None:
        return Stall(0.0, 0.0)
    neighbours = [one for one in neighbours if (one.decode_started or one.ended or 0.0) > start]
    if not neighbours:
        return Stall(0.0, 0.0)
    most_s = time_in(((one.started or 0.0, one.decode_started or one.ended or 0.0) for one in neighbours), start, end)
    spans = (prefill_span(one, one.ended) for one in neighbours)
    known = [span for span in spans if span and span[0] < end and span[1] > start]
    overlap_s = min(most_s, time_in(known, start, end))
    # The stream took a step with each prompt, and that is most of a short prompt's time.
    own_s = (end - start - overlap_s) * min(1.0, len(known) / (request.steps or request.generated or 1))
    return Stall(max(0.0, overlap_s - own_s), most_s)


@dataclass(slots=True)
class Stalls:
    """One launch's stalls, summed over its completed requests."""

    seconds: float = 0.0
    # Requests that ran beside others, with the times to judge them by and without.
    timed: int = 0
    untimed: int = 0
    starved: int = 0
    # The tokens of the shortest and of the longest starved reply.
    starved_lengths: tuple[int, int] | None = None
    slowest_starved: Request | None = None
    # When the last request with a stall ended.
    latest_at: float = 0.0

    @property
    def is_known(self) -> bool:
        return bool(self.timed) or not self.untimed

    @property
    def starved_lengths_differ(self) -> bool:
        return self.starved_lengths is not None and self.starved_lengths[1] >= _UNLIKE_LENGTHS * self.starved_lengths[0]

    def add(self, request: Request, seconds: float) -> None:
        self.timed += 1
        if not seconds:
            return
        self.seconds += seconds
        self.latest_at = max(self.latest_at, request.ended or 0.0)
        tokens = request.generated or 0
        if seconds < max(_STARVED_S, _STARVED_SHARE * (request.decode_seconds or 0.0), _STARVED_S_A_TOKEN * tokens):
            return
        self.starved += 1
        slowest = self.slowest_starved or request
        shortest, longest = self.starved_lengths or (tokens, tokens)
        self.starved_lengths = min(shortest, tokens), max(longest, tokens)
        self.slowest_starved = min(slowest, request, key=lambda one: one.decode_tps or 0.0)
