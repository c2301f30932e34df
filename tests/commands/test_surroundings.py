"""Commands under nohup, in other locales, on a full disk and with no home."""

import asyncio
import json
import os
import pwd
import resource
import select
import signal
import subprocess

import pytest

from llmtop.cli import main
from llmtop.commands import setup
from llmtop.sources.spec import parse_endpoint
from tests.support.llama import model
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


def test_record_runs_no_command_if_the_disk_is_full(log, tmp_path):
    done = llmtop("record", log, "-o", "/dev/full", "--force", "--", "touch", tmp_path / "ran")
    assert done.returncode == 2 and "No space left" in done.stderr and not (tmp_path / "ran").exists()


def test_a_recording_that_fails_says_so_while_the_command_runs(log, tmp_path):
    def allow_only_the_header():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    command = [*LLMTOP, "record", log, "-o", tmp_path / "run.gz", "--no-history", "--interval", "0.2", "--", "cat"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    # Under the limit, Python would leave truncated .pyc files.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    with subprocess.Popen(command, env=environment, preexec_fn=allow_only_the_header, **pipes) as run:
        assert select.select([run.stderr], [], [], 30)[0] and b"stopped early" in run.stderr.readline()
    assert run.returncode == 2


def test_a_home_that_may_not_be_entered_is_as_none(log, tmp_path, monkeypatch):
    (tmp_path / "home").mkdir(0)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CONFIG_HOME")
    monkeypatch.delenv("XDG_STATE_HOME")
    as_a_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    command = [*as_a_user, *LLMTOP, "record", log, "-o", tmp_path / "run.gz", "--duration", "0.2"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr


def test_a_user_with_no_home_gets_a_report(log, monkeypatch, capsys):
    for name in ("HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    assert main(["report", str(log)]) == 0
    assert main(["history"]) == 2 and "XDG_STATE_HOME" in capsys.readouterr().err


@pytest.mark.parametrize(
    "words",
    [
        "report --apikey SECRET",
        "report --apikey=SECRET",
        "report -kSECRET",
        "history --api-key SECRET",
        "report me:SECRET@127.0.0.1:1",
        "report a=me:SECRET@127.0.0.1:1",
        "report http://me:SECRET/x@127.0.0.1:1",
        "report --interval http://me:SECRET\\x@127.0.0.1:1",
        "report --format=http://me:SECRET@127.0.0.1:1",
        "report --config http://me:SECRET@127.0.0.1:1",
        "record -o run.gz -- LLAMA_API_KEY=SECRET true",
    ],
)
def test_a_usage_error_holds_no_secret(words, capsys):
    assert main(words.split()) == 2
    said = capsys.readouterr().err
    assert said.startswith("llmtop: ") and "SECRET" not in said


def test_a_password_may_be_percent_encoded():
    assert parse_endpoint("http://me:a%2Fb@127.0.0.1:1").credentials == ("me", "a/b")


@pytest.mark.real
def test_a_key_that_a_password_displaced_is_not_blamed(llama_server):
    server = llama_server("-m", model("dense"), key="right").ready()
    said = llmtop("report", server.url.replace("//", "//me:SECRET@"), "--api-key", "right").stderr
    assert "user and password were refused, and the key cannot be sent" in said and "SECRET" not in said


def test_a_log_may_start_with_a_long_hole(tmp_path):
    path = tmp_path / "server.log"
    with path.open("wb") as file:
        file.seek(40 << 20)
        file.write(capture_text("b9222-mtp-mixed").encode())
    done = llmtop("record", path, "-o", tmp_path / "run.gz", "--duration", 0.2, "--format", "json")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["servers"][0]["totals"]["completed"] > 0
