"""The Latency panel, for an engine that has histograms and no slots."""

from llmtop import units
from llmtop.snapshot import ServerView
from llmtop.ui.parts import explanation, fix_for, title
from llmtop.ui.state import Room
from llmtop_widgets.panel import Frame
from llmtop_widgets.table import Cell, Column, draw_table

_LATENCY_COLUMNS = (
    Column("", 9, text=True, grows=True),
    Column("mean", 7),
    Column("median", 8, drop=1),
    Column("p95", 8),
    Column("p99", 8, drop=2),
)


def latency(view: ServerView, room: Room) -> Frame:
    rows: list[list[Cell]] = [
        [
            (units.LATENCY_NAMES[name], "dim"),
            (units.duration(found.mean), "text"),
            *((units.duration(value, estimated=True), "text") for value in (found.p50, found.p95, found.p99)),
        ]
        for name, found in view.latencies.items()
    ]
    lines = draw_table(_LATENCY_COLUMNS, rows, room.width)
    fix = fix_for(view, "metrics")
    why = explanation(f"To see latencies, {fix}." if fix else "No request has been timed yet.", room)
    return Frame(lines if rows else why, title("slots", "Latency"), (), [("since it started", "dim")] if rows else [])
