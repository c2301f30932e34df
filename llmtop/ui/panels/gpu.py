"""The GPU panel: one card in full, or several as a table."""

from collections.abc import Sequence

from llmtop import input_problems, units
from llmtop.snapshot import GpuView, ServerView
from llmtop.ui.panels.meters import MeterRow, joined_facts, meter, metered_lines, out_of
from llmtop.ui.parts import explanation, title
from llmtop.ui.state import Room, ViewState
from llmtop_parsers.gpu_sample import GpuSample
from llmtop_parsers.gpu_vendors import vendor_named
from llmtop_widgets.lines import Bar, Gap, Line, Part, Span, first_that_fits
from llmtop_widgets.panel import Frame
from llmtop_widgets.table import Cell, Column, draw_table

_CARD_ROWS = 7
_FEWEST_ROWS = 3
_COLUMNS = (
    Column("#", 1),
    Column("name", 12, drop=5, text=True),
    Column("", 6, drop=3, text=True, grows=True),
    Column("power W", 7),
    Column("°C", 3),
    Column("vram GiB", 8, drop=1),
    Column("load", 4, drop=2),
    Column("MHz", 4, drop=4),
    Column("", 8, text=True),
)


def _name(gpu: GpuSample) -> str:
    return (gpu.name or "").removeprefix("NVIDIA ").removeprefix("GeForce ")


def _badge(gpu: GpuView) -> Span:
    if gpu.sample.lost:
        return "LOST", "bold bad"
    if gpu.sample.asleep:
        return "asleep", "dim"
    return (gpu.restraint or "").upper(), "bold bad" if gpu.restraint == "slowdown" else "bold warn"


def _power_meter(gpu: GpuView) -> Bar | Gap:
    sample = gpu.sample
    top = max(sample.limit_w or 0.0, sample.default_limit_w or 0.0)
    return meter(sample.power_w, top, "warn" if gpu.restraint == "capped" else "power", sample.limit_w)


def _memory_meter(gpu: GpuView) -> Bar | Gap:
    used = gpu.sample.memory_used
    total = gpu.sample.memory_total
    if total and gpu.sample.memory_free is not None:
        # The driver's reserve is drawn as taken, so that a full card looks full.
        used = total - gpu.sample.memory_free
    if used is None or not total or gpu.server_bytes is None:
        return meter(used, total, "heat")
    return Bar((Part(gpu.server_bytes / total, "heat"), Part((used - gpu.server_bytes) / total, "heat/50")))


def _card(gpu: GpuView, width: int, *, in_full: bool) -> list[Line]:
    sample = gpu.sample
    fixed = units.fixed
    if sample.lost:
        vendor = vendor_named(sample.vendor)
        text = f"The driver has lost this GPU. Look for {vendor.fault}: {vendor.show_fault}"
        return explanation(text, Room(width, _CARD_ROWS))
    if sample.asleep:
        return explanation("This GPU is asleep. It is not read, since that would wake it.", Room(width, _CARD_ROWS))
    total = fixed(sample.memory_total and sample.memory_total / (1 << 30))
    heat = "warn" if gpu.restraint == "thermal" else "heat"
    rows: list[MeterRow] = [
        ("power", _power_meter(gpu), out_of(fixed(sample.power_w), fixed(sample.limit_w), " W")),
        (
            "temp",
            meter(sample.temperature_c, sample.slowdown_c or 100, heat),
            out_of(fixed(sample.temperature_c), fixed(sample.slowdown_c), " °C"),
        ),
        ("mem" if sample.unified else "vram", _memory_meter(gpu), out_of(units.gib(sample.memory_used), total, " GiB")),
        ("load", meter(sample.load, 1, "heat"), [(units.percent(sample.load), "text")]),
        (
            "clock",
            meter(sample.clock_mhz, sample.max_clock_mhz, "heat"),
            [(f"{sample.clock_mhz or units.UNKNOWN}", "text"), (" MHz", "dim")],
        ),
    ]
    default = "base" if sample.laptop else "default"
    facts = [
        "on battery" if sample.on_battery else "",
        f"{default} {sample.default_limit_w:.0f} W" if sample.default_limit_w not in (None, sample.limit_w) else "",
        f"{units.size(sample.memory_free)} free" if sample.memory_free is not None else "",
        "MIG" if sample.mig else "",
        "unified memory" if sample.unified else "",
        f"{units.size(sample.borrowed_bytes)} borrowed from RAM" if sample.borrowed_bytes else "",
    ]
    details = [
        f"fan {sample.fan:.0%}" if sample.fan is not None else "",
        f"PCIe {sample.pcie_gen} x{sample.pcie_width}" if sample.pcie_gen and sample.pcie_width else "",
        f"memory {sample.memory_clock_mhz} MHz" if sample.memory_clock_mhz else "",
    ]
    return [*metered_lines(rows), joined_facts(facts + details if in_full else facts, width)]


def _row(gpu: GpuView) -> list[Cell]:
    sample = gpu.sample
    power = _power_meter(gpu)
    total = "" if not sample.memory_total else f"/{sample.memory_total / (1 << 30):.0f}"
    return [
        (str(sample.index), "dim"),
        (_name(sample), "dim"),
        power if isinstance(power, Bar) else ("", "dim"),
        (units.fixed(sample.power_w) + (f"/{sample.limit_w:.0f}" if sample.limit_w else ""), "text"),
        (units.fixed(sample.temperature_c), "warn" if gpu.restraint == "thermal" else "text"),
        (units.gib(sample.memory_used) + total, "text"),
        (units.percent(sample.load), "text"),
        (f"{sample.clock_mhz or units.UNKNOWN}", "text"),
        _badge(gpu),
    ]


def _has_header(cards: int, room: Room) -> bool:
    """Whether the table shows its header.

    That names the units, so it gives way only if that lets every card show, or in a very low panel.
    """
    return cards < room.height or cards > room.height > _FEWEST_ROWS


def gpu_table(gpus: Sequence[GpuView], room: Room) -> list[Line]:
    """Draws a row for each card. Where not all fit, those in trouble come first."""
    if len(gpus) > room.height:
        gpus = sorted(gpus, key=lambda gpu: not (gpu.sample.lost or gpu.restraint))
    lines = draw_table(_COLUMNS, [_row(gpu) for gpu in gpus], room.width)
    return lines if _has_header(len(gpus), room) else lines[1:]


def _why_none(view: ServerView) -> str:
    if view.on_no_gpu:
        return "None of the server's processes is on a GPU."
    if view.gpu_status and view.gpu_status.state == "absent":
        return units.sentence(view.gpu_status.detail)
    if view.gpu_status and view.gpu_status.state != "ok":
        return input_problems.describe(view.gpu_status)
    if view.remote:
        return "The server is on another machine. To see its GPUs, run llmtop export there and give --gpu-url."
    return "Reading…" if view.clock.axis == "live" else "A saved log is never mixed with today's GPU readings."


def _energy(joules_per_token: float | None) -> str:
    if not joules_per_token:
        return ""
    return units.fixed(joules_per_token, 2 if joules_per_token < 1 else 1, " J/tok", estimated=True)


def _cards(view: ServerView, room: Room, *, in_full: bool = False) -> Frame:
    if not view.gpus:
        return Frame(explanation(_why_none(view), room), title("gpu", "GPU"))
    first = view.gpus[0]
    facts = [
        f"default {first.sample.default_limit_w:.0f} W" if room.height < 6 and first.restraint == "capped" else "",
        _energy(view.joules_per_token),
        f"{first.sample.clock_mhz} MHz" if room.height < 5 and len(view.gpus) == 1 and first.sample.clock_mhz else "",
        f"~{view.bandwidth_share:.0%} of memory bandwidth" if in_full and view.bandwidth_share else "",
    ]
    footer = joined_facts(facts, room.width - 2)
    if len(view.gpus) == 1:
        badge = _badge(first)
        badge_width = len(badge[0]) + 4 if badge[0] else 0
        heading = first_that_fits(
            room.width - badge_width - 2,
            [*title("gpu", f"GPU {first.sample.index}"), (f" {_name(first.sample)}", "dim")],
            title("gpu", f"GPU {first.sample.index}"),
        )
        edge = badge[1].removeprefix("bold ") if badge[0] else "faint"
        return Frame(_card(first, room.width, in_full=in_full), heading, [badge] if badge[0] else [], footer, edge)
    lines: list[Line] = []
    if room.height < _CARD_ROWS * len(view.gpus):
        lines = gpu_table(view.gpus, room)
    else:
        for one in view.gpus:
            lines += [
                [(f"GPU {one.sample.index} {_name(one.sample)} ", "bold text"), _badge(one)],
                *_card(one, room.width, in_full=in_full),
            ]
    cards = len(view.gpus)
    rows = room.height - 1 if _has_header(cards, room) else room.height
    corner = f"{rows} of {cards} cards" if rows < cards else f"{cards} cards"
    return Frame(lines, title("gpu", "GPUs"), [(corner, "dim")], footer)


def gpu(view: ServerView, room: Room, state: ViewState) -> Frame:
    if state.page != "gpu":
        return _cards(view, room)
    from llmtop.ui.panels.enlarged.gpu import enlarged_gpu

    # Several cards are a table here, to leave room for the rest.
    rows = _CARD_ROWS if len(view.gpus) <= 1 else len(view.gpus) + 1

    def cards(part: Room) -> Frame:
        return _cards(view, Room(part.width, min(rows, part.height)), in_full=True)

    return cards(room)._replace(lines=enlarged_gpu(view, room, lambda part: list(cards(part).lines)))
