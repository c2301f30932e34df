"""The Slots, Latency and Cache panels."""

import math

from llmtop import units
from llmtop.snapshot import ServerView, SlotView
from llmtop.ui.parts import explanation, fix_for, is_open, title, total
from llmtop.ui.state import Room, ViewState
from llmtop_widgets.lines import Bar, Gap, Line, Part, Span, first_that_fits, fit
from llmtop_widgets.panel import Frame
from llmtop_widgets.table import Cell, Column, draw_table

_PHASES: dict[str, Span] = {
    "idle": ("·", "dim"),
    "prefill": ("P", "draft"),
    "decode": ("D", "rate"),
    "busy": ("B", "text"),
}
_NARROWEST_CELL = 6
_COLUMNS = (
    Column("#", 2),
    Column("phase", 7, text=True),
    Column("tokens", 6, drop=2),
    Column("tok/s", 5),
    Column("context", 8, text=True, grows=True),
    Column("fill", 5, drop=1),
)
_LATENCY_COLUMNS = (
    Column("", 9, text=True, grows=True),
    Column("mean", 7),
    Column("median", 8, drop=1),
    Column("p95", 8),
    Column("p99", 8, drop=2),
)
# Each part of the context has a glyph of its own, so that they differ without colour too.
_CACHED = Part(0, "power", "═")
_PROCESSED = Part(0, "draft", "╍")
_GENERATED = Part(0, "rate", "━")
_LEGEND: Line = [
    span
    for part, word in ((_CACHED, " cached "), (_PROCESSED, " processed "), (_GENERATED, " generated"))
    for span in ((part.glyph, part.role), (word, "dim"))
]


def _context_bar(slot: SlotView, context: int | None) -> Bar:
    request = slot.request
    if request is None or not context:
        return Bar(())
    generated = request.generated or request.seen_tokens
    cached = request.cached or 0
    processed = request.processed or (max(0, request.prompt_size - cached) if request.prompt_size and generated else 0)
    parts = zip((_CACHED, _PROCESSED, _GENERATED), (cached, processed, generated), strict=True)
    fade = "/45" if slot.phase == "idle" else ""
    return Bar(tuple(Part(tokens / context, part.role + fade, part.glyph) for part, tokens in parts))


def _progress(slot: SlotView) -> tuple[str, str]:
    """How far the slot has got, and how fast it goes."""
    request = slot.request
    if request is None or slot.phase in ("idle", "busy"):
        return "", ""
    if slot.phase == "decode":
        return units.count(request.seen_tokens or None), units.rate(request.live_tps)
    share = request.prefill_progress
    if request.prompt_size and request.processed:
        share = ((request.cached or 0) + request.processed) / request.prompt_size
    return units.count(request.processed) if share is None else units.percent(share), units.rate(request.prefill_rate)


def _row(slot: SlotView, context: int | None) -> list[Cell]:
    done, speed = _progress(slot)
    fill = units.count(slot.request.fill) if slot.request else ""
    ink = "dim" if slot.phase == "idle" else "text"
    return [
        (str(slot.slot), "dim"),
        (slot.phase, _PHASES[slot.phase][1]),
        (done, ink),
        (speed, ink),
        _context_bar(slot, context),
        (fill, ink),
    ]


def _cell(slot: SlotView, context: int | None, width: int) -> list[Span]:
    done, speed = _progress(slot)
    figure = (done if slot.phase == "prefill" else speed).rjust(5), "text"
    label: list[Span] = [(f"{slot.slot:>2} ", "dim"), _PHASES[slot.phase]]
    if width >= 15:
        return fit([*label, (" ", "dim"), _context_bar(slot, context), figure, ("  ", "dim")], width)
    return fit([*label, figure] if width >= 10 else label, width)


def _letters(slots: list[SlotView], room: Room) -> list[list[Span]]:
    """A letter for each slot, in eights, after the number of the row's first."""
    per_row = 8 * max(1, (room.width - 4) // 9)
    rows = []
    for first in range(0, len(slots), per_row):
        row: list[Span] = [(f"{slots[first].slot:>3}", "dim")]
        for place, slot in enumerate(slots[first : first + per_row]):
            if place % 8 == 0:
                row.append((" ", "dim"))
            row.append(_PHASES[slot.phase])
        rows.append(row)
    return rows


def _latency(view: ServerView, room: Room) -> Frame:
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


def slots(view: ServerView, room: Room, state: ViewState) -> Frame:
    """An engine with no slots has histograms of latency in their place."""
    if not view.per_request:
        return _latency(view, room)
    heading = title("slots", "Slots")
    context = view.facts.slot_context
    if not view.slots:
        fix = fix_for(view, "slots") or fix_for(view, "log")
        return Frame(
            explanation(f"No slot is known. To see them, {fix}." if fix else "No slot is known yet.", room), heading
        )
    busy = sum(slot.phase != "idle" for slot in view.slots)
    each = f" · {units.count(context)} each" if context and room.width > 40 else ""
    corner = [(f"{busy} of {len(view.slots)} busy{each}", "dim")]
    if len(view.slots) <= room.height:
        lines = draw_table(_COLUMNS, [_row(slot, context) for slot in view.slots], room.width)
        if len(lines) > room.height:
            del lines[0]  # The table's header gives way to its last row.
        return Frame(lines, heading, corner, first_that_fits(room.width - 2, _LEGEND, []))
    columns = math.ceil(len(view.slots) / room.height)
    rows = math.ceil(len(view.slots) / columns)
    width = room.width // math.ceil(len(view.slots) / rows)
    grid = [[span for slot in view.slots[row::rows] for span in _cell(slot, context, width)] for row in range(rows)]
    if width < _NARROWEST_CELL:
        grid = _letters(view.slots, room)
    key = [span for word in ("decode", "prefill") for span in (_PHASES[word], (f" {word} ", "dim"))]
    return Frame(grid, heading, corner, [*key, ("· idle", "dim")])


def _metered(label: str, share: float, role: str, figure: str) -> Line:
    return [(label.ljust(7), "dim"), Bar((Part(share, role),)), (figure.rjust(5), "text")]


def cache(view: ServerView, room: Room, state: ViewState) -> Frame:
    totals = view.totals
    actions = view.cache_actions
    lines = list[Line]()
    if view.cache_hit_rate is not None:
        share = units.percent(view.cache_hit_rate, totals.prompt_tokens_cached_is_estimate)
        lines.append(_metered("reused", view.cache_hit_rate, "power", share))
    if view.kv_usage is not None:
        role = "warn" if is_open(view, "kv_pressure") else "heat"
        lines.append(_metered("KV", view.kv_usage, role, units.percent(view.kv_usage)))
    if totals.preemptions is not None:
        lines.append(
            [
                (total(view, f"{totals.preemptions:,}"), "warn" if is_open(view, "kv_pressure") else "text"),
                (" preempted", "dim"),
            ]
        )
    footer: Line = []
    limit_bytes = view.facts.cache_limit_bytes
    if stored := view.cache_state:
        limit_bytes = stored.limit_bytes or limit_bytes
        size = units.size(stored.size_bytes) + (f" of {units.size(limit_bytes)}" if limit_bytes else "")
        prompts = units.plural(stored.prompts, "prompt")
        footer = first_that_fits(room.width - 2, [(f"{prompts}, {size}", "dim")], [(size, "dim")])
        if limit_bytes:
            used = stored.size_bytes / limit_bytes
            lines.append(_metered("stored", used, "heat", units.percent(used)))
    elif limit_bytes:
        footer = [(f"limit {units.size(limit_bytes)}", "dim")]
    if view.missed_requests:
        lost = f" {units.duration(view.missed_seconds, estimated=True)} lost"
        ink = "warn" if is_open(view, "prompt_reprocessing") else "text"
        lines.append([(f"{view.missed_requests:,}", ink), (" read again", "dim"), Gap(), (lost, ink)])
    # Newer builds print these only at -lv 4, so none seen is not the same as none.
    if stored or actions:
        checkpoints = actions.get("checkpoint", 0)
        evictions = actions.get("evict", 0)
        lines.append(
            [(f"{checkpoints}", "text"), (" checkpoints  ", "dim"), (f"{evictions}", "text"), (" evicted", "dim")]
        )
    if not stored and not actions and view.engine == "llama.cpp" and (not lines or len(lines) + 2 <= room.height):
        fix = fix_for(view, "log") or "start llama-server with -lv 4"
        lines += explanation(f"For checkpoints and evictions, {fix}.", room)
    return Frame(lines, title("cache", "Cache"), (), footer)
