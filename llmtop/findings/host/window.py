"""A launch's latest work as its host's readings saw it, and the stretch of that which a cause has held up."""

from collections.abc import Callable, Sequence
from itertools import dropwhile
from typing import NamedTuple

from llmtop.findings.context import IDLE_S, ServerContext
from llmtop.findings.finding import Evidence, Kind, Loss, Verdict
from llmtop.findings.wording import Tense, Words, tensed
from llmtop.model.host.delays import DelayCause
from llmtop.model.host.usage import Work
from llmtop.model.server import Server
from llmtop.records import HostReading

# The rules weigh this much work, so a burst of a second or two is too little.
WINDOW_S = 10.0
_LEAST_READINGS = 2
# A cause that has not shown for this long has gone, or the server is idle.
_LATELY_S = 4.0


def latest_work(server: Server) -> list[Work]:
    """Returns the launch's last `WINDOW_S` of work, oldest first. It is empty unless the server has just worked."""
    first_read_at = server.launch.host.first_read_at
    now = server.now or 0.0
    if first_read_at is None or now - server.host.worked_at > _LATELY_S:
        return []
    window = []
    seconds = 0.0
    for work in reversed(server.host.recent):
        if seconds >= WINDOW_S or work.end < max(first_read_at, now - IDLE_S):
            break
        window.append(work)
        seconds += work.seconds
    return window[::-1]


class Stretch(NamedTuple):
    """The work in a window, from where something first held it up."""

    work: Sequence[Work]

    @property
    def latest(self) -> HostReading:
        return self.work[-1].reading

    @property
    def seconds(self) -> float:
        return sum(work.seconds for work in self.work)

    def lost_s(self, *causes: DelayCause) -> float:
        return sum(work.delays.lost_s.get(cause, 0.0) for work in self.work for cause in causes)

    @property
    def steady(self) -> "Stretch":
        """Returns it without its first reading, in which the trouble may have begun."""
        return Stretch(self.work[1:])

    def share(self, *causes: DelayCause) -> float:
        return self.steady.lost_s(*causes) / self.steady.seconds


def stretch_of(window: Sequence[Work], is_held_up: Callable[[Work], bool]) -> Stretch | None:
    """Returns None unless it happened more than once, and lately."""
    held_up = list(filter(is_held_up, window))
    if len(held_up) < _LEAST_READINGS or window[-1].end - held_up[-1].end > _LATELY_S:
        return None
    return Stretch(list(dropwhile(lambda work: not is_held_up(work), window)))


def costly_stretch(window: Sequence[Work], cause: DelayCause, least_share: float) -> Stretch | None:
    """Returns the stretch in which a cause has taken `least_share` of a whole window, if there is one."""
    stretch = stretch_of(window, lambda work: cause in work.delays.lost_s)
    return stretch if stretch and stretch.lost_s(cause) >= least_share * WINDOW_S else None


def share_words(context: ServerContext, share: float) -> str:
    """Words a share of the time. A GPU may work on while its server waits, so beside one it is only the most."""
    return f"{'up to ' if context.gpus else ''}~{share:.0%}"


def priced(
    kind: Kind,
    words: Callable[[Tense], Words],
    step: str,
    evidence: Evidence,
    stretch: Stretch,
    causes: Sequence[DelayCause],
) -> Verdict:
    """Returns a warning that costs what these causes took from each request that ran."""
    losses = (
        Loss(work.start, work.end, work.streams * sum(work.delays.lost_s.get(cause, 0.0) for cause in causes))
        for work in stretch.work
    )
    return tensed(kind, "warning", words, step, evidence)._replace(
        since=stretch.work[0].start,
        losses=tuple(loss for loss in losses if loss.seconds),
        # A reading that names a program says more than one that does not, and a full window more than a few seconds.
        reading=(
            bool(evidence.get("busiest")),
            min(stretch.seconds, WINDOW_S / 2),
            stretch.share(*causes),
        ),
    )
