"""A real llama-server that is short of CPU or memory. `benchmarks/host_findings.py` holds the costs to the client's."""

import gzip
import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support import llama
from tests.support.host_trials import (
    CORES,
    SPINNER,
    await_reading,
    busy_loops,
    cold_copy,
    on_cores,
    paged_out,
    recorded,
    work_for,
)
from tests.support.tools import llmtop, report

pytestmark = [
    pytest.mark.real,
    pytest.mark.alone,
    pytest.mark.skipif(len(CORES) < 2, reason="needs Linux, and two cores"),
]
OURS = CORES[:1]
SERVERS = CORES[-1:]
HOST_KINDS = ("cpu_contention", "paging")


@pytest.fixture(autouse=True)
def _real_host(monkeypatch):
    monkeypatch.delenv("LLMTOP_PROCFS")
    if not Path("/proc/self/schedstat").exists():
        pytest.skip("this kernel does not tell how long a thread waits")
    with on_cores(OURS):
        yield


@pytest.fixture
def pinned(llama_server):
    def start(*flags, model=None):
        with on_cores(SERVERS):
            return llama_server("-m", model or llama.model("mtp"), "--metrics", *llama.MTP, *flags)

    return start


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.jsonl.gz"


def on_host(summary):
    return {one["kind"]: one for one in summary["findings"] if one["kind"] in HOST_KINDS}


def skip_if_it_waited(server):
    """On a machine that others use too, a quiet run cannot be had."""
    ran, waited, _ = map(int, Path(f"/proc/{server.process.pid}/schedstat").read_text().split())
    if waited > 0.08 * ran:
        pytest.skip("other work on this machine took the server's core")


def test_a_flag_is_not_blamed_for_busy_loops(pinned, path, tmp_path):
    server = pinned("--cache-ram", 8192).ready()
    with recorded(path, server.url, cores=OURS):
        work_for(server, 5)
        await_reading(path)
        skip_if_it_waited(server)
        server.kill()
        with on_cores(SERVERS):
            server.start("-m", llama.model("mtp"), "--metrics", *llama.MTP, "--cache-ram", 8000)
        server.ready()
        with busy_loops(tmp_path, 2, SERVERS):
            work_for(server, 9)

    summary = report(path)
    found = on_host(summary)["cpu_contention"]
    assert (found["launch"], found["severity"], found["evidence"]["cause"]) == (1, "warning", "programs")
    assert SPINNER in found["message"]
    # The scheduler gives the server a third of the core or, where it shares it out by session, a half.
    assert 0.4 < found["evidence"]["lost_share"] < 0.8
    assert "--cache-ram" not in json.dumps(summary["findings"])

    comparison = json.loads(llmtop("compare", path, "--format", "json").stdout)
    assert (comparison["spoiled"], comparison["best"], comparison["tied"]) == ([1], None, [])
    assert comparison["conclusion"].startswith("B is spoiled: the host took")

    stored = json.loads(llmtop("history", "--format", "json").stdout)["launches"]
    assert [launch["is_disturbed"] for launch in stored] == [False, True]
    kept = report(f"@{stored[1]['id']}")
    assert on_host(kept)["cpu_contention"]["cost_s"] == pytest.approx(found["cost_s"])

    assert SPINNER not in llmtop("report", path, "--format", "markdown").stdout
    assert b"hunter2" not in gzip.decompress(path.read_bytes())


def test_threads_that_are_each_bound_to_a_core_are_not_too_many(llama_server, path, monkeypatch):
    monkeypatch.setenv("OMP_PROC_BIND", "true")
    with on_cores(CORES[:2]):
        server = llama_server("-m", llama.model("dense"), "-t", 2).ready()
    with recorded(path, server.url, cores=OURS):
        work_for(server, 2)
        assert len(os.sched_getaffinity(server.process.pid)) == 1
    assert report(path)["servers"][0]["host"]["allowed_cores"] == 2


def test_a_cold_load_and_a_busy_core_elsewhere_raise_nothing_and_paging_does(pinned, path, tmp_path):
    server = pinned("--no-warmup", model=cold_copy(tmp_path, "mtp"))
    with recorded(path, server.url, server.log, cores=OURS):
        server.ready()
        with busy_loops(tmp_path, 1, OURS):
            work_for(server, 7)
            await_reading(path)
        skip_if_it_waited(server)
        quiet = report(path)
        assert on_host(quiet) == {}
        assert SPINNER in [program["name"] for program in quiet["servers"][0]["host"]["busiest_programs"]]
        with paged_out(server, OURS) as pager:
            work_for(server, 10)
            if pager.poll() is not None:
                pytest.skip("paging a process out needs root")
    summary = report(path)
    host = summary["servers"][0]["host"]
    if not host["major_faults"]:
        pytest.skip("the model's folder is not on a disk")
    # What paging costs depends on the disk. Whether that is a finding is then for the threshold to say.
    assert host["lost_shares"]["paging"] > 0 and host["disk_read_bytes"] > host["peak_memory_bytes"]
    assert "paging" in on_host(summary) or host["lost_shares"]["paging"] < 0.12


def test_a_routers_model_is_read_in_its_own_process(llama_server, path, tmp_path):
    with on_cores(SERVERS):
        router = llama_server("--models-dir", llama.model("dense").parent, "--metrics").ready()
    complete = router.complete
    router.complete = lambda *arguments, **more: complete(*arguments, model="dense", **more)
    with recorded(path, router.url, cores=OURS):
        router.complete(1)
        with busy_loops(tmp_path, 1, SERVERS):
            work_for(router, 8)
    summary = report(path)
    (server,) = summary["servers"]
    assert (server["name"], on_host(summary)["cpu_contention"]["subject"]) == ("dense", "dense")
    assert server["host"]["memory_bytes"] > llama.model("dense").stat().st_size


def test_a_server_in_a_pid_namespace_of_its_own_is_read(pinned, path, tmp_path):
    """That is how a container holds it."""
    contained = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if os.geteuid() or subprocess.run([*contained, "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make a PID namespace")
    server = pinned()
    server.kill()
    server._command[:0] = contained
    with on_cores(SERVERS):
        server.start("-m", llama.model("mtp"), "--metrics")
    with recorded(path, server.ready().url, cores=OURS), busy_loops(tmp_path, 1, SERVERS):
        work_for(server, 6)
    assert on_host(report(path))["cpu_contention"]["evidence"]["lost_share"] == pytest.approx(1 / 2, abs=0.15)
