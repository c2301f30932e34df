"""What `y` copies starts a real llama-server with the fix, once the first has been stopped."""

import asyncio
import contextlib
import os
import signal
import subprocess
from types import SimpleNamespace

import httpx
import pytest

from llmtop.findings.server import failures
from llmtop_parsers.fix import Fix
from tests.support import llama
from tests.support.fixes import give_fixes
from tests.support.screen import watching
from tests.support.tools import free_port, until

pytestmark = [pytest.mark.real, pytest.mark.untimed]
KEY = "s3cret-key"


@contextlib.asynccontextmanager
async def serving(line, port, key, **options):
    """Runs a line in bash, and yields a client of its server."""
    shell = subprocess.Popen(["bash", "-c", line], start_new_session=True, **options)
    headers = {"Authorization": f"Bearer {key}"}
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, trust_env=False, timeout=60)

    def is_ready():
        assert shell.poll() is None, line
        with contextlib.suppress(httpx.HTTPError):
            return client.get("/props").status_code == 200

    try:
        await until(is_ready)
        yield client
    finally:
        client.close()
        os.killpg(shell.pid, signal.SIGKILL)
        shell.wait()


async def status_of_long_prompt(client):
    reply = await asyncio.to_thread(client.post, "/completion", json={"prompt": [5] * 300, "n_predict": 1})
    return reply.status_code


@pytest.mark.parametrize("found_by", ["url", "log", "discovery"])
async def test_the_copied_command_starts_the_server_with_the_fix(tmp_path, monkeypatch, found_by):
    llama.require(9222)
    folder = tmp_path / "it's here"
    folder.mkdir()
    (folder / "my model.gguf").symlink_to(llama.model("dense"))
    port = free_port()
    variables = "LLAMA_ARG_N_PARALLEL=2 LLAMA_ARG_CACHE_PROMPT=0"
    flags = f"-m 'my model.gguf' --port {port} -c 512 -t 1 --api-key {KEY}"
    line = f"{variables} {llama.program(9222)} {flags} > s.log 2>&1"
    give_fixes(monkeypatch, context_overflow=Fix({"--ctx-size": "2048"}, ("--no-cache-prompt",)))
    sources = {"url": [port], "log": [folder / "s.log"], "discovery": []}[found_by]
    monkeypatch.setattr(failures, "_DOWN_S", 0.0)
    records = []
    recorder = SimpleNamespace(keep=records.append, failure=None)
    async with contextlib.AsyncExitStack() as stack:
        async with serving(line, port, KEY, cwd=folder) as client:
            screen = await stack.enter_async_context(watching(*sources, recorder=recorder))
            assert await status_of_long_prompt(client) == 400
            await screen.shows("y copies it", "headline")
        if found_by == "url":
            await screen.shows("stopped answering")
        await screen.press("y")
        copied = screen.app.clipboard
        await screen.shows("Nothing was restarted")
        assert KEY not in copied + screen.text
        exported = os.environ | {"YOUR_API_KEY": "new", "LLAMA_ARG_CACHE_PROMPT": "0"}
        async with serving(copied, port, "new", env=exported) as client:
            props = client.get("/props").json()
            assert (props["total_slots"], props["default_generation_settings"]["n_ctx"]) == (2, 1024)
            assert await status_of_long_prompt(client) == 200
            again = client.post("/completion", json={"prompt": [5] * 300, "n_predict": 1}).json()
            assert again["timings"]["cache_n"] > 0
            await screen.shows("launch 2 of 2")
            await screen.shows("2 done")
    assert records and not any(word in repr(records) for word in (KEY, "YOUR_", "LLAMA_ARG", "bin/llama-server"))
