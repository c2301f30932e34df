"""Keeps every test away from this machine's processes, GPUs and settings."""

import ctypes
import gc
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from tests.support import isolation, llama, tools
from tests.support.host_trials import CORES, on_cores
from tests.support.stand_in import StandIn
from tests.support.tools import REPOSITORY, missing

_LAB = REPOSITORY / "tests/lab"


def pytest_configure():
    """The garbage collector runs as seldom as it does in llmtop."""
    gc.set_threshold(20_000)


def pytest_collection_finish():
    """It need not walk thousands of collected tests again and again."""
    gc.freeze()


@pytest.fixture(scope="session")
def machines_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("machines")


@pytest.fixture(scope="session")
def nvml_folder(tmp_path_factory):
    """The stand-in driver. Once it is loaded under the real one's name, the real binding finds it."""
    if not shutil.which("cc"):
        return None
    library = tmp_path_factory.mktemp("nvml") / "libnvidia-ml.so.1"
    flags = ["-shared", "-fPIC", f"-Wl,-soname,{library.name}"]
    if subprocess.run(["cc", *flags, "-o", library, _LAB / "fake_nvml.c"]).returncode:
        return None
    ctypes.CDLL(str(library))
    return library.parent


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, tmp_path_factory, machines_folder, nvml_folder):
    # To number a new folder, pytest would list all the earlier ones.
    folder = Path(tempfile.mkdtemp(dir=machines_folder))
    (folder / "nvml").write_text("init !12\n")
    environment = {
        isolation.ROOT_PID: os.getpid(),
        "PYTHONPATH": REPOSITORY,
        "XDG_CONFIG_HOME": folder,
        "XDG_STATE_HOME": folder / "state",
        "MPLCONFIGDIR": tmp_path_factory.getbasetemp() / "matplotlib",
        "LLMTOP_SYSFS": folder,
        # Tests that run side by side do take each other's CPUs. Only those on the host are to see that.
        "LLMTOP_PROCFS": folder,
        "FAKE_NVML": folder / "nvml",
        "LD_LIBRARY_PATH": nvml_folder or "",
        "TZ": "UTC",
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, str(value))
    for name in ("NO_COLOR", "FORCE_COLOR", "LLAMA_API_KEY", "DOCKER_HOST"):
        monkeypatch.delenv(name, raising=False)
    time.tzset()
    monkeypatch.setattr(psutil, "process_iter", isolation.own_processes)


@pytest.fixture(autouse=True)
def _quick_starts(request, monkeypatch):
    """Real tests start llmtop as a user does, and on their own cores. The others need not wait for it to load."""
    monkeypatch.setattr(tools, "may_fork", sys.platform == "linux" and not request.node.get_closest_marker("real"))


@pytest.fixture(autouse=True)
def _own_core(request):
    """Keeps real tests that judge a speed, and run side by side, off each other's cores."""
    marks = {mark.name for mark in request.node.iter_markers()}
    worker = os.environ.get("PYTEST_XDIST_WORKER")
    if not (worker and CORES and "real" in marks) or marks & {"untimed", "alone"}:
        yield
        return
    with on_cores([CORES[int(worker.removeprefix("gw")) % len(CORES)]]):
        yield


@pytest.fixture
def gpu_state(nvml_folder, tmp_path):
    """Sets the stand-in GPU to one of lab/gpu-states, with any lines added."""
    if nvml_folder is None:
        missing("the stand-in GPU driver needs Linux and a C compiler")

    def change(name=None, *lines):
        base = (_LAB / "gpu-states" / f"{name}.txt").read_text() if name else ""
        (tmp_path / "next-state").write_text(base + "".join(f"{line}\n" for line in lines))
        (tmp_path / "next-state").replace(os.environ["FAKE_NVML"])

    return change


@pytest.fixture
def stand_in():
    started = []

    def start(routes, **options):
        started.append(StandIn(routes, **options))
        return started[-1]

    yield start
    for server in started:
        server.close()


@pytest.fixture
def llama_server(tmp_path):
    """Starts a real llama-server. With no flags it runs MTP, with /metrics on."""
    # Before the test's body, which may download a model.
    llama.require(9222)
    started = []

    def start(*flags, build=9222, **options):
        llama.require(build)
        flags = flags or ("-m", llama.model("mtp"), "--metrics", *llama.MTP)
        started.append(llama.LlamaServer(tmp_path / f"server-{len(started)}.log", *flags, build=build, **options))
        return started[-1]

    yield start
    for server in started:
        server.kill()


@pytest.fixture
def fake_command(tmp_path, monkeypatch):
    """Puts a shell script on PATH, as a stand-in for docker or journalctl."""
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")

    def install(name, script):
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)

    return install
