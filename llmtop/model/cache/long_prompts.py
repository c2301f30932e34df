"""Long prompts that the server had not seen, such as an agent's instructions and tools."""

from dataclasses import dataclass

from llmtop.model.requests.request import Request

# People take a silence this long for a hang. A shorter prompt that takes as long is the server's slowness.
_LONG_S = 20.0
_LONG_TOKENS = 2000


def is_long_and_new(request: Request, seconds: float) -> bool:
    """Whether a prompt that has been read for `seconds` is long, and mostly unknown to the server."""
    if seconds < _LONG_S:
        return False
    size = request.prompt_tokens or request.expected_prompt or 0
    known = max(request.cached or 0, request.shared or 0, (request.similarity or 0.0) * size)
    return size - known >= max(_LONG_TOKENS, size / 2)


def unfinished_prefill_s(request: Request, now: float | None) -> float:
    """Returns how long a request has been reading its prompt, or 0 unless it was seen to be part of the way through."""
    is_under_way = request.prefill_progress is not None and request.prefill_progress < 1
    if not is_under_way or request.seen_tokens or request.prompt_seconds is not None:
        return 0.0
    if now is not None and request.started is not None:
        return now - request.started
    return (request.processed or 0) / request.prefill_rate if request.prefill_rate else 0.0


@dataclass(slots=True)
class LongPrompts:
    """Those of one launch."""

    # These three are of the completed requests.
    count: int = 0
    seconds: float = 0.0
    longest: Request | None = None
    # The last one whose client left before its first token.
    abandoned: Request | None = None
    # The number of the last request of either kind.
    latest: int | None = None

    def add_opening(self, request: Request) -> None:
        """Takes a completed request that continues no earlier one."""
        seconds = request.prompt_seconds or 0.0
        if not is_long_and_new(request, seconds):
            return
        self.count += 1
        self.seconds += seconds - request.missed_seconds
        self.latest = request.number
        if self.longest is None or seconds > (self.longest.prompt_seconds or 0.0):
            self.longest = request

    def add_cancelled(self, request: Request) -> None:
        if is_long_and_new(request, unfinished_prefill_s(request, request.ended)):
            self.abandoned = request
            self.latest = request.number
