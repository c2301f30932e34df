"""The SQLite index: a row for each launch, its watches, and the clues by which it is known again."""

import contextlib
import sqlite3
from collections.abc import Iterator, Sequence
from functools import reduce
from pathlib import Path
from typing import NamedTuple

from llmtop.history import schema
from llmtop.history.entry import Clue, Entry, Sighting, Watch
from llmtop.history.folder import Folder, ensure_private, run_of
from llmtop.history.recognition import known_as
from llmtop.history.salvage import copy_readable_rows
from llmtop.history.schema import ENTRY_COLUMNS, VERSION, entry_in
from llmtop.history.summaries import merged, with_sighting

_LOCK_TIMEOUT_S = 2.0
# Of a launch's clues that change as it runs, so many are kept.
_RECENT_CLUES = 16
# A log may hold thousands of launches, and other llmtops must not wait for them all.
_ROWS_A_TRANSACTION = 50
# The clue of a launch of a script's sweep. The sweep's entry stands for it, unless it has worked on since.
_OF_SWEEP = "sweep"
_IS_LISTED = (
    f"NOT EXISTS (SELECT 1 FROM clues WHERE launch = id AND text = '{_OF_SWEEP}' AND until >= ifnull(ended_at, 0))"
)
# The process table may date a start this much too early.
_START_SLACK_S = 1.5
_CANNOT_WRITE = (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_FULL)


class NewerIndexError(Exception):
    pass


class Filter(NamedTuple):
    model: str | None
    model_contains: str | None
    since: float | None

    def as_sql(self) -> tuple[str, list[object]]:
        clauses = {
            "model = ?": self.model,
            "model IN (SELECT DISTINCT model FROM launches WHERE instr(lower(model), lower(?)))": self.model_contains,
            "time >= ?": self.since,
        }
        given = {clause: value for clause, value in clauses.items() if value is not None}
        return " AND ".join([*given, _IS_LISTED]), list(given.values())


def _code_of(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF


def is_damage(error: Exception) -> bool:
    """Whether an error shows a damaged index. A lock, a full disk or a missing permission does not."""
    if isinstance(error, UnicodeDecodeError):  # SQLite's message quotes a damaged schema.
        return True
    damage = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
    return isinstance(error, sqlite3.DatabaseError) and _code_of(error) in damage


class Index:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        ensure_private(folder.index)
        self._db = sqlite3.connect(folder.index, timeout=_LOCK_TIMEOUT_S, isolation_level=None)

    def close(self) -> None:
        self._db.close()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def _version(self) -> int:
        version: int = self._db.execute("PRAGMA user_version").fetchone()[0]
        if version > VERSION:
            raise NewerIndexError(f"its index has version {version}, and this llmtop reads {VERSION}; upgrade llmtop")
        return version

    def is_empty_file(self) -> bool:
        return not self._version()

    def bring_up_to_date(self) -> None:
        """Creates the tables, or migrates those of an earlier version, in one transaction."""
        if self._version() == VERSION:
            return
        try:
            self._migrate()
        except sqlite3.OperationalError as error:
            if _code_of(error) not in _CANNOT_WRITE or self.is_empty_file():
                raise
            self._migrate_in_memory()

    def _migrate(self) -> None:
        with self._writing():
            # Another llmtop may have been first.
            for statements in schema.ADDITIONS[max(0, self._version()) :]:
                for statement in statements:
                    self._db.execute(statement)
            schema.find_missing_watches(self._db, self._folder.last_parts())
            self._db.execute(f"PRAGMA user_version = {VERSION}")

    def _migrate_in_memory(self) -> None:
        """Lets an earlier version's index be read where it cannot be written."""
        with contextlib.closing(self._db) as on_disk:
            self._db = sqlite3.connect(":memory:", isolation_level=None)
            on_disk.backup(self._db)
        self._migrate()
        self._db.execute("PRAGMA query_only = ON")

    def count(self, wanted: Filter) -> int:
        clause, values = wanted.as_sql()
        count: int = self._db.execute(f"SELECT count(*) FROM launches WHERE {clause}", values).fetchone()[0]
        return count

    def launches(self, wanted: Filter, limit: int | None) -> list[Entry]:
        clause, values = wanted.as_sql()
        query = f"SELECT {ENTRY_COLUMNS} FROM launches WHERE {clause} ORDER BY time DESC, id DESC LIMIT ?"
        rows = self._db.execute(query, [*values, -1 if limit is None else limit]).fetchall()
        return [entry_in(row) for row in reversed(rows)]

    def get(self, launch_id: int) -> Entry | None:
        row = self._db.execute(f"SELECT {ENTRY_COLUMNS} FROM launches WHERE id = ?", [launch_id]).fetchone()
        return entry_in(row) if row else None

    def watches(self, launch_id: int) -> list[Watch]:
        """Returns a launch's watches, in the order of their runs."""
        query = f"SELECT {schema.WATCH_COLUMNS} FROM watches WHERE launch = ? ORDER BY run, rowid"
        return [schema.watch_in(row) for row in self._db.execute(query, [launch_id]).fetchall()]

    def last_part(self, run: str) -> str | None:
        """Returns the latest of a run's parts that a launch points to."""
        query = "SELECT max(recording) FROM watches WHERE run = ? AND typeof(recording) = 'text'"
        name: str | None = self._db.execute(query, [run]).fetchone()[0]
        return name

    def provisional(self) -> list[tuple[Entry, int]]:
        """Returns the launches whose summary awaits their recordings, newest first, each with its revision."""
        query = (
            f"SELECT {ENTRY_COLUMNS}, revision FROM provisional CROSS JOIN launches ON id = launch ORDER BY launch DESC"
        )
        return [(entry_in(row), row[-1]) for row in self._db.execute(query).fetchall()]

    def settle(self, entry: Entry, revision: int) -> None:
        """Stores a summary that was worked out from the recordings, unless a watch has added to the launch since."""
        with self._writing():
            query = "DELETE FROM provisional WHERE launch = ? AND revision = ?"
            if self._db.execute(query, [entry.id, revision]).rowcount:
                schema.put_launch(self._db, entry.id, entry, self._fullness(entry.id))

    def add(self, sightings: Sequence[Sighting]) -> list[int]:
        """Returns the ids of their launches."""
        ids = []
        for start in range(0, len(sightings), _ROWS_A_TRANSACTION):
            with self._writing():
                ids += [self._add(one) for one in sightings[start : start + _ROWS_A_TRANSACTION]]
        return [one for one in ids if one is not None]

    def add_sweep(self, sweep: Sighting) -> None:
        """Lists a script's sweep in the place of its launches, but for one that was known from before it.

        They keep their rows, so that a log which is read again does not bring them back.
        """
        entry = sweep.entry
        query = (
            "SELECT id FROM watches JOIN launches ON id = launch "
            "WHERE run = ? AND (time >= ? OR (SELECT count(*) FROM watches WHERE launch = id) = 1)"
        )
        with self._writing():
            found = self._db.execute(query, [run_of(entry.recording), entry.time - _START_SLACK_S]).fetchall()
            clue = Clue(_OF_SWEEP, _OF_SWEEP, entry.time, entry.ended_at or entry.time)
            self._db.executemany(schema.PUT_CLUE, [(launch_id, *clue) for (launch_id,) in found])
            self._add(sweep)

    def _add(self, sighting: Sighting) -> int | None:
        known = self._merge(known_as(self._db, sighting))
        if known:
            launch_id = known.id
            self._add_to(known, sighting)
        elif sighting.has_work:
            launch_id = schema.put_launch(self._db, None, sighting.entry, sighting.fullness)
            schema.put_watch(self._db, launch_id, sighting.watch)
        else:
            return None
        clues = (schema.origin_of(sighting.entry), *sighting.clues)
        self._db.executemany(schema.PUT_CLUE, [(launch_id, *clue) for clue in clues])
        self._db.execute(
            "DELETE FROM clues WHERE rowid IN "
            "(SELECT rowid FROM clues WHERE launch = ? AND kind = 'recent' ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
            [launch_id, _RECENT_CLUES],
        )
        return launch_id

    def _add_to(self, known: Entry, sighting: Sighting) -> None:
        watch = sighting.watch
        watches = self.watches(known.id)
        before = next((one for one in watches if one.identity == watch.identity), None)
        others = [one for one in watches if one is not before]
        of_others = [one.holdings for one in others]
        still_kept = [one.holdings for one in others if self._is_kept(one)]
        fullness = self._fullness(known.id)
        if before:
            holdings = before.holdings._replace(saw_events=True) if sighting.is_partial else watch.holdings
            watch = watch._replace(holdings=holdings, totals_before=before.totals_before)
        elif not watch.holdings.is_new_beside(still_kept):
            return
        elif watch.holdings.follows(of_others):
            watch = watch._replace(totals_before=known.totals)
        schema.put_watch(self._db, known.id, watch)

        if before and not others and not sighting.is_partial and sighting.fullness >= fullness:
            entry = sighting.entry
        elif not still_kept and not watch.holdings.is_new_beside(of_others):
            # It only makes up for recordings that were pruned.
            entry = known.pointing_to(sighting.entry)
        else:
            entry = with_sighting(known, sighting, watch.totals_before)
            schema.mark_provisional(self._db, known.id)
        schema.put_launch(self._db, known.id, entry, max(fullness, sighting.fullness))

    def _is_kept(self, watch: Watch) -> bool:
        return (self._folder.recordings / watch.recording).exists()

    def _fullness(self, launch_id: int) -> tuple[float, ...]:
        row = self._db.execute("SELECT fullness FROM launches WHERE id = ?", [launch_id]).fetchone()
        return schema.fullness_in(row[0])

    def _merge(self, ids: Sequence[int]) -> Entry | None:
        """Makes one launch of several, with all their watches, and returns it. The first id stays."""
        entries = [entry for entry in map(self.get, ids) if entry]
        if len(entries) <= 1:
            return next(iter(entries), None)
        first = entries[0].id
        entry = reduce(merged, entries)._replace(id=first)
        schema.put_launch(self._db, first, entry, max(self._fullness(one.id) for one in entries))
        for other in entries[1:]:
            self._db.execute("DELETE FROM launches WHERE id = ?", [other.id])
            self._db.execute("DELETE FROM provisional WHERE launch = ?", [other.id])
            self._db.execute("UPDATE OR REPLACE clues SET launch = ? WHERE launch = ?", [first, other.id])
            self._db.execute("UPDATE watches SET launch = ? WHERE launch = ?", [first, other.id])
        schema.mark_provisional(self._db, first)
        return entry

    def salvage(self, damaged: Path) -> None:
        with self._writing():
            copy_readable_rows(damaged, self._db)
            schema.find_missing_watches(self._db, self._folder.last_parts())
