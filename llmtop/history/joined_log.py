"""Joins the watches' copies of a launch's log into one, in which each line stands once."""

import math
from collections.abc import Sequence

from llmtop.history.line_matching import Pair, shared_lines
from llmtop.history.log_copy import Line, LogCopy
from llmtop_parsers.stream import Entry

Span = tuple[float, float]


def _just_after(time: float) -> float:
    return math.nextafter(time, math.inf)


class JoinedLog:
    """Takes the copies, the earliest watch's first."""

    def __init__(self) -> None:
        self.lines: list[Line] = []
        self.copies: list[LogCopy] = []
        self._has_start = False
        # The joined line at which each copy begins, where that is of its past.
        self._first_lines: dict[LogCopy, Line] = {}

    def add(self, copy: LogCopy) -> None:
        new = copy.lines
        copy.lines = []
        for line in new:
            line.followed_until = copy.followed_until
        if not new or not self.lines or self._follows_all(new[0]):
            self.lines += self._placed(new, 0.0, self.lines)
            first = new[0] if new else None
        else:
            first = self._merge(new, shared_lines(self.lines, new, start_together=self._has_start and copy.has_start))
        if first and not new[0].is_live:
            self._first_lines[copy] = first
            if first.time is None and first is self.lines[0] and not copy.has_start:
                first.due = first.read_at
        self._has_start = self._has_start or copy.has_start
        self.copies.append(copy)

    def _follows_all(self, line: Line) -> bool:
        return line.is_live and (line.copy.followed_from or line.read_at) > self.lines[-1].followed_until

    def _merge(self, new: Sequence[Line], pairs: Sequence[Pair]) -> Line:
        """Returns the joined line that the first of `new` has become."""
        old = self.lines
        joined: list[Line] = []
        last = Pair(-1, -1, pairs[0].shift if pairs else 0.0)
        for pair in (*pairs, Pair(len(old), len(new), 0.0)):
            # The earlier watch's come first: the later one began after it, and holds all from its own first line on.
            joined += old[last.old + 1 : pair.old]
            joined += self._placed(new[last.new + 1 : pair.new], last.shift, joined)
            if pair.old < len(old):
                _keep_better(old[pair.old], new[pair.new])
                joined.append(old[pair.old])
            last = pair
        self.lines = joined
        return old[pairs[0].old] if pairs and pairs[0].new == 0 else new[0]

    @staticmethod
    def _placed(lines: Sequence[Line], shift: float, preceding: Sequence[Line]) -> Sequence[Line]:
        """Dates lines that no earlier watch holds."""
        # A watch that holds the line before them would have read them, had they been written before it ended.
        earliest = _just_after(preceding[-1].followed_until) if preceding else -math.inf
        for line in lines:
            if line.is_live:
                line.due = line.read_at
            elif line.time is None:
                line.due = earliest
            else:
                line.time += shift
                line.due = max(line.time, earliest) if earliest < math.inf else line.time
        return lines

    def finish(self) -> None:
        """Makes the lines' times run forwards. Those that were read live are the surer, and stay."""
        latest_due = math.inf
        latest_time = math.inf
        for line in reversed(self.lines):
            if line.is_live:
                latest_due = line.due
                latest_time = line.due if line.time is None else line.time
                continue
            line.due = min(line.due, line.read_at, latest_due)
            if line.time is not None:
                line.time = min(line.time, line.read_at, latest_time)
        due = -math.inf
        for line in self.lines:
            due = max(due, line.due)
            line.due = due

    def spans(self) -> list[Span]:
        """Returns the time that each copy tells of."""
        return [(self._told_from(copy), copy.followed_until) for copy in self.copies]

    def _told_from(self, copy: LogCopy) -> float:
        if copy.has_start:
            return -math.inf
        if first := self._first_lines.get(copy):
            return first.due
        return math.inf if copy.followed_from is None else copy.followed_from

    def opening(self) -> list[Entry]:
        """Returns what must come before the first line, for the model to know the engine and what is loaded."""
        hints = [entry for copy in self.copies for entry in copy.hints]
        setup = [] if self._has_start else next((copy.setup for copy in self.copies if copy.setup), [])
        held = {line.text_hash for line in self.lines if not line.is_of_request} if setup else set()
        return [*hints[:1], *(entry for entry in setup if hash(entry.text) not in held)]


def _keep_better(kept: Line, other: Line) -> None:
    """Gives a line that two watches hold the times of one that read it live."""
    kept.followed_until = max(kept.followed_until, other.followed_until)
    if other.is_live and not kept.is_live:
        kept.is_live = True
        kept.time = other.time
        kept.read_at = other.read_at
        kept.due = other.read_at
