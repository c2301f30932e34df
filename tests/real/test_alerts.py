"""A real llama-server that refuses a prompt, is killed and is started again, while nobody looks."""

import json
import signal
import subprocess

import pytest

from tests.support import llama
from tests.support.tools import LLMTOP, free_port, wait_for

pytestmark = [pytest.mark.real, pytest.mark.untimed]


def test_export_tells_of_a_refusal_a_kill_and_the_restart_once_each(llama_server, tmp_path):
    flags = ("-m", llama.model("dense"), "-c", 512)
    server = llama_server(*flags).ready()
    given = tmp_path / "given"
    given.touch()

    def states(kind):
        findings = map(json.loads, given.read_text().split("\n")[:-1])
        return [finding["state"] for finding in findings if finding["kind"] == kind]

    options = ["--listen", str(free_port()), "--no-history", "--on-finding", f"cat >> {given}"]
    with subprocess.Popen([*LLMTOP, "export", server.url, server.log, *options], stderr=subprocess.PIPE) as export:
        try:
            assert b"serving" in export.stderr.readline()
            server.complete(4, prompt="bal der fin " * 400)
            wait_for(lambda: states("context_overflow"))
            server.kill()
            wait_for(lambda: states("server_down"))
            server.start(*flags)
            wait_for(lambda: "cleared" in states("server_down") and "cleared" in states("context_overflow"))
        finally:
            export.send_signal(signal.SIGTERM)
        printed = export.stderr.read().decode()
    assert (states("context_overflow"), states("server_down")) == (["warning", "cleared"], ["critical", "cleared"])
    assert printed.count("[context_overflow]") == printed.count("[server_down]") == 2
