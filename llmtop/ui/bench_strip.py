"""The two rows that a benchmark adds to every page: what it is doing, and the standings so far."""

from typing import TYPE_CHECKING

from llmtop_widgets.lines import Gap, Line, Span, fit, width_of
from llmtop_widgets.panel import Frame

if TYPE_CHECKING:
    from llmtop.bench.progress import Place, Progress

HEIGHT = 2
_ROLES: "dict[Place, str]" = {
    "leads": "bold rate",
    "open": "text",
    "dropped": "dim",
    "spoiled": "warn",
    "failed": "bad",
}


def _standings(progress: "Progress", width: int) -> Line:
    """The leader comes first, so it is the last places that give way."""
    line: list[Span] = []
    for shown, entrant in enumerate(progress.entrants):
        span = (f"   {entrant.text}" if line else f" {entrant.text}", _ROLES[entrant.place])
        more = (f"   +{len(progress.entrants) - shown} more", "dim")
        room = width if shown == len(progress.entrants) - 1 else width - len(more[0])
        if line and width_of([*line, span]) > room:
            return [*line, more]
        line.append(span)
    return line or [(" No result yet", "dim")]


def bench_strip(progress: "Progress", width: int) -> Frame:
    left: Line = [(f" Round {progress.round}", "bold text"), (f" · {progress.setup}" if progress.setup else "", "text")]
    left = [*left, (f" · {progress.activity}" if progress.activity else "", "dim")]
    right = (f" {progress.time_left} left at most ", "dim")
    return Frame([[*fit(left, max(0, width - len(right[0]))), Gap(), right], _standings(progress, width)])
