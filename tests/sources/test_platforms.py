"""Discovery as on macOS and Windows, and with podman: on this system, with what those lack taken away."""

import json
import os
import subprocess
import sys

import psutil
import pytest

from llmtop.sources import describing, discovery, log_finding
from llmtop.sources.describing import describe
from llmtop.sources.spec import parse_endpoint

NETSTAT = """Active Internet connections (including servers)
Proto Recv-Q Send-Q  Local Address          Foreign Address        (state)
tcp4       0      0  127.0.0.1.9931         127.0.0.1.50412        TIME_WAIT
tcp4       0      0  127.0.0.1.8080         *.*                    LISTEN
tcp46      0      0  *.5000                 *.*                    LISTEN"""
LISTENER = "import socket; server = socket.create_server(('127.0.0.1', 0)); print(server.getsockname()[1]); input()"


@pytest.fixture
def start(tmp_path):
    started = []

    def run(name, code=LISTENER, **options):
        """Python under another name. Returns its process and the number that it prints."""
        (tmp_path / name).symlink_to(sys.executable)
        command = [tmp_path / name, "-uc", code]
        started.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options))
        return psutil.Process(started[-1].pid), int(started[-1].stdout.readline())

    yield run
    for process in started:
        process.communicate(b"\n")


@pytest.fixture
def no_proc(monkeypatch, tmp_path):
    monkeypatch.setattr(log_finding, "_PROC", tmp_path / "absent")


def deny(*_):
    raise psutil.AccessDenied


def test_a_redirected_log_is_found_without_proc(start, no_proc, tmp_path):
    with (tmp_path / "server.log").open("w") as log:
        process, _ = start("llama-server", f"other = open('{tmp_path}/other.log', 'w'); {LISTENER}", stderr=log)
    assert describe(process, "llama.cpp").log.names == (str(tmp_path / "server.log"),)


@pytest.mark.parametrize(
    ("parent", "age_s", "is_found"), [("Ollama", 0, True), ("Ollama", 60, False), ("zsh", 0, False)]
)
def test_ollamas_usual_log_is_only_for_the_apps_own_server(start, no_proc, tmp_path, parent, age_s, is_found):
    # The server prints its own pid, since its environment reads as empty until it runs.
    code = (
        "import subprocess as s; server = s.Popen(['sh', '-c', 'echo $$; read _'], stdin=s.PIPE, stderr=s.PIPE);"
        "input(); server.communicate()"
    )
    _, pid = start(parent, code, env=os.environ | {"HOME": str(tmp_path)})
    log = tmp_path / ".ollama/logs/server.log"
    log.parent.mkdir(parents=True)
    log.touch()
    os.utime(log, (0, log.stat().st_mtime - age_s))
    found = describe(psutil.Process(pid), "ollama").log
    assert (found and found.names) == ((str(log),) if is_found else None)


def test_another_users_default_port_is_found_without_the_socket_list(start, fake_command, monkeypatch):
    process, _ = start("llama-server")
    fake_command("netstat", f"echo '{NETSTAT}'")
    monkeypatch.setattr(psutil, "net_connections", deny)
    monkeypatch.setattr(psutil.Process, "net_connections", deny)
    assert describe(process, "llama.cpp").endpoint.label == "127.0.0.1:8080"


@pytest.mark.parametrize(("name", "forwards"), [("ssh.exe", True), ("PLINK.EXE", True), ("wslrelay.exe", False)])
def test_a_tunnel_is_known_by_its_windows_name(start, name, forwards):
    process, port = start(name)
    assert discovery.is_forwarded(parse_endpoint(str(port)), lambda: [process]) == forwards


@pytest.fixture
def in_podman(monkeypatch, fake_command):
    monkeypatch.setattr(describing, "_control_group", lambda _: f"0::/libpod-{'a' * 64}.scope")
    fake_command("docker", "exit 127")
    fake_command("podman", "exit 125")


def test_podman_gives_a_published_port(start, in_podman, fake_command):
    ports = {"8080/tcp": [{"HostIp": "", "HostPort": "18080"}]}
    details = {"Name": "llama", "Config": {}, "NetworkSettings": {"Ports": ports}}
    fake_command("podman", f"echo '{json.dumps([details])}'")
    server = describe(start("llama-server")[0], "llama.cpp")
    assert (server.endpoint.label, server.log) == ("127.0.0.1:18080", None)


def test_a_container_on_our_network_needs_no_client(start, in_podman):
    process, port = start("llama-server")
    assert describe(process, "llama.cpp").endpoint.port == port


def test_a_port_in_another_network_is_not_taken_for_ours(in_podman):
    if subprocess.run(["unshare", "--net", "true"]).returncode:
        pytest.skip("needs the right to make a network namespace")
    command = ["unshare", "--net", sys.executable, "-uc", LISTENER.replace("127.0.0.1", "")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        server.stdout.readline()
        assert describe(psutil.Process(server.pid), "llama.cpp").endpoint is None
        server.communicate(b"\n")
