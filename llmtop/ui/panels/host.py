"""The Host panel, and the one line that stands for it while the host neither works nor is at fault."""

from llmtop import units
from llmtop.host_words import CAUSE_NAMES
from llmtop.records import HostReading
from llmtop.snapshot import HostView, ServerView
from llmtop.ui.headline import is_saved
from llmtop.ui.panels.meters import MeterRow, joined_facts, meter, metered_lines, out_of
from llmtop.ui.parts import HOST_KINDS, PANEL_KEYS, explanation, is_open, title
from llmtop.ui.state import Room, ViewState
from llmtop_widgets.lines import Line
from llmtop_widgets.panel import Frame

_OTHERS = "others    "


def _most_cores(reading: HostReading) -> float | None:
    return min(filter(None, (reading.allowed_cores, reading.quota_cores)), default=None)


def _most_memory(reading: HostReading) -> int | None:
    return min(filter(None, (reading.machine.memory_bytes, reading.memory_limit_bytes)), default=None)


def _meters(view: ServerView, host: HostView, reading: HostReading) -> list[MeterRow]:
    cores = reading.cores
    most_cores = _most_cores(reading)
    most_memory = _most_memory(reading)
    lost = host.lost_share
    of_cores = out_of(units.fixed(cores, 1), f"{most_cores:g}" if most_cores else units.UNKNOWN, "")
    lost_role = "warn" if is_open(view, *HOST_KINDS) else "heat"
    return [
        ("cores", meter(cores, most_cores, "power"), of_cores),
        ("time lost", meter(lost, 1, lost_role), [(units.percent(lost, estimated=bool(lost)), "text")]),
        (
            "RAM",
            meter(reading.memory_bytes, most_memory, "warn" if is_open(view, "paging") else "heat"),
            out_of(units.gib(reading.memory_bytes), units.gib(most_memory), " GiB"),
        ),
    ]


def _available(reading: HostReading) -> str:
    available = reading.machine.available_bytes
    return "" if available is None else f"{units.size(available)} available"


def _summary(view: ServerView, host: HostView, reading: HostReading, width: int) -> list[Line]:
    is_paging = reading.major_faults and reading.disk_read_bytes and host.work
    own = [
        f"disk {units.size((reading.disk_read_bytes or 0) / reading.seconds)}/s" if is_paging else "",
        f"swap {units.size(reading.swapped_bytes)}" if reading.swapped_bytes else "",
    ]
    others = [
        f"{program.name} {units.cores(round(program.cores, 1))}" for program in reading.programs if program.shares_cores
    ]
    lines = [*metered_lines(_meters(view, host, reading)), joined_facts([*own, _available(reading)], width)]
    if others:
        lines.append([(_OTHERS, "dim"), *joined_facts(others, width - len(_OTHERS))])
    return lines


def _footer(view: ServerView, host: HostView, width: int) -> Line:
    lost_s = host.work.delays.lost_s if host.work else {}
    if lost_s and is_open(view, *HOST_KINDS):
        return joined_facts([f"lost to {CAUSE_NAMES[max(lost_s, key=lost_s.__getitem__)]}"], width)
    if host.figures and host.figures.bound_by:
        return joined_facts([f"the {host.figures.bound_by.upper()} sets the pace"], width)
    return []


def _why_none(view: ServerView) -> str:
    if view.host:
        return "The server's process has ended, or is not found yet."
    if view.remote:
        return "The server is on another machine. To see its host, run llmtop there."
    if is_saved(view):
        return "A saved log is never mixed with today's readings of the host."
    return "The host is read once the server's process is found. In a container, llmtop needs --pid=host for that."


def _badge(view: ServerView) -> Line:
    if is_open(view, "paging"):
        return [("PAGING", "bold warn")]
    return [("SHORT OF CPU", "bold warn")] if is_open(view, "cpu_contention") else []


def host(view: ServerView, room: Room, state: ViewState) -> Frame:
    heading = title("host", "Host")
    seen = view.host
    if seen is None or (reading := seen.reading) is None:
        return Frame(explanation(_why_none(view), room), heading)
    if state.page == "host":
        from llmtop.ui.panels.enlarged.host import enlarged_host

        lines = enlarged_host(view, seen, reading, room, lambda _: metered_lines(_meters(view, seen, reading)))
    else:
        lines = _summary(view, seen, reading, room.width)
    badge = _badge(view)
    return Frame(lines, heading, badge, _footer(view, seen, room.width - 2), "warn" if badge else "faint")


def host_line(view: ServerView, room: Room) -> Frame:
    """Draws only what changes slowly, so that the line holds still."""
    name = f"   {PANEL_KEYS['host']} host  "
    if view.host is None or (reading := view.host.reading) is None:
        return Frame([[(name + units.UNKNOWN, "dim")]])
    facts = [
        f"{units.fixed(reading.cores, 1)} of {units.cores(_most_cores(reading))}",
        f"{units.size(reading.memory_bytes)} in RAM",
        _available(reading),
    ]
    return Frame([[(name, "dim"), *joined_facts(facts, room.width - len(name))]])
