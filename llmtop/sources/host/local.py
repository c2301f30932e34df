"""Reads the host of each local server, off the event loop."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import psutil

from llmtop.records import HostReading, MachineState, Program
from llmtop.sources.discovery import ProcessTable
from llmtop.sources.host.machine import Machine
from llmtop.sources.host.programs import BusyProcesses, runs_on, shown_name
from llmtop.sources.host.server_processes import ServerProcesses
from llmtop.sources.hub import Hub, off_loop, seconds_to_tick

# By a server's group and child: its processes, the main one first.
Families = Mapping[tuple[str, str], Sequence[psutil.Process]]

_TICK_S = 1.0
# The counters keep all that happens between readings, so a calm host is read less often.
_CALM_S = 3.0
# A new server is read at every tick this many times.
_FIRST_READINGS = 5
# What seldom changes is read this often, unless there is paging.
_IN_FULL_S = 15.0
# From this share of the time spent waiting for a CPU, the host is not calm. Only the waits of threads that run for that
# share of the busiest's time count.
_WAIT_SHARE = 0.1
_WORKING_SHARE = 0.1
_MAX_PROGRAMS = 5
_LEAST_CORES = 0.05


def _is_waiting(reading: HostReading) -> bool:
    threads = reading.active_threads or ()
    least_ran_s = _WORKING_SHARE * max((thread.ran_s for thread in threads), default=0.0)
    waited_s = sum(thread.waited_s for thread in threads if thread.ran_s >= least_ran_s)
    return waited_s + (reading.throttled_s or 0.0) > _WAIT_SHARE * reading.seconds


class HostReader:
    """Makes one reading for each server at a time. Every call blocks."""

    def __init__(self, table: ProcessTable, clock: Callable[[], float] = time.monotonic) -> None:
        # False while the next reading should come soon.
        self.is_calm = False
        self._clock = clock
        self._machine = Machine()
        self._state = MachineState()
        self._busy = BusyProcesses(table)
        self._servers: dict[tuple[str, str], ServerProcesses] = {}
        self._read_at: float | None = None
        self._in_full_at: float | None = None
        self._first_readings_left = 0
        self._had_faults = False

    def read(self, families: Families) -> list[HostReading]:
        now = self._clock()
        seconds = 0.0 if self._read_at is None else round(now - self._read_at, 3)
        self._read_at = now
        self._follow(families)
        in_full = self._in_full_at is None or now - self._in_full_at >= _IN_FULL_S or self._had_faults
        if in_full:
            self._state = self._machine.state(0.0 if self._in_full_at is None else now - self._in_full_at)
            self._in_full_at = now
        busy_by_core = self._machine.busy_by_core()
        found = {
            server: reading
            for key, server in self._servers.items()
            if (reading := server.read(self._members(key, families), seconds, in_full=in_full))
        }
        self._had_faults = any(reading.major_faults for reading in found.values())
        disk_read_s = self._machine.disk_read_seconds(is_needed=self._had_faults)
        is_waiting = any(map(_is_waiting, found.values()))
        has_searched = False
        if seconds:
            self._busy.read(seconds)
            others = (sum(busy_by_core) - sum(reading.cpu_s for reading in found.values())) / seconds
            pids = {pid for reading in found.values() for pid in reading.pids}
            has_searched = self._busy.search_if_due(others, pids, in_need=is_waiting)
        self._first_readings_left = max(0, self._first_readings_left - 1)
        self.is_calm = not (self._first_readings_left or is_waiting or self._had_faults or has_searched)
        return [
            reading._replace(
                others_cpu_s=_others_cpu_s(reading, server.cores, busy_by_core),
                disk_read_s=disk_read_s,
                programs=self._programs_beside(server, found),
                machine=self._state,
            )
            for server, reading in found.items()
        ]

    def _follow(self, families: Families) -> None:
        known = self._servers
        self._servers = {}
        for key, (root, *_) in families.items():
            if key in known and known[key].root == root:
                self._servers[key] = known[key]
            else:
                self._servers[key] = ServerProcesses(*key, root)
                self._first_readings_left = _FIRST_READINGS

    def _members(self, key: tuple[str, str], families: Families) -> list[psutil.Process]:
        """Returns a server's processes, with any busy child that is too new to be in its family yet."""
        root = families[key][0]
        known = {one.pid for family in families.values() for one in family}
        new = (one.process for one in self._busy.followed if root.pid in one.ancestors and one.process.pid not in known)
        return [*families[key], *new]

    def _programs_beside(
        self, server: ServerProcesses, found: Mapping[ServerProcesses, HostReading]
    ) -> tuple[Program, ...]:
        """Returns the busiest by name, those on the server's cores first."""
        may_run_anywhere = server.cores is None or len(server.cores) >= (self._state.cores or 0)
        cores: dict[tuple[str, bool], float] = defaultdict(float)
        for process, name, used in self._others(server, found):
            if used >= _LEAST_CORES:
                cores[name, may_run_anywhere or runs_on(process, server.cores or ())] += used
        programs = [Program(name, round(used, 2), is_rival) for (name, is_rival), used in cores.items()]
        return tuple(sorted(programs, key=lambda one: (not one.shares_cores, -one.cores))[:_MAX_PROGRAMS])

    def _others(
        self, server: ServerProcesses, found: Mapping[ServerProcesses, HostReading]
    ) -> Iterator[tuple[psutil.Process, str, float]]:
        """Yields each busy process that is not the server's, with its name and the cores that it has used."""
        of_servers = {pid for reading in found.values() for pid in reading.pids}
        for one in self._busy.followed:
            if one.process.pid not in of_servers:
                yield one.process, one.name, one.cores
        for other, reading in found.items():
            if other is not server and reading.cores:
                yield other.root, shown_name(other.root), reading.cores


def _others_cpu_s(reading: HostReading, cores: Sequence[int] | None, busy_by_core: Sequence[float]) -> float | None:
    if not (reading.seconds and busy_by_core):
        return None
    # Where cores are offline or hidden, their numbers are not their places in the list.
    is_numbered = cores is not None and max(cores) < len(busy_by_core)
    busy_s = sum(busy_by_core[core] for core in cores or ()) if is_numbered else sum(busy_by_core)
    return round(max(0.0, busy_s - reading.cpu_s), 3)


async def watch_host(hub: Hub, table: ProcessTable, families_now: Callable[[], Families]) -> None:
    """Emits readings until it is cancelled."""
    reader = HostReader(table)
    while True:
        with hub.host_is_due.round():
            families = families_now()
            for reading in await off_loop(partial(reader.read, families)) if families else ():
                hub.emit(reading._replace(time=hub.now()))
        # A launch of a sweep may be over in seconds, so a new process is read at once.
        await hub.host_is_due.sleep(seconds_to_tick(_TICK_S) + (_CALM_S - _TICK_S if reader.is_calm else 0.0))
