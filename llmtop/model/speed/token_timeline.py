"""Puts generated tokens on the time axis, each once, whichever source reports them first."""

from collections.abc import Iterable

from llmtop.model.requests.request import Request
from llmtop.model.series import Series
from llmtop.model.speed.decode_pace import Pace, RecentPaces
from llmtop_compat import keep_old_names
from llmtop_parsers.events import DecodeProgress


class TokenTimeline:
    """A server's tokens and acceptance over time. Without `draw`, it keeps the live rates but no history."""

    def __init__(self, *, draw: bool) -> None:
        self.tokens = Series()
        self.acceptance = Series()
        self.estimated_acceptance = Series()
        self.recent = RecentPaces()
        # Every token generated before this moment has been reported.
        self.known_until: float | None = None
        # The pace of the request that ended last.
        self.finished: Pace | None = None
        self.draws = draw
        self._watching = False

    def deposit(self, start: float, end: float, tokens: float) -> None:
        if self.draws and tokens > 0:
            self.tokens.add(start, end, tokens, 0.0)

    def advance(self, request: Request, time: float, tokens: int, began: float | None = None) -> None:
        """Draws a request's new tokens, now that it had `tokens` by `time`. `began` is its decode's start, if known."""
        known = [moment for moment in (request.seen_at, began, request.started) if moment is not None]
        if known:
            if tokens and not request.seen_tokens:
                request.first_token_at = max(known)
            self.deposit(max(known), time, tokens - request.seen_tokens)
        else:
            request.unplaced_tokens += tokens
        request.seen_tokens = max(tokens, request.seen_tokens)
        request.seen_at = time

    def add_pace(self, pace: Pace) -> None:
        self.recent.add(pace)
        if self.draws and pace.drafted:
            series = self.estimated_acceptance if pace.estimated else self.acceptance
            series.add(pace.start, pace.end, pace.accepted or 0.0, pace.drafted)

    def add_finished(self, pace: Pace, *, already_paced: bool) -> None:
        self.finished = pace
        if not already_paced:
            self.add_pace(pace)
        elif self.draws and pace.drafted:
            self.acceptance.add(pace.start, pace.end, pace.accepted or 0.0, pace.drafted)

    def log_progress(self, request: Request, time: float | None, event: DecodeProgress) -> None:
        if request.in_slots:
            return
        if time is None or not event.mean_rate:
            request.seen_tokens = event.tokens
            request.live_tps = event.mean_rate or None
            return
        # The printed rate is the mean since the request began, so the rate now is a difference.
        began = time - event.tokens / event.mean_rate
        start = request.seen_at if request.seen_tokens and request.seen_at is not None else began
        tokens = event.tokens - (request.seen_tokens if start != began else 0)
        if time > start and tokens >= 0:
            request.live_tps = tokens / (time - start)
            request.paced = True
            self.add_pace(Pace(start, time, tokens, time - start))
        self.advance(request, time, event.tokens, began)

    def finish(self, request: Request) -> None:
        pace = request.pace
        self.finished = pace or self.finished
        if request.ended is None or request.generated is None or not self.draws:
            return
        self.advance(request, request.ended, request.generated, request.decode_started)
        self.deposit(request.decode_started or request.ended, request.ended, request.unplaced_tokens)
        if pace:
            self.add_finished(pace, already_paced=request.paced)

    def watch(self, time: float, running: Iterable[Request]) -> None:
        """Marks the timeline as known up to `time`, but for what running requests have yet to say."""
        if not self.draws:
            return
        for request in running:
            reported = request.started if request.seen_at is None else request.seen_at
            if reported is not None and reported < time:
                time = reported
        if self.known_until is None or time > self.known_until:
            if self._watching and self.known_until is not None:
                self.tokens.add(self.known_until, time, 0.0, time - self.known_until)
            self.known_until = time
        self._watching = True

    def lose_sight(self) -> None:
        """Leaves a gap until the next `watch`, so that time not seen is not drawn as zero."""
        self._watching = False
        self.recent.clear()


keep_old_names(__name__)
