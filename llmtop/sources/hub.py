"""What every source shares: one clock, and the way to the model."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from llmtop.records import Record, State, Status
from llmtop.sources import workers
from llmtop.sources.activity import Activity
from llmtop.sources.logs.backlog import Backlog, Sink
from llmtop.sources.logs.lag import Lags
from llmtop_compat import keep_old_names

_Result = TypeVar("_Result")
_FIRST_FRAME_S = 0.4
# About as long as the screen takes to open a page.
_FOR_INPUT_S = 0.1


class Nudge:
    """Brings the next round of some periodic work forward, and lets the caller wait for that round."""

    def __init__(self) -> None:
        self._is_due = asyncio.Event()
        self._next_round = asyncio.Event()

    def set(self) -> None:
        self._is_due.set()

    async def wait_for_round(self) -> None:
        self.set()
        await self._next_round.wait()

    @contextlib.contextmanager
    def round(self) -> Iterator[None]:
        self._is_due.clear()
        this_round = self._next_round
        self._next_round = asyncio.Event()
        try:
            yield
        finally:
            this_round.set()

    async def sleep(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._is_due.wait()


class Hub:
    def __init__(self, sink: Sink, backlog: Backlog | None = None) -> None:
        self.backlog = backlog
        self.activity = Activity()
        self.lags = Lags()
        # Set once any source turns out to be live. Until then no GPU is read.
        self.live = asyncio.Event()
        # Set once any server turns out to be on this machine.
        self.local = asyncio.Event()
        # Set to have the host read at once, as when a server's process is found.
        self.host_is_due = Nudge()
        # The servers whose latest poll waited for a long batch, while they answered otherwise.
        self.behind_batch: set[str] = set()
        # Set once the screen has drawn what it had at its start.
        self.first_frame = asyncio.Event()
        self._sink = backlog.emit if backlog else sink
        self._input_at = float("-inf")
        self._epoch = time.time() - time.monotonic()
        self._states: dict[tuple[str, str, str], tuple[State, str]] = {}

    def emit(self, record: Record) -> None:
        self.activity.read(record)
        self._sink(record)

    async def wait_for_first_frame(self) -> None:
        """Waits a short while for the screen's first frame, which loading a library would hold up."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.first_frame.wait(), _FIRST_FRAME_S)

    def note_input(self) -> None:
        """Has long reads give way for a moment. However fast the keys come, they keep half of the time."""
        if time.monotonic() - self._input_at > 2 * _FOR_INPUT_S:
            self._input_at = time.monotonic()

    async def give_way(self) -> None:
        """Waits while the screen answers a key. It is for work that has more to do at once."""
        if (left := self._input_at + _FOR_INPUT_S - time.monotonic()) > 0:
            await asyncio.sleep(left)

    def now(self) -> float:
        """Returns the wall time at the start, moved on by a clock that cannot be stepped."""
        return round(self._epoch + time.monotonic(), 4)

    def status(self, group: str, source: str, state: State, detail: str = "", child: str = "") -> None:
        """Emits a source's state, if that has changed."""
        if self._states.get((group, child, source)) != (state, detail):
            self._states[group, child, source] = state, detail
            self.emit(Status(self.now(), group, child, source, state, detail))

    def state(self, group: str, source: str, child: str = "") -> State | None:
        known = self._states.get((group, child, source))
        return known[0] if known else None

    def forget_children(self, group: str) -> None:
        self._states = {key: state for key, state in self._states.items() if key[0] != group or not key[1]}


def seconds_to_tick(period: float, offset: float = 0.0) -> float:
    return 1.5 * period - (time.monotonic() - offset + period / 2) % period


async def next_tick(period: float, offset: float = 0.0) -> None:
    """Sleeps until the next tick.

    All periodic work wakes at the same ticks, so we wake less often and the screen draws fresh readings.
    """
    await asyncio.sleep(seconds_to_tick(period, offset))


def off_loop(call: Callable[[], _Result]) -> "asyncio.Future[_Result]":
    """Runs a call on a thread. Unlike with `asyncio.to_thread`, one that hangs cannot hold up our exit."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[_Result] = loop.create_future()

    def deliver(settle: Callable[[], None]) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed, and nobody waits.
            loop.call_soon_threadsafe(lambda: None if future.done() else settle())

    def work() -> None:
        try:
            result = call()
        except Exception as error:
            failure = error
            deliver(lambda: future.set_exception(failure))
        else:
            deliver(lambda: future.set_result(result))

    workers.start(work)
    return future


keep_old_names(__name__)
