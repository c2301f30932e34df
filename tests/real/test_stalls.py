"""Decoding that stands still behind long prompts on a real llama-server, against the gaps that its clients saw."""

import random
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import httpx
import pytest

from tests.support.llama import model
from tests.support.logs import summary_of
from tests.support.tools import wait_for

pytestmark = pytest.mark.real
STREAMS = 3
PROMPT_TOKENS = 2000
# Enough for the finding, on a fast machine as on a slow one.
ENOUGH_S = 7.0


def token_times(client, has_begun):
    body = {"prompt": "bal der fin", "n_predict": 200, "ignore_eos": True, "stream": True}
    times = []
    with client.stream("POST", "/completion", json=body) as reply:
        for _ in filter(None, reply.iter_lines()):
            times.append(time.monotonic())
            has_begun.set()
    return times


def seconds_stalled(client, prompt):
    """Sends a long prompt while streams decode. Returns how much longer than usual their tokens took meanwhile."""
    with ThreadPoolExecutor(STREAMS) as pool:
        begun = [threading.Event() for _ in range(STREAMS)]
        streams = [pool.submit(token_times, client, event) for event in begun]
        assert all(event.wait(60) for event in begun)
        sent = time.monotonic()
        client.post("/completion", json={"prompt": prompt, "n_predict": 1}).raise_for_status()
        answered = time.monotonic()
    gaps = [gap for stream in streams for gap in pairwise(stream.result())]
    usual_s = statistics.median(end - start for start, end in gaps)
    return sum(end - start - usual_s for start, end in gaps if end > sent and start < answered)


def test_the_stalled_time_is_what_streaming_clients_waited(llama_server):
    flags = "-np", STREAMS + 1, "-c", 12288, "--log-prefix", "--log-timestamps"
    server = llama_server("-m", model("dense"), *flags).ready()
    words = random.Random(1)
    measured_s = 0.0
    requests = 0
    with httpx.Client(base_url=server.url, trust_env=False, verify=False, timeout=120) as client:
        while measured_s < ENOUGH_S and requests < 100:
            measured_s += seconds_stalled(client, [words.randrange(10, 200) for _ in range(PROMPT_TOKENS)])
            requests += STREAMS + 1
    wait_for(lambda: server.log.read_text().count("stop processing") == requests)
    summary = summary_of(server.log.read_bytes())
    stalled_s = summary["servers"][0]["time"]["stalled_s"]
    print(f"stalled: {stalled_s:.2f} s by the log, {measured_s:.2f} s by the clients")
    assert stalled_s == pytest.approx(measured_s, rel=0.2)
    # Replies of one length are a benchmark's.
    (found,) = [one for one in summary["findings"] if one["kind"] == "decode_stalls"]
    assert (found["severity"], found["cost_s"]) == ("info", stalled_s)
