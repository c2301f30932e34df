"""A run's recording in parts. Each part opens alone, and a row of them reads as one recording.

A part after the first starts with a preamble: the records that say what the servers are. Its header gives the number of
those, and the number of the launch that each server was in.
"""

import contextlib
import io
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

from llmtop import records as rec
from llmtop.history.entry import ServerKey
from llmtop.model.session import Session
from llmtop.recording import END_LINE, Recording, header_line, header_of, line_of, lines_in, write_all


class PartHeader(NamedTuple):
    preamble: int
    launches: Mapping[ServerKey, int]

    @classmethod
    def of(cls, path: Path) -> "PartHeader":
        header = header_of(path) or {}
        with contextlib.suppress(KeyError, TypeError, ValueError):
            launches = {(group, service, child): int(number) for group, service, child, number in header["launches"]}
            return cls(max(0, int(header["preamble"])), launches)
        return cls(0, {})


def launch_numbers(session: Session) -> dict[ServerKey, int]:
    return {key: server.launch.number for key, server in session.by_key.items()}


class PartWriter:
    """Writes one part of a recording, to memory until it is given a file. Its methods raise OSError."""

    def __init__(self, preamble: Sequence[rec.Record], launches: Mapping[ServerKey, int]) -> None:
        self.size = 0
        self._memory = io.BytesIO()
        self._file: BinaryIO = self._memory
        self._packer = zlib.compressobj(wbits=31)
        numbers = [[*key, number] for key, number in launches.items()]
        self._put(self._packer.compress(header_line(preamble=len(preamble), launches=numbers)))
        self.write(preamble)

    def move_to(self, file: BinaryIO) -> None:
        self._file = file
        write_all(file, self._memory.getvalue())
        self._memory = io.BytesIO()

    def in_memory(self) -> bytes:
        """Returns what has been written to memory, unpacked."""
        return zlib.decompressobj(wbits=31).decompress(self._memory.getvalue())

    def write(self, records: Iterable[rec.Record]) -> None:
        self._put(self._packer.compress(b"".join(map(line_of, records))) + self._packer.flush(zlib.Z_SYNC_FLUSH))

    def finish(self) -> None:
        self._put(self._packer.compress(END_LINE) + self._packer.flush())
        self.close()

    def close(self) -> None:
        self._file.close()

    def _put(self, data: bytes) -> None:
        self.size += len(data)
        write_all(self._file, data)


def joined_lines(parts: Sequence[Path], progress: Callable[[int], None] = lambda _: None) -> Iterator[bytes]:
    for index, path in enumerate(parts):
        yield from islice(lines_in(path, progress), PartHeader.of(path).preamble if index else 0, None)


class JoinedParts(Recording):
    def __init__(self, parts: Sequence[Path]) -> None:
        super().__init__(parts[0])
        self.parts = parts
        self.header = PartHeader.of(parts[0])

    def _lines(self, progress: Callable[[int], None]) -> Iterator[bytes]:
        return joined_lines(self.parts, progress)

    def number_offsets(self, session: Session) -> dict[ServerKey, int]:
        """Returns what to add to a launch's number in `session`, which has read the preamble, to get the run's."""
        return {key: self.header.launches.get(key, number) - number for key, number in launch_numbers(session).items()}
