"""`record -- COMMAND` with a script that starts its own llama-server."""

import gzip
import json
import sys
import time

import pytest

from tests.support import llama
from tests.support.tools import free_port, llmtop

pytestmark = pytest.mark.real

SCRIPT = """
import subprocess, sys, time, httpx
port, *command = sys.argv[1:]
server = subprocess.Popen([*command, "--port", port], stdout=open("server.log", "ab"), stderr=subprocess.STDOUT)
try:
    answered = 0
    while answered < 8 and server.poll() is None:
        try:
            body = {"prompt": "bal der", "n_predict": 10, "ignore_eos": True}
            reply = httpx.post(f"http://127.0.0.1:{port}/completion", json=body, trust_env=False, timeout=30)
            answered += reply.status_code == 200
        except httpx.HTTPError:
            time.sleep(0.05)
    time.sleep(2.5)
finally:
    server.kill()
"""


@pytest.mark.parametrize("build", [9222, 8646])
def test_a_log_that_is_appended_to_gives_only_this_commands_requests(tmp_path, build):
    llama.require(build)
    server = (llama.program(build), "-m", llama.model("dense"), "-t", 1, "-c", 512, "-ub", 64)
    command = (sys.executable, "-c", SCRIPT, free_port(), *server)
    for _ in range(2):
        began = time.time()
        done = llmtop("record", "-o", "run.gz", "--force", "--format", "json", "--", *command, cwd=tmp_path)
        (found,) = json.loads(done.stdout)["servers"]
        assert (found["totals"]["completed"], found["totals"]["generated_tokens"]) == (8, 80)
    recorded = gzip.decompress((tmp_path / "run.gz").read_bytes()).decode()
    assert recorded.count("loading model '") == 1
    placement = next(line for line in map(json.loads, recorded.splitlines()) if line.get("pids"))
    assert began - 2 < placement["started_at"] < time.time()
    assert dict(placement["settings"])["--ubatch-size"] == "64"


def test_a_log_that_the_command_creates_is_followed_from_its_first_line(tmp_path):
    llama.require(9222)
    server = (llama.program(9222), "-m", llama.model("dense"), "-t", 1, "-c", 512)
    command = (sys.executable, "-c", SCRIPT, free_port(), *server)
    done = llmtop("record", "server.log", "-o", "run.gz", "--format", "json", "--", *command, cwd=tmp_path)
    (found,) = json.loads(done.stdout)["servers"]
    assert (found["totals"]["completed"], found["totals"]["generated_tokens"], found["model"]) == (8, 80, "dense")
    assert "never appeared" not in done.stderr
