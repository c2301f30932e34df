"""Each engine is recognised by itself, and asked only its safe routes."""

import asyncio
import itertools
import json
import subprocess
import sys

import psutil
import pytest

from llmtop.sources.discovery import find_servers
from llmtop_parsers.command import engine_of_command
from tests.support.engines import SGLANG_MODELS, VLLM_MODELS, sglang_metrics, vllm_log, vllm_metrics
from tests.support.logs import capture_log, log_of
from tests.support.screen import watching
from tests.support.stand_in import llama_routes
from tests.support.tools import free_port, llmtop, report, wait_for, warnings_of

GIB = 1 << 30
SWAP_MODELS = {"object": "list", "data": [{"id": "big", "owned_by": "llama-swap"}]}


def ollama_routes(*on_gpu):
    models = [{"name": f"m{n}:8b", "size": 10 * GIB, "size_vram": size * GIB} for n, size in enumerate(on_gpu)]
    return {
        "/v1/models": {"object": "list", "data": [{"id": "m0:8b", "owned_by": "library"}] if on_gpu else None},
        "/api/version": {"version": "0.33.0"},
        "/api/ps": {"models": models},
    }


def running(**backends):
    command = "llama-server --api-key SECRET"
    return {"running": [{"model": m, "state": "ready", "proxy": url, "cmd": command} for m, url in backends.items()]}


ENGINES = {
    "llama.cpp": llama_routes(),
    "vllm": {"/v1/models": VLLM_MODELS, "/version": {"version": "0.35.0"}, "/metrics": vllm_metrics(40, 50, 1)},
    "sglang": {"/v1/models": SGLANG_MODELS, "/metrics": sglang_metrics(100, 1)},
    "ollama": ollama_routes(10),
}


@pytest.mark.parametrize("engine", ENGINES)
def test_only_the_safe_routes_are_asked(stand_in, engine):
    server = stand_in(ENGINES[engine])
    for arguments in ([], ["--duration", 2, "--interval", 0.1]):
        assert [found["engine"] for found in report(server.url, *arguments)["servers"]] == [engine]
    assert llmtop("doctor", server.url).returncode == 0
    assert server.paths == set(ENGINES[engine]) and {seen.method for seen in server.seen} == {"GET"}


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_open_metrics_are_enough_where_a_key_guards_the_rest(stand_in, engine):
    server = stand_in(ENGINES[engine] | {"/v1/models": 401})
    (found,) = report(server.url)["servers"]
    assert (found["engine"], found["model"]) == (engine, "Qwen/Qwen3-8B") and server.paths <= set(ENGINES[engine])


async def test_sglang_without_metrics_names_its_flag(stand_in):
    async with watching(stand_in({"/v1/models": SGLANG_MODELS}).url) as screen:
        await screen.shows("--enable-metrics", "headline")
        await asyncio.sleep(0.5)
        assert "No open findings" in screen.panel("headline")


async def test_vllms_screen_has_latency_where_slots_and_requests_would_be(stand_in):
    scrapes = itertools.count(1)
    metrics = lambda _: vllm_metrics(8 * (n := next(scrapes)), 10 * n, n / 5)  # noqa: E731
    async with watching(stand_in(ENGINES["vllm"] | {"/metrics": metrics}).url) as screen:
        await screen.shows("40.0 steps/s × 2.25 tok/step")
        assert "Latency" in screen.text and "150 ms" in screen.text and "Slots" not in screen.text
        assert "Requests" not in screen.text and "75%" in screen.panel("draft")


def test_runs_of_two_engines_are_compared(tmp_path):
    (tmp_path / "vllm.log").write_text(vllm_log(*[(400, 500), (410, 505)] * 4))
    done = llmtop("compare", capture_log("2026-12-mtp-steady"), tmp_path / "vllm.log", "--format", "json")
    comparison = json.loads(done.stdout)
    assert comparison["rig_differences"]["Engine"] == ["llama.cpp", "vllm"]
    assert comparison["overall"]["decode_tps"]["values"][1] == pytest.approx(90.75, rel=0.01)


async def test_ollama_tells_what_is_loaded_and_what_is_on_the_cpu(stand_in):
    server = stand_in(ollama_routes())
    async with watching(server.url) as screen:
        await screen.shows("No model is loaded")
        server.routes = ollama_routes(10, 6)
        await screen.shows("Only 60% of the model is on the GPU", "headline")
        assert "m0:8b, m1:8b" in screen.panel("header") and "ollama ps" in screen.panel("headline")


async def test_llama_swap_is_followed_from_backend_to_backend_and_never_asked_to_proxy(stand_in):
    def stream(handler):
        handler.send_response(200)
        handler.end_headers()
        handler.wfile.write(log_of({}, {}).encode())
        swap.closing.wait(30)

    big, small = stand_in(llama_routes()), stand_in(ENGINES["vllm"])
    swap = stand_in({"/v1/models": SWAP_MODELS, "/running": running(), "/logs/stream/big": stream})
    async with watching(swap.url, key="swap-key") as screen:

        def tokens():
            return {s["name"]: (s["engine"], s["totals"]["generated_tokens"]) for s in screen.summary["servers"]}

        await screen.shows("No model is loaded")
        swap.routes["/running"] = running(big=big.url)
        await screen.until(lambda: tokens() == {"big": ("llama.cpp", 400)} and "/slots" in big.paths)
        swap.routes["/running"] = running(small=small.url)
        await screen.until(lambda: tokens() == {"big": ("llama.cpp", 400), "small": ("vllm", 94)})
        asked = len(big.seen)
        await screen.shows("2/2", "header")
        assert screen.app.state.page is None and screen.panel("decode")
        await screen.press("o")
        await screen.shows("unloaded", "overview")
        await asyncio.sleep(0.6)
        assert len(big.seen) == asked and screen.summary["findings"] == []
    assert swap.paths == {"/v1/models", "/running", "/logs/stream/big", "/logs/stream/small"}
    assert {seen.key for seen in big.seen + small.seen} == {None}


def test_llama_swap_and_its_own_log_are_one_server(stand_in, tmp_path):
    (tmp_path / "swap.log").write_text(log_of({}))
    swap = stand_in({"/v1/models": SWAP_MODELS, "/running": running(big=stand_in(llama_routes()).url)})
    (server,) = report(swap.url, tmp_path / "swap.log")["servers"]
    assert (server["engine"], server["model"], server["totals"]["generated_tokens"]) == ("llama.cpp", "tiny", 200)


def test_llama_swaps_url_is_enough_beside_a_log_with_no_backends_lines(stand_in, tmp_path):
    (tmp_path / "swap.log").write_text("[INFO] llama-swap listening on http://127.0.0.1:8080\n")
    swap = stand_in({"/v1/models": SWAP_MODELS, "/running": running(big=stand_in(llama_routes()).url)})
    (server,) = report(swap.url, tmp_path / "swap.log")["servers"]
    assert (server["name"], server["totals"]["generated_tokens"]) == ("big", 500)
    swap.routes["/running"] = running()
    assert report(swap.url, tmp_path / "swap.log", "--duration", 1)["servers"] == []


def test_a_backend_at_another_address_is_not_asked(stand_in):
    backend = stand_in(llama_routes())
    swap = stand_in({"/v1/models": SWAP_MODELS, "/running": running(big=f"{backend.url}/some/path")})
    assert "cannot be reached from here" in llmtop("doctor", swap.url).stdout and backend.seen == []


async def test_one_of_sixteen_that_hangs_holds_up_no_other(stand_in, gpu_state):
    gpu_state("stock-350w", "count 8")
    servers = [stand_in(llama_routes(model=f"model-{n:02}")) for n in range(16)]
    async with watching(*(server.url for server in servers), interval=0.5) as screen:
        await screen.until(lambda: all(f"model-{n:02}" in screen.text for n in range(16)))
        servers[0].routes["/props"] = lambda _: servers[0].closing.wait(30) and None
        await screen.shows("slow", "overview")
        servers[1].routes = llama_routes(model="renamed")
        await screen.shows("renamed", "overview", 3)
        assert screen.text.count("349/350") == 8
        await screen.press("down", "enter")
        assert "2/16 renamed" in screen.panel("header")


async def test_a_routers_hung_model_holds_up_no_other(stand_in):
    listed = [{"id": name, "owned_by": "llamacpp", "status": {"value": "loaded"}} for name in "ab"]
    routes = {"/v1/models": {"data": listed}, "/models": {"data": listed}, "/props": {"role": "router"}}
    routes |= {f"{path}?model=b&autoload=false": answer for path, answer in llama_routes().items()}
    router = stand_in(routes | {"/props?model=a&autoload=false": lambda _: router.closing.wait(30) and None})
    async with watching(router.url) as screen:
        await screen.until(lambda: sum("/metrics?model=b" in seen.path for seen in router.seen) > 3, 5)


@pytest.mark.parametrize(
    ("name", "command", "engine"),
    [
        ("vllm", "/env/bin/python3 /env/bin/vllm serve Qwen/Qwen3-8B", "vllm"),
        ("python3", "python3 -u -m vllm.entrypoints.openai.api_server --model x", "vllm"),
        ("python", "python -m sglang.launch_server --model-path x", "sglang"),
        ("ollama", "/usr/bin/ollama serve", "ollama"),
        ("llama-swap", "llama-swap --listen :8080", "llama-swap"),
        ("ollama", "ollama run serve", None),
        ("vllm", "python /env/bin/vllm bench serve", None),
        ("python", "python -m sglang.bench_serving", None),
    ],
)
def test_servers_are_told_from_their_clients(name, command, engine):
    assert engine_of_command(name, command.split()) == engine


def test_discovery_takes_vllms_own_port_and_key_and_not_a_workers(tmp_path, monkeypatch):
    port, script = free_port(), tmp_path / "vllm"
    script.write_text(
        "import socket, time\nworker = socket.create_server(('127.0.0.1', 0))\nprint('up', flush=True)\ninput()\n"
        f"api = socket.create_server(('127.0.0.1', {port}))\ntime.sleep(60)"
    )
    monkeypatch.setenv("LLAMA_API_KEY", "another engine's")
    monkeypatch.setenv("VLLM_API_KEY", "its own")
    with (tmp_path / "out").open("w") as log:
        process = subprocess.Popen(
            [sys.executable, script, "serve", f"--port={port}"], stdin=subprocess.PIPE, stdout=log
        )
    try:
        wait_for((tmp_path / "out").read_text)
        assert [server.endpoint for server in find_servers(psutil.process_iter)] == [None]
        process.stdin.write(b"\n")
        process.stdin.close()
        (server,) = wait_for(lambda: [server for server in find_servers(psutil.process_iter) if server.endpoint])
        assert (server.endpoint.port, server.api_key, server.log.label) == (port, "its own", "out")
    finally:
        process.kill()
        process.wait()


@pytest.fixture
def tunnel(tmp_path):
    """A process named ssh that listens on loopback, and answers as a llama-server."""
    (tmp_path / "ssh").symlink_to(sys.executable)
    port = free_port()
    serve = f"from tests.support.stand_in import *; StandIn(llama_routes(), port={port}); print(flush=True); input()"
    with subprocess.Popen([tmp_path / "ssh", "-c", serve], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield port
        process.kill()


def test_a_server_behind_a_tunnel_borrows_no_local_gpu(tunnel, gpu_state):
    gpu_state("one-lost")
    summary = report(tunnel, "--duration", 1.5)
    assert summary["servers"][0]["model"] == "tiny" and summary["gpus"] == summary["findings"] == []


def test_gpu_url_reads_dcgm_in_place_of_the_local_gpu(stand_in, gpu_state):
    gpu_state("thermal")
    fields = {"POWER_USAGE": 229, "ENFORCED_POWER_LIMIT": 230, "POWER_MGMT_LIMIT_DEF": 350, "GPU_UTIL": 98}
    fields |= {"FB_USED": 20000, "FB_FREE": 4000, "FB_RESERVED": 576, "GPU_TEMP": 0x7FFFFFF2}
    body = "".join(f'DCGM_FI_DEV_{name}{{gpu="3",modelName="NVIDIA A10"}} {value}\n' for name, value in fields.items())
    summary = report(stand_in(llama_routes()).url, "--gpu-url", stand_in({"/metrics": body}).url, "--duration", 6)
    (gpu,) = summary["gpus"]
    assert (gpu["index"], gpu["name"], gpu["memory_total_bytes"], gpu["temperature_c"]) == (
        3,
        "NVIDIA A10",
        24 * GIB,
        None,
    )
    assert warnings_of(summary) == {"power_capped"}
