"""The Draft panel, enlarged: acceptance by position and by prompt size."""

from collections.abc import Mapping
from functools import partial

from llmtop.figures.catalogue import ACCEPTANCE
from llmtop.figures.pool import Pool
from llmtop.snapshot import ServerView
from llmtop.ui.panels.enlarged import samples
from llmtop.ui.panels.enlarged.sections import BarRow, Section, arranged, bars, by_column, chart
from llmtop.ui.state import Room
from llmtop_widgets.chart import Lane, plot_width
from llmtop_widgets.lines import Line, wrapped

_MOST_POSITIONS = 16
_ONLY_FIRST = "This build of llama-server logs how many drafts had a token accepted, and not how far each got."


def _by_position(view: ServerView, room: Room, *, only_first: bool) -> list[Line]:
    rows = [
        BarRow(f"token {place}", share, ACCEPTANCE.short_text(share)) for place, share in enumerate(view.by_position, 1)
    ]
    remark = "" if view.basis == "whole log" else "of recent requests"
    lines = bars(
        "By position in the draft",
        remark,
        rows,
        "draft",
        room._replace(height=min(room.height, _MOST_POSITIONS + 1)),
        1.0,
    )
    return lines + wrapped(_ONLY_FIRST, "dim", room.width) if only_first else lines


def _acceptance_bars(name: str, remark: str, pools: Mapping[str, Pool], room: Room) -> list[Line]:
    rows = []
    for label, pool in pools.items():
        if pool.acceptance:
            figure = ACCEPTANCE.short_text(pool.acceptance.value, pool.is_estimate)
            rows.append(BarRow(label, pool.acceptance.value, figure, samples.size_of(pool)))
    return bars(name, remark, rows, "draft", room, 1.0) if len(rows) > 1 else []


def _each(pool: Pool, room: Room) -> list[Line]:
    shares, which = samples.latest(pool, plot_width(room.width), ACCEPTANCE)
    if sum(share is not None for share in shares) < 2:
        return []
    reading = ACCEPTANCE.short_text(shares[-1], pool.paces[-1].estimated)
    return chart(
        "Over time",
        which,
        [Lane("accepted", reading, by_column(shares, room.width), 1.0, "100%", "draft")],
        room,
    )


def enlarged_draft(view: ServerView, room: Room, summary: Section, *, only_first: bool) -> list[Line]:
    pool = samples.pool_of(view)
    load, depths = samples.by_depth(pool)
    by_depth = partial(_acceptance_bars, "By prompt size", load, depths)
    by_position = partial(_by_position, view, only_first=only_first)
    return arranged([[summary], [by_position, by_depth], [partial(_each, pool)]], room)
