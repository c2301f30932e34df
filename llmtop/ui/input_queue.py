"""Gives the app the terminal's input one event at a time, however much arrives together.

Textual sends each event on to a widget as soon as it is read, and each widget has a queue of its own. So in a burst,
later events would already be on their way to a page, prompt or row that an earlier one is about to close.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from itertools import islice, takewhile

from textual import events
from textual.app import App
from textual.message import Message
from textual.screen import Screen

from llmtop.ui.command_palette import CommandScreen

_INPUT = (events.InputEvent, events.Paste, events.AppFocus, events.AppBlur)
# Opening a page takes some dozens. The limit keeps widgets that never come to rest from shutting out all input.
_MOST_ROUNDS = 1000
_ARROWS = ("up", "down", "left", "right")
# Few enough that Ctrl-C is never far behind.
_MOST_TOGETHER = 20


def is_input(message: Message) -> bool:
    """Whether it comes from the terminal. One that is forwarded has been to a widget, and is on its way back up."""
    return isinstance(message, _INPUT) and not message.is_forwarded


def points_at_removed_widget(event: Message, screen: Screen[object]) -> bool:
    """A removed widget keeps its place on the screen until the next frame, and Textual cannot handle a click on it."""
    if not isinstance(event, events.MouseEvent):
        return False
    return any(not widget.is_attached for widget, _ in screen.get_widgets_at(event.x, event.y))


def _only_moves(event: Message) -> bool:
    is_arrow = isinstance(event, events.Key) and event.key in _ARROWS
    return is_arrow or isinstance(event, events.MouseScrollUp | events.MouseScrollDown)


class InputQueue:
    """Holds each event until all that the one before it set off has been handled."""

    def __init__(self, app: App[None], deliver: Callable[[Message], object]) -> None:
        self._app = app
        self._deliver = deliver
        self._waiting: deque[Message] = deque()
        self._has_input = asyncio.Event()

    def put(self, event: Message) -> None:
        waiting = self._waiting
        if isinstance(event, events.Key) and event.key == "ctrl+c":
            waiting.clear()
        elif isinstance(event, events.MouseMove) and waiting and isinstance(waiting[-1], events.MouseMove):
            # Only where the pointer ends up matters.
            waiting.pop()
        waiting.append(event)
        self._has_input.set()

    def put_first(self, event: Message) -> None:
        self._waiting.appendleft(event)
        self._has_input.set()

    async def run(self) -> None:
        while await self._has_input.wait():
            await self._settle()
            if self._app.return_code is not None:
                return
            # The wheel and the arrows close nothing. One by one, they would fall behind while a long file is read.
            moves = list(takewhile(_only_moves, islice(self._waiting, _MOST_TOGETHER)))
            for _ in range(max(1, len(moves))):
                self._deliver(self._waiting.popleft())
            if not self._waiting:
                self._has_input.clear()

    async def _settle(self) -> None:
        """Returns once neither the app nor anything on its screen has a message left to handle."""
        app = self._app
        for _ in range(_MOST_ROUNDS):
            # The app's queue can be empty while one of its handlers waits, as for a page to open.
            reached = asyncio.Event()
            app.call_later(reached.set)
            await reached.wait()
            screen = app.screen
            if isinstance(screen, CommandScreen) and screen.is_too_early_for(self._waiting[0]):
                await asyncio.sleep(0.005)
            elif not any(node.message_queue_size for node in (app, *screen.walk_children(with_self=True))):
                return
