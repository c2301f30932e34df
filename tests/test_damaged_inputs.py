"""The targets of `python -m benchmarks.fuzz` on their seeds, and the faults that it found."""

import contextlib
import json
import random
import shutil
import sqlite3

import pytest

from benchmarks.fuzz_targets import TARGETS
from llmtop.cli import main
from llmtop.figures.speed_profile import SpeedProfile
from llmtop.history.store import Store
from tests.support import fuzz_cases
from tests.support.damage import CONTROLS
from tests.support.tools import REPOSITORY


@pytest.mark.parametrize("name", ["log", "bench", "gguf", "recording"])
def test_a_readers_seeds_are_sound(name, tmp_path):
    target = TARGETS[name]
    seeds = list(target.seeds())
    for seed in seeds:
        target.read(seed, tmp_path / "input")
    assert seeds and all(target.words())


@pytest.mark.parametrize("case", ["bench_table", "history_index", "history_part", "since"])
@pytest.mark.parametrize("seed", range(6))
def test_no_input_raises_or_reaches_the_terminal(case, seed, tmp_path):
    assert CONTROLS.isdisjoint(getattr(fuzz_cases, case)(random.Random(seed), tmp_path))


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE launches SET time = 'x' WHERE id = 1",
        "UPDATE launches SET time = 1e17 WHERE id = 1",
        "UPDATE launches SET model = x'ff' WHERE id = 1",
        "UPDATE launches SET totals = '{}' WHERE id = 1",
        "UPDATE launches SET overall = json_set(overall, '$.prefill_tps', 'x') WHERE id = 1",
        "UPDATE sqlite_master SET sql = 'CREATE INDEX ' || CAST(x'a9' AS TEXT) || ' ' || CAST(x'a9' AS TEXT) "
        "WHERE name = 'by_time'",
    ],
)
def test_an_index_with_a_damaged_value_is_rebuilt_whole(change, capsys):
    store = Store()
    shutil.copytree(REPOSITORY / "tests/data/history/v1", store.folder.path)
    with contextlib.closing(sqlite3.connect(store.folder.index)) as db:
        db.executescript(f"PRAGMA writable_schema = ON; {change}")
    assert main(["history", "--format", "json"]) == 0
    out, err = capsys.readouterr()
    assert sorted(launch["model"] for launch in json.loads(out)["launches"]) == ["one", "two"]
    assert "was damaged" in err


@pytest.mark.parametrize("seconds", ["x", None, float("nan")])
def test_a_stored_summary_with_a_damaged_figure_is_not_taken(seconds):
    band = {"band": {"depth": 0, "streams": 1, "drafts": False}, "rates": {"samples": 1, "seconds": 1.0}}
    data = {"facts": {}, "settings": {}, "bands": [band]}
    assert SpeedProfile.from_json(data).bands
    band["rates"]["seconds"] = seconds
    with pytest.raises((TypeError, ValueError)):
        SpeedProfile.from_json(data)


@pytest.mark.parametrize("seed", [501, 1117])
def test_the_history_page_lists_a_launch_whose_summary_is_damaged(seed, tmp_path):
    assert CONTROLS.isdisjoint(fuzz_cases.history_index(random.Random(seed), tmp_path))
