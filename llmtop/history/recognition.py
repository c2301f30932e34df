"""Finds the stored launches that a sighting is of, by their clues."""

import sqlite3
from collections.abc import Sequence

from llmtop.history.entry import Clue, Sighting
from llmtop.history.schema import origin_of

_TEXTS_A_QUERY = 500


def known_as(db: sqlite3.Connection, sighting: Sighting) -> list[int]:
    """Returns the ids that a launch is stored under: several, if it shows only now that they are one launch."""
    origin = origin_of(sighting.entry)
    ids = _sharing(db, origin)
    # One run never sees a launch twice, so two that it saw are two launches.
    seen_by = {origin.text}.union(*(_origins(db, one) for one in ids))
    passed = _with_any(db, sighting.passed)
    by_clues = [one for clue in sighting.clues for one in _sharing(db, clue)]
    for candidate in dict.fromkeys([*by_clues, *passed]):
        if candidate in ids or _is_another(db, candidate, sighting):
            continue
        origins = _origins(db, candidate)
        # Loads on demand are the exception: one watch may join them where another does not, and count the same work.
        if seen_by.isdisjoint(origins) or (sighting.loads_on_demand and candidate in passed):
            ids.append(candidate)
            seen_by |= origins
    return sorted(ids)


def _with_any(db: sqlite3.Connection, texts: Sequence[str]) -> list[int]:
    """Returns the launches that have a clue with one of these texts."""
    ids = []
    for start in range(0, len(texts), _TEXTS_A_QUERY):
        some = texts[start : start + _TEXTS_A_QUERY]
        query = f"SELECT launch FROM clues WHERE text IN ({', '.join('?' * len(some))})"
        ids += [row[0] for row in db.execute(query, some)]
    return ids


def _sharing(db: sqlite3.Connection, clue: Clue) -> list[int]:
    query = "SELECT launch FROM clues WHERE text = ? AND since <= ? AND until >= ? ORDER BY launch"
    return [row[0] for row in db.execute(query, [clue.text, clue.until, clue.since])]


def _origins(db: sqlite3.Connection, launch_id: int) -> set[str]:
    return {row[0] for row in db.execute("SELECT text FROM clues WHERE launch = ? AND kind = 'origin'", [launch_id])}


def _builds_differ(one: object, other: str | None) -> bool:
    """A log and a route may give different parts of one name, as in cb07e12 and b129-cb07e12."""
    return isinstance(one, str) and other is not None and set(one.split("-")).isdisjoint(other.split("-"))


def _is_another(db: sqlite3.Connection, launch_id: int, sighting: Sighting) -> bool:
    """Whether something tells the two apart, though they share a clue."""
    row = db.execute("SELECT build FROM launches WHERE id = ?", [launch_id]).fetchone()
    if row is None or _builds_differ(row[0], sighting.entry.build):
        return True
    stored = db.execute("SELECT kind, text FROM clues WHERE launch = ?", [launch_id]).fetchall()
    kinds = {kind for kind, _ in stored}
    # The surest clue that both have decides. Its time does not, since a process's start moves if the clock is set.
    sure = (clue for clue in sighting.clues if clue.kind in kinds and clue.kind.startswith(("process", "boot")))
    decisive = next(sure, None)
    return decisive is not None and (decisive.kind, decisive.text) not in stored
