"""llmtop history, on a seeded index."""

import csv
import io
import json
import os
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest
from rich.cells import cell_len

from llmtop.cli import main
from llmtop.figures.speed_profile import SpeedProfile
from llmtop.history.earlier_days import past_launches
from llmtop.history.entry import Entry, Sighting
from llmtop.history.store import Store
from llmtop.reports.report import summarise
from tests.model.test_speed_rules import launch, reply
from tests.support.logs import run_of

DECEMBER_12 = datetime(2025, 12, 12, 14, 30, tzinfo=UTC).timestamp()
DAY = 86_400
RUN = run_of(launch(reply(0.8), reply(0.7)))
FIGURES = summarise(RUN)["servers"][0]["launches"][0]
SUMMARY = SpeedProfile.of(RUN.session.servers[0].launch)


def seed(*launches):
    """Each launch is the fields that differ from the usual. They are a day apart, and the last has its recording."""
    store = Store()
    store.folder.create()
    usual = {"id": 0, "engine": "llama.cpp", "model": "a", "build": "9222", "settings": {}, "gpus": []}
    usual |= {"totals": FIGURES["totals"], "overall": FIGURES["overall"], "summary": SUMMARY.to_json()}
    entries = []
    for number, changes in enumerate(launches):
        start = changes.get("time", DECEMBER_12 + number * DAY)
        dated = {"time": start, "started_at": datetime.fromtimestamp(start, UTC).isoformat(timespec="milliseconds")}
        entries.append(Entry(**usual | dated | changes, recording=f"r{number}", server=("a", "", ""), number=0))
    store.add([Sighting(entry, [], (0,)) for entry in entries])
    (store.folder.recordings / entries[-1].recording).touch()
    return store


@pytest.fixture
def history(capsys):
    def run(*options):
        assert main(["history", *options]) == 0
        return capsys.readouterr().out

    return run


def ids(history, *options):
    return [one["id"] for one in json.loads(history("--format", "json", *options))["launches"]]


def test_an_empty_history_says_how_it_fills_and_creates_nothing(history):
    assert "It fills as llmtop" in history()
    assert json.loads(history("--format", "json")) == {"schema": 1, "launches": []}
    assert history("--format", "csv").count("\n") == 1
    assert not Path(os.environ["XDG_STATE_HOME"]).exists()


def test_a_row_has_its_figures_and_the_flags_that_set_it_apart(history):
    seed({"settings": {"--ctx-size": "8192", "--flash-attn": "on"}}, {"settings": {"--ctx-size": "8192"}})
    header, first, second, _, shared, pruned, advice = history().splitlines()
    assert " ".join(header.split()) == "id started model build requests tok/s prefill accept settings"
    assert " ".join(first.split()) == "@1* 2025-12-12 14:30 a 9222 2 57.9 1,000 66% --flash-attn on"
    assert second.startswith("@2 ") and shared.endswith("also had: --ctx-size 8192")
    assert "cannot be replayed" in pruned and "llmtop @2" in advice


def test_the_json_is_oldest_first_with_a_reports_figures(history):
    seed({"time": DECEMBER_12 + 9 * DAY}, {"started_at": None})
    first, second = json.loads(history("--format", "json"))["launches"]
    assert (first["id"], first["started_at"], second["id"]) == (2, None, 1)
    assert first["totals"] == FIGURES["totals"] and first["overall"] == FIGURES["overall"]
    assert "~2025-12-13 14:30" in history()


def test_filters(history):
    seed({"model": "Qwen-27B"}, {"model": "gemma"}, {"model": "Qwen-8B", "time": time.time() - 600})
    assert ids(history, "--model", "qwen") == [1, 3]
    assert ids(history, "--since", "2025-12-13") == [2, 3]
    assert ids(history, "--since", "1h", "--model", "QWEN") == [3]
    assert "No launch in the history matches" in history("--model", "%")
    assert main(["history", "--since", "soon"]) == 2


def test_text_has_the_newest_and_says_how_to_see_more(history):
    seed(*[{}] * 45)
    text = history()
    assert "@15*" not in text and "@16*" in text and "the newest 30" in text
    assert len(ids(history)) == 45 and history("--format", "markdown").count("| \\@") == 45
    assert "the newest" not in history("--since", "2025-12-27")


@pytest.mark.parametrize("width", [80, 140])
def test_it_fits_the_terminal(history, monkeypatch, width):
    flags = {f"--a-rather-long-flag-{number}": "value" for number in range(8)}
    seed({"model": "Qwen3.5-Coder-通义千问-Instruct-122B-A10B-UD-Q4_K_XL", "settings": flags}, {})
    monkeypatch.setenv("COLUMNS", str(width))
    monkeypatch.setenv("TERM", "dumb")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    text = history()
    assert max(map(cell_len, text.splitlines())) <= width
    assert "Q4_K_XL" in text and all(flag in text for flag in flags)


def test_a_usual_name_is_whole_in_80_columns(history, monkeypatch):
    seed({"model": "Qwen3.5-27B-UD-Q4_K_XL", "build": "b11669-9a532ae4b"})
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    assert "Qwen3.5-27B-UD-Q4_K_XL  b11669  " in history()


def test_outside_text_stays_text(history):
    name = "=SUM(1)|[/bold]<b>"
    seed({"model": name, "settings": {"--alias": "a,b"}})
    row = next(csv.DictReader(io.StringIO(history("--format", "csv"))))
    assert (row["model"], row["settings"], row["decode_tps"]) == (f"'{name}", "'--alias a,b", "57.875")
    assert r"=SUM(1)\|\[/bold\]\<b\>" in history("--format", "markdown")
    assert name in history()


def test_only_launches_before_this_one_are_recalled():
    store = seed({}, {"model": "b"}, {"summary": {}}, {}, {}, {})
    found = past_launches(store, SUMMARY, started_at=DECEMBER_12 + 4 * DAY + 1, own_ids=set())
    assert [(one.name, one.when) for one in found] == [("@4", "on 15 December 2025"), ("@1", "on 12 December 2025")]
    assert [one.name for one in past_launches(store, SUMMARY, time.time(), {1, 5, 6})] == ["@4"]


def test_with_no_known_start_only_a_changed_launch_is_surely_another():
    store = seed({}, {"summary": SUMMARY._replace(facts=SUMMARY.facts._replace(slots=4)).to_json()})
    assert [one.name for one in past_launches(store, SUMMARY, None, set())] == ["@2"]
