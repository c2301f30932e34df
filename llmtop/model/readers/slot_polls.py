"""Merges /slots and /metrics into the requests and the token timeline, beside a log or without one."""

from dataclasses import dataclass

from llmtop.model.readers.counter_reader import CounterReader
from llmtop.model.requests.ledger import Ledger
from llmtop.model.requests.request import Request
from llmtop.model.requests.totals import Totals
from llmtop.model.speed.baselines import SpeedHistory
from llmtop.model.speed.decode_intervals import DecodeIntervals
from llmtop.model.speed.decode_pace import Pace, counted_steps
from llmtop.model.speed.drafting import Drafting
from llmtop.model.speed.token_timeline import TokenTimeline
from llmtop_parsers.events import Counters, Facts, Slots, SlotState

# The log runs a little behind the polls. Past this, it is not going to tell us.
_LOG_LAG_S = 1.5
_LOG_SILENT_S = 5.0
# /metrics prints six digits. A difference needs this many units of the last one to be of use.
_PRINTED_DIGITS = 6
_MIN_UNITS = 20


@dataclass(slots=True)
class _Sighting:
    task: int
    since: float
    # A count that may be left over from the slot's last task.
    doubted: int | None
    generated: int = 0
    # Its decoding from the first poll that showed any to the latest.
    pace: Pace | None = None


def _tokens_made(state: SlotState) -> int:
    """An idle slot still shows the count of its last request."""
    return (state.generated or 0) if state.decoding or not state.busy else 0


def _tokens_since(last: SlotState | None, state: SlotState) -> int:
    if last is None:
        return 0
    return max(0, _tokens_made(state) - (_tokens_made(last) if last.task == state.task else 0))


class SlotPolls(CounterReader):
    def __init__(
        self, ledger: Ledger, flow: TokenTimeline, drafting: Drafting, speed: SpeedHistory, stretches: DecodeIntervals
    ) -> None:
        super().__init__()
        # The number of the launch that it reads.
        self.launch = 0
        self._ledger = ledger
        self._timeline = flow
        self._drafting = drafting
        self._speed = speed
        self._intervals = stretches
        # The tokens that the polls have seen made, while there was neither a log nor counters.
        self._polled_tokens = 0
        self.lose_sight()

    def running(self, now: float) -> int | None:
        return len(self._ledger.running) if self.is_fresh(self._slots_seen_at, now) else super().running(now)

    def counted(self, *, watched: bool = False) -> Totals | None:
        counted = super().counted(watched=watched)
        if counted or not self._polled_tokens:
            return counted
        return Totals("slots", generated_tokens_estimate=self._polled_tokens, is_lower_bound=True, period="watched")

    def lose_sight(self) -> None:
        self.read_at = None
        self._slots_seen_at: float | None = None
        self._is_idle = False
        # The time of the reading before the last, if nothing ran then.
        self._idle_at: float | None = None
        self.lose_slots()

    def _start_from_zero(self, since: float, drawn_by_log: float | None) -> None:
        self.read_at = since
        self._is_idle = True
        if drawn_by_log is not None:
            self._timeline.watch(since, ())

    def _draw(self, time: float, change: Counters, counters: Counters, drawn_by_log: float | None) -> None:
        self.read_counters(time, change, counters.passes, has_log=drawn_by_log is None)

    def lose_slots(self) -> None:
        self._slots_at: float | None = None
        self._last_states: dict[int, SlotState] = {}
        self._sightings: dict[int, _Sighting] = {}
        self._missing_since: dict[Request, float] = {}
        # This round's change in the counters, and whether the last round had one.
        self._change: Counters | None = None
        self._paired = False
        self._pass_unit = 1
        # Tokens of ended requests that are drawn already, and that the counter has yet to show.
        self._credit = 0.0
        self._old_credit = 0.0

    def read_counters(self, time: float, change: Counters, passes: float | None, *, has_log: bool) -> None:
        since = self.read_at
        self.read_at = time
        self._idle_at = since if self._is_idle else None
        self._is_idle = change.running == 0
        slots_answer = self._slots_at is not None and self._change is None
        if not slots_answer:
            self.lose_slots()
        self._change = change if since is not None else Counters(deepest=change.deepest)
        self._pass_unit = 10 ** max(0, len(str(int(passes or 0))) - _PRINTED_DIGITS)
        if has_log:
            return
        if since is not None and change.generated and change.decode_seconds:
            self._read_finished(time, change, slots_answer)
        if not slots_answer and (since is None or change.generated or not change.running):
            self._timeline.watch(time, ())

    def _read_finished(self, time: float, change: Counters, slots_answer: bool) -> None:
        """Makes a sample of the requests that just ended. The counters move only then, by all that those did."""
        tokens = change.generated or 0.0
        seconds = change.decode_seconds or 0.0
        steps = None if change.accepted is None else counted_steps(tokens, change.accepted, change.drafts)
        start = time - seconds
        if not slots_answer and self._timeline.known_until is not None:
            start = max(start, min(self._timeline.known_until, time - 1))
            self._timeline.deposit(start, time, tokens)
        pace = Pace(start, time, tokens, seconds, steps, change.drafted, change.accepted)
        latest = self._timeline.recent.latest
        paced = slots_answer and latest is not None and latest.end > start
        self._timeline.add_finished(pace, already_paced=paced)
        self._intervals.add(pace._replace(start=time - seconds))
        self._speed.add_finished(pace, slot=None)

    def read_slots(self, time: float, asked: float, slots: Slots, facts: Facts, *, has_log: bool) -> None:
        since = self._slots_at
        change = self._change
        busy_before = sum(request.in_slots for request in self._ledger.running.values())
        is_only_source = not has_log and self.history.latest is None
        if is_only_source:
            self._polled_tokens += sum(_tokens_since(self._last_states.get(one.slot), one) for one in slots.slots)
            self._last_states = {one.slot: one for one in slots.slots}
        continuing: list[tuple[Request, int]] = []
        for state in slots.slots:
            self._close_if_gone(time, asked, state)
            if request := self._request_in(time, state, has_log):
                tokens = self._follow(time, since, request, state)
                if tokens is not None:
                    continuing.append((request, tokens))
        if continuing and since is not None and time > since:
            steady = len(continuing) == busy_before == sum(state.busy for state in slots.slots)
            passes = change.passes if change and self._paired and slots.steps_cover_drafts else None
            undisturbed = steady and not (change and change.prompt_processed)
            pace = self._pace(since, time, continuing, passes, undisturbed, facts)
            self._timeline.add_pace(pace)
            self._speed.add_live(pace)
            if is_only_source:
                self._intervals.add(pace._replace(estimated=True, peak_streams=len(continuing)))
        if not has_log and since is not None and change and change.generated is not None:
            self._deposit_tails(since, time, change.generated)
        self._slots_at = time
        self._slots_seen_at = time
        self._change = None
        self._paired = change is not None
        self._timeline.watch(time, self._ledger.running.values())

    def _close_if_gone(self, time: float, asked: float, state: SlotState) -> None:
        request = self._ledger.running.get(state.slot)
        if request is None or request is self._ledger.closing:
            return
        if state.busy and self._is_shown(request, state):
            self._missing_since.pop(request, None)
        elif not request.in_log:
            if state.task == request.task and state.generated and request.seen_tokens:
                self._timeline.advance(request, time, state.generated)
            self._credit += request.seen_tokens
            self._give_mean_rate(request, self._sightings.get(state.slot))
            self._ledger.settle(request, time, for_good=False)
        elif (request.started or 0.0) < asked and time - self._missing_since.setdefault(request, time) > _LOG_SILENT_S:
            self._ledger.settle(request, time, for_good=False)
        self._missing_since = {r: t for r, t in self._missing_since.items() if r.status == "running"}

    def _give_mean_rate(self, request: Request, sighting: _Sighting | None) -> None:
        """Gives a request that has ended the rate of all that was seen of it, in place of its last seconds'."""
        if sighting is None or sighting.task != request.task or sighting.pace is None:
            return
        request.live_tps = sighting.pace.tokens / sighting.pace.stream_seconds
        if self.history.latest is None:
            self._timeline.finished = sighting.pace

    def _is_shown(self, request: Request, state: SlotState) -> bool:
        """Whether a slot holds this request. Task numbers start again in each launch, and a log may lag by one."""
        return request.task == state.task and request.launch == self.launch

    def _request_in(self, time: float, state: SlotState, has_log: bool) -> Request | None:
        if not state.busy or state.task is None:
            return None
        sighting = self._sightings.get(state.slot)
        if sighting is None or sighting.task != state.task:
            # After a request that was cut off, older builds show its count all through the next prefill.
            before = self._ledger.last_in_slot.get(state.slot)
            doubtful = before and before.status != "completed" and (state.generated or 0) >= before.seen_tokens
            sighting = _Sighting(state.task, time, state.generated if doubtful else None)
            self._sightings[state.slot] = sighting
        request = self._ledger.running.get(state.slot)
        if request is not None:
            return request if self._is_shown(request, state) else None
        log_has_settled = self._ledger.launch == self.launch and self._ledger.is_settled(state.task)
        if log_has_settled or (has_log and time - sighting.since < _LOG_LAG_S):
            return None
        started = None if has_log else self._slots_at or self._idle_at
        return self._ledger.open(time, state.slot, state.task, started=started, launch=self.launch)

    def _follow(self, time: float, since: float | None, request: Request, state: SlotState) -> int | None:
        """Returns the tokens since the last poll, if the request was decoding at both."""
        sighting = self._sightings[state.slot]
        if request.prompt_seconds is None and state.processed is not None:
            request.processed = state.processed
            request.cached = state.cached if state.processed else request.cached
        if request.generated is not None:
            return None
        decoding = state.decoding and state.generated != sighting.doubted
        generated = (state.generated or 0) if decoding else 0
        earlier = sighting.generated if request.seen_at == since else 0
        sighting.generated = generated
        request.in_slots = True
        self._timeline.advance(request, time, generated)
        if not earlier or generated < earlier or since is None or time <= since:
            return None
        rate = (generated - earlier) / (time - since)
        request.live_tps = rate if request.live_tps is None else (request.live_tps + rate) / 2
        request.paced = True
        pace = Pace(since, time, generated - earlier, time - since, estimated=True)
        sighting.pace = sighting.pace.plus(pace) if sighting.pace else pace
        return generated - earlier

    def _pace(
        self,
        since: float,
        time: float,
        continuing: list[tuple[Request, int]],
        passes: float | None,
        undisturbed: bool,
        facts: Facts,
    ) -> Pace:
        tokens = sum(tokens for _, tokens in continuing)
        streams = len(continuing)
        pace = Pace(since, time, tokens, streams * (time - since), undisturbed=undisturbed)
        pace = pace._replace(depth=self._depth([request for request, _ in continuing]))
        if facts.speculative is False:
            pace = pace._replace(steps=tokens)
        elif passes and (self._pass_unit == 1 or passes >= _MIN_UNITS * self._pass_unit):
            # Every pass takes each decoding slot one step on, whatever else is in the batch.
            steps = passes * streams
            length = self._drafting.full_length(facts)
            if 0.5 <= tokens / steps <= 1.5 * ((facts.draft_length or length or tokens) + 1):
                drafted = steps * length if length else None
                pace = pace._replace(steps=steps, drafted=drafted, accepted=tokens - steps, estimated=True)
        return pace

    def _depth(self, requests: list[Request]) -> tuple[float, float] | None:
        """Returns the least and the most that these requests' mean depth can be.

        Some builds tell a prompt's size only at its end. The deepest context so far is then the bound.
        """
        deepest = self._change.deepest if self._change else None
        least = 0.0
        most = 0.0
        for request in requests:
            prompt = request.prompt_size
            if prompt is None and request.cached is not None and request.processed is not None:
                prompt = request.cached + request.processed
            if prompt is None and deepest is None:
                return None
            least += (prompt or 0) + request.seen_tokens
            most += (deepest or 0) if prompt is None else prompt + request.seen_tokens
        return least / len(requests), max(least, most) / len(requests)

    def _deposit_tails(self, since: float, time: float, finished: float) -> None:
        """Draws the tokens that /slots missed: ended requests' last ones, and those of requests too short to see."""
        # A cancelled request never reaches the counter, so credit lasts for one more round only.
        finished = max(0.0, finished - self._old_credit)
        self._timeline.deposit(since, time, finished - self._credit)
        self._old_credit = max(0.0, self._credit - finished)
        self._credit = 0.0
