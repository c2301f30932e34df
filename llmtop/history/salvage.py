"""Copies what can still be read of a damaged index."""

import contextlib
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from llmtop.history import schema

_MOST_MISSES = 1000


def copy_readable_rows(damaged: Path, db: sqlite3.Connection) -> None:
    """Each launch keeps its id."""
    with contextlib.closing(sqlite3.connect(f"{damaged.as_uri()}?mode=ro", uri=True)) as old:
        # With this, SQLite reads a file that is shorter than its header says.
        with contextlib.suppress(sqlite3.DatabaseError):
            old.execute("PRAGMA writable_schema = ON")
        for row in _readable_rows(old, "launches"):
            with contextlib.suppress(sqlite3.DatabaseError, KeyError, TypeError):
                schema.fullness_in(row[-1])
                origin = schema.origin_of(schema.entry_in(row))
                db.execute(schema.PUT_LAUNCH, row)
                db.execute(schema.PUT_CLUE, [row[0], *origin])
        for row in _readable_rows(old, "clues"):
            with contextlib.suppress(sqlite3.DatabaseError):
                db.execute(schema.PUT_CLUE, row)
        for row in _readable_rows(old, "watches"):
            with contextlib.suppress(sqlite3.DatabaseError, ValueError):
                schema.put_watch(db, row[0], schema.watch_in(row[2:]))
    for table in ("clues", "watches"):
        db.execute(f"DELETE FROM {table} WHERE launch NOT IN (SELECT id FROM launches)")
    # Which summaries were provisional may be lost, so all that can have been are worked out again.
    for (launch_id,) in db.execute("SELECT launch FROM watches GROUP BY launch HAVING count(*) > 1").fetchall():
        schema.mark_provisional(db, launch_id)


def _readable_rows(db: sqlite3.Connection, table: str) -> Iterator[Sequence[Any]]:
    """Yields a damaged table's rows. They are asked for one at a time, since a scan ends at a bad page."""
    misses = 0
    after = 0
    while misses < _MOST_MISSES:
        try:
            row = db.execute(f"SELECT rowid, * FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT 1", [after]).fetchone()
        except (sqlite3.DatabaseError, UnicodeDecodeError):
            misses += 1
            after += 1
            continue
        if row is None:
            return
        misses = 0
        after = max(row[0], after + 1)
        yield row[1:]
