"""The recording format: gzipped JSON Lines, one record a line. docs/formats.md describes it."""

import contextlib
import functools
import gzip
import json
import math
import types
import typing
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from llmtop import records as rec
from llmtop.errors import UserError
from llmtop.units import plural
from llmtop_parsers.engines import ROUTES
from llmtop_parsers.messages import parse_message
from llmtop_parsers.routes import MAX_NUMBER, MIN_NUMBER
from llmtop_parsers.stream import Entry
from llmtop_parsers.text import printable

FORMAT = "llmtop-recording"
# Each version only adds kinds of record, so an earlier one needs no migration.
VERSION = 3
END_LINE = b'{"type":"end"}\n'

_FLUSH_S = 0.9
_MAX_LINE_BYTES = 8 << 20
_MAX_HEADER_BYTES = 1 << 18
_TYPES: dict[str, Any] = {
    "log": rec.LogEntries,
    "axis": rec.LogAxis,
    "reply": rec.Reply,
    "status": rec.Status,
    "placement": rec.Placement,
    "gpu": rec.GpuReading,
    "host": rec.HostReading,
    "mark": rec.Mark,
    "bench": rec.BenchResult,
    "sweep": rec.Sweep,
    "trial": rec.Trial,
    "sweep end": rec.SweepEnd,
    "begin": rec.Begin,
    "tick": rec.Tick,
}
_NAMES = {kind: name for name, kind in _TYPES.items()}
_DAMAGE = (OSError, EOFError, zlib.error)
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_NO_DEFAULT = object()


@functools.cache
def _fields_of(kind: Any) -> list[tuple[str, Any]]:
    return [(name, kind._field_defaults.get(name, _NO_DEFAULT)) for name in kind._fields]


def _plain(value: tuple[Any, ...]) -> Any:
    kind = type(value)
    if kind is Entry:
        return value[:4]
    if kind is tuple:
        return [_plain(item) if isinstance(item, tuple) else item for item in value]
    return {
        name: _plain(item) if isinstance(item, tuple) else item
        for (name, default), item in zip(_fields_of(kind), value, strict=True)
        if item != default
    }


def line_of(record: rec.Record) -> bytes:
    return _encode({"type": _NAMES[type(record)], **_plain(record)}).encode() + b"\n"


def header_line(**more: Any) -> bytes:
    return _encode({"format": FORMAT, "version": VERSION, **more}).encode() + b"\n"


def write_all(file: typing.BinaryIO, data: bytes) -> None:
    """Writes all of `data`, though an unbuffered file may take less than it is given."""
    while data:
        data = data[file.write(data) :]


class Recorder:
    """Writes records to a file. A failed write ends that and sets `failure`. What was flushed stays readable."""

    def __init__(self, path: Path, *, overwrite: bool) -> None:
        self.path = path
        self.failure: str | None = None
        self._flushed_at = -math.inf
        try:
            self._raw = path.open("wb" if overwrite else "xb", buffering=0)
        except FileExistsError:
            raise UserError(f"{path} exists; choose another name, or give --force") from None
        except OSError as error:
            raise UserError(f"cannot write {path}: {error.strerror}") from None
        self._packer = zlib.compressobj(wbits=31)
        self._write(header_line(), zlib.Z_SYNC_FLUSH)

    def keep(self, record: rec.Record) -> None:
        # A tick comes every second, so nothing waits longer than that to reach the disk.
        due = isinstance(record, rec.Tick) or record.time - self._flushed_at > 2 * _FLUSH_S
        self._flushed_at = record.time if due else self._flushed_at
        self._write(line_of(record), zlib.Z_SYNC_FLUSH if due else None)

    def close(self) -> None:
        self._write(END_LINE, zlib.Z_FINISH)
        self._raw.close()

    def _write(self, line: bytes, flush: int | None) -> None:
        if self.failure:
            return
        data = self._packer.compress(line)
        data += b"" if flush is None else self._packer.flush(flush)
        try:
            write_all(self._raw, data)
        except OSError as error:
            self.failure = f"the recording {self.path} stopped early: {error.strerror}"


@functools.cache
def _reader(hint: Any, signed: bool = False) -> Callable[[Any], Any]:
    """A function that checks a JSON value against a type, and builds it. It raises ValueError or TypeError.

    Unless it is `signed`, a negative number is unknown where the type allows that, and is otherwise damage.
    """
    origin = typing.get_origin(hint)
    arguments = typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        read = _reader(arguments[0], signed)
        return lambda value: None if value is None or (not signed and _is_negative(value)) else read(value)
    if origin is tuple and arguments[-1] is ...:
        read = _reader(arguments[0])
        return lambda value: tuple(item for item in map(read, value) if item is not None)
    if origin is tuple:
        return lambda value: tuple(_reader(kind, signed)(item) for kind, item in zip(arguments, value, strict=True))
    if hint is Entry:
        return _read_entry
    if hasattr(hint, "_fields"):
        fields = {name: _reader(kind, _is_signed(name)) for name, kind in typing.get_type_hints(hint).items()}
        return lambda value: hint(**{name: read(value[name]) for name, read in fields.items() if name in value})
    return functools.partial(_read_plain, hint, arguments, -MAX_NUMBER if signed else 0)


def _is_signed(field: str) -> bool:
    """Whether a field may be below zero: a place on a clock, or degrees Celsius."""
    return field in ("time", "shift") or field.endswith("_c")


def _is_negative(value: Any) -> bool:
    return type(value) in (int, float) and value < 0


def _read_plain(hint: Any, choices: tuple[Any, ...], lowest: float, value: Any) -> Any:
    if hint is str and type(value) is str:
        return value if value.isprintable() else "\n".join(map(printable, value.split("\n")))
    is_number = type(value) is int or (hint is float and type(value) is float)
    if hint in (int, float) and is_number and lowest <= value < MAX_NUMBER and not 0 < abs(value) < MIN_NUMBER:
        return value
    if hint is bool and type(value) is bool:
        return value
    if type(value) is str and value in choices:
        return value
    raise ValueError(f"not a {hint}")


def _read_entry(value: Any) -> Entry | None:
    time, service, child, text = _reader(tuple[float | None, str, str, str], True)(value)
    message = parse_message(printable(text))
    return message and Entry(time, printable(service), printable(child), message[1], message[0])


def _is_readable(reply: rec.Reply) -> bool:
    """Whether a reply parses. A route remembers its last reply, so the model does not parse this one again."""
    try:
        ROUTES[reply.engine][reply.path].parse(reply.body)
    except (KeyError, ValueError):
        return False
    return True


def _unpacked(raw: typing.BinaryIO) -> typing.BinaryIO:
    """Returns the file's plain bytes, whether it is gzipped or someone has unpacked it."""
    packed = raw.read(2) == b"\x1f\x8b"
    raw.seek(0)
    return typing.cast(typing.BinaryIO, gzip.GzipFile(fileobj=raw)) if packed else raw


def header_of(path: Path) -> dict[str, Any] | None:
    with contextlib.suppress(*_DAMAGE, ValueError, RecursionError), path.open("rb") as raw:
        header = json.loads(_unpacked(raw).readline(_MAX_HEADER_BYTES))
        if isinstance(header, dict) and header.get("format") == FORMAT:
            return header
    return None


def is_recording(path: Path) -> bool:
    return header_of(path) is not None


class Recording:
    def __init__(self, path: Path) -> None:
        version = (header_of(path) or {}).get("version")
        if type(version) is not int or not 1 <= version <= VERSION:
            raise UserError(
                f"{path} is a recording of format version {printable(str(version)[:20])}, "
                f"and this llmtop reads up to {VERSION}; upgrade llmtop"
            )
        self.path = path
        # Known once it has been read to its end.
        self.cut = False
        self.damaged_lines = 0
        # Log entries and replies that are intact, but that no rule of this version reads.
        self.unread_entries = 0

    @property
    def notices(self) -> list[str]:
        notices = []
        if self.cut:
            notices.append("The recording was cut short: its writer was killed, or the disk was full.")
        if self.damaged_lines:
            notices.append(f"Skipped {plural(self.damaged_lines, 'damaged line')} of the recording.")
        if self.unread_entries:
            notices.append(
                f"This version of llmtop cannot read {self.unread_entries:,} of the recording's log lines and replies, "
                "so figures may be too low. Open it with the version that made it."
            )
        return notices

    def prepare(self) -> None:
        """Does any slow work that must come before the first record. A plain recording has none."""

    def records(self, progress: Callable[[int], None] = lambda _: None) -> Iterator[rec.Record]:
        ended = False
        damaged = 0
        unread = 0
        for line in self._lines(progress):
            try:
                fields = json.loads(line)
                if ended := fields["type"] == "end":
                    continue
                record = _reader(_TYPES[fields["type"]])(fields)
            except (ValueError, TypeError, LookupError, RecursionError):
                # A line with no end is where the recording was cut, which has its own notice.
                if line.endswith(b"\n"):
                    damaged += 1
                continue
            if isinstance(record, rec.LogEntries):
                unread += len(fields["entries"]) - len(record.entries)
            elif isinstance(record, rec.Reply) and not _is_readable(record):
                unread += 1
            yield record
        self.cut = not ended
        self.damaged_lines = damaged
        self.unread_entries = unread

    def _lines(self, progress: Callable[[int], None]) -> Iterator[bytes]:
        return lines_in(self.path, progress)


def lines_in(path: Path, progress: Callable[[int], None] = lambda _: None) -> Iterator[bytes]:
    """Yields a recording's lines after the header, as far as the file can be unpacked."""
    done = 0
    with contextlib.suppress(*_DAMAGE), path.open("rb") as raw:
        file = _unpacked(raw)
        file.readline()
        while line := file.readline(_MAX_LINE_BYTES):
            progress(raw.tell() - done)
            done = raw.tell()
            yield line
