"""The programs that a benchmark runs: servers and loads, which it stops, and `--setup`, which it does not undo."""

import asyncio
import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import psutil

from llmtop.sources.hub import off_loop
from llmtop.sources.logs.tail import CHUNK_BYTES
from llmtop.sources.process import read_or
from llmtop_parsers.text import LineSplitter

_SUPERVISOR = Path(__file__).with_name("supervisor.py")
_KEPT_LINES = 200
_MAX_REASON_CHARS = 200
_LAST_OUTPUT_S = 1.0
# From the most telling: the end of a traceback, a line marked as an error, and one that reads like one.
_ERRORS = (
    re.compile(r"^(?:\(.*?\) )?\w*(?:Error|Exception): "),
    re.compile(r"^[\d.]* ?E |^(?:error|Error|ERROR)"),
    re.compile(r"error|failed|couldn't|cannot|not found|out of memory", re.IGNORECASE),
)
_LOG_PREFIX = re.compile(r"^(?:[\d.]+ )?[EWI] (?:srv +)?|^error: ")


def telling_line(lines: Sequence[str]) -> str:
    """Returns the line of a program's output that best says why it failed. It is empty if none reads like an error."""
    texts = [" ".join(line.split()) for line in lines if line.strip()]
    found = (text for pattern in _ERRORS for text in texts if pattern.search(text))
    return _LOG_PREFIX.sub("", next(found, ""))


def ending_words(what: str, status: int, line: str = "") -> str:
    """`line` must be fit to show already, since cutting it could hide the end of a secret from the search for it."""
    how = f"ended with status {status}"
    with contextlib.suppress(ValueError):
        how = f"was ended by {signal.Signals(-status if status < 0 else status - 128).name}"
    return f"{what} {how}: {line[:_MAX_REASON_CHARS].rstrip('.')}" if line else f"{what} {how}"


class Supervised:
    """A command that cannot outlive llmtop. A string is run by the shell.

    With `on_output`, a thread drains all that it prints, so that it never waits for us. Otherwise its standard output
    is dropped, and its standard error too unless `shows_errors`.
    """

    def __init__(
        self,
        command: str | Sequence[str],
        environment: Mapping[str, str],
        on_output: Callable[[bytes], None] | None = None,
        *,
        shows_errors: bool = False,
    ) -> None:
        words = ["shell", command] if isinstance(command, str) else ["exec", *command]
        errors = None if shows_errors else subprocess.STDOUT
        self._supervisor = subprocess.Popen(
            [sys.executable, "-P", str(_SUPERVISOR), *words],
            env={**os.environ, **environment},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE if on_output else subprocess.DEVNULL,
            stderr=errors,
            # Ctrl-C and a closed terminal then reach only llmtop, which stops things in order.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self._lines: deque[str] = deque(maxlen=_KEPT_LINES)
        self._drainer = threading.Thread(target=self._drain, args=[on_output], daemon=True)
        self._drainer.start()

    def _drain(self, on_output: Callable[[bytes], None] | None) -> None:
        output = self._supervisor.stdout
        if output is None or on_output is None:
            return
        splitter = LineSplitter()
        with output:
            while chunk := os.read(output.fileno(), CHUNK_BYTES):
                on_output(chunk)
                self._lines += splitter.feed(chunk)
        self._lines += splitter.feed(b"", final=True)

    @property
    def status(self) -> int | None:
        return self._supervisor.poll()

    def family(self) -> list[psutil.Process]:
        return read_or([], lambda: psutil.Process(self._supervisor.pid).children(recursive=True))

    def _wait(self) -> int:
        status = self._supervisor.wait()
        self._drainer.join(_LAST_OUTPUT_S)
        return status

    async def wait(self) -> int:
        return await off_loop(self._wait)

    @property
    def last_lines(self) -> list[str]:
        """Whole once `wait` has returned."""
        return list(self._lines)

    async def stop(self) -> None:
        if self._supervisor.stdin:
            self._supervisor.stdin.close()
        try:
            await self.wait()
        except asyncio.CancelledError:
            # llmtop is on its way out, and must not leave before the server does.
            self._wait()
            raise


async def run_setup(script: str) -> tuple[int, str]:
    """Returns its exit status and its most telling line. It keeps our terminal, where sudo may ask for a password."""
    # A pipe would stay open for as long as anything that it starts in the background.
    with tempfile.TemporaryFile() as output:
        child = await asyncio.create_subprocess_shell(script, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        try:
            status = await child.wait()
        except asyncio.CancelledError:
            with contextlib.suppress(psutil.Error):
                shell = psutil.Process(child.pid)
                for process in (shell, *shell.children(recursive=True)):
                    read_or(None, process.terminate)
            raise
        output.seek(max(0, output.seek(0, os.SEEK_END) - CHUNK_BYTES))
        lines = output.read().decode(errors="replace").strip().splitlines()
        return status, telling_line(lines) or "".join(lines[-1:])
