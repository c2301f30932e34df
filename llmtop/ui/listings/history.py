"""The launches in the history, newest first."""

from collections.abc import Collection, Sequence
from datetime import datetime

from llmtop.history.listing import listed_rows
from llmtop.history.store import Store
from llmtop.reports.document import GAP
from llmtop.reports.history import (
    CHANGES,
    DISTURBED_NOTE,
    PRUNED_NOTE,
    TEXT_COLUMNS,
    Row,
    StoredLaunch,
    columns_of,
    fitted,
    shortened,
)
from llmtop.ui.listings.text import paragraph
from llmtop.ui.parts import title
from llmtop.units import UNKNOWN
from llmtop_widgets.lines import Gap, Line, Span, fit
from llmtop_widgets.listing import ByIndex, Listing

_LISTED = 500
_ROLES = {"id": "dim", "started": "dim", "tok/s": "rate", "accepted": "draft"}
_UNMARKED = "  "
_EMPTY = (
    "The history is empty. It fills as llmtop, llmtop record and llmtop export watch a server, with a row for each "
    "load of a model. Any of them can then be replayed, and two compared."
)


def load_rows(store: Store | None = None) -> list[Row]:
    """Reads the history's launches, newest first. It blocks, and may raise `HistoryError`."""
    store = store or Store()
    store.recover()
    return listed_rows(store, store.launches(limit=_LISTED))[::-1]


def _started(launch: StoredLaunch) -> str:
    """Writes a launch's start. Where that is unknown, the time at which it was first seen stands in as an estimate."""
    if launch.listed_at is None:
        return UNKNOWN
    return f"{'' if launch.started_at else '~'}{datetime.fromisoformat(launch.listed_at):%b %d %H:%M}"


def _cell(heading: str, text: str, role: str, width: int) -> list[Span]:
    span = shortened(text, width), role
    return [*fit([span] if heading in TEXT_COLUMNS else [Gap(), span], width), (GAP, "text")]


def history(rows: Sequence[Row], width: int, marked: Collection[int] = ()) -> Listing:
    """Lists the stored launches. `marked` holds the ids to compare, A first."""
    heading = title("", "History")
    if not rows:
        return Listing(paragraph(_EMPTY, "dim", width), heading)
    launches = [row.launch for row in rows]
    columns = columns_of(launches) | {"started": list(map(_started, launches))}
    widths = fitted(columns, rows, width - len(_UNMARKED))
    letters = {launch_id: f"{chr(ord('A') + index)} " for index, launch_id in enumerate(marked)}

    def line(y: int) -> Line:
        spans = [(letters.get(launches[y].id, _UNMARKED), "bold draft")]
        for name, taken in widths.items():
            role = _ROLES.get(name, "text") if launches[y].has_recording else "dim"
            spans += _cell(name, columns[name][y], role, taken)
        change, detail = rows[y].words
        return fit([*spans, (change, "text"), (detail, "dim")], width)

    header = [span for name, taken in widths.items() for span in _cell(name, name, "dim", taken)]
    about = [] if "model" in widths else [columns["model"][0]]
    if len(rows) >= _LISTED:
        about.append(f"the newest {_LISTED}")
    notes = []
    if not all(launch.has_recording for launch in launches):
        notes.append(PRUNED_NOTE.lower())
    if any(launch.is_disturbed for launch in launches):
        notes.append(DISTURBED_NOTE.lower())
    return Listing(
        ByIndex(len(rows), line),
        heading,
        [(" · ".join(about), "dim")] if about else [],
        [("  ".join(notes), "dim")] if notes else [],
        [fit([(_UNMARKED, "dim"), *header, (CHANGES, "dim")], width)],
        [launch.id for launch in launches],
    )
