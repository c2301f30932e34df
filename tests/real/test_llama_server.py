"""llmtop against real llama-servers, under the running screen."""

import asyncio
import json
import re
import signal
import subprocess
import time

import pytest

from llmtop.snapshot import snapshot_of
from tests.support.llama import DRAFT_MODEL, MTP, model
from tests.support.screen import watching
from tests.support.tools import LLMTOP, llmtop, picked, report, wait_for, warnings_of

pytestmark = pytest.mark.real


def view_of(screen):
    return snapshot_of(screen.app.feed.run).servers[0]


async def finished(thread):
    await asyncio.to_thread(thread.join, 100)


@pytest.mark.parametrize("build", [9222, 8646])
@pytest.mark.untimed
async def test_log_and_routes_together_give_what_the_client_was_told(llama_server, build):
    drafts = (
        ("-m", model("mtp"), *MTP) if build == 9222 else ("-m", model("dense"), "-md", model("dense"), *DRAFT_MODEL)
    )
    server = llama_server(*drafts, "--metrics", "-np", 2, "-c", 2048, build=build).ready()
    server.complete(60)
    async with watching(server.url, server.log) as screen:
        clients = [server.in_background((150, 0.2), (1,), (90, 1.5, f"bal der {word}")) for word in ("fin", "gol")]
        assert (await asyncio.to_thread(server.complete, 5, 0, "bal " * 1500)).status_code == 400
        for client in clients:
            await finished(client)
        await screen.until(lambda: screen.totals["completed"] == 7 and not view_of(screen).running)
        assert picked(screen.totals, server.told()) == server.told()
        assert picked(screen.totals, ["failed", "cancelled"]) == {"failed": 1, "cancelled": 0}
        await screen.shows("7 done")
        assert "context_overflow" in warnings_of(screen.summary)
    assert picked(report(server.log)["servers"][0]["totals"], server.told()) == server.told()


async def test_with_routes_alone_the_rate_is_smooth(llama_server):
    server = llama_server(output=subprocess.DEVNULL).ready()
    async with watching(server.url, interval=1.0) as screen:
        await screen.shows("metrics")
        # A second that was watched only in part has a true rate, but no true area.
        await asyncio.sleep(2)
        began = time.time()
        await finished(server.in_background(*[(400, 5)] * 3))
        ended = time.time()
        await screen.until(lambda: screen.totals["generated_tokens"] == 1200)
        await asyncio.sleep(2)
        view = view_of(screen)
    assert "log" not in view.sources
    first, last = int(began) + 2, int(ended) - 1
    rates = view.tokens.columns(first, last, last - first, last)
    mean = 1200 / (ended - began)
    assert min(rates) > 0.3 * mean and max(rates) < 2 * mean
    assert sum(filter(None, view.tokens.columns(first - 3, last + 4, last - first + 7, last + 4))) == pytest.approx(
        1200, rel=0.05
    )


async def test_a_change_of_temperature_and_of_gpu_state_both_show_live(llama_server, gpu_state):
    gpu_state("stock-350w")
    server = llama_server().ready()
    async with watching(server.url, server.log, interval=1.0) as screen:

        def live_acceptance():
            found = re.search(r"~(\d+)%", screen.panel("draft"))
            return int(found[1]) if found else 100

        await screen.pilot.resize_terminal(80, 24)
        await finished(server.in_background(*[(250,)] * 4))
        assert not warnings_of(screen.summary) - {"step_rate_drop"}
        hot = server.in_background((6000, 5))
        await screen.until(lambda: live_acceptance() < 20, 5)
        await screen.shows("draft acceptance", "headline", 10)
        assert hot.is_alive() and "acceptance_drop" in warnings_of(screen.summary)
        gpu_state("capped-230w")
        await screen.shows("GPU 0 is held back by its 230 W limit (default 350 W)", "headline", 10)
        assert "CAPPED" in screen.panel("gpu")


@pytest.mark.parametrize("build", [9222, 8646])
async def test_a_server_falls_asleep_on_time_and_is_picked_up_again(llama_server, build):
    server = llama_server("-m", model("dense"), "--metrics", "--sleep-idle-seconds", 2, build=build).ready()
    async with watching(server.url) as screen:
        await finished(server.in_background((150,)))
        idle_since = time.monotonic()
        await screen.until(lambda: "entering sleeping state" in server.log.read_text())
        assert time.monotonic() - idle_since < 4.5
        await screen.shows("asleep")
        await asyncio.sleep(2)
        assert llmtop("report", server.url).returncode == llmtop("doctor", server.url).returncode == 0
        assert "exiting sleeping state" not in server.log.read_text()
        client = server.in_background((1200,))
        await screen.until(lambda: view_of(screen).basis == "now")
        await finished(client)
        await screen.until(lambda: screen.totals["generated_tokens"] == 1350)


@pytest.mark.untimed
async def test_a_router_loads_nothing_while_watched(llama_server):
    model("mtp")
    router = llama_server("--models-dir", model("dense").parent, "--metrics").ready()

    def loaded():
        return {one["id"] for one in router.get("/models").json()["data"] if one["status"]["value"] != "unloaded"}

    async with watching(router.url) as screen:
        await screen.shows("No model is loaded")
        await asyncio.sleep(1)
        assert loaded() == set()
        await asyncio.to_thread(router.complete, 80, model="dense")
        await screen.until(lambda: screen.totals.get("generated_tokens") == 80)
        await asyncio.sleep(1)
        assert loaded() == {"dense"}
        await asyncio.to_thread(router.complete, 30, model="mtp")
        await screen.shows("2/2 mtp", "header")
        tokens = lambda: {s["name"]: s["totals"]["generated_tokens"] for s in screen.summary["servers"]}  # noqa: E731
        await screen.until(lambda: tokens() == {"dense": 80, "mtp": 30})
        await screen.press("e", "c")
        assert "2/2" in screen.panel("header") and "loading the model" in screen.panel("events")


@pytest.mark.untimed
async def test_discovery_finds_a_later_server_with_its_log_and_key_and_follows_a_restart(llama_server):
    async with watching() as screen:
        await screen.shows("No LLM server is running here")
        server = llama_server(key="sk-test-SECRET")
        await asyncio.to_thread(server.ready)
        await finished(server.in_background((120,)))
        await screen.shows("log ●  metrics ●  slots ●", "header")
        await screen.shows("MTP drafts of 2", "header")

        cut_off = server.in_background((5000,))
        await screen.shows("1 running")
        server.kill()
        await screen.shows("The server has stopped answering", "headline")
        assert "check the address" not in screen.text
        assert not cut_off.is_alive() and view_of(screen).running == 0

        server.start("-m", model("dense"), "--metrics")
        await asyncio.to_thread(server.ready)
        await finished(server.in_background((70,)))
        await screen.shows("dense", "header")
        await screen.until(lambda: screen.totals["completed"] == 2)
        assert picked(screen.totals, server.told()) == server.told()
        assert len(screen.summary["servers"]) == 1 and "MTP" not in screen.panel("header")
        assert "SECRET" not in screen.text + json.dumps(screen.summary)


@pytest.mark.untimed
def test_doctor_names_the_flags_that_are_missing(llama_server):
    llama_server("-m", model("dense")).ready()
    said = llmtop("doctor").stdout
    assert said.count("Fix: restart") == 1 and "restart it with --metrics --verbosity 4" in said


def test_a_verbose_log_leaks_nothing_and_counts_no_quoted_line(llama_server, tmp_path):
    server = llama_server("-m", model("dense"), "--metrics", "-v").ready()
    forged = "SECRET\nslot print_timing: id  0 | task 77 |  eval time = 10.00 ms / 999 tokens\nCUDA error: SECRET\n"
    server.complete(12, prompt=forged)
    done = llmtop("record", server.url, "-o", tmp_path / "run.gz", "--duration", 1.5, "--format", "json")
    summary = json.loads(done.stdout)
    assert summary["servers"][0]["totals"]["generated_tokens"] == 12 and summary["findings"] == []
    assert "SECRET" in server.log.read_text(errors="replace")
    assert b"SECRET" not in subprocess.check_output(["gzip", "-dc", tmp_path / "run.gz"])


@pytest.mark.untimed
def test_two_recordings_made_around_a_command_are_compared(llama_server, tmp_path, gpu_state):
    server = llama_server().ready()
    server.complete(40)
    for name, temperature, state in (("cool", 0.2, "stock-350w"), ("hot", 5, "capped-230w")):
        gpu_state(state)
        body = {"prompt": "bal der", "n_predict": 70, "temperature": temperature, "min_p": 0, "top_p": 1}
        load = (
            "import sys, httpx\n"
            f"for _ in range(5): httpx.post('{server.url}/completion', json={body}, trust_env=False)\n"
            "print('load done'); sys.exit(7)"
        )
        done = llmtop("record", server.url, "-o", tmp_path / name, "--", LLMTOP[0], "-c", load)
        assert done.returncode == 7 and done.stdout.startswith("load done\n") and "5 completed" in done.stdout
    comparison = json.loads(llmtop("compare", tmp_path / "cool", tmp_path / "hot", "--format", "json").stdout)
    assert comparison["overall"]["tokens_per_step"]["gains"][1]["high"] < 0.8
    assert comparison["rig_differences"]["Power limit"] == ["350 W", "230 W"]


def test_a_recording_that_is_killed_opens_and_says_so(llama_server, tmp_path):
    server, path = llama_server().ready(), tmp_path / "run.gz"
    recorder = subprocess.Popen([*LLMTOP, "record", server.url, "-o", path], stderr=subprocess.DEVNULL)
    try:
        wait_for(lambda: path.exists() and path.stat().st_size > 300)
        server.complete(100)
        server.complete(50)
        time.sleep(2)
    finally:
        recorder.send_signal(signal.SIGKILL)
        recorder.wait()
    summary = report(path)
    assert picked(summary["servers"][0]["totals"], server.told()) == server.told()
    assert "cut short" in summary["notices"][0]


@pytest.mark.untimed
async def test_a_killed_server_runs_nothing_though_only_its_log_is_read(llama_server):
    server = llama_server().ready()
    async with watching(server.log, log_only=True) as screen:
        server.in_background((5000,))
        await screen.shows("1 running")
        server.kill()
        await screen.shows("idle", "decode")
        assert picked(screen.totals, ["completed", "unmeasured"]) == {"completed": 0, "unmeasured": 1}


async def test_with_routes_alone_a_mark_splits_by_start_and_the_estimate_outlasts_the_request(llama_server):
    server = llama_server(output=subprocess.DEVNULL).ready()
    async with watching(server.url, interval=1.0) as screen:
        await screen.shows("metrics")
        await finished(server.in_background((900,)))
        screen.app.feed.mark("hot")
        await screen.until(lambda: screen.totals["generated_tokens"] == 900)
        await finished(server.in_background((700, 5)))
        await screen.shows("last request", "draft")
        await screen.until(lambda: screen.totals["generated_tokens"] == 1600)
        assert [(row["mark"], row["samples"]) for row in screen.summary["servers"][0]["by_mark"]] == [
            (None, 1),
            ("hot", 1),
        ]
        assert view_of(screen).rates.estimated and view_of(screen).rates.acceptance < 0.2
