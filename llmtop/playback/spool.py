"""Objects set aside, packed: the first few megabytes in memory, and the rest in a temporary file."""

import os
import pickle
import tempfile
import weakref
import zlib
from functools import cached_property
from typing import Any, BinaryIO, NamedTuple

from llmtop.recording import write_all

_MAX_IN_MEMORY_BYTES = 4 << 20


class _Extent(NamedTuple):
    offset: int
    size: int


class Spool:
    """Stores objects and gives them back.

    The file is private to this process, so nothing is unpickled that was not pickled here.
    """

    def __init__(self) -> None:
        self.size = 0
        self._items: list[bytes | _Extent] = []

    @cached_property
    def _file(self) -> BinaryIO:
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def store(self, value: object) -> int:
        """Returns its key. After an OSError, what was stored before can still be loaded."""
        data = zlib.compress(pickle.dumps(value, pickle.HIGHEST_PROTOCOL), 1)
        self.size += len(data)
        if self.size <= _MAX_IN_MEMORY_BYTES:
            self._items.append(data)
        else:
            offset = self._file.seek(0, os.SEEK_END)
            write_all(self._file, data)
            self._items.append(_Extent(offset, len(data)))
        return len(self._items) - 1

    def load(self, key: int) -> Any:
        item = self._items[key]
        if isinstance(item, _Extent):
            self._file.seek(item.offset)
            item = self._file.read(item.size)
        return pickle.loads(zlib.decompress(item))
