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
from llmtop.sources.hub import next_tick
from llmtop.sources.logs.feed import Batches, LogFeed
from llmtop_parsers.text import LineSplitter

# Small enough that the screen answers keys between two chunks.
CHUNK_BYTES = 1 << 15
_BULK_BYTES = 1 << 17
POLL_S = 0.25
_FINGERPRINT_BYTES = 256
# A longer log takes over a second to read, so the screen starts with its last lines.
_LONG_BYTES, _PREVIEW_BYTES = 4 << 20, 1 << 19

Progress = Callable[[int], None]


def _unreadable(path: Path, error: Exception) -> UserError:
    return UserError(f"{path}: {(getattr(error, 'strerror', None) or str(error)).lower()}")


async def _chunks(path: Path, progress: Progress) -> AsyncIterator[bytes]:
    with path.open("rb") as raw:
        file, done = gzip.GzipFile(fileobj=raw) if path.suffix == ".gz" else raw, 0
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


class _Tail:
    """An open file, and how far we have read it."""

    def __init__(self, file: AsyncBufferedReader) -> None:
        self.file = file
        self.rewind()

    def rewind(self, position: int = 0) -> None:
        self.position, self.splitter, self._fingerprint = position, LineSplitter(), b""

    def stat(self) -> os.stat_result:
        return os.fstat(self.file.fileno())

    async def read(self, until: int | None = None) -> Batches:
        while until is None or self.position < until:
            size = CHUNK_BYTES if until is None else min(CHUNK_BYTES, until - self.position)
            await self.file.seek(self.position - len(self._fingerprint))
            data = await self.file.read(len(self._fingerprint) + size)
            # A restarted server truncates its log, and may write past our place before we look again.
            if not data.startswith(self._fingerprint):
                if until is not None:
                    return
                self.rewind()
                continue
            chunk = data[len(self._fingerprint) :]
            self.position, self._fingerprint = self.position + len(chunk), data[-_FINGERPRINT_BYTES:]
            yield self.splitter.feed(chunk)
            if len(chunk) < size:
                return


async def _read_past(feed: LogFeed, batches: Callable[[], Batches], written_at: float) -> None:
    await feed.anchor(batches(), written_at)
    await feed.read_past(batches())


async def _last_lines(tail: _Tail, size: int, ends_here: bool) -> Batches:
    tail.rewind(size - _PREVIEW_BYTES)
    lines = [line async for batch in tail.read(size) for line in batch]
    # The first is only the end of a line.
    yield lines[1:] + (tail.splitter.feed(b"", final=True) if ends_here else [])


class LogFile:
    def __init__(self, feed: LogFeed, paths: Sequence[Path]) -> None:
        self._feed = feed
        *self._older, self._path = paths
        # It reads the end of a long log for the screen, while `feed` is busy with the rest.
        self._front: LogFeed | None = None

    async def follow(self, *, written_now: bool) -> None:
        """A file that nobody is known to write is a saved log, until it grows."""
        feed, backlog = self._feed, self._feed.hub.backlog
        feed.status("loading")
        if self._path.suffix == ".gz":
            await _read_past(feed, partial(whole_files, [*self._older, self._path]), self._path.stat().st_mtime)
            feed.status("saved")
            return
        async with contextlib.AsyncExitStack() as files, asyncio.TaskGroup() as tasks:
            tail = await self._open()
            files.push_async_callback(tail.file.close)
            found = tail.stat()
            ends_here = not written_now and feed.hub.now() - found.st_mtime > 2 * POLL_S
            if backlog and found.st_size > _LONG_BYTES:
                whole = await self._open()
                files.push_async_callback(whole.file.close)
                size = found.st_size + sum(path.stat().st_size for path in self._older)
                self._front = LogFeed(feed.hub, feed.group)
                # The past is read twice.
                self._front.sink, feed.sink = backlog.begin(2 * size), backlog.commit
                past = partial(self._past, whole, found.st_size, ends_here, backlog.advance)
                tasks.create_task(backlog.after(_read_past(feed, past, found.st_mtime)))
                await _read_past(self._front, partial(_last_lines, tail, found.st_size, ends_here), found.st_mtime)
            else:
                await _read_past(feed, partial(self._past, tail, found.st_size, ends_here), found.st_mtime)
            understood = feed.understood or self._front is not None
            feed.status("waiting" if not understood else "ok" if written_now else "saved")
            await self._follow_from(tail, found)

    async def _follow_from(self, tail: _Tail, found: os.stat_result) -> None:
        seen = found.st_size, found.st_mtime_ns
        try:
            while True:
                await next_tick(POLL_S)
                found = tail.stat()
                if seen != (found.st_size, found.st_mtime_ns):
                    seen = found.st_size, found.st_mtime_ns
                    async for lines in tail.read():
                        await self._read_live(lines)
                elif successor := await self._successor(found):
                    await self._read_live(tail.splitter.feed(b"", final=True))
                    await tail.file.close()
                    tail, seen = successor, (0, 0)
        finally:
            await tail.file.close()

    async def _read_live(self, lines: list[str]) -> None:
        feed, backlog = self._feed, self._feed.hub.backlog
        if self._front and backlog and self._front.sink is backlog.preview:
            self._front.read_live(lines)
            await backlog.put(len(lines), partial(feed.read_live, lines, feed.hub.now()))
        else:
            self._front, feed.sink = None, feed.hub.emit
            feed.read_live(lines)

    async def _open(self) -> _Tail:
        try:
            return _Tail(await aiofiles.open(self._path, "rb", buffering=0))  # type: ignore[arg-type]
        except OSError as error:
            raise _unreadable(self._path, error) from None

    async def _past(self, tail: _Tail, size: int, ends_here: bool, progress: Progress = lambda _: None) -> Batches:
        async for lines in whole_files(self._older, progress):
            yield lines
        tail.rewind()
        async for lines in tail.read(size):
            progress(CHUNK_BYTES)
            yield lines
        if ends_here:
            yield tail.splitter.feed(b"", final=True)

    async def _successor(self, current: os.stat_result) -> _Tail | None:
        """A server keeps writing to a file that was moved away, so we stay until the new one has lines."""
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
