"""Each version of the index opens, and loses nothing in use."""

import contextlib
import shutil
import sqlite3

import pytest

import llmtop as api
from llmtop.history import index, schema
from llmtop.history.store import Store
from tests.history.support import START, Watch, launch_lines, listed, recordings, tokens_in
from tests.support.logs import request_lines
from tests.support.tools import REPOSITORY

SAMPLES = REPOSITORY / "tests/data/history"
TWO = [("one", 300), ("two", 600)]
LOG = launch_lines("one", 100) + launch_lines("two", 200)


def use(sample):
    shutil.copytree(SAMPLES / sample, Store().folder.path)


def query(statement):
    with contextlib.closing(sqlite3.connect(Store().folder.index)) as db:
        return db.execute(statement).fetchall()


@pytest.mark.parametrize("version", range(1, schema.VERSION + 1))
def test_the_sample_of_each_version_opens(version):
    use(f"v{version}")
    assert query("PRAGMA user_version") == [(version,)]
    assert listed() == tokens_in("@1") + tokens_in("@2") == TWO
    assert query("PRAGMA user_version") == [(schema.VERSION,)]


def test_migration_leaves_the_tables_of_version_1_as_they_were():
    use("v1")
    statements = ("SELECT * FROM launches", "SELECT * FROM clues", "PRAGMA table_info(launches)")
    before = list(map(query, statements))
    listed()
    assert list(map(query, statements)) == before


def test_a_migration_that_fails_leaves_version_1(monkeypatch):
    def fail(*_):
        raise OSError("no room")

    use("v1")
    monkeypatch.setattr(schema, "find_missing_watches", fail)
    with pytest.raises(api.UserError, match="no room"):
        listed()
    assert query("PRAGMA user_version") == [(1,)]
    assert query("SELECT name FROM sqlite_master WHERE name = 'watches'") == []


def test_version_1_is_read_where_it_cannot_be_written(monkeypatch):
    use("v1")
    connect = sqlite3.connect

    def read_only(path, **options):
        return connect(path, **options) if path == ":memory:" else connect(f"{path.as_uri()}?mode=ro", uri=True)

    with monkeypatch.context() as patch:
        patch.setattr(index.sqlite3, "connect", read_only)
        assert listed() == tokens_in("@1") + tokens_in("@2") == TWO
    assert query("PRAGMA user_version") == [(1,)]


def test_a_watch_that_version_1_kept_but_passed_over_comes_back():
    """In the sample, the first watch dropped a mark in the second launch, and the second watch saw more of that."""
    use("v1-two-watches")
    assert listed() == [("one", 300), ("two", 650)]
    (server,) = api.report("@2")["servers"]
    assert "first watch" in [row["mark"] for row in server["by_mark"]]
    assert [len(Store().watches(entry)) for entry in Store().launches()] == [1, 2]


def test_new_watches_add_to_version_1_and_take_nothing():
    use("v1")
    (old,) = recordings()
    first = Store().find("@1"), api.report("@1")
    Watch(start=START + 100).log(launch_lines("three", 10)).close()
    Watch(start=START + 200).read_past(LOG).log(request_lines(7, 40.0, tokens=50)).close()
    assert listed() == [("one", 300), ("two", 650), ("three", 30)]
    assert tokens_in("@2") == [("two", 650)]
    assert (Store().find("@1"), api.report("@1")) == first
    assert old in recordings()
