"""Reads a GGUF file's header, within limits. Every call here blocks.

The `gguf` package builds numpy arrays for each word of the vocabulary, which for 150,000 words took 11 s and 517 MiB.
We need a few numbers and the tensors' sizes, so we step over the rest, in 0.06 s and under 1 MiB.
"""

import os
import re
import stat
import struct
from pathlib import Path
from typing import BinaryIO, NamedTuple

MAX_HEADER_BYTES = 128 << 20
MAX_ENTRIES = 1 << 16
MAX_WORDS = 1 << 22
MAX_PARTS = 256
MAX_LAYERS = 1024

_MAX_NAME_BYTES = 1024
_MAX_DIMENSIONS = 4
_DEFAULT_ALIGNMENT = 32
_VERSIONS = (2, 3)
_STRING = 8
_ARRAY = 9
# The `struct` code of each other type of value.
_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_LENGTH = struct.Struct("<Q")
_PART = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf")
_CUT_SHORT = "is cut short"
_TOO_LARGE = "has a header that is too large"
_DAMAGED = "has a damaged header"

Value = str | float | tuple[float, ...]


class HeaderError(Exception):
    """A header that cannot be used. Its text completes "The model's file ..."."""


class Gguf(NamedTuple):
    # Long texts, and lists of anything but a number for each layer, are left out.
    metadata: dict[str, Value]
    tensor_bytes: dict[str, int]


class _Reader:
    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file = file
        self._size = size
        self._words = 0

    def _check_room(self, count: int) -> None:
        end = self._file.tell() + count
        if end > MAX_HEADER_BYTES:
            raise HeaderError(_TOO_LARGE)
        if end > self._size:
            raise HeaderError(_CUT_SHORT)

    def _skip(self, count: int) -> None:
        self._check_room(count)
        self._file.seek(count, os.SEEK_CUR)

    def _numbers(self, code: str, count: int) -> tuple[int, ...]:
        layout = struct.Struct(f"<{count}{code}")
        self._check_room(layout.size)
        return layout.unpack(self._file.read(layout.size))

    def _number(self, code: str) -> int:
        return self._numbers(code, 1)[0]

    def _text(self) -> str:
        length = self._number("Q")
        if length > _MAX_NAME_BYTES:
            self._skip(length)
            return ""
        return self._file.read(length).decode(errors="replace")

    def _skip_words(self, count: int) -> None:
        self._words += count
        if self._words > MAX_WORDS:
            raise HeaderError(_TOO_LARGE)
        read = self._file.read
        for _ in range(count):
            (length,) = _LENGTH.unpack(read(_LENGTH.size))
            if length > _MAX_NAME_BYTES:
                self._skip(length)
            else:
                read(length)

    def _array(self) -> Value | None:
        kind = self._number("I")
        count = self._number("Q")
        if kind == _STRING:
            self._skip_words(count)
        elif count <= MAX_LAYERS:
            return self._numbers(_code_of(kind), count)
        else:
            self._skip(count * struct.calcsize("<" + _code_of(kind)))
        return None

    def _value(self) -> Value | None:
        kind = self._number("I")
        if kind == _STRING:
            return self._text()
        return self._array() if kind == _ARRAY else self._number(_code_of(kind))

    def _tensor(self) -> tuple[int, str]:
        name = self._text()
        dimensions = self._number("I")
        if dimensions > _MAX_DIMENSIONS:
            raise HeaderError(_DAMAGED)
        self._skip(8 * dimensions + 4)  # Its shape and type.
        return self._number("Q"), name

    def read(self) -> Gguf:
        if self._file.read(4) != b"GGUF" or self._number("I") not in _VERSIONS:
            raise HeaderError("is not in GGUF version 2 or 3")
        tensor_count, pair_count = self._numbers("Q", 2)
        if max(tensor_count, pair_count) > MAX_ENTRIES:
            raise HeaderError(_TOO_LARGE)
        pairs = ((self._text(), self._value()) for _ in range(pair_count))
        metadata = {key: value for key, value in pairs if value is not None}
        tensors = sorted(self._tensor() for _ in range(tensor_count))
        alignment = metadata.get("general.alignment", _DEFAULT_ALIGNMENT)
        if not isinstance(alignment, int) or alignment <= 0:
            raise HeaderError(_DAMAGED)
        data_start = self._file.tell() + -self._file.tell() % alignment
        return Gguf(metadata, _sizes(tensors, self._size - data_start))


def _code_of(kind: int) -> str:
    if kind not in _NUMBERS:
        raise HeaderError(_DAMAGED)
    return _NUMBERS[kind]


def _sizes(tensors: list[tuple[int, str]], data_bytes: int) -> dict[str, int]:
    """Returns each tensor's bytes, as the gap to the next. That holds for any quantisation, even a fork's."""
    sizes = {}
    end = data_bytes
    for offset, name in reversed(tensors):
        if offset > end:
            raise HeaderError(_CUT_SHORT)
        sizes[name] = end - offset
        end = offset
    return sizes


def _read_part(path: Path) -> Gguf:
    status = path.stat()
    # To open a pipe would block, or take the server's data.
    if not stat.S_ISREG(status.st_mode):
        raise HeaderError("is not a regular file")
    with path.open("rb") as file:
        try:
            return _Reader(file, status.st_size).read()
        except struct.error:
            raise HeaderError(_CUT_SHORT) from None


def _parts_of(path: Path) -> list[Path]:
    split = _PART.fullmatch(path.name)
    if split is None:
        return [path]
    count = int(split[2])
    if not 0 < count <= MAX_PARTS:
        raise HeaderError(f"is not in 1 to {MAX_PARTS} parts")
    return [path.with_name(f"{split[1]}-{number:05}-of-{count:05}.gguf") for number in range(1, count + 1)]


def read_gguf(path: Path) -> Gguf:
    """Returns a model's metadata and tensor sizes. Raises HeaderError or OSError.

    Of a split model, they are the first part's metadata and the tensors of all.
    """
    first, *others = _parts_of(path)
    whole = _read_part(first)
    for part in others:
        whole.tensor_bytes.update(_read_part(part).tensor_bytes)
        if len(whole.tensor_bytes) > MAX_ENTRIES:
            raise HeaderError(_TOO_LARGE)
    return whole
