"""Sweeps on real llama-servers, against their client's clock. `benchmarks/sweeps.py` runs longer ones."""

import json
import re
import shlex
import sys

import pytest

from tests.support import llama
from tests.support.bench_runs import benched, benched_beside_busy_loops, drafting, errors, server, trials_in
from tests.support.host_trials import CORES
from tests.support.tools import free_port, llmtop, report, warnings_of

pytestmark = [pytest.mark.real, pytest.mark.alone]

CLIENT = """
import json, sys, time
from urllib.request import ProxyHandler, Request, build_opener

def ask():
    body = json.dumps({"prompt": "bal der fin", "n_predict": 10, "ignore_eos": True}).encode()
    return json.load(build_opener(ProxyHandler({})).open(Request(sys.argv[1] + "/completion", body)))["timings"]

for _ in range(200):
    try:
        told = [ask() for _ in range(5)]
        break
    except OSError:
        time.sleep(0.1)
print(json.dumps([sum(one[key] for one in told) for key in ("predicted_n", "predicted_ms")]), file=open("told", "a"))
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.gz"


@pytest.fixture
def two_prompts(tmp_path):
    (tmp_path / "prompts").write_text("bal der fin\ngol sun tar\n")
    return ["--prompts", tmp_path / "prompts"]


@pytest.fixture
def client(tmp_path, monkeypatch):
    (tmp_path / "client.py").write_text(CLIENT)
    monkeypatch.chdir(tmp_path)
    return shlex.join([sys.executable, "client.py"])


def test_draft_lengths(path, two_prompts):
    found = benched(path, "-L", "n", "1,4", *two_prompts, "--tokens", 48, "--max-time", 8, *drafting("{n}"))
    assert errors(path, found, "decode_tps") == pytest.approx([0, 0], abs=0.03)
    assert [run["settings"]["--spec-draft-n-max"] for run in found["runs"]] == ["1", "4"]
    summary = report(path)
    assert warnings_of(summary) - {"speculation_ineffective"} == set()
    # The log has the same requests, at the same rates.
    logged = [row["decode_tps"] for row in summary["servers"][0]["requests"] if row["mark"] == "n=1"]
    told = [one.decode_tps for trial in trials_in(path) if trial.setup == 0 for one in trial.cells[0].exchanges]
    assert logged[: len(told)] == pytest.approx(told, rel=0.001)


def test_slots(path, two_prompts):
    found = benched(
        path,
        "-L",
        "np",
        "1,8",
        "--streams",
        8,
        *two_prompts,
        "--tokens",
        40,
        "--max-time",
        10,
        *server("dense", "-np", "{np}", "-c", 4096),
    )
    one, eight = (run["cells"][0] for run in found["runs"])
    assert errors(path, found, "decode_tps") == pytest.approx([0, 0], abs=0.03)
    assert found["ranked_by"] == "aggregate_tps"
    assert one["decode_tps"] > 2 * eight["decode_tps"] and one["ttft_s"] > 1.5 * eight["ttft_s"]


def test_a_ladder(path, two_prompts):
    found = benched(
        path,
        "--depth",
        "256,768,8k",
        *two_prompts,
        "--tokens",
        48,
        "--max-time",
        10,
        *server("dense", "-np", 1, "-c", 4096),
    )
    *cells, too_deep = found["runs"][0]["cells"]
    assert errors(path, found, "decode_tps") == pytest.approx([0, 0], abs=0.03)
    assert [cell["prompt_tokens"] for cell in cells] == pytest.approx([256, 768], rel=0.1)
    assert {one.cached for trial in trials_in(path) for cell in trial.cells for one in cell.exchanges} == {0}
    assert "context of 4,096 tokens has no room" in too_deep["failure"]


@pytest.mark.skipif(len(CORES) < 2, reason="needs Linux, and two cores")
def test_a_busy_loop_that_comes_and_goes_does_not_choose_the_winner(path, two_prompts):
    options = ["-L", "n", "1,8", *two_prompts, "--tokens", 64, "--max-time", 90]
    found = benched_beside_busy_loops(path, options, drafting("{n}"), after_trials=1, for_trials=2)
    assert (found["best"], found["settled"], found["spoiled"]) == (0, True, [])
    assert any(trial.disturbance for trial in trials_in(path))
    assert "Left out as spoiled" in found["warnings"][0]


@pytest.mark.untimed
def test_the_users_own_load_is_measured_by_the_servers_log(path, client, tmp_path):
    command = server("dense", "-c", 512, "--flash-attn", "{fa}")
    found = benched(path, "-L", "fa", "off,sideways", "--load", f"{client} {{url}}", *command)
    tokens, milliseconds = map(sum, zip(*map(json.loads, (tmp_path / "told").read_text().splitlines()), strict=True))
    good, bad = found["runs"]
    assert (good["samples"], good["rate"]["value"]) == (15, pytest.approx(1000 * tokens / milliseconds, rel=0.001))
    assert "--flash-attn" in bad["failure"] and found["best"] == 0


@pytest.mark.untimed
def test_a_server_on_a_unix_socket_with_a_key_is_launched_again(path, two_prompts, tmp_path_factory):
    socket = tmp_path_factory.mktemp("s") / "llama.sock"
    command = server("dense", "-c", 512, "--host", socket, "--api-key", "SECRET")
    found = benched(path, "-L", "ub", "64,none", *two_prompts, "--tokens", 8, *command, "-ub", "{ub}")
    assert (found["best"], found["rounds"], socket.exists()) == (0, 3, False)
    assert "SECRET" not in json.dumps(found)


@pytest.mark.untimed
def test_record_around_a_scripts_sweep_prints_the_ranking(path, client, tmp_path):
    port = free_port()
    command = shlex.join(map(str, server("dense", "-c", 512, "--port", port)[1:]))
    turn = f"{command} -ub $n >> log 2>&1 & {client} http://127.0.0.1:{port}; sleep 3; kill $!; wait"
    done = llmtop("record", "-o", path, "--", "sh", "-c", f"for n in 64 128; do {turn}; done")
    assert done.returncode == 0 and len(done.stdout.splitlines()) < 40
    assert sorted(re.findall(r"(?m)^  --ubatch-size (\d+)  ", done.stdout), key=int) == ["64", "128"]
    posted = llmtop("compare", path, "--format", "markdown").stdout
    assert "Rig: dense" in posted and "--threads 1" in posted
    assert not re.search(rf"127\.0\.0\.1|localhost|run\.gz|{tmp_path}|{llama.PROGRAMS}", posted)
