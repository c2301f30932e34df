"""A wrapper that stays the same over a block of lines, so that it is worked out once and then cut off by its width."""

import re
from dataclasses import dataclass

from llmtop_parsers.wrappers import STAMP, Line, unwrap

_MAX_WRAPPER_CHARS = 200
_SERVERS_OWN = re.compile(rf"(?<![^ ])(?:{STAMP}|slot |srv )")
_SECONDS = re.compile(r"\d\d:\d\d:(\d\d(?:\.\d{1,6})?)\d*")
_PROBE = "slot probe"


@dataclass(slots=True, frozen=True)
class Block:
    """Lines that differ in their wrapper only by the seconds of its clock: one process's, in one minute."""

    # What the wrapper says, with the wall time at the start of the minute.
    says: Line
    # The wrapper's text before and after the seconds.
    before: str = ""
    after: str = ""
    after_at: int = 0
    width: int = 0
    seconds: slice | None = None

    def holds(self, raw: str) -> bool:
        return raw.startswith(self.before) and raw.startswith(self.after, self.after_at)

    def wall(self, raw: str) -> float | None:
        """Returns a line's wall time. None if the wrapper has no clock, or the seconds are damaged."""
        if self.seconds is None or self.says.wall is None:
            return self.says.wall
        try:
            seconds = float(raw[self.seconds])
        except ValueError:
            return None
        return self.says.wall + seconds if 0 <= seconds < 60 else None

    def line(self, raw: str, start: int, uptime: float | None, debug: bool = False) -> Line:
        says = self.says
        return Line(raw[start:], says.service, says.pid, says.port, self.wall(raw), says.zoned, uptime, debug)


UNWRAPPED = Block(Line(""))


def block_of(raw: str) -> Block | None:
    """The block that a wrapped line of llama-server's opens, if its wrapper is only a prefix that we know."""
    own = _SERVERS_OWN.search(raw, 0, _MAX_WRAPPER_CHARS)
    if own is None or raw.startswith("{"):
        return None
    prefix = raw[: own.start()]
    if not prefix:
        return UNWRAPPED
    lines = unwrap(prefix + _PROBE)
    if len(lines) != 1:
        return None
    says = lines[0]
    if says.text != _PROBE or says.uptime is not None or says.partial:
        return None
    if says.wall is not None and (clock := _SECONDS.search(prefix)):
        minute = round(says.wall - float(clock[1]), 3)
        if minute % 60 == 0:
            says.wall = minute
            seconds = slice(*clock.span(1))
            return Block(says, prefix[: seconds.start], prefix[clock.end() :], clock.end(), len(prefix), seconds)
    return Block(says, prefix, width=len(prefix))
