"""However llmtop ends, no server is left, and the rounds so far are reported."""

import json
import shlex
import signal
import subprocess

import pytest

from tests.bench.support import SERVER, entries, is_running
from tests.support.terminal import Terminal
from tests.support.tools import LLMTOP, llmtop, wait_for


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP, signal.SIGKILL], ids=lambda number: number.name)
def test_a_signal_in_the_second_round(tmp_path, number):
    diary = tmp_path / "diary"
    # The server leaves its parent's session, as a daemon does.
    server = shlex.join(["setsid", *SERVER, "--fault", "stalls", "--diary", str(diary)])
    command = [*LLMTOP, "bench", "--tokens", "4", "--format", "json", "-o", tmp_path / "run.gz"]
    process = subprocess.Popen([*command, "--", "sh", "-c", f"({server} &); sleep 99"], stdout=subprocess.PIPE)
    (stalled,) = wait_for(lambda: entries(diary, "stalled"), 60)
    if number == signal.SIGKILL:
        wait_for(lambda: llmtop("compare", "@last").returncode == 0)
    process.send_signal(number)
    printed = process.communicate(timeout=60)[0]
    if number == signal.SIGKILL:
        wait_for(lambda: not is_running(stalled["pid"]))
        printed = llmtop("compare", "@last", "--format", "json").stdout
    else:
        assert process.returncode == 128 + number and not is_running(stalled["pid"])
    found = json.loads(printed)
    assert (found["ending"], found["runs"][0]["rounds"]) == ("stopped", 1)
    assert found["runs"][0]["rate"]["value"] == pytest.approx(100)


@pytest.mark.parametrize("key", ["q", "\x03"], ids=repr)
def test_the_screen_shows_the_round_and_gives_way_to_the_result(tmp_path, key):
    diary = tmp_path / "diary"
    server = [*SERVER, "--rate", "{r}", "--fault", "stalls", "--diary", diary]
    with Terminal("bench", "-L", "r", "100,150", "--tokens", 4, "--", *server, size=(80, 24)) as terminal:
        terminal.shows("r=100 100 tok/s", 60)
        terminal.shows("Round 1 · r=150 · measuring")
        terminal.shows("left at most")
        (stalled,) = wait_for(lambda: entries(diary, "stalled"))
        terminal.press(key)
        assert terminal.process.wait(30) == 130 and not is_running(stalled["pid"])
        wait_for(lambda: "Stopped before it was settled" in " ".join(terminal.text.split()))
        assert terminal.restored and "Traceback" not in terminal.text
