import csv
import io
import json
import subprocess

import numpy as np
import pytest

from llmtop.reports.document import Table, table_lines
from tests.support.logs import capture_log, capture_text, log_of, truth
from tests.support.stand_in import llama_routes
from tests.support.tools import LLMTOP, free_port, llmtop, picked, report

HOSTILE = "=1+1|[b]"


def test_the_json_has_the_promised_keys(gpu_state):
    gpu_state("one-lost")
    summary = report(capture_log("b9222-mtp-drop"), "--duration", 0.5)
    server = summary["servers"][0]
    promised = [
        (summary, "schema servers gpus findings"),
        (server, "name engine model totals requests"),
        (server["totals"], "completed failed cancelled generated_tokens prompt_tokens_processed prompt_tokens_cached"),
        (server["totals"], "draft_accepted draft_generated"),
        (server["requests"][0], "slot task status prompt_tokens_processed prompt_tokens_cached generated_tokens"),
        (server["requests"][0], "decode_tps steps_per_s tokens_per_step acceptance"),
        (summary["gpus"][0], "index name power_w power_limit_w power_default_limit_w temperature_c"),
        (summary["gpus"][0], "memory_used_bytes memory_total_bytes"),
        (summary["findings"][0], "kind severity message"),
    ]
    assert [set(keys.split()) - set(found) for found, keys in promised] == [set()] * len(promised)
    assert (summary["schema"], server["engine"], summary["gpus"][1]["power_w"]) == (1, "llama.cpp", None)


@pytest.mark.parametrize("warmup", [0, 3])
def test_statistics_agree_with_numpy_on_what_the_client_was_told(warmup):
    told = [request["timings"] for request in truth("2026-12-mtp-drop")["requests"]][warmup:]
    columns = {
        "decode_tps": [t["predicted_per_second"] for t in told],
        "prefill_tps": [t["prompt_per_second"] for t in told],
        "ttft_s": [t["prompt_ms"] / 1000 for t in told],
        "tpot_s": [t["predicted_per_token_ms"] / 1000 for t in told],
        "acceptance": [t["draft_n_accepted"] / t["draft_n"] for t in told],
    }
    statistics = report(capture_log("2026-12-mtp-drop"), "--warmup", warmup)["servers"][0]["statistics"]
    for name, values in columns.items():
        mean, stdev = np.mean(values), np.std(values, ddof=1)
        expected = {"n": len(values), "mean": mean, "stdev": stdev, "cv": stdev / mean, "min": min(values)}
        expected |= {"median": np.median(values), "p95": np.percentile(values, 95), "max": max(values)}
        assert statistics[name] == pytest.approx(expected, rel=2e-3), name


def test_a_ladder_has_a_row_for_each_rung():
    rows = report(capture_log("2026-12-ladder-32"))["servers"][0]["by_concurrency"]
    assert [row["streams"] for row in rows] == [1, 8, 32]
    assert rows[2]["aggregate_tps"] > 10 * rows[2]["decode_tps"]


def test_by_depth_gives_the_rate_kept():
    log = log_of({}, {}, {"cached": 16000, "seconds": 5.0}, {"cached": 65000, "seconds": 8.0})
    rows = report("-", input=log)["servers"][0]["by_depth"]
    assert [(row["depth"], row["rate_kept"]) for row in rows] == [(1024, 1), (16384, 0.8), (65536, 0.5)]


def test_a_run_with_no_gpu_has_no_tables_on_one():
    said = llmtop("report", capture_log("2026-12-jsonl-lv4")).stdout
    assert "Totals" in said and not any(title in said for title in ("Headroom", "By power limit"))


def test_a_hostile_model_name_stays_text(tmp_path):
    log = f"srv load_model: loading model '/home/someone/{HOSTILE}.gguf'\n" + log_of({}, {})
    text, markdown, table = (
        llmtop("report", "-", "--format", f, input=log).stdout for f in ("text", "markdown", "csv")
    )
    assert HOSTILE in text and r"| Model | =1+1\|\[b\] |" in markdown and "someone" not in text + markdown + table
    rows = list(csv.DictReader(io.StringIO(table)))
    assert [picked(row, ["model", "decode_tps"]) for row in rows] == [
        {"model": f"'{HOSTILE}", "decode_tps": "50.0"}
    ] * 2


def test_markdown_names_no_host_and_no_file(stand_in, tmp_path):
    (tmp_path / "private.log").write_text(log_of({}))
    said = llmtop(
        "report", f"a={stand_in(llama_routes()).url}", tmp_path / "private.log", "--format", "markdown"
    ).stdout
    assert "server 2" in said and "127.0.0.1" not in said and "private" not in said


@pytest.mark.parametrize(("gate", "status"), [([], 0), (["--fail-on", "warning"], 1), (["--fail-on", "critical"], 0)])
def test_fail_on(gate, status):
    assert llmtop("report", capture_log("b9222-mtp-drop"), *gate).returncode == status


def test_a_config_file_mutes_and_a_wrong_one_is_refused(tmp_path):
    config = tmp_path / "config.toml"
    config.write_text('mute = ["acceptance_drop"]')
    assert llmtop("report", capture_log("b9222-mtp-drop"), "--fail-on", "warning", "--config", config).returncode == 0
    config.write_text("mutes = []")
    done = llmtop("report", capture_log("b9222-mtp-drop"), "--config", config)
    assert done.returncode == 2 and "did you mean 'mute'" in done.stderr


@pytest.mark.parametrize(
    "command", [[], ["report"], ["report", "--duration", "1"], ["record", "-o", "out.gz"]], ids=str
)
@pytest.mark.parametrize(
    ("name", "words"), [("gone.log", "no such file"), (".", "is a folder"), ("notes.txt", "no line from a server")]
)
def test_an_unusable_file_gets_one_line(tmp_path, command, name, words):
    (tmp_path / "notes.txt").write_text("milk\neggs\n")
    done = llmtop(*command, name, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1) and words in done.stderr


@pytest.mark.parametrize("arguments", ["--nope", "report --interval 0", "report", "report {port}", "demo", "compare a"])
def test_wrong_usage_gets_one_line(arguments):
    done = llmtop(*arguments.format(port=free_port()).split())
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("reprot a.log", "llmtop report"),
        ("--bell doctor", "put doctor first"),
        ("compare a b --fail-below .95", "as in 95"),
    ],
)
def test_a_slip_is_named(arguments, words):
    done = llmtop(*arguments.split())
    assert done.returncode == 2 and words in done.stderr


def test_a_reader_that_leaves_early_causes_no_complaint(tmp_path):
    (tmp_path / "s.log").write_text(log_of(*[{}] * 3000))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*LLMTOP, "report", tmp_path / "s.log", "--format", "csv"], **pipes) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_totals_stay_exact_past_the_requests_that_are_kept():
    (server,) = report("-", "--max-requests", 5, input=capture_text("b9222-mtp-mixed"))["servers"]
    assert picked(server["totals"], truth("b9222-mtp-mixed")["totals"]) == truth("b9222-mtp-mixed")["totals"]
    assert len(server["requests"]) == 5 and "the last 5" in json.dumps(server["notices"])


@pytest.mark.parametrize("width", [60, 80])
def test_a_table_of_many_columns_fits_the_terminal(width):
    table = Table("", ["launch", *["a long heading"] * 9], [["1", *["1,234.5"] * 9]])
    assert max(len("".join(cells)) for cells, _ in table_lines(table, width)) <= width
