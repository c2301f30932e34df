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
from llmtop.ui.listings.history import history as page
from llmtop.ui.listings.history import load_rows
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


def started_with(given, logged=None, **facts):
    """`logged` are the settings that only its log stated."""
    settings = (logged or {}) | given
    profile = SUMMARY._replace(facts=SUMMARY.facts._replace(**facts), settings=settings, given_flags=tuple(given))
    return {"settings": settings, "summary": profile.to_json()}


def test_a_row_has_its_figures_and_what_changed_with_the_users_own_change_first(history):
    seed(
        started_with({"--ctx-size": "8192", "--flash-attn": "on"}, {"--batch-size": "2048"}, slot_context=8192),
        {"model": "b"},
        started_with(
            {"--ctx-size": "8192", "--parallel": "4", "--mlock": ""}, {"--batch-size": "512"}, slot_context=2048
        ),
    )
    header, first, _, last, _, pruned, advice = (" ".join(line.split()) for line in history().splitlines())
    assert header == "id started model requests tok/s prefill accepted what changed"
    assert first == "@1* 2025-12-12 14:30 a 2 57.9 1,000 66% --ctx-size 8192 --flash-attn on"
    assert last.endswith(
        "66% --mlock, --parallel 4, without --flash-attn; context per slot 8192 → 2048, --batch-size 2048 → 512"
    )
    assert "cannot be replayed" in pruned and "llmtop @3" in advice


@pytest.mark.parametrize("width", [76, 136, 196])
def test_the_screen_gives_the_users_change_before_lesser_figures_and_all_room_that_is_left(width):
    names = [f"--default-{number}" for number in range(12)]
    model = {"model": "Qwen3.5-27B-UD-Q4_K_XL"}
    seed(
        {},
        started_with({"--ubatch-size": "512"}, dict.fromkeys(names, "1")) | model,
        started_with({"--ubatch-size": "128"}, dict.fromkeys(names, "2")) | model,
    )
    line = "".join(text for text, _ in page(load_rows(), width).lines[0])
    assert "Qwen3.5-27B-UD-Q4_K_XL" in line and "57.9" in line and "--ubatch-size 512 → 128" in line
    assert cell_len(line.rstrip()) == width and " " * 12 not in line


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
    seed({"model": "Qwen3.5-Coder-通义千问-Instruct-122B-A10B-UD-Q4_K_XL"} | started_with(flags), {})
    monkeypatch.setenv("COLUMNS", str(width))
    monkeypatch.setenv("TERM", "dumb")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    text = history()
    assert max(map(cell_len, text.splitlines())) <= width
    assert "Q4_K_XL" in text and all(flag in text for flag in flags)


def test_a_usual_name_is_whole_in_80_columns(history, monkeypatch):
    seed({"model": "Qwen3.5-27B-UD-Q4_K_XL"}, {})
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    assert "Qwen3.5-27B-UD-Q4_K_XL  " in history()


def test_for_want_of_room_the_only_model_is_named_once_and_no_flag_is_parted_from_its_value(history, monkeypatch):
    flags = {"--cache-type-k": "q8_0", "--ctx-size": "8192", "--flash-attn": "off", "--parallel": "4"}
    seed(*(started_with(flags | more) | {"model": "Qwen3.5-27B-UD-Q4_K_XL"} for more in ({}, {"--mlock": ""})))
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    text = history()
    assert text.count("Qwen3.5-27B-UD-Q4_K_XL") == 1 and all(" ".join(pair) in text for pair in flags.items())
    assert page(load_rows(), 76).corner == [("Qwen3.5-27B-UD-Q4_K_XL", "dim")]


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
