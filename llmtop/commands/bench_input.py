"""Tells the output of llama-bench from a server's log, in a file or a pipe, and reads it."""

import contextlib
import os
import shutil
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import webencodings

from llmtop.errors import UserError
from llmtop.recording import is_recording
from llmtop.records import BenchResult
from llmtop.sources.spec import LogSpec, Target
from llmtop.units import plural
from llmtop_parsers import events as ev
from llmtop_parsers.bench import BenchParser, Found, may_hold_results
from llmtop_parsers.log import LogParser

MAX_ROWS = 10_000
_HEAD_BYTES = 1 << 20
_BATCH_LINES = 200
_GZIP_MAGIC = b"\x1f\x8b"
_MAX_BYTES = 16 << 20
# llama-bench loads models as a server does, but it never prints these.
_SERVER_EVENTS = ev.RequestEvent | ev.Idle | ev.SlotChosen | ev.Answered | ev.IntervalStats | ev.PrefillBatch

Table = list[BenchResult]


def as_result(time: float, found: Found) -> BenchResult:
    return BenchResult(time, build=found) if isinstance(found, str) else BenchResult(time, found)


def _first_problem(parser: BenchParser) -> str:
    return "line {}: {}".format(*parser.problems[0])


def notices_of(time: float, parser: BenchParser) -> list[BenchResult]:
    """Returns what a parser that has finished could not read."""
    notices = []
    if parser.problems:
        notices.append(f"Skipped {plural(len(parser.problems), 'row')} that cannot be read; {_first_problem(parser)}.")
    if parser.missing_end:
        notices.append(f"The results end without their {parser.missing_end}, so later rows may be missing.")
    return [BenchResult(time, notice=notice) for notice in notices]


def _text(data: bytes) -> str:
    text: str = webencodings.decode(data, "utf-8")[0]
    return text


def _is_server_log(lines: list[str]) -> bool:
    """Whether a server wrote these lines. A verbose one logs its prompts, and one of those may quote a table."""
    parser = LogParser()
    batches = (parser.feed(lines[start : start + _BATCH_LINES]) for start in range(0, len(lines), _BATCH_LINES))
    return any(isinstance(entry.event, _SERVER_EVENTS) for entries in batches for entry in entries)


def _is_table(head: bytes) -> bool:
    if head.startswith(_GZIP_MAGIC):
        return False
    text = _text(head)
    if not may_hold_results(text):
        return False
    lines = text.splitlines()
    if _is_server_log(lines):
        return False
    parser = BenchParser()
    has_row = any(not isinstance(found, str) for line in lines for found in parser.feed(line))
    return has_row or parser.saw_header or bool(parser.problems)


def parse_table(data: bytes, label: str) -> Table:
    if len(data) > _MAX_BYTES:
        raise UserError(f"{label} is over {_MAX_BYTES >> 20} MiB, the limit for a benchmark's output")
    parser = BenchParser()
    results: list[BenchResult] = []
    rows = 0
    # The last is what follows the last line end. splitlines would leave it out if it is empty.
    lines = (_text(data) + " ").splitlines()
    for number, line in enumerate(lines, 1):
        read = parser.feed if number < len(lines) else parser.finish
        found = [as_result(0.0, one) for one in read(line)]
        results += found
        rows += len([result for result in found if result.row])
        if rows + len(parser.problems) > MAX_ROWS:
            raise UserError(f"{label} has over {MAX_ROWS:,} rows, the limit for a benchmark's output")
    if not rows and parser.problems:
        raise UserError(f"{label}, {_first_problem(parser)}")
    if not rows:
        raise UserError(f"{label} has a benchmark's header, but no result")
    return results + notices_of(0.0, parser)


def _head(path: str) -> bytes:
    try:
        with Path(path).open("rb") as file:
            return file.read(_HEAD_BYTES)
    except OSError:
        return b""  # The log's reader says what is wrong.


def _refill(head: bytes, rest: BinaryIO) -> int:
    """A new pipe that gives what we took from the old one, and then the rest of that."""
    read_end, write_end = os.pipe()

    def copy() -> None:
        with contextlib.suppress(OSError), rest, os.fdopen(write_end, "wb") as pipe:
            pipe.write(head)
            shutil.copyfileobj(rest, pipe)

    threading.Thread(target=copy, daemon=True).start()
    return read_end


def _table_in_pipe(target: Target, log: LogSpec) -> tuple[Table | None, Target]:
    name = log.names[0]
    try:
        pipe = os.fdopen(os.dup(0) if name == "-" else os.open(name, os.O_RDONLY), "rb")
        head = pipe.read(_HEAD_BYTES)
    except OSError:
        return None, target
    if _is_table(head):
        with pipe:
            return parse_table(head + pipe.read(_MAX_BYTES), log.label), target
    refilled = _refill(head, pipe)
    if name != "-":
        return None, replace(target, log=LogSpec("pipe", (f"/dev/fd/{refilled}",)))
    os.dup2(refilled, 0)
    os.close(refilled)
    return None, target


def _table_file(targets: Sequence[Target]) -> str | None:
    names = [name for one in targets if one.log and one.log.kind == "file" for name in one.log.names]
    return next((name for name in names if _is_table(_head(name)) and not is_recording(Path(name))), None)


def table_in(targets: Sequence[Target]) -> tuple[Table | None, Sequence[Target]]:
    """Returns the llama-bench table that the targets hold, if any, and the targets to read on from.

    Looking into a pipe takes from it, so use those in place of the ones given.
    """
    log = targets[0].log if len(targets) == 1 and not targets[0].endpoint else None
    if log and log.kind == "pipe":
        table, target = _table_in_pipe(targets[0], log)
        return table, [target]
    name = _table_file(targets)
    if name is None:
        return None, targets
    if log is None or len(log.names) > 1:
        raise UserError(
            f"{name} is a benchmark's output, and opens alone; to set runs side by side, use llmtop compare"
        )
    with Path(name).open("rb") as file:
        return parse_table(file.read(_MAX_BYTES + 1), name), targets


def refuse_table(targets: Sequence[Target]) -> None:
    """Refuses a file of llama-bench's output, for the commands that watch a server."""
    if name := _table_file(targets):
        raise UserError(f"{name} is a benchmark's output, with nothing to watch; give it to llmtop report or compare")
