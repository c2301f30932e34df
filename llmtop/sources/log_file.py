"""Reads what a log file holds, then follows it through truncation and rotation."""

import asyncio
import gzip
import os
import zlib
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path

import aiofiles
from aiofiles.threadpool.binary import AsyncBufferedReader

from llmtop.errors import UserError
from llmtop.sources.hub import next_beat
from llmtop.sources.log_feed import Batches, LogFeed
from llmtop_parsers.text import LineSplitter

# Small enough that the screen answers keys between two chunks.
CHUNK_BYTES = 1 << 17
POLL_S = 0.25
_FINGERPRINT_BYTES = 256

Progress = Callable[[int], None]


def _unreadable(path: Path, error: Exception) -> UserError:
    return UserError(f"{path}: {(getattr(error, 'strerror', None) or str(error)).lower()}")


async def _chunks(path: Path, progress: Progress) -> AsyncIterator[bytes]:
    with path.open("rb") as raw:
        file, done = gzip.GzipFile(fileobj=raw) if path.suffix == ".gz" else raw, 0
        while chunk := await asyncio.to_thread(file.read, CHUNK_BYTES):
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

    def __init__(self, file: AsyncBufferedReader, position: int = 0) -> None:
        self.file, self.position = file, position
        self.splitter = LineSplitter()
        self._fingerprint = b""

    def stat(self) -> os.stat_result:
        return os.fstat(self.file.fileno())

    async def read(self, until: int | None = None) -> Batches:
        while until is None or self.position < until:
            size = CHUNK_BYTES if until is None else min(CHUNK_BYTES, until - self.position)
            await self.file.seek(self.position - len(self._fingerprint))
            data = await self.file.read(len(self._fingerprint) + size)
            # A restarted server truncates its log, and may write past our place before we look again.
            if not data.startswith(self._fingerprint):
                self.position, self.splitter, self._fingerprint = 0, LineSplitter(), b""
                continue
            chunk = data[len(self._fingerprint) :]
            self.position, self._fingerprint = self.position + len(chunk), data[-_FINGERPRINT_BYTES:]
            yield self.splitter.feed(chunk)
            if len(chunk) < size:
                return


class LogFile:
    def __init__(self, feed: LogFeed, paths: Sequence[Path]) -> None:
        self._feed = feed
        *self._older, self._path = paths

    async def follow(self, *, written_now: bool, start: int = 0) -> None:
        """A file that nobody is known to write is a saved log, until it grows."""
        feed = self._feed
        feed.status("loading")
        if self._path.suffix == ".gz":
            paths = [*self._older, self._path]
            await feed.anchor(whole_files(paths), self._path.stat().st_mtime)
            await feed.read_past(whole_files(paths))
            feed.status("saved")
            return
        tail = await self._open(start)
        try:
            found = tail.stat()
            ends_here = not written_now and feed.hub.now() - found.st_mtime > 2 * POLL_S
            await feed.anchor(self._past(_Tail(tail.file, start), found.st_size, ends_here), found.st_mtime)
            await feed.read_past(self._past(tail, found.st_size, ends_here))
            feed.status("waiting" if not feed.understood else "ok" if written_now else "saved")
            seen = found.st_size, found.st_mtime_ns
            while True:
                await next_beat(POLL_S)
                found = tail.stat()
                if seen != (found.st_size, found.st_mtime_ns):
                    seen = found.st_size, found.st_mtime_ns
                    async for lines in tail.read():
                        feed.read_live(lines)
                elif successor := await self._successor(found):
                    feed.read_live(tail.splitter.feed(b"", final=True))
                    await tail.file.close()
                    tail, seen = successor, (0, 0)
        finally:
            await tail.file.close()

    async def _open(self, start: int = 0) -> _Tail:
        try:
            return _Tail(await aiofiles.open(self._path, "rb", buffering=0), start)  # type: ignore[arg-type]
        except OSError as error:
            raise _unreadable(self._path, error) from None

    async def _past(self, tail: _Tail, size: int, ends_here: bool) -> Batches:
        async for lines in whole_files(self._older):
            yield lines
        async for lines in tail.read(size):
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
