"""Input past a limit is skipped and named, within 1 GiB, and costs nothing else."""

import gzip
import json
import resource

import pytest

from tests.support.damage import SAMPLE_RECORDING
from tests.support.logs import log_of, request_lines, summary_of
from tests.support.tools import report

BEFORE, AFTER = ("\n".join(request_lines(task, 10.0 * task)) + "\n" for task in (1, 2))
DEEP = '{"log":' + "[" * 50_000 + "]" * 50_000 + "}"


def within_a_gibibyte():
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))


@pytest.mark.parametrize(
    ("line", "notice"),
    [
        (lambda: "x" * 100_000_000, "Skipped 1 line of over 1,048,576 characters"),
        (lambda: f"slot print_timing: id 0 | task 7 | eval time = 1.0 ms / {'9' * 5000} tokens", "1 timing-like line"),
        (lambda: DEEP, ""),
        (lambda: "slot f: id 0 | task 7 | " + "accept " * 140_000, ""),
        (lambda: "srv f: " + " " * 1_000_000 + "x", ""),
        (lambda: "INFO [ f] " + " " * 1_000_000 + "x", ""),
        (lambda: "INFO [ f] message | tid=1 " + "x" * 1_000_000, ""),
    ],
    ids=["100 MB", "5,000 digits", "50,000 deep", "repeats", "spaces", "spaces before fields", "a field with no value"],
)
def test_one_bad_line_never_costs_the_rest_of_a_log(line, notice, tmp_path):
    log = tmp_path / "server.log"
    log.write_text(f"{BEFORE}{line()}\n{AFTER}")
    server = report(log, preexec_fn=within_a_gibibyte)["servers"][0]
    assert server["totals"]["generated_tokens"] == 400 and notice in " ".join(server["notices"])


@pytest.mark.parametrize(
    "line",
    [lambda: "x" * 100_000_000, lambda: f'{{"type":"tick","time":{"9" * 5000}}}', lambda: DEEP],
    ids=["100 MB", "5,000 digits", "50,000 deep"],
)
def test_one_bad_line_never_costs_the_rest_of_a_recording(line, tmp_path):
    lines, path = gzip.decompress(SAMPLE_RECORDING.read_bytes()).decode().split("\n"), tmp_path / "run.gz"
    path.write_bytes(gzip.compress("\n".join([*lines[:9], line(), *lines[9:]]).encode(), 1))
    summary = report(path, preexec_fn=within_a_gibibyte)
    assert json.dumps(summary["servers"]) == json.dumps(report(SAMPLE_RECORDING)["servers"])
    assert summary["notices"] == ["Skipped 1 damaged line of the recording."]


def test_too_many_servers():
    summary = summary_of("".join(f"llama-{n} | {line}\n" for n in range(300) for line in request_lines(1, 1.0)))
    assert len(summary["servers"]) == 256 and summary["notices"] == ["Only the first 256 servers are counted."]


def test_too_many_slots():
    server = summary_of("\n".join(request_lines(n, 1 + n / 1000, slot=n)[0] for n in range(1100)))["servers"][0]
    assert len(server["requests"]) == 1024 and "Over 1,024 slots" in server["notices"][0]


def test_a_unit_that_restarts_a_thousand_times_loses_nothing():
    life = ["0.00.000.001 I srv load_model: loading model 'm.gguf'", "0.00.000.002 I main: model loaded"]
    life += log_of({}).splitlines()
    log = "".join(f"May 01 10:00:00 rig llama-server[{pid}]: {line}\n" for pid in range(1100) for line in life)
    assert [server["totals"]["completed"] for server in summary_of(log)["servers"]] == [1100]
