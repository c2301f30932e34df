"""An open log file, and how far it has been read."""

import os

from aiofiles.threadpool.binary import AsyncBufferedReader

from llmtop.sources.logs.feed import Batches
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

    async def skip_to(self, position: int) -> None:
        self.rewind()
        self._head = await self._read_at(0, min(position, _HEAD_BYTES))
        self._position = position

    @property
    def position(self) -> int:
        return self._position

    def stat(self) -> os.stat_result:
        return os.fstat(self.file.fileno())

    def unfinished_line(self) -> list[str]:
        """Returns the last line, which has no end, of a file to which nothing more will be written."""
        return self._splitter.feed(b"", final=True)

    async def read(self, until: int | None = None) -> Batches:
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
            chunk = data[len(self._fingerprint) :]
            if self._position == len(self._head) < _HEAD_BYTES:
                self._head += chunk
            self._position += len(chunk)
            self._fingerprint = data[-_FINGERPRINT_BYTES:]
            yield self._splitter.feed(chunk)
            if len(chunk) < size:
                return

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
        await self.file.seek(position)
        return await self.file.read(size)
