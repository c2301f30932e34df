"""Logs that arrive as a stream: a pipe, or the output of `docker logs` or `journalctl`."""

import asyncio
import contextlib
import os
import subprocess
import threading
import time
from collections.abc import AsyncGenerator, Callable
from datetime import UTC, datetime
from functools import partial

from llmtop.errors import UserError
from llmtop.sources.hub import off_loop
from llmtop.sources.logs.feed import Batches, LogFeed, in_batches
from llmtop.sources.logs.tail import CHUNK_BYTES
from llmtop.sources.spec import LogSpec
from llmtop_parsers.text import LineSplitter, printable
from llmtop_parsers.wrappers import unwrap

# A stream opens with its past, all at once. The first pause is where the present begins.
_PAUSE_S = 0.3
_FIRST_LINE_S = 1.0
_MAX_HELD_LINES = 200_000
_LONG_AGO_S = 400 * 86400
# Far more than a server writes while we are busy, so that it never waits for us.
_MAX_QUEUED_CHUNKS = 8192
_REATTACH_S = 1.0
# journalctl says this, exits with 0 and, when it follows, waits for entries that it will never see.
_HINT_OF_NO_RIGHTS = "Hint: You are currently not seeing messages from"
_NO_RIGHTS = "insufficient permissions to read the system's journal; that takes the group systemd-journal"
_NO_ENTRIES = "no entries since boot; check the unit's name"


async def pipe_lines(open_pipe: Callable[[], int], feed: LogFeed | None = None) -> Batches:
    """Yields a pipe's lines, and tells `feed` how long they have waited.

    A thread drains the pipe, whatever the screen is doing, since a full pipe would freeze the server.
    """
    loop = asyncio.get_running_loop()
    room = threading.Semaphore(_MAX_QUEUED_CHUNKS)
    chunks: asyncio.Queue[tuple[bytes, float]] = asyncio.Queue()
    now = feed.hub.now if feed else time.time

    def drain() -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            with contextlib.suppress(OSError):
                descriptor = open_pipe()
                while room.acquire() and (chunk := os.read(descriptor, CHUNK_BYTES)):
                    loop.call_soon_threadsafe(chunks.put_nowait, (chunk, now()))
            loop.call_soon_threadsafe(chunks.put_nowait, (b"", now()))

    threading.Thread(target=drain, daemon=True).start()
    splitter = LineSplitter()
    while True:
        chunk, arrived = await chunks.get()
        if feed:
            feed.note_lag(None if chunks.empty() else arrived)
        if not chunk:
            break
        room.release()
        yield splitter.feed(chunk)
        await asyncio.sleep(0)
    yield splitter.feed(b"", final=True)


async def follow_stream(
    feed: LogFeed, batches: Batches, *, ends: bool, trim_past: Callable[[list[str]], list[str]] | None = None
) -> None:
    """Feeds a stream's past, and then its new lines.

    With `ends`, a stream that closes without ever pausing is a saved log. `trim_past` picks from its past.
    """
    pending = asyncio.ensure_future(anext(batches, None))

    async def burst(first_wait: float, most: float) -> Batches:
        nonlocal pending
        wait = first_wait
        count = 0
        deadline = feed.hub.now() + _FIRST_LINE_S * 3
        while count < most and (await asyncio.wait([pending], timeout=wait))[0]:
            if (lines := pending.result()) is None:
                return
            pending = asyncio.ensure_future(anext(batches, None))
            wait = _PAUSE_S
            count += len(lines)
            yield lines
            # A busy server never pauses, but it writes a few lines at a time, where its past comes in bulk.
            if len(lines) < 100 and feed.hub.now() > deadline:
                return

    try:
        feed.status("loading")
        held = [lines async for lines in burst(_FIRST_LINE_S, _MAX_HELD_LINES)]
        if sum(map(len, held)) >= _MAX_HELD_LINES:
            feed.anchor_long_ago(held[0], _LONG_AGO_S)
            await feed.read_past(in_batches(held))
            held.clear()
            await feed.read_past(burst(_PAUSE_S, float("inf")))
        else:
            if trim_past:
                held = [trim_past([line for lines in held for line in lines])]
            await feed.read_history(partial(in_batches, held), feed.hub.now())
            held.clear()
        if ends and pending.done() and pending.result() is None:
            feed.status("saved")
            return
        if feed.state == "loading":
            feed.status("ok" if feed.understood else "waiting")
        while (lines := await pending) is not None:
            feed.read_live(lines)
            pending = asyncio.ensure_future(anext(batches, None))
        feed.status("ended", "the pipe was closed")
    finally:
        pending.cancel()
        await asyncio.gather(pending, return_exceptions=True)
        await batches.aclose()


def _client_command(log: LogSpec, *, follow: bool, since: float | None) -> list[str]:
    name = log.names[0]
    following = ["--follow"] if follow else []
    if log.kind == "docker":
        after = ["--since", datetime.fromtimestamp(since, UTC).isoformat()] if since else []
        return ["docker", "logs", "--timestamps", *following, *after, name]
    unit = f"--user-unit={name.removeprefix('user/')}" if name.startswith("user/") else f"--unit={name}"
    # Without --all, journalctl hides the padded timing lines as "blob data".
    options = ["--all", "--no-pager", "--no-tail", "--output=short-iso-precise"]
    return ["journalctl", unit, *options, f"--since=@{int(since)}" if since else "--boot", *following]


def _stamp(line: str) -> float | None:
    return next((inner.wall for inner in unwrap(line)), None)


async def _output_of(client: "subprocess.Popen[bytes]") -> AsyncGenerator[bytes, None]:
    assert client.stdout is not None
    read = partial(client.stdout.read, CHUNK_BYTES)
    while chunk := await off_loop(read):
        yield chunk


class ClientLog:
    """A log read through its own command-line client."""

    def __init__(self, log: LogSpec) -> None:
        self._log = log
        self._last_stamp: float | None = None
        self._lacks_rights = False
        self._has_more_waiting = False
        self.complaint = ""

    async def lines(self, *, follow: bool) -> Batches:
        """Yields the lines of one run of the client, without those that an earlier run gave."""
        command = _client_command(self._log, follow=follow, since=self._last_stamp)
        resume = self._last_stamp
        # Not asyncio's subprocess: ending one takes turns of the loop, which a task cancelled at exit may not get.
        try:
            client = subprocess.Popen(
                command, bufsize=0, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
            )
        except OSError as error:
            raise UserError(f"{self._log.label} needs the {command[0]} command: {error.strerror}") from None
        splitter = LineSplitter()
        own_words = ""
        try:
            async for chunk in _output_of(client):
                lines = [line for line in splitter.feed(chunk) if line]
                self._has_more_waiting = len(chunk) == CHUNK_BYTES
                if self._last_stamp is None and any(line.startswith(_HINT_OF_NO_RIGHTS) for line in lines):
                    self._lacks_rights = True
                if resume is not None:
                    lines = [line for line in lines if (_stamp(line) or float("inf")) > resume]
                if lines:
                    # The server's lines all have a stamp, so one without is the client's.
                    stamp = _stamp(lines[-1])
                    self._last_stamp = stamp or self._last_stamp
                    own_words = "" if stamp else lines[-1]
                    yield lines
            if failed := await off_loop(client.wait):
                self.complaint = printable(own_words[:200] or f"{command[0]} exited with status {failed}")
            else:
                self.complaint = self._why_empty()
        finally:
            client.kill()
            client.wait()
            if client.stdout:
                client.stdout.close()

    def _why_empty(self) -> str:
        """Returns why a journal gave no lines.

        A user without rights still sees a unit that runs as that user, so the hint alone proves nothing.
        """
        if self._log.kind != "journal" or self._last_stamp is not None:
            return ""
        return _NO_RIGHTS if self._lacks_rights else _NO_ENTRIES

    async def _tell_of_missing_rights(self, feed: LogFeed) -> None:
        await feed.caught_up.wait()
        if why := self._why_empty():
            feed.status("down", why)

    async def _followed(self, feed: LogFeed) -> Batches:
        with contextlib.ExitStack() as stack:
            async with contextlib.aclosing(self.lines(follow=True)) as batches:
                async for lines in batches:
                    if self._lacks_rights and self._last_stamp is None:
                        stack.callback(asyncio.create_task(self._tell_of_missing_rights(feed)).cancel)
                    is_behind = self._has_more_waiting and feed.caught_up.is_set()
                    feed.note_lag(self._last_stamp if is_behind else None)
                    yield lines

    async def forever(self, feed: LogFeed) -> Batches:
        while True:
            async with contextlib.aclosing(self._followed(feed)) as batches:
                async for lines in batches:
                    yield lines
            await feed.caught_up.wait()
            feed.status("down", self.complaint or "it has stopped; waiting for it to start again")
            await asyncio.sleep(_REATTACH_S)
