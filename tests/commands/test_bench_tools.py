"""The tables of llama-benchy and llama-sweep-bench, and the defaults of llama-bench that depend on its build."""

import json

import pytest

import llmtop as api
from tests.commands.test_bench import table
from tests.support.tools import REPOSITORY, llmtop

# llama-benchy 0.4.0 wrote these against a real llama-server.
REAL = REPOSITORY / "tests/data/bench"
CASES = REPOSITORY / "tests/data/cases"
SWEEP = (CASES / "llama-sweep-bench.md").read_text()


@pytest.fixture
def saved(tmp_path):
    def save(text):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.txt"
        path.write_text(text)
        return path

    return save


def rows_in(path):
    report = api.report(path)
    assert report["notices"] == []
    return {row["test"]: row for row in report["bench"]["rows"]}


def test_benchy_is_read_under_its_own_name_with_its_cached_context():
    rows = rows_in(REAL / "llama-benchy.md")
    assert list(rows) == ["pp64", "tg8", "ctx_pp @ d64", "ctx_tg @ d64", "pp64 @ d64", "tg8 @ d64"]
    assert {row["tool"] for row in rows.values()} == {"llama-benchy"}
    assert (rows["pp64"]["tokens_per_s"], rows["pp64"]["ttft_s"]) == (38.32, pytest.approx(0.89043))


@pytest.mark.parametrize(
    ("name", "rates"), [("llama-benchy-concurrency.md", (44.39, 22.21)), ("llama-benchy.csv", (29.94, 16.70))]
)
def test_concurrency_has_the_rate_in_all_and_per_request(name, rates):
    row = rows_in(REAL / name)["tg8 (c2)"]
    assert (row["tokens_per_s"], row["tokens_per_s_per_request"]) == pytest.approx(rates, abs=0.01)


def test_benchy_intervals_are_of_three_runs_and_a_population_deviation():
    row = rows_in(CASES / "llama-benchy-concurrency.md")["tg128 (c1)"]
    assert row["high"] - row["low"] == pytest.approx(2 * 4.303 * 0.40 / 2**0.5, rel=0.01)
    assert "assume 3 runs" in llmtop("report", CASES / "llama-benchy-concurrency.md").stdout


def test_one_request_at_a_time_matches_a_table_without_concurrency():
    bench = api.compare(REAL / "llama-benchy.md", REAL / "llama-benchy-concurrency.md")["bench"]
    assert [(row["test"], row["values"]) for row in bench["rows"]] == [
        ("pp64", [38.32, 124.83]),
        ("tg8", [12.06, 44.59]),
    ]


def test_tables_of_two_tools_are_compared_with_a_warning(saved):
    (warning,) = api.compare(saved(table("tg8 | 50.00 ± 1.00")), REAL / "llama-benchy.md")["warnings"]
    assert "do not time the same work" in warning


def test_a_sweep_has_both_rates_at_each_depth(saved):
    rows = rows_in(saved(SWEEP))
    assert [rows[test]["tokens_per_s"] for test in ("pp @ d0", "tg @ d0", "tg @ d1024")] == [400, 20, 18.63]
    with_memory = SWEEP.replace("t/s |\n", "t/s | RSS HWM | VRAM delta |\n").replace("0 |\n", "0 | 9.5 | n/a |\n")
    assert rows_in(saved("".join(with_memory.splitlines(keepends=True)[:3])))["tg @ d0"] == rows["tg @ d0"]


def test_a_sweep_in_jsonl_is_no_batched_bench(saved):
    line = {"n_kv_max": 2048, "n_ubatch": 512, "pp": 512, "tg": 128, "n_kv": 512, "speed_pp": 384.9, "speed_tg": 19.3}
    rows = rows_in(saved(json.dumps(line | {"rss_hwm_mib": 9.5}) + "\n"))
    assert {test: row["tokens_per_s"] for test, row in rows.items()} == {"pp @ d512": 384.9, "tg @ d512": 19.3}
    assert set(rows["pp @ d512"]["settings"]) == {"n_kv_max", "n_ubatch", "pp_tokens", "tg_tokens"}


def test_sweeps_with_other_batch_sizes_match_by_depth(saved):
    larger = SWEEP.partition("\n")[0] + "\n| 1024 | 256 | 1024 | 1.280 | 800.00 | 12.800 | 20.00 |\n"
    for paths in ([saved(SWEEP), saved(larger)], [saved(SWEEP + larger)]):
        comparison = api.compare(*paths)
        assert [row["values"] for row in comparison["bench"]["rows"]] == [[368.35, 800], [18.63, 20]]
        assert comparison["rig_differences"]["pp_tokens"] == ["512", "1024"]


def test_no_fa_column_means_auto_in_newer_builds(saved):
    comparison = api.compare(CASES / "bench-fa-off.md", CASES / "bench-fa-default.md")
    assert (comparison["rig_differences"], comparison["warnings"]) == ({"fa": ["0", "auto"]}, [])
    old, new = (saved(table("tg128 | 50.00 ± 1.00", build=f"abc1234 ({build})")) for build in (9436, 9437))
    assert api.compare(old, new)["rig_differences"]["fa"] == ["0", "auto"]


@pytest.mark.parametrize(
    ("columns", "cells", "fields"),
    [
        ("", "", {"load_mode": "auto", "repack": True}),
        ("lm | rpk |", "dio | 0 |", {"load_mode": "dio", "repack": False}),
    ],
)
def test_newer_settings_have_one_name_and_default_in_every_format(saved, columns, cells, fields):
    row = {"build_commit": "abc1234", "build_number": 11669, "n_gen": 128, "avg_ts": 50, "flash_attn": -1}
    markdown = saved(table(f"{cells} tg128 | 50.00 ± 1.00", columns=columns, build="abc1234 (11669)"))
    differences = api.compare(markdown, saved(json.dumps(row | fields | {"lazy_mode": "auto"})))["rig_differences"]
    assert set(differences) <= {"model", "size", "backend"}
