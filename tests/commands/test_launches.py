"""Reports, comparisons and metrics of a server that was launched more than once."""

import csv
import io
import json
import re
from dataclasses import replace

import pytest

from llmtop.exporter import Exporter
from llmtop.records import LogEntries, Reply, Status, Tick
from llmtop.reports.output import write_report
from llmtop.reports.report import report_of, summarise
from llmtop.reports.tables.rig import launch_labels
from llmtop.simulation import Conditions
from llmtop_parsers.engines import ROUTES
from llmtop_parsers.log import LogParser
from tests.support.engines import vllm_metrics
from tests.support.logs import log_of, new_run, run_of, summary_of
from tests.support.recordings import scenario, simulated_records
from tests.support.tools import llmtop, report

FAST = {"tokens": 400, "seconds": 1.0, "accepted": 0, "drafted": 0}
SLOW = {"tokens": 200, "seconds": 2.0}


def launch(model, *requests):
    lines = [f"0.00.100.000 I srv    load_model: loading model '/home/someone/{model}.gguf'"]
    lines += ["0.00.900.000 I srv          main: model loaded", log_of(*requests)]
    return "\n".join(lines)


TWO_MODELS = launch("alpha", FAST, FAST, FAST) + launch("beta", SLOW, SLOW)


def written(summary, format_name="text"):
    out = io.StringIO()
    write_report(summary, format_name, out)
    return out.getvalue()


def test_each_launch_has_its_own_figures():
    (server,) = report("-", input=TWO_MODELS)["servers"]
    found = [(one["model"], one["totals"]["completed"], one["overall"]["decode_tps"]) for one in server["launches"]]
    assert found == [("alpha", 3, 400), ("beta", 2, 100)]
    assert [(row["launch"], row["model"]) for row in server["requests"]] == [(0, "alpha")] * 3 + [(1, "beta")] * 2
    assert server["totals"]["generated_tokens"] == 1600 and server["overall"]["pools_unlike_launches"]


@pytest.mark.parametrize("format_name", ["text", "markdown"])
def test_no_rate_is_pooled_over_unlike_launches(format_name):
    said = written(summary_of(TWO_MODELS), format_name)
    assert re.findall(r"Decode\W+([\d.]+) tok/s", said) == ["100", "400"]
    assert "Speed in launch 2" in said
    assert "229" not in said and "Launch 1 · alpha · drafter off" in said and "someone" not in said


def test_each_csv_row_has_its_own_model():
    rows = csv.DictReader(io.StringIO(written(summary_of(TWO_MODELS), "csv")))
    assert [(row["model"], row["launch"]) for row in rows] == [("alpha", "0")] * 3 + [("beta", "1")] * 2


def test_the_warm_up_is_left_out_of_each_launch():
    log = launch("alpha", SLOW, FAST) + launch("beta", FAST, SLOW)
    (server,) = report("-", "--warmup", 1, input=log)["servers"]
    assert [one["overall"]["decode_tps"] for one in server["launches"]] == [400, 100]


@pytest.mark.parametrize(("restarts", "rows"), [(12, 12), (200, 1)])
def test_like_launches_share_one_set_of_tables(restarts, rows):
    summary = summary_of(launch("alpha", FAST) * restarts)
    said = written(summary)
    assert said.count("median  ") == 1 and f"{restarts} completed" in said
    assert len(re.findall(r"^  \d+(?:–\d+)? .* 400 ", said, re.MULTILINE)) == rows
    assert not summary["servers"][0]["overall"]["pools_unlike_launches"]


def test_a_drafter_that_only_its_drafts_reveal_sets_a_launch_apart():
    (server,) = summary_of(launch("alpha", FAST) + launch("alpha", SLOW) + launch("alpha", FAST))["servers"]
    assert [(one["launches"], one["overall"]["decode_tps"]) for one in server["setups"]] == [([0, 2], 400), ([1], 100)]


def test_launches_are_labelled_by_the_flags_that_differ():
    settings = [{"--threads": "4", "--ubatch-size": size} for size in ("64", "512")]
    (server,) = report_of(run_of(launch("alpha", FAST))).servers
    found = launch_labels([replace(server, settings=one) for one in settings], [])
    assert found == ["--ubatch-size 64", "--ubatch-size 512"]


def test_a_launch_with_no_work_takes_one_line():
    said = written(summary_of(launch("alpha", FAST) + launch("idle")))
    assert [line.split() for line in said.splitlines() if "idle" in line] == [["2", "idle", "no", "work"]]
    assert re.search(r"Model +alpha", said)


def test_requests_outlive_the_launches_that_are_kept():
    summary = summary_of(launch("alpha", SLOW) * 3 + launch("beta", FAST) * 1000)
    (server,) = summary["servers"]
    assert [row["model"] for row in server["requests"][2:4]] == [None, "beta"]
    assert server["totals"]["completed"] == 1003 and server["overall"]["pools_unlike_launches"]
    assert "The last 1,000 launches of 1,003" in written(summary)


def test_a_comparison_uses_the_setup_that_generated_most(tmp_path):
    (tmp_path / "a.log").write_text(TWO_MODELS)
    (tmp_path / "b.log").write_text(launch("alpha", FAST, FAST))
    found = json.loads(llmtop("compare", tmp_path / "a.log", tmp_path / "b.log", "--format", "json").stdout)
    assert found["overall"]["decode_tps"]["values"] == [400, 400] and found["rig_differences"] == {}
    assert found["warnings"] == ["A: It holds unlike launches; only the setup that generated most is used (launch 1)."]


@pytest.mark.parametrize(
    ("prefix", "started_at", "shown"),
    [
        ("2026-03-01T22:30:00.000000000Z ", "2026-03-02T07:30:00.000+09:00", "2026-03-02 07:30:00"),
        ("Mar 01 22:30:00 rig llama-server[7]: ", None, "22:30:00"),
    ],
)
def test_clock_times(monkeypatch, prefix, started_at, shown):
    monkeypatch.setenv("TZ", "JST-9")
    log = "".join(prefix + line.partition(" I ")[2] + "\n" for line in launch("alpha", FAST).splitlines())
    (server,) = report("-", input=log)["servers"]
    assert server["launches"][0]["started_at"] == server["requests"][0]["started_at"] == started_at
    assert re.search(f"Started +{shown}", llmtop("report", "-", input=log).stdout)


def test_a_finding_has_clock_times():
    run = new_run()
    for record in simulated_records(scenario(lambda time: Conditions(speed=0.62, limit_w=230)), 60):
        run.apply(record)
    summary = summarise(run)
    assert summary["findings"][0]["started_at"].startswith("2027-01-15T08:00:")
    assert re.search(r"power_capped.* From 2027-01-15 08:00:\d\d on\. ", " ".join(written(summary).split()))


def test_a_log_with_no_clock_has_no_clock_times():
    (server,) = summary_of(TWO_MODELS)["servers"]
    assert {one["time_of_day"] for one in server["launches"] + server["requests"]} == {None}


def scraped(engine, bodies):
    run = new_run()
    run.apply(Status(0, "s", "", "http", "ok"))
    for time, body in enumerate(bodies):
        run.apply(Reply(time, "s", "", engine, "/metrics", ROUTES[engine]["/metrics"].scrub(body)))
        run.apply(Tick(time))
    return run


@pytest.mark.parametrize(
    ("readings", "tokens", "title"), [(3, 180, "Totals while watched"), (1, 904, "Totals since the server started")]
)
def test_totals_from_counters_name_their_period(readings, tokens, title):
    summary = summarise(scraped("vllm", [vllm_metrics(40 * n, 50 * n, n) for n in range(10, 10 + readings)]))
    assert summary["servers"][0]["totals"]["generated_tokens"] == tokens and title in written(summary)


def test_totals_across_an_unseen_restart_are_a_lower_bound():
    summary = summarise(scraped("llama.cpp", [f"llamacpp:tokens_predicted_total {n}\n" for n in (0, 180, 60, 120)]))
    (server,) = summary["servers"]
    assert server["totals"]["is_lower_bound"] and len(server["notices"]) == 1
    assert re.search("Generated tokens +≥300", written(summary))


def test_a_server_that_answered_and_was_stopped_needs_no_advice_to_start_it():
    run = scraped("llama.cpp", ["llamacpp:tokens_predicted_total 5\n"])
    run.apply(Status(1, "s", "", "http", "down", "nothing answers there; check the address, or start the server"))
    run.apply(Tick(60))
    summary = summarise(run)
    assert "start the server" not in written(summary)
    assert [finding["kind"] for finding in summary["findings"]] == ["server_down"]


def test_the_exporters_counters_cover_all_launches_and_never_fall():
    run = new_run()
    exporter = Exporter(run)
    run.apply(Status(0, "log", "", "log", "ok"))
    scrapes = [{}]
    for entry in LogParser().feed((TWO_MODELS + launch("idle")).splitlines()):
        run.apply(LogEntries(0, "log", (entry,)))
        exporter.count_new_requests()
        samples = [s for family in exporter.collect() if family.type != "gauge" for s in family.samples]
        scrapes.append({(sample.name, *sample.labels.values()): sample.value for sample in samples})
        assert all(scrapes[-1][series] >= value for series, value in scrapes[-2].items())
    assert scrapes[-1]["llmtop_generated_tokens_total", "log"] == 1600
    assert scrapes[-1]["llmtop_time_to_first_token_seconds_count", "log"] == 5
