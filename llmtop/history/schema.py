"""The index's tables, their rows as Python values, and the way from each version to the next."""

import contextlib
import json
import sqlite3
from collections.abc import Mapping, Sequence
from typing import Any

from llmtop.history.entry import Clue, Entry, Watch, has_sound_totals, is_sound, made_printable
from llmtop.history.folder import run_of, run_started_at
from llmtop.history.holdings import LOG_IS_OVER, Holdings, log_work_in

# What each version adds to the one before. Version 1's tables keep their shape, since an llmtop of that version may be
# in the middle of writing them, and would take any other shape for damage.
ADDITIONS = (
    (
        """CREATE TABLE launches (
        id INTEGER PRIMARY KEY AUTOINCREMENT, time REAL NOT NULL, engine TEXT, model TEXT, build TEXT, started_at TEXT,
        settings TEXT NOT NULL, gpus TEXT NOT NULL, totals TEXT NOT NULL, overall TEXT NOT NULL, summary TEXT NOT NULL,
        recording TEXT NOT NULL, server TEXT NOT NULL, number INTEGER NOT NULL, ended_at REAL,
        fullness TEXT NOT NULL)""",
        "CREATE INDEX by_time ON launches (time)",
        "CREATE INDEX by_model ON launches (model, time)",
        "CREATE INDEX by_recording ON launches (recording)",
        """CREATE TABLE clues (
        launch INTEGER NOT NULL, kind TEXT NOT NULL, text TEXT NOT NULL, since REAL NOT NULL, until REAL NOT NULL,
        UNIQUE (launch, text, since))""",
        "CREATE INDEX by_text ON clues (text, until)",
    ),
    (
        """CREATE TABLE watches (
        launch INTEGER NOT NULL, run TEXT NOT NULL, recording TEXT NOT NULL, server TEXT NOT NULL,
        number INTEGER NOT NULL, holdings TEXT NOT NULL, totals_before TEXT, UNIQUE (run, server, number))""",
        "CREATE INDEX by_launch ON watches (launch)",
        # The launches whose summary is yet to be worked out from their recordings. Each change is a new revision.
        "CREATE TABLE provisional (launch INTEGER PRIMARY KEY, revision INTEGER NOT NULL)",
    ),
)
VERSION = len(ADDITIONS)

ENTRY_COLUMNS = ", ".join(Entry._fields)
WATCH_COLUMNS = ", ".join(Watch._fields)
PUT_LAUNCH = f"INSERT OR REPLACE INTO launches VALUES ({', '.join('?' * (len(Entry._fields) + 1))})"
PUT_CLUE = "INSERT OR REPLACE INTO clues VALUES (?, ?, ?, ?, ?)"
_AS_JSON = {"settings": dict, "gpus": list, "totals": dict, "overall": dict, "summary": dict, "server": list}


def _damaged() -> sqlite3.DatabaseError:
    return sqlite3.DatabaseError("a row cannot be read")


def _decoded(text: Any, kind: type) -> Any:
    with contextlib.suppress(ValueError, TypeError):
        if isinstance(value := json.loads(text), kind):
            return value
    raise _damaged()


def entry_in(row: Sequence[Any]) -> Entry:
    fields = dict(zip(Entry._fields, row, strict=False))
    fields |= {name: _decoded(fields[name], kind) for name, kind in _AS_JSON.items()}
    fields["server"] = tuple(fields["server"])
    entry = Entry(**fields)
    if not is_sound(entry):
        raise _damaged()
    return made_printable(entry)


def fullness_in(text: Any) -> tuple[float, ...]:
    fullness = tuple(_decoded(text, list))
    if not all(isinstance(part, int | float) for part in fullness):
        raise _damaged()
    return fullness


def watch_in(row: Sequence[Any]) -> Watch:
    recording, server, number, holdings, totals_before = row
    known = {name: value for name, value in _decoded(holdings, dict).items() if name in Holdings._fields}
    totals = None if totals_before is None else _decoded(totals_before, dict)
    watch = Watch(recording, tuple(_decoded(server, list)), number, Holdings(**known), totals)
    has_names = len(watch.server) == 3 and all(isinstance(text, str) for text in (recording, *watch.server))
    if not (has_names and recording.isprintable() and isinstance(number, int) and watch.holdings.is_sound):
        raise _damaged()
    if totals is not None and not has_sound_totals(totals):
        raise _damaged()
    return watch


def put_launch(db: sqlite3.Connection, launch_id: int | None, entry: Entry, fullness: Sequence[float]) -> int:
    """Returns the launch's id, which is a new one if none is given."""
    fields = entry._asdict() | {"id": launch_id}
    values = [json.dumps(value) if name in _AS_JSON else value for name, value in fields.items()]
    return db.execute(PUT_LAUNCH, [*values, json.dumps(fullness)]).lastrowid or 0


def put_watch(db: sqlite3.Connection, launch_id: int, watch: Watch) -> None:
    totals_before = None if watch.totals_before is None else json.dumps(watch.totals_before)
    place = [run_of(watch.recording), watch.recording, json.dumps(watch.server), watch.number]
    values = [launch_id, *place, json.dumps(watch.holdings._asdict()), totals_before]
    db.execute("INSERT OR REPLACE INTO watches VALUES (?, ?, ?, ?, ?, ?, ?)", values)


def mark_provisional(db: sqlite3.Connection, launch_id: int) -> None:
    # A count would start again once the row is gone, and a slow llmtop could take the new revision for its own.
    db.execute("INSERT OR REPLACE INTO provisional VALUES (?, random())", [launch_id])


def origin_of(entry: Entry) -> Clue:
    """Returns the clue that says which launch of which run this is."""
    return Clue("origin", json.dumps([run_of(entry.recording), *entry.server]), entry.number, entry.number)


def find_missing_watches(db: sqlite3.Connection, last_parts: Mapping[str, str]) -> None:
    """Gives their watches to the launches that have none, as in version 1.

    That kept one watch's summary, but its clues name the other runs that saw the launch. `last_parts` has the last
    part of each run that is still on the disk.
    """
    query = f"SELECT {ENTRY_COLUMNS} FROM launches WHERE id NOT IN (SELECT launch FROM watches)"
    last_numbers = dict(db.execute("SELECT text, max(since) FROM clues WHERE kind = 'origin' GROUP BY text"))
    for row in db.execute(query).fetchall():
        entry = entry_in(row)
        origin = origin_of(entry)
        is_over = last_numbers.get(origin.text, entry.number) != entry.number
        holdings = Holdings(
            log_work=log_work_in(entry.totals),
            log_end=LOG_IS_OVER if is_over else "",
            facts=entry.known_facts,
            until=entry.ended_at,
        )
        put_watch(db, entry.id, Watch(entry.recording, entry.server, entry.number, holdings))
        ended_by = entry.ended_at or run_started_at(run_of(entry.recording))
        for watch in _other_watches(db, entry, last_parts):
            # A run that began after the launch's end has only read its log again.
            if not is_over or run_started_at(run_of(watch.recording)) <= ended_by:
                put_watch(db, entry.id, watch)
                mark_provisional(db, entry.id)


def _other_watches(db: sqlite3.Connection, entry: Entry, last_parts: Mapping[str, str]) -> list[Watch]:
    query = "SELECT text, since FROM clues WHERE launch = ? AND kind = 'origin' AND text != ?"
    watches = []
    for text, number in db.execute(query, [entry.id, origin_of(entry).text]).fetchall():
        # A damaged clue costs only the watch that it named.
        with contextlib.suppress(sqlite3.DatabaseError, KeyError, TypeError, ValueError, OverflowError):
            run, *server = _decoded(text, list)
            watches.append(watch_in([last_parts[run], json.dumps(server), int(number), "{}", None]))
    return watches
