"""The launches in the history, newest first."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import NamedTuple

from llmtop.history.entry import Entry
from llmtop.history.listing import stored_launch
from llmtop.history.store import Store
from llmtop.model.launches.setup import Setup, as_flags, differences
from llmtop.reports.history import DISTURBED_NOTE, StoredLaunch
from llmtop.ui.listings.text import paragraph
from llmtop.ui.parts import title
from llmtop.units import UNKNOWN, plural
from llmtop_widgets.lines import Line
from llmtop_widgets.listing import ByIndex, Listing
from llmtop_widgets.table import Cell, Column, draw_table

_LISTED = 500
_COLUMNS = (
    Column("", 1, text=True),
    Column("id", 5),
    Column("started", 13),
    Column("model", 18, text=True, grows=True),
    Column("build", 7, drop=3, text=True),
    Column("requests", 8, drop=4),
    Column("tok/s", 6),
    Column("prefill", 7, drop=2),
    Column("accept", 6, drop=5),
    Column("what changed", 24, drop=1, text=True, grows=True),
)
_EMPTY = (
    "The history is empty. It fills as llmtop, llmtop record and llmtop export watch a server, with a row for each "
    "load of a model. Any of them can then be replayed, and two compared."
)


class Row(NamedTuple):
    entry: Entry
    launch: StoredLaunch
    # Since the launch of the same model before it. None if there was none.
    changes: list[str] | None = None


def _setup(entry: Entry) -> Setup | None:
    profile = entry.profile
    return profile.setup if profile else None


def load_rows(store: Store | None = None) -> list[Row]:
    """Reads the history's launches, newest first. It blocks, and may raise `HistoryError`."""
    store = store or Store()
    store.recover()
    latest: dict[str | None, Setup | None] = {}
    rows = []
    for entry in store.launches(limit=_LISTED):
        now = _setup(entry)
        before = latest.get(entry.model) if entry.model else None
        changes = differences(before, now) if before and now else None
        rows.append(Row(entry, stored_launch(store, entry), changes))
        if not entry.bench:
            latest[entry.model] = now
    return rows[::-1]


def _started(entry: Entry) -> str:
    """Writes a launch's start. Where that is unknown, the time at which it was first seen stands in as an estimate."""
    return f"{'' if entry.started_at else '~'}{datetime.fromtimestamp(entry.time):%b %d %H:%M}"


def _changes(row: Row) -> Cell:
    if row.launch.bench:
        return row.launch.bench, "text"
    if row.changes is None:
        return as_flags(row.entry.settings), "dim"
    return (", ".join(row.changes), "text") if row.changes else ("nothing known", "dim")


def _cells(row: Row, marked: Sequence[int]) -> list[Cell]:
    entry = row.entry
    letter = chr(ord("A") + marked.index(entry.id)) if entry.id in marked else ""
    return [
        (letter, "bold draft"),
        (row.launch.name, "dim"),
        (_started(entry), "dim"),
        (entry.model or UNKNOWN, "text" if row.launch.has_recording else "dim"),
        ((entry.build or UNKNOWN).partition("-")[0], "dim"),
        *zip(row.launch.figure_cells(), ("text", "rate", "text", "draft"), strict=True),
        _changes(row),
    ]


def history(rows: Sequence[Row], width: int, marked: Collection[int] = ()) -> Listing:
    """Lists the stored launches. `marked` holds the ids to compare, A first."""
    heading = title("", "History")
    if not rows:
        return Listing(paragraph(_EMPTY, "dim", width), heading)

    def line(y: int) -> Line:
        return draw_table(_COLUMNS, [_cells(rows[y], list(marked))], width)[1]

    listed = plural(len(rows), "launch")
    notes = []
    if not all(row.launch.has_recording for row in rows):
        notes.append("* its recording is gone, so it cannot be replayed")
    if any(row.launch.is_disturbed for row in rows):
        notes.append(DISTURBED_NOTE.lower())
    return Listing(
        ByIndex(len(rows), line),
        heading,
        [(f"the newest {listed}" if len(rows) >= _LISTED else listed, "dim")],
        [("  ".join(notes), "dim")] if notes else [],
        draw_table(_COLUMNS, [], width),
        [row.entry.id for row in rows],
    )
