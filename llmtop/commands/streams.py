"""Standard output and standard error, for the length of a command."""

import errno
import io
import os
from collections.abc import Iterable
from typing import Any, TextIO

# The reader left early, as `head` does. Windows gives the second.
_READER_LEFT = (errno.EPIPE, errno.EINVAL)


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
