"""A real llama-server that was started in a terminal, with no flags for llmtop."""

import asyncio
import contextlib
import os
import shlex
import signal
import subprocess
import sys

import httpx
import pytest

from llmtop.sources.tmux import relay
from tests.support import llama
from tests.support.screen import watching
from tests.support.tmux import running_tmux
from tests.support.tools import free_port, picked, report, until, wait_for

pytestmark = [pytest.mark.real, pytest.mark.untimed]


@pytest.fixture
def tmux():
    with running_tmux() as started:
        yield started


class InPane(llama.LlamaServer):
    """Its command is typed into the pane."""

    def __init__(self, tmux):
        llama.require(9222)
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.timings = []
        self._headers = {}
        self._tmux = tmux
        words = [llama.program(9222), "-m", llama.model("mtp"), "--port", self.port, "-t", 1, "-c", 1024, *llama.MTP]
        self.line = shlex.join(map(str, words))

    def _answers(self):
        with contextlib.suppress(httpx.HTTPError):
            return self.get("/health").status_code == 200

    async def run(self, line):
        self._tmux.type(line)
        await until(self._answers, 60)

    async def stop(self):
        self._tmux("send-keys", "-t", "%0", "C-c")
        await until(lambda: self._tmux("display-message", "-p", "-t", "%0", "#{pane_current_command}") == "bash\n")

    async def ask(self):
        await asyncio.to_thread(self.complete, 12, ignore_eos=True)


async def is_exact(screen, server):
    expected = server.told() | {"completed": len(server.timings), "is_lower_bound": False}
    await until(lambda: expected.items() <= screen.totals.items(), explain=lambda: f"{screen.totals} for {expected}")


@pytest.mark.parametrize("found_by", ["discovery", "url"])
async def test_a_pane_gives_exact_totals_whatever_is_done_to_it(tmux, tmp_path, found_by):
    server = InPane(tmux)
    await server.run(server.line)
    await server.ask()
    tmux("pipe-pane", "-t", "%0", f"cat > {tmp_path}/piped")
    tmux("set-hook", "-g", "after-list-panes", "set-option -g @seen 1")
    tmux("new-window", "-t", "rig", "sleep 100")
    layout = ("list-panes", "-a", "-F", "#{pane_width} #{pane_height} #{pane_pipe} #{window_active}")
    before = tmux(*layout)
    async with watching(*([server.port] if found_by == "url" else [])) as screen:
        await is_exact(screen, server)
        assert server.told()["draft_accepted"] and tmux(*layout) == before
        tmux("resize-window", "-t", "%0", "-x", 31, "-y", 5)
        await server.ask()
        tmux.clear()
        tmux("send-keys", "-t", "%0", "C-l", "Up")
        await server.ask()
        await is_exact(screen, server)
        # Each poll of an idle server prints a line, which is no more to be read twice than the others.
        await until(lambda: tmux.pane.text().rpartition("stop processing")[2].count("are idle") > 4)
        tmux("detach-client", "-s", "rig")
        await server.ask()
        await is_exact(screen, server)
        await server.stop()
        await server.run(f"clear; {server.line} --log-file {tmp_path}/server.log")
        await server.ask()
        await screen.shows("launch 2 of 2")
        await is_exact(screen, server)
        assert not +screen.app.feed.run.session.servers[0].unreadable
    await until(lambda: not tmux.clients)
    assert "eval time" in (tmp_path / "piped").read_text()


async def test_a_report_reads_the_pane_and_marks_a_past_that_is_cut_short(tmux):
    server = InPane(tmux)
    await server.run(server.line)
    await server.ask()
    await until(lambda: "stop processing" in tmux.pane.text())
    (whole,) = report()["servers"]
    tmux.clear()
    await server.ask()
    await until(lambda: "stop processing" in tmux.pane.text())
    (cut,) = report()["servers"]
    keys = ("completed", "generated_tokens", "is_lower_bound")
    assert picked(whole["totals"], keys) == {"completed": 1, "generated_tokens": 12, "is_lower_bound": False}
    assert picked(cut["totals"], keys) == {"completed": 1, "generated_tokens": 12, "is_lower_bound": True}


async def test_one_restart_with_the_copied_command_gives_every_source(tmux, tmp_path):
    server = InPane(tmux)
    await server.run(f"cd {tmp_path}; {server.line} --no-slots 2>&1 | cat")
    async with watching(size=(80, 24)) as screen:
        await screen.shows("y copies the command", "headline")
        await screen.press("y")
        assert "--no-slots" not in screen.app.clipboard
        await server.stop()
        await server.run(f"{screen.app.clipboard} 2>&1 | cat")
        await server.ask()
        await screen.until(lambda: screen.totals["draft_accepted"] == server.told()["draft_accepted"])
        await screen.shows("log ●  metrics ●  slots ●", "header")
        await screen.until(lambda: "y copies" not in screen.text)


def test_a_watcher_that_is_stopped_and_then_killed_neither_stalls_the_pane_nor_stays_attached(tmux, tmp_path):
    attach = [*tmux.pane.tmux, "-C", "attach-session", "-t", "rig"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, relay.__file__, *attach], **pipes) as unread:
        try:
            wait_for(lambda: tmux.clients)
            tmux.type(f"seq 200000; touch {tmp_path}/done")
            wait_for((tmp_path / "done").exists)
            unread.stdout.close()
            unread.stdin.close()
            wait_for(lambda: not tmux.clients)
        except AssertionError:
            os.kill(unread.pid, signal.SIGKILL)
            raise
