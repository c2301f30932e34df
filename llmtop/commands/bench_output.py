"""Passes the output of llama-bench on to the user, and picks its results out on the way."""

import asyncio
import contextlib
import os
import re
from collections.abc import AsyncIterator, Sequence
from pathlib import PurePath

from llmtop.commands.bench_input import MAX_ROWS, as_result, notices_of
from llmtop.records import BenchResult
from llmtop.sources.hub import Hub, off_loop
from llmtop_parsers.bench import BenchParser, Found
from llmtop_parsers.text import LineSplitter

# People keep two builds side by side as llama-bench-old and llama-bench.new.
_PROGRAM = re.compile(r"llama-(?:batched-)?bench(?:[-_.].*)?", re.IGNORECASE)
_SUBCOMMANDS = ("bench", "batched-bench")
_WRAPPERS = frozenset({"env", "taskset", "numactl", "nice", "chrt", "time", "timeout", "stdbuf", "sudo"})
_CHUNK_BYTES = 1 << 16
_STDOUT = 1


def is_bench(command: Sequence[str]) -> bool:
    names = [PurePath(word).name for word in command]
    if names[0].removesuffix(".exe") == "llama":
        return len(names) > 1 and names[1] in _SUBCOMMANDS
    return any(map(_PROGRAM.fullmatch, names if names[0] in _WRAPPERS else names[:1]))


def _pass_on(chunk: bytes) -> None:
    # If the reader has left, the benchmark is still worth recording.
    with contextlib.suppress(OSError):
        while chunk:
            chunk = chunk[os.write(_STDOUT, chunk) :]


@contextlib.asynccontextmanager
async def keeping_results(command: Sequence[str], hub: Hub) -> AsyncIterator[int | None]:
    """Gives the command's standard output: a pipe for llama-bench, and None, which is our own, for any other."""
    if not is_bench(command):
        yield None
        return
    loop = asyncio.get_running_loop()
    read_end, write_end = os.pipe()
    splitter = LineSplitter()
    parser = BenchParser()
    seen = 0

    def keep(results: Sequence[Found]) -> None:
        nonlocal seen
        now = hub.now()
        for found in results:
            seen += 1
            if seen <= MAX_ROWS:
                hub.emit(as_result(now, found))

    def parse(chunk: bytes) -> None:
        keep([found for line in splitter.feed(chunk) for found in parser.feed(line)])

    def finish() -> None:
        keep(parser.finish("".join(splitter.feed(b"", final=True))))
        for notice in notices_of(hub.now(), parser):
            hub.emit(notice)
        if seen > MAX_ROWS:
            hub.emit(BenchResult(hub.now(), notice=f"Only the first {MAX_ROWS:,} results are kept."))

    def copy() -> None:
        """Passes the output on, and to the parser. It has its own thread, so the benchmark never waits for us."""
        with os.fdopen(read_end, "rb", buffering=0) as pipe:
            while chunk := pipe.read(_CHUNK_BYTES):
                _pass_on(chunk)
                loop.call_soon_threadsafe(parse, chunk)

    copying = off_loop(copy)
    try:
        yield write_end
    finally:
        os.close(write_end)
        await copying
        finish()
