"""An open log file, and how far it has been read."""

import os

from aiofiles.threadpool.binary import AsyncBufferedReader

from llmtop.sources.logs.feed import Batches
from llmtop.sources.logs.hole import HOLE, Hole
from llmtop_parsers.text import LineSplitter

# Small enough that the screen answers keys between two chunks.
CHUNK_BYTES = 1 << 15
_FINGERPRINT_BYTES = 256
# Longer than a server's start-up lines, which may be the same each time.
_HEAD_BYTES = 1 << 17


class Tail:
    """Reads a file's new lines. Its first and last bytes are kept, to tell a copy of the log from a new log."""

    def __init__(self, file: AsyncBufferedReader) -> None:
        self.file = file
        # How often the file has been found to hold other lines than were read.
        self.overwrites = 0
        self.rewind()

    def rewind(self) -> None:
        self._position = 0
        self._splitter = LineSplitter()
        self._head = b""
        self._fingerprint = b""
        # The last one that was met.
        self._hole: Hole | None = None

    async def skip_to(self, position: int) -> None:
        self.rewind()
        self._head = await self._read_at(0, min(position, _HEAD_BYTES))
        self._position = position

    @property
    def position(self) -> int:
        return self._position

    @property
    def waits_at_hole(self) -> bool:
        return self._hole is not None and self._hole.start == self._position

    def stat(self) -> os.stat_result:
        return os.fstat(self.file.fileno())

    def unfinished_line(self) -> list[str]:
        """Returns the last line, which has no end, of a file to which nothing more will be written."""
        return self._splitter.feed(b"", final=True)

    async def read(self, until: int | None = None) -> Batches:
        await self._go_back_to_filled_hole()
        while until is None or self._position < until:
            size = CHUNK_BYTES if until is None else min(CHUNK_BYTES, until - self._position)
            data = await self._read_at(self._position - len(self._fingerprint), len(self._fingerprint) + size)
            # A restarted server truncates its log, and may write past our place before we look again.
            if not data.startswith(self._fingerprint):
                if until is not None or await self._is_unfinished_copy():
                    return
                self.overwrites += 1
                self.rewind()
                continue
            chunk = self._up_to_hole(data, may_wait=until is None)
            if self._position == len(self._head) < _HEAD_BYTES:
                self._head += chunk
            self._position += len(chunk)
            self._fingerprint = (self._fingerprint + chunk[-_FINGERPRINT_BYTES:])[-_FINGERPRINT_BYTES:]
            yield self._splitter.feed(chunk)
            if len(chunk) < size:
                return

    def _up_to_hole(self, data: bytes, *, may_wait: bool) -> bytes:
        """Returns the new bytes in `data`, without those from a hole on while it is not known where the writer is."""
        chunk = data[len(self._fingerprint) :]
        length = chunk.find(HOLE)
        if length < 0 or (not length and self._fingerprint.endswith(HOLE)):
            return chunk
        start = self._position + length
        size = self.stat().st_size
        if self._hole and self._hole.start == start:
            return chunk if self._hole.should_pass(size) else chunk[:length]
        fingerprint = (self._fingerprint + chunk[:length])[-_FINGERPRINT_BYTES:]
        self._hole = Hole(start, fingerprint, size, is_being_filled=self.waits_at_hole)
        return chunk[:length] if may_wait else chunk

    async def _go_back_to_filled_hole(self) -> None:
        hole = self._hole
        if hole and hole.start < self._position and (await self._read_at(hole.start, len(HOLE))).strip(b"\0"):
            self._position = hole.start
            self._fingerprint = hole.fingerprint
            self._head = self._head[: hole.start]
            self._splitter = LineSplitter()

    async def switch_to(self, file: AsyncBufferedReader) -> list[str]:
        """Goes on in another file.

        It keeps its place if `file` is a copy of the log, and otherwise returns the old file's unfinished line.
        """
        old_file = self.file
        self.file = file
        await old_file.close()
        at_our_place = await self._read_at(self._position - len(self._fingerprint), len(self._fingerprint))
        if at_our_place == self._fingerprint or await self._is_unfinished_copy():
            return []
        lines = self.unfinished_line()
        self.rewind()
        return lines

    async def _is_unfinished_copy(self) -> bool:
        """Whether the file is shorter than what was read and the same so far, as while `scp` writes over it."""
        return self.stat().st_size < self._position and self._head.startswith(await self._read_at(0, len(self._head)))

    async def _read_at(self, position: int, size: int) -> bytes:
        # A seek reads nothing, so it needs no thread.
        os.lseek(self.file.fileno(), position, os.SEEK_SET)
        return await self.file.read(size)
