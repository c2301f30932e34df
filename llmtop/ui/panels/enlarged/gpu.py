"""The GPU panel, enlarged: where the VRAM goes, what else fits, and power and clocks over time."""

from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean

from llmtop import headroom, units
from llmtop.model.gpu.reading import free_memory, is_host_memory
from llmtop.model.series import Series
from llmtop.snapshot import GpuView, ServerView
from llmtop.ui.panels.enlarged.sections import WIDE, BarRow, Section, arranged, bars, chart, chart_span, facts
from llmtop.ui.state import Room
from llmtop_widgets.chart import Lane, plot_width, round_top
from llmtop_widgets.lines import Line

_USES = {"weights": "weights", "kv": "KV cache", "compute": "compute"}


def _sum_if_known(sizes: Sequence[int | None]) -> int | None:
    return None if not sizes or None in sizes else sum(filter(None, sizes))


def _memory_parts(view: ServerView) -> dict[str, int]:
    """The log's buffers, and what the driver adds to them. Only parts that are known are listed."""
    on_gpus = [uses for device, uses in view.memory.items() if not is_host_memory(device)]
    parts = {name: sum(uses.get(use, 0) for uses in on_gpus) for use, name in _USES.items()}
    logged = sum(parts.values())
    used = _sum_if_known([gpu.sample.memory_used for gpu in view.gpus])
    server = _sum_if_known([gpu.server_bytes for gpu in view.gpus])
    if logged > (server or used or logged):
        # The server no longer holds what its log lists.
        parts = {}
        logged = 0
    if server is not None:
        parts["rest of server" if logged else "server"] = server - logged
    if used is not None and server is None:
        parts["all else" if logged else "in use"] = used - logged
    elif used is not None and server is not None:
        parts["other programs"] = used - server
    parts["free"] = _sum_if_known([free_memory(gpu.sample) for gpu in view.gpus]) or 0
    return {name: size for name, size in parts.items() if size > 0}


def _memory(view: ServerView, room: Room) -> list[Line]:
    whole = _sum_if_known([gpu.sample.memory_total for gpu in view.gpus])
    rows = [
        BarRow(name, size, units.size(size), role="power" if name == "free" else "")
        for name, size in _memory_parts(view).items()
    ]
    remark = f"of {units.size(whole)}" if whole else "as the server logged it"
    return bars("Where VRAM goes", remark, rows, "heat", room, whole)


def _fit(view: ServerView, room: Room) -> list[Line]:
    if not (view.gpus or view.fit):
        return []
    is_known = view.fit and view.fit.more_context is not None
    remark = "An estimate: compute buffers grow with the context too." if is_known else ""
    return facts("What else fits?", headroom.fit_rows(view.fit, view.engine), remark, room.width)


def _over_time(view: ServerView, room: Room) -> list[Line]:
    if not view.gpus or view.now is None:
        return []
    end = int(view.now)
    span = chart_span(end - (view.first_time or end))

    def read(pick: Callable[[GpuView], Series | None], join: Callable[[list[float]], float]) -> list[float | None]:
        cards = [(pick(gpu) or Series()).columns(end - span, end, plot_width(room.width), end + 1) for gpu in view.gpus]
        columns = ([value for value in column if value is not None] for column in zip(*cards, strict=True))
        return [join(known) if known else None for known in columns]

    power = read(lambda gpu: gpu.history.power, sum)
    limits = read(lambda gpu: gpu.history.limit, sum)
    clocks = read(lambda gpu: gpu.clock, fmean)
    held = [(share or 0.0) >= 0.5 for share in read(lambda gpu: gpu.history.restrained, max)]
    lanes = []
    if watts := [gpu.sample.power_w for gpu in view.gpus if gpu.sample.power_w is not None]:
        top = round_top(max(filter(None, power + limits), default=0.0))
        lanes.append(
            Lane("power", f"{sum(watts):,.0f} W", power, top, units.count(top), "power", limits=limits, alarms=held)
        )
    if speeds := [gpu.sample.clock_mhz for gpu in view.gpus if gpu.sample.clock_mhz]:
        top = round_top(max(filter(None, clocks), default=0.0))
        lanes.append(Lane("MHz", f"{fmean(speeds):.0f}", clocks, top, units.count(top), "heat", alarms=held))
    joined = "; power summed, clocks averaged" if len(view.gpus) > 1 else ""
    return chart("Power and clock", f"the last {span // 60} min{joined}", lanes, room)


def enlarged_gpu(view: ServerView, room: Room, cards: Section) -> list[Line]:
    memory = partial(_memory, view)
    fit = partial(_fit, view)
    over_time = partial(_over_time, view)
    if len(view.gpus) == 1:
        return arranged([[cards, memory], [fit], [over_time]], room)
    if room.width < WIDE:
        return arranged([[cards], [fit], [memory], [over_time]], room)
    return arranged([[cards], [memory, fit], [over_time]], room)
