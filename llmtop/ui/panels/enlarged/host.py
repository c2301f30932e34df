"""The Host panel, enlarged: the server's threads, its memory, and the busiest other programs."""

from functools import partial

from llmtop import units
from llmtop.host_words import allowance, machine_words
from llmtop.records import HostReading
from llmtop.snapshot import HostView, ServerView
from llmtop.ui.panels.enlarged.sections import BarRow, Section, arranged, bars, chart, chart_span, heading
from llmtop.ui.panels.timeline.lanes import cores_lane, lost_lane
from llmtop.ui.parts import is_open
from llmtop.ui.state import Room
from llmtop_widgets.chart import plot_width
from llmtop_widgets.lines import Bar, Line, Part, wrapped

# With more than this, the rest of the page would have no room.
_MAX_THREADS = 16


def _threads(view: ServerView, reading: HostReading, room: Room) -> list[Line]:
    active = reading.active_threads
    if active is None:
        why = "Only Linux tells how long a thread waits for a CPU."
        return [heading("Threads", units.fixed(reading.threads), room.width), *wrapped(why, "dim", room.width)]
    lines = [heading("Threads", f"{len(active)} of {units.fixed(reading.threads)} at work", room.width)]
    waiting_role = "warn" if is_open(view, "cpu_contention") else "heat"
    for thread in active[: min(_MAX_THREADS, room.height - 1)] if reading.seconds else ():
        ran = thread.ran_s / reading.seconds
        waited = thread.waited_s / reading.seconds
        bar = Bar((Part(ran, "power"), Part(waited, waiting_role, "╍")))
        ran_words = (f"{ran:5.0%}", "text"), (" ran", "dim")
        lines.append([bar, *ran_words, (f"{waited:5.0%}", "text"), (" waited", "dim")])
    return lines


def _memory(view: ServerView, reading: HostReading, room: Room) -> list[Line]:
    """Where the server's memory lies, which matters only once it runs short."""
    limit = reading.memory_limit_bytes
    if not (limit or reading.swapped_bytes or is_open(view, "paging")):
        return []
    mapped = reading.mapped_bytes or 0
    parts = {
        "mapped files": mapped,
        "all else" if mapped else "in RAM": reading.memory_bytes - mapped,
        "in swap": reading.swapped_bytes or 0,
    }
    rows = [BarRow(name, size, units.size(size)) for name, size in parts.items() if size > 0]
    remark = f"limited to {units.size(limit)}" if limit else ""
    return bars("The server's memory", remark, rows, "heat", room, sum(parts.values()))


def _programs(reading: HostReading, room: Room) -> list[Line]:
    name = "Other programs"
    rows = [
        BarRow(one.name if one.shares_cores else f"{one.name}, elsewhere", one.cores, units.cores(one.cores))
        for one in reading.programs
    ]
    top = max([1.0, *(one.cores for one in reading.programs)])
    return bars(name, "", rows, "heat", room, top) or [heading(name, "none seen busy", room.width)]


def _machine(host: HostView, reading: HostReading, room: Room) -> list[Line]:
    lines = [heading("The machine", "", room.width), *wrapped(machine_words(reading.machine), "text", room.width)]
    if host.figures and (allowed := allowance(host.figures)):
        lines += wrapped(f"The server may use {allowed}.", "text", room.width)
    return lines


def _over_time(view: ServerView, host: HostView, reading: HostReading, room: Room) -> list[Line]:
    end = int(view.now or 0.0)
    span = chart_span(end - (view.first_time or end))
    cores, lost = (series.columns(end - span, end, plot_width(room.width), end + 1) for series in host.history)
    lanes = [cores_lane(cores, reading.cores)]
    if any(lost):
        lanes.append(lost_lane(lost, host.lost_share))
    return chart("Over time", f"the last {span // 60} min", lanes, room)


def enlarged_host(view: ServerView, host: HostView, reading: HostReading, room: Room, meters: Section) -> list[Line]:
    def threads(part: Room) -> list[Line]:
        # Many threads leave some rows for what follows.
        return _threads(view, reading, Room(part.width, max(2, part.height - 8)))

    bands: list[list[Section]] = [
        [meters, partial(_memory, view, reading)],
        [threads, partial(_programs, reading)],
        [partial(_machine, host, reading)],
        [partial(_over_time, view, host, reading)],
    ]
    return arranged(bands, room)
