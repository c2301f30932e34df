"""What one server's processes have used since the last reading, and what they are allowed."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import psutil

from llmtop.records import HostReading
from llmtop.sources.host.cgroup import Limits, limits_of
from llmtop.sources.host.procfs import ProcFiles, cores_of
from llmtop.sources.host.threads import ThreadClocks
from llmtop.sources.process import read_or

_Number = TypeVar("_Number", int, float)


class _Counters(NamedTuple):
    """One process's counts over its life, and its memory now."""

    cpu_s: float
    system_s: float
    major_faults: int | None
    disk_read_bytes: int | None
    memory_bytes: int
    mapped_bytes: int | None


def _total(values: Iterable[_Number | None]) -> _Number | None:
    """Returns the sum, unless a part of it is unknown."""
    parts = list(values)
    known = [part for part in parts if part is not None]
    return sum(known) if len(known) == len(parts) else None


def _rise(before: _Number | None, now: _Number | None) -> _Number | None:
    return None if before is None or now is None else max(now, before) - before


def _disk_read_bytes(process: psutil.Process) -> int | None:
    # Windows counts other input with it, and macOS has no such count.
    return read_or(None, lambda: process.io_counters().read_bytes) if sys.platform == "linux" else None


class ServerProcesses:
    def __init__(self, group: str, child: str, root: psutil.Process) -> None:
        self.root = root
        # The cores that it may run on, where the system can restrict that.
        self.cores: list[int] | None = None
        self._blank = HostReading(0.0, group, child)
        self._files = ProcFiles()
        self._threads = ThreadClocks(self._files)
        self._counters: dict[int, _Counters] = {}
        self._limits = Limits()
        self._throttled_s: float | None = None

    def read(self, processes: Sequence[psutil.Process], seconds: float, *, in_full: bool) -> HostReading | None:
        """Returns a reading of the last `seconds`, without the machine's figures, or None if the server has ended.

        What seldom changes is read again only `in_full`.
        """
        before = self._counters
        self._counters = {one.pid: found for one in processes if (found := self._counters_of(one))}
        if self.root.pid not in self._counters:
            return None
        if not before:
            seconds = 0.0
        pairs = [(before.get(pid, now), now) for pid, now in self._counters.items()]
        cpu_s = round(sum(max(0.0, now.cpu_s - then.cpu_s) for then, now in pairs), 3)
        followed = set(self._threads.followed)
        active_threads = self._threads.read(list(self._counters), seconds, cpu_s)
        if in_full or before.keys() != self._counters.keys() or not followed.issuperset(self._threads.followed):
            self._read_limits([one for one in processes if one.pid in self._counters])
        # A process that uses a CPU is not stopped, so most readings need not ask.
        idle = [one for one in processes if self._is_unchanged(one.pid, before)]
        return self._blank._replace(
            seconds=seconds,
            pids=tuple(self._counters),
            cpu_s=cpu_s,
            system_s=round(sum(max(0.0, now.system_s - then.system_s) for then, now in pairs), 3),
            active_threads=active_threads,
            threads_yield=self._threads.threads_yield,
            throttled_s=self._read_throttling(),
            major_faults=_total(_rise(then.major_faults, now.major_faults) for then, now in pairs),
            disk_read_bytes=_total(_rise(then.disk_read_bytes, now.disk_read_bytes) for then, now in pairs),
            memory_bytes=sum(now.memory_bytes for _, now in pairs),
            mapped_bytes=_total(now.mapped_bytes for _, now in pairs),
            stopped_pids=tuple(one.pid for one in idle if read_or(None, one.status) == psutil.STATUS_STOPPED),
        )

    def _is_unchanged(self, pid: int, before: Mapping[int, _Counters]) -> bool:
        return pid in self._counters and self._counters[pid].cpu_s == before.get(pid, self._counters[pid]).cpu_s

    def _counters_of(self, process: psutil.Process) -> _Counters | None:
        times = read_or(None, process.cpu_times)
        memory = read_or(None, process.memory_info)
        # A process that has ended, and that nobody has waited for yet, holds no memory.
        if times is None or memory is None or not memory.rss:
            return None
        return _Counters(
            cpu_s=times.user + times.system,
            system_s=times.system,
            major_faults=self._files.major_faults(process.pid),
            disk_read_bytes=_disk_read_bytes(process),
            memory_bytes=memory.rss,
            mapped_bytes=getattr(memory, "shared", None),
        )

    def _read_limits(self, processes: Sequence[psutil.Process]) -> None:
        # A parent may only pass requests on, to a worker that has limits of its own.
        worker = max(processes, key=lambda one: self._counters[one.pid].memory_bytes)
        limits = limits_of(self._files.control_groups(worker.pid))
        if limits.quota != self._limits.quota:
            self._throttled_s = None
        self._limits = limits
        if hasattr(worker, "cpu_affinity"):
            cores = {core for one in processes for core in read_or([], one.cpu_affinity)}
            # Each worker may be bound to a core of its own, and a process's cores are only its first thread's.
            self.cores = sorted(cores.union(*map(cores_of, self._threads.followed))) or None
        self._blank = self._blank._replace(
            threads=_total(read_or(None, one.num_threads) for one in processes),
            allowed_cores=len(self.cores) if self.cores else psutil.cpu_count(),
            quota_cores=limits.quota.cores if limits.quota else None,
            swapped_bytes=_total(self._files.swapped_bytes(one.pid) for one in processes),
            memory_limit_bytes=limits.memory_bytes,
        )

    def _read_throttling(self) -> float | None:
        before = self._throttled_s
        quota = self._limits.quota
        self._throttled_s = quota.throttled_seconds() if quota else None
        rise = _rise(before, self._throttled_s)
        return rise and round(rise, 3)
