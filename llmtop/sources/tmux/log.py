"""Feeds a pane's past and its new lines to the parser, as a log's."""

import asyncio
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice

from llmtop.errors import UserError
from llmtop.records import LINES_ARE_GONE
from llmtop.sources.hub import off_loop
from llmtop.sources.logs.feed import LogFeed, in_batches
from llmtop.sources.tmux.control import ControlClient, attached
from llmtop.sources.tmux.pane import Pane
from llmtop_parsers import events as ev
from llmtop_parsers.messages import parse_message
from llmtop_parsers.text import LineSplitter
from llmtop_parsers.turnover import shows_start
from llmtop_parsers.wrappers import unwrap

# What a terminal does not show: colours, moves of the cursor, titles and choices of character set.
_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[]k_P][^\x07\x1b]*(?:\x07|\x1b\\)|[ -/]*[0-~])")
# Keys that were pressed in the pane, such as ^C, ^L or an arrow, stand before the server's next line.
_ECHOED_KEYS = re.compile(r"^(?:\^\[[\[O][0-9;]*[A-Za-z~]|\^[@-_?])+")
# So many of the server's lines in a row hold several timings, and so come only once.
_OVERLAP_LINES = 30
_REATTACH_S = 0.5
_RETRY_S = 10.0


def as_shown(lines: Iterable[str]) -> list[str]:
    shown = (_ECHOED_KEYS.sub("", _ESCAPE.sub("", line)).rstrip() for line in lines)
    return list(filter(None, shown))


def _server_lines(lines: Iterable[str]) -> Iterator[tuple[int, str, ev.Event]]:
    """Yields the place, text and event of each line that tells something. Any poll can make a server say it is idle."""
    for index, raw in enumerate(lines):
        for line in unwrap(raw):
            message = parse_message(line.text.strip())
            if message and not isinstance(message[0], ev.Idle):
                yield index, raw, message[0]


def begins_with_start(past: Sequence[str]) -> bool:
    """Whether a pane still holds its first launch from the start. It may have been cleared, or have scrolled on."""
    events = (event for _, _, event in _server_lines(past))
    return shows_start(next((one for one in events if shows_start(one) or type(one) in ev.OF_A_REQUEST), None))


def last_server_lines(lines: Sequence[str]) -> list[str]:
    newest_first = islice(_server_lines(reversed(lines)), _OVERLAP_LINES)
    return [text for _, text, _ in newest_first][::-1]


def unread_part(past: Sequence[str], last_read: Sequence[str]) -> Sequence[str] | None:
    """Returns the lines of a pane's past that follow the server's lines that were read last, if it still has those.

    A shell's lines are not compared, since they look different once they are on the screen.
    """
    held: deque[str] = deque(maxlen=len(last_read))
    end = None
    for index, text, _ in _server_lines(past):
        held.append(text)
        # At its top, the pane may hold only the last of them.
        if held and list(held) == list(last_read)[-len(held) :]:
            end = index
    return None if end is None else past[end + 1 :]


class PaneLog:
    def __init__(self, feed: LogFeed, pane: Pane) -> None:
        self._feed = feed
        self._pane = pane
        self._last_read: deque[str] = deque(maxlen=_OVERLAP_LINES)
        self._last_line = ""
        self._has_read_past = False

    async def read_once(self) -> None:
        place = await off_loop(self._pane.place)
        if place is None:
            raise UserError(f"{self._pane.log.label} was closed")
        text = await off_loop(self._pane.text)
        await self._read_past(as_shown(text.splitlines()), place.quiet_since)

    async def follow(self) -> None:
        """Follows the pane until it is closed. Our client may be detached meanwhile, as by `tmux attach -d`."""
        self._feed.status("loading")
        while place := await off_loop(self._pane.place):
            async with attached(self._pane, place.session) as client:
                await self._follow(client)
            await asyncio.sleep(_RETRY_S if self._feed.state == "down" else _REATTACH_S)
        self._feed.status("ended", "its tmux pane was closed")

    async def _follow(self, client: ControlClient) -> None:
        feed = self._feed
        text = await client.past()
        if text is None:
            feed.status("down", "its tmux pane cannot be read")
            return
        splitter = LineSplitter()
        past = as_shown(splitter.feed(text))
        if self._has_read_past:
            self._catch_up(past)
        else:
            # Asked only now, since the pane may have printed more until it was captured.
            place = await off_loop(self._pane.place)
            await self._read_past(past, place.quiet_since if place else feed.hub.now())
        feed.status("ok" if feed.understood else "waiting")
        behind_since = None
        async for printed in client.output():
            behind_since = (behind_since or feed.hub.now()) if client.is_behind else None
            feed.note_lag(behind_since)
            self._read_live(as_shown(splitter.feed(printed)))

    async def _read_past(self, past: list[str], written_at: float) -> None:
        if self._feed.counts_whole_past and not begins_with_start(past):
            self._feed.status("loading", LINES_ARE_GONE)
        await self._feed.read_history(partial(in_batches, [past]), written_at)
        self._remember(past)
        self._has_read_past = True

    def _catch_up(self, past: Sequence[str]) -> None:
        unread = unread_part(past, self._last_read)
        if unread is None:
            self._feed.status("ok", LINES_ARE_GONE)
            unread = past
        elif self._last_line in unread and self._last_line != self._last_read[-1]:
            # The lines up to it tell nothing, but the parser would remark on their coming twice.
            unread = unread[unread.index(self._last_line) + 1 :]
        self._read_live(list(unread))

    def _read_live(self, lines: list[str]) -> None:
        self._remember(lines)
        self._feed.read_live(lines)

    def _remember(self, lines: Sequence[str]) -> None:
        self._last_read += last_server_lines(lines)
        self._last_line = lines[-1] if lines else self._last_line
