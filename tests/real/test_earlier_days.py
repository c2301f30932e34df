"""Real launches, each under an llmtop of its own, with only the history between them."""

import json
import subprocess
import time

import pytest

from tests.support import llama
from tests.support.tools import LLMTOP, report

pytestmark = pytest.mark.real

# At this size, threads spend their time waiting for each other.
SLOWER = ("--threads", "6", "--poll", "0")


def slowdowns(server, recording):
    command = [*LLMTOP, "record", server.url, "-o", recording, "--format", "json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as recorder:
        began = time.monotonic()
        while time.monotonic() - began < 8:
            server.complete(200, ignore_eos=True)
        recorder.terminate()
        summary = json.load(recorder.stdout)
    return [finding for finding in summary["findings"] if finding["kind"] == "slower_than_before"]


def test_a_slower_launch_is_held_against_the_stored_one(llama_server, tmp_path):
    model = ("-m", llama.model("dense"))
    first = llama_server(*model).ready()
    assert not slowdowns(first, tmp_path / "first.jsonl.gz")
    first.kill()
    second = llama_server(*model, *SLOWER).ready()
    (finding,) = slowdowns(second, tmp_path / "second.jsonl.gz")
    assert "slower than" in finding["message"] and "--threads 1 → 6" in finding["message"]
    assert finding["evidence"]["earlier"] == "@1"
    replayed = report(tmp_path / "second.jsonl.gz")["findings"]
    assert "slower_than_before" not in [one["kind"] for one in replayed]
