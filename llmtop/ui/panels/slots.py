"""The Slots panel: what each slot is doing, and how full its context is."""

import math

from llmtop import units
from llmtop.snapshot import ServerView, SlotView
from llmtop.ui.panels import prefill as prefill_words
from llmtop.ui.panels.latency import latency
from llmtop.ui.parts import explanation, fix_for, queued_words, title
from llmtop.ui.state import Room, ViewState
from llmtop_widgets.lines import Bar, Line, Part, Span, first_that_fits, fit
from llmtop_widgets.panel import Frame
from llmtop_widgets.table import Cell, Column, draw_table, lay_out

_PHASES: dict[str, Span] = {
    "idle": ("·", "dim"),
    "prefill": ("P", "draft"),
    "decode": ("D", "rate"),
    "busy": ("B", "text"),
}
_NARROWEST_CELL = 6
_CELL_WITH_FIGURE = 10
# What the title takes of the top border.
_TITLE_WIDTH = 11
_COLUMNS = (
    Column("#", 2),
    Column("phase", 7, text=True),
    Column("tokens", 6, drop=2),
    Column("tok/s", 5),
    Column("context", 8, text=True, grows=True),
    Column("used", 5, drop=1),
)
_CONTEXT_COLUMN = [column.title for column in _COLUMNS].index("context")


def _context_bar(slot: SlotView, context: int | None) -> Bar:
    if slot.request is None or not context:
        return Bar(())
    return Bar((Part((slot.request.fill or 0) / context, "heat/45" if slot.phase == "idle" else "heat"),))


def _progress(slot: SlotView) -> tuple[str, str]:
    """How far the slot has got, and how fast it goes."""
    if prefill := slot.prefill:
        done = prefill_words.progress(prefill) or (units.count(prefill.tokens) if prefill.tokens else "")
        return done, units.rate(prefill.rate) if prefill.rate else ""
    if slot.request is None or slot.phase != "decode":
        return "", ""
    return units.count(slot.request.seen_tokens or None), units.rate(slot.request.live_tps)


def _prefill_times(slot: SlotView, width: int) -> str:
    """Returns a long prefill's time so far and its time left, which take the place of the context's bar."""
    if slot.prefill is None or (slot.prefill.elapsed_s or 0.0) < prefill_words.NOTABLE_S:
        return ""
    elapsed = prefill_words.elapsed(slot.prefill)
    both = ", ".join(filter(None, [elapsed, prefill_words.time_left(slot.prefill)]))
    return both if len(both) < lay_out(_COLUMNS, width).get(_CONTEXT_COLUMN, 0) else elapsed


def _row(slot: SlotView, context: int | None, width: int) -> list[Cell]:
    done, speed = _progress(slot)
    fill = units.count(slot.request.fill) if slot.request else ""
    ink = "dim" if slot.phase == "idle" else "text"
    times = _prefill_times(slot, width)
    return [
        (str(slot.slot), "dim"),
        (slot.phase, _PHASES[slot.phase][1]),
        (done, ink),
        (speed, ink),
        (times, "draft") if times else _context_bar(slot, context),
        (fill, ink),
    ]


def _cell(slot: SlotView, context: int | None, width: int) -> list[Span]:
    done, speed = _progress(slot)
    if slot.prefill and not done:
        done = prefill_words.elapsed(slot.prefill)
    figure = (done if slot.phase == "prefill" else speed).rjust(5), "text"
    label: list[Span] = [(f"{slot.slot:>2} ", "dim"), _PHASES[slot.phase]]
    if width >= 15:
        return fit([*label, (" ", "dim"), _context_bar(slot, context), figure, ("  ", "dim")], width)
    return fit([*label, figure] if width >= _CELL_WITH_FIGURE else label, width)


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


def _corner(view: ServerView, width: int) -> Line:
    if view.prefill and not any(slot.prefill for slot in view.slots):
        # /slots waits behind the prefill, so which slot has it is unknown.
        return [(f"prefill {prefill_words.elapsed(view.prefill)}", "draft"), (" · as last seen", "dim")]
    busy = f"{sum(slot.phase != 'idle' for slot in view.slots)} of {len(view.slots)} busy", "dim"
    if not view.queued:
        return [busy]
    return first_that_fits(width - _TITLE_WIDTH, [busy, (" · ", "dim"), queued_words(view)], [queued_words(view)])


def _slots(view: ServerView, room: Room) -> Frame:
    """An engine with no slots has histograms of latency in their place."""
    if not view.per_request:
        return latency(view, room)
    heading = title("slots", "Slots")
    context = view.facts.slot_context
    if not view.slots:
        fix = fix_for(view, "slots") or fix_for(view, "log")
        return Frame(
            explanation(f"No slot is known. To see them, {fix}." if fix else "No slot is known yet.", room), heading
        )
    corner = _corner(view, room.width)
    if len(view.slots) <= room.height:
        lines = draw_table(_COLUMNS, [_row(slot, context, room.width) for slot in view.slots], room.width)
        if len(lines) > room.height:
            del lines[0]  # The table's header gives way to its last row.
        return Frame(lines, heading, corner)
    columns = math.ceil(len(view.slots) / room.height)
    rows = math.ceil(len(view.slots) / columns)
    width = room.width // math.ceil(len(view.slots) / rows)
    grid = [[span for slot in view.slots[row::rows] for span in _cell(slot, context, width)] for row in range(rows)]
    if width < _NARROWEST_CELL:
        grid = _letters(view.slots, room)
    decode = " decode, tok/s  " if width >= _CELL_WITH_FIGURE else " decode  "
    key = [_PHASES["decode"], (decode, "dim"), _PHASES["prefill"], (" prefill  · idle", "dim")]
    return Frame(grid, heading, corner, key)


def slots(view: ServerView, room: Room, state: ViewState) -> Frame:
    if state.page != "slots":
        return _slots(view, room)
    from llmtop.ui.panels.enlarged.queue import with_queue

    # Many slots leave half of the rows to the queue.
    frame = _slots(view, Room(room.width, max(1, room.height // 2)) if view.time.queued_s or view.queued else room)
    return frame._replace(lines=with_queue(view, room, lambda _: list(frame.lines)))
