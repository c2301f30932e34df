"""A client in tmux's control mode, which is told all that a pane prints.

`pipe-pane` would replace a pipe of the user's. This client sends only commands that read. It does without tmux's
read-only flag, since beside such a client tmux 3.7 refuses the user's own `send-keys`.
"""

import asyncio
import contextlib
import re
import subprocess
import sys
import threading
from collections import deque
from collections.abc import AsyncIterator
from pathlib import Path
from typing import IO

from llmtop.sources.logs.tail import CHUNK_BYTES
from llmtop.sources.tmux.pane import Pane

_RELAY = Path(__file__).with_name("relay.py")
_OCTAL = re.compile(rb"\\([0-3][0-7]{2})")
# After any of these, the pane may have been closed or moved.
_LAYOUT_CHANGES = (b"%layout-change", b"%window-close", b"%unlinked-window-", b"%session-changed")
# Begins the reply to a command of ours. One that a user's hook runs has a 0 at the end.
_REPLY = re.compile(rb"%begin \d+ \d+ 1$")
_ATTACHED = re.compile(rb"%session-changed ")


class ControlClient:
    def __init__(self, pane: Pane, commands: IO[bytes], replies: asyncio.StreamReader) -> None:
        self._pane = pane
        self._commands = commands
        self._replies = replies
        self._lines: deque[bytes] = deque()
        self._unfinished = b""
        self._output_prefix = f"%output {pane.id} ".encode()
        # The last read took all that it could, so more is waiting.
        self.is_behind = False

    async def past(self) -> bytes | None:
        """Returns all that the pane holds, or None if it has gone. `output` goes on from exactly there."""
        # tmux would run an earlier command before it attaches us, and the output between the two would be lost.
        if await self._skip_to(_ATTACHED) is None:
            return None
        self._send(f"display-message -p -t {self._pane.id} '#{{cursor_x}}' ; {' '.join(self._pane.capture)}")
        column = await self._next_reply()
        rows = None if column is None else await self._next_reply()
        if rows is None:
            return None
        # The rows under the cursor are empty, and the cursor may stand within a line.
        return b"\n".join(rows).rstrip(b"\n") + (b"\n" if column == [b"0"] else b"")

    async def output(self) -> AsyncIterator[bytes]:
        """Yields what the pane prints, until it leaves the session or the client is detached."""
        printed: list[bytes] = []
        while (line := await self._next_line()) is not None:
            if line.startswith(self._output_prefix):
                printed.append(line.removeprefix(self._output_prefix))
            elif line.startswith(_LAYOUT_CHANGES):
                self._send("list-panes -s -F '#{pane_id}'")
            elif _REPLY.match(line) and self._pane.id.encode() not in (await self._reply(line) or ()):
                break
            if printed and not self._lines:
                yield _unescaped(printed)
                printed = []
        yield _unescaped(printed)

    def _send(self, command: str) -> None:
        with contextlib.suppress(BrokenPipeError):  # The end of its output will tell.
            self._commands.write(f"{command}\n".encode())

    async def _next_line(self) -> bytes | None:
        while not self._lines:
            await asyncio.sleep(0)
            if not (chunk := await self._replies.read(CHUNK_BYTES)):
                return None
            self.is_behind = len(chunk) == CHUNK_BYTES
            *lines, self._unfinished = (self._unfinished + chunk).split(b"\n")
            self._lines += lines
        return self._lines.popleft()

    async def _skip_to(self, start: re.Pattern[bytes]) -> bytes | None:
        while (line := await self._next_line()) is not None:
            if start.match(line):
                return line
        return None

    async def _next_reply(self) -> list[bytes] | None:
        begin = await self._skip_to(_REPLY)
        return None if begin is None else await self._reply(begin)

    async def _reply(self, begin: bytes) -> list[bytes] | None:
        """Returns a reply's lines, or None for an error. Its last line repeats the numbers of its first."""
        numbers = begin.removeprefix(b"%begin")
        lines: list[bytes] = []
        while (line := await self._next_line()) not in (None, b"%error" + numbers):
            if line == b"%end" + numbers:
                return lines
            lines.append(line or b"")
        return None


def _unescaped(parts: list[bytes]) -> bytes:
    return _OCTAL.sub(lambda found: bytes([int(found[1], 8)]), b"".join(parts))


@contextlib.asynccontextmanager
async def attached(pane: Pane, session: str) -> AsyncIterator[ControlClient]:
    # With the pane as its target, tmux would select it. Without -E, it would give the session our variables.
    attach = [*pane.tmux, "-C", "attach-session", "-E", "-f", "ignore-size", "-t", session]
    relay = subprocess.Popen(
        [sys.executable, "-I", "-S", _RELAY, *attach],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    assert relay.stdin is not None
    reader = asyncio.StreamReader()
    with contextlib.ExitStack() as stack:
        # It ends by itself once its pipes are closed, and we do not wait for that.
        stack.callback(threading.Thread(target=relay.wait, daemon=True).start)
        stack.callback(relay.stdin.close)
        loop = asyncio.get_running_loop()
        pipe, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), relay.stdout)
        stack.callback(pipe.close)
        yield ControlClient(pane, relay.stdin, reader)
