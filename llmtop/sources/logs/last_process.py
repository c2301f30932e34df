"""Cuts a log that several processes wrote in turn down to the lines of the last one."""

from collections.abc import Iterable
from dataclasses import dataclass

from llmtop_parsers import events as ev
from llmtop_parsers.messages import parse_message
from llmtop_parsers.turnover import shows_start
from llmtop_parsers.wrappers import Line, unwrap

# Threads print slightly out of order, so a smaller fall in uptime is not enough to show a restart.
_RESTART_FALL_S = 1.0
_AFTER_STARTUP = (ev.Lifecycle, ev.ChildStarted, ev.Fault, ev.IntervalStats, ev.PrefillBatch)


@dataclass
class _Service:
    first_line: int = 0
    uptime: float = 0.0
    # It is starting or waking, so a line about loading is no sign of another process.
    loading: bool = False
    # The line at which the uptime fell, until a load shows a new process, or work shows that the clock stepped.
    fell_at: int | None = None

    def read(self, number: int, line: Line) -> None:
        if line.uptime is not None and line.uptime < self.uptime - _RESTART_FALL_S:
            self.fell_at = number
            self.uptime = line.uptime
        is_slots = line.text.startswith("slot ")
        message = None if is_slots or line.debug else parse_message(line.text.strip())
        event = message[0] if message else None
        if shows_start(event):
            if self.fell_at is not None:
                self._start(self.fell_at)
            elif not self.loading and (line.uptime is None or line.uptime < self.uptime):
                self._start(number)
            self.loading = True
        elif isinstance(event, ev.Lifecycle) and event.phase == "waking":
            self.loading = True
            self.fell_at = None
        elif isinstance(event, _AFTER_STARTUP) or (is_slots and "task -1" not in line.text):
            self.loading = False
            self.fell_at = None
        self.uptime = max(self.uptime, line.uptime or 0.0)

    def _start(self, number: int) -> None:
        self.first_line = number
        self.fell_at = None
        self.uptime = 0.0
        self.loading = True


class LastProcess:
    """Finds where a log's last process begins.

    Give it the whole log through `scan`, then any part of it to `keep`. Each service has its own last process.
    """

    def __init__(self) -> None:
        self._services: dict[str, _Service] = {}
        self._lines_scanned = 0

    def scan(self, lines: Iterable[str]) -> None:
        for raw in lines:
            for line in unwrap(raw):
                # A router's models come and go within one process of the router.
                if not line.port:
                    self._services.setdefault(line.service, _Service()).read(self._lines_scanned, line)
            self._lines_scanned += 1

    def keep(self, lines: list[str], first_number: int) -> list[str]:
        if all(service.first_line <= first_number for service in self._services.values()):
            return lines
        return [raw for number, raw in enumerate(lines, first_number) if self._is_kept(number, raw)]

    def _is_kept(self, number: int, raw: str) -> bool:
        services = (self._services.get(line.service) for line in unwrap(raw))
        return any(service is None or service.first_line <= number for service in services)
