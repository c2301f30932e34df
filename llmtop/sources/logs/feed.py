"""Parses a log's lines as they come, and sets them on the session's time axis."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterator
from functools import partial
from itertools import groupby
from operator import attrgetter

from llmtop.records import LogAxis, LogEntries, State
from llmtop.sources.hub import Hub
from llmtop.sources.logs.last_lines import LastLines
from llmtop.sources.logs.last_process import LastProcess
from llmtop.sources.logs.sharing import SHARED_LOG, SharingGuard, ends_shared
from llmtop_parsers import events as ev
from llmtop_parsers.log import LogParser
from llmtop_parsers.stream import Entry

Batches = AsyncGenerator[list[str], None]

# A line that reaches us later than this after its stamp means that the two clocks have parted.
_MAX_DELAY_S = 2.0


async def in_batches(held: list[list[str]]) -> Batches:
    for lines in held:
        yield lines


async def _of_last_process(batches: Callable[[], Batches]) -> Callable[[], Batches]:
    last_process = LastProcess()
    async for lines in batches():
        last_process.scan(lines)
        await asyncio.sleep(0)

    async def kept() -> Batches:
        number = 0
        async for lines in batches():
            yield last_process.keep(lines, number)
            number += len(lines)

    return kept


async def _parsed(parser: LogParser, batches: Batches) -> AsyncGenerator[list[Entry], None]:
    async for lines in batches:
        yield parser.feed(lines, more_follow=True)
        await asyncio.sleep(0)
    yield parser.feed([])


def _still_loaded(entries: list[Entry]) -> list[Entry]:
    """Leaves out what a server that has stopped, or an earlier load of a router's model, said of itself."""
    first_kept: dict[tuple[str, str], int] = {}
    for index, (_, service, child, _, event) in enumerate(entries):
        if isinstance(event, ev.ChildStarted):
            first_kept[service, child] = index
        elif isinstance(event, ev.ChildStopped) or (isinstance(event, ev.Lifecycle) and event.phase == "stopping"):
            first_kept[service, child] = index + 1
    return [entry for index, entry in enumerate(entries) if index >= first_kept.get((entry.service, entry.child), 0)]


def _starts_loading(entry: Entry) -> bool:
    return isinstance(entry.event, ev.Lifecycle) and entry.event.phase == "loading"


class LogFeed:
    """Turns one log's lines into records.

    Two options narrow what is passed on of its past. Without `past_requests`, it is only what the server said of
    itself. With `last_process_only`, the lines of earlier processes are left out.
    """

    def __init__(
        self, hub: Hub, group: str, child: str = "", *, past_requests: bool = True, last_process_only: bool = False
    ) -> None:
        self.hub = hub
        self.group = group
        self.sink = hub.emit
        self.caught_up = asyncio.Event()
        self.understood = False
        self.last_time: float | None = None
        # These two are for a caller that knows more of the log's server.
        self.last_lines = LastLines(writer=lambda: None, shows_work=self.shows_work)
        self.guard: SharingGuard | None = None
        self.is_refused = False
        self._child = child
        self._past_requests = past_requests
        self._last_process_only = last_process_only
        self._opened_at = hub.now()
        self._parser = LogParser()
        self._shift = 0.0
        self._shifts: dict[tuple[str, str], float] = {}
        self._latest: dict[tuple[str, str], float] = {}
        self._axis: str | None = None

    @property
    def state(self) -> State | None:
        return self.hub.state(self.group, "log", self._child)

    @property
    def counts_whole_past(self) -> bool:
        return self._past_requests and not self._last_process_only

    def shows_work(self) -> bool:
        return bool(self.hub.activity.of(self.group, self._child).tasks)

    def refuse(self) -> None:
        """Passes on nothing more, since the log is shared. A pipe must still be drained, so its reader goes on."""
        self.status("disabled", SHARED_LOG)
        self.is_refused = True

    def status(self, state: State, detail: str = "") -> None:
        if self.is_refused:
            return
        self.hub.status(self.group, "log", state, detail, self._child)
        if state != "loading":
            self.caught_up.set()
        if state in ("ok", "waiting"):
            self.hub.live.set()

    def note_lag(self, unread_since: float | None) -> None:
        self.hub.lags.note(self.group, unread_since, self.hub.now())

    async def read_history(self, batches: Callable[[], Batches], written_at: float) -> None:
        """Reads a past whose last line was written at `written_at`. Each call of `batches` starts it anew."""
        if self._last_process_only:
            batches = await _of_last_process(batches)
        await self.anchor(batches(), written_at)
        await self.read_past(batches())

    async def anchor(self, batches: Batches, written_at: float) -> None:
        """Reads the past once without keeping it, to learn the shift that puts its end at `written_at`."""
        parser = await self.look_through(batches)
        end = max(parser.clocks().values(), default=None)
        if end is not None and not (parser.zoned and end <= self.hub.now()):
            self._shift = round(min(written_at, self.hub.now()) - end, 6)

    async def look_through(self, batches: Batches) -> LogParser:
        """Parses the past without keeping it. With a guard, a log that ends as a shared one is refused."""
        parser = LogParser()
        is_shared = False
        async for entries in _parsed(parser, batches):
            is_shared = self.guard is not None and ends_shared(entries, was_shared=is_shared)
        if is_shared:
            self.refuse()
        return parser

    def anchor_long_ago(self, lines: list[str], seconds: float) -> None:
        """Dates `lines` to `seconds` ago, for a past whose length cannot be known before it is read."""
        parser = LogParser()
        parser.feed(lines)
        if not parser.zoned:
            self._shift = self.hub.now() - seconds - max(parser.clocks().values(), default=0.0)

    async def read_past(self, batches: Batches) -> None:
        about_the_server: list[Entry] = []
        async for entries in _parsed(self._parser, batches):
            self.understood = self.understood or any(not isinstance(e.event, ev.Unreadable) for e in entries)
            if self._past_requests:
                self._emit_past(entries)
            else:
                about_the_server += [entry for entry in entries if type(entry.event) in ev.ABOUT_THE_SERVER]
        self._emit_past(_still_loaded(about_the_server))

    def _emit_past(self, entries: list[Entry]) -> None:
        if self._shift:
            entries = [e if e.time is None else Entry(round(e.time + self._shift, 6), *e[1:]) for e in entries]
        self._emit(entries, self._opened_at)

    def read_live(self, lines: list[str], arrived: float | None = None, *, more_follow: bool = False) -> None:
        entries = self._parser.feed(lines, more_follow=more_follow)
        now = arrived or self.hub.now()
        if not entries:
            return
        self.understood = True
        self.status("ok")
        clocks = self._parser.clocks()
        placed: list[Entry] = []
        for stream, its_entries in groupby(entries, attrgetter("service", "child")):
            placed += self._on_our_clock(stream, list(its_entries), clocks.pop(stream, None), now)
        if self.guard is None:
            self._emit(placed, now)
        else:
            self.guard.pass_on(placed, partial(self._emit_until_shared, placed, now))

    def _emit_until_shared(self, entries: list[Entry], time: float) -> None:
        self._emit(entries, time)
        if ends_shared(entries, was_shared=False):
            self.refuse()

    def _on_our_clock(
        self, stream: tuple[str, str], entries: list[Entry], last_stamp: float | None, now: float
    ) -> Iterator[Entry]:
        """Yields the entries with our clock's times. None is later than now, or earlier than the one before it."""
        shift = self._shifts.get(stream, self._shift)
        latest = self._latest.get(stream, 0.0)
        # An uptime clock stands still between two processes, so a new one's lines would predate its start.
        is_new_clock = self._parser.axis == "uptime" and any(map(_starts_loading, entries))
        if is_new_clock and len(entries) > 1 and entries[-1].event == ev.Lifecycle("stopping"):
            # It may be the last process's last line, on that one's clock.
            last_stamp = entries[-2].time
        max_delay = 0.0 if is_new_clock else _MAX_DELAY_S
        if last_stamp is not None and not 0 <= (delay := now - last_stamp - shift) <= max_delay:
            shift += delay
            self._shifts[stream] = shift
        for time, service, child, text, event in entries:
            time = now if time is None or time + shift > now else time + shift
            if time > latest:
                latest = round(time, 6)
            yield Entry(latest, service, child, text, event)
        self._latest[stream] = latest

    def _emit(self, entries: list[Entry], time: float) -> None:
        if not entries or self.is_refused:
            return
        if self._child:
            entries = [entry._replace(service="", child=self._child) for entry in entries]
        if self._axis != self._parser.axis:
            self._axis = self._parser.axis
            self.sink(LogAxis(time, self.group, self._parser.axis, self._shift, self._parser.zoned))
        if (last := entries[-1].time) is not None:
            self.last_time = max(last, self.last_time or last)
        self.sink(LogEntries(time, self.group, tuple(entries)))
