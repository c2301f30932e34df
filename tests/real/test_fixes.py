"""Each fix that a CPU can show, on a real llama-server: provoke the fault, apply the fix, send the same load."""

import random
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pytest

import llmtop
from tests.support import llama
from tests.support.following import applied, as_arguments, of_kind
from tests.support.host_trials import CORES, on_cores, readings_in, running
from tests.support.tools import LLMTOP, wait_for

pytestmark = [pytest.mark.real, pytest.mark.skipif(len(CORES) < 2, reason="needs Linux, and two cores")]
# With the defaults, a tiny model would have to work for much longer to lose enough.
CONFIG = "[thresholds]\nreprocessing_seconds = 0.1\nqueueing_seconds = 4\n"


def text(tokens, seed):
    draw = random.Random(seed)
    return [draw.randrange(10, 200) for _ in range(tokens)]


def reply_to(server, prompt, tokens=4, temperature=0.2):
    """Returns the reply's tokens, or None if the server refused."""
    reply = server.complete(tokens, temperature, prompt, ignore_eos=True, return_tokens=True)
    return reply.json()["tokens"] if reply.status_code == 200 else None


def chats(count, turns, opening, addition, shared=0):
    """Returns a load of conversations that take turns, and only append. Their first `shared` tokens are alike."""

    def load(server):
        histories = [text(shared, 99) + text(opening + 300 * seed, seed) for seed in range(count)]
        refused = 0
        for turn in range(turns):
            for history in histories:
                reply = reply_to(server, history)
                refused += reply is None
                history += [*(reply or ()), *text(addition, 100 + turn)]
        return refused

    return load


def edits(server):
    """One prompt, changed at the same place each time."""
    prompt = text(2400, 0)
    return sum(reply_to(server, [*prompt[:1500], 20 + turn, *prompt[1501:]]) is None for turn in range(6))


def crowd(clients, seconds, prompt, tokens):
    def load(server):
        until = time.monotonic() + seconds

        def client(seed):
            replies = [reply_to(server, text(prompt, seed), tokens)]
            while time.monotonic() < until:
                replies.append(reply_to(server, text(prompt, seed), tokens))
            return replies.count(None)

        with ThreadPoolExecutor(clients) as pool:
            return sum(pool.map(client, range(clients)))

    return load


def replies(count, tokens, temperature=0.2, seconds=0):
    def load(server):
        until = time.monotonic() + seconds
        got = []
        while len(got) < count or time.monotonic() < until:
            got.append(reply_to(server, "bal der fin", tokens, temperature))
        return got.count(None)

    return load


class Row(NamedTuple):
    kind: str
    flags: dict
    # Returns how many requests were refused.
    load: Callable
    # The flags that the fix must name, and what `improved` must say.
    names: set
    says: str
    model: str = "dense"
    build: int = 9222


ONE_SLOT = {"--parallel": 1, "--ctx-size": 8192}
MTP = ONE_SLOT | {"--spec-type": "draft-mtp", "--spec-draft-p-min": 0}
DRAFT_MODEL = ONE_SLOT | {"--model-draft": llama.PROGRAMS / "models/dense.gguf", "--draft-min": 0, "--draft-p-min": 0}
ROWS = {
    "a queue on default slots": Row(
        "queueing",
        {"--ctx-size": 1536},
        crowd(8, 2, 200, 100),
        {"--parallel", "--kv-unified", "--ctx-size"},
        "Time in the queue",
    ),
    "an overflow": Row(
        "context_overflow",
        {"--parallel": 1, "--ctx-size": 2048},
        chats(1, 20, 1400, 150),
        {"--ctx-size"},
        "→ 0 since --ctx-size 2048 → ",
    ),
    "an overflow of a split context": Row(
        "context_overflow",
        {"--parallel": 4, "--ctx-size": 2048},
        chats(1, 8, 300, 100),
        {"--ctx-size"},
        "Requests out of context",
        build=8646,
    ),
    "a shared context that runs full": Row(
        "kv_pressure", {"--ctx-size": 1024}, crowd(4, 0, 300, 200), {"--ctx-size"}, "lost to a full KV cache"
    ),
    "the cache turned off": Row(
        "prompt_reprocessing",
        ONE_SLOT | {"--no-cache-prompt": None},
        chats(1, 6, 1500, 50),
        {"--cache-prompt", "--no-cache-prompt"},
        "→ 0% since dropping --no-cache-prompt",
    ),
    "a slot taken": Row(
        "prompt_reprocessing",
        ONE_SLOT | {"--cache-ram": 0},
        chats(2, 5, 1000, 40),
        {"--cache-ram"},
        "→ 0% since --cache-ram 0 → ",
    ),
    "a slot taken by a chat that begins alike": Row(
        "prompt_reprocessing",
        {"--ctx-size": 8192},
        chats(2, 6, 400, 40, shared=1000),
        {"--slot-prompt-similarity"},
        "→ 0% since setting --slot-prompt-similarity 0",
    ),
    "no checkpoint": Row(
        "prompt_reprocessing",
        ONE_SLOT,
        edits,
        {"--checkpoint-every-n-tokens", "--batch-size"},
        "Prompts read again",
        model="mtp",
    ),
    "too many threads": Row(
        "cpu_contention", ONE_SLOT | {"--threads": 4}, replies(3, 20, seconds=4), {"--threads"}, "since --threads 4 → 1"
    ),
    "a draft too long": Row(
        "speculation_ineffective",
        MTP | {"--spec-draft-n-max": 24},
        replies(6, 80),
        {"--spec-draft-n-max"},
        "tok/s since --spec-draft-n-max 24 → ",
        model="mtp",
    ),
    "a draft too long, on an old build": Row(
        "speculation_ineffective",
        DRAFT_MODEL | {"--draft-max": 16},
        replies(5, 30, temperature=1.5),
        {"--draft-max"},
        "tok/s since --draft-max 16 → ",
        build=8646,
    ),
}


def marks_of(row):
    if row.kind == "cpu_contention":
        return pytest.mark.alone
    return () if row.kind in TIMED_KINDS else pytest.mark.untimed


# The others judge no speed, and so may share the cores.
TIMED_KINDS = ("queueing", "cpu_contention", "speculation_ineffective")
CASES = [pytest.param(row, id=name, marks=marks_of(row)) for name, row in ROWS.items()]
# What else runs on the machine is not up to the fix.
BY_THE_MACHINE = ("cpu_contention", "step_rate_drop", "slower_than_before")


@pytest.mark.parametrize("row", CASES)
def test_the_fix_as_given_mends_the_fault(row, llama_server, tmp_path, monkeypatch):
    monkeypatch.delenv("LLMTOP_PROCFS")
    if not Path("/proc/self/schedstat").exists():
        pytest.skip("this kernel does not tell how long a thread waits")
    config = tmp_path / "config.toml"
    config.write_text(CONFIG)
    path = tmp_path / "run.jsonl.gz"
    flags = {"--model": llama.model(row.model), "--metrics": None, "--threads": 1} | row.flags
    ours, servers = (CORES[:1], CORES[-1:]) if row.kind in TIMED_KINDS else (CORES, CORES)

    def summary():
        time.sleep(0.2)
        return llmtop.report(path, config=config)

    def once_all_is_read():
        def is_read(found):
            return found["servers"][0]["totals"]["completed"] == len(server.timings)

        return wait_for(lambda: is_read(found := summary()) and found, 60)

    with on_cores(servers):
        server = llama_server(*as_arguments(flags), build=row.build, base=()).ready()
    record = [*LLMTOP, "record", "-o", path, server.url, server.log, "--interval", 0.25]
    with on_cores(ours), running(record, ours, stdout=subprocess.DEVNULL):
        wait_for(lambda: readings_in(path), 60)
        row.load(server)
        fix = wait_for(lambda: (of_kind(once_all_is_read(), row.kind) or {}).get("fix"))
        assert {*fix["set"], *fix["unset"]} == row.names

        server.kill()
        with on_cores(servers):
            server.start(*as_arguments(applied(fix, flags)))
        server.ready()
        wait_for(lambda: len(summary()["servers"][0]["launches"]) == 2)
        assert row.load(server) == 0
        after = wait_for(lambda: of_kind(found := once_all_is_read(), "improved", 1) and found)

    assert row.says in of_kind(after, "improved", 1)["message"]
    warnings = [one for one in after["findings"] if one["launch"] == 1 and one["severity"] != "info"]
    assert [one for one in warnings if one["kind"] not in BY_THE_MACHINE] == []
    assert "threads" not in [one["evidence"].get("cause") for one in warnings]
