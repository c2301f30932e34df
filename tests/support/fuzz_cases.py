"""One case for each kind of input. A case damages a sound sample, uses it, and returns all that a user could be shown.

Each takes a seeded generator and an empty folder. It raises only if llmtop is at fault.
"""

import contextlib
import gzip
import io
import json
import math
import os
import shutil
import sqlite3
import struct
from unittest import mock

from llmtop import cli
from llmtop.errors import UserError
from llmtop.figures.speed_profile import SpeedProfile
from llmtop.history.earlier_days import past_launches
from llmtop.history.store import Store
from llmtop.when import parse_when
from llmtop_parsers.events import Facts
from tests.support import damage
from tests.support.tools import REPOSITORY

_DATA = REPOSITORY / "tests/data"
_FORMATS = ("text", "markdown", "json", "csv")
ODD_COUNTS = (0, 1, 2, 7, 8, 9, 13, 1024, 1025, 1 << 16, 1 << 22, (1 << 32) - 1, 1 << 63, (1 << 64) - 1)
_ODD_CELLS = ("", "x", "[/b]\x1b", "../x", "{}", "[]", "[[]]", "null", b"\xff", 0, -1, 0.5, 1e17, -1e17, math.inf)
_WHEN_PIECES = (
    *("2h", "90m", "3d", "1.5", "weeks", "ago", "today", "yesterday", "14:30", "24:60", "9" * 25, "0", "٣", "\x1b"),
    *("2026-09-21", "1970-01-01", "0001-01-01", "9999-12-31", "T23:59:59", "Z", "+23:59", "-", " ", "W53", "\udcff"),
)


def _shown_by(*arguments):
    """A refusal is an answer too."""
    out = io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(out):
        cli.main(list(map(str, arguments)))
    return out.getvalue()


def _damaged_bytes(rng, sound):
    data = bytearray(sound)
    for _ in range(rng.choice((1, 1, 3, 20))):
        at = rng.randrange(len(data))
        odd = rng.choice((rng.randbytes(1), struct.pack("<Q", rng.choice(ODD_COUNTS))[: rng.choice((4, 8))]))
        data[at : at + len(odd)] = odd
    return bytes(data[: rng.choice((None, None, None, rng.randrange(len(data))))])


def log(rng, folder):
    return damage.use_log(damage.damaged_log(rng))


def recording(rng, folder):
    return damage.use_recording(damage.damaged_recording(rng), folder / "run.gz")


def bench_table(rng, folder):
    sound = rng.choice(sorted((_DATA / "bench").iterdir()))
    path = folder / sound.name
    path.write_bytes(damage.damaged_lines(rng, sound.read_text().splitlines(), rng.choice((1, 1, 3, 10))))
    return _shown_by("report", path, "--format", rng.choice(_FORMATS)) + _shown_by("compare", sound, path)


def _use_history(rng, folder):
    with mock.patch.dict(os.environ, XDG_STATE_HOME=str(folder)):
        # The first to open a damaged history mends it.
        uses = [damage.history_on_screen, lambda: _shown_by("history", "--format", rng.choice(_FORMATS))]
        shown = "".join(use() for use in rng.sample(uses, 2))
        shown += _shown_by("report", rng.choice(("@1", "@last")), "--format", rng.choice(_FORMATS))
        with contextlib.suppress(UserError):
            past_launches(Store(), SpeedProfile(Facts(model=rng.choice(("one", "two"))), {}, {}), 2e9, set())
    return shown


def _damage_a_cell(rng, index):
    with contextlib.closing(sqlite3.connect(index)) as db, db, contextlib.suppress(sqlite3.IntegrityError):
        table = rng.choice(("launches", "launches", "launches", "clues"))
        rows = db.execute(f"SELECT rowid, * FROM {table}")
        row = rng.choice(rows.fetchall())
        column = rng.randrange(1, len(row))
        value = rng.choice(_ODD_CELLS)
        if str(row[column]).startswith(("{", "[")) and rng.random() < 0.8:
            value = json.dumps(damage.damaged_value(rng, json.loads(row[column])))
        db.execute(f"UPDATE {table} SET {rows.description[column][0]} = ? WHERE rowid = ?", [value, row[0]])


def history_index(rng, folder):
    index = shutil.copytree(_DATA / "history/v1", folder / "llmtop") / "index.sqlite3"
    if rng.random() < 0.3:
        index.write_bytes(_damaged_bytes(rng, index.read_bytes()))
    else:
        _damage_a_cell(rng, index)
    return _use_history(rng, folder)


def history_part(rng, folder):
    history = shutil.copytree(_DATA / "history/v1", folder / "llmtop")
    first = next(history.glob("recordings/*.gz"))
    header, *records = map(json.loads, gzip.decompress(first.read_bytes()).splitlines())
    part = first.with_name(first.name.replace(".00000.", rng.choice((".00000.", ".00001.", ".00002."))))
    if part != first:
        header |= {"preamble": 1, "launches": [["a", "", "", 1]]}
    lines = [header, *records]
    for _ in range(rng.choice((1, 3))):
        at = rng.choice((0, rng.randrange(len(lines))))
        lines[at] = damage.damaged_value(rng, lines[at])
    data = gzip.compress("".join(json.dumps(line) + "\n" for line in lines).encode(), 1, mtime=0)
    part.write_bytes(_damaged_bytes(rng, data) if rng.random() < 0.2 else data)
    if rng.random() < 0.6:
        (history / "index.sqlite3").unlink()
    return _use_history(rng, folder)


def since(rng, folder):
    when = "".join(rng.choices(_WHEN_PIECES, k=rng.choice((1, 1, 2, 3, 5))))
    with contextlib.suppress(UserError):
        assert math.isfinite(parse_when(when, 1_790_000_000.0))
    path = folder / "server.log"
    path.write_bytes(damage.damaged_log(rng))
    return _shown_by("report", rng.choice((path, damage.SAMPLE_RECORDING)), f"--since={when}")


CASES = (log, recording, bench_table, history_index, history_part, since)
