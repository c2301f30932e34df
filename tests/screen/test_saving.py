"""The key that saves the run so far."""

from tests.support.logs import log_of
from tests.support.screen import StillDemo, showing
from tests.support.terminal import Terminal
from tests.support.tools import llmtop, report, wait_for


def saved_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "server.log").write_text(log_of({}, {}, {}))
    return "server.log"


def test_each_press_saves_a_new_recording_with_its_report(tmp_path, monkeypatch):
    with Terminal(saved_log(tmp_path, monkeypatch)) as terminal:
        terminal.shows("50.0")
        terminal.press("ww")
        wait_for(lambda: len([path for path in tmp_path.glob("llmtop-*.md") if path.stat().st_size]) == 2)
        terminal.shows("Saved ./llmtop-")
    recordings = sorted(tmp_path.glob("llmtop-*.jsonl.gz"))
    assert len(recordings) == 2
    for recording in recordings:
        summary = report(recording)
        assert summary["servers"][0]["totals"]["generated_tokens"] == 600 and not summary["notices"]
        assert "600" in recording.with_name(recording.name.replace(".jsonl.gz", ".md")).read_text()


def test_with_the_history_off_it_says_why_not(tmp_path, monkeypatch):
    with Terminal(saved_log(tmp_path, monkeypatch), "--no-history") as terminal:
        terminal.shows("50.0")
        terminal.press("w")
        terminal.shows("Not saved: the history is off")
    assert not list(tmp_path.glob("llmtop-*"))


def test_a_folder_that_cannot_be_written_is_told_of(tmp_path, monkeypatch):
    log = tmp_path / saved_log(tmp_path, monkeypatch)
    folder = tmp_path / "gone"
    folder.mkdir()
    monkeypatch.chdir(folder)
    with Terminal(log) as terminal:
        terminal.shows("50.0")
        folder.rmdir()
        terminal.press("w")
        terminal.shows("Not saved: cannot write ./llmtop-")


def test_a_replay_is_saved_already(tmp_path, monkeypatch):
    llmtop("record", saved_log(tmp_path, monkeypatch), "-o", "run.jsonl.gz", "--duration", 0.2)
    with Terminal("run.jsonl.gz") as terminal:
        terminal.shows("quit")
        terminal.press("w")
        terminal.shows("Not saved: this is a recording already")


async def test_the_demo_is_not_saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with showing(StillDemo()) as screen:
        await screen.press("w")
        await screen.until(lambda: "Not saved: the demo" in screen.text)
    assert not list(tmp_path.iterdir())
