"""Commands under nohup, in other locales, on a full disk and with no home."""

import asyncio
import os
import signal
import subprocess

import pytest

from llmtop.commands import setup
from tests.support.logs import capture_text
from tests.support.tools import LLMTOP, REPOSITORY, free_port, llmtop

WITH_A_WARNING = REPOSITORY / "tests/data/cases/reply-cut-at-context.log"


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "日本.log"
    path.write_text(capture_text("b9222-mtp-mixed"))
    return path


def with_output(output, *arguments):
    return subprocess.run([*LLMTOP, *arguments], stdout=output, stderr=subprocess.PIPE, text=True, timeout=60)


@pytest.mark.parametrize("command", ["report", "doctor"])
def test_output_is_utf_8_in_any_locale(log, monkeypatch, command):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    done = llmtop(command, log, encoding="utf-8")
    assert done.returncode == 0 and "日本" in done.stdout


def test_errors_are_utf_8_too(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "latin-1")
    assert "日本.log" in llmtop("report", "日本.log", encoding="utf-8").stderr


@pytest.mark.parametrize("format_name", ["text", "json"])
def test_a_reader_that_leaves_does_not_change_the_exit_status(format_name):
    read_end, write_end = os.pipe()
    os.close(read_end)
    done = with_output(write_end, "report", WITH_A_WARNING, "--fail-on", "warning", "--format", format_name)
    os.close(write_end)
    assert (done.returncode, done.stderr) == (1, "")


@pytest.mark.parametrize("arguments", [("report", WITH_A_WARNING), ("history",)])
def test_output_to_a_full_disk_is_an_error(arguments):
    with open("/dev/full", "w") as full:  # noqa: PTH123
        done = with_output(full, *arguments)
    assert (done.returncode, done.stderr) == (2, "llmtop: cannot write the output: No space left on device\n")


def test_nohup_outlives_a_hangup(log):
    command = ["nohup", *LLMTOP, "export", log, "--listen", str(free_port())]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as run:
        try:
            assert b"serving" in run.stderr.readline()
            # The first may come before the handlers are set.
            for _ in range(2):
                run.send_signal(signal.SIGHUP)
                with pytest.raises(subprocess.TimeoutExpired):
                    run.wait(0.7)
        finally:
            run.kill()


def test_ctrl_c_ends_the_wait_on_a_loop_without_signal_handlers(monkeypatch):
    """As on Windows."""

    async def interrupted():
        loop = asyncio.get_running_loop()
        monkeypatch.setattr(loop, "add_signal_handler", None)
        before = signal.getsignal(signal.SIGINT)
        loop.call_soon(signal.raise_signal, signal.SIGINT)
        await setup.until_stopped(None, None)
        return signal.getsignal(signal.SIGINT) is before

    assert asyncio.run(interrupted())
