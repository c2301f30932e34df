"""Standard output and standard error, for the length of a command."""

import contextlib
import errno
import io
import os
import sys
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

# The reader left early, as `head` does. Windows gives the second.
_READER_LEFT = (errno.EPIPE, errno.EINVAL)
# While nobody reads, so many of the latest lines wait.
_MAX_WAITING_LINES = 1000
_LAST_LINES_S = 2.0


class GuardedStream:
    """Writes UTF-8. A failed write does not raise, so the command still ends with its own exit status."""

    def __init__(self, stream: TextIO | None) -> None:
        # Python gives None for a stream that was closed before it started.
        self._stream = stream or io.StringIO()
        self.failure: str | None = None
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
        except OSError as error:
            self._give_up(error)
        return len(text)

    def writelines(self, texts: Iterable[str]) -> None:
        for text in texts:
            self.write(text)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except OSError as error:
            self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        if error.errno not in _READER_LEFT:
            self.failure = error.strerror
        # What is still buffered must go somewhere, or Python would complain at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())


class _BackgroundStream(io.TextIOBase):
    """Hands whole lines to a thread that writes them, so that a reader who has stopped holds up only that thread."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._unfinished = ""
        self._waiting: deque[str] = deque(maxlen=_MAX_WAITING_LINES)
        self._has_changed = threading.Condition()
        self._is_over = False
        self._thread = threading.Thread(target=self._pass_on, name="stderr", daemon=True)
        self._thread.start()

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def write(self, text: str) -> int:
        with self._has_changed:
            *lines, self._unfinished = (self._unfinished + text).split("\n")
            self._waiting += lines
            self._has_changed.notify()
        return len(text)

    def finish(self) -> None:
        with self._has_changed:
            self._is_over = True
            self._has_changed.notify()
        self._thread.join(_LAST_LINES_S)

    def _next_line(self) -> str | None:
        with self._has_changed:
            self._has_changed.wait_for(lambda: self._waiting or self._is_over)
            return self._waiting.popleft() if self._waiting else None

    def _pass_on(self) -> None:
        while (line := self._next_line()) is not None:
            # Not through sys.stderr: Python could not exit while a blocked write held that one's lock.
            with (
                contextlib.suppress(OSError),
                open(self._descriptor, "w", encoding="utf-8", errors="backslashreplace", closefd=False) as stream,
            ):
                stream.write(f"{line}\n")


@contextlib.contextmanager
def errors_in_background() -> Iterator[None]:
    """While the block runs, printing on standard error never waits."""
    try:
        stream = _BackgroundStream(sys.stderr.fileno())
    except io.UnsupportedOperation:  # It was closed before we started, or is in memory.
        yield
        return
    try:
        with contextlib.redirect_stderr(stream):
            yield
    finally:
        stream.finish()
