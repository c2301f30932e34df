"""The SQLite index: a row for each launch, and the clues by which a launch is known again."""

import contextlib
import json
import sqlite3
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from llmtop.history.entry import Clue, Entry, Sighting, is_sound, made_printable
from llmtop.history.folder import ensure_private, run_of

VERSION = 1

_LOCK_TIMEOUT_S = 2.0
# Of a launch's clues that change as it runs, so many are kept.
_RECENT_CLUES = 16
# A log may hold thousands of launches, and other llmtops must not wait for them all.
_ROWS_A_TRANSACTION = 50
_SCHEMA = (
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
    f"PRAGMA user_version = {VERSION}",
)
_COLUMNS = ", ".join(Entry._fields)
_AS_JSON = {"settings": dict, "gpus": list, "totals": dict, "overall": dict, "summary": dict, "server": list}
_PUT_LAUNCH = f"INSERT OR REPLACE INTO launches VALUES ({', '.join('?' * (len(Entry._fields) + 1))})"
_PUT_CLUE = "INSERT OR REPLACE INTO clues VALUES (?, ?, ?, ?, ?)"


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
        return " AND ".join(given) or "1", list(given.values())


def is_damage(error: Exception) -> bool:
    """Whether an error shows a damaged index. A lock, a full disk or a missing permission does not."""
    if isinstance(error, UnicodeDecodeError):  # SQLite's message quotes a damaged schema.
        return True
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
    damage = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
    return isinstance(error, sqlite3.DatabaseError) and code in damage


def _decoded(text: Any, kind: type) -> Any:
    with contextlib.suppress(ValueError, TypeError):
        if isinstance(value := json.loads(text), kind):
            return value
    raise sqlite3.DatabaseError("a row cannot be read")


def _entry(row: Sequence[Any]) -> Entry:
    fields = dict(zip(Entry._fields, row, strict=False))
    fields |= {name: _decoded(fields[name], kind) for name, kind in _AS_JSON.items()}
    fields["server"] = tuple(fields["server"])
    entry = Entry(**fields)
    if not is_sound(entry):
        raise sqlite3.DatabaseError("a row cannot be read")
    return made_printable(entry)


def _origin(entry: Entry) -> Clue:
    return Clue("origin", json.dumps([run_of(entry.recording), *entry.server]), entry.number, entry.number)


class Index:
    def __init__(self, path: Path) -> None:
        ensure_private(path)
        self._db = sqlite3.connect(path, timeout=_LOCK_TIMEOUT_S, isolation_level=None)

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

    def create(self) -> None:
        with self._writing():
            # Another llmtop may have been first.
            if not self._version():
                for statement in _SCHEMA:
                    self._db.execute(statement)

    def count(self, wanted: Filter) -> int:
        clause, values = wanted.as_sql()
        count: int = self._db.execute(f"SELECT count(*) FROM launches WHERE {clause}", values).fetchone()[0]
        return count

    def launches(self, wanted: Filter, limit: int | None) -> list[Entry]:
        clause, values = wanted.as_sql()
        query = f"SELECT {_COLUMNS} FROM launches WHERE {clause} ORDER BY time DESC, id DESC LIMIT ?"
        rows = self._db.execute(query, [*values, -1 if limit is None else limit]).fetchall()
        return [_entry(row) for row in reversed(rows)]

    def get(self, launch_id: int) -> Entry | None:
        row = self._db.execute(f"SELECT {_COLUMNS} FROM launches WHERE id = ?", [launch_id]).fetchone()
        return _entry(row) if row else None

    def last_part(self, run: str) -> str | None:
        """Returns the latest of a run's parts that a launch points to."""
        query = "SELECT max(recording) FROM launches WHERE recording BETWEEN ? AND ?"
        name: str | None = self._db.execute(query, [run, f"{run}~"]).fetchone()[0]
        return name

    def _known_as(self, sighting: Sighting) -> set[int]:
        """Returns the ids that a launch is stored under: several, if it shows only now that they are one launch."""
        ids = set(self._sharing(_origin(sighting.entry)))
        for clue in sighting.clues:
            others = [one for one in self._sharing(clue) if one not in ids]
            ids.update(islice((one for one in others if not self._is_another(one, sighting)), 1))
        return ids

    def _sharing(self, clue: Clue) -> list[int]:
        query = "SELECT launch FROM clues WHERE text = ? AND since <= ? AND until >= ? ORDER BY launch"
        return [row[0] for row in self._db.execute(query, [clue.text, clue.until, clue.since])]

    def _is_another(self, launch_id: int, sighting: Sighting) -> bool:
        """Whether something tells the two apart, though they share a clue."""
        entry = self.get(launch_id)
        if entry is None or len({entry.build, sighting.entry.build} - {None}) > 1:
            return True
        rows = self._db.execute("SELECT kind, text FROM clues WHERE launch = ?", [launch_id]).fetchall()
        if ("origin", _origin(sighting.entry).text) in rows:
            return True
        kinds = {kind for kind, _ in rows}
        # The surest clue that both have decides.
        sure = (clue for clue in sighting.clues if clue.kind in kinds and clue.kind.startswith(("process", "boot")))
        decisive = next(sure, None)
        return decisive is not None and launch_id not in self._sharing(decisive)

    def _merge(self, ids: set[int]) -> int | None:
        """Makes one row of several, and returns its id. The first id stays, with the fullest row."""
        if len(ids) > 1:
            rows = [self._db.execute("SELECT * FROM launches WHERE id = ?", [one]).fetchone() for one in sorted(ids)]
            fullest = max(rows, key=lambda row: _decoded(row[-1], list))
            self._db.execute(_PUT_LAUNCH, [min(ids), *fullest[1:]])
            for other in ids - {min(ids)}:
                self._db.execute("DELETE FROM launches WHERE id = ?", [other])
                self._db.execute("UPDATE OR REPLACE clues SET launch = ? WHERE launch = ?", [min(ids), other])
        return min(ids, default=None)

    def add(self, sightings: Sequence[Sighting], recordings: Path) -> list[int]:
        """Returns the id of each."""
        ids = []
        for start in range(0, len(sightings), _ROWS_A_TRANSACTION):
            with self._writing():
                ids += [self._add(one, recordings) for one in sightings[start : start + _ROWS_A_TRANSACTION]]
        return ids

    def _add(self, sighting: Sighting, recordings: Path) -> int:
        launch_id = self._merge(self._known_as(sighting))
        if launch_id is None or self._is_fuller(sighting, launch_id, recordings):
            fields = sighting.entry._asdict() | {"id": launch_id}
            values = [json.dumps(value) if name in _AS_JSON else value for name, value in fields.items()]
            launch_id = self._db.execute(_PUT_LAUNCH, [*values, json.dumps(sighting.fullness)]).lastrowid or 0
        self._db.executemany(_PUT_CLUE, [(launch_id, *clue) for clue in (_origin(sighting.entry), *sighting.clues)])
        self._db.execute(
            "DELETE FROM clues WHERE rowid IN "
            "(SELECT rowid FROM clues WHERE launch = ? AND kind = 'recent' ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
            [launch_id, _RECENT_CLUES],
        )
        return launch_id

    def _is_fuller(self, sighting: Sighting, launch_id: int, recordings: Path) -> bool:
        row = self._db.execute("SELECT recording, fullness FROM launches WHERE id = ?", [launch_id]).fetchone()
        if row is None:
            return True
        fullness = tuple(_decoded(row[1], list))
        if sighting.fullness != fullness:
            return sighting.fullness > fullness
        return run_of(row[0]) == run_of(sighting.entry.recording) or not (recordings / row[0]).exists()

    def salvage(self, damaged: Path) -> None:
        """Copies each row that can still be read, with its id."""
        with contextlib.closing(sqlite3.connect(f"{damaged.as_uri()}?mode=ro", uri=True)) as old, self._writing():
            # With this, SQLite reads a file that is shorter than its header says.
            with contextlib.suppress(sqlite3.DatabaseError):
                old.execute("PRAGMA writable_schema = ON")
            for row in _readable_rows(old, "launches"):
                with contextlib.suppress(sqlite3.DatabaseError, KeyError, TypeError):
                    _decoded(row[-1], list)
                    origin = _origin(_entry(row))
                    self._db.execute(_PUT_LAUNCH, row)
                    self._db.execute(_PUT_CLUE, [row[0], *origin])
            for row in _readable_rows(old, "clues"):
                with contextlib.suppress(sqlite3.DatabaseError):
                    self._db.execute(_PUT_CLUE, row)
            self._db.execute("DELETE FROM clues WHERE launch NOT IN (SELECT id FROM launches)")


def _readable_rows(db: sqlite3.Connection, table: str) -> Iterator[Sequence[Any]]:
    """Yields a damaged table's rows. They are asked for one at a time, since a scan ends at a bad page."""
    most_misses = 1000
    misses = 0
    after = 0
    while misses < most_misses:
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
