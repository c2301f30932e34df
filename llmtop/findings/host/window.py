"""A launch's latest work as its host's readings saw it, and the stretch of that which a cause has held up."""

from collections.abc import Callable, Sequence
from statistics import median_high
from typing import NamedTuple

from llmtop.findings.context import IDLE_S, ServerContext
from llmtop.findings.finding import Evidence, Kind, Loss, Verdict
from llmtop.findings.wording import Tense, Words, tensed
from llmtop.model.host.delays import DelayCause
from llmtop.model.host.usage import Work
from llmtop.model.server import Server
from llmtop.records import HostReading

# The rules weigh this much work, of which a burst of a second or two takes too little.
_WINDOW_S = 10.0
_LEAST_READINGS = 2
_LEAST_LOST_S = 0.5
# A cause that has not shown for this long has gone, or the server is idle.
_LATELY_S = 4.0


def latest_work(server: Server) -> list[Work]:
    """Returns the launch's last `_WINDOW_S` of work, oldest first. It is empty unless the server has just worked."""
    first_read_at = server.launch.host.first_read_at
    now = server.now or 0.0
    if first_read_at is None or now - server.host.worked_at > _LATELY_S:
        return []
    window = []
    seconds = 0.0
    for work in reversed(server.host.recent):
        if seconds >= _WINDOW_S or work.end < max(first_read_at, now - IDLE_S):
            break
        window.append(work)
        seconds += work.seconds
    return window[::-1]


class Stretch(NamedTuple):
    """The work of a window that something has held up."""

    work: Sequence[Work]

    @property
    def latest(self) -> HostReading:
        return self.work[-1].reading

    @property
    def seconds(self) -> float:
        return sum(work.seconds for work in self.work)

    def lost_s(self, cause: DelayCause) -> float:
        return sum(work.delays.lost_s.get(cause, 0.0) for work in self.work)

    def usual_rate(self, amount: Callable[[Work], float | None]) -> float:
        """Returns an amount for each second of work. It is a median, as trouble begins and ends within a reading."""
        return median_high((amount(work) or 0.0) / work.seconds for work in self.work)

    def share(self, cause: DelayCause) -> float:
        return self.usual_rate(lambda work: work.delays.lost_s.get(cause))


def stretch_of(window: Sequence[Work], is_held_up: Callable[[Work], bool]) -> Stretch | None:
    """Returns None unless it happened more than once, and lately."""
    held_up = list(filter(is_held_up, window))
    if len(held_up) < _LEAST_READINGS or window[-1].end - held_up[-1].end > _LATELY_S:
        return None
    return Stretch(held_up)


def costly_stretch(window: Sequence[Work], cause: DelayCause, least_share: float) -> Stretch | None:
    """Returns the work that a cause has held up, if it took `least_share` of the window."""
    stretch = stretch_of(window, lambda work: cause in work.delays.lost_s)
    least_s = max(_LEAST_LOST_S, least_share * min(_WINDOW_S, Stretch(window).seconds))
    return stretch if stretch and stretch.lost_s(cause) >= least_s else None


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
            min(stretch.seconds, _WINDOW_S / 2),
            evidence.get("lost_share", 0.0),
        ),
    )
