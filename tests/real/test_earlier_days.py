"""Real launches, each under an llmtop of its own, with only the history between them."""

import json
import sys
import time

import pytest

from llmtop.history.store import Store
from tests.support import llama
from tests.support.following import of_kind
from tests.support.terminal import Terminal
from tests.support.tools import llmtop, report, wait_for

pytestmark = pytest.mark.real

TOKENS = 100
# Starts that are closer than a few seconds may be taken for those of one launch.
APART_S = 5


def test_a_slower_launch_is_held_against_the_stored_one(llama_server, tmp_path):
    model = ("-m", llama.model("dense"))
    first = llama_server(*model, "-ub", 128).ready()
    for _ in range(8):
        first.complete(TOKENS, ignore_eos=True)
    with Terminal(first.url, first.log) as screen:
        screen.shows("8 done", 60)
        wait_for(Store().launches, 60)
        screen.press("q")
        assert screen.process.wait(60) == 0
    first.kill()
    (stored,) = Store().launches()
    assert stored.totals["completed"] == 8
    wait_for(lambda: time.time() > stored.time + APART_S)

    # Whatever the machine and its load, each reply takes several times as long as the first launch's slowest.
    pause_s = 4 * max(timing["predicted_ms"] for timing in first.timings) / 1000
    second = llama_server(*model, "-ub", 64).ready()
    recording = tmp_path / "second.jsonl.gz"
    with Terminal(second.url, second.log, "--record", recording, size=(300, 60)) as screen:
        screen.shows("dense", 60)
        screen.press("f")

        def is_told_after_one_more():
            second.complete_with_pause(TOKENS, pause_s)
            return "slower_than_before" in screen.text

        wait_for(is_told_after_one_more, 60 + 20 * pause_s)
        for words in ("slower than", "--ubatch-size 128 → 64", "@1"):
            screen.shows(words)
        screen.press("q")
        assert screen.process.wait(60) == 0

    replayed = report(recording)
    assert replayed["servers"][0]["totals"]["completed"] >= 2
    assert "slower_than_before" not in [finding["kind"] for finding in replayed["findings"]]


@pytest.mark.untimed
def test_a_record_that_is_over_in_a_moment_still_knows_the_fix_of_the_one_before(llama_server, tmp_path):
    def recorded(context):
        server = llama_server("-m", llama.model("dense"), "-c", context).ready()
        body = {"prompt": [20] * 600, "n_predict": 2}
        ask = f"import httpx; httpx.post('{server.url}/completion', json={body}, trust_env=False)"
        path = tmp_path / f"{context}.jsonl.gz"
        done = llmtop("record", "-o", path, "--format", "json", server.url, server.log, "--", sys.executable, "-c", ask)
        server.kill()
        return json.loads(done.stdout)

    assert of_kind(recorded(512), "context_overflow")["fix"]
    (stored,) = Store().launches()
    wait_for(lambda: time.time() > stored.time + APART_S)
    note = of_kind(recorded(1024), "improved")
    assert note["message"] == "Requests out of context: 1 → 0 since --ctx-size 512 → 1024."
