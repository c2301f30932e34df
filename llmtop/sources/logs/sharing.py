"""Keeps another server's lines out of a server's figures, where both write one log. No line says whose it is."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable

from llmtop_parsers import events as ev
from llmtop_parsers.stream import Entry
from llmtop_parsers.turnover import shows_start

SHARED_LOG = "it is shared with another server. Give each its own, to get each request's figures"
_SHARED = ev.Unreadable("shared")


def ends_shared(entries: Iterable[Entry], *, was_shared: bool) -> bool:
    """Whether the lines since the last load are of several servers. A router's models have their own prefixes."""
    for entry in entries:
        if isinstance(entry.event, ev.Unreadable | ev.Lifecycle) and not entry.child:
            was_shared = entry.event == _SHARED or (was_shared and not shows_start(entry.event))
    return was_shared


class SharingGuard:
    """Holds a log's new lines back from the first line of a start, until it is known whose start that is.

    `has_other_writer` looks in the process table, and `on_shared` is called if it finds one.
    """

    def __init__(self, has_other_writer: Callable[[], Awaitable[bool]], on_shared: Callable[[], None]) -> None:
        self._has_other_writer = has_other_writer
        self._on_shared = on_shared
        self._waiting: list[Callable[[], None]] = []
        self._check: asyncio.Task[None] | None = None

    def pass_on(self, entries: list[Entry], emit: Callable[[], None]) -> None:
        if self._waiting:
            self._waiting.append(emit)
        elif any(shows_start(entry.event) and not entry.child for entry in entries):
            self._waiting.append(emit)
            self._check = asyncio.create_task(self._look())
        else:
            emit()

    async def _look(self) -> None:
        is_shared = False
        try:
            is_shared = await self._has_other_writer()
        finally:
            if is_shared:
                self._on_shared()
            else:
                for emit in self._waiting:
                    emit()
            self._waiting = []
