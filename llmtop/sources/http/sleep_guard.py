"""Decides whether a route that counts as work may be asked, so that a server falls asleep on time."""

from dataclasses import dataclass
from typing import NamedTuple

from llmtop_parsers.events import Counters


class Signs(NamedTuple):
    """What can be known without asking the server. None: that cannot be seen."""

    set_to_sleep: bool | None = None
    log_shows_work: bool | None = None
    process_is_working: bool | None = None
    pid: int | None = None


@dataclass
class SleepGuard:
    # From /props. None: this build cannot sleep.
    sleeping: bool | None = None
    has_slept: bool = False
    metrics_harmless: bool = False
    # The last answer showed work, or the server has just woken, or we have not looked yet.
    worth_a_look: bool = True
    _answer_showed_work: bool = False

    def saw_state(self, sleeping: bool | None) -> None:
        self.worth_a_look |= bool(self.sleeping) and not sleeping
        self.sleeping = sleeping
        self.has_slept = self.has_slept or bool(sleeping)

    def saw_counters(self, counters: Counters) -> None:
        # The builds that have this counter serve /metrics without waking.
        self.metrics_harmless = counters.prompt_cached is not None
        self._answer_showed_work = self._answer_showed_work or bool(counters.running)
        self.worth_a_look = bool(counters.running) or (self.worth_a_look and not self.metrics_harmless)

    def saw_slots(self, busy: bool) -> None:
        self.worth_a_look = busy
        self._answer_showed_work = busy

    def allows(self, path: str, signs: Signs) -> bool:
        if self.sleeping is None:
            return True
        if self.sleeping:
            return False
        sleeps = self.has_slept or signs.set_to_sleep
        if sleeps is False or (path == "/metrics" and self.metrics_harmless):
            return True
        if signs.log_shows_work is not None:
            return signs.log_shows_work
        if self._answer_showed_work or signs.process_is_working:
            return True
        if signs.process_is_working is not None:
            return False
        # With no sign of work to go by, only a server that is known to sleep is left alone.
        return self.worth_a_look or not (sleeps or self.metrics_harmless)
