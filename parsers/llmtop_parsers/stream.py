"""What is known of one process's lines, and an event as it comes out of them."""

import re
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from llmtop_parsers import events as ev
from llmtop_parsers.wrappers import Line

_REMEMBERED_LINES = 256
_MAX_UNCLAIMED = 4096
# journald's stamps are whole seconds. Within this much of them, the finer uptime is kept.
WALL_SLACK_S = 1.5
# These leave a timing header standing, for the bare lines that follow it.
UNDER_HEADER = frozenset({ev.PromptTiming, ev.DecodeTiming, ev.Acceptance, ev.Unreadable})


class Entry(NamedTuple):
    """An event, with its line and where that came from.

    `time` is on the log's own axis. `child` names a router's model, or its port until the name is known.
    """

    time: float | None
    service: str
    child: str
    text: str
    event: ev.Event


@dataclass(slots=True)
class Stream:
    """One process's lines."""

    service: str
    child: str
    time: float | None = None
    offset: float | None = None
    uptime: float | None = None
    wall: float | None = None
    wall_offset: float = 0.0
    backward_steps: int = 0
    header: tuple[int, int] | None = None
    stamp: Line | re.Match[str] | None = None
    debug: bool = False
    quoting: bool = False
    quoted_at: float | None = None
    ready: bool = False
    engine: ev.EngineName | None = None
    partial: str = ""
    recent: deque[tuple[float | None, str]] = field(default_factory=lambda: deque(maxlen=_REMEMBERED_LINES))
    # The wall time and the text of the last line that an engine's `Rewrite` replaced.
    last_rewritten: tuple[float | None, str] | None = None
    # LM Studio's blocks of timings so far, and whether the last is still open.
    perf_blocks: int = 0
    in_perf_block: bool = False
    # Access lines from before any line showed whose they are. Other programs in a log print the same ones.
    unclaimed: deque[tuple[str, ev.Event]] = field(default_factory=lambda: deque(maxlen=_MAX_UNCLAIMED))

    def has_printed(self, uptime: float | None, text: str) -> bool:
        """Whether this line came already with this stamp. With no stamp, whether it was the last."""
        for then, earlier in reversed(self.recent):
            if (then, earlier) == (uptime, text):
                return True
            if uptime is None or then is None or then < uptime:
                break
        return False
