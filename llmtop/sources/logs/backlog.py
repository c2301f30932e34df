"""The preview of a long log: the screen shows its end while its past is still being read.

The model takes records only in the order of time. So until the past is in, new records go to a copy of the run,
which the screen shows, and also wait in a queue for the run itself.
"""

import asyncio
import copy
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar

from llmtop.records import Record

if TYPE_CHECKING:
    from llmtop.sources.logs.feed import Batches, LogFeed

Sink = Callable[[Record], None]
# Takes new lines, and whether more follow at once.
LineReader = Callable[[list[str], bool], Awaitable[None]]

# A longer log takes over a second to read, so the screen starts with its last bytes.
LONG_LOG_BYTES = 4 << 20
PREVIEW_BYTES = 1 << 19
# Past this, a log's new lines stay in its file until there is room.
_MAX_WAITING_LINES = 500_000


class Backlog:
    """Holds new records back while a log's past is read, and shows them on a copy of the run.

    `commit` feeds the run. `fork` makes a copy of the run, and returns the function that feeds the copy.
    """

    def __init__(self, commit: Sink, fork: Callable[[], Sink]) -> None:
        self.commit = commit
        # Feeds the copy, while there is one.
        self.preview: Sink | None = None
        self.bytes_to_read = 0
        self.bytes_read = 0
        self._fork = fork
        self._waiting: deque[Callable[[], None]] = deque()
        self._waiting_lines = 0
        self._readers = 0
        self._cleared = asyncio.Event()

    @property
    def notices(self) -> list[str]:
        if not self.preview:
            return []
        share = min(0.99, self.bytes_read / self.bytes_to_read)
        return [f"Reading the log's history ({share:.0%}); until then, figures cover only its end."]

    def emit(self, record: Record) -> None:
        if self.preview:
            self.preview(record)
            self._waiting.append(partial(self.commit, record))
        else:
            self.commit(record)

    async def read_end_first(
        self,
        feed: "LogFeed",
        tasks: asyncio.TaskGroup,
        *,
        whole: "Callable[[], Batches]",
        end: "Callable[[], Batches]",
        size: int,
        written_at: float,
    ) -> LineReader:
        """Reads `end` now, and `whole` as one of `tasks`. Returns the function that takes the log's new lines."""
        hub = feed.hub
        # The past is read twice: for its last time, then for its entries.
        preview = self.begin(2 * size)

        def to_copy(record: Record) -> None:
            hub.activity.read(record)
            preview(record)

        def to_run(record: Record) -> None:
            hub.activity.read(record, is_current=False)
            self.commit(record)

        async def read_live(lines: list[str], more_follow: bool) -> None:
            if self.preview is preview:
                end_feed.read_live(lines, more_follow=more_follow)
                await self.put(len(lines), partial(feed.read_live, lines, hub.now(), more_follow=more_follow))
            else:
                feed.sink = hub.emit
                feed.read_live(lines, more_follow=more_follow)

        end_feed = type(feed)(hub, feed.group)
        end_feed.sink = to_copy
        feed.sink = to_run
        tasks.create_task(self.after(feed.read_history(whole, written_at)))
        await end_feed.read_history(end, written_at)
        return read_live

    def begin(self, size: int) -> Sink:
        """Starts the preview of a log, and returns what feeds it. Several long logs share one copy of the run."""
        if self.preview is None:
            self.preview = self._fork()
            self._cleared = asyncio.Event()
            self.bytes_to_read = 0
            self.bytes_read = 0
            self._waiting_lines = 0
        self._readers += 1
        self.bytes_to_read += size
        return self.preview

    def advance(self, size: int) -> None:
        self.bytes_read += size

    async def put(self, lines: int, read: Callable[[], None]) -> None:
        self._waiting.append(read)
        self._waiting_lines += lines
        if self._waiting_lines > _MAX_WAITING_LINES:
            await self._cleared.wait()

    async def after(self, past: Awaitable[None]) -> None:
        """Waits for a log's past. Once every log's is in, the run takes what waited, and the copy is dropped."""
        try:
            await past
        finally:
            self._readers -= 1
            while self._waiting and not self._readers:
                self._waiting.popleft()()
                await asyncio.sleep(0)
            if not self._readers:
                self.preview = None
                self._cleared.set()


class _TakesRecords(Protocol):
    def apply(self, record: Record) -> None: ...


_Run = TypeVar("_Run", bound=_TakesRecords)


class RunBacklog(Backlog, Generic[_Run]):
    """A backlog that makes and keeps the copy of `run` itself."""

    def __init__(self, run: _Run, commit: Sink) -> None:
        super().__init__(commit, self._copy_run)
        self._run = run
        self._copy = run

    @property
    def present(self) -> _Run:
        """Returns the run that the screen should show."""
        return self._copy if self.preview else self._run

    def _copy_run(self) -> Sink:
        self._copy = copy.deepcopy(self._run)
        return self._copy.apply
