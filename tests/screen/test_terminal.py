"""The command on a real pseudo-terminal."""

import os
import re
import signal
import subprocess

import psutil
import pytest

from tests.support.logs import log_of
from tests.support.terminal import Terminal
from tests.support.tools import LLMTOP, report, wait_for


@pytest.mark.parametrize("stop", ["q", "\x03", signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=repr)
def test_each_way_out_restores_the_terminal_and_leaves_no_child(stop, fake_command, gpu_state):
    fake_command("docker", "exec sleep 60")
    gpu_state(None, "delay_ms 60000")
    with Terminal("docker:llama") as terminal:
        terminal.shows("Waiting for the server")
        children = psutil.Process(terminal.process.pid).children()
        terminal.press(stop) if isinstance(stop, str) else terminal.process.send_signal(stop)
        assert terminal.process.wait(10) == (0 if stop in ("q", "\x03", signal.SIGINT) else 128 + stop)
        wait_for(lambda: terminal.restored, 5)
        assert children and not psutil.wait_procs(children, 2)[1] and "Traceback" not in terminal.text


def test_a_terminal_that_closes_with_no_signal_ends_the_screen():
    master, slave = os.openpty()
    process = subprocess.Popen([*LLMTOP, "demo"], stdin=slave, stdout=slave, stderr=slave, start_new_session=True)
    try:
        os.close(slave)
        drawn = b""
        while b"Timeline" not in drawn:
            drawn += os.read(master, 1 << 16)
        os.close(master)
        assert process.wait(20) == 129
    finally:
        process.kill()


@pytest.mark.parametrize("pause", [signal.SIGSTOP, signal.SIGTSTP], ids=repr)
def test_the_screen_still_ends_after_it_was_continued(pause):
    with Terminal("demo") as terminal:
        terminal.shows("Timeline")
        process = psutil.Process(terminal.process.pid)
        process.send_signal(pause)
        wait_for(lambda: process.status() == psutil.STATUS_STOPPED, 10)
        process.send_signal(signal.SIGCONT)
        terminal.press("?")
        terminal.shows("pause the screen")
        terminal.press("\x03")
        assert terminal.process.wait(10) == 0


def test_keys_work_while_a_log_is_piped_in():
    with Terminal("-", stdin=subprocess.PIPE) as terminal, terminal.process.stdin as pipe:
        pipe.write(log_of({}, {}).encode())
        pipe.flush()
        terminal.shows("2 done")
        terminal.press("?")
        terminal.shows("pause the screen")
        terminal.press("q")
        assert terminal.process.wait(10) == 0


def test_no_color_sends_no_colour():
    with Terminal("demo", environment={"NO_COLOR": "1"}) as terminal:
        terminal.shows("Timeline")
        codes = {code for found in re.findall(r"\x1b\[([\d;]*)m", terminal.raw) for code in found.split(";")}
    assert codes <= {"", "0", "1", "2", "7", "39", "49"}


def test_a_tiny_terminal():
    with Terminal("demo", size=(20, 5)) as terminal:
        terminal.shows("llmtop")
        terminal.press("f4eq")
        assert terminal.process.wait(10) == 0


def test_a_mark_on_the_live_screen_splits_the_recorded_report(tmp_path):
    log, lines = tmp_path / "s.log", log_of({}, {}, {}).splitlines(keepends=True)
    log.write_text("".join(lines[:5]))
    with Terminal(log, "--record", tmp_path / "run.gz") as terminal:
        terminal.shows("1 done")
        terminal.press("m280 W")
        terminal.shows("280 W")
        terminal.forget()
        terminal.press("\r")
        terminal.shows("quit")
        with log.open("a") as file:
            file.writelines(lines[5:])
        terminal.shows("3 done")
        terminal.press("q")
        terminal.process.wait(10)
    rows = report(tmp_path / "run.gz")["servers"][0]["by_mark"]
    assert [(row["mark"], row["requests"]) for row in rows] == [(None, 1), ("280 W", 2)]
