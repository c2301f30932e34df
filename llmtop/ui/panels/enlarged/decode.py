"""The Decode panel, enlarged: the rate by streams and by depth, the ceiling, and earlier launches."""

from collections.abc import Mapping
from functools import partial

from llmtop import headroom, units
from llmtop.figures.catalogue import DECODE
from llmtop.figures.pool import Pool
from llmtop.snapshot import ServerView
from llmtop.ui.launches import changes, place_of
from llmtop.ui.panels.enlarged import samples
from llmtop.ui.panels.enlarged.sections import WIDE, BarRow, Section, arranged, bars, by_column, chart, facts
from llmtop.ui.state import Room
from llmtop_widgets.chart import Lane, plot_width, round_top
from llmtop_widgets.lines import Line

_MOST_BARS = 9


def _rate_bars(name: str, remark: str, pools: Mapping[str, Pool], room: Room) -> list[Line]:
    rows = [
        BarRow(label, pool.decode.value, DECODE.short_text(pool.decode.value), samples.size_of(pool))
        for label, pool in pools.items()
        if pool.decode
    ]
    return bars(name, remark, rows, "rate", room) if len(rows) > 1 else []


def _by_streams(pool: Pool, room: Room) -> list[Line]:
    return _rate_bars(
        "By streams", "tok/s of each", samples.by_streams(pool), room._replace(height=min(room.height, _MOST_BARS))
    )


def _by_depth(pool: Pool, room: Room) -> list[Line]:
    load, pools = samples.by_depth(pool)
    return _rate_bars("By prompt size", f"tok/s {load}", pools, room)


def _launches(view: ServerView, room: Room) -> list[Line]:
    pools = samples.by_launch(view)
    rows: list[BarRow] = []
    for index in reversed(range(len(view.launches))):
        launch = view.launches[index]
        pool = pools.get(launch.number)
        if pool and pool.decode and len(rows) < _MOST_BARS:
            changed = changes(view.launches[index - 1], launch) if index else []
            role = "rate" if launch.number == view.launch else "heat"
            label = f"launch {place_of(view, launch.number)}"
            note = "; ".join([samples.size_of(pool), *changed])
            rows.append(BarRow(label, pool.decode.value, DECODE.short_text(pool.decode.value), note, role))
    return bars("Launches", "tok/s a stream, each under its own load", rows, "rate", room) if len(rows) > 1 else []


def _ceiling(view: ServerView, room: Room) -> list[Line]:
    has_ceiling = view.ceiling and view.ceiling.steps_per_s
    remark = "Small, MoE and drafting models stay well below it." if has_ceiling else ""
    rows = headroom.ceiling_rows(view.ceiling, rate_is_estimate=bool(view.rates and view.rates.estimated))
    return facts("Is this speed normal?", rows, remark, room.width)


def _each(pool: Pool, room: Room) -> list[Line]:
    rates, which = samples.latest(pool, plot_width(room.width), DECODE)
    if sum(rate is not None for rate in rates) < 2:
        return []
    top = round_top(max(filter(None, rates), default=0.0))
    lane = Lane("tok/s", DECODE.short_text(rates[-1]), by_column(rates, room.width), top, units.count(top), "rate")
    return chart("Over time", which, [lane], room)


def enlarged_decode(view: ServerView, room: Room, summary: Section) -> list[Line]:
    pool = samples.pool_of(view)
    streams = partial(_by_streams, pool)
    depth = partial(_by_depth, pool)
    ceiling = partial(_ceiling, view)
    launches = partial(_launches, view)
    if room.width < WIDE:
        return arranged([[summary, depth], [ceiling], [streams], [launches], [partial(_each, pool)]], room)
    return arranged([[summary, ceiling], [depth, streams], [launches], [partial(_each, pool)]], room)
