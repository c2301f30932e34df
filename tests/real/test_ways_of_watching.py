"""Real servers whose logs are trimmed, shared or overwritten, whose models are swapped, or that hang."""

import asyncio
import contextlib
import ctypes
import os
import subprocess

import pytest

from llmtop.sources import attachment
from tests.support.llama import model
from tests.support.screen import watching
from tests.support.tools import missing, picked, report, warnings_of

pytestmark = pytest.mark.real
TOKENS = 20


def dense(*flags):
    return "-m", model("dense"), "--metrics", *flags


async def ask(server, requests, **more):
    for _ in range(requests):
        await asyncio.to_thread(server.complete, TOKENS, ignore_eos=True, **more)


def servers_of(screen):
    return {server["name"]: server for server in screen.summary["servers"]}


def tokens_by_server(screen):
    return {name: server["totals"]["generated_tokens"] for name, server in servers_of(screen).items()}


@contextlib.contextmanager
def main_thread_stopped(process):
    """Hangs a server as a stuck GPU does: its HTTP threads go on."""
    seize, interrupt, detach = 0x4206, 0x4207, 17
    ptrace = ctypes.CDLL(None).ptrace
    if ptrace(seize, process.pid, None, None):
        missing("needs the right to trace a child process")
    ptrace(interrupt, process.pid, None, None)
    os.waitpid(process.pid, 0)
    try:
        yield
    finally:
        ptrace(detach, process.pid, None, None)


async def test_a_routers_quick_swaps_are_exact_and_its_reloads_are_no_launches(llama_server):
    model("mtp")
    router = llama_server("--models-dir", model("dense").parent, "--models-max", 1, "--metrics").ready()
    async with watching(router.url, router.log) as screen:
        await screen.shows("No model is loaded")
        for name, pause in (("dense", 1), ("mtp", 1), ("dense", 0), ("mtp", 1), ("dense", 1)):
            await ask(router, 3, model=name)
            await asyncio.sleep(pause)
        await screen.until(lambda: tokens_by_server(screen) == {"dense": 9 * TOKENS, "mtp": 6 * TOKENS})
        for server in servers_of(screen).values():
            assert not server["totals"]["is_lower_bound"] and len(server["launches"]) == 1


@pytest.mark.parametrize(("build", "mode"), [(9222, "ab"), (9222, "wb"), (8646, "ab")])
async def test_a_log_that_is_trimmed_counts_each_request_once(llama_server, tmp_path, build, mode):
    log = tmp_path / "trimmed.log"
    with log.open(mode) as output:
        server = llama_server(*dense(), build=build, output=output).ready()
    async with watching(server.url, log) as screen:
        for done in (4, 8):
            await ask(server, 4)
            await screen.until(lambda done=done: screen.totals.get("completed") == done)
            subprocess.run("tail -n 40 trimmed.log > t; cat t > trimmed.log", shell=True, check=True, cwd=tmp_path)
        await ask(server, 2)
        await screen.until(lambda: screen.totals["completed"] >= 10)
        await asyncio.sleep(0.6)
        (found,) = screen.summary["servers"]
        assert picked(found["totals"], server.told()) == server.told()
        assert picked(found["totals"], ["completed", "unmeasured"]) == {"completed": 10, "unmeasured": 0}
        assert [launch["model"] for launch in found["launches"]] == ["dense"]


@pytest.mark.parametrize("second_comes", ["before", "later"])
async def test_servers_that_share_a_log_each_get_their_own_figures(llama_server, tmp_path, second_comes):
    log = tmp_path / "shared.log"

    def start():
        with log.open("ab") as output:
            return llama_server(*dense(), output=output).ready()

    first = start()
    # So that their uptimes differ by more than a request takes.
    await asyncio.sleep(1)
    second = start() if second_comes == "before" else None
    async with watching() as screen:
        await screen.until(lambda: sum(one.answered for one in screen.app.feed.run.session.servers) == 1 + bool(second))
        await ask(first, 2)
        second = second or await asyncio.to_thread(start)
        for _ in range(4):
            await ask(second, 1)
            await ask(first, 1)
        own = {f"127.0.0.1:{first.port}": 6 * TOKENS, f"127.0.0.1:{second.port}": 4 * TOKENS}
        await screen.until(lambda: tokens_by_server(screen) == own, 30)
        await screen.shows("! shared log")
        await screen.press("enter")
        await screen.shows("shared with another server")
        for server in servers_of(screen).values():
            assert len(server["launches"]) == 1 and "shared" in " ".join(server["notices"])
        assert not warnings_of(screen.summary)

    (alone,) = report(first.url, log)["servers"]
    assert alone["totals"]["generated_tokens"] == 6 * TOKENS and "shared" in " ".join(alone["notices"])
    second.kill()
    (after,) = report(first.url, log)["servers"]
    assert after["totals"]["generated_tokens"] == 6 * TOKENS
    first.kill()
    (both,) = report(log)["servers"]
    assert (both["totals"]["completed"], both["totals"]["generated_tokens"]) == (10, 10 * TOKENS)
    assert both["model"] is None and "shared" in " ".join(both["notices"])


async def test_a_second_server_is_noticed_through_tee(llama_server, tmp_path):
    log = tmp_path / "shared.log"
    log.touch()

    def start():
        tee = subprocess.Popen(["tee", "-a", log], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
        with tee.stdin:
            return llama_server(*dense(), output=tee.stdin).ready()

    first = start()
    async with watching(first.url, log) as screen:
        await screen.shows("log ●  metrics ●", "header")
        await ask(first, 2)
        second = await asyncio.to_thread(start)
        await ask(second, 3)
        await screen.shows("shared with another server")
        await ask(first, 1)
        await screen.until(lambda: screen.totals["generated_tokens"] == 3 * TOKENS)
        assert len(screen.summary["servers"][0]["launches"]) == 1


async def test_quick_restarts_that_overwrite_the_log_are_exact_or_marked(llama_server):
    server = llama_server(*dense()).ready()
    async with watching(server.url, server.log) as screen:
        await screen.shows("log ●", "header")
        for _ in range(4):
            await ask(server, 2)
            server.kill()
            server.start(*dense())
            await asyncio.to_thread(server.ready)
        await asyncio.to_thread(server.complete, 77, ignore_eos=True)
        await screen.until(
            lambda: any(one["generated_tokens"] == 77 for one in screen.summary["servers"][0]["requests"])
        )
        totals = screen.summary["servers"][0]["totals"]
        told = server.told()["generated_tokens"]
        assert totals["generated_tokens"] == told or (totals["is_lower_bound"] and totals["generated_tokens"] < told)


async def test_a_restart_after_a_pause_is_exact_though_it_overwrites_the_log(llama_server):
    server = llama_server(*dense()).ready()
    async with watching(server.url, server.log) as screen:
        await screen.shows("log ●", "header")
        await ask(server, 2)
        server.kill()
        await screen.shows("The server has stopped answering", "headline")
        await asyncio.sleep(1)
        server.start(*dense("--top-k", 7))
        await asyncio.to_thread(server.ready)
        await screen.until(lambda: screen.summary["servers"][0]["settings"].get("--top-k") == "7")
        await ask(server, 2)
        await screen.until(lambda: screen.totals["completed"] == 4)
        (found,) = screen.summary["servers"]
        assert not found["totals"]["is_lower_bound"]
        # The launches differ only in a flag that no table lists.
        assert len(found["setups"]) == 2


async def test_polls_of_a_hung_server_are_no_cancelled_requests(llama_server, monkeypatch):
    monkeypatch.setattr(attachment, "_WATCH_TIMEOUT_S", 0.5)
    server = llama_server(*dense()).ready()
    async with watching(server.url, server.log) as screen:
        await screen.shows("metrics ●", "header")
        with main_thread_stopped(server.process):
            # Long enough for several polls to time out, and for the server to notice a hang-up.
            await asyncio.sleep(5)
        await ask(server, 1)
        await screen.until(lambda: screen.totals.get("completed") == 1)
        assert screen.totals["cancelled"] == 0 and "cancel task" not in server.log.read_text()
