"""Reads what a log file holds, then follows it through truncation and rotation."""

import asyncio
import contextlib
import gzip
import os
import zlib
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial
from pathlib import Path

import aiofiles
from aiofiles.threadpool.binary import AsyncBufferedReader

from llmtop.errors import UserError
from llmtop.records import OVERWRITTEN
from llmtop.sources.files import shared_opener
from llmtop.sources.hub import next_tick
from llmtop.sources.logs.backlog import LONG_LOG_BYTES, PREVIEW_BYTES, LineReader
from llmtop.sources.logs.feed import Batches, LogFeed
from llmtop.sources.logs.lag import FileGrowth
from llmtop.sources.logs.tail import CHUNK_BYTES as CHUNK_BYTES
from llmtop.sources.logs.tail import Tail
from llmtop_parsers.text import LineSplitter

_BULK_BYTES = 1 << 17
POLL_S = 0.25

Progress = Callable[[int], None]


def _unreadable(path: Path, error: Exception) -> UserError:
    return UserError(f"{path}: {(getattr(error, 'strerror', None) or str(error)).lower()}")


async def _chunks(path: Path, progress: Progress) -> AsyncIterator[bytes]:
    with open(path, "rb", opener=shared_opener) as raw:
        file = gzip.GzipFile(fileobj=raw) if path.suffix == ".gz" else raw
        done = 0
        while chunk := await asyncio.to_thread(file.read, _BULK_BYTES):
            progress(raw.tell() - done)
            done = raw.tell()
            yield chunk


async def whole_files(paths: Sequence[Path], progress: Progress = lambda _: None) -> Batches:
    for path in paths:
        splitter = LineSplitter()
        try:
            async for chunk in _chunks(path, progress):
                yield splitter.feed(chunk)
        except (OSError, EOFError, zlib.error) as error:
            raise _unreadable(path, error) from None
        yield splitter.feed(b"", final=True)


async def _last_lines(tail: Tail, size: int, ends_here: bool) -> Batches:
    await tail.skip_to(size - PREVIEW_BYTES)
    lines = [line async for batch in tail.read(size) for line in batch]
    # The first is only the end of a line.
    yield lines[1:] + (tail.unfinished_line() if ends_here else [])


class LogFile:
    def __init__(self, feed: LogFeed, paths: Sequence[Path]) -> None:
        self._feed = feed
        self._older = paths[:-1]
        self._path = paths[-1]

    async def follow(self, *, written_now: bool) -> None:
        """Reads the file, and then its new lines. One that nobody is known to write is a saved log, until it grows."""
        feed = self._feed
        feed.status("loading")
        if self._path.suffix == ".gz":
            await feed.read_history(partial(whole_files, [*self._older, self._path]), self._path.stat().st_mtime)
            feed.status("saved")
            return
        async with contextlib.AsyncExitStack() as files, asyncio.TaskGroup() as tasks:
            tail = Tail(await self._open())
            # By then, the tail may have switched to another file.
            files.push_async_callback(lambda: tail.file.close())
            found = tail.stat()
            ends_here = not written_now and feed.hub.now() - found.st_mtime > 2 * POLL_S
            read_live: LineReader = self._read_live
            if (backlog := feed.hub.backlog) and found.st_size > LONG_LOG_BYTES:
                whole = Tail(await self._open())
                files.push_async_callback(whole.file.close)
                read_live = await backlog.read_end_first(
                    feed,
                    tasks,
                    whole=partial(self._past, whole, found.st_size, ends_here, backlog.advance),
                    end=partial(_last_lines, tail, found.st_size, ends_here),
                    size=found.st_size + sum(path.stat().st_size for path in self._older),
                    written_at=found.st_mtime,
                )
                feed.understood = True
            else:
                await feed.read_history(partial(self._past, tail, found.st_size, ends_here), found.st_mtime)
            if feed.understood:
                feed.status("ok" if written_now else "saved")
            else:
                feed.status("waiting")
            await self._follow_from(tail, (found.st_size, found.st_mtime_ns), read_live)

    async def follow_once_created(self) -> None:
        """Waits for a file that does not exist yet. It has no past, so all its lines count as new."""
        self._feed.status("waiting")
        while not os.path.isfile(self._path):  # noqa: PTH113  (Path.is_file raises in a folder that may not be read)
            await next_tick(POLL_S)
        tail = Tail(await self._open())
        try:
            # At once, because the command may have written all of it already, and ended.
            await self._read_new(tail, self._read_live)
            await self._follow_from(tail, (0, 0), self._read_live)
        finally:
            await tail.file.close()

    async def _follow_from(self, tail: Tail, seen: tuple[int, int], read_live: LineReader) -> None:
        """`seen` is the file's size and time of change when it was last read."""
        last_lines = self._feed.last_lines
        while not self._feed.is_refused:
            await next_tick(POLL_S)
            last_lines.before_look()
            found = tail.stat()
            overwrites = tail.overwrites
            has_grown = seen != (found.st_size, found.st_mtime_ns)
            if has_grown or tail.waits_at_hole:
                seen = (found.st_size, found.st_mtime_ns)
                await self._read_new(tail, read_live)
            elif successor := await self._successor(found):
                await read_live(await tail.switch_to(successor), False)
                seen = (0, 0)
            last_lines.after_look(
                has_grown=has_grown,
                was_emptied=tail.stat().st_size < tail.position,
                was_overwritten=tail.overwrites != overwrites,
            )

    async def _read_new(self, tail: Tail, read_live: LineReader) -> None:
        feed = self._feed
        growth = FileGrowth()
        overwrites = tail.overwrites
        # Only a file's start is likely to hold a copy. Elsewhere, lines held back would make one long batch at the end.
        is_from_start = not tail.position
        async for lines in tail.read():
            is_from_start = is_from_start or tail.overwrites != overwrites
            if tail.overwrites != overwrites and feed.last_lines.may_be_unread:
                await read_live([], False)
                feed.status("ok", OVERWRITTEN)
            overwrites = tail.overwrites
            if tail.position < tail.stat().st_size:
                await feed.hub.give_way()
            await read_live(lines, is_from_start)
            feed.note_lag(growth.unread_since(tail.position, tail.stat().st_size, feed.hub.now()))
        await read_live([], False)

    async def _read_live(self, lines: list[str], more_follow: bool) -> None:
        self._feed.read_live(lines, more_follow=more_follow)

    async def _open(self) -> AsyncBufferedReader:
        try:
            return await aiofiles.open(self._path, "rb", buffering=0, opener=shared_opener)  # type: ignore[return-value]
        except OSError as error:
            raise _unreadable(self._path, error) from None

    async def _past(self, tail: Tail, size: int, ends_here: bool, progress: Progress = lambda _: None) -> Batches:
        async for lines in whole_files(self._older, progress):
            yield lines
        tail.rewind()
        async for lines in tail.read(size):
            progress(CHUNK_BYTES)
            await self._feed.hub.give_way()
            yield lines
        if ends_here:
            yield tail.unfinished_line()

    async def _successor(self, current: os.stat_result) -> AsyncBufferedReader | None:
        """Opens the file that has taken the log's name, once it has lines.

        Until then, the server may still be writing to the one that was moved away.
        """
        try:
            found = self._path.stat()
            if os.path.samestat(found, current) or not found.st_size:
                return None
            return await self._open()
        except FileNotFoundError:
            if not current.st_nlink and self._feed.state != "saved":
                self._feed.status("ok", "the file was deleted; still reading what is written to it")
        except (OSError, UserError) as error:
            self._feed.status("down", f"cannot read it: {error}")
        return None
