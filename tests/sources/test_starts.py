"""How a server was started is read from a real process: Python, under a server's name."""

import contextlib
import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from llmtop.restart.start import Output, Starter
from llmtop.sources import describing
from llmtop.sources.describing import describe
from tests.support.tools import wait_for

SERVER = "llama-server -S wait.py"


@pytest.fixture
def started(tmp_path):
    """Runs a line of bash, and returns how the server in it is seen to have been started."""
    shells = []
    (tmp_path / "tools").mkdir()
    for name in ("llama-server", "llama-swap", "systemd"):
        (tmp_path / "tools" / name).symlink_to(sys.executable)
    (tmp_path / "wait.py").write_text("import os; os.symlink(str(os.getpid()), 'pid'); input()")
    (tmp_path / "parent.py").write_text(f"import subprocess as s; s.run({SERVER.split()}, start_new_session=True)")

    def start(line):
        command = ["bash", "-c", f"PATH=$PWD/tools:$PATH; {line}"]
        shells.append(subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE, start_new_session=True))
        wait_for((tmp_path / "pid").is_symlink)
        wait_for(lambda: "tee" not in line or (tmp_path / "log").exists())
        return describe(psutil.Process(int((tmp_path / "pid").readlink().name)), "llama.cpp").start

    yield start
    for shell in shells:
        shell.communicate(b"\n")
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)


def test_a_server_started_by_hand(started, tmp_path):
    cpu = max(os.sched_getaffinity(0))
    start = started(f"GGML_X=1 MY_PASSWORD=2 taskset -c {cpu} {SERVER} -t 1")
    assert start.is_whole and start.starter is None and start.folder == str(tmp_path)
    assert start.arguments == (str(tmp_path / "tools/llama-server"), "-S", "wait.py", "-t", "1")
    assert start.environment.items() - start.own_environment.items() == {("GGML_X", "1")}
    assert start.cpus == ((cpu,) if len(os.sched_getaffinity(0)) > 1 else ())
    assert "wait.py" not in repr(start)


def test_with_no_relative_path_it_needs_no_folder(started):
    start = started('"$PWD/tools/llama-server" -S "$PWD/wait.py"')
    assert (start.is_whole, start.folder, start.cpus) == (True, None, ())


@pytest.mark.parametrize(
    ("redirection", "expected"),
    [
        ("> log 2>&1", Output("log", "log")),
        ("> /dev/null 2> log", Output(None, "log")),
        ("2>&1 | tee log", Output("log", "log", is_through_tee=True)),
        ("2>&1 | cat > log", Output()),
    ],
)
def test_its_output(started, tmp_path, redirection, expected):
    files = (name and str(tmp_path / name) for name in expected[:2])
    assert started(f"{SERVER} {redirection}").output == Output(*files, expected.is_through_tee)


def test_another_users_command_is_not_whole(started, monkeypatch):
    def deny(_):
        raise psutil.AccessDenied

    monkeypatch.setattr(psutil.Process, "environ", deny)
    assert not started(SERVER).is_whole


@pytest.mark.parametrize(
    ("line", "group", "starter"),
    [
        ("systemd parent.py", "system.slice/llama.service", Starter("unit", "llama.service")),
        ("systemd parent.py", "user@1000.service/app.slice/llama.service", Starter("user unit", "llama.service")),
        ("systemd parent.py", "user@1000.service/app.slice/app-konsole@1.service", None),
        (SERVER, "system.slice/cron.service", None),
        ("llama-swap parent.py -config my.yaml", "", Starter("llama-swap", "", "my.yaml")),
    ],
)
def test_what_started_it(started, monkeypatch, line, group, starter):
    monkeypatch.setattr(describing, "_control_group", lambda _: f"0::/{group}")
    assert started(f"{line} > log 2>&1").starter == starter


@pytest.mark.parametrize(
    ("labels", "starter"),
    [
        (None, Starter("container", "llama")),
        ({"com.docker.compose.service": "llm"}, Starter("compose", "llm")),
    ],
)
def test_a_container(started, monkeypatch, fake_command, labels, starter):
    monkeypatch.setattr(describing, "_control_group", lambda _: f"0::/docker-{'a' * 64}.scope")
    details = {"Name": "/llama", "Config": {"Labels": labels, "Env": ["LLAMA_ARG_CTX_SIZE=1"]}}
    fake_command("docker", f"echo '{json.dumps([details])}'")
    start = started(SERVER)
    assert (start.starter, start.environment) == (starter, {"LLAMA_ARG_CTX_SIZE": "1"})


def test_a_container_that_cannot_be_inspected_is_not_started_by_hand(started, monkeypatch, fake_command):
    monkeypatch.setattr(describing, "_control_group", lambda _: f"0::/docker-{'a' * 64}.scope")
    fake_command("docker", "exit 1")
    fake_command("podman", "exit 1")
    assert started(SERVER).starter == Starter("container", "a" * 12)
