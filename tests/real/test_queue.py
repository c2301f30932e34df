"""The wait in a real llama-server's queue, against what its clients measured."""

import asyncio
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.llama import model
from tests.support.screen import watching
from tests.support.tools import warnings_of

pytestmark = pytest.mark.real
CLIENTS = 4


def waits_of_client(url, tokens, until):
    """Each request's wall time, less the server's timings of it."""
    waits = []
    body = {"prompt": "bal der fin", "n_predict": tokens, "ignore_eos": True, "temperature": 0.2}
    with httpx.Client(trust_env=False, verify=False, timeout=120) as client:
        while time.monotonic() < until:
            began = time.monotonic()
            timings = client.post(f"{url}/completion", json=body).json()["timings"]
            waits.append(time.monotonic() - began - (timings["prompt_ms"] + timings["predicted_ms"]) / 1000)
    return waits


def waits_of_all(url, tokens, seconds):
    """The run is as long on a slow machine as on a fast one, so it has as many polls."""
    until = time.monotonic() + seconds
    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(waits_of_client, url, tokens, until) for _ in range(CLIENTS)]
    return [wait for client in clients for wait in client.result()]


@pytest.mark.parametrize(("tokens", "with_log"), [(300, False), (40, True)])
async def test_the_wait_is_what_four_clients_on_one_slot_felt(llama_server, tokens, with_log):
    server = llama_server("-m", model("dense"), "--metrics", output=None if with_log else subprocess.DEVNULL).ready()
    async with watching(server.url, *([server.log] if with_log else []), interval=1.0) as screen:
        await screen.until(lambda: screen.summary["servers"] and screen.summary["servers"][0]["time"]["queued_s"] == 0)
        waits = await asyncio.to_thread(waits_of_all, server.url, tokens, 8)
        meter = screen.app.feed.run.session.servers[0].launch.polled_queue
        await screen.until(lambda: meter.last and not meter.last.running and not meter.last.queued)
        account = screen.summary["servers"][0]["time"]
        assert account["queued_s"] == pytest.approx(sum(waits), rel=0.25)
        assert "queueing" in warnings_of(screen.summary)
        if with_log:
            felt_s = account["server_ttft_s"] + sum(waits) / len(waits)
            assert account["felt_ttft_s"] == pytest.approx(felt_s, rel=0.25)
            await screen.shows("with the wait", "decode")
