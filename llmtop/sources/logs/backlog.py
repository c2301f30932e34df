"""Lets the screen show the present while a long log's past is still being read.

The model takes records in the order of time. So until the past is in, the present goes to a stand-in for the
screen's sake, and waits in line for the run itself.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial

from llmtop.records import Record

Sink = Callable[[Record], None]
# Past this, a log's new lines stay in its file until there is room.
_MAX_WAITING_LINES = 500_000


class Backlog:
    """`commit` feeds the run. `fork` makes a stand-in that starts as a copy of the run, and returns its sink."""

    def __init__(self, commit: Sink, fork: Callable[[], Sink]) -> None:
        self.commit, self._fork = commit, fork
        self.preview: Sink | None = None
        self.bytes_to_read = self.bytes_read = 0
        self._waiting: deque[Callable[[], None]] = deque()
        self._waiting_lines = self._readers = 0
        self._cleared = asyncio.Event()

    def emit(self, record: Record) -> None:
        if self.preview:
            self.preview(record)
            self._waiting.append(partial(self.commit, record))
        else:
            self.commit(record)

    def begin(self, size: int) -> Sink:
        if self.preview is None:
            self.preview, self._cleared = self._fork(), asyncio.Event()
            self.bytes_to_read = self.bytes_read = self._waiting_lines = 0
        self._readers, self.bytes_to_read = self._readers + 1, self.bytes_to_read + size
        return self.preview

    def advance(self, size: int) -> None:
        self.bytes_read += size

    async def put(self, lines: int, read: Callable[[], None]) -> None:
        self._waiting.append(read)
        self._waiting_lines += lines
        if self._waiting_lines > _MAX_WAITING_LINES:
            await self._cleared.wait()

    async def after(self, past: Awaitable[None]) -> None:
        """Once every past is in, the run catches up with the present and takes the stand-in's place."""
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
