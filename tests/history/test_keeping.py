import errno
import os
import sqlite3
import stat
import subprocess
from pathlib import Path

import pytest

import llmtop as api
from llmtop import records as rec
from llmtop.errors import UserError
from llmtop.findings.settings import parse_settings
from llmtop.history import folder, index, parts, writer
from llmtop.history.store import Store
from llmtop.recording import Recording
from tests.history.support import START, Watch, launch_lines, listed, log_text, recordings, tokens_in
from tests.support.logs import capture_records, request_lines
from tests.support.stand_in import llama_routes
from tests.support.terminal import Terminal
from tests.support.tools import LLMTOP, free_port, llmtop, report, wait_for

TWO = [("one", 300), ("two", 600)]


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "server.log"
    path.write_text(log_text(launch_lines("one", 100), launch_lines("two", 200)))
    return path


def record(log, *more):
    done = llmtop("record", log, "-o", log.with_suffix(".jsonl.gz"), "--force", "--duration", 0.2, *more)
    assert done.returncode == 0, done.stderr
    return done


def two_launches(**options):
    return Watch(**options).log(launch_lines("one", 100)).log(launch_lines("two", 200))


def test_each_launch_of_a_log_is_listed_once_and_opens_alone(log):
    record(log)
    record(log)
    assert listed() == TWO
    assert len(recordings()) == 1
    assert tokens_in("@1") + tokens_in("@last") == TWO
    alone, among_others = (api.report(source)["servers"][0]["launches"][0] for source in ("@1", log))
    assert alone["overall"]["decode_tps"] == among_others["overall"]["decode_tps"]
    assert len(api.compare("@1", "@2")["runs"]) == 2
    assert llmtop("doctor", "@last").returncode == 0
    with Terminal("@1") as screen:
        screen.shows("REPLAY")
        screen.shows("tok/s")


def test_only_its_owner_can_read_it():
    watch = two_launches()
    root = Store().folder.path
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in (root, *root.rglob("*"))}
    watch.close()
    assert modes == {(True, 0o700), (False, 0o600)}


def test_what_is_not_live_or_is_turned_off_creates_no_folder(log, tmp_path):
    record(log, "--no-history")
    (tmp_path / "off.toml").write_text("history = false\n")
    record(log, "--config", tmp_path / "off.toml")
    report(log, "--duration", 0.2)
    assert "the history is empty" in llmtop("report", "@last").stderr
    os.utime(log, (START, START))
    for source in (log, log.with_suffix(".jsonl.gz"), "demo"):
        with Terminal(source) as screen:
            screen.shows("tok/s")
            screen.press("q")
            screen.process.wait(20)
    assert not Path(os.environ["XDG_STATE_HOME"]).exists()


@pytest.mark.parametrize(
    "text", ["history = 1", "history_megabytes = 0", "history_megabytes = nan", "[thresholds]\nhistory = false"]
)
def test_a_wrong_setting_is_named(text):
    with pytest.raises(ValueError, match="'history"):
        parse_settings(text)


@pytest.mark.parametrize(("name", "message"), [("@9", "no such launch"), ("@" + "9" * 30, "no such"), ("@x", "@last")])
def test_a_wrong_name_gets_a_message(name, message):
    two_launches().close()
    with pytest.raises(UserError, match=message):
        api.report(name)


@pytest.mark.parametrize("fuller_closes_first", [True, False])
def test_a_watcher_that_saw_a_part_takes_nothing_from_one_that_saw_all(fuller_closes_first):
    lines = launch_lines("one", 100, requests=5)
    watches = [Watch().log(lines), Watch().log(lines[:2] + lines[12:])]
    for watch in watches if fuller_closes_first else reversed(watches):
        watch.close()
    assert listed() == tokens_in("@last") == [("one", 500)]


def test_launches_with_the_same_lines_stay_apart():
    for _ in range(2):
        Watch().log(launch_lines("one", 100)).log(launch_lines("one", 100)).close()
    assert listed() == [("one", 300)] * 2


def test_two_watchers_of_one_address_give_one_entry(stand_in, tmp_path):
    server = stand_in(llama_routes())
    commands = [[*LLMTOP, "record", server.url, "-o", tmp_path / name, "--duration", "4"] for name in "ab"]
    watchers = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for command in commands]
    assert [watcher.wait(60) for watcher in watchers] == [0, 0]
    assert listed() == [("tiny", 500)]


def test_a_restart_seen_only_by_the_counters_opens_with_its_own_figures():
    watch = Watch()
    watch.send(rec.Status(watch.now, "b", "", "http", "ok"))
    for boot, tokens in [("1", 1000), ("1", 1100), ("2", 40), ("2", 70), ("3", 5)]:
        body = f"llamacpp:tokens_predicted_total {tokens}\n"
        watch.send(rec.Reply(watch.now, "b", "", "llama.cpp", "/metrics", body, boot=boot))
        watch.tick()
    watch.close()
    assert [tokens for _, tokens in listed()] == [100, 70, 5]
    assert [tokens_in(f"@{number}")[0] for number in (1, 2, 3)] == listed()


@pytest.mark.parametrize("with_log", [True, False])
@pytest.mark.parametrize("name", ["2026-12-router", "2026-12-mtp-mixed", "b5649-draft-mixed"])
def test_a_captured_launch_opens_with_the_totals_that_were_seen_live(name, with_log):
    watch = Watch()
    watch.send(*capture_records(name, with_log=with_log))
    watch.close()
    entries = Store().launches()
    assert entries
    for entry in entries:
        (server,) = api.report(f"@{entry.id}")["servers"]
        assert [(one["model"], one["totals"]) for one in server["launches"]] == [(entry.model, entry.totals)]


def test_after_kill_9_the_next_listing_has_what_the_recording_holds(log):
    exporter = subprocess.Popen([*LLMTOP, "export", log, "--listen", f"127.0.0.1:{free_port()}"])
    try:
        wait_for(lambda: Store().launches())
        assert "still being watched" in api.report("@last")["notices"][0]
        with log.open("a") as file:
            file.write(log_text(request_lines(7, 30.0, tokens=50)))
        wait_for(lambda: tokens_in("@last") == [("two", 650)])
    finally:
        exporter.kill()
        exporter.wait()
    assert listed() == [("one", 300), ("two", 650)]
    assert api.report("@1")["notices"] == []
    assert "cut short" in api.report("@2")["notices"][0]


def busy(watch, tasks):
    for task in tasks:
        watch.log(request_lines(task, 100.0 + 5 * task, tokens=100, seconds=3 + task / 997))


def test_a_launch_over_several_parts_opens_and_saves_whole(tmp_path):
    watch = two_launches(limit_bytes=16_000)
    busy(watch, range(3, 43))
    with (tmp_path / "saved.jsonl.gz").open("wb") as file:
        watch.keeper.save_to(file)
    watch.close()
    assert len(recordings()) > 1
    expected = [("one", 300), ("two", 4600)]
    assert listed() == tokens_in("@1") + tokens_in("@2") == tokens_in(tmp_path / "saved.jsonl.gz") == expected
    assert api.report(tmp_path / "saved.jsonl.gz")["notices"] == []
    assert api.report(recordings()[-1])["servers"][0]["model"] == "two"


def test_a_long_run_stays_within_the_limit_and_its_summaries_outlive_it():
    watch = two_launches(limit_bytes=16_000)
    busy(watch, range(3, 403))
    assert sum(path.stat().st_size for path in recordings()) < 16_500
    watch.log(launch_lines("three", 10)).close()
    assert listed() == [("one", 300), ("two", 40600), ("three", 30)]
    with pytest.raises(UserError, match="has been pruned"):
        api.report("@1")
    assert "start of this launch is no longer kept" in api.report("@2")["notices"][0]
    assert 0 < tokens_in("@2")[0][1] < 40600
    assert tokens_in("@3") == [("three", 30)]


def test_pruning_spares_what_is_being_written():
    writing = Watch().log(launch_lines("one", 100))
    (first,) = recordings()
    Watch().log(launch_lines("two", 200)).close()
    Store().folder.prune(0)
    assert recordings() == [first]
    writing.close()


def test_an_idle_time_takes_little_room():
    watch = two_launches().tick(1200).log(request_lines(9, 50.0, tokens=7)).close()
    ticks = [one.time for one in Recording(recordings()[0]).records() if isinstance(one, rec.Tick)]
    assert len(ticks) < 70
    assert ticks[-4:] == [watch.now - back for back in (3, 2, 1, 0)]
    assert tokens_in("@last") == [("two", 607)]


def test_a_full_disk_is_told_and_the_history_resumes(monkeypatch):
    def write_to_full_disk(file, data):
        if hasattr(file, "name"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        file.write(data)

    monkeypatch.setattr(writer, "_RETRY_S", 0.0)
    watch = Watch().log(launch_lines("one", 100)).tick(3)
    with monkeypatch.context() as patch:
        patch.setattr(parts, "write_all", write_to_full_disk)
        watch.tick(3)
        assert "No space left" in watch.keeper.notices[0]
    watch.tick(2).log(launch_lines("two", 200)).close()
    assert watch.keeper.notices == []
    assert listed() == tokens_in("@1") + tokens_in("@2") == TWO


def test_a_folder_that_cannot_be_made_is_told_once(log, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(log))
    done = record(log)
    assert done.stderr.count("not being kept in the history") == 1
    assert "2 models" in done.stdout


def test_with_no_home_the_run_goes_on_and_can_be_saved(monkeypatch, tmp_path):
    monkeypatch.setattr(folder.platformdirs, "user_state_path", lambda *_, **__: Path("~/.local/state/llmtop"))
    watch = two_launches()
    with (tmp_path / "saved.jsonl.gz").open("wb") as file:
        watch.keeper.save_to(file)
    assert "no home folder" in watch.close().keeper.notices[0]
    assert tokens_in(tmp_path / "saved.jsonl.gz") == TWO


@pytest.mark.parametrize(
    ("spoil", "mend", "message"),
    [("BEGIN EXCLUSIVE", "ROLLBACK", "locked"), ("PRAGMA user_version = 3", "PRAGMA user_version = 2", "upgrade")],
)
def test_a_locked_or_newer_index_is_left_alone_and_caught_up_later(monkeypatch, spoil, mend, message):
    monkeypatch.setattr(index, "_LOCK_TIMEOUT_S", 0.01)
    Watch().log(launch_lines("one", 100)).close()
    other = sqlite3.connect(Store().folder.index, isolation_level=None)
    other.execute(spoil)
    watch = Watch(start=START + 100).log(launch_lines("two", 200)).close()
    assert message in watch.keeper.notices[0]
    other.execute(mend)
    other.close()
    assert listed() == TWO


def test_a_damaged_index_is_set_aside_and_rebuilt_from_the_recordings():
    two_launches().close()
    Store().folder.index.write_bytes(b"not a database" * 100)
    watch = Watch(start=START + 100).log(launch_lines("three", 10)).close()
    assert "was damaged" in watch.keeper.notices[0]
    assert listed() == [*TWO, ("three", 30)]
    (aside,) = Store().folder.path.glob("index.damaged-*")
    assert aside.read_bytes() == b"not a database" * 100


def test_rows_that_can_be_read_survive_damage_with_their_ids():
    two_launches().close()
    store = Store()
    store.folder.prune(0)
    db = sqlite3.connect(store.folder.index)
    (page,) = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'by_time'").fetchone()
    db.close()
    with store.folder.index.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)
    assert [(entry.id, entry.model) for entry in store.launches()] == [(1, "one"), (2, "two")]
    assert "was damaged" in store.notices[0]


def test_a_deleted_index_is_rebuilt():
    two_launches().close()
    Store().folder.index.unlink()
    assert listed() == TWO


@pytest.mark.parametrize("wanted", [(None, None, None), ("m", None, None), (None, "m", None), (None, None, 1.0)])
def test_no_query_scans_the_table(wanted):
    two_launches().close()
    clause, values = index.Filter(*wanted).as_sql()
    db = sqlite3.connect(Store().folder.index)
    plan = db.execute(f"EXPLAIN QUERY PLAN SELECT * FROM launches WHERE {clause} ORDER BY time DESC, id DESC", values)
    steps = [row[-1] for row in plan if "launches" in row[-1]]
    db.close()
    assert steps
    assert all("INDEX" in step for step in steps)
