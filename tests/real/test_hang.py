"""A real llama-server that is stopped. tests/model/test_hangs.py plays recordings of the longer trials."""

import contextlib
import signal
import socket
import subprocess

import pytest

from llmtop.recording import Recording, is_recording
from tests.support.hang_trials import STOPPED, held
from tests.support.hangs import hang_in, play
from tests.support.host_trials import CORES, await_reading, running
from tests.support.tools import LLMTOP, report, wait_for

pytestmark = [pytest.mark.real, pytest.mark.untimed, pytest.mark.skipif(not CORES, reason="needs Linux")]
_MAX_BACKLOG = 900


def fill_backlog(stack, port):
    """Connects until the kernel holds no more connections for the server, as waiting clients do."""
    with contextlib.suppress(TimeoutError):
        for _ in range(_MAX_BACKLOG):
            stack.enter_context(socket.create_connection(("127.0.0.1", port), 0.3))


def test_a_stopped_server_is_hung_and_not_down_until_it_is_resumed(llama_server, tmp_path):
    server = llama_server().ready()
    path = tmp_path / "run.jsonl.gz"

    def hang():
        return is_recording(path) and hang_in(play(Recording(path).records()).run)

    with running([*LLMTOP, "record", "-o", path, server.url, server.log], CORES, stdout=subprocess.DEVNULL) as recorder:
        await_reading(path)
        server.complete(20)
        with contextlib.ExitStack() as clients, held(server, STOPPED):
            fill_backlog(clients, server.port)
            command = wait_for(hang, 60).worst.command
            assert command == f"kill -CONT {server.process.pid}"
            subprocess.run(["sh", "-c", command], check=True)
            clients.close()
            wait_for(lambda: not hang().is_open, 60)
        recorder.send_signal(signal.SIGINT)
        recorder.wait(30)
    found = {one["kind"]: one for one in report(path)["findings"]}
    assert "its process was stopped" in found["server_hung"]["message"] and "server_down" not in found
