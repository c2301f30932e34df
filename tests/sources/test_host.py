"""The host's reader. Quotas, limits and swap come from written files, since a test may make neither."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from llmtop.records import ThreadTime
from llmtop.sources.host import procfs
from llmtop.sources.host.cgroup import limits_of
from llmtop.sources.host.local import HostReader
from llmtop.sources.host.programs import BusyProcesses, shown_name
from llmtop.sources.host.threads import ThreadClocks
from tests.support.host_trials import CORES, SPINNER, busy_loops
from tests.support.tools import wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
GIB = 1 << 30
VERSION_1 = "5:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n1:name=systemd:/docker/abc\n"
VERSION_2 = "0::/system.slice/llama.service\n"


def write(root, files):
    for name, text in files.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")


def write_cgroups(files):
    write(Path(os.environ["LLMTOP_SYSFS"], "fs/cgroup"), files)


def write_process(pid, files):
    write(Path(os.environ["LLMTOP_PROCFS"], str(pid)), files)


@pytest.fixture
def server():
    """A process that only sleeps."""
    with subprocess.Popen(["sleep", "600"]) as process:
        yield psutil.Process(process.pid)
        process.kill()


class Readings:
    """Reads one family, by a clock that moves on a second each time."""

    def __init__(self, *family):
        self._now = 0.0
        self._family = family
        self._reader = HostReader(psutil.process_iter, lambda: self._now)

    def next(self, seconds=1.0):
        self._now += seconds
        return next(iter(self._reader.read({("rig", ""): self._family})), None)


@pytest.mark.parametrize(
    ("membership", "files", "cores", "memory_bytes"),
    [
        (VERSION_2, {"system.slice/llama.service/cpu.max": "150000 100000"}, 1.5, None),
        (VERSION_2, {"system.slice/llama.service/cpu.max": "max 100000", "system.slice/memory.max": "max"}, None, None),
        (
            VERSION_2,
            {
                "system.slice/llama.service/cpu.max": "400000 100000",
                "system.slice/cpu.max": "100000 50000",
                "system.slice/memory.max": 8 * GIB,
                "system.slice/llama.service/memory.high": 6 * GIB,
            },
            2,
            6 * GIB,
        ),
        (
            VERSION_1,
            {
                "cpu,cpuacct/docker/abc/cpu.cfs_quota_us": 50000,
                "cpu,cpuacct/docker/abc/cpu.cfs_period_us": 100000,
                "memory/docker/abc/memory.limit_in_bytes": 4 * GIB,
            },
            0.5,
            4 * GIB,
        ),
        (
            VERSION_1,
            {
                "cpu,cpuacct/docker/abc/cpu.cfs_quota_us": -1,
                "cpu,cpuacct/docker/abc/cpu.cfs_period_us": 100000,
                "memory/docker/abc/memory.limit_in_bytes": 9223372036854771712,
            },
            None,
            None,
        ),
        # Inside the container, whose own group is the mount's root.
        (VERSION_1, {"cpu,cpuacct/cpu.cfs_quota_us": 200000, "cpu,cpuacct/cpu.cfs_period_us": 100000}, 2, None),
        # From inside another container. The limits in sight are then llmtop's own.
        ("0::/../other\n", {"cpu.max": "100000 100000"}, None, None),
        ("", {"cpu.max": "100000 100000"}, None, None),
    ],
)
def test_the_tightest_limits_are_found(membership, files, cores, memory_bytes):
    write_cgroups(files)
    limits = limits_of(membership)
    assert (limits.quota and limits.quota.cores, limits.memory_bytes) == (cores, memory_bytes)


@pytest.mark.parametrize(
    ("membership", "folder", "quota", "statistics"),
    [
        (VERSION_2, "system.slice", {"cpu.max": "50000 100000"}, "nr_throttled 9\nthrottled_usec {}000"),
        (
            VERSION_1,
            "cpu,cpuacct/docker/abc",
            {"cpu.cfs_quota_us": 50000, "cpu.cfs_period_us": 100000},
            "nr_throttled 9\nthrottled_time {}000000",
        ),
    ],
)
def test_throttling_is_read_from_the_group_that_sets_the_quota(server, membership, folder, quota, statistics):
    write_process(server.pid, {"cgroup": membership})
    write_cgroups({f"{folder}/{name}": text for name, text in (quota | {"cpu.stat": statistics.format(7000)}).items()})
    readings = Readings(server)
    assert readings.next().throttled_s is None
    write_cgroups({f"{folder}/cpu.stat": statistics.format(7500)})
    found = readings.next()
    assert (found.quota_cores, found.throttled_s) == (0.5, 0.5)


def test_swap_and_faults_are_read(server, tmp_path, monkeypatch):
    machine = tmp_path / "proc"
    machine.mkdir()
    for name in ("stat", str(server.pid)):
        (machine / name).symlink_to(f"/proc/{name}")

    def write_state(faults, pages_in):
        # A name may hold brackets and spaces.
        stat = f"{server.pid} (a) b (c) S 1 1 1 0 -1 0 5 0 {faults} 0 1 1"
        write_process(server.pid, {"stat": stat, "status": "VmRSS:\t 10 kB\nVmSwap:\t 2097152 kB"})
        sizes = {"MemTotal": 32, "MemFree": 1, "MemAvailable": 3, "SwapTotal": 8, "SwapFree": 3}
        sizes |= dict.fromkeys(("Buffers", "Cached", "Shmem", "Active", "Inactive"), 0)
        meminfo = "\n".join(f"{name}: {gib << 20} kB" for name, gib in sizes.items())
        write(machine, {"meminfo": meminfo, "vmstat": f"pswpin {pages_in}\npswpout 0"})

    monkeypatch.setattr(psutil, "PROCFS_PATH", str(machine))
    readings = Readings(server)
    write_state(100, 1000)
    assert readings.next().major_faults == 0
    write_state(350, 6000)
    found = readings.next(20)
    assert (found.major_faults, found.swapped_bytes) == (250, 2 * GIB)
    assert (found.machine.swap_used_bytes, found.machine.available_bytes) == (5 * GIB, 3 * GIB)
    assert found.machine.swap_in_bytes_per_s == 5000 * 4096 / 20


def test_what_the_system_or_a_permission_withholds_is_unknown(server, monkeypatch):
    def denied(process):
        raise psutil.AccessDenied(process.pid)

    monkeypatch.setattr(psutil.Process, "io_counters", denied)
    readings = Readings(server)
    readings.next()
    found = readings.next()
    assert (found.active_threads, found.major_faults, found.disk_read_bytes, found.swapped_bytes) == (None,) * 4
    assert found.memory_bytes > 0 and found.allowed_cores == len(CORES)


def test_a_server_that_has_ended_has_no_reading(server):
    readings = Readings(server)
    assert readings.next()
    server.kill()
    wait_for(lambda: server.status() == psutil.STATUS_ZOMBIE)
    assert readings.next() is None


def test_of_many_threads_only_those_at_work_are_read_until_time_is_unexplained(monkeypatch):
    def write_thread(tid, ran_s, waited_s):
        write_process(7, {f"task/{tid}/schedstat": f"{ran_s * 1e9:.0f} {waited_s * 1e9:.0f} 1"})

    for tid in range(200):
        write_thread(tid, 50, 9)
    read = []
    contents = procfs.contents
    monkeypatch.setattr(procfs, "contents", lambda path: read.append(path) or contents(path))
    clocks = ThreadClocks(procfs.ProcFiles())
    assert clocks.read([7], 0.0, 0.0) == ()
    write_thread(3, 50.4, 9.6)
    assert clocks.read([7], 1.0, 0.4) == (ThreadTime(0.4, 0.6),)
    read.clear()
    write_thread(3, 51.4, 9.6)
    assert clocks.read([7], 1.0, 1.0) == (ThreadTime(1.0, 0.0),) and len(read) == 1
    write_thread(3, 52.4, 9.6)
    write_thread(900, 0.7, 0.1)
    assert clocks.read([7], 1.0, 1.7) == (ThreadTime(1.0, 0.0), ThreadTime(0.7, 0.1))


@pytest.mark.parametrize(("library", "yields"), [("libomp.so", True), ("libiomp5.so", True), ("libgomp.so.1", False)])
def test_the_openmp_library_tells_whether_threads_yield(library, yields):
    write_process(7, {"maps": f"7f00-7f01 r-xp 00000000 fe:00 1 /usr/lib/{library}"})
    assert procfs.ProcFiles().has_yielding_threads(7) == yields


def test_a_busy_child_is_the_servers_and_a_busy_stranger_is_named(tmp_path):
    script = "sh -c 'while :; do :; done' & wait"
    with subprocess.Popen(["sh", "-c", script], start_new_session=True) as parent, busy_loops(tmp_path, 1, CORES):
        try:
            readings = Readings(psutil.Process(parent.pid))
            readings.next()

            def has_both():
                time.sleep(1)
                found = readings.next()
                return found if len(found.pids) == 2 and found.programs and found.cpu_s else None

            found = wait_for(has_both, 60)
        finally:
            os.killpg(parent.pid, 9)
    assert SPINNER in [program.name for program in found.programs] and "hunter2" not in repr(found)
    assert "sh" not in [program.name for program in found.programs]


def test_a_long_name_is_not_made_up_from_the_command_line(tmp_path):
    program = tmp_path / "averyverylongprogram"
    program.symlink_to(shutil.which("sh"))
    command = ["averyverylongprogram --token=hunter2", "-c", "read line"]
    with subprocess.Popen(command, executable=program, stdin=subprocess.PIPE) as process:
        assert shown_name(psutil.Process(process.pid)) == "averyverylongpr"


def test_searches_of_a_large_table_are_rationed_and_some_are_kept_for_a_need(monkeypatch):
    clock = iter(range(10**6))
    # Each search takes 50 ms.
    monkeypatch.setattr(time, "thread_time", lambda: next(clock) * 0.05)
    busy = BusyProcesses(list)

    def searches(seconds, *, in_need):
        count = 0
        for _ in range(seconds):
            busy.read(1.0)
            count += busy.search_if_due(4.0, (), in_need=in_need)
        return count

    assert searches(3600, in_need=False) * 0.05 / 3600 < 0.0003
    assert searches(10, in_need=True) == 3
