"""When a launch was not watched, in words."""

from llmtop.figures.dates import date_and_time, local_time, shown_end
from llmtop.model.launches.unwatched import Gap
from llmtop.model.server import Server
from llmtop.units import plural

_NAMED_GAPS = 3


def _words_of(gap: Gap) -> str:
    since = local_time(gap.since) or ""
    until = None if gap.until is None else local_time(gap.until)
    if until is None:
        return f"from {date_and_time(since)} on"
    return f"from {date_and_time(since)} to {shown_end(since, until)}"


def gap_notices(server: Server) -> list[str]:
    gaps = server.launch.unwatched.gaps
    if not gaps:
        return []
    named = ", and ".join(map(_words_of, gaps[-_NAMED_GAPS:]))
    earlier = f", and in {plural(len(gaps) - _NAMED_GAPS, 'earlier gap')}" if len(gaps) > _NAMED_GAPS else ""
    return [f"This launch was not watched {named}{earlier}."]
