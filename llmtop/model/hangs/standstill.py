"""A time in which a server owes work and shows no progress, and how sure it is that the server has hung."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

# "late": those that its main loop serves wait, and the others answer. "silent": none answers. "frozen": they answer,
# with requests running and counts that stand still. "unread": none that could tell is asked.
Routes = Literal["late", "silent", "frozen", "unread"]
# What it was doing. "prompt" is whatever may be a prefill or a save of the prompt cache, and so may rightly take long.
Task = Literal["reply", "nothing", "prompt"]
# What its processes do. "waiting" is a CPU at rest, beside a GPU or another machine that may be at work. "computing" is
# a GPU that draws too much power to be only spinning. "held" is by the disk or by other programs.
Use = Literal["stopped", "resting", "waiting", "busy", "computing", "held", "unseen"]
Certainty = Literal["possible", "likely", "sure"]
_CERTAINTIES: tuple[Certainty, ...] = ("possible", "likely", "sure")

# A stopped process does nothing, but a profiler or a script may stop it for a moment.
_STOPPED_S = 10.0
# This leaves time for a poll and a reading of the host, within half a minute of the hang.
_HUNG_S = 20.0
_RESTING_S = 15.0
# From this long at rest, the screen shows no prefill.
_NO_PREFILL_S = 5.0
# A burst of clients can take all of a server's HTTP threads for a while.
_SILENT_S = 60.0
# One batch has been seen to take over a minute. On a slow CPU, a large one can take several.
# A hang that spins in a prefill looks like that prefill, so these give only a note until the last of them.
_LONG_BATCH_S = 120.0
_LONG_BATCH_AT_WORK_S = 600.0
_LONGEST_BATCH_S = 900.0


class Hang(NamedTuple):
    """How sure it is that a standstill is a hang, and the signs that made it so."""

    certainty: Certainty
    routes: Routes
    task: Task
    use: Use
    stopped_pids: tuple[int, ...]


@dataclass(slots=True)
class Standstill:
    since: float
    # The time up to which it is known to have lasted.
    until: float
    routes: Routes = "unread"
    # When the routes began to wait, if they do. A log may have shown progress since.
    late_since: float | None = None
    task: Task = "prompt"
    use: Use = "unseen"
    # How long `use` has been the same.
    use_s: float = 0.0
    # The time in which a step could have been made, and the most that one can take.
    free_s: float = 0.0
    longest_step_s: float = 0.0
    log_is_timely: bool = False
    # The surest that it has been. Only progress ends it.
    hang: Hang | None = None

    @property
    def seconds(self) -> float:
        return self.until - self.since

    @property
    def may_be_prefill(self) -> bool:
        if self.use == "stopped" or (self.use == "resting" and self.use_s >= _NO_PREFILL_S):
            return False
        if self.hang and self.hang.certainty != "possible":
            return False
        # Work that the log has not told of may be a prefill whose lines are late.
        return self.task == "prompt" or (self.task == "nothing" and self._is_at_work)

    @property
    def _is_at_work(self) -> bool:
        return self.use in ("busy", "computing", "held")

    def judge(self, stopped_pids: tuple[int, ...]) -> None:
        certainty = self._certainty()
        if certainty is None:
            return
        is_surer = self.hang is None or _CERTAINTIES.index(certainty) > _CERTAINTIES.index(self.hang.certainty)
        if is_surer or self.use == "stopped":
            self.hang = Hang(certainty, self.routes, self.task, self.use, stopped_pids)

    def _certainty(self) -> Certainty | None:
        if self.use == "stopped":
            return "sure" if self.use_s >= _STOPPED_S else None
        # A server that pages, or gets little of the CPU, is slow and not hung. The host's findings tell of it.
        if self.seconds < _HUNG_S or self.use == "held":
            return None
        is_at_rest = self.use == "resting" and self.use_s >= _RESTING_S
        is_overdue = self.task == "reply" and self.free_s >= max(_HUNG_S, self.longest_step_s)
        if self.routes != "unread":
            if is_at_rest:
                return "sure"
            if is_overdue or self._routes_wait_for_nothing():
                return "likely"
        # A log that lags looks the same as a hang. So does a server that was killed, unless its process is seen.
        elif self.log_is_timely and self.use != "unseen" and (is_at_rest or is_overdue):
            return "likely"
        elif self.task != "reply" and not is_at_rest:
            return None
        return "possible" if self.seconds >= (_LONG_BATCH_AT_WORK_S if self._is_at_work else _LONG_BATCH_S) else None

    def _routes_wait_for_nothing(self) -> bool:
        """Whether they have waited longer than any work explains, with no sign of work on the host."""
        if self._is_at_work:
            return False
        if self.task == "nothing":
            return self.free_s >= _HUNG_S
        return self.seconds >= (_SILENT_S if self.routes == "silent" and self.use == "unseen" else _LONGEST_BATCH_S)
