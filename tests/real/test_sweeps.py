"""The manual's sweep, run on real llama-servers, against what their client measured."""

import json
import os
import re
import shlex
import sys

import pytest

from tests.support import llama
from tests.support.tools import REPOSITORY, free_port, llmtop

pytestmark = pytest.mark.real

LOOP = re.search(r"```sh\n(.*?)```", (REPOSITORY / "docs/tuning.md").read_text(), re.DOTALL)[1]
CLIENT = """
import json, os, sys, time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

clients, requests, tokens = map(int, sys.argv[1:])

def ask(seed):
    body = {"prompt": "bal der fin", "n_predict": tokens, "ignore_eos": True, "temperature": 0.2, "seed": seed}
    began = time.monotonic()
    connection = HTTPConnection("127.0.0.1", int(os.environ["PORT"]), timeout=60)
    connection.request("POST", "/completion", json.dumps(body))
    timings = json.load(connection.getresponse())["timings"]
    decode_s = timings["predicted_ms"] / 1000
    return timings["predicted_n"], decode_s, time.monotonic() - began - decode_s

began = time.monotonic()
with ThreadPoolExecutor(clients) as pool:
    generated, decode_s, waited_s = map(sum, zip(*pool.map(ask, range(requests))))
seconds = time.monotonic() - began
told = {"in_all": generated / seconds, "per_stream": generated / decode_s, "wait": waited_s / requests}
print(json.dumps(told), file=open("client.jsonl", "a"))
"""


def swept(folder, loop, model, *load):
    llama.require(9222)
    (folder / "client.py").write_text(CLIENT)
    client = shlex.join([sys.executable, "client.py", *map(str, load)])
    for name, text in (("try-each.sh", loop), ("load.sh", f"#!/bin/sh\nexec {client}\n")):
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    environment = os.environ | {
        "PATH": f"{llama.program(9222).parent}{os.pathsep}{os.environ['PATH']}",
        "MODEL": str(llama.model(model)),
        "PORT": str(free_port()),
        "LLAMA_ARG_THREADS": "1",
        "LLAMA_ARG_CTX_SIZE": "4096",
        "no_proxy": "127.0.0.1",
    }
    done = llmtop("record", "-o", "sweep.jsonl.gz", "--", "./try-each.sh", cwd=folder, env=environment, timeout=180)
    assert done.returncode == 0, done.stderr
    comparison = json.loads(llmtop("compare", folder / "sweep.jsonl.gz", "--format", "json").stdout)
    assert all(run["started_at"] and run["samples"] == load[1] for run in comparison["runs"])
    return comparison, [json.loads(line) for line in (folder / "client.jsonl").read_text().splitlines()]


def test_the_winner_of_three_draft_lengths_is_the_clients(tmp_path):
    comparison, told = swept(tmp_path, LOOP, "mtp", 1, 8, 80)
    assert [run["setup"] for run in comparison["runs"]] == [f"--spec-draft-n-max {length}" for length in (1, 2, 4)]
    rates = [one["per_stream"] for one in told]
    assert [run["rate"]["value"] for run in comparison["runs"]] == pytest.approx(rates, rel=0.01)
    assert rates.index(max(rates)) in (comparison["tied"] or [comparison["best"]])
    assert len(comparison["next_draft"]["acceptance_by_position"]) == 4
    posted = llmtop("compare", tmp_path / "sweep.jsonl.gz", "--format", "markdown").stdout
    assert "| Model | mtp" in posted and "--threads 1" in posted
    assert not re.search(rf"127\.0\.0\.1|localhost|sweep\.jsonl|server\.log|{tmp_path}|{llama.PROGRAMS}", posted)


def test_a_sweep_of_slots_agrees_with_the_clients_throughput_and_wait(tmp_path):
    loop = re.sub(r"(?m)^for .*", "for n in 1 8; do try -np $n; done", LOOP)
    comparison, (one, eight) = swept(tmp_path, loop, "dense", 8, 80, 60)
    assert [run["setup"] for run in comparison["runs"]] == ["--parallel 1", "--parallel 8"]
    assert comparison["ranked_by"] == "aggregate_tps"
    assert comparison["overall"]["aggregate_tps"]["values"] == pytest.approx([one["in_all"], eight["in_all"]], rel=0.25)
    assert comparison["overall"]["decode_tps"]["values"] == pytest.approx(
        [one["per_stream"], eight["per_stream"]], rel=0.01
    )
    if comparison["best"] is not None:
        assert (comparison["best"] == 1) == (eight["in_all"] > one["in_all"])
    assert comparison["overall"]["felt_ttft_s"]["values"][0] == pytest.approx(one["wait"], rel=0.35)
    (verdict,) = comparison["verdicts"]
    assert one["wait"] > 2 * eight["wait"] and "Clients wait less" in verdict
    assert re.search(r"Per stream, B is \d+% slower", verdict)
