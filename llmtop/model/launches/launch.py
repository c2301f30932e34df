"""One load of a model, with its build and its settings. Requests, baselines and totals belong to one."""

from collections import Counter
from typing import Final

from llmtop.model.cache.conversation_tracker import Conversations
from llmtop.model.cache.saves import CacheSaves
from llmtop.model.gpu.energy import Energy
from llmtop.model.gpu.holding import Holding
from llmtop.model.host.usage import HostUsage
from llmtop.model.launches.loaded_model import LoadedModel
from llmtop.model.launches.setup import Setup
from llmtop.model.launches.unwatched import Unwatched
from llmtop.model.memory.model_shape import ModelShape
from llmtop.model.memory.shape_from_header import shape_of
from llmtop.model.queue.meter import PolledQueue, QueueMeter
from llmtop.model.readers.counter_reader import CounterReader
from llmtop.model.readers.interval_log import IntervalLog
from llmtop.model.readers.ownership import Ownership, Readers
from llmtop.model.readers.request_log import RequestLog
from llmtop.model.readers.slot_polls import SlotPolls
from llmtop.model.readers.step_counters import StepCounters
from llmtop.model.requests.ledger import Ledger
from llmtop.model.requests.totals import LogTotals, Totals, raised_to, without_gaps
from llmtop.model.speed.baselines import SpeedHistory
from llmtop.model.speed.decode_intervals import DecodeIntervals
from llmtop.model.speed.decode_pace import SummedPaces
from llmtop.model.speed.drafting import Drafting, with_synthetic
from llmtop.model.speed.token_timeline import TokenTimeline
from llmtop.model.wall_clock import Moment, WallClock
from llmtop.records import Placement
from llmtop_parsers.events import CacheAction, CacheState, Counters, Facts

# /metrics prints six digits.
_COUNTER_ROUNDING = 1e-5
# With polls further apart than this, a server that was down may have come, served and gone between two.
_SHORTEST_LAUNCH_S = 3.0


class Launch:
    """One launch's model, readers and baselines, and what tells it from the next."""

    def __init__(
        self, number: int, ledger: Ledger, timeline: TokenTimeline, ownership: Ownership, clock: WallClock
    ) -> None:
        self.number = number
        # `began` is unknown for a launch that was there before us. `ran_at` is when it was first seen to serve.
        self.began: float | None = None
        self.ran_at: float | None = None
        # The same of its latest load, for a model that is loaded on demand.
        self.load_ran_at: float | None = None
        self.ended: float | None = None
        # The seconds that clients waited for its loads, summed over requests. None where unknown or none.
        self.load_s: float | None = None
        # The readers and the conversations hold the parts that are Final, so those are never replaced.
        self.loaded: Final = LoadedModel()
        self.drafting: Final = Drafting()
        self.speed: Final = SpeedHistory()
        self.intervals: Final = DecodeIntervals(ledger)
        # Of the requests that its log has timed, whether or not they are still kept.
        self.logged_paces = SummedPaces()
        # The most tokens that a completed request has held, and the most requests that ran at once.
        self.peak_tokens = 0
        self.peak_streams = 0
        self.energy = Energy()
        self.holding = Holding()
        self.host = HostUsage()
        self.polled_queue = PolledQueue()
        self.logged_queue = QueueMeter()
        self.cache_actions: Final[Counter[CacheAction]] = Counter()
        self.cache_state: CacheState | None = None
        self.cache_saves = CacheSaves()
        self.conversations = Conversations(self.loaded, self.cache_actions)
        parts = timeline, self.drafting, self.speed, self.intervals
        self.readers = Readers(RequestLog(ledger), SlotPolls(ledger, *parts), IntervalLog(*parts), StepCounters(*parts))
        self.readers.slot_polls.launch = number

        # What each source knows it by, and so how it can tell the next launch from this one.
        self.process: Placement | None = None
        self.boot = ""
        self.port: int | None = None
        self.model_by_route: dict[str, str] = {}
        self.slots_by_route: dict[str, tuple[int, int]] = {}
        self.log_saw_start = False
        self.log_saw_it_serve = False
        # Its log has other servers' lines among its own, so its requests may be theirs.
        self.is_mixed = False
        # The tries before the load that it is.
        self.failed_loads = 0

        # The process may have done work after the last reading of its counters.
        self.may_have_unread_work = False
        # The counters have shown tokens that the log should have told of by now.
        self.log_falls_short = False
        self.unwatched = Unwatched()
        self._first_start: Moment | None = None
        self._ownership = ownership
        self._clock = clock

    @property
    def routes(self) -> CounterReader:
        return self._ownership.route_reader(self.readers)

    @property
    def log_totals(self) -> LogTotals:
        return self.readers.request_log.totals

    @property
    def settings(self) -> dict[str, str]:
        return self.loaded.settings

    @property
    def facts(self) -> Facts:
        """Returns what the server said, filled in from the command line and the drafters' own lines."""
        facts = self.loaded.facts
        if self.is_mixed:
            return facts
        return facts._replace(
            draft_length=self._given_draft_length, drafter=self.drafter, shared_context=self.loaded.shares_context
        )

    @property
    def drafter(self) -> str | None:
        if self.is_mixed:
            return self.loaded.facts.drafter
        drafter = self.drafting.names or self.loaded.facts.drafter
        return with_synthetic(drafter) if self.loaded.has_synthetic_acceptance else drafter

    @property
    def _given_draft_length(self) -> int | None:
        from_command = self.process.draft_length if self.process and not self.is_mixed else None
        return self.loaded.facts.draft_length or from_command or None

    @property
    def shape(self) -> ModelShape | None:
        return shape_of(self.loaded, self.process.header if self.process else None)

    @property
    def draft_length(self) -> int | None:
        return self._draft_length_with(self.facts)

    def _draft_length_with(self, facts: Facts) -> int | None:
        return facts.draft_length or (None if self.is_mixed else self.drafting.full_length(facts))

    @property
    def draft_limit(self) -> int | None:
        """Returns the most tokens that a draft can have. An n-gram drafter has limits of its own, which we lack."""
        limit = self._given_draft_length or self.drafting.stated_length
        if not limit or "ngram" in (self.drafter or "") + self.settings.get("--spec-type", ""):
            return None
        return limit

    @property
    def has_no_prompt_cache(self) -> bool:
        return self.settings.get("--cache-ram") == "0"

    @property
    def log_lacks_buffers(self) -> bool:
        """Whether its log told of the load without listing the buffers, as newer builds do by default."""
        return self.log_saw_start and not self.loaded.memory()

    @property
    def has_work(self) -> bool:
        totals = self.totals(watched=True)
        tokens = totals.generated_tokens or totals.generated_tokens_estimate or totals.prompt_tokens_processed
        return bool(tokens or self.log_totals.requests or self.intervals.paces)

    @property
    def cache_hit_rate(self) -> float | None:
        counted = self.totals().cache_hit_rate
        return self.readers.interval_log.cache_hit_rate if counted is None else counted

    @property
    def started_at(self) -> Moment | None:
        if self._first_start:
            return self._first_start
        if self.process and self.process.started_at:
            return Moment(self.process.started_at)
        counters = self.routes.history.latest
        if counters and counters.process_started_at:
            return Moment(counters.process_started_at)
        return self.moment(self.began)

    def moment(self, time: float | None) -> Moment | None:
        if time is None:
            return None
        start = self.started_at if self.process and self.process.started_at else None
        if start and self.log_saw_start and self.began is not None:
            return self._clock.moment(time, start.seconds - self.began)
        return self._clock.moment(time)

    @property
    def setup(self) -> Setup:
        facts = self.facts
        draft_length = self._draft_length_with(facts)
        if draft_length != facts.draft_length:
            facts = facts._replace(draft_length=draft_length)
        given_flags = self.loaded.given_flags
        if given_flags is None and self.process and self.process.pids:
            # Its command line was read, and had none.
            given_flags = ()
        return Setup(facts, self.settings, given_flags, self.process is None or self.process.all_flags_read)

    def counters(self, *, watched: bool = False) -> Counters | None:
        history = self.routes.history
        return history.watched if watched and self.has_watched_period() else history.total

    def totals(self, *, watched: bool = False) -> Totals:
        """Returns the totals from the source that speaks for this launch.

        With `watched`, counters cover the same time as the rates: from their first reading on.
        """
        owner = self._ownership.of_totals(self.readers)
        totals = owner.counted(watched=watched and self.has_watched_period()) if owner else None
        if totals is None or (owner is not self.routes and self.is_mixed and self.readers.log_was_dropped):
            return Totals()
        if owner is self.routes:
            may_follow_unseen = self.routes.history.from_zero and self.routes.interval > _SHORTEST_LAUNCH_S
            is_out_of_date = self.unwatched.routes_were_left and self.routes.read_at is None
            totals.is_lower_bound |= self.may_have_unread_work or may_follow_unseen or is_out_of_date
            totals = self.readers.interval_log.access.fill_in(totals)
        elif self.readers.log_lost_lines or self.readers.log_was_dropped:
            totals.is_lower_bound = True
        elif self.unwatched.log_has_hole:
            totals = self._across_hole(totals)
        elif not self.readers.log_is_whole:
            totals.is_lower_bound = totals.is_lower_bound or self.log_falls_short or self.readers.log_is_behind
        return without_gaps(totals, self._ownership.gaps) if owner is self.readers.request_log else totals

    def _across_hole(self, logged: Totals) -> Totals:
        """Returns the totals of a log that lacks lines. They are exact only if the counters show that no work was."""
        counted = self.routes.counted()
        if counted and self.routes.read_at is not None and counted.generated_tokens == logged.generated_tokens:
            return logged
        logged.is_lower_bound = True
        return raised_to(logged, counted) if counted else logged

    def has_watched_period(self) -> bool:
        """Whether to report the time watched. Of a server that did nothing in it, its whole life is told."""
        if self.readers.log_was_dropped and not self.is_mixed and self.log_totals.requests:
            # The log had told of the time before we came.
            return False
        if self.unwatched.counts_whole_life:
            return False
        watched = self.routes.history.watched
        did_work = watched is not None and (watched.generated or watched.streamed or watched.prompt_processed)
        return bool(did_work) or self.ended is not None

    def tokens_missing_from_log(self) -> bool:
        history = self.routes.history
        if not self.log_totals.requests or self.log_totals.cancelled or not history.watched or not history.latest:
            return False
        rounding = _COUNTER_ROUNDING * (history.latest.generated or 0)
        return (history.watched.generated or 0) - rounding > self.log_totals.generated

    def note_serving(self, time: float | None) -> None:
        if self.ran_at is None:
            self.ran_at = time
        if self.load_ran_at is None:
            self.load_ran_at = time

    def mix(self) -> None:
        """Makes the model and settings unknown, since its log's requests may be any of several models'."""
        self.is_mixed = True
        if not self.model_by_route:
            engine = self.loaded.facts.engine
            self.loaded.clear()
            self.loaded.learn(Facts(engine))

    def take_process(self, process: Placement | None) -> None:
        self.process = process
        if process is None or process.settings:
            self.loaded.set_command(process.settings if process else ())

    def forget_failed_load(self) -> None:
        """Drops what the log said of a load that never finished, since the next try may be of another model."""
        self.failed_loads += 1
        self.loaded.clear()
        self.take_process(self.process)

    def resume(self, reload: "Launch") -> None:
        """Carries on in the process of `reload`, whose log has counted nothing yet."""
        self._first_start = self.started_at
        self.ended = None
        self.boot = reload.boot
        self.port = reload.port
        self.process = reload.process
        self.load_ran_at = reload.load_ran_at
        self.readers.log_is_whole = False
        self.routes.zero_at = reload.began
        self.routes.history.carry_on_from(reload.routes.history)
        self.load_again()

    def load_again(self) -> None:
        """Forgets the running counts that a log gives, which start again with each process."""
        self.readers.interval_log.restart()
        self.drafting.restart()
