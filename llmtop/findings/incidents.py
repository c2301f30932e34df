"""Things that happened at one moment, as the rules look back on them."""

from collections.abc import Iterator
from typing import TypeVar

from llmtop.model.request import Request
from llmtop.model.server import Server
from llmtop_parsers.events import CacheEvent, Fault, Preempted

_Event = TypeVar("_Event", Fault, CacheEvent, Preempted, Request)

# Something that happened at one moment stays open this long, so that it is seen.
LINGER_S = 120.0


def lately(server: Server, kind: type[_Event]) -> Iterator[tuple[float, _Event]]:
    """Newest first."""
    for time, event in reversed(server.incidents):
        if time < (server.now or 0.0) - LINGER_S:
            return
        if isinstance(event, kind):
            yield time, event
